"""Checking files together must find all that checking them one by one would."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# b.cpp clashes with a.cpp in a way that tidy.py cannot foresee.
FILES = {
    "mesh/include/a.h": "#pragma once\n",
    "mesh/src/a.cpp": '#include "mesh/include/a.h"\nenum { same };\n',
    "mesh/src/b.cpp": "enum { same };\n",
    "mesh/src/c.cpp": "",
    "tests/a_test.cpp": "int main() {}\n",
    "tests/b_test.cpp": "int main() {}\n",
}


def tidy(root: Path, additions: dict[str, str]) -> subprocess.CompletedProcess[str]:
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + additions.get(name, ""))
    (root / ".ci").mkdir()
    shutil.copy(HERE / "tidy.py", root / ".ci")
    shutil.copy(HERE.parent / ".clang-tidy", root)
    entries = [{"file": name, "command": "c++ -I. -std=c++20"} for name in FILES]
    (root / "compile_commands.json").write_text(json.dumps(entries))
    command = [sys.executable, ".ci/tidy.py", "--build", ".", *FILES]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def test_a_clash_of_names_is_no_fault(tmp_path: Path) -> None:
    done = tidy(tmp_path, {})
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines() == [
        "Checking apart: mesh/src/b.cpp",
        "5 files in 2 units, of which 2 pass",
    ]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("line", "check"),
    [("int* planted = 0;\n", "modernize-use-nullptr"), ("nonsense;\n", "clang-diagnostic-error")],
)
def test_a_fault_in_any_file_fails(tmp_path: Path, name: str, line: str, check: str) -> None:
    done = tidy(tmp_path, {name: line})
    assert done.returncode == 1
    assert any(name in found and check in found for found in done.stdout.splitlines()), done.stdout
