#!/usr/bin/env python3
"""Times the reference workloads on one rank and in PyTorch, and sets the ratios beside the targets.

Bandwidth counts the bytes of a result, against the faster of the two plain copies.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time

import numpy as np
from compare import index_of

try:
    import torch
except ImportError:
    torch = None

# The targets on a GPU: a share of the copy bandwidth, and how many times as fast as PyTorch.
BANDWIDTH = dict.fromkeys(["shift", "qkv", "reverse", "unpad", "embedding"], 0.85)
SPEEDUP = {"mask": 3.0}


def result_bytes(case):
    """Of a read. The program draws a mask of its own, with the same density."""
    shape, size = case["shape"], np.dtype(case["dtype"]).itemsize
    if case["draw"] == "mask":
        return math.prod(shape) * case["density"] * size
    return np.broadcast_to(False, shape)[index_of(case, np.random.default_rng(0))].size * size


def torch_read(x, index):
    """The call that a user of PyTorch would choose, with its result in new memory."""
    last = index[-1]
    if torch.is_tensor(last):
        if last.dtype != torch.bool:
            return lambda: x.index_select(len(index) - 1, last)
        return (lambda: torch.masked_select(x, last)) if last.shape == x.shape else lambda: x[index]
    flips = [axis for axis, item in enumerate(index) if item == slice(None, None, -1)]
    if flips:  # PyTorch has no negative steps.
        rest = tuple(slice(None) if axis in flips else item for axis, item in enumerate(index))
        return lambda: x[rest].flip(flips)
    return lambda: x[index].clone(memory_format=torch.contiguous_format)


def torch_step(case, device):
    x = torch.rand(case["shape"], device=device).to(getattr(torch, case["dtype"]))
    index = tuple(
        torch.from_numpy(item).to(device) if isinstance(item, np.ndarray) else item
        for item in index_of(case, np.random.default_rng(0))
    )
    if case["action"] == "read":
        return torch_read(x, index)
    if case["action"] == "fill" and case["draw"] == "mask":
        return lambda: x.masked_fill_(*index, 1)
    value = {"fill": 1, "write": torch.ones_like(x[index])}[case["action"]]
    return lambda: x.__setitem__(index, value)


def torch_microseconds(case, device):
    """As the program takes its own: the median of nine, until the device is idle."""
    step, times = torch_step(case, device), []
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    for _ in range(11):
        wait()
        start = time.perf_counter()
        for _ in range(case["steps"]):
            step()
        wait()
        times.append((time.perf_counter() - start) / case["steps"])
    return 1e6 * statistics.median(times[2:])


def output_of(command):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}the benchmark failed with status {done.returncode}")
    return done.stdout.splitlines()


def print_ratios(cases, ours, theirs, judge):
    copy = next(case for case in cases if case["name"] == "copy")
    bandwidth = result_bytes(copy) / min(ours["copy"], theirs.get("copy", math.inf))
    titles = ["Shardex us", "PyTorch us", "as fast", "of copy"]
    print(f"{'':<18}", *(f"{title:>10}" for title in titles))
    for case in cases:
        name, cells, missed = case["name"], ["-"] * 3, []
        if name in theirs:
            speedup, target = theirs[name] / ours[name], SPEEDUP.get(name, 1.0)
            cells[:2] = f"{theirs[name]:.1f}", f"{speedup:.2f}x"
            if speedup < target:
                missed.append(f"{target:g}x")
        if name in BANDWIDTH:
            share = result_bytes(case) / ours[name] / bandwidth
            cells[2] = f"{share:.0%}"
            if share < BANDWIDTH[name]:
                missed.append(f"{BANDWIDTH[name]:.0%}")
        verdict = [f" misses {' and '.join(missed)}"] if missed and judge else []
        print(f"{name:<18} {ours[name]:10.1f}", *(f"{cell:>10}" for cell in cells), *verdict)
    print(f"A copy reads and writes {2 * bandwidth / 1e3:.1f} GB/s in all.")
    if not theirs:
        print("PyTorch did not run.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="on the GPU")
    parser.add_argument("--small", action="store_true", help="a thousandth of the data")
    parser.add_argument("--no-torch", action="store_true", help="only the share of the bandwidth")
    parser.add_argument(
        "command", nargs="*", default=["build/bin/shardex_bench"], help="what starts the benchmark"
    )
    options = parser.parse_args()
    command = options.command + ["--cuda"] * options.cuda + ["--small"] * options.small
    cases = [json.loads(line) for line in output_of([*command, "--list"])]
    lines = [line.split() for line in output_of(command) if line.endswith(" us")]
    ours = {name: float(microseconds) for name, microseconds, _ in lines}
    theirs = {}
    if torch and not options.no_torch and (torch.cuda.is_available() or not options.cuda):
        device = "cuda" if options.cuda else "cpu"
        theirs = {case["name"]: torch_microseconds(case, device) for case in cases}
    print_ratios(cases, ours, theirs, judge=options.cuda and not options.small)


if __name__ == "__main__":
    main()
