"""Python's indices and values, reduced to the few kinds that the library takes."""

from __future__ import annotations

import math
import operator
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from shardex import _core
from shardex._arrays import as_array
from shardex._world import World

_LARGEST = 2**63 - 1
_NOT_ARRAYS = (int, float, complex, slice, EllipsisType, NoneType, str, np.generic)


def as_operand(value: Any, world: World | None, dtype: Any = None) -> Any:
    """A Tensor, an Array or a Python number. `dtype` is that of a target that it is written to."""
    if isinstance(value, _core.Tensor) or type(value) in (bool, float, complex):
        return value
    if not isinstance(value, int):
        return as_array(value, world, dtype=dtype)
    if -(2**63) <= value < 2**64:
        return int(value)
    if dtype is not None and dtype.kind in "iu":
        raise OverflowError(f"an integer of {value.bit_length()} bits is out of range for {dtype}")
    return True if dtype == np.bool_ else float(value)


def assigned(value: Any, index: Any, dtype: np.dtype[Any]) -> Any:
    """Through a basic index NumPy checks that one of its scalars fits, and otherwise it casts."""
    if not isinstance(value, np.number) or dtype.kind != "i" or not is_basic(index):
        return value
    element = np.empty(1, dtype)
    element[0] = value
    return element.reshape(())


def comparable(symbol: str, value: Any) -> Any:
    """As in NumPy, None and text equal no element, like NaN, and have no order with any."""
    if not isinstance(value, NoneType | str):
        return value
    if symbol not in ("==", "!="):
        raise TypeError(f"got {type(value).__name__}; expected a number or an array")
    return math.nan


def as_comparand(value: Any, world: World, dtype: np.dtype[Any]) -> Any:
    """An operand beside elements of `dtype`. Integers compare exactly, however large."""
    if isinstance(value, int) and dtype.kind in "biu" and not -(2**63) <= value < 2**64:
        return math.inf if value > 0 else -math.inf
    return as_operand(value, world)


def _invalid(what: str) -> IndexError:
    return IndexError(
        f"[index] got {what}; expected integers, slices, None, ..., or arrays of integers or bools"
    )


def _bound(bound: Any) -> int | None:
    if bound is None:
        return None
    if not hasattr(bound, "__index__"):
        raise TypeError(
            f"[index] got {type(bound).__name__} in a slice; expected an integer or None"
        )
    return max(-_LARGEST, min(operator.index(bound), _LARGEST))


def _is_array(item: Any) -> bool:
    if isinstance(item, _NOT_ARRAYS):
        return False
    return hasattr(item, "__len__") or hasattr(item, "__dlpack__") or hasattr(item, "__array__")


def _index_array(item: Any, world: World) -> Any:
    if isinstance(item, _core.Tensor):
        return item
    if isinstance(item, np.ndarray) or not hasattr(item, "__dlpack__"):
        array = np.asarray(item)
        if array.size == 0 and not isinstance(item, np.ndarray):
            array = array.astype(np.intp)
        if array.dtype.kind not in "biu":
            raise _invalid(f"an array of {array.dtype}")
        item = array
    return as_array(item, world)


def _index_item(item: Any, world: World) -> Any:
    if _is_array(item):
        return _index_array(item, world)
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, bool | np.bool_):
        return bool(item)
    if isinstance(item, slice):
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    if not hasattr(item, "__index__"):
        raise _invalid(f"{item!r:.40}")
    position = operator.index(item)
    if abs(position) > _LARGEST:
        raise IndexError(f"[index] index {position} is out of range for any axis")
    return position


def index_items(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def has_arrays(index: Any) -> bool:
    return any(map(_is_array, index_items(index)))


def is_basic(index: Any) -> bool:
    """Whether it gives a view."""
    return not any(_is_array(i) or isinstance(i, bool | np.bool_) for i in index_items(index))


def as_index(index: Any, world: World) -> tuple[Any, ...]:
    return tuple([_index_item(item, world) for item in index_items(index)])
