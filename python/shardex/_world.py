"""The ranks that work together, and the World that calls use by default."""

from __future__ import annotations

import contextlib
import operator
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from shardex import _core, _launchers
from shardex._layouts import as_integer
from shardex._optional import loaded_class
from shardex._stores import Member, Store

_TRANSPORTS = ("automatic", "nccl", "staged", "peer")
_CHECK_LEVELS = ("calls", "data")


class BytesSent(NamedTuple):
    """Bytes that one rank has sent to others.

    Over all ranks, they add up to the `bytes_moved` and the `control_bytes` of an `Explanation`.
    """

    data: int
    """Elements of tensors and of written values."""
    control: int
    """Masks, positions and counts."""


def _choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(
            f"got the {name} {value!r}; expected {', '.join(choices[:-1])} or {choices[-1]}"
        )
    return choices.index(value)


def _read_device(device: object, gpu: int | None) -> tuple[bool, int | None]:
    """Whether it is a GPU, and which. PyTorch's devices print as such text."""
    match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::([0-9]{1,9}))?", str(device))
    if match is None:
        raise ValueError(
            f"got the device {device!r}; expected cpu or cuda, or a GPU such as cuda:1"
        )
    if match[2] is None:
        return match[1] is not None, gpu
    if gpu not in (None, int(match[2])):
        raise ValueError(f"got the device {device} and gpu={gpu}; expected one GPU")
    return True, int(match[2])


def _member_of(comm: Any, rank: int | None, size: int | None, store: Any) -> Member | None:
    """The rank, size and store that the arguments give. None if a launcher or MPI decides."""
    if rank is not None or size is not None or store is not None:
        if comm is not None or rank is None or size is None or store is None:
            raise TypeError("expected rank, size and store together, and then no group")
        return Member(as_integer(rank, bits=32), as_integer(size, bits=32), Store(store))
    if comm is None or isinstance(comm, loaded_class("mpi4py.MPI", "Comm")):
        return None
    if isinstance(comm, loaded_class("torch.distributed", "ProcessGroup")):
        return _launchers.member_of_group(comm)
    outsider = getattr(sys.modules.get("torch.distributed"), "GroupMember", None)
    if outsider is not None and comm is outsider.NON_GROUP_MEMBER:
        raise ValueError(
            "got a process group that this rank is not in; expected only its members to "
            "make its World"
        )
    raise TypeError(
        f"got {type(comm).__name__}; expected an mpi4py communicator or a "
        "torch.distributed ProcessGroup"
    )


class World(_core.World):
    """The ranks that work together. Each makes every collective call, in the same order.

    Making one is collective, and its properties and methods are local. Most programs need only the
    default one, which `world()` gives.

    Args:
        comm: An mpi4py communicator or a torch.distributed ProcessGroup, whose members alone call,
            and whose own traffic is undisturbed. By default, all ranks of the job: those of
            torchrun, mpirun, srun or `simulate`, or else this process alone.
        rank: With `size` and `store`, in place of `comm`: this process's number, from 0.
        size: How many ranks there are.
        store: Where they leave their addresses: a folder that all see, a torch.distributed store,
            or any object with `set(key, value)`, and a `get(key)` that gives the bytes or None.
        device: Where tensors live: `"cpu"`, `"cuda"`, a GPU such as `"cuda:1"`, or a torch.device.
        gpu: Which GPU. By default that of LOCAL_RANK where there is no MPI, or else the ranks of a
            node take its GPUs in turn.
        stream: The address of the CUDA stream for all work. By default the World makes its own.
            Either way, calls run in the order of the current streams of PyTorch and CuPy.
        gpu_transport: How GPU memory travels. By default SHARDEX_GPU_TRANSPORT, else automatic.
        timeout: Seconds that a rank waits for the others. By default SHARDEX_TIMEOUT, or else 600.
        staging_bytes: The most memory that a rank uses for packing messages; by default 16 MiB.
        ranks_per_node: How many ranks count as one node. By default SHARDEX_RANKS_PER_NODE, or
            else those of a machine.
        check_level: With `"data"`, ranks also compare replicas. By default SHARDEX_CHECK_LEVEL,
            or else `"calls"`.
        gpu_staging_bytes: With NCCL, the most GPU memory that a rank uses for packing messages;
            by default 256 MiB.
    """

    __slots__ = ()

    def __init__(
        self,
        comm: Any = None,
        *,
        rank: int | None = None,
        size: int | None = None,
        store: Any = None,
        device: Any = "cpu",
        gpu: int | None = None,
        stream: int | None = None,
        gpu_transport: Literal["automatic", "nccl", "staged", "peer"] | None = None,
        timeout: float | None = None,
        staging_bytes: int | None = None,
        ranks_per_node: int | None = None,
        check_level: Literal["calls", "data"] | None = None,
        gpu_staging_bytes: int | None = None,
    ) -> None:
        on_gpu, gpu = _read_device(device, gpu)
        if stream is not None and not 0 <= operator.index(stream) < 2**64:
            raise ValueError(f"got the stream {stream}; expected the address of one, or 0")
        for folder in sys.path if on_gpu else ():
            if os.path.isdir(os.path.join(folder, "nvidia", "nccl")):
                _core.add_package_folder(os.path.abspath(folder))
        options = _core.WorldOptions(
            on_gpu,
            None if gpu is None else as_integer(gpu, bits=32),
            None if stream is None else operator.index(stream),
            None if gpu_transport is None else _choice("gpu_transport", gpu_transport, _TRANSPORTS),
            None if timeout is None else float(timeout),
            None if staging_bytes is None else as_integer(staging_bytes),
            None if ranks_per_node is None else as_integer(ranks_per_node, bits=32),
            None if check_level is None else _choice("check_level", check_level, _CHECK_LEVELS),
            None if gpu_staging_bytes is None else as_integer(gpu_staging_bytes),
        )
        member = _member_of(comm, rank, size, store)
        if member is None and comm is None:
            member = _launchers.member_of_torch_job(timeout)
        if member is not None:
            super().__init__(options, *member)
            # Rank 0 may serve the store. That must end before another rank can connect to it anew.
            del member
            self._all_gather([])
            _launchers.note_torch_world()
        elif comm is not None:
            _launchers.refuse_worker_of_mpi_rank()
            super().__init__(options, comm.py2f())
            _launchers.note_mpi_world(meant_alone=comm == sys.modules["mpi4py.MPI"].COMM_SELF)
        else:
            super().__init__(options)
            if not _core.is_simulated_rank():
                _launchers.note_mpi_world(meant_alone=False)
        _here.defaults.worlds_made += 1

    @property
    def rank(self) -> int:
        """The number of this rank, from 0 to `size - 1`."""
        return self._rank()

    @property
    def size(self) -> int:
        """How many ranks there are."""
        return self._size()

    @property
    def fabric(self) -> str:
        """What carries its messages: `"MPI"`, `"UCX"` or `"threads"`."""
        return self._fabric()

    @property
    def device(self) -> str:
        """`"cpu"`, or a GPU such as `"cuda:0"`."""
        return self._device()

    @property
    def stream(self) -> int | None:
        """The address of the CUDA stream that work is queued on; None on the CPU."""
        return None if self.device == "cpu" else self._stream()

    @property
    def bytes_sent(self) -> BytesSent:
        """What this rank has sent since the World was made."""
        return BytesSent(*self._bytes_sent())

    def synchronize(self) -> None:
        """Wait for the work that this rank has queued on its GPU."""
        self._synchronize()

    def release_memory(self) -> None:
        """Return the buffers that are kept for reuse to the system."""
        self._release_memory()

    def __eq__(self, other: object) -> bool:
        return self._equals(other) if isinstance(other, World) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.rank, self.size))

    def __repr__(self) -> str:
        return f"<shardex.World: rank {self.rank} of {self.size}, on {self.device}>"


class _Defaults:
    """The default World of the process, or of one simulated rank."""

    def __init__(self) -> None:
        self.world: World | None = None
        self.worlds_made = 0
        self.making_world = threading.Lock()


_of_process = _Defaults()
_of_simulated_ranks: set[_Defaults] = set()


class _Here(threading.local):
    defaults = _of_process


_here = _Here()


@contextlib.contextmanager
def own_defaults() -> Iterator[None]:
    """Gives this thread a default World of its own."""
    _here.defaults = _Defaults()
    _of_simulated_ranks.add(_here.defaults)
    try:
        yield
    finally:
        _of_simulated_ranks.remove(_here.defaults)
        del _here.defaults


def _renew_lock() -> None:
    _of_process.making_world = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)  # The child lacks the thread that may hold it.


def world() -> World:
    """The World of calls that name none.

    Unless `set_world` came before, the first call makes it of all ranks, on the CPU. That call is
    collective.
    """
    defaults = _here.defaults
    if defaults.world is None:
        if defaults is _of_process and _of_simulated_ranks:
            raise RuntimeError(
                "a simulation is running, and this thread is none of its ranks; expected "
                "the rank that started the thread to pass it its World"
            )
        with defaults.making_world:
            defaults.world = defaults.world or World()
    return defaults.world


def set_world(world: World) -> None:
    """Make `world` that of later calls that name none. Local. Tensors keep their own."""
    _here.defaults.world = world_or_default(world)


def world_or_default(given: World | None) -> World:
    if given is not None and not isinstance(given, World):
        raise TypeError(f"got {type(given).__name__} for the world; expected a shardex.World")
    return world() if given is None else given
