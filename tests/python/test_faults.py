"""A save spares old files and private data, and MPI's limits on threads are kept."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

SAVES = """
import resource, signal
from pathlib import Path
import shardex as sx

def save(path, size):
    x = sx.arange(size, 2, "S0")
    if "." in path:
        sx.save(path, x)
    else:
        sx.save_checkpoint(path, {"x": x})

def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
"""
PATHS = ["x.npy", "x.safetensors", "x.{rank}.npy", "folder"]
ON_A_SMALL_DISK = 'mount -t tmpfs -o size=256k tmpfs "$PWD" && cd "$PWD" && exec "$@"'


def run(program: str, folder: Path, *before: str) -> subprocess.CompletedProcess[str]:
    mpirun = [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "--bind-to", "none", "-n", "2"]
    command = [*before, *mpirun, sys.executable, "-c", SAVES + program]
    return subprocess.run(
        command, cwd=folder, capture_output=True, text=True, timeout=50, check=False
    )


def test_a_rank_that_is_killed_in_a_save_spares_the_old_files(tmp_path: Path) -> None:
    def visible() -> dict[Path, bytes]:
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        return {path: path.read_bytes() for path in files if "/.shardex-" not in str(path)}

    assert run(f"for path in {PATHS}: save(path, 10)", tmp_path).returncode == 0
    before = visible()
    for path in PATHS:
        # The kernel ends rank 1 in the midst of its writes, with no chance to clean up.
        done = run(
            "if sx.world().rank == 1:\n"
            "    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
            "    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
            "    limit_files(1 << 16)\n"
            f"save({path!r}, 1 << 16)",
            tmp_path,
        )
        assert done.returncode == 128 + signal.SIGXFSZ, done.stderr
        assert visible() == before
    assert any(tmp_path.rglob(".shardex-*"))  # It had begun to write.


def test_ranks_that_are_stopped_in_a_save_leave_no_temporary_file(tmp_path: Path) -> None:
    for path in PATHS:
        # Rank 1 is stopped in the midst of its writes, and rank 0 a moment later, as by mpirun.
        done = run(
            "import ctypes, os\n"
            "from mpi4py.MPI import COMM_WORLD as ranks\n"
            "first = ranks.bcast(os.getpid())\n"
            "@ctypes.CFUNCTYPE(None, ctypes.c_int)\n"
            "def stop(_):\n"
            "    os.posix_spawnp('sh', ['sh', '-c', f'sleep 0.05; kill {first}'], os.environ)\n"
            "    signal.raise_signal(signal.SIGTERM)\n"
            "if sx.world().rank == 1:\n"
            "    ctypes.CDLL(None).signal(signal.SIGXFSZ, stop)\n"
            "    limit_files(1 << 16)\n"
            f"save({path!r}, 1 << 16)",
            tmp_path,
        )
        assert done.returncode == 128 + signal.SIGTERM, done.stderr
        assert list(tmp_path.iterdir()) == []


def test_a_full_disk_fails_on_all_ranks_and_spares_the_old_files(tmp_path: Path) -> None:
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh"]
    try:
        subprocess.run([*private, "true"], cwd=tmp_path, capture_output=True, check=True)
        limit, reason = "", "No space left on device"
    except (OSError, subprocess.CalledProcessError):
        private, limit, reason = [], "limit_files(1 << 17)\n", "File too large"
    done = run(
        "from mpi4py.MPI import COMM_WORLD as ranks\n"
        "def listing():\n"
        "    ranks.Barrier()\n"
        "    found = {p: p.is_file() and p.read_bytes() for p in Path().rglob('*')}\n"
        "    ranks.Barrier()\n"
        "    return found\n"
        f"for path in {PATHS}: save(path, 10)\n"
        f"before = listing()\n{limit}"
        f"for path in {[*PATHS, 'new.npy', 'new/folder']}:\n"
        "    try:\n"
        "        save(path, 1 << 16)\n"
        "    except OSError as error:\n"
        "        texts = set(ranks.allgather(str(error)))\n"
        "        assert len(texts) == 1 and listing() == before, (texts, listing().keys())\n"
        "        if ranks.rank == 0: print(error)\n"
        "save('x.npy', 12)\n"
        "assert sx.load('x.npy', 2, 'R').shape == (12,)",
        tmp_path,
        *private,
    )
    assert done.returncode == 0, done.stderr
    assert [reason in line for line in done.stdout.splitlines()] == [True] * 6


def test_another_thread_is_refused_where_mpi_does_not_allow_it(tmp_path: Path) -> None:
    done = run(
        "import mpi4py; mpi4py.rc.thread_level = 'funneled'\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from mpi4py import MPI\n"
        "x = sx.arange(3, 2, 'S0')\n"
        "error = ThreadPoolExecutor().submit(x.numpy).exception()\n"
        "assert '[numpy] got a call from a thread that did not start MPI' in str(error), error\n"
        "assert x.numpy().tolist() == [0, 1, 2]",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "load",
    [
        "sx.load('in/x.npy', 2, 'S0')",
        "sx.load('in/x.{rank}.npy', '1@1', 'S0')",
        "sx.load_checkpoint('in/folder', 2, {})['x']",
    ],
)
def test_a_save_is_as_private_as_what_the_process_has_loaded(tmp_path: Path, load: str) -> None:
    (tmp_path / "in").mkdir()
    done = run(
        "import os\n"
        "os.umask(0o022)\n"
        "for path in ['in/x.npy', 'in/folder']: save(path, 10)\n"
        "sx.save('in/x.{rank}.npy', sx.arange(10, '1@1', 'S0'))\n"
        f"sx.save('open.npy', {load})\n"
        "os.chmod('in', 0o700)\n"
        f"x = sx.distribute({load}.numpy() + 1, 2, 'S0')\n"
        f"for path in {PATHS[:3]}: sx.save(path, x)\n"
        "sx.save_checkpoint('folder', {'x': x})",
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    outputs = [*tmp_path.glob("x.*"), *tmp_path.glob("folder/*")]
    assert [path.stat().st_mode & 0o777 for path in outputs] == [0o600] * 7
    assert (tmp_path / "open.npy").stat().st_mode & 0o777 == 0o644
