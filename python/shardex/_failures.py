"""Errors that one rank finds in the arguments of a collective call, raised on every rank."""

from __future__ import annotations

import errno
from typing import NoReturn

from shardex._errors import message_of
from shardex._world import World, _here, world_or_default

# Other ranks raise these classes as they are, and any other as a RuntimeError.
_KEPT_ERRORS = (
    IndexError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


class Arguments:
    """Surrounds the local steps before a collective call, so that all ranks raise if one does."""

    __slots__ = ("operation", "world")

    def __init__(self, operation: str, world: World | None) -> None:
        self.operation = operation
        world = _here.defaults.world if world is None else world
        self.world = world if type(world) is World else world_or_default(world)

    def __enter__(self) -> World:
        return self.world

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            message = message_of(error)
            sent = ValueError if isinstance(error, BufferError) else type(error)
            if not issubclass(sent, _KEPT_ERRORS):
                message = f"{sent.__name__}: {message}"
            code = error.errno if isinstance(error, OSError) else None
            text = message.encode(errors="replace").decode()
            try:
                self.world._fail(
                    self.operation, sent, text, code if code and code in errno.errorcode else 0
                )
            except RuntimeError:
                # If the user has turned a warning about a cast into an error, it keeps its class.
                if not isinstance(error, Warning | FloatingPointError):
                    raise


def refuse_without_world(operation: str, problem: str) -> NoReturn:
    """Raises a TypeError for a call that got no Tensor, and so does not know its World.

    If there has only been one World, all of its ranks raise. Otherwise only this one does, since a
    guess would disturb ranks that have no part in the call.
    """
    defaults = _here.defaults
    if defaults.worlds_made != 1 or defaults.world is None:
        raise TypeError(f"[{operation}] {problem}")
    with Arguments(operation, defaults.world):
        raise TypeError(problem)
