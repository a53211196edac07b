"""NumPy's functions for shapes, joins, selections and reductions, with NumPy's arguments.

The views `squeeze`, `expand_dims`, `swapaxes`, `moveaxis`, `flip`, `broadcast_to` and `split` are
local. All others are collective, and any operand but one may be a local array.

None takes an array as `out`, or `where`, `initial`, `casting`, or the orders "A" and "K". Given a
Tensor, NumPy's functions of the same names call these, so `np.roll(x, 1)` is `shardex.roll(x, 1)`.
Those that are methods of NumPy's arrays are methods of a Tensor too.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from shardex import _core
from shardex._arrays import dtype_name
from shardex._invocation import Call, as_axes, operation, view, views, write
from shardex._layouts import ShapeLike, as_integer, as_shape, is_several

if TYPE_CHECKING:
    from shardex._tensor import Tensor


def _refuse_out(out: None) -> None:
    if out is not None:
        raise TypeError("got out=; expected none, so assign the result: out[...] = result")


def _reverses(order: str | None) -> bool:
    if order not in ("C", "F", None):
        raise ValueError(f"got the order {order!r}; expected 'C' or 'F'")
    return order == "F"


def _transposed(x: Tensor) -> Tensor:
    return x.T


@view
def squeeze(a: Tensor, axis: ShapeLike | None = None) -> Call:
    """A view without axes of length 1."""
    return Call("squeeze", [a], [as_axes(axis)])


@view
def expand_dims(a: Tensor, axis: ShapeLike) -> Call:
    """A view with new axes of length 1."""
    return Call("expand_dims", [a], [as_axes(axis)])


@view
def swapaxes(a: Tensor, axis1: SupportsIndex, axis2: SupportsIndex) -> Call:
    """A view with two axes exchanged."""
    return Call("swapaxes", [a], [as_axes(axis1), as_axes(axis2)])


@view
def moveaxis(a: Tensor, source: ShapeLike, destination: ShapeLike) -> Call:
    """A view with some axes in new places."""
    return Call("moveaxis", [a], [tuple(as_shape(source, 32)), tuple(as_shape(destination, 32))])


@view
def flip(m: Tensor, axis: ShapeLike | None = None) -> Call:
    """A view with axes reversed."""
    return Call("flip", [m], [as_axes(axis)])


@view
def broadcast_to(array: Tensor, shape: ShapeLike) -> Call:
    """A read-only view, with axes repeated as in NumPy's broadcasting."""
    return Call("broadcast_to", [array], [as_shape(shape)])


@views
def split(ary: Tensor, indices_or_sections: ShapeLike, axis: SupportsIndex = 0) -> Call:
    """Views of so many equal sections, or of those between these positions."""
    edges: Any = indices_or_sections
    sections = as_shape(edges) if is_several(edges) else as_integer(edges)
    return Call("split", [ary], [sections, as_axes(axis)])


@operation
def reshape(a: Tensor, shape: ShapeLike, order: str = "C", *, copy: bool | None = None) -> Call:
    """The same elements in another shape, of which one length may be -1.

    It is a view where NumPy's is and the shards allow. Where only the shards prevent that, it is a
    copy that refuses writes, since they would not reach `a`.
    """
    if copy is False:
        raise ValueError("got copy=False; expected None or True, since shards may force a copy")
    call = Call("reshape", [a], [as_shape(shape)], after=(lambda x: x.copy()) if copy else None)
    if _reverses(order):
        call.constants[0].reverse()
        call.before = _transposed
        call.after = (lambda x: x.copy().T) if copy else _transposed
    return call


@operation
def ravel(a: Tensor, order: str = "C") -> Call:
    """`reshape(a, -1)`, but a view only of what is row-major."""
    return Call("ravel", [a], before=_transposed if _reverses(order) else None)


@operation
def flatten(a: Tensor, order: str = "C") -> Call:
    """`reshape(a, -1)` in new memory."""
    return Call("flatten", [a], before=_transposed if _reverses(order) else None)


def _named(dtype: DTypeLike | None) -> str | None:
    return None if dtype is None else dtype_name(dtype)


@operation
def concatenate(
    arrays: Sequence[Any], axis: int | None = 0, out: None = None, *, dtype: DTypeLike | None = None
) -> Call:
    """Joins along an axis. The result has the placements of the first Tensor, split evenly."""
    _refuse_out(out)
    return Call("concatenate", list(arrays), [as_axes(axis), _named(dtype)])


@operation
def stack(
    arrays: Sequence[Any], axis: int = 0, out: None = None, *, dtype: DTypeLike | None = None
) -> Call:
    """Joins along a new axis. The result has the placements of the first Tensor, split evenly."""
    _refuse_out(out)
    return Call("stack", list(arrays), [as_axes(axis), _named(dtype)])


@operation
def roll(a: Tensor, shift: ShapeLike, axis: ShapeLike | None = None) -> Call:
    """Shifts elements around. The result has the layout of `a`."""
    return Call("roll", [a], [as_shape(shift), as_axes(axis)])


@operation
def pad(
    array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = None
) -> Call:
    """Adds borders, in the mode constant, edge, wrap, reflect or symmetric."""
    if not isinstance(mode, str):
        raise TypeError(f"got {type(mode).__name__} as the mode; expected its name")
    if isinstance(pad_width, dict):
        pairs = np.zeros((array.ndim, 2), np.int64)
        for axis, width in pad_width.items():
            pairs[axis] = width
        pad_width = pairs
    widths = np.asarray(pad_width)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"got widths of {widths.dtype}; expected integers")
    if widths.shape not in [(), (1,), (2,), *itertools.product((1, array.ndim), (1, 2))]:
        raise ValueError(
            f"got widths of shape {widths.shape}; expected one, a pair, or a pair for each axis"
        )
    widths = np.broadcast_to(widths, (array.ndim or 1, 2))
    if constant_values is None:
        constant_values = 0
    elif mode != "constant":
        raise ValueError(f"got constant_values for the mode {mode}; expected none")
    is_plain = not isinstance(constant_values, _core.Tensor)
    if is_plain and array.dtype.kind in "iu" and not np.isfinite(constant_values).all():
        raise ValueError(
            f"got the constant {constant_values}; expected one that {array.dtype} holds"
        )
    return Call("pad", [array, constant_values], [as_shape(widths.ravel()), mode])


@operation
def tile(A: Tensor, reps: ShapeLike) -> Call:
    """Repeats all of `A`. Each rank receives an element at most once."""
    return Call("tile", [A], [as_shape(reps)])


@operation
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Call:
    """Repeats each entry, by one count or by one for each."""
    empty = isinstance(repeats, list | tuple) and not repeats
    return Call("repeat", [a, np.empty(0, np.int64) if empty else repeats], [as_axes(axis)])


@operation
def where(condition: Any, x: Any, y: Any) -> Call:
    """`x` where `condition` is true, and otherwise `y`. It is placed like the largest Tensor."""
    return Call("where", [condition, x, y])


@operation
def take(
    a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Call:
    """The entries at these positions of an axis."""
    _refuse_out(out)
    if mode != "raise":
        raise ValueError(f"got the mode {mode!r}; expected 'raise', so wrap or clip the positions")
    return Call("take", [a, indices], [as_axes(axis)], indexed=0)


@operation
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Call:
    """For each place on the other axes, the entries at its own positions of `axis`."""
    return Call("take_along_axis", [arr, indices], [as_axes(axis)], indexed=0)


@write
def put_along_axis(arr: Tensor, indices: Any, values: Any, axis: int | None) -> Call:
    """Writes where `take_along_axis` reads. The last of repeated positions wins."""
    if not isinstance(arr, _core.Tensor):
        raise TypeError(f"got {type(arr).__name__} to write to; expected a shardex.Tensor")
    if isinstance(values, list | tuple):
        values = np.asarray(values, arr.dtype)
    return Call("put_along_axis", [arr, indices, values], [as_axes(axis)], indexed=0)


@operation
def compress(
    condition: ArrayLike | Tensor, a: Any, axis: int | None = None, out: None = None
) -> Call:
    """The entries of an axis where `condition` is true."""
    _refuse_out(out)
    return Call("compress", [condition, a], [as_axes(axis)], indexed=1)


def _reduced(name: str, a: Tensor, axis: Any, out: None, keepdims: Any, dtype: Any = None) -> Call:
    _refuse_out(out)
    constants = [as_axes(axis), bool(keepdims), _named(dtype)]
    # NumPy gives a scalar for no axes, which `+=` replaces and does not change.
    return Call(name, [a], constants, after=lambda x: x if x.ndim else x[()])


@operation
def sum(
    a: Tensor,
    axis: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Call:
    """The sum over some axes. Like all reductions, it sends only each rank's partial result."""
    return _reduced("sum", a, axis, out, keepdims, dtype)


@operation
def mean(
    a: Tensor,
    axis: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    out: None = None,
    keepdims: bool = False,
) -> Call:
    """The mean over some axes."""
    return _reduced("mean", a, axis, out, keepdims, dtype)


@operation
def min(a: Tensor, axis: ShapeLike | None = None, out: None = None, keepdims: bool = False) -> Call:
    """The minimum over some axes. A NaN wins."""
    return _reduced("min", a, axis, out, keepdims)


@operation
def max(a: Tensor, axis: ShapeLike | None = None, out: None = None, keepdims: bool = False) -> Call:
    """The maximum over some axes. A NaN wins."""
    return _reduced("max", a, axis, out, keepdims)


@operation
def any(a: Tensor, axis: ShapeLike | None = None, out: None = None, keepdims: bool = False) -> Call:
    """Whether any element along some axes is not zero."""
    return _reduced("any", a, axis, out, keepdims)


@operation
def all(a: Tensor, axis: ShapeLike | None = None, out: None = None, keepdims: bool = False) -> Call:
    """Whether no element along some axes is zero."""
    return _reduced("all", a, axis, out, keepdims)


@operation
def count_nonzero(a: Tensor, axis: ShapeLike | None = None, *, keepdims: bool = False) -> Call:
    """How many elements along some axes are not zero."""
    return _reduced("count_nonzero", a, axis, None, keepdims)
