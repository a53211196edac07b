"""Microseconds for small calls from Python, beside NumPy's. Run it alone or under mpirun."""

import timeit

import numpy as np

import shardex as sx

CALLS = ["x[1:]", "x[:, 1:]", "x[3, ::-2, None]", "x[:, ::2].copy()", "x[1:] = 0", "x[rows]"]

whole = np.zeros((8, 8, 8), np.float32)
sharded = sx.distribute(whole, sx.world().size, "S0")
for call in CALLS:
    ours, numpy = (
        min(timeit.repeat(call, globals={"x": x, "rows": np.array([1, 6])}, number=5000)) / 5e-3
        for x in (sharded, whole)
    )
    if sx.world().rank == 0:
        print(f"{call:20} {ours:6.2f} us, NumPy {numpy:5.2f} us")
