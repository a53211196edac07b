"""Ranks as threads of one process."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from shardex import _core, _world
from shardex._errors import rename_error
from shardex._layouts import as_integer

_SECONDS_TO_STOP = 2

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def simulate(
    ranks: int,
    function: Callable[_Parameters, _Result],
    /,
    *args: _Parameters.args,
    **kwargs: _Parameters.kwargs,
) -> list[_Result]:
    """Call `function(*args, **kwargs)` on `ranks` threads, and return the results in rank order.

    In those threads, `world()` and `World()` are all of them. The call itself is local, and no
    launcher and no MPI are involved. If a rank raises, those that wait for it fail at once, and the
    first exception is raised here with a note of its rank.
    """
    if not callable(function):
        raise TypeError(f"[simulate] got {type(function).__name__}; expected a function")
    try:
        ranks = as_integer(ranks, bits=32)
        simulation = _core.Simulation(ranks)
    except Exception as error:
        rename_error(error, "simulate")
        raise
    results: dict[int, _Result] = {}
    errors: dict[int, BaseException] = {}  # In the order of their raising.

    def be(rank: int, done: threading.Event) -> None:
        def work() -> None:
            try:
                with _world.own_defaults():
                    results[rank] = function(*args, **kwargs)
            except BaseException as error:  # Such as pytest's, which are no Exception.
                errors[rank] = error

        simulation.run_rank(rank, work)
        done.set()

    # An interrupted `Thread.join` takes its thread for ended, so each has an event instead.
    started: list[threading.Event] = []
    try:
        for rank in range(ranks):
            started.append(threading.Event())
            arguments = rank, started[rank]
            threading.Thread(target=be, args=arguments, name=f"rank {rank}", daemon=True).start()
        for done in started:
            done.wait()
    except BaseException:
        # The ranks must leave the library before the interpreter can end. One that is busy with
        # its own code is left to fail at its next call.
        simulation.stop()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for done in started:
            done.wait(deadline - time.monotonic())
        raise
    if not errors:
        return [results[rank] for rank in range(ranks)]
    first = next(iter(errors.values()))
    alike = [str(rank) for rank in sorted(errors) if repr(errors[rank]) == repr(first)]
    first.add_note(
        f"[simulate] raised on rank{'s' * (len(alike) > 1)} {', '.join(alike)} of {ranks}"
    )
    raise first
