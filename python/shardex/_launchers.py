"""What only Python knows of how this process was started. The library checks the rest."""

from __future__ import annotations

import os
import sys


def _is_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    # A spawned one learns of its parent only after it has imported the script.
    is_starting = getattr(multiprocessing.current_process(), "_inheriting", False)
    return is_starting or multiprocessing.parent_process() is not None


def refuse_worker_of_rank() -> None:
    """A worker that multiprocessing spawns has its parent's variables, and would take its rank."""
    if _is_worker() and ("PMIX_RANK" in os.environ or "PMI_RANK" in os.environ):
        raise RuntimeError(
            "[world] got a collective call in a spawned or forked child, such as a DataLoader "
            "worker, which is no rank; expected it in the rank itself. A spawned child imports "
            'the script again, so keep such calls under `if __name__ == "__main__":`'
        )


def refuse_lone_member_of_torch_group() -> None:
    """For a job of one rank. `torch.multiprocessing.spawn` sets no variable to go by."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        raise ValueError(
            f"[world] this is rank {dist.get_rank()} of {dist.get_world_size()} in "
            "torch.distributed, but alone in MPI, where each process would overwrite the others' "
            "files; expected a job that mpirun started. For one alone, use World(MPI.COMM_SELF)"
        )


def note_rank_taken() -> None:
    """The library's `claim_rank`, for programs that are started with a copy of `os.environ`."""
    if job := os.environ.get("PMIX_NAMESPACE"):
        os.environ["SHARDEX_JOINED_JOB"] = job
