"""Every operation as a linear map from some Tensors to one, with its transpose.

The transpose is the gradient, and the map is the gradient of that, so there are derivatives of any
order. A map is plain data, which a compiled graph can hold. None stands for an operand of zeros, or
for the layout of a gradient that nobody needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import shardex as sx
from shardex import _core
from shardex.torch._templates import ARRAY, NATURALS, Template, basic

#: The plans of one call and its gradients, each with the layout that it serves.
Plans: TypeAlias = list[tuple[_core.Layout, sx.IndexPlan]]


class Run(NamedTuple):
    """What one run of a map needs beside its operands."""

    world: sx.World
    #: The index: the map's template, with the arrays filled in.
    items: tuple[Any, ...]
    #: None if no gradient will follow.
    plans: Plans | None

    def plan(self, layout: _core.Layout, x: sx.Tensor | None = None) -> sx.IndexPlan:
        """The plan of the forward call. Another is made only for a gradient of another layout."""
        for known, plan in self.plans or ():
            if known.equals(layout):
                return plan
        x = _core.empty(self.world, layout, "bool") if x is None else x
        plan = sx.IndexPlan(x, self.items)
        if self.plans is not None:
            self.plans.append((layout, plan))
        return plan


def _part(x: Any, template: Template) -> Any:
    return x[basic(template)] if template else x


class Copy(NamedTuple):
    """Copies boxes that fill the result: slices, flips, rolls, joins and changes of layout."""

    #: For each box its operand, its index there, and its index in the result.
    parts: tuple[tuple[int, Template, Template], ...]
    #: Whether the boxes cover the operands too.
    takes_all: bool
    template: Template = ()

    def apply(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        if len(self.parts) == 1 and isinstance(values[0], sx.Tensor):
            return [_core.reshard_to(_part(values[0], self.parts[0][1]), layouts[0])]
        dtype = next(value for value in values if value is not None)._dtype()
        result = _core.empty(run.world, layouts[0], dtype)
        for at, source, target in self.parts:
            result._set(basic(target), 0 if values[at] is None else _part(values[at], source))
        return [result]

    def transpose(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        grad, make = values[0], _core.empty if self.takes_all else _core.zeros
        results = [layout and make(run.world, layout, grad._dtype()) for layout in layouts]
        for at, source, target in self.parts:
            if results[at] is not None:
                results[at]._set(basic(source), _part(grad, target))
        return results


class Reshape(NamedTuple):
    """The same elements in the shape of the result's layout. That is its own transpose."""

    template: Template = ()

    def apply(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        return [_core.reshard_to(values[0].reshape(layouts[0].shape()), layouts[0])]

    def transpose(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        return self.apply(run, values, layouts)


class Take(NamedTuple):
    """`x[index]` for an index with arrays. The result lies where the read leaves it."""

    template: Template

    def apply(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        x = values[0]
        return [x[run.items] if run.plans is None else run.plan(_core.layout_of(x), x).get(x)]

    def transpose(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        return [run.plan(layouts[0]).get_grad(values[0])]


class Put(NamedTuple):
    """`x[index] = value`, or the accumulation. With no layout for the result, it writes to `x`."""

    template: Template
    adds: bool

    def _has_routes(self) -> bool:
        return ARRAY in self.template or NATURALS in self.template

    def apply(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        x, value = values[0], 0 if values[1] is None else values[1]
        if x is None:
            x = _core.zeros(run.world, layouts[0], values[1]._dtype())
        elif layouts[0] is not None:
            x = _core.reshard_to(x, layouts[0])
        if run.plans is not None and self._has_routes():
            plan = run.plan(_core.layout_of(x), x)
            (plan.accumulate if self.adds else plan.set)(x, value)
        else:
            (x.accumulate if self.adds else x.__setitem__)(run.items, value)
        return [None if layouts[0] is None else x]

    def transpose(self, run: Run, values: Sequence[Any], layouts: Sequence[Any]) -> list[Any]:
        grad, (of_x, of_value) = values[0], layouts
        if of_value is None and self.adds:
            return [_core.reshard_to(grad, of_x), None]
        if of_value is None:
            return [*self.apply(run, [grad, 0], layouts), None]
        dtype = grad._dtype()
        if self._has_routes():
            plan = run.plan(of_x)
            gradient = plan.accumulate_grad if self.adds else plan.set_grad
            return list(gradient(_core.empty(run.world, of_value, dtype), grad))
        x, value = _core.Spec(dtype, of_x), _core.Spec(dtype, of_value)
        return _core.write_grad(x, basic(self.template), value, grad, self.adds, False)


Map: TypeAlias = Copy | Reshape | Take | Put
