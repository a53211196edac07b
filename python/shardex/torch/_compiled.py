"""A step in a graph of torch.compile: one custom operator on local tensors, and its fake."""

from __future__ import annotations

import ast
import functools
import itertools
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.distributed as dist

from shardex import _core
from shardex._arrays import dtype_name
from shardex.torch import _private
from shardex.torch._execution import execute, exported
from shardex.torch._maps import Copy, Plans, Put, Reshape, Take
from shardex.torch._places import UNKNOWN, Place, Where, layout_at
from shardex.torch._templates import joined
from shardex.torch._worlds import Team, world_for

if TYPE_CHECKING:
    from shardex.torch._steps import Located, Step

# In the shape of a piece: the count of a mask, and this rank's share of it.
_COUNT, _SHARE = -1, -2
_MAPS: dict[str, Any] = {kind.__name__: kind for kind in (Copy, Put, Reshape, Take)}

# A graph carries only tensors from its forward pass to its backward pass. So plans stay here, under
# the number in a token, for as long as that lives.
_plans: dict[int, Plans] = {}
_numbers = itertools.count(1)
_parsed = functools.lru_cache(maxsize=1024)(ast.literal_eval)


def _new_token(plans: Plans | None) -> torch.Tensor:
    token = torch.tensor([number := next(_numbers)], device="cpu")
    if plans:
        _plans[number] = plans
        weakref.finalize(token.untyped_storage(), _plans.pop, number)
    return token


def _layout(where: Where | None, lengths: Iterator[int]) -> _core.Layout | None:
    if where is None:
        return None
    shape = tuple(next(lengths) if n == UNKNOWN else n for n in where[1])
    return layout_at((where[0], shape, where[2]))


def _run(
    text: str,
    token: torch.Tensor | None,
    after: torch.Tensor | None,
    operands: list[torch.Tensor | None],
    arrays: list[torch.Tensor],
    lengths: list[int],
    sizes: list[int],
) -> list[torch.Tensor]:
    """Gives the results, a token, and a tensor without elements that is as long as a mask's count.

    `lengths` are those that the layouts in `text` leave unknown. `sizes` are the results' pieces.
    `after` is the token of the step before, and only keeps the two in order.
    """
    (kind, fields, transposed, keep), team, of_operands, of_arrays, targets, _ = _parsed(text)
    plans: Plans | None = [] if keep else None
    if token is not None:
        plans = _plans.get(int(token), plans)
    known = iter(lengths)
    values = [(x, _layout(where, known)) for x, where in zip(operands, of_operands, strict=True)]
    index = [(x, _layout(where, known)) for x, where in zip(arrays, of_arrays, strict=True)]
    finds_count = kind == "Take" and not transposed
    layouts = [None if finds_count else _layout(where, known) for where in targets]
    map_ = _MAPS[kind](*fields)
    results = execute(world_for(Team(*team)), map_, transposed, plans, values, index, layouts)
    pieces, count = [], 0
    for x, where in zip(results, targets, strict=True):
        if x is not None and where is not None:
            pieces.append(exported(x, layout_at((where[0], x.shape, where[2]))))
            count = x.shape[where[1].index(UNKNOWN)] if UNKNOWN in where[1] else count
    return [
        *pieces,
        _new_token(plans if token is None else None),
        torch.empty(count, 0, device="cpu"),
    ]


def _fake(
    text: str,
    token: torch.Tensor | None,
    after: torch.Tensor | None,
    operands: list[torch.Tensor | None],
    arrays: list[torch.Tensor],
    lengths: list[Any],
    sizes: list[Any],
) -> list[torch.Tensor]:
    (kind, _, transposed, _), _, _, _, targets, ndims = _parsed(text)
    unknown = [where for where in targets if where is not None and UNKNOWN in where[1]]
    count = 0
    if unknown and kind == "Take" and not transposed:
        count = torch.library.get_ctx().new_dynamic_size()
    elif unknown:
        count = lengths[-1]

    def length(size: Any) -> Any:
        if not isinstance(size, int) or size >= 0:
            return size
        return count if size == _COUNT else torch.library.get_ctx().new_dynamic_size()

    first, rest = next(x for x in operands if x is not None), map(length, sizes)
    pieces = [first.new_empty(list(itertools.islice(rest, ndim))) for ndim in ndims]
    on_host = functools.partial(first.new_empty, device="cpu")
    return [*pieces, on_host(1, dtype=torch.int64), on_host((count, 0), dtype=torch.float32)]


_operator = torch.library.custom_op(
    "shardex::step",
    _run,
    mutates_args=(),
    schema="(str text, Tensor? token, Tensor? after, Tensor?[] operands, Tensor[] arrays, "
    "SymInt[] lengths, SymInt[] sizes) -> Tensor[]",
)
_operator.register_fake(_fake)
# Ranks with uneven pieces compile different graphs, which must keep all steps, in one order.
# Inductor 2.11 reorders even such operators, so each step also takes the last token of its graph.
_private.keep_in_order(_operator)


def tag_cached_graphs(uses_shardex: bool) -> None:
    """PyTorch's cache on disk knows a graph by its Python code, which reads alike on every rank,
    and with or without Shardex."""
    config = torch.compiler.config
    tag = re.sub(r"<shardex [^>]*>", "", config.cache_key_tag)
    if uses_shardex:
        tag += f"<shardex {_core.version} on rank {dist.get_rank()}>"
    config.cache_key_tag = tag


def as_torch(array: Any) -> torch.Tensor:
    """An array of an index, as a tensor of PyTorch."""
    if isinstance(array, torch.Tensor):
        return array
    values = np.asarray(array)
    return torch.tensor(values.tolist(), dtype=None if values.size else torch.int64)


def _inferred(step: Step, x: Place, arrays: Sequence[Located]) -> Place:
    """The place of a read's result, from shapes alone."""
    specs = [
        _core.Spec(dtype_name(piece.dtype), place.layout if place else list(map(int, piece.shape)))
        for piece, place in arrays
    ]
    shape, layout = x.layout.infer_read(joined(step.map.template, specs))
    assert step.choose is not None
    return step.choose(shape, layout)


def _sizes(place: Place, finds_count: bool) -> list[Any]:
    if not finds_count:
        return list(place.piece_shape)
    return [
        size if length != UNKNOWN else _SHARE if axis in place.sharded else _COUNT
        for axis, (size, length) in enumerate(zip(place.piece_shape, place.where[1], strict=True))
    ]


def trace(step: Step, operands: list[Located], arrays: list[Located], keep: bool) -> list[Any]:
    """What `_steps` does for real tensors. A write gives a copy."""
    if step.like.grid.given_world is not None:
        raise ValueError("[compile] got world=; expected none, since a graph cannot hold a World")
    tag_cached_graphs(True)
    arrays = [(as_torch(piece), place) for piece, place in arrays]
    first = next(piece for piece, _ in operands if piece is not None)
    tensors = [
        x if x is None or isinstance(x, torch.Tensor) else first.new_tensor(x) for x, _ in operands
    ]
    if step.choose is not None:
        step.targets = [_inferred(step, step.like, arrays)]
    finds_count = type(step.map) is Take and not step.transposed
    wanted = [place for place in step.targets if place is not None]
    sized = [place for _, place in (*operands, *arrays) if place] + ([] if finds_count else wanted)
    lengths = [n for place in sized for n in place.shape if not isinstance(n, int)]
    sizes = [_sizes(place, finds_count) for place in wanted]
    text = repr(
        (
            (type(step.map).__name__, tuple(step.map), step.transposed, keep),
            tuple(step.like.grid.team),
            [place and place.where for _, place in operands],
            [place and place.where for _, place in arrays],
            [place and place.where for place in step.targets],
            [len(size) for size in sizes],
        )
    )
    graph, index = _private.current_tracer(), [x for x, _ in arrays]
    after = getattr(graph, "shardex_token", None)
    with torch.no_grad(), _private.never_recomputed():
        *pieces, token, counted = _operator(
            text, step.routes, after, tensors, index, lengths, [*itertools.chain(*sizes)]
        )
    if graph is not None:
        graph.shardex_token = token
    if step.routes is None:
        step.routes = token
    if finds_count and UNKNOWN in wanted[0].where[1]:
        place = wanted[0]
        shape = [counted.shape[0] if n == UNKNOWN else n for n in place.where[1]]
        step.targets = [place := place.like(place.placements, shape, place.nesting)]
        place.piece_shape = pieces[0].shape
    return [None if place is None else place.tensor(pieces.pop(0)) for place in step.targets]
