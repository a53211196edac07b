"""`pip install .` into a new environment."""

import sys
from pathlib import Path

from trial import BUILD, GET, ON_4_RANKS, ROOT, assert_does_main_job, run

JOB = """
import numpy as np, shardex as sx
x = sx.load("x.npy", sx.Mesh("2x2"), "S0,S1")
sx.save("out.npy", x[1:, ::-2][np.load("m.npy")])
"""


def test_pip_installs_the_package_and_the_program(tmp_path: Path) -> None:
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", ROOT)
    assert_does_main_job(tmp_path, *ON_4_RANKS, programs / "python", "-c", JOB)
    assert_does_main_job(tmp_path, programs / "shardex", *GET)
    assert (programs / "shardex-grpc").exists() == (BUILD / "bin/shardex-grpc").exists()
    assert list((tmp_path / "venv").rglob("libshardex*")) == []
