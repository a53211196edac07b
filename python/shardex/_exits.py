"""A rank that fails ends the job. Otherwise it would wait to finish MPI, while the others wait."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from types import TracebackType
from typing import Any, NoReturn

from shardex import _core

# Which process made the first World. A child that it forks is no rank, and ends alone.
_rank_process: int | None = None


def _is_forked() -> bool:
    return _rank_process not in (None, os.getpid())


def end_job_on_uncaught_exception() -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            previous(kind, error, trace)
        finally:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if not _is_forked():
                _core.end_job(1)

    sys.excepthook = hook


class _Exit(SystemExit):
    """Tells mpi4py its status once the interpreter asks for that, which means nobody caught it."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None and not _is_forked():
            importlib.import_module("mpi4py.run").set_abort_status(value)
        return value


def _exit(status: Any = None, /) -> NoReturn:
    """Exit the interpreter by raising SystemExit(status)."""
    raise _Exit() if status is None else _Exit(status)


def end_job_on_failing_exit() -> None:
    """For when mpi4py finishes MPI: it does so before any exit handler can see the status."""
    global _rank_process
    _rank_process = _rank_process or os.getpid()
    if "mpi4py.MPI" in sys.modules and getattr(sys.exit, "__self__", None) is sys:
        sys.exit = _exit
