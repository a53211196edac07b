"""Errors that one rank finds before a call, raised on every rank of the DeviceMesh."""

from __future__ import annotations

from typing import Any, NoReturn

from torch.distributed.tensor import DTensor

import shardex as sx
from shardex._errors import message_of
from shardex._failures import Arguments, refuse_without_world
from shardex._world import world_or_default
from shardex.torch import _private
from shardex.torch._places import Place, place_of
from shardex.torch._worlds import world_of


def fail_together(operation: str, error: Exception, x: DTensor, world: sx.World | None) -> NoReturn:
    """The other ranks learn of it in the next step of their call, so success costs nothing."""
    if _private.has_no_data(_private.piece_of(x)):
        raise error
    if world is None and x.device_mesh.get_coordinate() is None:
        raise type(error)(f"[{operation}] {message_of(error)}") from None
    with Arguments(operation, world or world_of(x.device_mesh)):
        raise error


def checked_place(operation: str, x: Any, world: sx.World | None) -> Place:
    """The place of a public function's first argument."""
    if not isinstance(x, DTensor):
        problem = f"got {type(x).__name__}; expected a DTensor"
        if world is None:
            refuse_without_world(operation, problem)
        with Arguments(operation, world):
            raise TypeError(problem)
    if world is not None:
        world_or_default(world)
    try:
        return place_of(x, world)
    except Exception as error:
        fail_together(operation, error, x, world)
