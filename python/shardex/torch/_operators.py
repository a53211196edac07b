"""PyTorch's operators that index, for the calls in which DTensor would gather or fail.

Each kernel has the arguments of its operator. NotImplemented leaves a call to PyTorch, as for
arguments that are wrong, whose errors are then PyTorch's.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
import torch.distributed.tensor as dt
from torch.distributed.tensor import DTensor

from shardex.torch import _private
from shardex.torch._failures import fail_together
from shardex.torch._indexing import (
    assembled,
    from_piece,
    moved,
    padded,
    read,
    replicated_on,
    to_piece,
    write,
    written,
)
from shardex.torch._places import Place, place_of
from shardex.torch._slices import sliced
from shardex.torch._steps import is_tracked
from shardex.torch._templates import ALL, ARRAY, NATURALS, Template, along
from shardex.torch._torch_rules import is_local

aten = torch.ops.aten
KERNELS: dict[Any, Callable[..., Any]] = {}
_KNOWN_PARTIALS = (dt.Partial, _private.MaskPartial)


def place_if_member(x: Any) -> Place | None:
    """None for what is no DTensor, and on a rank outside its mesh, where PyTorch sends nothing."""
    if not isinstance(x, DTensor):
        return None
    try:
        return place_of(x)
    except Exception as error:
        if x.device_mesh.get_coordinate() is None:
            return None
        fail_together("index", error, x, None)


def _place(x: Any) -> Place | None:
    """Also None for a reduction that only PyTorch knows, such as that of a norm."""
    if not isinstance(x, DTensor):
        return None
    if (known := cast("Place | None", _private.remembered(x))) is not None:
        return known
    for placement in _private.describe(x)[1]:
        if isinstance(placement, dt.Partial) and type(placement) not in _KNOWN_PARTIALS:
            return None
    return place_if_member(x)


def _kernel(*operators: Any, axis: bool = True) -> Callable[[Callable[..., Any]], None]:
    """For a function of a DTensor, its place, an axis that is not negative, and the rest."""

    def register(function: Callable[..., Any]) -> None:
        def kernel(operator: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
            place = _place(x)
            if place is None:
                return NotImplemented
            if axis:
                dim, ndim = args[0] if args else 0, len(place.shape)
                if not -ndim <= dim < ndim:
                    return NotImplemented
                args = (dim % ndim, *args[1:])
            return function(operator, x, place, *args, **kwargs)

        KERNELS.update(dict.fromkeys(operators, kernel))

    return register


def _view(x: DTensor, place: Place, axis: int, item: Any) -> Any:
    template = along(axis, item)
    if is_local(place, template):
        return NotImplemented
    if axis in place.sharded and needs_true_view():
        _private.become(x, moved(x.detach(), place, replicated_on(place, axis)))
        return NotImplemented
    return sliced(x, place, template)


def needs_true_view() -> bool:
    """Whether autograd is in the backward pass of a write to a view.

    There it takes the same view of the gradient and writes to it, where no kernel of ours sees the
    write. So a copy would not do.
    """
    return _private.autograd_node() == "torch::autograd::CopySlices"


@_kernel(aten.slice.Tensor)
def _slice(
    _: Any, x: DTensor, place: Place, axis: int, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    if axis not in place.sharded or step <= 0:
        return NotImplemented
    return _view(x, place, axis, tuple(n if n is None else int(n) for n in (start, end, step)))


@_kernel(aten.slice_backward.default, axis=False)
def _slice_backward(_: Any, grad: DTensor, place: Place, shape: Any, dim: int, *bounds: Any) -> Any:
    """For a slice that DTensor took locally, whose gradient comes sharded along it."""
    if dim % len(shape) not in place.sharded:
        return NotImplemented
    return padded(grad, place, along(dim % len(shape), tuple(map(int, bounds))), shape)


@_kernel(aten.new_empty_strided.default, axis=False)
def _room_for_gradient(
    _: Any, grad: DTensor, place: Place, shape: Any, strides: Any, **like: Any
) -> Any:
    """Autograd copies a gradient into this. DTensor would replicate it for uneven pieces."""
    if _private.autograd_node() is None or tuple(shape) != place.shape or not place.sharded:
        return NotImplemented
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    piece = _private.piece_of(grad)
    piece = piece.new_empty([piece.shape[axis] for axis in order], **like)
    piece = piece.permute([order.index(axis) for axis in range(len(shape))])
    mesh = place.grid.device_mesh
    spec = _private.new_spec(mesh, place.placements, place.nesting, shape, strides, piece.dtype)
    return _private.new_dtensor(piece, spec)


@_kernel(aten.select.int)
def _select(_: Any, x: DTensor, place: Place, axis: int, index: Any) -> Any:
    if axis not in place.sharded and place.is_plain:
        return NotImplemented
    return _view(x, place, axis, int(index))


@_kernel(aten.split.Tensor, aten.split_with_sizes.default, axis=False)
def _split(_: Any, x: DTensor, place: Place, sizes: Any, dim: int = 0) -> Any:
    ndim = len(place.shape)
    if not -ndim <= dim < ndim or dim % ndim not in place.sharded:
        return NotImplemented
    length = place.shape[dim]
    if isinstance(sizes, list):
        edges = [0, *itertools.accumulate(map(int, sizes))]
    else:
        edges = [*range(0, length, int(sizes)), length] if sizes > 0 else [0]
    if len(edges) < 2 or edges[-1] != length or edges != sorted(edges):
        return NotImplemented
    return [sliced(x, place, along(dim % ndim, (a, b, 1))) for a, b in itertools.pairwise(edges)]


def _on_pieces(operator: Any, x: DTensor, place: Place, shape: Any, *args: Any) -> DTensor:
    """For an operator that stays within each piece. DTensor's own gradient of one gathers."""
    pieces = [to_piece(a) if isinstance(a, DTensor) else a for a in args]
    return from_piece(operator(to_piece(x), *pieces), place.resized(shape))


def _lines_up(x: DTensor, place: Place, axis: int, *others: Any) -> bool:
    """Whether each rank has all of that axis, and the same part of the others in every tensor."""
    if axis in place.sharded or place.is_pending:
        return False
    for other in others:
        theirs = _place(other)
        if theirs is None or theirs.grid is not place.grid or theirs.where[::2] != place.where[::2]:
            return False
        if len(theirs.shape) != len(place.shape):
            return False
        if any(theirs.shape[cut] != place.shape[cut] for cut in place.sharded):
            return False
    return True


def _is_replicated(x: Any, like: Place) -> bool:
    place = _place(x)
    return bool(place and place.grid is like.grid and not place.sharded and not place.is_pending)


def _is_integral(index: torch.Tensor) -> bool:
    return index.dtype in (torch.int32, torch.int64)


@_kernel(aten.index_select.default)
def _index_select(operator: Any, x: DTensor, place: Place, axis: int, index: Any) -> Any:
    if index.ndim > 1 or not _is_integral(index):
        return NotImplemented
    if axis not in place.sharded and _is_replicated(index, place):
        shape = [index.numel() if at == axis else n for at, n in enumerate(place.shape)]
        return _on_pieces(operator, x, place, shape, axis, index)
    return read(x, place, along(axis, NATURALS), [index if index.ndim else index[None]])


def _range(place: Place, axis: int, length: int, device: Any) -> torch.Tensor:
    """0, 1, 2 and so on along an axis. They are sharded as that is, so none has to be sent."""
    shape = [length if at == axis else 1 for at in range(len(place.shape))]
    box = place.layout.stored_box(place.grid.rank)
    if (
        box is None
        or axis not in place.sharded
        or not place.is_plain
        or length != place.shape[axis]
    ):
        return torch.arange(length, device=device).view(shape)
    cut = [p if getattr(p, "dim", None) == axis else dt.Replicate() for p in place.placements]
    start, target = box[0][axis], place.like(cut, shape)
    own = torch.arange(start, start + box[1][axis], device=device)
    return target.tensor(own.view(target.piece_shape))


def _along_axis(x: DTensor, place: Place, axis: int, index: Any) -> tuple[Template, list[Any]]:
    """The index of `gather` and `scatter`, as NumPy's."""
    device = _private.piece_of(x).device
    arrays = [
        index if at == axis else _range(place, at, int(n), device)
        for at, n in enumerate(index.shape)
    ]
    return tuple(NATURALS if at == axis else ARRAY for at in range(len(arrays))), arrays


def _fits(index: Any, shape: Sequence[int], axis: int | None) -> bool:
    if index.ndim != len(shape) or not _is_integral(index):
        return False
    return all(at == axis or index.shape[at] <= n for at, n in enumerate(shape))


@_kernel(aten.gather.default)
def _gather(operator: Any, x: DTensor, place: Place, axis: int, index: Any, **_: Any) -> Any:
    if not _fits(index, place.shape, axis):
        return NotImplemented
    if _lines_up(x, place, axis, index):
        return _on_pieces(operator, x, place, index.shape, axis, index)
    return read(x, place, *_along_axis(x, place, axis, index))


@_kernel(aten.masked_select.default, axis=False)
def _masked_select(_: Any, x: DTensor, place: Place, mask: Any) -> Any:
    if mask.dtype is not torch.bool:
        return NotImplemented
    shape = torch.broadcast_shapes(x.shape, mask.shape)
    x, mask = (_broadcast(tensor, shape) for tensor in (x, mask))
    return read(x, place_of(x), (ARRAY,), [mask])


def _broadcast(x: Any, shape: Any) -> Any:
    if x.shape == shape:
        return x
    place = _place(x)
    for axis in sorted(place.sharded if place else ()):
        if x.shape[axis] == 1:  # DTensor would gather it with a collective of its own.
            x = moved(x, place_of(x), replicated_on(place_of(x), axis))
    return x.expand(shape)


def _put(
    operator: Any, x: DTensor, place: Place, index: tuple[Template, Any], value: Any, adds: bool
) -> DTensor:
    if not _private.writes_in_place(operator):
        return written(x, place, *index, value, adds)
    write(x, place, *index, value, adds)
    return x


@_kernel(aten.index_put.default, aten.index_put_.default, axis=False)
def _index_put(
    operator: Any, x: DTensor, place: Place, indices: Any, values: Any, accumulate: bool = False
) -> Any:
    template = tuple(ALL if index is None else ARRAY for index in indices)
    arrays = [i.bool() if i.dtype is torch.uint8 else i for i in indices if i is not None]
    return _put(operator, x, place, (template, arrays), values, accumulate)


@_kernel(aten.index_add.default, aten.index_add_.default)
def _index_add(
    operator: Any, x: DTensor, place: Place, axis: int, index: Any, source: Any, alpha: Any = 1
) -> Any:
    shape = [index.numel() if at == axis else n for at, n in enumerate(place.shape)]
    if index.ndim > 1 or not _is_integral(index) or list(source.shape) != shape:
        return NotImplemented
    arrays = [index if index.ndim else index[None]]
    terms = source if alpha == 1 else source * alpha
    return _put(operator, x, place, (along(axis, NATURALS), arrays), terms, True)


_SCATTER_ADDS = (aten.scatter_add.default, aten.scatter_add_.default)


@_kernel(
    aten.scatter.src, aten.scatter_.src, aten.scatter.value, aten.scatter_.value, *_SCATTER_ADDS
)
def _scatter(operator: Any, x: DTensor, place: Place, axis: int, index: Any, source: Any) -> Any:
    tensors = [index, source] if isinstance(source, torch.Tensor) else [index]
    if not _fits(index, place.shape, axis) or not _fits(index, tensors[-1].shape, None):
        return NotImplemented
    if _lines_up(x, place, axis, *tensors):
        if not _private.writes_in_place(operator):
            return _on_pieces(operator, x, place, place.shape, axis, index, source)
        if not is_tracked(x, source) and not _private.has_no_data(_private.piece_of(x)):
            pieces = [
                _private.piece_of(t) if isinstance(t, DTensor) else t for t in (index, source)
            ]
            operator(_private.piece_of(x), axis, *pieces)
            _private.note_write(x)
            return x
    if tensors[-1].shape != index.shape:
        source = source[tuple(slice(n) for n in index.shape)]
    numpys = _along_axis(x, place, axis, index)
    return _put(operator, x, place, numpys, source, operator in _SCATTER_ADDS)


def _axes(dims: Sequence[int], ndim: int) -> list[int] | None:
    return [dim % ndim for dim in dims] if all(-ndim <= dim < ndim for dim in dims) else None


@_kernel(aten.flip.default, axis=False)
def _flip(operator: Any, x: DTensor, place: Place, dims: Sequence[int]) -> Any:
    axes = _axes(dims, len(place.shape))
    if axes is None or len(set(axes)) < len(axes):
        return NotImplemented
    if place.sharded.isdisjoint(axes):
        return _on_pieces(operator, x, place, place.shape, dims)
    return read(x, place, tuple((None, None, -1) if at in axes else ALL for at in range(x.ndim)))


@_kernel(aten.roll.default, axis=False)
def _roll(operator: Any, x: DTensor, place: Place, shifts: Any, dims: Sequence[int] = ()) -> Any:
    shape, axes = place.shape, _axes(dims, len(place.shape))
    if axes is None or len(shifts) != max(len(dims), 1):
        return NotImplemented
    if not place.sharded or (axes and place.sharded.isdisjoint(axes)):
        return _on_pieces(operator, x, place, shape, shifts, dims)
    if 0 in shape:
        return x.clone()
    if axes:
        total = [
            sum(int(n) for n, a in zip(shifts, axes, strict=True) if a == at)
            for at in range(x.ndim)
        ]
        boxes = itertools.product(*map(_rotations, total, shape))
    else:
        boxes = _flat_rotations(int(shifts[0]), shape)
    parts = tuple((0, tuple(b[0] for b in box), tuple(b[1] for b in box)) for box in boxes)
    return assembled([x], (place,), parts, shape)


def _rotations(shift: int, length: int) -> list[tuple[Any, Any]]:
    """The slices of an axis before and after a roll: first those that do not wrap around."""
    shift %= length
    kept = (0, length - shift, 1), (shift, length, 1)
    return [kept, ((length - shift, length, 1), (0, shift, 1))] if shift else [kept]


def _flat_rotations(shift: int, shape: Sequence[int]) -> Any:
    """`_rotations` for a roll of the flattened tensor. What wraps around moves on by one row."""
    if not shape:
        return [()]
    outer, inner = divmod(shift, shape[-1])
    return [
        (*box, slices)
        for carry, slices in enumerate(_rotations(inner, shape[-1]))
        for box in _flat_rotations(outer + carry, shape[:-1])
    ]


def _cat(_: Any, tensors: Sequence[Any], dim: int = 0) -> Any:
    places = [_place(x) for x in tensors]
    first = places[0] if places else None
    if first and first.is_plain and dim % max(len(first.shape), 1) not in first.sharded:
        cut = first.grid, first.where[2]
        if all(
            place and place.is_plain and (place.grid, place.where[2]) == cut for place in places
        ):
            return NotImplemented
    like = next((place for place in places if place), None)
    if like is None or any(
        isinstance(x, DTensor) != bool(p) for x, p in zip(tensors, places, strict=True)
    ):
        return NotImplemented
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors))
    # PyTorch skips an empty vector among tensors of any shape.
    tensors = [x for x in tensors if x.shape != (0,)] or tensors
    ndim = tensors[0].ndim
    if not -ndim <= dim < ndim:
        return NotImplemented
    axis = dim % ndim
    if (
        len({(x.ndim, *map(int, x.shape[:axis]), *map(int, x.shape[axis + 1 :])) for x in tensors})
        > 1
    ):
        return NotImplemented
    tensors = [_cast(x, dtype) for x in tensors]
    edges = [0, *itertools.accumulate(int(x.shape[axis]) for x in tensors)]
    parts = tuple((at, (), along(axis, (*edges[at : at + 2], 1))) for at in range(len(tensors)))
    shape = tuple(edges[-1] if at == axis else int(n) for at, n in enumerate(tensors[0].shape))
    located = tuple(_place(x) or like.whole(x.shape) for x in tensors)
    return assembled(tensors, located, parts, shape)


def _cast(x: Any, dtype: Any) -> Any:
    return x if x.dtype is dtype else x.to(dtype)


def _composed(operator: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    """In inference mode DTensor takes these apart itself, where no kernel sees the parts."""
    if not torch.is_inference_mode_enabled():
        return NotImplemented
    first = x[0] if isinstance(x, list) and x else x
    return operator.decompose(x, *args, **kwargs) if isinstance(first, DTensor) else NotImplemented


KERNELS[aten.cat.default] = _cat
KERNELS.update(
    (operator, _composed)
    for operator in (
        *(aten.narrow.default, aten.narrow.Tensor, aten.chunk.default, aten.split.sizes),
        *(aten.tensor_split.sections, aten.tensor_split.indices, aten.take_along_dim.default),
        *(aten.reshape.default, aten.flatten.using_ints, aten.ravel.default),
        *(aten.concat.default, aten.concatenate.default, aten.fliplr.default, aten.flipud.default),
    )
)
