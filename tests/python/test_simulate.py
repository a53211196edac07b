"""Ranks as threads of one process."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shardex as sx

WHOLE = np.arange(35.0).reshape(5, 7)


@pytest.mark.parametrize("ranks", [1, 3, 6])
def test_every_kind_of_call_gives_numpys_answer(ranks: int, tmp_path: Path) -> None:
    def job(ids: list[int], *, fill: float) -> list[np.ndarray]:
        x = sx.distribute(WHOLE, ranks, "S0")
        x[x > 30] = fill
        x.accumulate(ids, 1)
        y = sx.zeros(x.shape, ranks, "S1", dtype=x.dtype)
        sx.Transfer((x[::-1], y)).run()
        sx.save(tmp_path / "y.npy", y)
        sx.save_checkpoint(tmp_path / "set", {"x": x})
        loaded = sx.load_checkpoint(tmp_path / "set", ranks, {"*": "S1"})["x"]
        doubled = sx.local_map(lambda piece: 2 * piece, sx.load(tmp_path / "y.npy", ranks, "S0"))
        return [loaded[ids].numpy(), doubled.numpy(), np.array([x[1, 1].item(), sx.world().rank])]

    expected = np.where(WHOLE > 30, -1, WHOLE)
    np.add.at(expected, [4, 0, 4], 1)
    results = sx.simulate(ranks, job, [4, 0, 4], fill=-1)
    assert len(results) == ranks
    for rank, (rows, doubled, facts) in enumerate(results):
        assert np.array_equal(rows, expected[[4, 0, 4]])
        assert np.array_equal(doubled, 2 * expected[::-1])
        assert facts.tolist() == [8, rank]


def test_each_rank_has_its_own_default_world() -> None:
    def job() -> tuple[int, int, str]:
        chosen = sx.World(timeout=5)
        sx.set_world(chosen)
        assert sx.arange(4, 2, "S0").world == chosen
        assert sx.simulate(3, lambda: sx.world().size) == [3] * 3
        return sx.world().rank, sx.world().size, sx.world().fabric

    assert sx.simulate(2, job) == [(0, 2, "threads"), (1, 2, "threads")]
    assert "libmpi" not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("error", [KeyError("lost"), SystemExit(3), pytest.fail.Exception("no")])
def test_the_cause_is_raised_with_its_rank(error: BaseException) -> None:
    seen = []

    def job() -> None:
        x = sx.arange(8, 4, "S0")
        if sx.world().rank == 2:
            raise error
        try:
            x.numpy()
        except RuntimeError as other:
            seen.append(str(other))
            raise

    with pytest.raises(type(error)) as caught:
        sx.simulate(4, job)
    assert (caught.value, caught.value.__notes__) == (error, ["[simulate] raised on rank 2 of 4"])
    assert [text.split(":")[0] for text in seen] == ["[numpy] rank 2 is gone"] * 3


def test_differing_calls_are_shown() -> None:
    with pytest.raises(RuntimeError, match=r"rank 0 is in .*\[0\].* rank 1 is in") as caught:
        sx.simulate(2, lambda: sx.arange(8, 2, "S0").__setitem__(sx.world().rank, 0))
    assert caught.value.__notes__ == ["[simulate] raised on ranks 0, 1 of 2"]


def test_a_time_out_names_the_rank() -> None:
    told = threading.Event()

    def job() -> None:
        x = sx.arange(8, 2, "S0", world=sx.World(timeout=1.5))
        try:
            told.wait(30) if x.world.rank == 1 else x.numpy()
        finally:
            told.set()

    with pytest.raises(TimeoutError, match=r"waited 1\.5 s for rank 1;"):
        sx.simulate(2, job)


def test_a_returned_tensor_has_only_local_calls() -> None:
    _, second = sx.simulate(2, sx.arange, 4, 2, "S0")
    assert second[::-1].local.tolist() == [3, 2]
    with pytest.raises(RuntimeError, match="simulation has ended"):
        second.numpy()


def test_a_thread_of_a_rank_is_not_taken_for_a_job_of_one() -> None:
    with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="none of its ranks"):
        sx.simulate(2, lambda: pool.submit(sx.world).result())


def test_bad_arguments() -> None:
    for ranks in 0, -1, 257:
        with pytest.raises(ValueError, match=f"got {ranks} ranks; expected 1 to 256"):
            sx.simulate(ranks, sx.world)
    with pytest.raises(TypeError, match="got int; expected a function"):
        sx.simulate(sx.world, 4)


def test_an_interrupt_ends_the_ranks() -> None:
    program = """
import os, signal, shardex as sx
def job():
    try:
        x = sx.arange(8, 2, "S0")
        if x.world.rank == 0: os.kill(os.getpid(), signal.SIGINT)
        while True: x.numpy()
    except RuntimeError as error:
        told.append("was stopped" in str(error) or "is gone" in str(error))
told = []
try:
    sx.simulate(2, job)
finally:
    print(told, sx.simulate(2, lambda: sx.world().rank), flush=True)
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "[True, True] [0, 1]\n"), done.stderr
