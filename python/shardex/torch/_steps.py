"""A map on DTensors, as a node of autograd's graph."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardex import _core
from shardex._failures import Arguments
from shardex.torch import _private
from shardex.torch._compiled import trace
from shardex.torch._execution import execute, exported
from shardex.torch._maps import Map, Put
from shardex.torch._places import Place, place_of

#: An operand's piece, or all of one that is no DTensor, and where it lies.
Located = tuple[Any, Place | None]


@dataclass(slots=True)
class Step:
    """One application of a map, or of its transpose.

    Attributes:
        like: The place of one DTensor among the operands.
        targets: Those of the results. None is a gradient that nobody needs, a write in place, or
            with `choose`, a place that follows from the shape and the layout which the map gives.
        routes: What a later step needs to reuse the plans: their list, or in a graph their token.
        sources: The places of operands that are bare pieces.
    """

    map: Map
    like: Place
    targets: Sequence[Place | None]
    arrays: Sequence[Any] = ()
    choose: Callable[[Sequence[int], _core.Layout], Place] | None = None
    in_place: bool = False
    transposed: bool = False
    routes: Any = None
    sources: Sequence[Place | None] = ()


def _located(value: Any, like: Place, bare: Place | None = None) -> Located:
    if not isinstance(value, DTensor):
        return value, bare
    place = place_of(value, like.grid.given_world)
    if place.grid.team != like.grid.team:
        raise ValueError(
            f"got DTensors on the {like.grid.team.device} ranks {list(like.grid.team.ranks)} and "
            f"the {place.grid.team.device} ranks {list(place.grid.team.ranks)}; expected the same"
        )
    return _private.piece_of(value), place


def _run(step: Step, values: Sequence[Any], keep: bool) -> tuple[list[Any], list[Located]]:
    """The results, and where the operands lay. With `keep`, `step.routes` is set."""
    like, grid = step.like, step.like.grid
    first = next(value for value in values if isinstance(value, torch.Tensor))
    is_traced = _private.has_no_data(_private.storage_of(first))
    try:
        bare = step.sources or [None] * len(values)
        operands = [_located(value, like, place) for value, place in zip(values, bare, strict=True)]
        arrays = [_located(array, like) for array in step.arrays]
    except Exception:
        if is_traced:
            raise
        with Arguments("index", grid.world):
            raise
    if is_traced:
        return trace(step, operands, arrays, keep), operands
    if keep and step.routes is None:
        step.routes = []
    results = execute(
        grid.world,
        step.map,
        step.transposed,
        step.routes,
        [(piece, place.layout if place else None) for piece, place in operands],
        [(piece, place.layout if place else None) for piece, place in arrays],
        [place.layout if place else None for place in step.targets],
    )
    if step.choose is not None and results[0] is not None:
        layout = _core.layout_of(results[0])
        step.targets = [step.choose(layout.shape(), layout)]
    return [
        None if x is None or place is None else place.tensor(exported(x, place.layout))
        for x, place in zip(results, step.targets, strict=True)
    ], operands


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *given: Any) -> Any:
        *values, step = given  # A write to a view needs its target first.
        results, operands = _run(step, values, keep=True)
        ctx.set_materialize_grads(False)
        ctx.map, ctx.like, ctx.transposed = step.map, step.like, step.transposed
        ctx.sources = [step.like.settled] if step.in_place else step.targets
        ctx.sources = [place and place.settled for place in ctx.sources]
        needs = list(ctx.needs_input_grad[:-1])
        needs[0] = needs[0] or (type(step.map) is Put and not step.transposed)
        ctx.targets = [
            None if not needed else place.settled if place else step.like.whole(piece.shape)
            for needed, (piece, place) in zip(needs, operands, strict=True)
        ]
        ctx.devices = [None if place else getattr(x, "device", None) for x, place in operands]
        # Autograd keeps the tensors, and notices if they change. The rest of an index is copied.
        kept = [step.routes, *step.arrays]
        ctx.others = [
            None if isinstance(x, torch.Tensor) else copy.deepcopy(x) if at else x
            for at, x in enumerate(kept)
        ]
        ctx.saves = any(isinstance(x, torch.Tensor) for x in kept)
        if ctx.saves:  # Otherwise a backward pass may run again, as through a view.
            ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in kept])
        if step.in_place:
            ctx.mark_dirty(values[0])
            torch.autograd.graph.increment_version(operands[0][0])
            return values[0]
        return tuple(results) if step.transposed else results[0]

    @staticmethod
    @_private.untraced
    def backward(ctx: Any, *grads: Any) -> Any:
        if all(grad is None for grad in grads):
            return (None,) * (len(ctx.targets) + 1)
        kept = zip(ctx.saved_tensors if ctx.saves else ctx.others, ctx.others, strict=True)
        routes, *arrays = (other if saved is None else saved for saved, other in kept)
        step = Step(ctx.map, ctx.like, ctx.targets, arrays, transposed=not ctx.transposed)
        step.routes, step.sources = routes, ctx.sources
        results = zip(apply(step, *grads), ctx.devices, strict=True)
        return *(x if x is None or device is None else x.to(device) for x, device in results), None


def is_tracked(*values: Any) -> bool:
    """Whether autograd records a call on them."""
    if torch.is_grad_enabled():
        for value in values:
            if isinstance(value, torch.Tensor) and value.requires_grad:
                return True
    return False


def apply(step: Step, *values: Any) -> Sequence[Any]:
    """Collective. The results of a step on DTensors, plain tensors and other values."""
    if is_tracked(*values):
        results = _Linear.apply(*values, step)
        return results if step.transposed else [results]
    results = _run(step, values, keep=False)[0]
    if step.in_place:
        _private.note_write(values[0])
    return results
