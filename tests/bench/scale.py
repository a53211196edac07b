"""Time and memory at the reference sizes and at ten times those. Run it on 2 ranks, with 12 GiB.

"Extra" is the most that a rank held beyond its inputs and its result.
"""

import re
import statistics
import time
from pathlib import Path

import numpy as np

import shardex as sx

world = sx.world()
mesh = sx.Mesh(str(world.size))


def mebibytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def largest(value):
    return sx.from_local(np.array([value]), mesh, "Pmax").item()


def sliced(shape, layout, index, to):
    x = sx.arange(shape, mesh, layout, dtype="int32")
    starts = np.arange(0, x.size, shape[-1]).reshape(*shape[:-1], 1)[index]

    def is_right(y):
        *rows, columns = y.box()
        return np.array_equal(y.local[..., -1:], starts[tuple(rows)] + columns.stop - 1)

    return (lambda: x[index].reshard(to)), is_right


def masked(shape):
    x = sx.arange(shape, mesh, "S0", dtype="int32")
    keep = np.random.default_rng(world.rank).integers(0, 2, x.local.shape, bool)
    mask = sx.from_local(keep, mesh, "S0")
    last = x.local[-1][keep[-1]]
    return (lambda: x[mask]), lambda y: np.array_equal(y.local[-len(last) :], last)


def embedding(rows):
    x = sx.arange((rows, 256), mesh, "S0", dtype="int32")
    own = np.random.default_rng(world.rank).integers(0, rows, rows // 2 // world.size)
    ids = sx.from_local(own, mesh, "S0")
    return (lambda: x[ids]), lambda y: np.array_equal(y.local[:, 1], own * 256 + 1)


WORKLOADS = {
    "shift": lambda n: sliced((8 * n, 4096, 2048), "S1", np.s_[:, 2:], "S1"),
    "reverse": lambda n: sliced((8 * n, 4096, 2048), "S1", np.s_[:, ::-1], "S1"),
    "transpose_shards": lambda n: sliced((8192 * n, 8192), "S0", np.s_[...], "S1"),
    "mask": lambda n: masked((8 * n, 4096, 2048)),
    "embedding": lambda n: embedding(262144 * n),
}


def measure(step, is_right):
    world.release_memory()
    before = mebibytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    times = []
    for _ in range(5):
        result = None
        largest(0.0)
        start = time.perf_counter()
        result = step()
        times.append(largest(time.perf_counter() - start))
    extra = largest(mebibytes("VmHWM") - before - result.local.nbytes / 2**20)
    if largest(not is_right(result)):
        raise SystemExit("the result is wrong")
    return 1e3 * statistics.median(times[1:]), extra


for name, make in WORKLOADS.items():
    (ms, extra), (ms_10, extra_10) = measure(*make(1)), measure(*make(10))
    if world.rank == 0:
        print(
            f"{name:18} {ms:6.1f} ms, {extra:5.1f} MiB extra; ten times: {ms_10:6.1f} ms "
            f"({ms_10 / ms:.1f}x), {extra_10:5.1f} MiB extra",
            flush=True,
        )
