"""Python's indices and values, reduced to the few kinds that the library takes."""

from __future__ import annotations

import contextlib
import math
import numbers
import operator
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardex import _core
from shardex._arrays import as_array, is_supported, unmasked
from shardex._world import World

LARGEST = 2**63 - 1
_NOT_ARRAYS = (int, float, complex, slice, EllipsisType, NoneType, str, np.generic)
_PYTHON_NUMBERS = (bool, int, float, complex)


def _gathered(value: Any) -> Any:
    """A nested list with each 0-D Tensor, such as `x[i]`, as NumPy's scalar. Collective."""
    if isinstance(value, list | tuple):
        return [_gathered(item) for item in value]
    if isinstance(value, _core.Tensor) and not value._shape():
        return _core.collect_on_host(value).numpy()[()]
    return value


def _numpy_array(value: Any, dtype: Any = None) -> NDArray[Any]:
    try:
        return np.asarray(value, dtype)
    except TypeError:  # Which a Tensor raises. Looking for one first would slow every list.
        if not isinstance(value, list | tuple):
            raise
    return np.asarray(_gathered(value), dtype)


def _is_ours(value: Any) -> bool:
    """Whether a value goes to the library as it is, without a conversion by NumPy."""
    if isinstance(value, np.ndarray | np.generic):
        return False
    return isinstance(value, _PYTHON_NUMBERS) or hasattr(value, "__dlpack__")


def _nearest(array: NDArray[Any]) -> NDArray[Any]:
    """Long doubles, narrow types of ml_dtypes, and number objects, in the nearest of our dtypes."""
    if is_supported(array.dtype):
        return array
    for wider in (np.int8, np.float32):
        if np.can_cast(array.dtype, wider):
            return array.astype(wider)
    if array.dtype == object and all(isinstance(item, numbers.Number) for item in array.flat):
        array = np.array(array.tolist())
    elif array.dtype.kind not in "fc":
        return array
    if is_supported(array.dtype):
        return array
    return array.astype(complex if any(map(np.iscomplexobj, array.flat)) else float)


def as_operand(value: Any, world: World | None, dtype: Any = None) -> Any:
    """A Tensor, an Array or a Python number. `dtype` is that of a target that it is written to."""
    if isinstance(value, _core.Tensor) or type(value) in (bool, float, complex):
        return value
    if isinstance(value, list | tuple):
        value = _numpy_array(value, dtype)
    if not isinstance(value, int):
        return as_array(value, world, dtype=dtype)
    if -(2**63) <= value < 2**64:
        return int(value)
    if dtype is not None and dtype.kind in "iu":
        raise OverflowError(f"an integer of {value.bit_length()} bits is out of range for {dtype}")
    return True if dtype == np.bool_ else float(value)


def as_watched(source: Any, world: World) -> Any:
    """An operand for a plan or a Transfer. Each run reads it again, so it must not be a copy."""
    operand = as_operand(source, world)
    watched = isinstance(source, np.ndarray) and source.size > 0
    if watched and not np.may_share_memory(source, operand.numpy()):
        raise ValueError("got a source that is unaligned or has swapped bytes; use astype()")
    return operand


def assigned(value: Any, index: Any, dtype: np.dtype[Any], ndim: int | None = None) -> Any:
    """`value`, checked as NumPy checks it in `x[index] = value` for a basic index.

    A NumPy scalar must fit the dtype. With the target's `ndim`, two more rules apply: `x[0, 1]` of
    a matrix takes no sequence, and `x[0]` takes no list of lists.
    """
    if _is_ours(value) or not is_basic(index):
        return value
    items = index_items(index)
    positions = sum(isinstance(item, int) for item in items)
    if isinstance(value, np.generic) or positions == len(items) == ndim:
        element = np.empty(1, dtype)
        element[0] = value
        return element.reshape(())
    indexed = len(items) - items.count(None) - items.count(...)
    if ndim is not None and indexed <= ndim and isinstance(value, list | tuple | range):
        value, axes = _numpy_array(value, dtype), ndim - positions + items.count(None)
        if value.ndim > axes:
            raise ValueError(
                f"got a list that is nested {value.ndim} deep; expected at most {axes}"
            )
    return value


def as_term(value: Any, world: World, dtype: np.dtype[Any]) -> Any:
    """What `np.add.at` adds to elements of `dtype`. Unlike an assigned value, it keeps its own."""
    if _is_ours(value):
        return as_operand(value, world, dtype)
    array = _numpy_array(value)
    if array.dtype == object and dtype.kind in "iu" and all(type(n) is int for n in array.flat):
        array = array.astype(np.int64)  # Refuses those that no dtype holds.
    return as_operand(_nearest(array), world)


def _ignores_numbers(item: object) -> bool:
    equals: Any = type(item).__eq__
    return not isinstance(item, numbers.Number) and equals(item, 0) is NotImplemented


def comparable(symbol: str, value: Any) -> Any:
    """The other side of a comparison. As in NumPy, `x == 'a'` is all false and `x < 'a'` raises."""
    if _is_ours(value):
        return value
    array = _numpy_array(unmasked(value))
    is_foreign = array.dtype.kind in "SUM" or (
        array.dtype == object and all(map(_ignores_numbers, array.flat))
    )
    if not is_foreign:
        return array
    if symbol not in ("==", "!="):
        raise TypeError(f"got {type(value).__name__}; expected a number or an array")
    return np.full(array.shape, math.nan) if array.ndim else math.nan


def as_comparand(value: Any, world: World, dtype: np.dtype[Any]) -> Any:
    """An operand to compare with elements of `dtype`. Integers compare exactly, however large."""
    if isinstance(value, int) and dtype.kind in "iu" and not -(2**63) <= value < 2**64:
        return math.inf if value > 0 else -math.inf
    if _is_ours(value):
        return as_other_operand(value, world, dtype)
    array = _numpy_array(value)
    nearest = _nearest(array)
    # What would have to be rounded is refused for its dtype.
    is_exact = nearest is array or np.all((nearest == array) | (array != array))
    return as_operand(nearest if is_exact else array, world)


def as_other_operand(value: Any, world: World, dtype: np.dtype[Any]) -> Any:
    """The other operand of `+`, `&` and the like. Beside bools, an integer must fit an int64."""
    end = 2**63 if dtype.kind == "b" else 2**64
    if isinstance(value, int) and dtype.kind in "biu" and not -(2**63) <= value < end:
        raise OverflowError(f"an integer of {value.bit_length()} bits is out of range for {dtype}")
    return as_operand(unmasked(value), world)


def _invalid(what: str) -> IndexError:
    return IndexError(
        f"got {what}; expected integers, slices, None, ..., or arrays of integers or bools"
    )


def _bound(bound: Any) -> int | None:
    if bound is None:
        return None
    if not hasattr(bound, "__index__"):
        raise TypeError(f"got {type(bound).__name__} in a slice; expected an integer or None")
    return max(-LARGEST, min(operator.index(bound), LARGEST))


def _is_array(item: Any) -> bool:
    if isinstance(item, _NOT_ARRAYS):
        return False
    is_sequence = hasattr(item, "__len__") and not hasattr(item, "__index__")
    return is_sequence or hasattr(item, "__dlpack__") or hasattr(item, "__array__")


def _index_array(item: Any, world: World | None) -> Any:
    if isinstance(item, _core.Tensor):
        return item
    if isinstance(item, np.ndarray) or not hasattr(item, "__dlpack__"):
        array = _numpy_array(item)
        if array.size == 0 and not isinstance(item, np.ndarray):
            array = array.astype(np.intp)
        if array.dtype.kind not in "biu":
            raise _invalid(f"an array of {array.dtype}")
        item = array
    return as_array(item, world)


def _index_item(item: Any, world: World | None) -> Any:
    if _is_array(item):
        return _index_array(item, world)
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, slice):
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    try:
        position = operator.index(item)
    except Exception as error:
        raise _invalid(f"{item!r:.40}") from error
    if abs(position) > LARGEST:
        kind = OverflowError if LARGEST < position < 2**64 else IndexError  # As in NumPy.
        raise kind(f"index {position} is out of range for any axis")
    return position


def index_items(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def has_arrays(index: Any) -> bool:
    return any(map(_is_array, index_items(index)))


def is_basic(index: Any) -> bool:
    """Whether it gives a view."""
    return not any(_is_array(i) or isinstance(i, bool | np.bool_) for i in index_items(index))


def as_index(index: Any, world: World | None) -> tuple[Any, ...]:
    return tuple([_index_item(item, world) for item in index_items(index)])


def raise_index_error_first(index: Any, shape: tuple[int, ...]) -> None:
    """For a call that is about to fail: raises what NumPy finds in the index before the value."""
    items = index_items(index)
    bounds = [b for i in items if isinstance(i, slice) for b in (i.start, i.stop, i.step)]
    if any(isinstance(item, _core.Tensor) for item in (*items, *bounds)):
        return  # Reading one is collective, and the other ranks may not have failed.
    stand_in = np.lib.stride_tricks.as_strided(np.empty(1, np.int8), shape, [0] * len(shape))
    with contextlib.suppress(TypeError):  # The value always fails, so nothing is written.
        stand_in[index] = object()  # type: ignore[call-overload]
