"""An index as a template of plain data, which caches and graphs can hold, and its arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from shardex._operands import LARGEST, as_index, has_arrays, index_items

#: Integers, None, each slice as its start, stop and step, and the marks below.
Template: TypeAlias = tuple[Any, ...]
REST = "..."
ARRAY = "array"
#: An array in which a negative position is an error, as in `torch.gather`.
NATURALS = "naturals"
ALL = (None, None, None)

_ARRAYS = (torch.Tensor, bool, np.bool_)


def simple(index: Any) -> Template | None:
    """The template, if the index has only Python's own integers, slices of them, None and `...`."""
    template: list[Any] = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            bounds = item.start, item.stop, item.step
            for bound in bounds:
                if bound is not None and type(bound) is not int:
                    return None
            template.append(bounds)
        elif item is None or (type(item) is int and abs(item) <= LARGEST):
            template.append(item)
        elif item is Ellipsis:
            template.append(REST)
        else:
            return None
    return tuple(template)


def split(index: Any) -> tuple[Template, list[Any]]:
    template: list[Any] = []
    arrays = []
    for item in index_items(index):
        if isinstance(item, _ARRAYS) or (not isinstance(item, slice) and has_arrays((item,))):
            template.append(ARRAY)
            arrays.append(item)
        else:
            template += simple((item,)) or simple(as_index((item,), None)) or ()
    return tuple(template), arrays


def joined(template: Template, arrays: Sequence[Any]) -> tuple[Any, ...]:
    rest = iter(arrays)
    return tuple(next(rest) if item in (ARRAY, NATURALS) else _item(item) for item in template)


def _item(item: Any) -> Any:
    if type(item) is tuple:
        return slice(*(None if n is None else max(-LARGEST, min(n, LARGEST)) for n in item))
    return ... if item == REST else item


@functools.lru_cache(maxsize=1024)
def basic(template: Template) -> tuple[Any, ...]:
    """The index of a template without arrays. It gives a view, even of one element."""
    return joined(template if REST in template else (*template, REST), ())


def along(axis: int, item: Any) -> Template:
    return (*[ALL] * axis, item)


def is_mask(array: Any) -> bool:
    dtype = array.dtype if hasattr(array, "dtype") else np.asarray(array).dtype
    return dtype is torch.bool or (isinstance(dtype, np.dtype) and dtype.kind == "b")


def axes_of(template: Template, arrays: Sequence[Any], ndim: int) -> list[range]:
    """For each item, the axes that it indexes. They pass `ndim` if there are too many."""
    rest = iter(arrays)
    counts = []
    for item in template:
        if item in (ARRAY, NATURALS):
            array = next(rest)
            counts.append(int(np.ndim(array)) if is_mask(array) else 1)
        else:
            counts.append(0 if item is None or item == REST else 1)
    if REST in template:
        counts[template.index(REST)] = max(ndim - sum(counts), 0)
    return [range(sum(counts[:at]), sum(counts[: at + 1])) for at in range(len(counts))]
