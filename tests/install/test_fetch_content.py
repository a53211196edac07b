"""The last commit, fetched into another project and built there."""

import re
import shutil
from pathlib import Path

import pytest
from trial import (
    CONSUMER,
    GET,
    ON_4_RANKS,
    ROOT,
    assert_does_main_job,
    configure,
    install_and_move,
    run,
)

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")


def last_commit() -> list[str]:
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    return [f"-DSOURCE={ROOT.as_uri()}", f"-DTAG={commit}"]


def settings(build: Path) -> dict[str, str]:
    """What shapes the project's own build: CMake's variables, and the command for its file."""
    cache = (build / "CMakeCache.txt").read_text()
    found = dict(re.findall(r"^((?:CMAKE|BUILD)_\w+):(?!INTERNAL|STATIC)\w+=(.*)", cache, re.M))
    found["command"] = run("ninja", "-C", build, "-t", "commands", "own").splitlines()[0]
    return {name: value for name, value in found.items() if "CUDA" not in name}


def test_a_project_fetches_it(tmp_path: Path) -> None:
    source, build = tmp_path / "source", tmp_path / "build"
    shutil.copytree(CONSUMER, source)
    lists = source / "CMakeLists.txt"
    text = lists.read_text()
    own = "add_library(own main.cpp)\nset_target_properties(own PROPERTIES EXCLUDE_FROM_ALL ON)\n"
    lists.write_text(text[: text.index("if(SOURCE)")] + own)
    configure(source, build)
    before = settings(build)

    lists.write_text(text.replace("if(SOURCE)", "enable_testing()\nif(SOURCE)") + own)
    configure(source, build, *last_commit())
    assert settings(build) == before
    run("cmake", "--build", build)
    assert_does_main_job(tmp_path, *ON_4_RANKS, build / "consumer")

    assert "Total Tests: 0" in run("ctest", "--test-dir", build, "-N")
    assert not (build / "CPackConfig.cmake").exists()
    run("cmake", "--install", build, "--prefix", tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()

    configure(source, build, "-DSHARDEX_PROGRAM=ON", "-DSHARDEX_INSTALL=ON")
    run("cmake", "--build", build)
    prefix = install_and_move(build, tmp_path)
    assert_does_main_job(tmp_path, prefix / "bin/shardex", *GET)
    configure(CONSUMER, tmp_path / "found", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "found")
    assert_does_main_job(tmp_path, *ON_4_RANKS, tmp_path / "found/consumer")


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="there is no nvcc")
def test_a_project_enables_cuda_afterwards(tmp_path: Path) -> None:
    source, build = tmp_path / "source", tmp_path / "build"
    shutil.copytree(CONSUMER, source)
    (source / "own.cu").touch()
    with (source / "CMakeLists.txt").open("a") as lists:
        lists.write("enable_language(CUDA)\nadd_library(own own.cu)\n")
    configure(source, build, *last_commit())
    assert "sm_90" not in run("ninja", "-C", build, "-t", "commands", "own")
