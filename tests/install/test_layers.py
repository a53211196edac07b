"""A wrong link or include fails the build, shown on a small project of the same shape."""

from pathlib import Path

import pytest
from trial import ROOT, configure, run

FILES = {
    "CMakeLists.txt": f"""cmake_minimum_required(VERSION 3.25)
project(small NONE)
include("{ROOT}/cmake/layers.cmake")
add_subdirectory(ops)
add_subdirectory(dist)
""",
    "cmake/parts.cmake": """shardex_part(ops/src SHARES early.h)
shardex_part(dist/src/low SHARES shared.h)
shardex_part(dist/src/high FOLDERS first second SHARES top.h FIRST zlib.h)
""",
    "dist/src/low/shared.h": '#include "dist/src/low/own.h"\n#include "ops/src/early.h"\n',
    "dist/src/low/own.h": "struct Shared {};\n",
    "dist/src/high/first/a.h": '#include <zlib.h>\n#include "dist/src/low/shared.h"\n',
    "dist/src/high/second/b.h": '#include "dist/src/high/first/a.h"\n',
    "dist/src/high/top.h": '#include "dist/src/high/second/b.h"\n',
    "ops/CMakeLists.txt": "add_library(early INTERFACE src/early.h)\n",
    "ops/include/shardex/early.h": "#include <vector>\n",
    "ops/src/early.h": '#include "shardex/early.h"  // [; \n#include <cuda_runtime.h>\n',
    "dist/CMakeLists.txt": """add_library(late INTERFACE include/shardex/late.h)
add_library(small::late ALIAS late)
target_link_libraries(late INTERFACE early)
""",
    "dist/include/shardex/late.h": '#include <mpi.h>\n#include "shardex/early.h"\n',
}


@pytest.fixture
def root(tmp_path: Path) -> Path:
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    configure(tmp_path, tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("ops/src/early.h", '#include "shardex/late.h"', "ops may not use shardex/late.h"),
        ("ops/src/early.h", "  # include <mpi.h>", "mpi.h, which is for dist"),
        ("ops/src/new.cu", '#include "dist/src/any.h"', "ops may not use dist/src/any.h"),
        ("ops/src/early.h", '#include "../../dist/src/any.h"', "by its path from the root"),
        ("dist/include/shardex/late.h", '#include "ops/src/early.h"', "the private ops/src"),
        ("dist/src/high/top.h", '#include "dist/src/low/own.h"', "dist/src/low does not share"),
        ("launch/examples/a.cpp", '#include "dist/src/low/own.h"', "dist/src/low does not share"),
        ("dist/src/low/own.h", '#include "dist/src/high/top.h"', "is in a later part"),
        ("dist/src/low/own.h", "#include <zlib.h>", "is for dist/src/high and later parts"),
        ("dist/src/high/first/a.h", '#include "dist/src/high/second/b.h"', "comes later in"),
        ("dist/src/high/second/b.h", '#include "dist/src/high/top.h"', "comes later in"),
        ("dist/src/high/top.h", '#include "first/a.h"', "by its path from the root"),
        ("dist/src/high/top.h", "struct Shared {};", "top.h defines Shared too"),
        ("dist/src/new/a.cpp", "", "dist/src/new is not among the parts"),
        ("dist/src/loose.cpp", "", "dist/src is not among the parts"),
        ("cmake/parts.cmake", "shardex_part(launch/src SHARES gone.h)", "got gone.h for launch"),
        ("ops/CMakeLists.txt", "target_link_libraries(early INTERFACE small::late)", "for dist"),
        ("CMakeLists.txt", "target_link_libraries(early INTERFACE $<LINK_ONLY:late>)", "use late"),
        ("CMakeLists.txt", "target_link_libraries(early INTERFACE MPI::MPI_CXX)", "use MPI::"),
    ],
)
def test_a_wrong_use_fails_each_build(root: Path, name: str, line: str, message: str) -> None:
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(FILES.get(name, "") + line + "\n")
    for _ in range(2):
        assert message in run("cmake", "--build", root / "build", "--target", "early", fails=True)
