"""Check that each of the given C++ files includes only from its own folder and those above it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FOLDERS = ["mesh", "ops", "proto", "dist", "launch", "python", "tests"]
# Headers from outside, and the first folder that may use them.
OUTSIDE = {"mpi.h": "dist", "nccl.h": "dist", "cuda": "ops", "google/": "proto", "CLI/": "launch"}
OUTSIDE |= {"grpc": "launch", "openssl/": "launch"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def owner(header: str) -> str | None:
    """The folder that a header belongs to, if it is tied to one."""
    if header.startswith("shardex/v1/"):
        return "proto"
    for folder in FOLDERS:
        if header.startswith(f"{folder}/") or Path(folder, "include", header).exists():
            return folder
    return next((folder for start, folder in OUTSIDE.items() if header.startswith(start)), None)


def faults(source: Path) -> Iterator[str]:
    folder = source.parts[0]
    if folder not in FOLDERS:
        yield f"{source}: {folder} is not among the folders of {Path(__file__).name}"
        return
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        header, used = match[1], owner(match[1])
        if ".." in Path(header).parts:
            yield f"{source}:{number}: include {header} by its path from the root"
        elif used and FOLDERS.index(used) > FOLDERS.index(folder):
            yield f"{source}:{number}: {folder} may not include {header}, which is for {used}"
        elif source.parts[1] == "include" and header.startswith(f"{used}/"):
            yield f"{source}:{number}: a public header may not include the private {header}"


if __name__ == "__main__":
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    sys.exit("\n".join(found) or None)
