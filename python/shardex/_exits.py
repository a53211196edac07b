"""A rank that fails ends the job. Otherwise it would wait to finish MPI, while the others wait."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import importlib
import io
import os
import sys
from types import TracebackType
from typing import Any, NoReturn

from shardex import _core


def end_job_on_uncaught_exception() -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            previous(kind, error, trace)
        finally:
            if _core.has_peers():
                _print_what_is_held_back()
                _core.end_job(1)

    sys.excepthook = hook


def _print_what_is_held_back() -> None:
    # PyTorch's hook calls ours with a buffer for standard error, which it prints when ours returns.
    if isinstance(sys.stderr, io.StringIO):
        with contextlib.suppress(Exception):
            print(sys.stderr.getvalue(), end="", file=sys.__stderr__)
    for stream in (sys.stdout, sys.stderr, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


class _Exit(SystemExit):
    """Tells mpi4py its status once the interpreter asks for that, which means nobody caught it."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None and _core.has_peers():
            importlib.import_module("mpi4py.run").set_abort_status(value)
        return value


def _exit(status: Any = None, /) -> NoReturn:
    """Exit the interpreter by raising SystemExit(status)."""
    raise _Exit() if status is None else _Exit(status)


def end_job_on_failing_exit() -> None:
    """For when mpi4py finishes MPI: it does so before any exit handler can see the status."""
    if "mpi4py.MPI" in sys.modules and getattr(sys.exit, "__self__", None) is sys:
        sys.exit = _exit


def spare_mpi_in_forked_children() -> None:
    """At a child's exit mpi4py would finish MPI through the connections of the parent, and hang."""

    def in_child() -> None:
        mpi: Any = sys.modules.get("mpi4py.MPI")
        if mpi is not None and mpi.Is_initialized():
            atexit.register(_forget_mpi, mpi.__file__)

    os.register_at_fork(after_in_child=in_child)


def _forget_mpi(extension: str) -> None:
    # Neither mpi4py nor MPI has a call for this. In Open MPI, state 0 is "not initialised".
    with contextlib.suppress(ValueError):  # Another MPI.
        ctypes.c_int32.in_dll(ctypes.CDLL(extension), "ompi_mpi_state").value = 0
