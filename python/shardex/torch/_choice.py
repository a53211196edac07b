"""The placements of a result: of all that a DTensor can have, those that move the least."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed.tensor as dt

import shardex as sx
from shardex import _core
from shardex._layouts import placement_objects
from shardex.torch._places import Place, chosen, nearest
from shardex.torch._private import TAKES_SEGMENTS, StridedShard

#: Where a part of a result lies now, and its basic index in the result.
Part = tuple[_core.Layout, tuple[Any, ...]]


def _candidates(
    like: Place, first: _core.Layout, shape: Sequence[int], spread: bool
) -> Iterator[Sequence[Any]]:
    """Placements to try. The nearest come first, and win a tie. Replicate and Partial stay."""
    near = nearest(first, like.grid, like.order)
    yield near
    kinds = dict(zip(like.order, placement_objects(first.placements()), strict=True))
    options: list[list[Any]] = []
    for dim, placement in enumerate(near):
        kind = kinds[dim]
        if isinstance(kind, sx.Shard) or (spread and isinstance(kind, sx.Only)):
            own = getattr(kind, "axis", None)
            axes = sorted(range(len(shape)), key=lambda axis: axis != own)
            options.append([*map(dt.Shard, axes), dt.Replicate()])
            if own is not None and type(given := like.placements[dim]) is StridedShard:
                options[-1].append(StridedShard(own, split_factor=given.split_factor))
        else:
            options.append([placement])
    yield from itertools.product(*options)


def _suits_pytorch(like: Place, placements: Sequence[Any], shape: Sequence[int]) -> bool:
    """Whether PyTorch computes rightly with the strided shards among these placements.

    Its operators take their pieces to be equal, so the mean of uneven ones is wrong. One that only
    gives the order of mesh dimensions may be uneven if the operand's axis had the same length. One
    that stands for segments must be even, and the operand must have had segments.
    """
    spells = chosen(placements, like.grid)[1][0]
    kept = {like.shape[p.dim] for p in like.placements if type(p) is StridedShard}
    sizes = list(zip(placements, like.grid.shape, strict=True))
    for placement in placements:
        if type(placement) is StridedShard:
            span = math.prod(n for p, n in sizes if getattr(p, "dim", None) == placement.dim)
            length = shape[placement.dim]
            if spells:
                suits = length % span == 0 or length in kept
            else:
                is_even = length % (span * placement.split_factor) == 0
                suits = is_even and TAKES_SEGMENTS and like.is_segmented
            if not suits:
                return False
    return True


def cheapest(
    like: Place, shape: Sequence[int], parts: Sequence[Part], spread: bool = True
) -> Place:
    """The place that a result of these parts reaches with the least traffic.

    The first part lies on the mesh of `like`.
    Unless `spread`, what one coordinate holds alone is replicated.
    """
    best, least = None, math.inf
    for candidate in _candidates(like, parts[0][0], shape, spread):
        # A DeviceMesh whose ranks do not ascend has no value for some uneven pieces.
        with contextlib.suppress(ValueError):
            if not _suits_pytorch(like, candidate, shape):
                continue
            placements, nesting = chosen(candidate, like.grid)
            place = like.like(placements, shape, nesting)
            cost = sum(layout.lacking(place.layout.view(index)) for layout, index in parts)
            if cost < least and (like.grid.ascends or _is_even(place)):
                best, least = place, cost
        if least == 0:
            break
    assert best is not None  # Replicate is always among them.
    return best


def _is_even(place: Place) -> bool:
    sizes = list(zip(place.placements, place.grid.shape, strict=True))
    return all(
        place.shape[axis] % math.prod(n for p, n in sizes if getattr(p, "dim", None) == axis) == 0
        for axis in place.sharded
    )
