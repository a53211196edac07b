"""The array that indexing a tensor of a server gives."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


class _Probe:
    def __setitem__(self, index: Any, counts: list[int]) -> None:
        counts.append(sys.getrefcount(self))


# The reference count that a temporary has in its own __setitem__. It differs between Pythons.
_counts: list[int] = []
_Probe()[0] = _counts


class Fetched(np.ndarray[Any, Any]):
    """An ordinary array, except that `x[0][1] = 5` raises, since it would write to a lost copy."""

    __array_priority__ = -100.0

    def __setitem__(self, index: Any, value: Any) -> None:
        holders = sys.getrefcount(self) - _counts[0] - _is_view(value, self)
        if holders <= 0 and _is_sole_user(self, value, sys._getframe(1).f_locals):
            raise ValueError(
                "[set] the write would be lost, because indexing a tensor on a server gives a "
                'copy; use one index, as in x[0, 1] = 5, or a handle, as in client["x[0]"][1] = 5'
            )
        super().__setitem__(index, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:
            return self
        return np.asarray(array) if array.ndim else array[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _is_view(value: Any, of: Any) -> bool:
    """Whether `value` is a view of `of`, as it is at the end of `a[i] += v`."""
    return isinstance(value, np.ndarray) and value.base is of


def _is_sole_user(array: Fetched, value: Any, variables: Any) -> bool:
    """Whether no variable is `array`, and nothing but it and `value` holds its memory."""
    # Python 3.14 does not count the reference of a local variable.
    if any(variable is array for variable in variables.values()):
        return False
    if array.base is None:
        return True
    if type(array.base) is not Fetched or array.base.base is not None:
        return False
    # One reference is that of `array`, and one the argument of getrefcount.
    return sys.getrefcount(array.base) - _is_view(value, array.base) == 2
