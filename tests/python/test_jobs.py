"""Whole programs: how MPI starts and ends, and that a failing rank ends the job."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SHARE_MPI = {
    "mpi4py first": "from mpi4py import MPI; import shardex as sx; x = sx.arange(4, 2, 'S0')",
    "shardex first": "import shardex as sx; x = sx.arange(4, 2, 'S0'); from mpi4py import MPI",
}


def run(program: str, ranks: int | None = None) -> subprocess.CompletedProcess[str]:
    mpirun = [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "--bind-to", "none", "-n"]
    command = [*([*mpirun, str(ranks)] if ranks else []), sys.executable, "-c", program]
    # Shorter than the ranks' own time-out, so that only a job which ends at once passes.
    return subprocess.run(command, capture_output=True, text=True, timeout=40, check=False)


def test_importing_starts_nothing() -> None:
    done = run(
        "import sys, mpi4py; mpi4py.rc.initialize = False\n"
        "import shardex as sx\n"
        "from mpi4py import MPI\n"
        "sx.explain('x[1:]', x='int8[S]:S0', mesh=sx.Mesh(4), to=sx.Shard(0))\n"
        "print(MPI.Is_initialized(), {'torch', 'grpc', 'ml_dtypes'} & set(sys.modules))\n"
        "x = sx.arange(3, 1, 'S0')\n"
        "print(MPI.Is_initialized())\n"
        "MPI.Finalize()\n"
        "print(x[1:].local)\n"
        "x.numpy()"
    )
    assert done.stdout == "False set()\nTrue\n[1 2]\n"
    assert done.returncode == 1
    assert "RuntimeError: [numpy] MPI has been finalized" in done.stderr


@pytest.mark.parametrize("first", [True, False], ids=["protoc first", "shardex first"])
def test_another_protobuf_shares_no_state(first: bool, monkeypatch: pytest.MonkeyPatch) -> None:
    """Sharing it corrupts the heap, which only sometimes crashes. So the loader is asked."""
    monkeypatch.setenv("LD_DEBUG", "bindings")
    modules = ["grpc_tools.protoc", "shardex"]
    done = run(f"import {', '.join(modules if first else reversed(modules))}")
    bindings = re.findall(r"binding file (\S+) .* to (\S+) .*`(.*protobuf.*)'", done.stderr)
    assert (done.returncode, bool(bindings)) == (0, True)
    shared = {name for a, b, name in bindings if ("grpc_tools" in a) != ("grpc_tools" in b)}
    assert {name for name in shared if "null_symbol" not in name} == set()  # That is a constant.


@pytest.mark.parametrize("start", SHARE_MPI.values(), ids=SHARE_MPI)
def test_mpi_is_shared_in_either_order(start: str) -> None:
    done = run(
        f"{start}\n"
        "import sys\n"
        "try: sys.exit(2)\n"
        "except SystemExit as caught: assert caught.code == 2\n"
        "total = MPI.COMM_WORLD.allreduce(x.local.sum())\n"
        "if sx.world().rank == 1: print(total, x.shape)\n"
        "sys.exit(0)",
        ranks=2,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "6 (4,)\n", "")


@pytest.mark.parametrize("failure", ["sys.exit(3)", "raise KeyError('lost')"])
def test_a_forked_child_fails_alone(failure: str) -> None:
    done = run(
        "import os, sys, shardex as sx\n"
        "x = sx.arange(4, 2, 'S0')\n"
        f"if os.fork() == 0: {failure}\n"
        "assert os.wait()[1] != 0\n"
        "assert list(x.numpy()) == [0, 1, 2, 3]",
        ranks=2,
    )
    assert done.returncode == 0, done.stderr


def test_all_ranks_learn_that_one_passed_no_tensor(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    done = run(
        "import shardex as sx\n"
        "x = sx.arange(4, 2, 'S0')\n"
        "y = x.local if sx.world().rank == 1 else x\n"
        "calls = sx.nonzero, sx.collect, lambda y: sx.save('y', y), lambda y: sx.Transfer((y, y))\n"
        "for call in calls:\n"
        "    try: call(y)\n"
        "    except TypeError as error: sx.world().rank or print(error)\n"
        "x.numpy()",
        ranks=2,
    )
    assert (done.returncode, done.stdout.count("shardex.Tensor (on rank 1)\n")) == (0, 4)


@pytest.mark.parametrize(
    ("order", "failure", "status"),
    [
        ("mpi4py first", "raise KeyError('lost')", 1),
        ("mpi4py first", "import sys; sys.exit(3)", 3),
        ("shardex first", "raise KeyError('lost')", 1),
        ("shardex first", "raise SystemExit(3)", 3),
    ],
)
def test_one_failing_rank_ends_the_job(order: str, failure: str, status: int) -> None:
    done = run(
        f"{SHARE_MPI[order]}\n"
        f"if sx.world().rank == 1: print('before', end=''); {failure}\n"
        "x.numpy()\n"
        "print('after')",
        ranks=2,
    )
    assert (done.returncode, done.stdout) == (status, "before")
    assert ("KeyError: 'lost'" in done.stderr) == (status == 1)
