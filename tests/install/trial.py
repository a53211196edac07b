"""What the trials of installation share. CXX, MPI_HOME and CMAKE_ARGS reach their builds."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
CONSUMER = ROOT / "tests/install/consumer"
BUILD = Path(os.environ.get("SHARDEX_BUILD", ROOT / "build"))
MPIRUN = [os.environ.get("SHARDEX_MPIRUN", "mpirun"), "--allow-run-as-root", "--oversubscribe"]
ON_4_RANKS = [*MPIRUN, "--bind-to", "none", "-n", "4"]
GET = ["get", "x[1:, ::-2][m]", "x=x.npy:S0,S1", "m=m.npy", "--mesh", "2x2", "-o", "out.npy"]


def run(*command: str | Path, cwd: Path | None = None, fails: bool = False) -> str:
    done = subprocess.run(
        command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    assert (done.returncode != 0) == fails, done.stdout
    return done.stdout


def configure(source: Path, build: Path, *options: str, fails: bool = False) -> str:
    more = shlex.split(os.environ.get("CMAKE_ARGS", ""))
    return run("cmake", "-G", "Ninja", "-S", source, "-B", build, *more, *options, fails=fails)


def install_and_move(build: Path, folder: Path) -> Path:
    run("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def assert_does_main_job(folder: Path, *command: str | Path) -> None:
    x = np.random.default_rng(0).standard_normal((101, 13), np.float32)
    m = x[1:, 0] > 0
    np.save(folder / "x.npy", x)
    np.save(folder / "m.npy", m)
    (folder / "out.npy").unlink(missing_ok=True)
    run(*command, cwd=folder)
    np.testing.assert_array_equal(np.load(folder / "out.npy"), x[1:, ::-2][m], strict=True)
