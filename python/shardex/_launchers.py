"""What only Python knows of how this process was started. The library checks the rest."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from shardex import _core, _stores
from shardex._exits import end_job_on_failing_exit
from shardex._optional import default_torch_group

_inherited_group: Any = None


def _note_inherited_group() -> None:
    global _inherited_group
    with contextlib.suppress(AttributeError):  # PyTorch is still being imported.
        _inherited_group = default_torch_group()


os.register_at_fork(after_in_child=_note_inherited_group)


def _is_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    # A spawned one learns of its parent only after it has imported the script.
    is_starting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return is_starting or multiprocessing.parent_process() is not None


def _began_as_one_of_several() -> bool:
    """Whether RANK and WORLD_SIZE were inherited. A worker that has set them itself is a rank."""
    with contextlib.suppress(OSError):
        entries = Path("/proc/self/environ").read_bytes().split(b"\0")
        variables = dict(entry.partition(b"=")[::2] for entry in entries)
        own = variables.get(b"RANK") == os.environb.get(b"RANK", b"")
        return own and variables.get(b"WORLD_SIZE", b"1") != b"1"
    return False


def _refuse_child() -> None:
    raise RuntimeError(
        "got a collective call in a spawned or forked child, such as a DataLoader "
        "worker, which is no rank; expected it in the rank itself. A spawned child imports "
        'the script again, so keep such calls under `if __name__ == "__main__":`'
    )


def refuse_worker_of_mpi_rank() -> None:
    """A worker that multiprocessing spawns has its parent's variables, and would take its rank."""
    if _is_worker() and ("PMIX_RANK" in os.environ or "PMI_RANK" in os.environ):
        _refuse_child()


def member_of_group(group: Any) -> _stores.Member:
    if _inherited_group is not None and _inherited_group is default_torch_group():
        _refuse_child()
    return _stores.member_of_group(group)


def member_of_torch_job(timeout: float | None) -> _stores.Member | None:
    """This process's rank and store in a PyTorch job. None in any other kind of job."""
    if _core.is_simulated_rank():
        return None
    group = default_torch_group()
    # torch.multiprocessing.spawn sets no variable, so those that are there are its parent's.
    if group is not None and _is_worker():
        return member_of_group(group)
    launcher = _core.launcher()
    if _is_worker() and _began_as_one_of_several():
        _refuse_child()
    if launcher == "torchrun":
        if _core.is_forked_from_rank():
            _refuse_child()
        if group is None or "TORCHELASTIC_RUN_ID" in os.environ:
            return _stores.member_of_torchrun(timeout)
        return member_of_group(group)
    if launcher == "none" and group is not None and group.size() > 1:
        return member_of_group(group)
    refuse_worker_of_mpi_rank()
    return None


def note_torch_world() -> None:
    """Marks the environment, so that programs which this rank starts do not take its rank."""
    os.environ.update(_core.claims_of_worker())


def note_mpi_world(meant_alone: bool) -> None:
    """The same under MPI. The library sets the variable too, but `os.environ` does not see that."""
    if job := os.environ.get("PMIX_NAMESPACE"):
        os.environ["SHARDEX_JOINED_JOB"] = job
    if not meant_alone and not _core.has_peers():
        _refuse_lone_member_of_torch_group()
    end_job_on_failing_exit()


def _refuse_lone_member_of_torch_group() -> None:
    group = default_torch_group()
    if group is not None and group.size() > 1:
        raise ValueError(
            f"this is rank {group.rank()} of {group.size()} in torch.distributed, but "
            "alone in MPI, where each process would overwrite the others' files; expected "
            "World(torch.distributed.group.WORLD). For one alone, use World(MPI.COMM_SELF)"
        )
