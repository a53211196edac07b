"""What release 0.2 adds for NumPy's rules. For 4 ranks."""

import warnings

import ml_dtypes
import numpy as np

import shardex as sx

x = sx.arange((3, 2), 4, "S0", dtype="float8_e4m3fn")
assert x.dtype == ml_dtypes.float8_e4m3fn
x[0, 0], x[2, 1] = x[2, 1], x[0, 0]
turned = sx.local_map(np.transpose, x, out="S1").astype("float8_e5m2")
assert turned.numpy().tolist() == [[5, 2, 4], [1, 3, 0]]
assert list(range(sx.arange(3, 4, "S0")[2])) == [0, 1]

with warnings.catch_warnings(record=True) as heard:
    sx.full(3, 1e6, 4, "S0").astype(np.float16)
assert [warning.category for warning in heard] == [RuntimeWarning]
