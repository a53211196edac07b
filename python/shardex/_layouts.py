"""Meshes and placements. They are plain values, and need no MPI.

They compare, hash and pickle, and `str` gives the text that stands for them in any call.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, SupportsIndex, TypeAlias

from shardex import _core

ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def as_integer(number: SupportsIndex, bits: int = 64) -> int:
    integer = operator.index(number)
    if abs(integer) >> (bits - 1):
        raise ValueError(f"got {integer}; expected an integer of at most {bits} bits")
    return integer


def _length(item: SupportsIndex, bits: int) -> int:
    if isinstance(item, bool):
        raise TypeError(f"got {item}; expected an integer")
    return as_integer(item, bits)


def is_several(lengths: object) -> bool:
    """Whether it is a sequence of integers, and not one. A 0-D array is one."""
    return isinstance(lengths, Iterable) and getattr(lengths, "ndim", 1) > 0


def as_shape(lengths: ShapeLike, bits: int = 64) -> list[int]:
    """One integer or several, as NumPy takes a shape."""
    items: Any = lengths if is_several(lengths) else [lengths]
    return [_length(item, bits) for item in items]


def _require_integer(what: str, value: object) -> None:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"got {what} {value!r}; expected an integer")


def _joined(numbers: ShapeLike, separator: str = ",") -> str:
    return separator.join(map(str, as_shape(numbers)))


class Mesh(_core.Mesh):
    """A grid of ranks: any subset of a World, in any order.

    `dims` is text (`"4"`, `"2x2"`, `"dp=2,tp=4"`, `"tp=2@4,5"`), one size or several, or a
    mapping from names to sizes. `ranks` fills the grid in row-major order, and is by default
    0, 1, 2 and so on.
    """

    __slots__ = ()

    def __init__(
        self, dims: str | ShapeLike | Mapping[str, int], ranks: Iterable[int] | None = None
    ) -> None:
        if isinstance(dims, str):
            text = dims
        elif isinstance(dims, Mapping):
            if not all(isinstance(name, str) and name.isidentifier() for name in dims):
                raise ValueError(f"got the names {list(dims)}; expected identifiers")
            text = ",".join(f"{name}={operator.index(size)}" for name, size in dims.items())
        else:
            text = _joined(dims, "x")
        super().__init__(text if ranks is None else f"{text}@{_joined(ranks)}")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return tuple(size for _, size in self._dims())

    @property
    def names(self) -> tuple[str, ...] | None:
        """The names of the dimensions, or None if they have none."""
        names = tuple(name for name, _ in self._dims())
        return names if any(names) else None

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._dims())

    @property
    def ranks(self) -> tuple[int, ...]:
        """In row-major order."""
        return tuple(self._ranks())

    @property
    def size(self) -> int:
        """The number of ranks."""
        return len(self._ranks())

    def coordinates(self, rank: int) -> tuple[int, ...] | None:
        """The place of `rank` on each dimension, or None if it is outside the mesh."""
        found = self._coordinates(as_integer(rank, bits=32))
        return None if found is None else tuple(found)

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other) if isinstance(other, Mesh) else NotImplemented

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, (str(self),)

    def __repr__(self) -> str:
        return f"Mesh({str(self)!r})"


@dataclass(frozen=True)
class Replicate:
    """Every coordinate of the mesh dimension holds the same. Text: `R`."""

    def __str__(self) -> str:
        return "R"


@dataclass(frozen=True)
class Shard:
    """Each coordinate holds one interval of `axis`. Text: `S0`, `S0[3,0,5]`, `S0back[1,2,1]`.

    Without `sizes`, which are in coordinate order, the split is PyTorch's: 5 over 4 is 2, 2, 1, 0.
    With `backward`, coordinate 0 holds the last interval. Where several mesh dimensions shard one
    axis, the first has the sizes.

    With `segments` (text: `S0{8,4}`), each is split on its own, and a rank's piece is its parts in
    order. A segment is a length, or text such as `"4096x8"` for 4,096 of length 8. `zigzag` (text:
    `S0zigzag`) is two equal segments, of which the second runs backwards.
    """

    axis: int
    sizes: Sequence[int] = ()
    backward: bool = False
    segments: Sequence[int | str] = ()
    zigzag: bool = False

    def __post_init__(self) -> None:
        _require_integer("the axis", self.axis)
        object.__setattr__(self, "sizes", tuple(as_shape(self.sizes)))
        if isinstance(self.segments, str) or not isinstance(self.segments, Iterable):
            raise TypeError(f"got the segments {self.segments!r}; expected a list")
        segments = [s if isinstance(s, str) else _length(s, 64) for s in self.segments]
        object.__setattr__(self, "segments", tuple(segments))

    def __str__(self) -> str:
        direction = ("back" if self.backward else "") + ("zigzag" if self.zigzag else "")
        sizes = f"[{_joined(self.sizes)}]" if self.sizes else ""
        segments = f"{{{','.join(map(str, self.segments))}}}" if self.segments else ""
        return f"S{operator.index(self.axis)}{direction}{sizes}{segments}"

    def __repr__(self) -> str:
        rare = [
            f", {name}={on!r}" for name in ("segments", "zigzag") if (on := getattr(self, name))
        ]
        usual = f"axis={self.axis!r}, sizes={self.sizes}, backward={self.backward}"
        return f"Shard({usual}{''.join(rare)})"


@dataclass(frozen=True)
class Partial:
    """The value is `op` over what the coordinates hold. Text: `P`, `Pmax`."""

    op: Literal["sum", "prod", "max", "min", "avg"] = "sum"

    def __str__(self) -> str:
        return "P" if self.op == "sum" else f"P{self.op}"


@dataclass(frozen=True)
class Only:
    """One coordinate holds the data, and the others nothing. Text: `Only2`."""

    coordinate: int

    def __post_init__(self) -> None:
        _require_integer("the coordinate", self.coordinate)

    def __str__(self) -> str:
        return f"Only{operator.index(self.coordinate)}"


Placement: TypeAlias = Replicate | Shard | Partial | Only
"""What one mesh dimension does with a tensor."""
LayoutLike: TypeAlias = str | Placement | Sequence[str | Placement]
"""Text such as `"S0,R"`, or a placement for each mesh dimension."""
MeshLike: TypeAlias = Mesh | str | ShapeLike | Mapping[str, int]
"""A Mesh, or the `dims` that make one."""

_parsed = functools.lru_cache(maxsize=256)(_core.Placements)
_CLASSES = {kind.__name__: kind for kind in (Replicate, Shard, Partial, Only)}


def as_mesh(mesh: MeshLike) -> Mesh:
    return mesh if isinstance(mesh, Mesh) else Mesh(mesh)


def as_placements(layout: LayoutLike) -> _core.Placements:
    if isinstance(layout, str):
        return _parsed(layout)
    items = layout if isinstance(layout, Sequence) else [layout]
    if not all(isinstance(item, str | Placement) for item in items):
        raise TypeError(
            f"got the layout {layout!r}; expected text such as 'S0,R', or one of shardex's Shard, "
            "Replicate, Partial and Only for each mesh dimension"
        )
    return _parsed(",".join(map(str, items)))


def placement_objects(placements: _core.Placements) -> tuple[Placement, ...]:
    return tuple(_CLASSES[name](*fields) for name, *fields in placements.fields())
