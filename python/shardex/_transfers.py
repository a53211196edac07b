"""Copies that are planned once and run many times, and boxes of a tensor. All are collective."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from shardex import _core
from shardex._arrays import Array, as_array, for_user
from shardex._failures import Arguments, refuse_without_world
from shardex._functions import as_tensor, require_tensor
from shardex._layouts import ShapeLike, as_integer, as_shape
from shardex._operands import as_operand, as_watched
from shardex._sharing import sharers_of
from shardex._tensor import Tensor
from shardex._world import World

_EXPECTED = "expected one or more pairs as arguments, each a source and a target shardex.Tensor"

Edge: TypeAlias = complex | Literal["periodic", "keep"]
Edges: TypeAlias = Edge | Sequence[Edge] | None


def _edge(edge: Any) -> Any:
    if isinstance(edge, np.generic):
        edge = edge.item()
    if isinstance(edge, numbers.Complex):
        return as_operand(edge, None)
    if edge not in ("periodic", "keep"):
        raise ValueError(f"got the edge {edge!r:.40}; expected a number, 'periodic' or 'keep'")
    return None if edge == "keep" else edge


def _edges(edges: Edges) -> list[Any]:
    if edges is None:
        return []
    several = isinstance(edges, Sequence) and not isinstance(edges, str)
    return [_edge(edge) for edge in edges] if several else [_edge(edges)]  # type: ignore[union-attr]


def _box(box: Any, shape: tuple[int, ...]) -> tuple[list[int], list[int]]:
    items = list(box) if isinstance(box, tuple | list) else [box]
    if len(items) > len(shape) or not all(
        isinstance(item, slice) and item.step in (None, 1) for item in items
    ):
        raise ValueError(f"got the box {box!r}; expected up to {len(shape)} slices without a step")
    items += [slice(None)] * (len(shape) - len(items))
    starts = [as_integer(item.start or 0) for item in items]
    stops = [n if item.stop is None else item.stop for item, n in zip(items, shape, strict=True)]
    return starts, as_shape(stop - start for start, stop in zip(starts, stops, strict=True))


def _destination(out: Any, world: World) -> Array:
    if isinstance(out, list | tuple | numbers.Number | np.generic):
        raise TypeError(f"got {type(out).__name__} to write into; expected an array")
    return as_array(np.empty(0) if out is None else out, world, shared=True)


def _pairs(copies: Sequence[Any], world: World) -> list[tuple[Any, Tensor]]:
    if any(not isinstance(copy, tuple | list) or len(copy) != 2 for copy in copies):
        raise TypeError(_EXPECTED)
    return [(as_watched(source, world), as_tensor(target)) for source, target in copies]


class Transfer:
    """Copies into existing memory that are planned once, and then `run` many times.

    `Transfer((source, target), ...)` stands for `target[...] = source` for each pair, of one shape
    and dtype, in one exchange. Either may be a view. Sources are read as they are before a run.
    It keeps all that memory alive. `x[mask]`, `x[positions]` and `x[i, j]` are refused: they are
    copies, so runs would neither read nor write `x`. Targets that overlap are refused too.
    """

    __slots__ = ("_is_box", "_prepared", "_world", "_written")

    def __init__(self, *copies: tuple[Any, Tensor]) -> None:
        given = [list(copy) if isinstance(copy, tuple | list) else [copy] for copy in copies]
        tensors = [x for copy in given for x in reversed(copy) if isinstance(x, Tensor)]
        if not tensors:
            refuse_without_world("Transfer", _EXPECTED)
        with Arguments("Transfer", tensors[0].world) as world:
            pairs = _pairs(copies, world)
        self._prepared = _core.prepare_copies(pairs)
        self._written = {sharers_of(target) for _, target in pairs}
        self._world, self._is_box = world, False

    @classmethod
    def _of(cls, world: World, prepared: _core.Transfer, target: Any) -> Transfer:
        transfer = cls.__new__(cls)
        transfer._prepared, transfer._written = prepared, {sharers_of(target)}
        transfer._world, transfer._is_box = world, True
        return transfer

    @classmethod
    def box(cls, x: Tensor, box: Any, to: Any, edges: Edges = None) -> Transfer:
        """A Transfer that does `read_box` into `to`, this rank's own array of the box's shape."""
        with Arguments("box", require_tensor("box", x).world) as world:
            arguments = *_box(box, x.shape), _destination(to, world), _edges(edges)
        return cls._of(world, _core.prepare_box(x, *arguments), to)

    @classmethod
    def halo(cls, x: Tensor, widths: ShapeLike, padded: Any, edges: Edges) -> Transfer:
        """Fills `padded` with this rank's piece and `widths` more on both sides of each axis.

        Corners are included. If the piece is the middle of `padded`, only the halo is written.
        One width stands for all axes. `edges` are as in `read_box`.
        """
        with Arguments("halo", require_tensor("halo", x).world) as world:
            each = as_shape(widths) * (x.ndim if np.ndim(widths) == 0 else 1)  # type: ignore[arg-type]
            arguments = each, _destination(padded, world), _edges(edges)
        return cls._of(world, _core.prepare_halo(x, *arguments), padded)

    def bind(self, *copies: tuple[Any, Any]) -> None:
        """Have later runs read and write other memory, and let go of the old.

        Each pair has the dtypes, shapes and layouts of the one that it replaces. For `box` and
        `halo` there is one, of `x` and the array to fill. Nothing is planned again, unless the
        strides, or the way that the memory overlaps, have changed.
        """
        with Arguments("bind", self._world) as world:
            if not self._is_box:
                pairs = _pairs(copies, world)
            elif len(copies) == 1 and isinstance(copies[0], tuple | list) and len(copies[0]) == 2:
                read = as_tensor(copies[0][0]), _destination(copies[0][1], world)
            else:
                raise TypeError("expected one pair of a shardex.Tensor and the array to fill")
        if self._is_box:
            self._prepared.bind_box(*read)
        else:
            self._prepared.bind_copies(pairs)
        self._written = {sharers_of(target) for _, target in copies}

    def run(self) -> None:
        """Do the copies. On a GPU this only queues them on the World's stream."""
        self._prepared.run()
        for sharers in self._written:
            sharers.note_write()


def read_box(x: Tensor, box: Any, edges: Edges = None) -> Any:
    """A box of `x` that each rank chooses for itself, in new memory of the kind of `x.local`.

    Args:
        box: Slices without a step, in global coordinates: -1 is before the first entry, and not
            the last one. The boxes of ranks may overlap.
        edges: What lies outside `x`, for all axes or for each: a number, `"periodic"`, or `"keep"`
            for what the memory held before, which here is zero. Without it, a box must lie inside.
    """
    with Arguments("read_box", require_tensor("read_box", x).world):
        arguments = *_box(box, x.shape), _edges(edges)
    return for_user(_core.read_box(x, *arguments))
