"""The cases in which PyTorch and NumPy read the same index differently."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.distributed.tensor import DTensor

from shardex.torch import _private
from shardex.torch._indexing import moved, read, write, written
from shardex.torch._places import Place, place_of
from shardex.torch._steps import is_tracked
from shardex.torch._templates import ALL, ARRAY, REST, Template, axes_of, simple, split

# PyTorch takes a list of fewer than 32 items as a tuple if it holds one of these.
_IN_TUPLES = (torch.Tensor, np.ndarray, Sequence, slice, type(None), type(...))


def _number(item: Any) -> Any:
    """A 0-D tensor of integers is an integer, and so gives a view. A graph lacks its value."""
    if not isinstance(item, torch.Tensor) or item.ndim or item.is_floating_point():
        return item
    if item.dtype in (torch.bool, torch.uint8) or _private.has_no_data(_private.storage_of(item)):
        return item
    if isinstance(item, DTensor):
        place = place_of(item)
        item = moved(item, place, place.whole(())) if place.is_pending else item.to_local()
    return item.item()


def _item(item: Any) -> Any:
    """One item of an index, as NumPy would spell it. To PyTorch, uint8 is a mask."""
    if type(item) is slice:
        return slice(_number(item.start), _number(item.stop), _number(item.step))
    if isinstance(item, np.ndarray) and item.dtype.kind in "iu" and item.ndim == 0:
        return int(item)
    is_of_bytes = type(item) in (list, tuple) and {np.uint8} == set(map(type, item))
    if is_of_bytes or (isinstance(item, np.ndarray) and item.dtype == np.uint8):
        return np.asarray(item, bool)
    if isinstance(item, torch.Tensor) and item.dtype is torch.uint8:
        return item.bool()
    return _number(item)


def parse(index: Any) -> tuple[Template, list[Any]]:
    if (template := simple(index)) is not None:
        return template, []
    if type(index) is list and len(index) < 32 and any(isinstance(i, _IN_TUPLES) for i in index):
        index = tuple(index)
    return split(tuple(map(_item, index)) if isinstance(index, tuple) else _item(index))


def _integers_first(
    ndim: int, template: Template, arrays: Sequence[Any]
) -> tuple[list[int], Template]:
    """An order of the axes, or none for their own, in which NumPy reads the index as PyTorch does.

    PyTorch applies integers before it looks for the place of the arrays' axes, so `x[0, :, ids]`
    has them last. NumPy agrees once the integers stand right before the first array.
    """
    integers = [at for at, item in enumerate(template) if type(item) is int]
    if not integers:
        return [], template
    indexed = [at for at, item in enumerate(template) if type(item) is int or item == ARRAY]
    axes = axes_of(template, arrays, ndim)
    if indexed[-1] - indexed[0] < len(indexed) or axes[-1].stop > ndim:
        return [], template
    others, first = [at for at in range(len(template)) if at not in integers], template.index(ARRAY)
    order = [at for at in others if at < first] + integers + [at for at in others if at >= first]
    turned = [axis for at in order for axis in axes[at]]
    return [*turned, *range(len(turned), ndim)], tuple(template[at] for at in order)


def take(x: DTensor, place: Place, template: Template, arrays: Sequence[Any]) -> DTensor:
    """PyTorch's `x[index]` for an index with arrays."""
    order, template = _integers_first(len(place.shape), template, arrays)
    if order:
        place = place_of(x := x.permute(order))
    return read(x, place, template, arrays)


def put(x: DTensor, place: Place, template: Template, arrays: Sequence[Any], value: Any) -> None:
    """The same for `x[index] = value`."""
    order, template = _integers_first(len(place.shape), template, arrays)
    view = x.permute(order) if order else x
    if order and is_tracked(x, value):  # PyTorch's gradient of a write to a view may gather.
        result = written(view, place_of(view), template, arrays, value, False)
        write(x, place, (), (), result.permute(list(map(order.index, range(len(order))))), False)
    else:
        write(view, place_of(view) if order else place, template, arrays, value, False)


@functools.lru_cache(maxsize=1024)
def is_local(place: Place, template: Template) -> bool:
    """Whether DTensor itself takes this basic index rightly, as a view of each piece."""
    axes = axes_of(template, (), len(place.shape))
    for item, span in zip(template, axes, strict=True):
        if item in (REST, ALL):
            continue
        if type(item) is not tuple:
            # DTensor loses track of a strided shard when axes come or go.
            if not place.is_plain or (item is not None and span.start in place.sharded):
                return False
        elif (item[2] or 1) < 0:
            return False
        elif span.start in place.sharded:
            length = place.shape[span.start]
            if item[0] or item[2] not in (None, 1) or not isinstance(length, int):
                return False
            if item[1] is not None and item[1] < length:
                return False
    return True
