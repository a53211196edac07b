"""Processes that no launcher has started, and that meet through a store."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest

import shardex as sx

START = """
import os, signal, sys, time
from pathlib import Path
import numpy as np, shardex as sx
rank, size = map(int, sys.argv[1:])
whole = np.arange(601 * 500).reshape(601, 500)
def join(**options):
    sx.set_world(sx.World(rank=rank, size=size, store="store", **options))
    return sx.distribute(whole, size, "S0")
def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
def wait_for(*names):
    while not all(map(os.path.exists, names)):
        time.sleep(0.01)
"""
# Ranks with IPC namespaces of their own talk TCP, on loopback.
APART = ["unshare", "--map-root-user", "--ipc"]
MPIRUN = [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "--bind-to", "none", "-n", "2"]

Start = Callable[..., list[subprocess.Popen[str]]]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["memory", "tcp"])
def start(request: pytest.FixtureRequest) -> Iterator[Start]:
    before = APART if request.param == "tcp" else []
    if subprocess.run([*before, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("no namespace can be made here")
    started: list[subprocess.Popen[str]] = []

    def start_ranks(size: int, program: str) -> list[subprocess.Popen[str]]:
        command = [*before, sys.executable, "-c", f"{START}route = {request.param!r}\n{program}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        ranks = [subprocess.Popen([*command, str(at), str(size)], **pipes) for at in range(size)]
        started.extend(ranks)
        return ranks

    yield start_ranks
    for process in started:
        process.kill()
        process.communicate()


def outputs(ranks: list[subprocess.Popen[str]], quiet: bool = True) -> list[str]:
    results = [process.communicate(timeout=40) for process in ranks]
    assert [process.returncode for process in ranks] == [0] * len(ranks), results
    assert not quiet or [errors for _, errors in results] == [""] * len(ranks)
    return [output.strip() for output, _ in results]


def test_the_job_runs_and_leaves_the_process_as_it_was(start: Start) -> None:
    program = """
import ctypes
def state():
    libc = ctypes.CDLL(None)
    code = [ctypes.string_at(getattr(libc, name), 16) for name in ("mmap", "munmap", "brk")]
    action = (ctypes.c_void_p * 20)()
    handlers = [libc.sigaction(number, None, action) or action[0] for number in range(1, 32)]
    return code, handlers, os.popen("env").read()
def listening():
    files = Path("/proc/self/fd").iterdir()
    own = {os.path.realpath(path).rpartition("[")[2][:-1] for path in files}
    rows = [row.split() for name in ("tcp", "tcp6") for row in open(f"/proc/net/{name}")]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in own}
before = state()
for nodes in (None, 1):
    x = join(ranks_per_node=nodes)
    assert (x.reshard("S1")[whole % 3 == 0].numpy() == whole[whole % 3 == 0]).all()
if os.fork() == 0:
    assert "forked child" in error_of(x.numpy)
    sys.exit()
assert os.wait()[1] == 0 and (x.numpy() == whole).all()
assert state() == before and "libmpi" not in Path("/proc/self/maps").read_text()
assert listening() == ({"0100007F"} if route == "tcp" else set())
print(x.world.fabric)
"""
    assert outputs(start(3, program)) == ["UCX"] * 3
    assert outputs(start(2, program)) == ["UCX"] * 2  # The store now holds old addresses.


def test_errors_are_the_same_on_every_rank(start: Start) -> None:
    program = """
Path(f"up{rank}").touch()
wait_for("up0", "up1", "up2")
x = join(timeout=2)
print(error_of(lambda: x.__setitem__(sx.from_local([601 * (rank == 1)], size, "S0"), 0)))
print(error_of(lambda: x.__setitem__(rank // 2, 0)))
assert (x.numpy() == whole).all()
if rank == 1:
    wait_for("0", "2")
    sys.exit()
print(error_of(x.numpy))
Path(str(rank)).touch()
"""
    first, second, third = (output.splitlines() for output in outputs(start(3, program)))
    assert first == third
    assert first[:2] == second
    assert first[0].startswith("IndexError: [set] index 601")
    assert "rank 0 is in set" in first[1]
    assert "rank 2 is in set" in first[1]
    assert first[2].startswith("TimeoutError: [numpy] waited 2 s for rank 1;")


@pytest.mark.parametrize("nodes", [None, 1], ids=["shared buffers", "messages"])
def test_a_rank_that_is_killed_in_mid_transfer_is_named(start: Start, nodes: int | None) -> None:
    program = f"""
x = join(ranks_per_node={nodes}, staging_bytes=1 << 14)
print(flush=True)
while not (error := error_of(lambda: x.reshard("S1"))):
    pass
print(error)
assert "unusable since rank 2 is gone" in error_of(x.numpy)
"""
    ranks = start(4, program)
    for process in ranks:
        process.stdout.readline()
    time.sleep(0.1)
    ranks.pop(2).kill()  # It is not collected, and so stays in /proc.
    texts = outputs(ranks, quiet=False)
    assert {text.partition(": it has")[0] for text in texts} == {
        "RuntimeError: [reshard] rank 2 is gone"
    }


def test_a_death_is_noticed_while_another_rank_is_busy_and_nothing_is_written(start: Start) -> None:
    program = """
x = join()
sx.save("x.npy", x)
if rank == 3:
    os.kill(os.getpid(), signal.SIGKILL)
if rank == 2:
    wait_for("0", "1")
print(error_of(lambda: x.__setitem__(..., -1) if rank else sx.save("x.npy", x[1:])))
Path(str(rank)).touch()
assert (x.local == whole[x.box()]).all() and (np.load("x.npy") == whole).all()
"""
    assert all("rank 3 is gone" in text for text in outputs(start(4, program)[:3], quiet=False))


def test_a_rank_that_has_finished_may_leave_before_the_others(start: Start) -> None:
    program = """
x = join(ranks_per_node=1)
for _ in range(10):  # Each World ends while others may still be in its last call.
    y = sx.zeros(whole.shape, "1@2", "R", dtype=x.dtype)
    sx.Transfer((x, y)).run()
    assert rank != 2 or (y.local == whole).all()
    x = join(ranks_per_node=1)
"""
    outputs(start(3, program))


def test_any_object_with_set_and_get_will_do() -> None:
    class Store(dict[str, bytes]):
        set, get = dict.__setitem__, dict.__getitem__

    def job(store: Store) -> list[int]:
        world = sx.World(rank=sx.world().rank, size=2, store=store)
        return sx.arange(3, 2, "S0", world=world).numpy().tolist()

    assert sx.simulate(2, job, Store()) == [[0, 1, 2]] * 2


class Broken:
    def set(self, key: str, value: bytes) -> None:
        raise ConnectionError("the store is down")

    def get(self, key: str) -> str:
        return "text"


@pytest.mark.parametrize(
    ("arguments", "kind", "says"),
    [
        ({"rank": 0, "size": 2}, TypeError, "rank, size and store together"),
        ({"rank": 2, "size": 2, "store": "s"}, ValueError, "got rank 2 of 2"),
        ({"rank": 0, "size": 2, "store": {}}, TypeError, "got dict for the store"),
        ({"rank": 0, "size": 2, "store": "tcp://host:1"}, ValueError, "expected a folder"),
        ({"rank": 0, "size": 2, "store": "a/b"}, FileNotFoundError, "cannot make the store 'a/b'"),
        ({"rank": 0, "size": 2, "store": Broken()}, ConnectionError, "the store is down"),
        ({"rank": 1, "size": 2, "store": Broken()}, TypeError, "the store gave str"),
        ({"rank": 0, "size": 3, "store": "s", "timeout": 0.1}, TimeoutError, "for ranks 1-2;"),
    ],
)
def test_bad_arguments(arguments: dict, kind: type[Exception], says: str) -> None:
    with pytest.raises(kind, match=says):
        sx.World(**arguments)


def run(*command: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | variables
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=50, check=False
    )


def test_without_mpi_one_rank_runs_and_mpirun_is_refused() -> None:
    shutil.copytree(Path(sx.__file__).parent, "a/b/shardex", ignore=lambda *_: ["shardex_mpi.so"])
    save = [sys.executable, "-c", "import shardex as sx; sx.save('x.npy', sx.arange(4, 1, 'S0'))"]
    done = run(*MPIRUN, *save, PYTHONPATH="a/b")
    assert ("MPI cannot be loaded" in done.stderr, Path("x.npy").exists()) == (True, False)
    done = run(*save, PYTHONPATH="a/b", SLURM_STEP_NUM_TASKS="3")
    assert ("3 tasks were started" in done.stderr, Path("x.npy").exists()) == (True, False)
    assert run(*save, PYTHONPATH="a/b").returncode == 0
    assert np.load("x.npy").tolist() == [0, 1, 2, 3]


def test_the_mpi_that_the_launcher_names_is_loaded() -> None:
    show = "import shardex as sx; sx.world(); print(open('/proc/self/maps').read())"
    usual = re.search(r"/\S*/libmpi\.so\S*", run(sys.executable, "-c", show).stdout)[0]
    os.mkdir("lib")
    own = os.path.abspath(shutil.copy(usual, "lib/libmpi.so.40"))
    done = run(*MPIRUN, "env", f"OMPI_LIBDIR_LOC={Path(own).parent}", sys.executable, "-c", show)
    assert (done.returncode, own in done.stdout, usual in done.stdout) == (0, True, False)


def test_workers_with_only_the_variables_meet_in_a_folder(start: Start) -> None:
    program = """
os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), SHARDEX_STORE="store")
print(sx.from_local([rank], size, "S0").numpy(), "torch" in sys.modules)
"""
    assert outputs(start(2, program)) == ["[0 1] False"] * 2


@pytest.mark.parametrize("mpi_first", [True, False])
def test_it_lives_beside_the_ucx_of_open_mpi(mpi_first: bool) -> None:
    if "pml: ucx" not in run("ompi_info").stdout:
        pytest.skip("this Open MPI has no UCX")
    program = f"""
import os, sys
sys.argv[1:] = os.environ["OMPI_COMM_WORLD_RANK"], 2
if {mpi_first}: from mpi4py import MPI
{START}
x = join(ranks_per_node=1)
from mpi4py import MPI
assert (MPI.COMM_WORLD.allreduce(whole) == 2 * x.numpy()).all()
assert (sx.distribute(whole, 2, "S1", world=sx.World(ranks_per_node=1)).numpy() == whole).all()
"""
    on_ucx = {"OMPI_MCA_pml": "ucx", "UCX_TLS": "self,posix"}
    on_any = {f"OMPI_MCA_pml_ucx_{name}": "any" for name in ("tls", "devices")}
    done = run(*MPIRUN, sys.executable, "-c", program, **on_ucx, **on_any)
    assert done.returncode == 0, done.stderr
