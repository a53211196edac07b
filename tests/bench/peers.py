"""Times one workload in some libraries, which take turns, and prints the times as JSON.

    mpirun -n 2 python -m mpi4py tests/bench/peers.py shift Shardex "By hand" DTensor Heat
    python tests/bench/peers.py shift NumPy JAX

A read ends in new memory, split over both ranks. A time is the slowest rank's median, in
milliseconds, or "wrong" if the result differs from NumPy's.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile

import numpy as np
from side_by_side import COMM, RANKS, milliseconds
from workloads import axis_of, data_of, listed, numpy_step

STORE = tempfile.TemporaryDirectory()  # Where the ranks of PyTorch meet.

# Each library takes a case, its array and its index. It gives the step, and a function that makes
# a NumPy array of the step's last result.


def step_of(case, x, index, value, place):
    """For libraries with NumPy's syntax. `place` gives a basic read its own, even shards."""
    if case["action"] != "read":
        return lambda: x.__setitem__(index, value) or x
    return (lambda: place(x[index])) if case["draw"] == "none" else lambda: x[index]


def value_of(case, x, index, convert):
    return convert(np.ones(x[index].shape, x.dtype)) if case["action"] == "write" else 1.0


def in_numpy(case, x, index):
    return numpy_step(case, x.copy(), index), np.asarray


def in_shardex(case, x, index):
    import shardex as sx

    value = value_of(case, x, index, lambda ones: sx.distribute(ones, RANKS, "R"))
    if case["draw"] != "none":
        index = sx.distribute(index, RANKS, "S0")
    x = sx.distribute(x, RANKS, case["layout"])
    return step_of(case, x, index, value, lambda y: y.reshard(case["to"])), sx.Tensor.numpy


def by_hand(case, x, index):
    import floor

    return floor.by_hand(case, x, index)


def in_dtensor(case, x, index):
    import torch
    from torch.distributed import tensor

    if not torch.distributed.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = COMM.bcast(STORE.name)
        torch.distributed.init_process_group(
            "gloo", f"file://{store}/store", rank=COMM.rank, world_size=RANKS
        )
    mesh = tensor.init_device_mesh("cpu", (RANKS,))

    def placed(layout):
        return [tensor.Replicate() if layout == "R" else tensor.Shard(axis_of(layout))]

    def spread(array, layout):
        return tensor.distribute_tensor(
            torch.tensor(array), mesh, placed(layout), src_data_rank=None
        )

    def place(y):
        return y.redistribute(mesh, placed(case["to"])).contiguous()

    value = value_of(case, x, index, lambda ones: spread(ones, "R"))
    x, index = spread(x, case["layout"]), index if case["draw"] == "none" else spread(index, "S0")
    step = step_of(case, x, index, value, place)
    if case["name"] == "reverse":
        step = lambda: place(x.flip(1))  # noqa: E731
    if case["action"] == "fill":
        step = lambda: x.masked_fill_(index, 1)  # noqa: E731
    return step, lambda y: y.full_tensor().numpy()


def in_heat(case, x, index):
    import heat

    def place(y):
        y = heat.resplit(y, axis_of(case["to"]))
        y.balance_()
        return y

    value = value_of(case, x, index, heat.array)
    x = heat.array(x, split=axis_of(case["layout"]))
    if case["draw"] != "none":
        index = heat.array(index, split=0)
    return step_of(case, x, index, value, place), lambda y: y.numpy()


def in_jax(case, x, index):
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
    import jax

    mesh = jax.sharding.Mesh(jax.devices("cpu"), "ranks")

    def placed(layout):
        axes = [] if layout == "R" else [None] * axis_of(layout) + ["ranks"]
        return jax.NamedSharding(mesh, jax.P(*axes))

    x, array = jax.device_put(x, placed(case["layout"])), None
    if case["draw"] != "none":
        array = jax.device_put(index, placed("S0"))
    if case["action"] == "read" and case["draw"] == "mask":  # Its shape depends on the data.
        return lambda: x[array].block_until_ready(), np.asarray
    if case["action"] == "read":
        read = jax.jit(lambda x, i: x[index if i is None else i], out_shardings=placed(case["to"]))
        return lambda: read(x, array).block_until_ready(), np.asarray
    write = jax.jit(
        lambda x, m: x.at[index].set(1) if m is None else jax.numpy.where(m, 1, x),
        out_shardings=x.sharding,
        donate_argnums=0,
    )

    def step():
        nonlocal x
        x = write(x, array).block_until_ready()
        return x

    return step, np.asarray


LIBRARIES = {
    "Shardex": in_shardex,
    "By hand": by_hand,
    "JAX": in_jax,
    "DTensor": in_dtensor,
    "Heat": in_heat,
    "NumPy": in_numpy,
}


def measure(case, names):
    x, index = data_of(case)
    expected = numpy_step(case, x.copy(), index)()
    found, steps = {}, {}
    for name in names:
        step, whole = LIBRARIES[name](case, x, index)
        # Slow steps need no warming, and vary little.
        steps[name] = step, whole, 3 if milliseconds(step) > 500 else 15, []
    for turn in range(15):
        for step, _, turns, times in steps.values():
            if turn < turns:
                times.append(milliseconds(step, case["steps"]))
    for name, (step, whole, turns, times) in steps.items():
        is_right = all(COMM.allgather(np.array_equal(whole(step()), expected)))
        found[name] = statistics.median(times[turns // 4 :]) if is_right else "wrong"
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("libraries", nargs="+", choices=LIBRARIES)
    parser.add_argument("--small", action="store_true", help="tiny data, to check the results")
    options = parser.parse_args()
    cases = {case["name"]: case for case in listed(*["--small"] * options.small)}
    with STORE:
        found = measure(cases[options.workload], options.libraries)
        if "DTensor" in options.libraries:
            sys.modules["torch"].distributed.destroy_process_group()
            COMM.Barrier()
    if COMM.rank == 0:
        print(json.dumps(found))
