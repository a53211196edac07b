"""Operators that commonly follow an index, for the calls in which DTensor would fail or be wrong.

PyTorch's own `x[1:]` is replicated, so `x[1:].max()` works. Ours is sharded, with uneven or empty
pieces, and that must still work. These kernels see every call of their operators. So they decide
from the placements alone, without a World, which calls to leave to PyTorch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed.tensor as dt
from torch.distributed.tensor import DTensor
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from shardex.torch import _private
from shardex.torch._indexing import from_piece, moved, replicated_on, reshaped, to_piece, write
from shardex.torch._operators import needs_true_view, place_if_member
from shardex.torch._places import place_of
from shardex.torch._slices import linked, sliced
from shardex.torch._templates import along

aten = torch.ops.aten
_MEANS = (aten.mean.default, aten.mean.dim)
_KNOWN = {dt.Shard, dt.Replicate, dt.Partial, _private.StridedShard}


def _is_open(shape: Any) -> bool:
    """Whether a length is the count of a mask, which a compiled graph does not know."""
    return torch.SymInt in map(type, shape) and has_free_unbacked_symbols(tuple(shape))


def _cuts(x: Any) -> dict[int, list[int]]:
    """For each sharded axis, the sizes of the mesh dimensions that cut it.

    There are none for a tensor that only PyTorch knows, or whose lengths a graph leaves open.
    """
    cuts: dict[int, list[int]] = {}
    if isinstance(x, DTensor):
        mesh, placements, shape, _ = _private.describe(x)
        for dim, placement in enumerate(placements):
            if type(placement) not in _KNOWN:
                return {}
            if (axis := getattr(placement, "dim", None)) is not None and mesh.size(dim) > 1:
                cuts.setdefault(axis % len(shape), []).append(mesh.size(dim))
        if _is_open(shape):
            return {}
    return cuts


def _keeps_pieces(old: Any, new: Any, axis: int, span: int, is_strided: bool) -> bool:
    """Whether PyTorch can give each piece the new shape, as far as that sharded axis goes."""
    start, length = math.prod(old[:axis]), old[axis]
    lengths = [n for at, n in enumerate(new) if math.prod(new[:at]) == start]
    if length in lengths:
        return True
    if length % span:
        return False
    if _private.TAKES_SEGMENTS and (is_strided or not lengths):
        return True
    return bool(lengths and lengths[-1] % span == 0)


def _view(operator: Any, x: Any, shape: Any) -> Any:
    cuts = _cuts(x)
    if not cuts:
        return NotImplemented
    _, placements, old, _ = _private.describe(x)
    count, given = math.prod(old), math.prod(shape)
    if count == 0 or given == 0:
        return NotImplemented
    new = [count // -given if n == -1 else n for n in shape]
    strided = [p.dim for p in placements if type(p) is _private.StridedShard]
    if all(_keeps_pieces(old, new, at, math.prod(cuts[at]), at in strided) for at in cuts):
        return NotImplemented
    if math.prod(new) != count or min(new, default=1) < 1 or not (place := place_if_member(x)):
        return NotImplemented
    if needs_true_view():
        _private.become(x, moved(x.detach(), place, place.of_axes({}, place.shape)))
        return NotImplemented
    result = reshaped(x, place, [int(n) for n in new])
    return linked(result, x, None) if operator is aten.view.default else result


def _unbind(_: Any, x: Any, dim: int = 0) -> Any:
    cuts = _cuts(x)
    if not cuts or not -x.ndim <= dim < x.ndim or dim % x.ndim not in cuts:
        return NotImplemented
    if not (place := place_if_member(x)):
        return NotImplemented
    return [sliced(x, place, along(dim % x.ndim, at)) for at in range(place.shape[dim])]


def _has_empty_piece(length: int, sizes: list[int]) -> bool:
    lengths = {length}
    for size in sizes:
        chunks = {(n, -(-n // size)) for n in lengths}
        lengths = {max(0, min(most, n - at * most)) for n, most in chunks for at in range(size)}
    return 0 in lengths


def _extremum(operator: Any, x: Any, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A max or a min. A rank with an empty piece would raise, and leave the others waiting."""
    cuts, dims = _cuts(x), [dim] if isinstance(dim, int) else dim
    if not cuts or 0 in x.shape:
        return NotImplemented
    axes = [axis for axis in cuts if not dims or axis in dims or axis - x.ndim in dims]
    axes = [axis for axis in axes if _has_empty_piece(int(x.shape[axis]), cuts[axis])]
    if not axes or not (place := place_if_member(x)):
        return NotImplemented
    whole = moved(x, place, functools.reduce(replicated_on, axes, place))
    return operator(whole, *([] if dim is None and not args else [dim]), *args, **kwargs)


def _total(
    operator: Any, x: Any, dims: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    """A sum or a mean. DTensor cannot trace these for a length that a mask decides, and its mean
    takes the pieces of a strided shard to be equal."""
    if not isinstance(x, DTensor):
        return NotImplemented
    _, given, shape, _ = _private.describe(x)
    if not _is_open(shape):
        is_strided = operator in _MEANS and _private.StridedShard in map(type, given)
        if not is_strided or not x.is_floating_point() or 0 in shape:
            return NotImplemented
        total = x.sum(dims, keepdim, dtype=dtype or torch.promote_types(x.dtype, torch.float32))
        return (total / (x.numel() // total.numel())).to(dtype or x.dtype)
    place, ndim = place_of(x), x.ndim
    if any(p.is_partial() and p != dt.Partial() for p in place.placements) or not place.is_plain:
        return NotImplemented
    piece = to_piece(x).sum(dims, keepdim, dtype=dtype)
    axes = [dim % ndim for dim in dims or range(ndim)]
    if operator in _MEANS:
        piece = piece / math.prod(place.shape[axis] for axis in axes)
    kept = [axis for axis in range(ndim) if keepdim or axis not in axes]
    placements = [
        p if not p.is_shard() else dt.Partial() if p.dim in axes else dt.Shard(kept.index(p.dim))
        for p in place.placements
    ]
    result = place.like(placements, [1 if axis in axes else place.shape[axis] for axis in kept])
    if _is_open(result.shape):
        result.piece_shape = piece.shape
    return from_piece(piece, result)


def _fill(_: Any, x: Any, value: Any) -> Any:
    """DTensor would fill each term of a pending sum."""
    if not isinstance(x, DTensor) or np.ndim(value) > 0:
        return NotImplemented
    placements = _private.describe(x)[1]
    if dt.Partial() not in placements or not _KNOWN.issuperset(map(type, placements)):
        return NotImplemented
    if place_if_member(x) is None:
        return NotImplemented
    write(x, place_of(x), (), (), value, False)
    return x


_OPERATORS: dict[Callable[..., Any], list[Any]] = {
    _view: [aten.view.default, _private.unsafe_view],
    _unbind: [aten.unbind.int],
    _extremum: [
        *(aten.max.default, aten.max.dim, aten.amax.default, aten.argmax.default),
        *(aten.min.default, aten.min.dim, aten.amin.default, aten.argmin.default),
    ],
    _total: [aten.sum.default, aten.sum.dim_IntList, *_MEANS],
    _fill: [aten.fill_.Scalar, aten.fill_.Tensor],
}
FOLLOWERS = {operator: kernel for kernel, some in _OPERATORS.items() for operator in some}
