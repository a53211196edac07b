"""Two ranks on emulated GPUs."""

import numpy as np
import pytest

import shardex as sx


def test_numpy_gives_no_value_that_ranks_wrote_differently():
    gpu = sx.World(device="cuda")
    x = sx.zeros(4, 2, "S0", dtype=int, world=gpu)
    own = sx.arange((2, 4), 2, "S0", world=gpu).local
    x[None] = own  # Which has no wait.
    with pytest.raises(RuntimeError, match=r"^\[collect\].* earlier call.*: set of .*may be wrong"):
        x.numpy()
    common = sx.collect(sx.arange(4, 2, "S0", world=gpu))
    x[...] = common if gpu.rank == 0 else np.arange(4)
    assert x.numpy().tolist() == [0, 1, 2, 3]
