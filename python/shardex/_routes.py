"""Where the elements of a named tensor lie in sources and targets, and the copies between them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from shardex import _core
from shardex._manifests import Form, Numbers


class End(NamedTuple):
    """A box of a tensor that is laid out over ranks: the library's `SyncEnd`."""

    dtype: str
    whole: Numbers
    dims: Numbers
    ranks: Numbers
    placements: str
    axis: int
    starts: Numbers
    offset: Numbers
    shape: Numbers


Route: TypeAlias = tuple[End | None, End]
"""Without a source, zeros are written."""


class Spread(NamedTuple):
    """A tensor of the model, as boxes that each have their origin in it."""

    shape: Numbers
    boxes: list[tuple[Numbers, End]]

    def window(self, origin: Numbers, shape: Numbers) -> Spread:
        boxes = []
        for at, end in self.boxes:
            if common := _common(at, end.shape, origin, shape):
                boxes.append((_minus(common[0], origin), _narrowed(end, at, *common)))
        return Spread(shape, boxes)

    def stretch(self, axis: int, start: int, length: int) -> Spread:
        zeros = (0,) * len(self.shape)
        return self.window(_with(zeros, axis, start), _with(self.shape, axis, length))

    def entry(self, number: int) -> Spread:
        """`x[number]`, as for one expert of a stack."""
        boxes = self.stretch(0, number, 1).boxes
        return Spread(self.shape[1:], [(at[1:], e._replace(shape=e.shape[1:])) for at, e in boxes])


def _with(numbers: Numbers, axis: int, value: int) -> Numbers:
    return (*numbers[:axis], value, *numbers[axis + 1 :])


def _minus(a: Numbers, b: Numbers) -> Numbers:
    return tuple(x - y for x, y in zip(a, b, strict=True))


def _common(a: Numbers, a_shape: Numbers, b: Numbers, b_shape: Numbers) -> list[Numbers] | None:
    origin = tuple(map(max, a, b))
    ends = tuple(min(i + m, j + n) for i, m, j, n in zip(a, a_shape, b, b_shape, strict=True))
    shape = _minus(ends, origin)
    return [origin, shape] if all(length > 0 for length in shape) else None


def _narrowed(end: End, at: Numbers, origin: Numbers, shape: Numbers) -> End:
    """The part of `end` at `origin`. Both that and `at`, its start, count in the tensor."""
    shift = (0,) * (len(end.offset) - len(shape)) + _minus(at, origin)
    return end._replace(offset=_minus(end.offset, shift), shape=shape)


def routes_between(source: Spread, target: Spread) -> list[Route]:
    routes: list[Route] = []
    for (at, start), (to, end) in itertools.product(source.boxes, target.boxes):
        if common := _common(at, start.shape, to, end.shape):
            routes.append((_narrowed(start, at, *common), _narrowed(end, to, *common)))
    return routes


def zeros_past(target: Spread, axis: int, length: int) -> list[Route]:
    padding = target.stretch(axis, length, target.shape[axis] - length)
    return [(None, end) for _, end in padding.boxes]


def spread_of(form: Form) -> Spread:
    """A tensor with a layout, as one box."""
    zeros = (0,) * len(form.shape)
    return Spread(form.shape, [(zeros, End(*form[:5], 0, (), zeros, form.shape))])


def joining_axis(shapes: Sequence[Numbers], whole: Numbers, first: int = 0) -> int | None:
    """The axis along which these shapes join to `whole`, or None. `first` is tried first."""
    if any(len(shape) != len(whole) for shape in shapes):
        return None
    for axis in (first, *range(len(whole))) if whole else ():
        if sum(shape[axis] for shape in shapes) == whole[axis] and all(
            _with(shape, axis, whole[axis]) == whole for shape in shapes
        ):
            return axis
    return None


class Cut:
    """A tensor as a rule cuts it over some ranks, which may be several replicas in turn."""

    def __init__(
        self, cutter: _core.Cutter, rule: int, name: str, shape: Numbers, pieces: int
    ) -> None:
        self.shape, self._pieces = shape, pieces
        self.axis, segments = cutter.cut(rule, name, shape, pieces)
        self._segments = [
            (tuple(whole), tuple(dims), placements, lengths)
            for whole, dims, placements, lengths in segments
        ]

    @property
    def has_segments(self) -> bool:
        return len(self._segments) > 1

    def take_lengths(self, lengths: Sequence[int]) -> None:
        """Pads the axis to pieces of these lengths."""
        assert self.axis is not None
        self.shape = _with(self.shape, self.axis, sum(lengths))
        placements = f"S{self.axis}[{','.join(map(str, lengths))}]"
        self._segments = [(self.shape, (self._pieces,), placements, list(lengths))]

    def piece(self, position: int) -> Numbers:
        if self.axis is None:
            return self.shape
        length = sum(lengths[position % self._pieces] for *_, lengths in self._segments)
        return _with(self.shape, self.axis, length)

    def spread(self, dtype: str, ranks: Numbers, axis: int = 0, starts: Numbers = ()) -> Spread:
        """Where the pieces lie. In a fused array, rank i's begins at `starts[i]` along `axis`."""
        replicas, zeros = len(ranks) // self._pieces, (0,) * len(self.shape)
        if self.has_segments:
            assert self.axis is not None
            if starts and axis != self.axis:
                raise ValueError(
                    f"got a part with segments along axis {self.axis} that is fused along axis "
                    f"{axis}; expected the same axis"
                )
            axis, starts = self.axis, starts or (0,) * len(ranks)
        boxes, origin = [], zeros
        for whole, dims, placements, lengths in self._segments:
            mesh = ((replicas, *dims), ranks, "R," + placements)
            mesh = mesh if replicas > 1 else (dims, ranks, placements)
            boxes.append((origin, End(dtype, whole, *mesh, axis, starts, zeros, whole)))
            if self.has_segments:
                origin = _with(origin, axis, origin[axis] + whole[axis])
                starts = tuple(a + b for a, b in zip(starts, lengths * replicas, strict=True))
        return Spread(self.shape, boxes)
