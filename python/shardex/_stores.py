"""Where ranks without MPI leave their addresses: the user's store, or one of PyTorch's."""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import os
import re
import socket
import sys
from typing import Any, NamedTuple

from shardex import _core
from shardex._optional import loaded_class


class Store:
    """Any store, with a `get` that does not wait."""

    def __init__(self, store: Any, prefix: str = "") -> None:
        if isinstance(store, str | os.PathLike):
            if "://" in (folder := os.fsdecode(store)):
                raise ValueError(
                    f"got the store {folder!r}; expected a folder, or an object such as "
                    "torch.distributed.TCPStore"
                )
            store = _core.FolderStore(os.fsencode(folder))
        elif not all(callable(getattr(store, name, None)) for name in ("set", "get")):
            raise TypeError(
                f"got {type(store).__name__} for the store; expected a folder, or an "
                "object with set(key, value) and get(key)"
            )
        self._waits = isinstance(store, loaded_class("torch.distributed", "Store"))
        self._store, self._prefix = store, prefix

    def set(self, key: str, value: bytes) -> None:
        self._store.set(self._prefix + key, value)

    def get(self, key: str) -> bytes | None:
        key = self._prefix + key
        if self._waits and not self._store.check([key]):
            return None
        try:
            value = self._store.get(key)
        except KeyError:
            return None
        if value is not None and not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(
                f"the store gave {type(value).__name__}; expected the bytes that were set"
            )
        return None if value is None else bytes(value)


class Member(NamedTuple):
    rank: int
    size: int
    store: Store | None
    """None for a rank that is alone."""


def member_of_group(group: Any) -> Member:
    """Only the group's store is used, so its own traffic is undisturbed."""
    ranks = sys.modules["torch.distributed"].get_process_group_ranks(group)
    store = group.get_group_store()
    if store is None:
        raise ValueError("got a process group without a store; expected one with a store")
    # Groups that were split from one another may have one name, and so one store.
    prefix = hashlib.sha256(repr(ranks).encode()).hexdigest()[:16] + "."
    return Member(group.rank(), group.size(), Store(store, prefix))


def member_of_torchrun(timeout: float | None) -> Member:
    """Through SHARDEX_STORE, or the store at MASTER_ADDR: the agent's, or else one of rank 0."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if size == 1:
        return Member(rank, size, None)
    if folder := os.environ.get("SHARDEX_STORE"):
        return Member(rank, size, Store(folder))
    who = f"this is worker {rank} of {size} under torchrun or a launcher like it, but"
    host, port = os.environ.get("MASTER_ADDR", ""), os.environ.get("MASTER_PORT", "")
    if not host or not re.fullmatch("[1-9][0-9]{0,4}", port) or int(port) > 65535:
        raise ValueError(
            f"{who} MASTER_ADDR is {host!r} and MASTER_PORT is {port!r}; expected the host and the "
            "port of its store, or a folder in SHARDEX_STORE. To run one process alone on purpose, "
            "unset WORLD_SIZE for it"
        )
    try:
        import torch.distributed as dist
    except ImportError as error:
        raise RuntimeError(
            f"{who} PyTorch, whose store joins the workers, is missing; install it, or set "
            "SHARDEX_STORE to a folder that all workers see"
        ) from error
    serves = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    store = dist.TCPStore(
        host,
        int(port),
        is_master=serves,
        timeout=datetime.timedelta(seconds=seconds_to_wait(timeout)),
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=_on_loopback(host, int(port)) if serves else None,
    )
    return Member(rank, size, Store(store))


def seconds_to_wait(timeout: float | None) -> float:
    """The time-out in force. One that is not valid counts as 600: the library will refuse it."""
    with contextlib.suppress(ValueError):
        seconds = float(os.environ.get("SHARDEX_TIMEOUT", "") if timeout is None else timeout)
        if seconds > 0:
            return min(seconds, 1e6)
    return 600


def _on_loopback(host: str, port: int) -> int | None:
    """A socket on loopback alone for a loopback host. PyTorch's would be on every interface."""
    if not re.fullmatch(r"localhost|127(\.[0-9]+){3}", host):
        return None
    try:
        return socket.create_server((host, port), backlog=socket.SOMAXCONN).detach()
    except OSError:
        return None  # A store of this process serves there already, and is then shared.
