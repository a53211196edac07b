"""What an expression or a write will cost, from shapes and layouts alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from shardex import _core
from shardex._arrays import numpy_dtype
from shardex._layouts import LayoutLike, Mesh, MeshLike, as_integer, as_mesh, as_placements
from shardex._operands import as_operand

_PRECISIONS: tuple[Any, ...] = ("exact", "at_most", "at_least")


class Amount(NamedTuple):
    """A number of bytes, as far as shapes decide it."""

    bytes: int | str | None
    """A number, a formula over the names of lengths, or None for unknown."""
    precision: Literal["exact", "at_most", "at_least"]


@dataclass(frozen=True, repr=False)
class Explanation:
    """The result of an expression and its cost. It prints as text, and is drawn in a notebook."""

    shape: tuple[int | str | None, ...]
    """Each length as a number, a formula, or None for unknown."""
    dtype: np.dtype[Any]
    mesh: Mesh | None
    """None, like the layout, if every input is local."""
    layout: str | None
    is_view: bool
    """Whether the result shares the memory of its source."""
    facts: tuple[str, ...]
    """Those that were assumed, and those that the expression needs or implies."""
    bytes_moved: Amount
    """Data that crosses ranks, over all ranks."""
    control_bytes: Amount
    """The same for masks, positions and counts."""
    bytes_gathered: Amount
    """For comparison: what gathering the indexed axes first would move."""
    peak_bytes: Amount
    """The most that one rank holds."""
    text: str
    """All of this as lines of text, with grids of who holds what."""
    svg: str
    """A picture of the layouts before and after, and of the traffic."""
    written: str | None = None
    """The name that a write goes to. The shape, dtype and layout are then those of that tensor."""

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_svg_(self) -> str:
        return self.svg


def explain(
    expression: str,
    inputs: Mapping[str, Any] | None = None,
    /,
    *,
    mesh: MeshLike | None = None,
    to: LayoutLike | None = None,
    to_mesh: MeshLike | None = None,
    facts: str | Iterable[str] = (),
    ranks_per_node: int | None = None,
    **named: Any,
) -> Explanation:
    """The shape, layout and traffic of an expression. Local, and needs no data and no MPI.

        explain("x[:, 1:]", x="float32[B, S, 1024]:S0,S1", mesh="2x4", facts="S >= 2")
        explain("x[ids] += v", x=table, ids=ids, v=rows)

    Args:
        expression: An expression, or a write with `=`, or with `+=` for `accumulate`.
        inputs: The expression's names, which may also be given as keywords. Each is text as above,
            in which lengths may have names, or a Tensor, a host array or a number. The elements
            of a host array that serves as an index make the traffic exact.
        mesh: That of the inputs that are text.
        to: A layout that the result is resharded to.
        to_mesh: A mesh that the result is moved to.
        facts: What is known of the names of lengths.
        ranks_per_node: Tells traffic inside nodes from that between them.
    """
    if not isinstance(expression, str):
        raise TypeError(f"got {type(expression).__name__}; expected text like 'x[1:]'")
    given = {
        name: value if isinstance(value, str) else as_operand(value, None)
        for name, value in {**(inputs or {}), **named}.items()
    }
    if to_mesh is None and to is not None:
        to_mesh = mesh
    fields = _core.explain(
        expression,
        given,
        None if mesh is None else as_mesh(mesh),
        None if to is None else as_placements(to),
        None if to_mesh is None else as_mesh(to_mesh),
        facts if isinstance(facts, str) else ", ".join(facts),
        None if ranks_per_node is None else as_integer(ranks_per_node, bits=32),
    )
    fields["dtype"] = numpy_dtype(fields["dtype"])
    for name in ("bytes_moved", "control_bytes", "bytes_gathered", "peak_bytes"):
        size, precision = fields[name]
        fields[name] = Amount(size, _PRECISIONS[precision])
    return Explanation(**fields)
