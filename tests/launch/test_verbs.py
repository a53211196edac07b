"""get, set and info, and how the program starts its ranks."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from program import Done, assert_holds, mpirun, shardex

X = np.random.default_rng(0).standard_normal((301, 48), np.float32)
KEEP = X[1:, 0] > 0
MAIN_JOB = ["get", "x[1:, ::-2][m]", "x=x.npy:S0,S1", "m=m.npy", "--mesh", "2x2", "-o", "out.npy"]


@pytest.fixture(autouse=True)
def inputs(in_scratch_folder: None) -> None:
    np.save("x.npy", X)
    np.save("m.npy", KEEP)


def succeeded(done: Done) -> str:
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def assert_one_message(done: Done, status: int, cause: str) -> None:
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.startswith("shardex: ")
    assert done.stderr.count("\n") == 1, done.stderr
    assert cause in done.stderr
    assert sorted(os.listdir()) == ["m.npy", "x.npy"]


@pytest.mark.parametrize("before", [[], mpirun(5)], ids=["own ranks", "under mpirun"])
def test_main_job(before: list[str]) -> None:
    printed = succeeded(shardex(*MAIN_JOB, before=before))
    assert_holds("out.npy", X[1:, ::-2][KEEP])
    assert printed.count(f"float32[{KEEP.sum()}, 24]") == 1
    assert "on mesh 2x2" in printed
    assert "moved   0 bytes of data" in printed


def test_resharding_reports_the_bytes_that_must_move() -> None:
    job = ["get", "x[:300]", "x=x.npy: shard(1) ", "--mesh", "2", "--to", "S0", "--json"]
    reply = json.loads(succeeded(shardex(*job, "-o", "piece.{rank}.npy")))
    assert (reply["layout"], reply["mesh"], reply["shape"]) == ("S0", "2", ["300", "48"])
    assert int(reply["bytes_moved"]) == X[:300].nbytes // 2
    assert_holds("piece.1.npy", X[150:300])


def test_one_rank_needs_no_mpirun() -> None:
    job = ["get", "x[x > 2]", "x=x.npy", "-o", "out.npy"]
    assert "a local array" in succeeded(shardex(*job, env={"PATH": "/nowhere"}))
    assert_holds("out.npy", X[X > 2])


def test_set_may_replace_its_input() -> None:
    succeeded(shardex("set", "x[[0, 0, 300]] += 1.5", "x=x.npy:S0", "--mesh=3", "-o", "x.npy"))
    expected = X.copy()
    np.add.at(expected, [0, 0, 300], np.float32(1.5))
    assert_holds("x.npy", expected)


def test_paths_may_hold_colons_spaces_and_equals_signs() -> None:
    shutil.copy("x.npy", "at 12:30 lr=1.npy")
    shutil.copy("m.npy", "mask:R")
    job = ["get", "x[1:][m]", "x=at 12:30 lr=1.npy:S0", "m=mask:R", "--mesh", "1", "-o", "é:1.npy"]
    succeeded(shardex(*job))
    assert_holds("é:1.npy", X[1:][KEEP])


def test_info() -> None:
    lines = succeeded(shardex("info", "x.npy", "m.npy")).splitlines()
    assert lines == [
        "x.npy: float32[301, 48], 57792 bytes (56.4 KiB)",
        "m.npy: bool[300], 300 bytes",
    ]
    assert_one_message(shardex("info", "none.npy"), 1, "No such file")


@pytest.mark.parametrize("verb", [[], ["get"], ["set"], ["info"], ["run"]])
def test_help_has_examples(verb: list[str]) -> None:
    assert (".npy" if verb != ["run"] else '{"load"') in succeeded(shardex(*verb, "--help"))


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["x[301]", "x=x.npy:S0", "--mesh", "4"], 1, "301"),
        (["x", "x=none.npy:S0", "--mesh", "2"], 1, "'none.npy': No such file"),
        (["x[1", "x=x.npy:S0", "--mesh", "4"], 1, "column 4"),
        (["x", "x=x.npy:Z0", "--mesh", "4"], 1, "expected a placement"),
        (["x", "x=x.npy:S0"], 1, "--mesh"),
        (["x", "x=x.npy:S0", "--mesh", "100x100"], 1, "10000 ranks"),
        (["x", "x=x.npy", "--processes", "0"], 1, "0 ranks"),
        (["x", "x.npy"], 1, "NAME=FILE"),
        (["x", "x=x.npy", "x=m.npy"], 1, "twice"),
        (["x", "x=x.npy", "--dtype", "y=bfloat16"], 1, "no input"),
        (["x", "x=x.npy", "--device", "tpu"], 2, "--device"),
        (["x", "x=x.npy", "--frobnicate"], 2, "--frobnicate"),
    ],
)
def test_a_mistake_gets_one_line(arguments: list[str], status: int, cause: str) -> None:
    done = shardex("get", *arguments, "-o", "out.npy")
    assert_one_message(done, status, cause)
    assert status == 2 or done.stderr.startswith("shardex: [get] ")


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        ("gett x", 2, "got the verb 'gett'; expected one of get, set,"),
        ("checkpoint split a out", 2, "see shardex checkpoint split --help"),
        ("checkpoint split absent out --ranks 2 --rules auto", 1, "[split] "),
        ("info absent.npy", 1, "[info] "),
        ("explain y x=int8[2]", 1, "[explain] "),
    ],
)
def test_a_mistake_names_the_verb(arguments: str, status: int, says: str) -> None:
    assert_one_message(shardex(*arguments.split()), status, says)


def test_no_gpu() -> None:
    done = shardex(*MAIN_JOB, "--device", "CUDA", env={"CUDA_VISIBLE_DEVICES": ""})
    assert_one_message(done, 1, "GPU")


def test_mpirun_gets_the_status_and_one_message() -> None:
    done = shardex(*MAIN_JOB, before=mpirun(2))
    assert done.returncode == 1
    assert done.stderr.count("shardex: ") == 1
    assert "2x2" in done.stderr


def test_the_users_mpi_settings_are_kept() -> None:
    # Under the names of Open MPI 4 and of Open MPI 5.
    names = ["OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"]
    done = shardex(*MAIN_JOB, env=dict.fromkeys(names, "no_such_policy"))
    assert not Path("out.npy").exists()
    assert "no_such_policy" in done.stderr
    for folder, name in zip([".openmpi", ".prte"], names, strict=True):
        Path(folder).mkdir()
        Path(folder, "mca-params.conf").write_text(f"{name.split('_MCA_')[1]} = nor_this_one\n")
    assert "nor_this_one" in shardex(*MAIN_JOB, env={"HOME": os.getcwd()}).stderr
