"""Calling a row of the library's table of operations with Python's arguments."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from shardex import _core
from shardex._failures import Arguments, refuse_without_world
from shardex._layouts import ShapeLike, as_shape
from shardex._operands import as_operand
from shardex._world import World

if TYPE_CHECKING:
    from shardex._tensor import Tensor

_Parameters = ParamSpec("_Parameters")


@dataclass(slots=True)
class Call:
    """Operands as the user gave them, and constants as the extension reads them."""

    name: str
    operands: list[Any]
    constants: list[Any] = field(default_factory=list)
    #: Applied to the first operand, and to the result: the order "F" transposes both.
    before: Callable[[Any], Any] | None = None
    after: Callable[[Any], Any] | None = None
    #: In a call that takes positions or a condition, the number of the operand that they index.
    indexed: int | None = None

    def has_bad_axis(self) -> bool:
        """After an IndexError: whether an axis was out of range, and not a position."""
        if self.indexed is None:
            return True
        operand = self.operands[self.indexed]
        ndim = len(operand._shape()) if isinstance(operand, _core.Tensor | _core.Array) else 0
        return any(not -ndim <= axis < ndim for axis in self.constants[0] or ())


def as_axes(axes: ShapeLike | None) -> tuple[int, ...] | None:
    return None if axes is None else tuple(as_shape(axes, bits=32))


def _world_among(operation: str, arguments: Iterable[Any]) -> World:
    listed = (item for given in arguments if isinstance(given, list | tuple) for item in given)
    found = next(
        (x for x in itertools.chain(arguments, listed) if isinstance(x, _core.Tensor)), None
    )
    if found is None:
        refuse_without_world(operation, "got only local operands; expected a shardex.Tensor")
    return found._world()


def _read(call: Call, world: World) -> list[Any]:
    return [as_operand(operand, world) for operand in call.operands]


def _run(function: Callable[..., Any], call: Call, *arguments: Any) -> Any:
    try:
        return function(call.name, call.operands, call.constants, *arguments)
    except IndexError as error:
        if call.has_bad_axis():
            raise np.exceptions.AxisError(str(error)) from None
        raise


def _prepared(
    describe: Callable[..., Call], args: Any, kwargs: Any, *, local: bool = False
) -> Call:
    world = _world_among(describe.__name__, [*args, *kwargs.values()])
    with contextlib.nullcontext() if local else Arguments(describe.__name__, world):
        call = describe(*args, **kwargs)
        call.operands = _read(call, world)
    if call.before is not None:
        call.operands[0] = call.before(call.operands[0])
    return call


def operation(describe: Callable[_Parameters, Call]) -> Callable[_Parameters, Tensor]:
    """Turns a function that returns a `Call` into the collective function that runs it."""

    @functools.wraps(describe)
    def function(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Tensor:
        call = _prepared(describe, args, kwargs)
        result: Tensor = _run(_core.invoke, call)[0]
        return result if call.after is None else call.after(result)

    function.__annotations__ = {**describe.__annotations__, "return": "Tensor"}
    return function


def view(describe: Callable[_Parameters, Call]) -> Callable[_Parameters, Tensor]:
    """Like `operation` for a view. That is local, so its errors are not sent to other ranks."""

    @functools.wraps(describe)
    def function(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Tensor:
        result: Tensor = _run(_core.invoke, _prepared(describe, args, kwargs, local=True))[0]
        return result

    return function


def views(describe: Callable[_Parameters, Call]) -> Callable[_Parameters, list[Tensor]]:
    """Like `view`, for several results."""

    @functools.wraps(describe)
    def function(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> list[Tensor]:
        return list(_run(_core.invoke, _prepared(describe, args, kwargs, local=True)))

    return function


def write(describe: Callable[_Parameters, Call]) -> Callable[_Parameters, None]:
    """Like `operation`, for a write to the first operand."""

    @functools.wraps(describe)
    def function(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> None:
        _run(_core.invoke_write, _prepared(describe, args, kwargs))

    return function


def gradient_of(function: Any, *, several: bool = False) -> Callable[..., Any]:
    """Makes `sum_grad` of `sum`: it takes the same arguments, and then `grad`.

    With `several` it gives a tuple, with the gradient of each operand.
    """
    describe = getattr(function, "__wrapped__", function)
    name = f"{describe.__name__}_grad"

    def gradient(*args: Any, allow_partial: bool = False, **kwargs: Any) -> Any:
        with Arguments(name, _world_among(name, [*reversed(args), *kwargs.values()])) as world:
            if "grad" not in kwargs:
                args, kwargs["grad"] = args[:-1], args[-1]
            grad = kwargs.pop("grad")
            call = describe(*args, **kwargs)
            if call.before is not None:
                raise ValueError("got order='F'; expected 'C', the only order that has a gradient")
            call.operands = _read(call, world)
            grads = [as_operand(g, world) for g in (grad if call.name == "split" else [grad])]
        results = _run(_core.invoke_grad, call, grads, bool(allow_partial))
        return tuple(results) if several else results[0]

    gradient.__name__ = gradient.__qualname__ = name
    gradient.__doc__ = (
        f"The gradient of `{describe.__name__}`, from its arguments and then `grad`, that of its "
        "result. Collective."
    )
    return gradient
