"""Runs the shardex program as a user would."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

PROGRAM = os.environ.get("SHARDEX_PROGRAM", str(Path(__file__).parents[2] / "build/bin/shardex"))
TIMEOUT = 120
SANITIZED = "SHARDEX_TEST_SANITIZED" in os.environ

Json = dict[str, Any]
Done = subprocess.CompletedProcess[str]


def mpirun(ranks: int) -> list[str]:
    launcher = os.environ.get("SHARDEX_MPIRUN", "mpirun")
    return [launcher, *f"--allow-run-as-root --oversubscribe --bind-to none -n {ranks}".split()]


def bare_environment() -> dict[str, str]:
    """Without the settings of the test suite: the program has to find its own."""
    ours = ("OMPI_", "PRTE_")
    return {key: value for key, value in os.environ.items() if not key.startswith(ours)}


def shardex(
    *arguments: str, before: Sequence[str] = (), stdin: str = "", env: dict[str, str] | None = None
) -> Done:
    return subprocess.run(
        [*before, PROGRAM, *arguments],
        input=stdin,
        capture_output=True,
        text=True,
        env=bare_environment() | (env or {}),
        timeout=TIMEOUT,
        check=False,
    )


def replies_of(done: Done) -> list[Json]:
    return [json.loads(line) for line in done.stdout.splitlines()]


def run(requests: list[Json], before: Sequence[str] = ()) -> list[Json]:
    """One reply for each request, from one job."""
    Path("requests.jsonl").write_text("".join(json.dumps(request) + "\n" for request in requests))
    done = shardex("run", "requests.jsonl", "--keep-going", before=before)
    replies = replies_of(done)
    assert len(replies) == len(requests), done.stderr
    assert done.returncode == any("error" in reply for reply in replies), done.stderr
    return replies


def run_well(requests: list[Json], before: Sequence[str] = ()) -> list[Json]:
    replies = run(requests, before)
    assert [reply for reply in replies if "error" in reply] == []
    return replies


def load(name: str, layout: str = "", mesh: str = "2x2", path: str = "", **more: str) -> Json:
    placed = {"mesh": mesh, "layout": layout} if layout else {}
    return {"load": {"name": name, "path": path or f"{name}.npy", **placed, **more}}


def get(expr: str, name: str = "y", **more: str) -> Json:
    return {"get": {"name": name, "expr": expr, **more}}


def assign(target: str, value: str, accumulate: bool = False) -> Json:
    return {"set": {"target": target, "value": value, "accumulate": accumulate}}


def save(name: str, path: str) -> Json:
    return {"save": {"name": name, "path": path}}


def assert_holds(path: str, expected: np.ndarray) -> None:
    got, expected = np.load(path), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
    assert got.tobytes() == expected.tobytes(), path


def assert_names(reply: Json, *parts: str) -> None:
    message = reply.get("error", {}).get("message", "no error")
    assert all(part in message for part in parts), (message, parts)
