"""An index whose routes are worked out once. Making a plan and running it are collective."""

from __future__ import annotations

from typing import Any

from shardex import _core
from shardex._failures import Arguments
from shardex._functions import as_tensor, require_tensor
from shardex._layouts import as_integer
from shardex._operands import (
    as_index,
    as_operand,
    as_term,
    as_watched,
    assigned,
    has_arrays,
    index_items,
    is_basic,
)
from shardex._tensor import Tensor
from shardex._world import World


def _watched(item: Any, world: World) -> Any:
    if isinstance(item, list | tuple | range):
        raise TypeError(
            f"got a capacity and a {type(item).__name__} of positions, whose changes no run would "
            "see; expected an array"
        )
    return as_watched(item, world) if has_arrays(item) else item


class IndexPlan:
    """An index that is worked out once, and then used on many tensors.

    It serves every tensor with the shape and layout of `x`, of any dtype. `x` is not kept.

    The plan has its own copy of the index, and its runs send no positions and no counts. A run that
    is like an earlier one takes no new memory but for its result, and a CUDA graph can capture it.
    Write slices with `np.s_`: `IndexPlan(x, np.s_[:, ids])`.

    Args:
        capacity: For positions that change between runs. Each run then reads the index's arrays
            again, and on a GPU does not wait for them. With 64, each rank may ask for up to 64
            positions from each rank. If it asks for more, or one is out of range, no rank writes.
            The run then raises, or on a GPU the next wait does.
    """

    __slots__ = ("_basic", "_ndim", "_plan", "_world")

    def __init__(self, x: Tensor, index: Any, *, capacity: int | None = None) -> None:
        with Arguments("IndexPlan", require_tensor("IndexPlan", x).world) as world:
            if capacity is not None:
                capacity = as_integer(capacity)
                index = tuple(_watched(item, world) for item in index_items(index))
            items = as_index(index, world)
        self._plan = _core.plan_index(x, items, capacity)
        self._world, self._ndim = world, x.ndim
        self._basic = items if is_basic(items) else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `get`'s result."""
        return tuple(self._plan.shape())

    @property
    def layout(self) -> str:
        """The layout of `get`'s result. A value to write moves least if it has this layout."""
        return str(self._plan.placements())

    def get(self, x: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`x[index]`, in new memory, or in `out`, which has the result's shape and layout."""
        if type(x) is not Tensor or not (out is None or type(out) is Tensor):
            with Arguments("get", self._world):
                as_tensor(x), as_tensor(x if out is None else out)
        if out is None:
            return self._plan.get(x)
        self._plan.get_into(x, out)
        return out

    def set(self, x: Tensor, value: Any) -> None:
        """`x[index] = value`."""
        if self._basic is None and self._plan.set_if_plain(x, value):
            return
        with Arguments("set", self._world) as world:
            dtype = as_tensor(x).dtype
            if self._basic is not None:
                value = assigned(value, self._basic, dtype, self._ndim)
            value = as_operand(value, world, dtype)
        self._plan.set(x, value)

    def accumulate(self, x: Tensor, value: Any) -> None:
        """`x.accumulate(index, value)`."""
        if self._plan.accumulate_if_plain(x, value):
            return
        with Arguments("accumulate", self._world) as world:
            value = as_term(value, world, as_tensor(x).dtype)
        self._plan.accumulate(x, value)

    def get_grad(self, grad: Any, *, allow_partial: bool = False) -> Tensor:
        """`shardex.get_grad`, on the plan's routes."""
        with Arguments("get_grad", self._world) as world:
            arguments = as_operand(grad, world), bool(allow_partial)
        return self._plan.get_grad(*arguments)

    def set_grad(
        self, value: Any, grad: Any, *, allow_partial: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`shardex.set_grad`, on the plan's routes."""
        return self._write_grad("set_grad", value, grad, allow_partial)

    def accumulate_grad(
        self, value: Any, grad: Any, *, allow_partial: bool = False
    ) -> tuple[Tensor, Tensor]:
        """`shardex.accumulate_grad`, on the plan's routes."""
        return self._write_grad("accumulate_grad", value, grad, allow_partial)

    def _write_grad(
        self, operation: str, value: Any, grad: Any, allow_partial: bool
    ) -> tuple[Tensor, Tensor]:
        with Arguments(operation, self._world) as world:
            operands, partial = (
                (as_operand(value, world), as_operand(grad, world)),
                bool(allow_partial),
            )
        of_x, of_value = self._plan.write_grad(*operands, operation != "set_grad", partial)
        return of_x, of_value

    def __repr__(self) -> str:
        return f"<shardex.IndexPlan: gives {list(self.shape)} {self.layout}>"
