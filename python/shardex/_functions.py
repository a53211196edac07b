"""Making tensors, and selections other than `x[index]`. All of these are collective."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from shardex import _core
from shardex._arrays import as_array, as_piece, dtype_name, for_user, numpy_dtype, unmasked
from shardex._errors import call_back
from shardex._failures import Arguments, refuse_without_world
from shardex._layouts import (
    LayoutLike,
    Mesh,
    MeshLike,
    Partial,
    Replicate,
    ShapeLike,
    as_integer,
    as_mesh,
    as_placements,
    as_shape,
)
from shardex._operands import as_operand
from shardex._sharing import sharers_of
from shardex._tensor import Tensor
from shardex._world import World


def require_tensor(operation: str, *operands: Any) -> Tensor:
    """The first of the operands that is a Tensor. Raises if there is none."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not tensors:
        kinds = " and ".join(type(operand).__name__ for operand in operands)
        refuse_without_world(operation, f"got {kinds}; expected a shardex.Tensor")
    return tensors[0]


def as_tensor(x: Any) -> Tensor:
    """Checks that `x` is a Tensor. For use inside `Arguments`, which tells the other ranks."""
    if not isinstance(x, Tensor):
        raise TypeError(f"got {type(x).__name__}; expected a shardex.Tensor")
    return x


def distribute(
    array: Any,
    mesh: MeshLike,
    layout: LayoutLike,
    *,
    source: int | None = None,
    world: World | None = None,
) -> Tensor:
    """A tensor of `array`, which must be the same on every rank. Each copies its own piece.

    `array` is anything that NumPy or DLPack can read. The ranks compare only a hash of it.

    With `source`, only the array of that rank of the World counts, and it sends the others their
    pieces. They may pass None.
    """
    with Arguments("distribute", world) as world:
        source = None if source is None else as_integer(source, bits=32)
        if source not in (None, world.rank):
            array = ()
        elif array is None:
            hint = "or source= to take it from one rank" if source is None else "on the source"
            raise TypeError(f"got None; expected an array {hint}")
        arguments = as_array(unmasked(array), world), as_mesh(mesh), as_placements(layout)
    return _core.distribute(world, *arguments, source)


def from_local(
    piece: Any, mesh: MeshLike, layout: LayoutLike, *, world: World | None = None
) -> Tensor:
    """A tensor of each rank's own `piece`, without a copy. It keeps that memory alive.

    A piece is writable memory on the World's device, from DLPack or the buffer protocol, with any
    strides that keep its elements apart. The pieces' lengths, in coordinate order, make the global
    shape. A rank that holds no piece may pass None.
    """
    with Arguments("from_local", world) as world:
        grid, placements = as_mesh(mesh), as_placements(layout)
        if piece is None and _holds_piece(world, grid, placements):
            raise TypeError(f"got None; expected the piece that this rank holds under {placements}")
        array = as_array(() if piece is None else unmasked(piece), world, shared=True)
    return _in_memory_of(piece, _core.from_local(world, array, grid, placements))


def _in_memory_of(source: Any, x: Tensor) -> Tensor:
    x._set_sharers(sharers_of(source))
    return x


def _holds_piece(world: World, mesh: Mesh, placements: _core.Placements) -> bool:
    place = mesh.coordinates(world.rank)
    return place is not None and all(
        fields[0] != "Only" or fields[1] == at
        for fields, at in zip(placements.fields(), place, strict=False)
    )


def _layout(shape: ShapeLike, mesh: MeshLike, layout: LayoutLike) -> _core.Layout:
    return _core.Layout(as_mesh(mesh), as_shape(shape), as_placements(layout))


def full(
    shape: ShapeLike,
    value: ArrayLike,
    mesh: MeshLike,
    layout: LayoutLike,
    *,
    dtype: DTypeLike | None = None,
    world: World | None = None,
) -> Tensor:
    """NumPy's `full`: `value`, which is usually a number, broadcast to `shape` and cast."""
    with Arguments("full", world) as world:
        given = None if dtype is None else numpy_dtype(dtype_name(dtype))
        values = np.full(np.shape(value), value, given)
        placed, name = _layout(shape, mesh, layout), dtype_name(values.dtype)
    if values.ndim == 0:
        return _core.full(world, placed, values.item(), name)
    result = _core.zeros(world, placed, name)
    result[...] = values
    return result


def zeros(
    shape: ShapeLike,
    mesh: MeshLike,
    layout: LayoutLike,
    *,
    dtype: DTypeLike = np.float64,
    world: World | None = None,
) -> Tensor:
    """A tensor of zeros."""
    with Arguments("zeros", world) as world:
        arguments = _layout(shape, mesh, layout), dtype_name(dtype)
    return _core.zeros(world, *arguments)


def arange(
    shape: ShapeLike,
    mesh: MeshLike,
    layout: LayoutLike,
    *,
    dtype: DTypeLike = np.int64,
    world: World | None = None,
) -> Tensor:
    """A tensor of 0, 1, 2 and so on, in row-major order of `shape`."""
    with Arguments("arange", world) as world:
        arguments = _layout(shape, mesh, layout), dtype_name(dtype)
    return _core.arange(world, *arguments)


def collect(x: Tensor) -> Any:
    """The whole value on every rank: a NumPy array on the CPU, and an `Array` on a GPU."""
    return for_user(_core.collect(require_tensor("collect", x)))


def local_map(
    function: Callable[[Any], Any], x: Tensor, *, out: LayoutLike | None = None
) -> Tensor:
    """A tensor of what `function` returns for each rank's `x.local`.

    This is the way to mathematical functions: `local_map(np.exp, x)`. A pending reduction is
    applied first. `function` makes no collective call. If it raises on one rank, all ranks raise.

    Args:
        out: The placements of the results, on the mesh of `x`: for `x` under `"S0"`, `"S1"` after a
            transpose, and `"P"` after a sum over axis 0. By default they are those of `x`, and
            each result must keep every sharded axis where it is, with the length of its piece.
    """
    placements = require_tensor("local_map", x).placements
    if x._is_scattered() or any(isinstance(placement, Partial) for placement in placements):
        x = x.reshard([Replicate() if isinstance(p, Partial) else p for p in placements])
    with Arguments("local_map", x.world) as world:
        placed = None if out is None else as_placements(out)
        result = call_back(function, x.local) if x._holds() else ()
        piece = as_piece(result, world)
    return _in_memory_of(result, _core.local_map(x, piece, placed))


def isnan(x: Tensor) -> Tensor:
    """The mask of the elements that are NaN."""
    return _core.isnan(require_tensor("isnan", x))


def nonzero(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, the coordinates of the non-zero elements, placed like `x[x != 0]`."""
    return tuple(_core.nonzero(require_tensor("nonzero", x)))


def _operands(operation: str, *operands: Any) -> list[Any]:
    with Arguments(operation, require_tensor(operation, *operands).world) as world:
        return [as_operand(operand, world) for operand in operands]


def masked_select(x: Any, mask: Any) -> Tensor:
    """The elements of `x` where `mask` is true. Unlike in `x[mask]`, the two broadcast."""
    return _core.masked_select(*_operands("masked_select", x, mask))


def gather_nd(x: Any, index: Any) -> Tensor:
    """The slices of `x` that the last axis of the integer array `index` names."""
    return _core.gather_nd(*_operands("gather_nd", x, index))
