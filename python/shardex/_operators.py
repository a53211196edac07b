"""Python's operators on a Tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from shardex import _core
from shardex._failures import Arguments
from shardex._operands import as_comparand, as_other_operand, comparable

if TYPE_CHECKING:
    from shardex._tensor import Tensor


ON_PIECES = "if it works on each piece alone, apply it with local_map"
FOR_PRODUCTS = "multiply the pieces (x.local), and give the result its layout with from_local"


def refuse_function(name: str, advice: str, form: str = "this") -> NoReturn:
    """For an operator or a function of NumPy that Shardex lacks, or lacks in that `form`."""
    raise TypeError(
        f"[{name}] {form} is not offered on a distributed tensor, which is never gathered "
        f"implicitly; {advice}, or call numpy() on every rank for the whole value"
    )


def _refused(symbol: str, advice: str = ON_PIECES) -> Callable[..., NoReturn]:
    return lambda *_: refuse_function(symbol, advice)


class Operators(_core.Tensor):
    """The part of Tensor that is operators. Operands broadcast and promote as in NumPy."""

    __slots__ = ()
    dtype: Any

    def _compare(self, symbol: str, other: Any, reflected: bool = False) -> Tensor:
        written = symbol.replace("<", ">") if reflected else symbol
        with Arguments(written, self._world()) as world:
            other = as_comparand(comparable(symbol, other), world, self.dtype)
        return _core.apply(symbol, other, self) if reflected else _core.apply(symbol, self, other)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: Any) -> Tensor:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Tensor:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Tensor:
        return self._compare("<", other, reflected=True)

    def __ge__(self, other: Any) -> Tensor:
        return self._compare("<=", other, reflected=True)

    def _apply(self, symbol: str, other: Any, reflected: bool = False) -> Tensor:
        with Arguments(symbol, self._world()) as world:
            other = as_other_operand(other, world, self.dtype)
        return _core.apply(symbol, other, self) if reflected else _core.apply(symbol, self, other)

    def _update(self, symbol: str, other: Any) -> Any:
        if self._is_element():  # Like a number, it is replaced and not changed.
            result = self._apply(symbol, other)
            return result if result.ndim else result[()]
        with Arguments(f"{symbol}=", self._world()) as world:
            other = as_other_operand(other, world, self.dtype)
        _core.update(symbol, self, other)
        return self

    def __and__(self, other: Any) -> Tensor:
        return self._apply("&", other)

    def __rand__(self, other: Any) -> Tensor:
        return self._apply("&", other, reflected=True)

    def __iand__(self, other: Any) -> Any:
        return self._update("&", other)

    def __or__(self, other: Any) -> Tensor:
        return self._apply("|", other)

    def __ror__(self, other: Any) -> Tensor:
        return self._apply("|", other, reflected=True)

    def __ior__(self, other: Any) -> Any:
        return self._update("|", other)

    def __xor__(self, other: Any) -> Tensor:
        return self._apply("^", other)

    def __rxor__(self, other: Any) -> Tensor:
        return self._apply("^", other, reflected=True)

    def __ixor__(self, other: Any) -> Any:
        return self._update("^", other)

    def __add__(self, other: Any) -> Tensor:
        return self._apply("+", other)

    def __radd__(self, other: Any) -> Tensor:
        return self._apply("+", other, reflected=True)

    def __iadd__(self, other: Any) -> Any:
        return self._update("+", other)

    def __sub__(self, other: Any) -> Tensor:
        return self._apply("-", other)

    def __rsub__(self, other: Any) -> Tensor:
        return self._apply("-", other, reflected=True)

    def __isub__(self, other: Any) -> Any:
        return self._update("-", other)

    def __mul__(self, other: Any) -> Tensor:
        return self._apply("*", other)

    def __rmul__(self, other: Any) -> Tensor:
        return self._apply("*", other, reflected=True)

    def __imul__(self, other: Any) -> Any:
        return self._update("*", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self._apply("/", other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self._apply("/", other, reflected=True)

    def __itruediv__(self, other: Any) -> Any:
        return self._update("/", other)

    def __invert__(self) -> Tensor:
        return _core.apply("~", self, False)

    def __neg__(self) -> Tensor:
        return _core.apply("negate", self, False)

    def __pos__(self: Any) -> Tensor:
        result: Tensor = self.copy()
        return result

    __abs__ = _refused("abs")
    __pow__ = __rpow__ = _refused("**")
    __matmul__ = __rmatmul__ = _refused("@", FOR_PRODUCTS)
    __floordiv__ = __rfloordiv__ = _refused("//")
    __mod__ = __rmod__ = _refused("%")
    __lshift__ = __rlshift__ = _refused("<<")
    __rshift__ = __rrshift__ = _refused(">>")
