"""What the hash of a local array costs. Run it under mpirun, with two ranks or more.

Each write is timed with a NumPy mask, and with the same memory as a replicated tensor, which is
the same work without the hash.
"""

import timeit

import numpy as np

import shardex as sx

ranks = sx.world().size
for size in (1 << 18, 1 << 26):
    x = sx.zeros(size, ranks, "S0", dtype=np.float32)
    mask = np.random.default_rng(0).random(size) < 0.5
    number = max(1, (1 << 22) // size)
    masks = [mask, sx.from_local(mask, ranks, "R")] * 15
    times = [timeit.timeit("x[m] = 1", globals={"x": x, "m": m}, number=number) for m in masks]
    local, tensor = (min(times[first::2]) / number * 1e6 for first in (0, 1))
    if sx.world().rank == 0:
        print(f"{size:9} bytes: {local:9.1f} us as an array, {tensor:9.1f} us as a tensor")
