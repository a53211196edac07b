"""The distributed tensor."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardex import _core, _operations
from shardex._arrays import Array, dtype_name, for_user, numpy_dtype
from shardex._dispatch import call_function, call_ufunc
from shardex._errors import names_errors
from shardex._failures import Arguments
from shardex._layouts import (
    LayoutLike,
    Mesh,
    MeshLike,
    Placement,
    ShapeLike,
    as_integer,
    as_mesh,
    as_placements,
    as_shape,
    placement_objects,
)
from shardex._operands import (
    as_index,
    as_operand,
    as_term,
    assigned,
    has_arrays,
    raise_index_error_first,
)
from shardex._operators import Operators
from shardex._sharing import sharers_of
from shardex._world import World


def _identity(array: NDArray[Any]) -> object:
    """Equal for views of the same elements. The address of no elements means nothing."""
    return array.__array_interface__ if array.size else array.shape


def _slices(offset: list[int], shape: list[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(offset, shape, strict=True))


class Tensor(Operators):
    """An array that is spread over a mesh, and is indexed as in NumPy.

    Make one with `distribute`, `from_local`, `load`, `zeros`, `full` or `arange`.

    Properties, `repr` and views are local. Views are `transpose`, `swapaxes`, `squeeze`, and
    `x[...]` with integers, slices, None and `...`. An integer for every axis is local too, but
    gives a 0-D copy that cannot be written. Everything else is collective: every rank of the World
    makes the call, and it succeeds on all, or raises the same exception on all and changes nothing.

    An index or a value may be a Tensor of any layout, or anything that NumPy or DLPack can read.
    What is not a Tensor counts as replicated, and must be the same on every rank, or the call
    raises. Each rank's own ids or values go in as a Tensor: `from_local(ids, ranks, "S0")`.

    The operators `== != < <= > >=`, `& | ^ ~` and `+ - * /` broadcast and promote as in NumPy, and
    `+=` and its kin write in place. NumPy's own functions, such as `np.roll(x, 1)`, `np.isnan(x)`
    and `np.add.at`, call those of Shardex, and give a Tensor. One that Shardex lacks raises a
    TypeError, as `np.asarray(x)` does, since nothing is gathered unless you ask.

    `int(x)`, `float(x)`, `complex(x)`, `operator.index(x)`, `round(x)` and `f"{x:.2f}"` give the
    value of a 0-D tensor on every rank. `bool(x)` takes any tensor of one element.
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("make a Tensor with distribute, from_local, load, zeros, full or arange")

    @property
    def world(self) -> World:
        """The World that it was made in, whose ranks make every collective call on it."""
        return self._world()

    @property
    def mesh(self) -> Mesh:
        """The ranks that it is spread over, which may be only some of its World."""
        return self._mesh()

    @property
    def shape(self) -> tuple[int, ...]:
        """The global shape."""
        return tuple(self._shape())

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape())

    @property
    def size(self) -> int:
        """The number of elements of the whole tensor."""
        return math.prod(self._shape())

    @property
    def nbytes(self) -> int:
        """The bytes of the whole tensor."""
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> str:
        """The device of its World."""
        return self._world().device

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype; bfloat16 and the 8-bit floats are those of the package ml_dtypes."""
        return numpy_dtype(self._dtype())

    @property
    def layout(self) -> str:
        """The placements as text, such as `"S0[1,2],R"`."""
        return str(self._placements())

    @property
    def placements(self) -> tuple[Placement, ...]:
        """One for each mesh dimension. A Shard has sizes only if they are not the default."""
        return placement_objects(self._placements())

    @property
    def local(self) -> Any:
        """This rank's piece, without a copy: a NumPy array on the CPU, and an `Array` on a GPU.

        Writes to it change this rank's memory alone, so all replicas must make the same ones.
        On a rank that holds no piece it has no elements. With segments it is the rank's parts of
        them, in order. A view that steps over segments unevenly has no such array, and raises.
        """
        return for_user(self.piece)

    @local.setter
    def local(self, value: Any) -> None:
        # `x.local += 1` ends by assigning the array that it has already changed.
        own = self.local
        arrays = isinstance(own, np.ndarray) and isinstance(value, np.ndarray)
        if not arrays or _identity(value) != _identity(own):
            raise AttributeError("a tensor keeps its memory; write into it: x.local[...] = value")
        sharers_of(self).note_write()

    @property
    def piece(self) -> Array:
        """The same memory as `local`, for `torch.from_dlpack` and its like, on any device."""
        piece = self._piece()
        piece._set_sharers(self._sharers() or sharers_of(self))
        return piece

    def box(self, rank: int | None = None) -> tuple[slice, ...] | None:
        """The slices of the whole that a rank holds, by default this one; None if it holds none.

        Local. For a layout with segments, use `boxes`.
        """
        found = self._box(self._world().rank if rank is None else as_integer(rank, bits=32))
        return None if found is None else _slices(*found)

    def boxes(self, rank: int | None = None) -> list[tuple[slice, ...]]:
        """A `box` for each part of a rank's piece, in order. Only segments make several. Local."""
        found = self._boxes(self._world().rank if rank is None else as_integer(rank, bits=32))
        return [_slices(*box) for box in found]

    @names_errors("get")
    def _select(self, index: Any) -> Tensor:
        """`x[index]`, for an index that the extension cannot take as it is."""
        world = self._world()
        # Without arrays, the other ranks may not be making this call.
        with Arguments("get", world) if has_arrays(index) else contextlib.nullcontext():
            try:
                items = as_index(index, world)
            except TypeError:
                raise_index_error_first(index, self.shape)
                raise
        return _core.get(self, items)

    def __setitem__(self, index: Any, value: Any) -> None:
        """`x[index] = value`, on every replica. The last of duplicate positions wins."""
        if self._set_if_plain(index, value):
            return
        with Arguments("set", self._world()) as world:
            try:
                items, dtype = as_index(index, world), self.dtype
                value = as_operand(assigned(value, items, dtype, self.ndim), world, dtype)
            except (OverflowError, TypeError, ValueError):
                raise_index_error_first(index, self.shape)
                raise
        self._set(items, value)

    def accumulate(self, index: Any, value: Any) -> None:
        """`np.add.at(x, index, value)`: duplicates add up, each in the promoted dtype."""
        if self._accumulate_if_plain(index, value):
            return
        with Arguments("accumulate", self._world()) as world:
            arguments = as_index(index, world), as_term(value, world, self.dtype)
        self._accumulate(*arguments)

    def reshard(self, layout: LayoutLike, *, mesh: MeshLike | None = None) -> Tensor:
        """The same value in new, contiguous memory, with this layout, on this or another mesh."""
        # `Arguments` would take much of a small call's time, so it is entered only on failure.
        try:
            target, placements = None if mesh is None else as_mesh(mesh), as_placements(layout)
        except Exception:
            with Arguments("reshard", self._world()):
                raise
        return self._reshard(target, placements)

    def copy(self) -> Tensor:
        """The same value and layout in new, contiguous memory."""
        return self._reshard(None, self._placements())

    def astype(self, dtype: DTypeLike) -> Tensor:
        """A copy with another dtype. A pending reduction is applied first."""
        with Arguments("astype", self._world()):
            name = dtype_name(dtype)
        return self._astype(name)

    def transpose(self, *axes: Any) -> Tensor:
        """A view with the axes in this order, or else reversed."""
        given: ShapeLike | None = axes[0] if len(axes) == 1 else axes or None
        if given is None:
            return self.T
        order, ndim = as_shape(given, bits=32), self.ndim
        problem = f"[transpose] got the axes {order}; expected each of the {ndim} axes once"
        if not all(-ndim <= axis < ndim for axis in order):
            raise np.exceptions.AxisError(problem)
        order = [axis % ndim for axis in order]
        if sorted(order) != list(range(ndim)):
            raise ValueError(problem)
        return self._transpose(order)

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self._transpose([])

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """`shardex.reshape`, for a shape or for its lengths."""
        return _operations.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def compress(self, condition: Any, axis: int | None = None) -> Tensor:
        """`shardex.compress`."""
        return _operations.compress(condition, self, axis)

    def nonzero(self) -> tuple[Tensor, ...]:
        """`shardex.nonzero`."""
        return tuple(_core.nonzero(self))

    ravel = _operations.ravel
    flatten = _operations.flatten
    squeeze = _operations.squeeze
    swapaxes = _operations.swapaxes
    repeat = _operations.repeat
    take = _operations.take
    sum = _operations.sum
    mean = _operations.mean
    min = _operations.min
    max = _operations.max
    any = _operations.any
    all = _operations.all

    def numpy(self) -> NDArray[Any]:
        """Gather the whole value into a new NumPy array on every rank of the World."""
        return _core.collect_on_host(self).numpy()

    def item(self) -> Any:
        """The one element, as a Python number on every rank."""
        return self._only_element("item")

    def _only_element(self, operation: str) -> Any:
        with Arguments(operation, self._world()):
            if self.size != 1:
                raise ValueError(f"got shape {self._shape()}; expected exactly one element")
        return self.numpy().item()

    def _number(self, operation: str) -> Any:
        with Arguments(operation, self._world()):
            if self.ndim != 0:
                raise TypeError(f"got shape {self._shape()}; expected a 0-D tensor, or call item()")
        return self.numpy().item()

    @names_errors("bool")
    def __bool__(self) -> bool:
        return bool(self._only_element("bool"))

    @names_errors("int")
    def __int__(self) -> int:
        return int(self._number("int"))

    @names_errors("float")
    def __float__(self) -> float:
        return float(self._number("float"))

    @names_errors("complex")
    def __complex__(self) -> complex:
        return complex(self._number("complex"))

    @names_errors("round")
    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number("round"), digits)

    @names_errors("format")
    def __format__(self, spec: str) -> str:
        return format(self._number("format"), spec) if spec else str(self)

    def __index__(self) -> int:
        # Other libraries try this on whatever they are given, so a refusal is local.
        if self.ndim != 0 or self.dtype.kind not in "iu":
            raise TypeError(f"got the tensor {self} as an integer; expected a 0-D one of integers")
        return int(self)

    def __len__(self) -> int:
        """The global length of axis 0. Local."""
        if self.ndim == 0:
            raise TypeError("a 0-D tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        """`x[0]`, `x[1]` and so on: views, or for a 1-D tensor copies. Local, like `reversed`."""
        return (self[at] for at in range(len(self)))

    def __reversed__(self) -> Iterator[Tensor]:
        return (self[at] for at in reversed(range(len(self))))

    @names_errors("contains")
    def __contains__(self, value: Any) -> bool:
        """Whether any element, on any rank, equals `value`."""
        return bool(self._compare("==", value).any())

    def __delitem__(self, index: Any) -> NoReturn:
        raise ValueError("cannot delete elements of a tensor")

    def _refuse_to_gather(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"a distributed tensor ({self}) is never gathered implicitly; call numpy() on every "
            "rank for the whole value, or use local or piece for this rank's part"
        )

    __array__ = __dlpack__ = __dlpack_device__ = __reduce__ = _refuse_to_gather

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()

    def __repr__(self) -> str:
        world = self._world()
        if self._is_segmented():
            holds = "a part of each segment" if self._holds() else "nothing"
        elif (box := self.box()) is None:
            holds = "nothing"
        else:
            holds = f"[{', '.join(f'{s.start}:{s.stop}' for s in box) or '()'}]"
        return f"<shardex.Tensor: {self}; rank {world.rank} holds {holds} on {world.device}>"

    def _repr_svg_(self) -> str:
        """What a notebook shows: who holds what."""
        return _core.to_svg(self)
