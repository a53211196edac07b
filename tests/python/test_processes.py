"""Forks, threads, other launchers, and the programs that a script starts."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

MPIRUN = [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "--bind-to", "none", "-n"]
TORCHRUN = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "a"}
PROGRAM = os.environ["SHARDEX_PROGRAM"]

IN_CHILD = """
import os, signal, sys, threading, time
import numpy as np

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(20)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def refused(*calls):
    for call in calls:
        try:
            call()
        except RuntimeError as error:
            assert "forked child" in str(error), error
        else:
            raise AssertionError("not refused")
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def run(program: str, ranks: int = 0, **variables: str) -> subprocess.CompletedProcess[str]:
    Path("script.py").write_text(program)
    command = [*([*MPIRUN, str(ranks)] if ranks else []), sys.executable, "script.py"]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=50, check=False
    )


def succeeds(program: str, ranks: int = 0, **variables: str) -> None:
    done = run(program, ranks, **variables)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_forked_child_has_only_local_calls(ranks: int) -> None:
    succeeds(
        IN_CHILD
        + """
import shardex as sx
n = sx.world().size
x = sx.arange(1 << 20, n, "S0")  # Enough for the kernels to use their threads.
transfer = sx.Transfer((x[::-1], x))
apart = [sx.arange(4, n, "S0", world=sx.World())]

def child():
    refused(x.numpy, lambda: x[[0]], lambda: x.__setitem__(0, 1), lambda: x.reshard("bad"))
    refused(transfer.run, sx.World, lambda: sx.zeros(1, 1, "R"), lambda: sx.save("x.npy", x))
    assert (x[::-1].piece.copy().numpy() == x.local[::-1]).all()
    x.world.release_memory()
    apart.clear()

x.piece.copy()
in_child(child)
assert (x.numpy() == np.arange(1 << 20)).all() and apart[0].numpy().tolist() == [0, 1, 2, 3]

# Another thread of rank 0 is in the midst of a call at the time of the fork.
thread = threading.Thread(target=x.numpy)
if x.world.rank == 0:
    thread.start()
    time.sleep(0.2)
    in_child(child)
    open("forked", "w").close()
else:
    while not os.path.exists("forked"):
        time.sleep(0.01)
    thread.start()
thread.join()
assert x[5].item() == 5
""",
        ranks,
        OMP_NUM_THREADS="2",
        OMP_WAIT_POLICY="passive",
    )


@pytest.mark.parametrize("before", ["", "import shardex", "from mpi4py import MPI"])
def test_a_child_cannot_take_the_rank_before_its_parent(before: str) -> None:
    succeeds(
        f"{IN_CHILD}{before}\n"
        "in_child(lambda: refused(__import__('shardex').world))\n"
        "import shardex as sx\n"
        "assert sx.arange(2, 2, 'S0').numpy().tolist() == [0, 1]",
        ranks=2,
    )


@pytest.mark.parametrize("ranks", [0, 2])
@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"], ids=["ours", "mpi4py's"])
def test_a_forked_child_may_end_in_any_way(start: str, ranks: int) -> None:
    succeeds(
        f"{start}\n"
        """
import os, signal, sys, shardex as sx
x = sx.arange(4, sx.world().size, "S0")
for end, status in ("", 0), ("sys.exit(2)", 2), ("raise SystemExit(3)", 3), ("1 / 0", 1):
    if (child := os.fork()) == 0:
        signal.alarm(10)
        exec(end)
        break
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == status, end
    assert x.numpy().tolist() == [0, 1, 2, 3]
""",
        ranks,
    )


def test_a_child_that_is_forked_during_a_save_does_not_hold_up_the_next() -> None:
    succeeds(
        """
import os, threading, shardex as sx
x = sx.arange(1 << 21, 1, "S0")
read, write = os.pipe()
overlapped = False
while not overlapped:
    thread = threading.Thread(target=sx.save_checkpoint, args=("out", {"x": x}))
    thread.start()
    while thread.is_alive() and not os.path.exists("out/.shardex-partial"):
        pass
    if os.fork() == 0:
        os.close(write)
        os.read(read, 1)  # Until the parent ends.
        os._exit(0)
    overlapped = os.path.exists("out/.shardex-partial")
    thread.join()
sx.save_checkpoint("out", {"x": x[:3]})
assert sx.load_checkpoint("out", 1, {"*": "S0"})["x"].shape == (3,)
"""
    )


WORKERS = """
import multiprocessing, shardex as sx
def work():
    try:
        return sx.arange(2, 1, "S0").numpy().tolist()
    except RuntimeError as error:
        return str(error)
def answer(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(work)
if __name__ == "__main__":
"""


def test_a_spawned_worker_of_a_rank_is_refused() -> None:
    succeeds(WORKERS + "    assert 'is no rank' in answer('spawn') and sx.world().size == 2", 2)


def test_a_spawned_worker_does_not_repeat_the_script_as_a_job_of_its_own() -> None:
    done = run(
        """
import multiprocessing, numpy as np, shardex as sx
sx.save("x.npy", sx.from_local([sx.world().rank], sx.world().size, "S0"))
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=print)
    worker.start()
    worker.join()
    assert (worker.exitcode, np.load("x.npy").tolist()) == (1, [0, 1])
""",
        ranks=2,
    )
    assert (done.returncode, "imports the script again" in done.stderr) == (0, True), done.stderr


def test_workers_of_a_script_that_is_no_rank_have_their_own_worlds() -> None:
    succeeds(WORKERS + "    assert answer('fork') == work() == answer('spawn') == [0, 1]")


@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"], ids=["serialized", "multiple"])
def test_threads_with_a_world_each_may_begin_in_any_order(start: str) -> None:
    succeeds(
        f"{start}\n"
        """
import time, shardex as sx
from concurrent.futures import ThreadPoolExecutor
first, second = (sx.arange(4, 2, "S0", world=sx.World(timeout=10)) for _ in range(2))
def work(x, late_rank):
    time.sleep(0.2 * (x.world.rank == late_rank))
    return [x[::-1].numpy().tolist() for _ in range(50)]
with ThreadPoolExecutor() as pool:
    assert list(pool.map(work, (first, second), (0, 1))) == [[[3, 2, 1, 0]] * 50] * 2
    # Threads that share a World take turns, and make only one default World between them.
    assert list(pool.map(work, (first, first), (0, 1))) == [[[3, 2, 1, 0]] * 50] * 2
    assert len({id(world) for world in pool.map(lambda _: sx.world(), range(4))}) == 1
""",
        ranks=2,
    )


@pytest.mark.parametrize("ranks", [0, 2])
@pytest.mark.parametrize("start", ["", "from mpi4py import MPI"], ids=["ours", "mpi4py's"])
def test_a_script_with_a_tensor_can_start_the_program(start: str, ranks: int) -> None:
    succeeds(
        f"{start}\nprogram, mpirun = {PROGRAM!r}, {MPIRUN}\n"
        """
import os, subprocess, sys, numpy as np, shardex as sx
x = sx.arange(8, sx.world().size, "S0")
sx.save("x.npy", x)
get = [program, "get", "x[5:]", "x=x.npy:S0", "-o", "out.npy", "--mesh"]
script = "import shardex as sx; sx.save('out.npy', sx.arange(8, sx.world().size, 'S0')[5:])"
runs = [([*get, "2"], None), ([*get, "1"], dict(os.environ))]
runs.append(([sys.executable, "-c", script], None))
if sx.world().size == 1:
    runs.append(([*mpirun, "2", *get, "2"], None))
for command, variables in runs if sx.world().rank == 0 else ():
    subprocess.run(command, env=variables, check=True, timeout=30)
    assert np.load("out.npy").tolist() == [5, 6, 7]
    os.remove("out.npy")
assert x.numpy().tolist() == list(range(8))
""",
        ranks,
    )


SAVE = "import shardex as sx; sx.save('x.npy', sx.arange(4, sx.world().size, 'S0'))"


@pytest.mark.parametrize(
    ("ranks", "variables", "says"),
    [
        (0, TORCHRUN, "worker 1 of 2 under torchrun or a launcher like it, but MASTER_ADDR is ''"),
        (1, TORCHRUN, "worker 1 of 2 under torchrun"),
        (2, TORCHRUN, "it has 2 under mpirun, and 2 under torchrun"),
        (0, {"RANK": "0", "WORLD_SIZE": "8"}, "worker 0 of 8"),
        (0, {"WORLD_SIZE": "8"}, "cannot tell which ranks make up this job: RANK is ''"),
        (0, {"RANK": "8", "WORLD_SIZE": "8"}, "expected a rank below the size"),
        (0, {"PMI_RANK": "0", "PMI_SIZE": "3"}, "3 tasks were started through PMI"),
        (0, {"SLURM_STEP_NUM_TASKS": "3"}, "3 tasks were started through srun"),
    ],
)
def test_workers_that_cannot_be_joined_are_refused(ranks: int, variables: dict, says: str) -> None:
    done = run(SAVE, ranks, **variables)
    assert (done.returncode, says in done.stderr, Path("x.npy").exists()) == (1, True, False)


@pytest.mark.parametrize("variables", [TORCHRUN, {"SLURM_STEP_NUM_TASKS": "3"}])
def test_so_is_a_copy_of_their_communicator(variables: dict) -> None:
    start = "from mpi4py import MPI; import shardex as sx\n"
    done = run(start + "sx.set_world(sx.World(MPI.COMM_WORLD.Dup()))\n" + SAVE, **variables)
    assert ("[World]" in done.stderr, Path("x.npy").exists()) == (True, False)


@pytest.mark.parametrize("ranks", ["1", "2"])
def test_the_program_is_refused_under_torchrun(ranks: str) -> None:
    command = [PROGRAM, "doctor", "-n", ranks]
    done = subprocess.run(
        command, env=os.environ | TORCHRUN, capture_output=True, text=True, timeout=50, check=False
    )
    assert (done.returncode, done.stdout, "under torchrun" in done.stderr) == (1, "", True)


def test_what_is_safe_beside_those_variables_still_runs() -> None:
    succeeds(SAVE, **TORCHRUN | {"RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"})
    succeeds(SAVE, 2, RANK="0", WORLD_SIZE="2")
    alone = "from mpi4py import MPI; import shardex as sx; sx.set_world(sx.World(MPI.COMM_SELF))\n"
    succeeds(alone + SAVE, **TORCHRUN)
