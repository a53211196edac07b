"""Run clang-tidy on the given C++ files, in parallel. Headers are checked where they are included.

A .cu file is checked as the host compiler builds it for the emulated GPU. A .cpp file that this
configuration leaves out, such as a stub, borrows the command of its nearest neighbour.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

Entry = dict[str, str]


def host_commands(build: Path) -> dict[Path, Entry]:
    """One command for each file that the host compiler builds."""
    commands: dict[Path, Entry] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if not re.search(r"(^|/)nvcc ", entry["command"]):
            commands.setdefault(Path(entry["file"]).resolve(), entry)
    return commands


def command_for(source: Path, commands: dict[Path, Entry]) -> Entry:
    if source in commands:
        return commands[source]
    neighbours = [path for path in commands if path.suffix == source.suffix]
    if not neighbours:
        sys.exit(f"{source}: the host compiler builds nothing like it; build the tests first")
    nearest = max(neighbours, key=lambda path: len(Path(os.path.commonpath([path, source])).parts))
    entry = commands[nearest]
    command = entry["command"].replace(entry["file"], str(source))
    return {"directory": entry["directory"], "command": command, "file": str(source)}


def passes(database: str, source: Path) -> bool:
    # The build reports the compiler's own warnings. Skipping unused templates saves a fifth.
    flags = ["--extra-arg=-w", "--extra-arg=-fdelayed-template-parsing"]
    command = ["clang-tidy-14", "--quiet", "-p", database, *flags, str(source)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()

    sources = [path.resolve() for path in options.files if path.suffix in (".cpp", ".cu")]
    commands = host_commands(options.build)
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(options.jobs) as pool:
        entries = [command_for(source, commands) for source in sources]
        Path(database, "compile_commands.json").write_text(json.dumps(entries))
        results = list(pool.map(partial(passes, database), sources))
    print(f"{sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
