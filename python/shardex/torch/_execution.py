"""Running a map on PyTorch's local tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

import shardex as sx
from shardex import _core
from shardex._arrays import as_array
from shardex._failures import Arguments
from shardex.torch._maps import Map, Plans, Put, Run
from shardex.torch._private import import_piece
from shardex.torch._templates import ARRAY, NATURALS, Template, joined

#: A piece and the layout that it is a piece of. Without one it is whole, or is no tensor at all.
Operand = tuple[Any, _core.Layout | None]


def _wrapped(world: sx.World, piece: Any, layout: _core.Layout | None) -> Any:
    if not isinstance(piece, torch.Tensor):
        return piece
    array = _core.plain_array(piece, world, True)
    if array is None:
        array = as_array(piece.detach(), world)
    return array if layout is None else _core.wrap(world, layout, array)


def _index(world: sx.World, template: Template, arrays: Sequence[Operand]) -> tuple[Any, ...]:
    marks = (item for item in template if item in (ARRAY, NATURALS))
    for mark, (piece, _) in zip(marks, arrays, strict=True):
        if mark == NATURALS and piece.numel() and (least := int(piece.min())) < 0:
            raise IndexError(f"got the position {least}; expected none that is negative")
    return joined(template, [_wrapped(world, *array) for array in arrays])


def _check_writable(world: sx.World, piece: torch.Tensor) -> None:
    """Any other piece would be copied on its way in, and the write would go to the copy."""
    if piece.is_conj() or piece.is_neg():
        raise RuntimeError("got a lazily conjugated or negated tensor; expected a clone of it")
    if not piece.is_contiguous() and as_array(piece.detach(), world)._may_overlap_itself():
        raise RuntimeError("got an expanded tensor, whose elements overlap; expected a clone of it")


def execute(
    world: sx.World,
    map_: Map,
    transposed: bool,
    plans: Plans | None,
    operands: Sequence[Operand],
    arrays: Sequence[Operand],
    layouts: Sequence[_core.Layout | None],
) -> list[sx.Tensor | None]:
    """Collective. `layouts` are those of the results, as `_maps` explains."""
    try:
        if type(map_) is Put and layouts[0] is None:
            _check_writable(world, operands[0][0])
        values = [_wrapped(world, *operand) for operand in operands]
        index = _index(world, map_.template, arrays) if map_.template else ()
    except Exception:
        with Arguments("set" if type(map_) is Put else "get", world):
            raise
    return (map_.transpose if transposed else map_.apply)(Run(world, index, plans), values, layouts)


def exported(x: sx.Tensor, layout: _core.Layout | None = None) -> torch.Tensor:
    """The contiguous piece of a new Tensor, which first moves to `layout` if it lies elsewhere."""
    if layout is not None and not layout.equals(_core.layout_of(x)):
        x = _core.reshard_to(x, layout)
    piece = x._piece()
    return import_piece(piece if piece._is_contiguous() else piece._copy())
