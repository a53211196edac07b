"""What NumPy's own functions do with a Tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from shardex import _core, _operations
from shardex._errors import names_errors
from shardex._operators import FOR_PRODUCTS, ON_PIECES, Operators, refuse_function

_OPERATIONS = {
    name: function
    for name, function in vars(_operations).items()
    if name in np.__all__ and getattr(function, "__module__", None) == _operations.__name__
}

# For functions that would be wrong on each piece alone, so that local_map is no help.
_ADVICE = {
    name: advice
    for names, advice in {
        "append column_stack dstack hstack vstack": "use numpy.concatenate",
        "array_split dsplit hsplit vsplit": "use numpy.split or slices",
        "fliplr flipud rot90": "use numpy.flip",
        "argwhere flatnonzero": "use numpy.nonzero",
        "delete insert": "use slices and numpy.concatenate",
        "diff": "use x[1:] - x[:-1]",
        "dot einsum inner kron matmul outer tensordot vdot vecdot": FOR_PRODUCTS,
    }.items()
    for name in names.split()
}


def _refuse(name: str, form: str = "this") -> NoReturn:
    refuse_function(f"numpy.{name}", _ADVICE.get(name, ON_PIECES), form)


def _where(condition: Any, *sides: Any) -> Any:
    return _operations.where(condition, *sides) if sides else condition.nonzero()


def _size(a: Any, axis: Any = None) -> int:
    return int(np.size(np.broadcast_to(0, a.shape), axis))


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): names_errors(name)(f) for name, f in _OPERATIONS.items()},
    np.amax: _operations.max,
    np.amin: _operations.min,
    np.ndim: lambda a: a.ndim,
    np.nonzero: lambda a: a.nonzero(),
    np.shape: lambda a: a.shape,
    np.size: _size,
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.where: _where,
}


def _ordered(symbol: str, method: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    def apply(a: Any, b: Any) -> Any:
        if isinstance(a, Operators):
            return method(a, symbol, b, reflected=swap)
        return method(b, symbol, a, reflected=not swap)

    return apply


def _truth(x: Any) -> Any:
    return (
        x
        if getattr(x, "dtype", None) == np.bool_
        else (x if isinstance(x, Operators) else np.asarray(x)) != 0
    )


_SYMBOLS: dict[Any, str] = {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.bitwise_and: "&",
    np.bitwise_or: "|",
    np.bitwise_xor: "^",
}
_UFUNCS: dict[Any, Callable[..., Any]] = {
    **{ufunc: _ordered(symbol, Operators._apply) for ufunc, symbol in _SYMBOLS.items()},
    np.equal: _ordered("==", Operators._compare),
    np.not_equal: _ordered("!=", Operators._compare),
    np.less: _ordered("<", Operators._compare),
    np.less_equal: _ordered("<=", Operators._compare),
    np.greater: _ordered("<", Operators._compare, swap=True),
    np.greater_equal: _ordered("<=", Operators._compare, swap=True),
    np.logical_and: lambda a, b: _truth(a) & _truth(b),
    np.logical_or: lambda a, b: _truth(a) | _truth(b),
    np.logical_xor: lambda a, b: _truth(a) ^ _truth(b),
    np.logical_not: lambda x: x == 0,
    np.invert: operator.invert,
    np.negative: operator.neg,
    np.isnan: _core.isnan,
}


def call_function(function: Any, args: Any, kwargs: Any) -> Any:
    if function not in _FUNCTIONS:
        _refuse(function.__name__)
    return _FUNCTIONS[function](*args, **kwargs)


def call_ufunc(ufunc: Any, method: str, inputs: Any, kwargs: Any) -> Any:
    first = inputs[0]
    if (ufunc, method) == (np.add, "at") and isinstance(first, Operators):
        return first.accumulate(*inputs[1:])  # type: ignore[attr-defined]
    if ufunc not in _UFUNCS or method != "__call__":
        _refuse(ufunc.__name__ + ("" if method == "__call__" else f".{method}"))
    (out,) = kwargs.pop("out", (None,))
    if kwargs or not (
        out is None or (out is first and ufunc in _SYMBOLS and isinstance(out, Operators))
    ):
        _refuse(ufunc.__name__, f"a call with {next(iter(kwargs), 'this out')}=")
    return _UFUNCS[ufunc](*inputs) if out is None else first._update(_SYMBOLS[ufunc], inputs[1])
