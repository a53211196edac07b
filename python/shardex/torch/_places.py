"""A DTensor's placements as a Layout, and back."""

from __future__ import annotations

import copy
import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.distributed.tensor as dt
from torch.distributed.tensor import DTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

import shardex as sx
from shardex import _core
from shardex._layouts import as_placements, placement_objects
from shardex.torch import _private
from shardex.torch._meshes import Grid, grid_of
from shardex.torch._private import IN_ORDER, MaskPartial, Nesting, StridedShard

#: A Layout as plain data, which a compiled graph can hold: the mesh, the shape and the placements.
Where: TypeAlias = tuple[str, tuple[int, ...], str]
#: In the shape of a Where, a length that is known only when the graph runs.
UNKNOWN = -1

_REDUCTIONS: dict[Any, Any] = {op: op for op in ("sum", "avg", "max", "min")} | {"product": "prod"}
_TORCH_REDUCTIONS = {ours: theirs for theirs, ours in _REDUCTIONS.items()}


@functools.lru_cache(maxsize=1024)
def layout_at(where: Where) -> _core.Layout:
    mesh, shape, placements = where
    return _core.Layout(sx.Mesh(mesh), [max(n, 0) for n in shape], as_placements(placements))


def _kind(placement: Any, ndim: int) -> sx.Placement:
    """Without the stride of a shard. Derived classes mean something else, and are refused."""
    if type(placement) is dt.Replicate:
        return sx.Replicate()
    if type(placement) in (dt.Shard, StridedShard):
        return sx.Shard(placement.dim + ndim * (-ndim <= placement.dim < 0))
    if type(placement) is dt.Partial and placement.reduce_op in _REDUCTIONS:
        return sx.Partial(_REDUCTIONS[placement.reduce_op])
    raise TypeError(
        f"got the placement {placement!r}, of class {type(placement).__name__}; expected PyTorch's "
        "Shard, Replicate or Partial, a strided shard, or the masked partial of an embedding"
    )


def _factor(placement: Any) -> int:
    return int(placement.split_factor) if type(placement) is StridedShard else 1


def _spelled_order(cuts: dict[int, tuple[int, int]]) -> list[int] | None:
    """The mesh dimensions that cut an axis, outermost first, if the split factors mean an order.

    `cuts` has each one's factor and size. FSDP2 over 4-way tensor parallelism gives dimension 0 the
    factor 4, which means that dimension 1 cuts first. This is what "to spell an order" stands for.
    """
    order: list[int] = []
    for dim in reversed(cuts):
        spans = [math.prod(cuts[outer][1] for outer in order[:at]) for at in range(len(order) + 1)]
        if cuts[dim][0] not in spans:
            return None
        order.insert(spans.index(cuts[dim][0]), dim)
    return order


def _chunks(runs: list[range], count: int) -> list[list[range]]:
    """`torch.chunk` of the elements of some runs, with empty chunks to make up the count."""
    chunks: list[list[range]] = [[] for _ in range(count)]
    most, done = -(-sum(map(len, runs)) // count), 0
    for run in runs:
        rest = run
        while rest:
            taken = rest[: most - done % most]
            chunks[done // most].append(taken)
            done, rest = done + len(taken), rest[len(taken) :]
    return chunks


def _segments(length: int, cuts: Sequence[tuple[int, int]]) -> list[str]:
    """Each mesh dimension in turn cuts a piece into `factor` parts, and takes a chunk of each."""
    pieces = [[range(length)]]
    for factor, size in cuts:
        cut = [[_chunks(part, size) for part in _chunks(piece, factor)] for piece in pieces]
        pieces = [[r for part in parts for r in part[at]] for parts in cut for at in range(size)]
    runs = sorted((r.start, len(r), owner) for owner, piece in enumerate(pieces) for r in piece)
    segments: list[list[int]] = []
    latest = len(pieces)
    for _, count, owner in runs:
        if owner < latest:
            segments.append([0] * len(pieces))
        segments[-1][owner] += count
        latest = owner
    texts = (f"{sum(sizes)}[{','.join(map(str, sizes))}]" for sizes in segments)
    return [f"{len(list(same))}x{{{text}}}" for text, same in itertools.groupby(texts)]


class Place:
    """Where the pieces of a DTensor lie, in the terms of both libraries.

    Attributes:
        order: The dimensions of the DeviceMesh, as the Layout's mesh has them. FSDP2 over tensor
            parallelism cuts an axis in the other order, and so has the transposed mesh.
        sharded: The axes that some mesh dimension shards.
        is_plain: Whether there is no strided shard and no other order.
        is_bare: Whether PyTorch's side of it is this rank's piece, and no DTensor.
    """

    def __init__(
        self, grid: Grid, placements: tuple[Any, ...], shape: Sequence[Any], nesting: Nesting
    ) -> None:
        if len(placements) != len(grid.shape):
            raise ValueError(f"got {len(placements)} placements; expected {len(grid.shape)}")
        kinds = [_kind(placement, len(shape)) for placement in placements]
        self.grid, self.nesting, self.shape = grid, nesting, tuple(shape)
        self.placements = tuple(
            dt.Shard(kind.axis) if type(given) is dt.Shard and isinstance(kind, sx.Shard) else given
            for given, kind in zip(placements, kinds, strict=True)
        )
        self.sharded = {kind.axis for kind in kinds if isinstance(kind, sx.Shard)}
        self.is_pending = any(isinstance(kind, sx.Partial) for kind in kinds)
        self.is_bare = False
        self.order = list(range(len(kinds)))
        known = tuple(n if isinstance(n, int) else UNKNOWN for n in shape)
        ours = self._nested(kinds, known)
        self.is_plain = self.order == sorted(self.order) and StridedShard not in map(
            type, placements
        )
        self.where: Where = grid.mesh(known, kinds, self.order), known, ",".join(map(str, ours))
        self.layout, self.is_segmented = layout_at(self.where), "{" in self.where[2]
        box = self.layout.stored_box(grid.rank)
        self.piece_shape: Sequence[Any] = box[1] if box else [0]
        self._specs: dict[Any, Any] = {}

    def _nested(self, kinds: list[sx.Placement], shape: Sequence[int]) -> list[sx.Placement]:
        """Settles `order`, and gives the placements in it."""
        ours, named = list(kinds), _private.named_orders(self.nesting)
        for axis in self.sharded & set(range(len(shape))):
            dims = [dim for dim, kind in enumerate(kinds) if kind == sx.Shard(axis)]
            cuts = {dim: (_factor(self.placements[dim]), self.grid.shape[dim]) for dim in dims}
            order = named.get(axis, dims)
            if any(factor > 1 for factor, _ in cuts.values()):
                # A factor means an order or segments. The two differ only for uneven pieces.
                is_even = shape[axis] % math.prod(size for _, size in cuts.values()) == 0
                order = (_spelled_order(cuts) if is_even or self.nesting[0] else None) or []
            if not order:
                segments = _segments(max(shape[axis], 0), list(cuts.values()))
                ours[dims[0]] = sx.Shard(axis, segments=segments)
            for slot, dim in zip(dims, order, strict=False):
                self.order[slot] = dim
        return ours

    def like(
        self, placements: Sequence[Any], shape: Sequence[Any], nesting: Nesting = IN_ORDER
    ) -> Place:
        """Another place on the same DeviceMesh."""
        return place_at(self.grid, tuple(placements), shape, nesting)

    @functools.cached_property
    def settled(self) -> Place:
        """The same with Replicate for Partial, which is the place of the gradient."""
        if not self.is_pending:
            return self
        whole = [dt.Replicate() if p.is_partial() else p for p in self.placements]
        settled = self.like(whole, self.shape, self.nesting)
        settled.piece_shape = self.piece_shape
        return settled

    def resized(self, shape: Sequence[Any]) -> Place:
        """The same placements for another shape."""
        if torch.SymInt in map(type, shape):
            return self.like(self.placements, shape, self.nesting)
        return _resized(self, tuple(shape))

    def of_axes(self, axes: dict[int, int], shape: Sequence[Any]) -> Place:
        """The place of another tensor, whose axis `axes[a]` is cut as axis `a` is here."""
        placements = []
        for given in self.placements:
            if (axis := axes.get(getattr(given, "dim", -1))) is None:
                placements.append(dt.Replicate())
            elif type(given) is StridedShard:
                placements.append(StridedShard(axis, split_factor=given.split_factor))
            else:
                placements.append(dt.Shard(axis))
        is_strided = StridedShard in map(type, placements)
        return self.like(placements, shape, _private.renumbered(self.nesting, axes, is_strided))

    def broadcast_from(self, shape: Sequence[Any]) -> Place:
        """The place of an operand which broadcasts to this tensor without moving."""
        added = len(self.shape) - len(shape)
        axes = {at + added: at for at, n in enumerate(shape) if n == self.shape[at + added]}
        return self.of_axes(axes, shape)

    def whole(self, shape: Sequence[Any]) -> Place:
        """The place of a plain tensor, which every rank has."""
        place = self.like([dt.Replicate()] * len(self.placements), shape).bare
        place.piece_shape = shape
        return place

    @functools.cached_property
    def bare(self) -> Place:
        return self.bare_under(self.layout)

    def bare_under(self, layout: _core.Layout) -> Place:
        """Pieces that no DTensor could have, such as uneven ones. No reduction is pending."""
        place = copy.copy(self)
        place.is_bare, place.layout, place.settled, place.bare = True, layout, place, place
        if layout is not self.layout:
            place.shape = tuple(layout.shape())
            place.where = self.where[0], place.shape, str(layout.placements())
            box = layout.stored_box(self.grid.rank)
            place.piece_shape = box[1] if box else [0] * max(len(place.shape), 1)
        return place

    def tensor(self, piece: torch.Tensor) -> torch.Tensor:
        """What PyTorch gets for a contiguous piece."""
        if self.is_bare:
            return piece
        spec = self._specs.get(piece.dtype)
        if spec is None:
            lengths = [torch.sym_max(n, 1) for n in self.shape]
            strides = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
            spec = self._specs[piece.dtype] = _private.new_spec(
                self.grid.device_mesh,
                self.placements,
                self.nesting,
                self.shape,
                strides,
                piece.dtype,
            )
        return _private.new_dtensor(piece, spec)


@functools.lru_cache(maxsize=1024)
def _known_place(grid: Grid, placements: Any, shape: Any, nesting: Nesting, _classes: Any) -> Place:
    """A placement of a derived class equals one of its base, so the classes are part of the key."""
    return Place(grid, placements, shape, nesting)


@functools.lru_cache(maxsize=1024)
def _resized(place: Place, shape: tuple[int, ...]) -> Place:
    return place.like(place.placements, shape, place.nesting)


def place_at(grid: Grid, placements: Any, shape: Sequence[Any], nesting: Nesting) -> Place:
    """A graph is specialised for each symbolic length, unless the data decide it."""
    if torch.SymInt in map(type, shape):
        shape = [n if isinstance(n, int) or has_free_unbacked_symbols(n) else int(n) for n in shape]
        if torch.SymInt in map(type, shape):
            return Place(grid, placements, shape, nesting)
    return _known_place(grid, placements, tuple(shape), nesting, tuple(map(type, placements)))


def place_of(x: DTensor, world: sx.World | None = None) -> Place:
    place: Place | None = _private.remembered(x) if world is None else None
    if place is not None:
        return place
    device_mesh, placements, shape, nesting = _private.describe(x)
    if MaskPartial in map(type, placements):
        _private.unmask(x)
        return place_of(x, world)
    place = place_at(grid_of(device_mesh, world), placements, shape, nesting)
    if UNKNOWN in place.where[1]:
        place.piece_shape = _private.piece_of(x).shape
    elif world is None and torch.SymInt not in map(type, shape):
        _private.remember(x, place)
    return place


def chosen(placements: Sequence[Any], grid: Grid) -> tuple[tuple[Any, ...], Nesting]:
    """A caller's placements, whose strided shards spell an order wherever they can."""
    cuts: dict[int, dict[int, tuple[int, int]]] = {}
    for dim, (placement, size) in enumerate(zip(placements, grid.shape, strict=False)):
        if type(placement) in (dt.Shard, StridedShard):
            cuts.setdefault(placement.dim, {})[dim] = _factor(placement), size
    spells = StridedShard in map(type, placements) and all(map(_spelled_order, cuts.values()))
    return tuple(placements), (spells, None)


def nearest(layout: _core.Layout, grid: Grid, order: Sequence[int]) -> list[Any]:
    """PyTorch's placements that shard the same axes, for a layout whose mesh has that order.

    Only becomes Replicate. Equal segments, and the order, become strided shards.
    """
    kinds, shape = placement_objects(layout.placements()), layout.shape()
    theirs: list[Any] = [dt.Replicate()] * len(kinds)
    for slot, (dim, kind) in enumerate(zip(order, kinds, strict=True)):
        if isinstance(kind, sx.Partial):
            theirs[dim] = dt.Partial(_TORCH_REDUCTIONS[kind.op])
        elif isinstance(kind, sx.Shard):
            slots = [at for at, k in enumerate(kinds) if getattr(k, "axis", None) == kind.axis]
            factor = math.prod(
                grid.shape[order[at]] for at in slots if at < slot and order[at] > dim
            )
            span = math.prod(grid.shape[order[at]] for at in slots)
            if _private.TAKES_SEGMENTS:
                factor *= _equal_segments(kinds[slots[0]], shape[kind.axis], span)
            strided = factor > 1 and StridedShard(kind.axis, split_factor=factor)
            theirs[dim] = strided or dt.Shard(kind.axis)
    return theirs


def _equal_segments(shard: Any, length: int, span: int) -> int:
    """The number of a Shard's segments, if they are equal and divide evenly, and otherwise 1."""
    repeats = [re.fullmatch(r"(?:(\d+)x)?(\d+)", str(segment)) for segment in shard.segments]
    lengths = {int(repeat[2]) if repeat else 0 for repeat in repeats}
    each = lengths.pop() if len(lengths) == 1 else 0
    return length // each if each and each % span == 0 else 1
