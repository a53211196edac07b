"""Run clang-tidy on the given C++ files, in parallel. Headers are checked where they are included.

Most of clang-tidy's time goes into headers from outside, so many files are checked together, as
one translation unit with the options of them all. Files that do not compile so are taken apart.

A .cu file is checked as the host compiler builds it for the emulated GPU. A .cpp file that this
configuration leaves out, such as a stub, borrows the command of its nearest neighbour.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_FILES = 30  # In one unit: more would leave cores idle, and make a retry dear.
MEANINGFUL = ("-D", "-U", "-I", "-isystem", "-f", "-m", "-std")

ANONYMOUS = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.M | re.S)
FILE_LOCAL = re.compile(r"^static .*", re.M)
# performance-unnecessary-value-param searches the whole unit for each parameter that it dislikes,
# in other people's headers too. CLI11 has hundreds, and so have CUDA's small floats, which nccl.h
# includes but does not need: their include guards are set.
SLOW = re.compile(r"^#include <CLI/", re.M)
UNREAD = ("-D__CUDA_FP16_H__", "-D__CUDA_BF16_H__", "-D__CUDA_FP8_H__")
TEST_CASE = re.compile(r"^TEST\w*\((.*?)\)", re.M)
# The name that an unindented line declares.
DECLARED = re.compile(
    r"^(?!namespace|template|static_assert)[\w\[].*?[ &*](?!__)(\w+)(?: final| [={:]|[({;])", re.M
)
ERROR = re.compile(r"^(?:(.+?):\d+:\d+: )?error: .*\[clang-diagnostic-error\]$", re.M)
PLACE = re.compile(r"^(?:(.+?):\d+:\d+: )?error: ", re.M)


@dataclass(frozen=True)
class Source:
    path: Path
    options: tuple[str, ...]  # Those that change what the code means.
    family: tuple[bool, ...]  # Files of one family read much the same headers.
    names: frozenset[str]
    private_names: frozenset[str]
    group: str  # The unity file that the build compiles it in, if any. Names agree within one.
    alone: bool
    slow: bool

    def suits(self, other: "Source") -> bool:
        """A guess at whether the two compile as one unit. A wrong guess costs only time."""
        clash = self.private_names & other.names or other.private_names & self.names
        if self.group and self.group == other.group:
            clash = frozenset()
        apart = self.alone or self.slow or other.alone or other.slow
        return self.family == other.family and not (apart or clash)


def host_commands(build: Path) -> dict[Path, str]:
    """One command for each file that the host compiler builds."""
    commands: dict[Path, str] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if not re.search(r"(^|/)nvcc ", entry["command"]):
            path = Path(entry["file"])
            is_unity = path.parent.name == "Unity" and path.exists()
            for name in re.findall(r'#include "(.+)"', path.read_text()) if is_unity else [path]:
                commands.setdefault(Path(name).resolve(), entry["command"])
    return commands


def command_for(path: Path, commands: dict[Path, str]) -> str:
    if path in commands:
        return commands[path]
    neighbours = [other for other in commands if other.suffix == path.suffix]
    if not neighbours:
        sys.exit(f"{path}: the host compiler builds nothing like it; build the tests first")
    return commands[max(neighbours, key=lambda other: len(os.path.commonpath([other, path])))]


def read_source(path: Path, commands: dict[Path, str]) -> Source:
    # Forced includes are left out: clang cannot read GCC's precompiled headers.
    words = shlex.split(command_for(path, commands).replace(" -isystem ", " -isystem"))
    options = tuple(word for word in words if word.startswith(MEANINGFUL))
    text = path.read_text()
    private = DECLARED.findall("\n".join(ANONYMOUS.findall(text) + FILE_LOCAL.findall(text)))
    private += TEST_CASE.findall(text)
    is_stub = path not in commands or path.name.startswith("no_")
    return Source(
        path,
        options=options,
        family=(path.is_relative_to(ROOT / "tests"), any("/stand_in/" in word for word in options)),
        names=frozenset(DECLARED.findall(text) + private),
        private_names=frozenset(private),
        group=words[-1] if path in commands and "/Unity/" in words[-1] else "",
        # A stub defines what its twin does, and macros must not reach from one file into another.
        alone=is_stub or bool(re.search(r"^\s*#\s*(define|if)", text, re.M)),
        slow=bool(SLOW.search(text)),
    )


def units_of(sources: Iterable[Source]) -> list[list[Source]]:
    units: list[list[Source]] = []
    for source in sources:
        for unit in units:
            if len(unit) < MOST_FILES and all(source.suits(other) for other in unit):
                unit.append(source)
                break
        else:
            units.append([source])
    return sorted(units, key=lambda unit: (unit[0].slow, len(unit)), reverse=True)


def run_tidy(unit: list[Source]) -> subprocess.CompletedProcess[str]:
    ours = [path.name for path in ROOT.iterdir() if not path.name.startswith((".", "build"))]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as file:
        for number, source in enumerate(unit):
            file.write(f'#define main main_{number}\n#include "{source.path}"\n#undef main\n')
        file.flush()
        command = [
            *("clang-tidy-14", "--quiet", f"--config-file={ROOT}/.clang-tidy", file.name),
            f"--header-filter=/({'|'.join(map(re.escape, ours))})/",
            # The build reports the compiler's warnings. Skipping unused templates saves a fifth.
            *("--", "-w", "-ferror-limit=0", "-fdelayed-template-parsing", *UNREAD),
            *dict.fromkeys(option for source in unit for option in source.options),
        ]
        return subprocess.run(command, capture_output=True, text=True, check=False)


def passes(unit: list[Source]) -> bool:
    done = run_tidy(unit)
    if done.returncode == 0:
        return True
    broken = ERROR.findall(done.stdout)
    if len(unit) == 1 or (done.stdout and not broken) or "file not found" in done.stdout:
        print(done.stdout or f"{unit[0].path}: {done.stderr}", end="", flush=True)
        return False
    apart = [source for source in unit if str(source.path) in broken]
    rest = [source for source in unit if source not in apart]
    if not apart or not rest:
        apart, rest = unit[: len(unit) // 2], unit[len(unit) // 2 :]
    elif set(PLACE.findall(done.stdout)) <= {str(source.path) for source in apart}:
        # All was well up to the first broken file, so those before it are done with.
        rest = rest[unit.index(apart[0]) :]
    print("Checking apart:", *(source.path.relative_to(ROOT) for source in apart), flush=True)
    results = [passes(part) for part in (apart, rest) if part]
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    paths = sorted({path.resolve() for path in options.files if path.suffix in (".cpp", ".cu")})
    if outside := [path for path in paths if not path.is_relative_to(ROOT)]:
        sys.exit(f"{outside[0]}: expected a file under {ROOT}")
    commands = host_commands(options.build)
    units = units_of(read_source(path, commands) for path in paths)
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(passes, units))
    print(f"{len(paths)} files in {len(units)} units, of which {sum(results)} pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
