"""The ranks that work together, and how they fail together."""

from __future__ import annotations

import errno
import operator
import os
import re
import sys
import threading
from typing import Any, Literal, NamedTuple, NoReturn

from shardex import _core, _launchers
from shardex._exits import end_job_on_failing_exit
from shardex._layouts import as_integer

_TRANSPORTS = ("automatic", "nccl", "staged")
_CHECK_LEVELS = ("calls", "data")
_KEPT_ERRORS = (
    IndexError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


class BytesSent(NamedTuple):
    """Bytes that one rank has sent to others."""

    data: int
    """Elements of tensors and of written values."""
    control: int
    """Masks, positions and counts."""


def _choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    if value not in choices:
        raise ValueError(f"[world] got the {name} {value!r}; expected {' or '.join(choices)}")
    return choices.index(value)


def _read_device(device: object, gpu: int | None) -> tuple[bool, int | None]:
    """Whether it is a GPU, and which. PyTorch's devices print as such text."""
    match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::([0-9]{1,9}))?", str(device))
    if match is None:
        raise ValueError(
            f"[world] got the device {device!r}; expected cpu or cuda, or a GPU such as cuda:1"
        )
    if match[2] is None:
        return match[1] is not None, gpu
    if gpu not in (None, int(match[2])):
        raise ValueError(f"[world] got the device {device} and gpu={gpu}; expected one GPU")
    return True, int(match[2])


def _handle_of(comm: Any) -> int:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Comm):
        raise TypeError(f"[world] got {type(comm).__name__}; expected an mpi4py communicator")
    return int(comm.py2f())


class World(_core.World):
    """The ranks that work together. Each makes every collective call, in the same order.

    Making one is collective, and starts MPI if nobody has. Most programs need only the default
    one, which `world()` gives.

    Args:
        comm: An mpi4py communicator, which is duplicated. By default, all ranks of the job.
        device: Where tensors live: `"cpu"`, `"cuda"`, a GPU such as `"cuda:1"`, or a torch.device.
        gpu: Which GPU. By default the ranks of a node take its GPUs in turn.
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
        device: Any = "cpu",
        gpu: int | None = None,
        stream: int | None = None,
        gpu_transport: Literal["automatic", "nccl", "staged"] | None = None,
        timeout: float | None = None,
        staging_bytes: int | None = None,
        ranks_per_node: int | None = None,
        check_level: Literal["calls", "data"] | None = None,
        gpu_staging_bytes: int | None = None,
    ) -> None:
        global _worlds_made
        _launchers.refuse_worker_of_rank()
        on_gpu, gpu = _read_device(device, gpu)
        if stream is not None and not 0 <= operator.index(stream) < 2**64:
            raise ValueError(f"[world] got the stream {stream}; expected the address of one, or 0")
        for folder in sys.path if on_gpu else ():
            if os.path.isdir(os.path.join(folder, "nvidia", "nccl")):
                _core.add_package_folder(os.path.abspath(folder))
        super().__init__(
            None if comm is None else _handle_of(comm),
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
        _launchers.note_rank_taken()
        meant_alone = comm is not None and comm == sys.modules["mpi4py.MPI"].COMM_SELF
        if not meant_alone and not _core.has_peers():
            _launchers.refuse_lone_member_of_torch_group()
        _worlds_made += 1
        end_job_on_failing_exit()

    @property
    def rank(self) -> int:
        return self._rank()

    @property
    def size(self) -> int:
        return self._size()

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


_default: World | None = None
_worlds_made = 0
_making_default = threading.Lock()


def _renew_lock() -> None:
    global _making_default
    _making_default = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)  # The child lacks the thread that may hold it.


def world() -> World:
    """The World of calls that name none.

    Unless `set_world` came before, the first call makes it of all ranks, on the CPU. That call is
    collective.
    """
    global _default
    if _default is None:
        with _making_default:
            _default = _default or World()
    return _default


def set_world(world: World) -> None:
    """Make `world` that of later calls that name none. Tensors keep the one they were made in."""
    global _default
    _default = world_or_default(world)


def world_or_default(given: World | None) -> World:
    if given is not None and not isinstance(given, World):
        raise TypeError(f"got {type(given).__name__} for the world; expected a shardex.World")
    return world() if given is None else given


class Arguments:
    """Surrounds the local steps before a collective call, so that all ranks raise if one does."""

    __slots__ = ("operation", "world")

    def __init__(self, operation: str, world: World | None) -> None:
        self.operation = operation
        self.world = world if type(world) is World else world_or_default(world)

    def __enter__(self) -> World:
        return self.world

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Exception):
            message = str(error)
            if message.startswith("["):  # The name of an inner operation.
                message = message.partition("] ")[2] or message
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
                # A cast that NumPy made, whose warning the user wants raised, keeps its class.
                if not isinstance(error, Warning | FloatingPointError):
                    raise


def refuse_without_world(operation: str, problem: str) -> NoReturn:
    """For a call whose arguments do not say which World it is in, and so which ranks to tell.

    If there has only been one World, all of its ranks raise the TypeError. Otherwise only this one
    does, since a guess would disturb ranks that have no part in the call.
    """
    if _worlds_made != 1 or _default is None:
        raise TypeError(f"[{operation}] {problem}")
    with Arguments(operation, _default):
        raise TypeError(problem)
