"""A DTensor as a source or a target of a sync."""

from __future__ import annotations

import torch
from torch.distributed.tensor import DTensor

from shardex.torch._places import Place, place_of
from shardex.torch._private import piece_of
from shardex.torch._slices import Slice


def place_and_piece(x: DTensor) -> tuple[Place, torch.Tensor]:
    """Where `x` lies, and this rank's piece. Local if the ranks of its DeviceMesh ascend."""
    if isinstance(x, Slice):
        raise ValueError(
            "it is a slice of a sharded axis, and so a copy; expected from_dtensor(x)[index]"
        )
    place, piece = place_of(x), piece_of(x)
    is_empty = piece.numel() == 0 and 0 in place.piece_shape
    return place, piece.reshape(place.piece_shape) if is_empty else piece
