"""DTensors as Tensors and back, in the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

import shardex as sx
from shardex import _core
from shardex._errors import names_errors
from shardex._failures import Arguments
from shardex._functions import require_tensor
from shardex._sharing import Sharers, sharers_of
from shardex.torch import _private
from shardex.torch._failures import checked_place
from shardex.torch._meshes import grid_of
from shardex.torch._places import chosen, nearest, place_at
from shardex.torch._slices import Slice, refresh


class _SharersOfSlice(Sharers):
    __slots__ = ()

    def note_write(self) -> None:
        super().note_write()
        raise RuntimeError(
            "[set] this write has not reached the DTensor that was sliced, since a slice of a "
            "sharded axis is a copy; expected from_dtensor(x)[index], or a clone() of the slice"
        )


@names_errors("from_dtensor")
def from_dtensor(x: DTensor, *, world: sx.World | None = None) -> sx.Tensor:
    """A Tensor in the memory of `x`, without a gradient, in the World of its DeviceMesh.

    A write to it is an in-place change of `x`, so a backward pass that needs the old value raises.
    """
    place = checked_place("from_dtensor", x, world)
    refresh(x)
    world, (mesh, shape, placements) = place.grid.world, place.where
    with Arguments("from_dtensor", world):
        local = _private.piece_of(x)
        if local.is_conj() or local.is_neg():
            raise ValueError("got a lazily conjugated or negated tensor; expected a clone of it")
        piece = local.detach()
        if piece.numel() == 0 and 0 in place.piece_shape:
            piece = piece.reshape(place.piece_shape)
    result = sx.from_local(piece, mesh, placements, world=world)
    with Arguments("from_dtensor", world):
        if result.shape != shape:
            raise ValueError(f"the pieces make the shape {result.shape}; expected {shape}")
        if not place.grid.ascends and not _core.layout_of(result).equals(place.layout):
            raise ValueError(
                f"the pieces lie as {result.layout} on {mesh}, which full_tensor() does not join "
                "rightly; expected a DeviceMesh whose ranks ascend, or lengths that divide evenly"
            )
    result._set_sharers(sharers := _SharersOfSlice() if isinstance(x, Slice) else Sharers())
    sharers.add(x)
    sharers.add(local)
    return result


@names_errors("to_dtensor")
def to_dtensor(x: sx.Tensor, device_mesh: Any, placements: Sequence[Any] | None = None) -> DTensor:
    """A DTensor of `x`: in the same memory if the pieces are contiguous and in place, else a copy.

    `placements` are PyTorch's. By default they are the nearest to those of `x`: each Shard has the
    default split, equal segments become a strided shard, and Only becomes Replicate.
    """
    with Arguments("to_dtensor", require_tensor("to_dtensor", x).world) as world:
        if not isinstance(device_mesh, torch.distributed.DeviceMesh):
            raise TypeError(f"got {type(device_mesh).__name__}; expected a DeviceMesh")
        grid = grid_of(device_mesh, world)
        if placements is None:
            if x.mesh.ndim != len(grid.shape):
                raise ValueError(f"got {x.mesh.ndim} placements; expected {len(grid.shape)}")
            names = x.mesh.names or ()
            renamed = not names or sorted(names) != sorted(grid.names)
            order = range(x.mesh.ndim) if renamed else [grid.names.index(name) for name in names]
            placements = nearest(_core.layout_of(x), grid, order)
        theirs, nesting = chosen(list(placements), grid)
        place = place_at(grid, theirs, x.shape, nesting)
    mesh = sx.Mesh(place.where[0])
    in_place = (x.mesh.shape, x.mesh.ranks) == (mesh.shape, mesh.ranks) and (
        x.layout == str(place.layout.placements()) and not x._is_scattered()
    )
    # A DTensor has one set of strides for all ranks, and none is negative.
    if not in_place or not all(world._all_gather([int(x.piece._is_contiguous())])):
        copied = _core.reshard_to(x, place.layout)
        return place.tensor(torch.from_dlpack(copied.piece).view(place.piece_shape))
    result = place.tensor(torch.from_dlpack(x.piece).view(place.piece_shape))
    if not result.is_inference():  # It counts its versions apart from its piece.
        sharers_of(x).add_taker(*_private.stand_in_for(result))
    return result
