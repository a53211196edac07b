#!/usr/bin/env python3
"""Prints what each GPU kernel loads and stores, and in what widths, from the machine code.

It needs cuobjdump and nvdisasm. It fails if a kernel that should move vectors does not, or if any
kernel spills to local memory.
"""

import argparse
import collections
import re
import subprocess
import sys
import tempfile
from pathlib import Path

VECTORISED = {
    "jobs_kernel",
    "transpose_kernel",
    "cast_kernel",
    "binary_kernel",
    "binary_flat_kernel",
}
BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


def output_of(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


def kernels_in(library, architecture):
    """The name, the registers and the instructions of each instance."""
    with tempfile.TemporaryDirectory() as folder:
        output_of("cuobjdump", "--extract-elf", f"{architecture}.cubin", library, cwd=folder)
        for cubin in Path(folder).iterdir():
            usage = output_of("cuobjdump", "--dump-resource-usage", cubin)
            registers = dict(re.findall(r"Function (\S+):\s+REG:(\d+)", usage))
            for section in output_of("nvdisasm", "--print-code", cubin).split(".section\t.text.")[
                1:
            ]:
                symbol = section.partition(",")[0]
                if name := re.match(r"_ZN7shardex.*?\d([a-z_]+_kernel)[IE]", symbol):
                    yield name[1], int(registers[symbol]), section


def widths(code, operation):
    found = re.findall(rf"\b{operation}((?:\.\w+)*) ", code)
    return {next((BYTES[part] for part in parts.split(".") if part in BYTES), 4) for parts in found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", default="build/ops/libshardex_ops.a", type=Path)
    parser.add_argument("--architecture", default="sm_90")
    options = parser.parse_args()
    instances = collections.defaultdict(list)
    for name, registers, code in kernels_in(options.library.resolve(), options.architecture):
        instances[name].append(
            (registers, widths(code, "LDG"), widths(code, "STG"), widths(code, "STL"))
        )

    faults = [f"{name} is missing" for name in VECTORISED - instances.keys()]
    print("| Kernel | Bytes in a load | Bytes in a store | Registers |\n|---|---|---|---|")
    for name, rows in sorted(instances.items()):
        registers, loads, stores, spills = zip(*rows, strict=True)
        cells = [", ".join(map(str, sorted(set().union(*sets)))) for sets in (loads, stores)]
        span = " to ".join(map(str, sorted({min(registers), max(registers)})))
        print(f"| `{name}` | {cells[0]} | {cells[1]} | {span} |")
        if any(spills):
            faults.append(f"{name} uses local memory")
        if name in VECTORISED and not all(16 in sizes for sizes in loads + stores):
            faults.append(f"an instance of {name} moves no vectors")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
