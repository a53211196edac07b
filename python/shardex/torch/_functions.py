"""Indexing by a call, which needs no `enable`. Everything here is collective."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
import torch.distributed.tensor as dt
from torch.distributed.tensor import DTensor

import shardex as sx
from shardex._errors import rename_error
from shardex.torch._compiled import as_torch
from shardex.torch._failures import checked_place, fail_together
from shardex.torch._indexing import moved, read, read_pieces, to_piece, written
from shardex.torch._places import Place, place_of
from shardex.torch._private import StridedShard, untraced
from shardex.torch._slices import refresh
from shardex.torch._templates import ALL, ARRAY, REST, Template, axes_of, is_mask, split
from shardex.torch._torch_rules import parse, take

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _one_node(name: str) -> Callable[[_Function], _Function]:
    """Dynamo puts the call in its graph as one node, and the later stages trace through it.

    Its errors start with `[name]`. The wrapper is not that of `names_errors`, since `untraced`
    would apply to all functions that share its code.
    """

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                rename_error(error, name)
                raise

        torch.compiler.allow_in_graph(call)
        return cast("_Function", untraced(call))

    return decorate


def getitem(
    x: DTensor,
    index: Any,
    placements: Sequence[Any] | None = None,
    *,
    world: sx.World | None = None,
) -> DTensor:
    """NumPy's `x[index]` in new memory, without gathering `x`, and with a gradient.

    Write slices with `np.s_`: `getitem(x, np.s_[:, 1:])`. Masks and positions may be DTensors.
    The result has these `placements`, or else those that move the least. What an integer selects
    on a sharded axis is replicated.
    """
    if placements is not None and torch.compiler.is_dynamo_compiling():
        fields = tuple(_fields(placement) for placement in placements)
        return _getitem_by_fields(x, index, fields, world)
    return _getitem(x, index, placements, world)


def _fields(placement: Any) -> tuple[Any, ...]:
    """A node of Dynamo's graph cannot take a placement."""
    if isinstance(placement, StridedShard):
        return "strided", placement.dim, placement.split_factor
    if isinstance(placement, dt.Shard):
        return "shard", placement.dim
    return ("partial", placement.reduce_op) if isinstance(placement, dt.Partial) else ("replicate",)


@_one_node("getitem")
def _getitem_by_fields(x: DTensor, index: Any, fields: Any, world: sx.World | None) -> DTensor:
    kinds: dict[str, Any] = {"shard": dt.Shard, "partial": dt.Partial, "replicate": dt.Replicate}
    kinds["strided"] = lambda dim, factor: StridedShard(dim, split_factor=factor)
    return _getitem(x, index, [kinds[kind](*rest) for kind, *rest in fields], world)


@_one_node("getitem")
def _getitem(x: DTensor, index: Any, placements: Any, world: sx.World | None) -> DTensor:
    place = checked_place("get", x, world)
    try:
        template, arrays = split(index)
        placements = None if placements is None else tuple(placements)
    except Exception as error:
        fail_together("get", error, x, world)
    refresh(x, *arrays)
    return read(x, place, template, arrays, placements, spread=False)


@_one_node("setitem")
def setitem(
    x: DTensor, index: Any, value: Any, *, accumulate: bool = False, world: sx.World | None = None
) -> DTensor:
    """A copy of `x` with NumPy's `x[index] = value` done to it, with gradients for `x` and `value`.

    The last of duplicate positions wins, or with `accumulate` all are added to what was there.
    """
    place = checked_place("set", x, world)
    try:
        template, arrays = split(index)
        if value is None:
            raise TypeError("got None as the value; expected a number or a tensor")
    except Exception as error:
        fail_together("set", error, x, world)
    refresh(x, value, *arrays)
    return written(x, place, template, arrays, value, bool(accumulate))


@_one_node("local_getitem")
def local_getitem(x: DTensor, index: Any) -> torch.Tensor:
    """This rank's uneven part of `x[index]`, as a plain tensor in new memory, with a gradient.

    With slices, integers and at most one mask, it is what the index selects of this rank's own
    piece, so no element of `x` moves. With positions it is the rank's piece of the result.
    """
    place = checked_place("get", x, None)
    try:
        template, arrays = parse(index)
        has_mask = len(arrays) == 1 and is_mask(arrays[0]) and as_torch(arrays[0]).ndim > 0
        if has_mask:
            mask = as_torch(arrays[0])
            template, axes, at = _without_mask(template, mask, place)
    except Exception as error:
        fail_together("get", error, x, None)
    refresh(x, *arrays)
    if not arrays:
        return read_pieces(x, place, template)[0]
    if not has_mask:
        place = place_of(result := take(x, place, template, arrays))
        return read_pieces(result, place, ())[0] if place.is_pending else to_piece(result)
    holds = True
    if place.is_pending or any(item not in (ALL, REST) for item in template):
        piece, view = read_pieces(x, place, template)
        holds = view.layout.stored_box(place.grid.rank) is not None
    else:
        piece = to_piece(x)
    own = moved(
        mask, place, place.of_axes({axis: axis - axes.start for axis in axes}, mask.shape).bare
    )
    return piece[(slice(None),) * at + (own if holds else own.new_empty([0] * own.ndim),)]


def _without_mask(template: Template, mask: Any, place: Place) -> tuple[Template, range, int]:
    """The index with whole axes in place of its mask, those axes, and where its result has them."""
    spans, item = axes_of(template, [mask], len(place.shape)), template.index(ARRAY)
    axes = spans[item]
    if tuple(mask.shape) != place.shape[axes.start : axes.stop]:
        raise IndexError(
            f"got a mask {list(mask.shape)} from axis {axes.start} of {list(place.shape)}; "
            "expected the lengths of those axes"
        )
    before = template[:item]
    at = axes.start + before.count(None) - sum(type(other) is int for other in before)
    return (*before, *[ALL] * len(axes), *template[item + 1 :]), axes, at
