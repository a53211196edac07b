"""The name at the start of an error message, as in `[load] cannot read 'x.npy'`.

That name is the call which the user made. The library and the helpers of this package do not know
that call, so it is put in where the error leaves the package.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Collection
from typing import Any, ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_NAME = re.compile(r"\[(?:Errno \d+|[^\s\d\]][^\s\]]*)\] ")


def message_of(error: BaseException) -> str:
    """The text of an error, without the name that Shardex has put at its start."""
    return str(error) if hasattr(error, "_from_callback") else _without_name(str(error))


def call_back(function: Callable[[Any], _Result], argument: object) -> _Result:
    """Calls a function that the user passed. Its errors keep all their text, even a `[tag]`."""
    try:
        return function(argument)
    except Exception as error:
        vars(error)["_from_callback"] = True
        raise


def _without_name(text: str) -> str:
    return text[name.end() :] if (name := _NAME.match(text)) else text


def rename_error(error: Exception, name: str) -> None:
    """Changes the message in place, so that the class, `errno` and the traceback stay."""
    # The text of NumPy's warnings is matched by filters, and other classes belong to the user.
    if isinstance(error, Warning | FloatingPointError) or type(error).__module__ != "builtins":
        return
    # Ranks that are in different calls still get one message, which shows both calls.
    if hasattr(error, "_ranks_differ"):
        return
    match error.args:
        case [str(text)]:
            error.args = (f"[{name}] {_without_name(text)}",)


def names_errors(
    name: str,
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """Makes each error of the decorated function start with `[name]`."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                rename_error(error, name)
                raise

        return call

    return decorate


def name_errors_of_methods(owner: type, skipped: Collection[str]) -> None:
    """Applies `names_errors` to the constructor and to each public method of a class."""
    method: Any
    for name, method in list(vars(owner).items()):
        if (name[0] == "_" and name != "__init__") or f"{owner.__name__}.{name}" in skipped:
            continue
        decorate = names_errors(owner.__name__ if name == "__init__" else name)
        if isinstance(method, classmethod):
            setattr(owner, name, classmethod(decorate(method.__func__)))
        elif inspect.isfunction(method):
            setattr(owner, name, decorate(method))
