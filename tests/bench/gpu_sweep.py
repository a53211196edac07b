#!/usr/bin/env python3
"""Times Shardex beside PyTorch on one GPU, and sets the ratios beside their targets.

Every result is first compared with PyTorch's, and a difference fails the run. A missed target does
not. A time is the best of five bursts of calls, each until the GPU is idle, divided by the calls in
it. "of copy" sets the bytes that a case must read and write against the faster side's plain copy.
"""

# ruff: noqa: E501

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import bfloat16, float32, int32, uint8

import shardex as sx

ALL = slice(None)
SHARE_OF_COPY = {"copy": 0.85, "rows": 0.85}
TIMES_AS_FAST = {"mask": 3.0}  # For the other kinds, 1.


@dataclass
class Case:
    ours: Callable
    theirs: Callable
    traffic: int
    # What a write changes: ours, and theirs.
    targets: tuple | None = None


def nbytes(*tensors):
    return sum(tensor.nbytes for tensor in tensors if torch.is_tensor(tensor))


class Maker:
    """Makes the operands, and the two sides of each case. Values are small, so sums are exact."""

    def __init__(self, on, small):
        self.on, self.shrink = on, 512 if small else 1
        self.device = "cuda" if on == "cuda" else "cpu"

    def n(self, length):
        return max(length // self.shrink, 2)

    def values(self, dtype, first, *rest):
        shape = (self.n(first), *rest)
        return torch.randint(4, shape, dtype=uint8, device=self.device).to(dtype)

    def any_of(self, length, *shape):
        return torch.randint(length, shape, device=self.device)

    def distinct(self, length, count):
        return torch.randperm(length, device=self.device)[:count].clone()

    def skewed(self, length, count):
        draws = np.random.default_rng(1).zipf(1.2, count)
        return torch.as_tensor((draws - 1) % length, device=self.device)

    def counting(self, length):
        return torch.arange(length, device=self.device)

    def mask(self, x, density, axes):
        return torch.rand(x.shape[:axes], device=self.device) < density

    def tensor(self, operand):
        if isinstance(operand, tuple):
            return tuple(self.tensor(item) for item in operand)
        if not torch.is_tensor(operand):
            return operand
        return (sx.distribute if self.on == "emulated" else sx.from_local)(operand, 1, "R")

    def as_torch(self, x):
        piece = x.piece
        return torch.from_dlpack(piece if self.on == "cuda" else piece.__dlpack__(dl_device=(1, 0)))

    def view(self, x, ours, theirs=None, read=1):
        """A copy of a view, which reads `read` bytes for each that it keeps."""
        tensor = self.tensor(x)
        copied = theirs or (lambda t: ours(t).clone(memory_format=torch.contiguous_format))
        return Case(lambda: ours(tensor).copy(), lambda: copied(x), (1 + read) * nbytes(copied(x)))

    def permuted(self, x, *axes):
        return self.view(x, lambda t: t.transpose(axes), lambda t: t.permute(axes).contiguous())

    def computed(self, x, ours, theirs):
        tensor = self.tensor(x)
        return Case(lambda: ours(tensor), lambda: theirs(x), nbytes(x, theirs(x)))

    def read(self, x, *index, theirs=None):
        tensor, items = self.tensor(x), self.tensor(index)
        call = theirs or (lambda: x[index])
        return Case(lambda: tensor[items], call, 2 * nbytes(call()) + nbytes(*index))

    def taken(self, x, count, axis=0):
        ids = self.any_of(x.shape[axis], count)
        return self.read(x, *[ALL] * axis, ids, theirs=lambda: x.index_select(axis, ids))

    def masked(self, x, density, axes=1):
        return self.read(x, self.mask(x, density, axes))

    def write(self, x, *index, method=None, value=None):
        """`method` is PyTorch's best for it, which takes the index and the value."""
        if value is None:
            value = torch.randint(4, x[index].shape, device=self.device).to(x.dtype)
        tensor, items, given = self.tensor(x.clone()), self.tensor(index), self.tensor(value)
        adds = method == "index_add_"
        ours = tensor.accumulate if adds else tensor.__setitem__
        if method is None:
            theirs, arguments = x.__setitem__, (index, value)
        else:
            theirs = getattr(x, method)
            arguments = (*[0] * method.startswith("index"), *index, value)
        traffic = (2 + adds) * nbytes(x[index]) + nbytes(*index)
        return Case(lambda: ours(items, given), lambda: theirs(*arguments), traffic, (tensor, x))

    def stored(self, x, count):
        return self.write(x, self.distinct(len(x), self.n(count)), method="index_copy_")

    def added(self, x, ids):
        return self.write(x, ids, method="index_add_")

    def filled(self, x):
        return self.write(x, self.mask(x, 0.5, 1), method="masked_fill_", value=1)


def cases(m):
    """The kind, the name, and a function that makes the case."""
    n, values = m.n, m.values
    mi = 1 << 20

    def along_rows():
        x = values(float32, 16384, 4096)
        ids = m.any_of(4096, len(x), 512)
        return m.read(x, m.counting(len(x))[:, None], ids, theirs=lambda: x.gather(1, ids))

    def padding(use):
        x = values(bfloat16, 16, n(4096), 2048)
        return use(x, m.mask(x, 0.7, 2))

    def mask_write():
        x = values(float32, 64 * mi)
        return m.write(x, m.mask(x, 0.5, 1), method="masked_scatter_")

    # fmt: off
    return [
        ("copy", "whole", lambda: m.view(values(float32, 64 * mi), lambda x: x[:])),
        ("copy", "drop first token", lambda: m.view(values(bfloat16, 16, n(4096), 2048), lambda x: x[:, 1:])),
        ("copy", "odd offset, 2 B", lambda: m.view(values(bfloat16, 65536, 2048), lambda x: x[:, 1:])),
        ("copy", "odd offset, 1 B", lambda: m.view(values(uint8, 65536, 4096), lambda x: x[:, 3:])),
        ("copy", "odd row length", lambda: m.view(values(bfloat16, 4096, 50304), lambda x: x[:, :50257])),
        ("copy", "half of each head", lambda: m.view(values(bfloat16, 2 * mi, 128), lambda x: x[:, 64:])),
        ("copy", "step 2", lambda: m.view(values(bfloat16, 2 * mi, 128), lambda x: x[:, ::2], read=2)),
        ("copy", "flip", lambda: m.view(values(bfloat16, 65536, 2048), lambda x: x[:, ::-1], lambda x: x.flip(1))),
        ("copy", "heads before tokens", lambda: m.permuted(values(bfloat16, 8, n(4096), 32, 128), 0, 2, 1, 3)),
        ("copy", "transpose, 2 B", lambda: m.permuted(values(bfloat16, 8192, 16384), 1, 0)),
        ("copy", "transpose, 1 B", lambda: m.permuted(values(uint8, 16384, 16384), 1, 0)),
        ("copy", "NCHW to NHWC", lambda: m.permuted(values(uint8, 256, 3, 512, 512), 0, 2, 3, 1)),
        ("copy", "write at odd offset", lambda: m.write(values(bfloat16, 65536, 2048), ALL, slice(1, None))),
        ("element", "cast", lambda: m.computed(values(float32, 64 * mi), lambda x: x.astype(bfloat16), lambda x: x.bfloat16())),
        ("element", "comparison", lambda: m.computed(values(bfloat16, 128 * mi), lambda x: x > 1, lambda x: x > 1)),
        ("rows", "rows of 8 KiB", lambda: m.taken(values(bfloat16, 128256, 4096), n(32768))),
        ("rows", "rows of 256 B", lambda: m.taken(values(float32, 4 * mi, 64), n(mi))),
        ("rows", "rows of 100 B", lambda: m.taken(values(bfloat16, 4 * mi, 50), n(2 * mi))),
        ("rows", "KV pages", lambda: m.read(values(bfloat16, 2, n(16384), 16, 8, 128), ALL, m.distinct(n(16384), n(4096)))),
        ("gather", "elements", lambda: m.taken(values(float32, 64 * mi), n(16 * mi))),
        ("gather", "columns", lambda: m.taken(values(bfloat16, 8192, 16384), 8192, axis=1)),
        ("gather", "along each row", along_rows),
        ("scatter", "store rows", lambda: m.stored(values(bfloat16, 65536, 4096), 32768)),
        ("scatter", "store elements", lambda: m.stored(values(float32, 64 * mi), 16 * mi)),
        ("scatter", "add, uniform", lambda: m.added(values(float32, mi // 4, 256), m.any_of(n(mi // 4), n(mi // 4)))),
        ("scatter", "add, Zipf", lambda: m.added(values(float32, mi // 4, 256), m.skewed(n(mi // 4), n(mi // 4)))),
        ("scatter", "add, 8 experts", lambda: m.added(values(bfloat16, 4096, 7168), m.distinct(n(32768), n(32768)) % n(4096))),
        ("scatter", "histogram", lambda: m.added(torch.zeros(256, dtype=int32, device=m.device), m.any_of(256, n(4 * mi)))),
        ("mask", "read 1%", lambda: m.masked(values(float32, 64 * mi), 0.01)),
        ("mask", "read 50%", lambda: m.masked(values(float32, 64 * mi), 0.5)),
        ("mask", "read 50%, 2 B", lambda: m.masked(values(bfloat16, 128 * mi), 0.5)),
        ("mask", "unpad", lambda: padding(m.read)),
        ("mask", "pad", lambda: padding(m.write)),
        ("mask", "write", mask_write),
        ("mask", "fill", lambda: m.filled(values(float32, 64 * mi))),
        ("small", "last token", lambda: m.view(values(bfloat16, 32, 128, 4096), lambda x: x[:, -1])),
        ("small", "window write", lambda: m.write(values(bfloat16, 32, 128, 1024), ALL, 5)),
        ("small", "embedding", lambda: m.taken(values(bfloat16, 32000, 4096), 32)),
        ("small", "labels", lambda: m.read(values(float32, 512, 32000), m.counting(n(512)), m.any_of(32000, n(512)))),
        ("small", "KV slots", lambda: m.write(values(bfloat16, 4096, 16, 8, 128), m.distinct(n(4096), n(32)), m.any_of(16, n(32)))),
        ("small", "add rows", lambda: m.added(values(float32, 4096, 1024), m.any_of(n(4096), 256))),
        ("small", "mask", lambda: m.masked(values(float32, 4096), 0.5)),
        ("small", "mask fill", lambda: m.filled(values(float32, 4096))),
    ]
    # fmt: on


def seconds_of(call, idle, bursts):
    def burst(calls):
        idle()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        idle()
        return (time.perf_counter() - start) / calls

    first = burst(1)
    calls = min(math.ceil(0.01 / first), 200)
    return min([burst(calls) for _ in range(bursts)], default=first)


def waits(call):
    """Whether the call outlasts some 20 ms of work that was queued before it."""
    torch.cuda.synchronize()
    torch.cuda._sleep(40_000_000)
    earlier = torch.cuda.Event()
    earlier.record()
    call()
    return earlier.query()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases with one of these in their name")
    parser.add_argument(
        "--on",
        choices=["cuda", "emulated", "cpu"],
        default="cuda",
        help="the last two only test the sweep, with PyTorch on the CPU",
    )
    parser.add_argument("--small", action="store_true", help="a 500th of the data, timed once")
    parser.add_argument("--same-stream", action="store_true", help="a World on PyTorch's stream")
    options = parser.parse_args()
    real = options.on == "cuda"
    stream = torch.cuda.current_stream().cuda_stream if real and options.same_stream else None
    world = sx.World(device="cpu" if options.on == "cpu" else "cuda", stream=stream)
    sx.set_world(world)
    torch.manual_seed(1)
    maker = Maker(options.on, options.small)
    idle = torch.cuda.synchronize if real else world.synchronize

    print(f"{'':29}{'Shardex us':>11}{'PyTorch us':>11}{'as fast':>9}{'of copy':>9}  waits")
    bandwidth, speedups, misses, faults = None, [], 0, 0
    for kind, name, make in cases(maker):
        title = f"{kind}: {name}"
        if name != "whole" and options.words and not any(word in title for word in options.words):
            continue
        try:
            case = make()
            results = case.ours(), case.theirs()
            got, expected = case.targets or results
            if not torch.equal(maker.as_torch(got), expected):
                raise ValueError("the result differs from PyTorch's")
            sides = {"Shardex": case.ours, "PyTorch": case.theirs}
            ours, theirs = (
                seconds_of(call, idle, 0 if options.small else 5) for call in sides.values()
            )
            notes = [side for side, call in sides.items() if real and waits(call)]
            bandwidth = bandwidth or case.traffic / min(ours, theirs)
            speedup, share = theirs / ours, case.traffic / ours / bandwidth
        except Exception as error:
            faults += 1
            print(f"{title:29}FAILED: {error!r:.300}", flush=True)
            continue
        speedups.append(speedup)
        missed = [f"{TIMES_AS_FAST.get(kind, 1):g}x"] * (speedup < TIMES_AS_FAST.get(kind, 1))
        missed += [f"{SHARE_OF_COPY.get(kind, 0):.0%}"] * (share < SHARE_OF_COPY.get(kind, 0))
        if missed and real and not options.small:
            misses += 1
            notes.append(f"(misses {' and '.join(missed)})")
        print(
            f"{title:29}{1e6 * ours:11.1f}{1e6 * theirs:11.1f}{speedup:9.2f}{share:9.0%} ",
            *notes,
            flush=True,
        )
        del case, results, got, expected, sides
        world.release_memory()
    summary = f"{len(speedups)} right, {faults} failed"
    if speedups and real and not options.small:
        mean = statistics.geometric_mean(speedups)
        summary += f"; {mean:.2f}x PyTorch in geometric mean, {misses} miss; copy {bandwidth / 1e12:.2f} TB/s"
    print(summary)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
