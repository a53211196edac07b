"""The gradients of reads, writes, reshards and the other operations. All of these are collective.

Each takes the operation's arguments, and then `grad`, the gradient of its result, in any layout.
`x` and `value` give only their shapes and layouts. The gradient of an operand has that operand's
layout, or is replicated if the operand is no Tensor, and has the dtype of `grad`. Floats narrower
than float32 add up in float32, and are rounded once.

Where an operation has several operands, as `concatenate`, `where` and `add` do, the result is a
tuple. It has the gradient of each operand that is not a condition or positions.

Say that an operand is replicated on a mesh dimension, and `grad` is sharded there. Each rank then
has one term of the gradient. `allow_partial` leaves it so, as a pending sum, and saves the traffic
of adding the terms up.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from shardex import _core, _operations
from shardex._failures import Arguments
from shardex._functions import require_tensor
from shardex._invocation import Call, gradient_of
from shardex._operands import as_index, as_operand, index_items
from shardex._tensor import Tensor


def _arguments(operation: str, index: Any, *operands: Any) -> tuple[Any, ...]:
    tensors = [item for item in index_items(index) if isinstance(item, Tensor)]
    with Arguments(operation, require_tensor(operation, *operands, *tensors).world) as world:
        return as_index(index, world), *[as_operand(operand, world) for operand in operands]


def get_grad(x: Any, index: Any, grad: Any, *, allow_partial: bool = False) -> Tensor:
    """The gradient of `x[index]`. Repeated positions add up, in row-major order."""
    index, x, grad = _arguments("get_grad", index, x, grad)
    return _core.get_grad(x, index, grad, bool(allow_partial))


def set_grad(
    x: Any, index: Any, value: Any, grad: Any, *, allow_partial: bool = False
) -> tuple[Tensor, Tensor]:
    """The gradient of `x[index] = value`, for `x` and for `value`.

    Where a position is repeated, only the last value has a gradient.
    """
    index, x, value, grad = _arguments("set_grad", index, x, value, grad)
    of_x, of_value = _core.write_grad(x, index, value, grad, False, bool(allow_partial))
    return of_x, of_value


def accumulate_grad(
    x: Any, index: Any, value: Any, grad: Any, *, allow_partial: bool = False
) -> tuple[Tensor, Tensor]:
    """The gradient of `x.accumulate(index, value)`, for `x` and for `value`."""
    index, x, value, grad = _arguments("accumulate_grad", index, x, value, grad)
    of_x, of_value = _core.write_grad(x, index, value, grad, True, bool(allow_partial))
    return of_x, of_value


def masked_select_grad(x: Any, mask: Any, grad: Any, *, allow_partial: bool = False) -> Tensor:
    """The gradient of `masked_select(x, mask)`, summed over the axes that `x` was broadcast on."""
    _, x, mask, grad = _arguments("masked_select_grad", (), x, mask, grad)
    return _core.masked_select_grad(x, mask, grad, bool(allow_partial))


def gather_nd_grad(x: Any, index: Any, grad: Any, *, allow_partial: bool = False) -> Tensor:
    """The gradient of `gather_nd(x, index)`."""
    _, x, index, grad = _arguments("gather_nd_grad", (), x, index, grad)
    return _core.gather_nd_grad(x, index, grad, bool(allow_partial))


def reshard_grad(x: Any, grad: Any, *, allow_partial: bool = False) -> Tensor:
    """The gradient of `x.reshard(...)`, and of `collect(x)`."""
    _, x, grad = _arguments("reshard_grad", (), x, grad)
    return _core.reshard_grad(x, grad, bool(allow_partial))


def reshape_grad(x: Any, grad: Any, *, allow_partial: bool = False) -> Tensor:
    """The gradient of `reshape`, `ravel`, `flatten`, `squeeze` and `expand_dims`."""
    result: Tensor = _reshape_grad(x, np.shape(grad), grad, allow_partial=allow_partial)
    return result


def broadcast_to_grad(x: Any, grad: Any, *, allow_partial: bool = False) -> Tensor:
    """The gradient of `broadcast_to`."""
    result: Tensor = _broadcast_to_grad(x, np.shape(grad), grad, allow_partial=allow_partial)
    return result


def _of_operator(name: str, symbol: str) -> Callable[..., Any]:
    def describe(a: Any, b: Any) -> Call:
        return Call(symbol, [a, b])

    describe.__name__ = name
    return gradient_of(describe, several=True)


_reshape_grad = gradient_of(_operations.reshape)
_broadcast_to_grad = gradient_of(_operations.broadcast_to)
swapaxes_grad = gradient_of(_operations.swapaxes)
moveaxis_grad = gradient_of(_operations.moveaxis)
flip_grad = gradient_of(_operations.flip)
split_grad = gradient_of(_operations.split)
roll_grad = gradient_of(_operations.roll)
pad_grad = gradient_of(_operations.pad)
tile_grad = gradient_of(_operations.tile)
repeat_grad = gradient_of(_operations.repeat)
take_grad = gradient_of(_operations.take)
take_along_axis_grad = gradient_of(_operations.take_along_axis)
compress_grad = gradient_of(_operations.compress)
sum_grad = gradient_of(_operations.sum)
mean_grad = gradient_of(_operations.mean)
min_grad = gradient_of(_operations.min)
max_grad = gradient_of(_operations.max)
concatenate_grad = gradient_of(_operations.concatenate, several=True)
stack_grad = gradient_of(_operations.stack, several=True)
where_grad = gradient_of(_operations.where, several=True)
put_along_axis_grad = gradient_of(_operations.put_along_axis, several=True)
add_grad = _of_operator("add", "+")
subtract_grad = _of_operator("subtract", "-")
multiply_grad = _of_operator("multiply", "*")
divide_grad = _of_operator("divide", "/")
