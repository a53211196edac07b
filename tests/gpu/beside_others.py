"""Shardex beside PyTorch and CuPy on real GPUs, on any number of ranks, with default settings.

Usage: mpirun -n 2 python beside_others.py [cuda|cpu]

On the CPU the same steps run without streams, which tests this script and little else.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import SkipTest

import numpy as np
import torch
from checks import run_checks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import shardex as sx
import shardex.torch

ON_GPU = sys.argv[1:] != ["cpu"]
world = sx.World(device=torch.device("cuda" if ON_GPU else "cpu"))
sx.set_world(world)
RANK, RANKS = world.rank, world.size
torch.set_default_device(world.device)
streams = torch.get_device_module(world.device)
streams.set_device(world.device)
torch.manual_seed(3)
SIZE = 1 << 20 if ON_GPU else 1 << 12


def hold_up():
    """Some 50 ms of work on the current stream, for whatever is not ordered to overtake."""
    if ON_GPU:
        torch.cuda._sleep(100_000_000)


def hold_up_shardex():
    if ON_GPU:
        with torch.cuda.stream(torch.cuda.ExternalStream(world.stream)):
            hold_up()


def sharded(whole, axis=0):
    return sx.from_local(whole.chunk(RANKS, axis)[RANK].clone(), RANKS, f"S{axis}")


def in_torch(x):
    return torch.from_dlpack(x.piece)


def all_equal(tensor, value):
    return bool((tensor == value).all())


def moves():
    """Values, and the time of a call."""
    table = torch.rand(SIZE // 4, 256)
    ids, keep = torch.randint(len(table), (SIZE // 8,)), torch.rand(len(table)) < 0.7
    x, small = sharded(table), sharded(table[:64])
    x_ids, few_ids, x_keep = sharded(ids), sharded(ids[:64]), sharded(keep)
    times, wrong = [], []
    for name, call, expected in [
        ("all-to-all", lambda: x.reshard("S1"), table),
        ("shift", lambda: x[3:].reshard("S0"), table[3:]),
        ("embedding", lambda: x[x_ids], table[ids]),
        ("unpad", lambda: x[x_keep], table[keep]),
        ("small reshard", lambda: small.reshard("S1"), table[:64]),
        ("small embedding", lambda: x[few_ids], table[ids[:64]]),
    ]:
        got = call()
        if not torch.equal(in_torch(got), expected[got.box()]):
            wrong.append(name)
        start = time.perf_counter()
        for _ in range(3):
            call()
        world.synchronize()
        times.append(f"{name} {(time.perf_counter() - start) / 3 * 1e6:.0f} us")
    assert not wrong, wrong
    return ", ".join(times)


def on_both_streams(check):
    """A check returns whether it held, so that a rank where it did not stays in step."""

    def both():
        on_default = check()
        streams.synchronize()
        with streams.stream(streams.Stream()):
            on_another = check()
        streams.synchronize()
        assert (on_default, on_another) == (True, True), (on_default, on_another)

    both.__name__ = check.__name__
    return both


@on_both_streams
def we_follow_pytorch():
    piece = torch.zeros(SIZE)
    x = sx.from_local(piece, RANKS, "S0")
    x[::-1].reshard("S0").numpy()  # Loads the kernels, which may wait for the GPU.
    hold_up()
    piece.fill_(1)
    return all_equal(x[::-1].reshard("S0").numpy(), 1)


@on_both_streams
def pytorch_follows_us():
    piece = torch.zeros(SIZE)
    x = sx.from_local(piece, RANKS, "S0")
    x[::2] = 1
    hold_up_shardex()
    x[::2] = 2
    return all_equal(piece[::2], 2)


@on_both_streams
def dropped_memory_is_not_reused_early():
    x = sx.zeros(SIZE, RANKS, "R", dtype="float32")
    hold_up_shardex()
    x[:] = torch.ones(SIZE)
    torch.full((SIZE,), 2.0)  # PyTorch would like to put this where the ones were.
    result = in_torch(x.copy())
    with streams.stream(streams.Stream()):
        streams.synchronize()
        hold_up()
        seen = result.clone()
    del result
    sx.full(SIZE, 3, RANKS, "R", dtype="float32")  # And we this, where the result was.
    streams.synchronize()
    return all_equal(seen, 1)


def no_waits():
    if not ON_GPU or (RANKS > 1 and os.environ.get("SHARDEX_GPU_TRANSPORT") != "nccl"):
        raise SkipTest("it needs a GPU, and one rank or NCCL")
    x, value = sharded(torch.rand(64, 64)), torch.rand(8, 64)
    mask = torch.rand(64, 64) < 0.5
    waited = []
    for name, call in [
        ("view copy", lambda: in_torch(x[:, 1:].copy())),
        ("reshard", lambda: x.reshard("S1")),
        ("window write", lambda: x.__setitem__(np.s_[28:36], value)),
        ("mask fill", lambda: x.__setitem__(mask, 0)),
    ]:
        call()
        x.numpy()
        for _ in range(4):
            hold_up()
        earlier = torch.cuda.current_stream().record_event()
        call()
        waited += [name] * earlier.query()
    assert not waited, waited


def cupy_both_ways():
    if not ON_GPU:
        raise SkipTest("it needs a GPU")
    import cupy

    with cupy.cuda.Device(torch.cuda.current_device()), cupy.cuda.Stream(non_blocking=True) as own:
        piece = cupy.zeros(SIZE, "float32")
        piece += 0  # Compiles the kernel.
        x = sx.from_local(piece, RANKS, "S0")
        with torch.cuda.stream(torch.cuda.ExternalStream(own.ptr)):
            hold_up()
        piece += RANK + 1
        got = cupy.from_dlpack(x[::-SIZE].reshard("R").piece).get()
        x[:] = -1
        assert (got.tolist(), float(piece.max())) == (list(range(RANKS, 0, -1)), -1)


def pytorchs_graph():
    if not ON_GPU or RANKS > 1:
        raise SkipTest("it needs a GPU and one rank")
    source, target = torch.zeros(SIZE), torch.zeros(SIZE)
    transfer = sx.Transfer((sx.from_local(source, 1, "R")[::-1], sx.from_local(target, 1, "R")))
    transfer.run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        source[0] += 1
        transfer.run()
        doubled = 2 * target
    graph.replay()
    graph.replay()
    assert doubled[-1].item() == 4


def one_nccl():
    files = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    found = [file for file in files if "libnccl" in file]
    assert len(found) <= 1, found
    return "".join(found)


def dtensor_gradients():
    first_process = sx.from_local(torch.tensor([os.getpid()]), RANKS, "S0").numpy()[0]
    store = Path(tempfile.gettempdir(), f"shardex-store-{first_process}")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_RANK=str(torch.empty(0).device.index or 0))
    with torch.device("cpu"):
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=RANK, world_size=RANKS)
        mesh = init_device_mesh("cuda" if ON_GPU else "cpu", (RANKS,))
    whole = torch.rand(6, 4 * RANKS, 5, requires_grad=True)
    piece = whole.detach().chunk(RANKS, 1)[RANK].clone().requires_grad_()
    for index in (np.s_[:, 2:], torch.rand(whole.shape[:2]) < 0.5, torch.tensor([5, 1, 5, 0])):
        x = DTensor.from_local(piece, mesh, [Shard(1)])
        shardex.torch.getitem(x, index, [Shard(0)]).to_local().square().sum().backward()
        whole[index].square().sum().backward()
    torch.distributed.destroy_process_group()
    torch.testing.assert_close(piece.grad, whole.grad.chunk(RANKS, 1)[RANK])


sys.exit(
    run_checks(
        RANK,
        we_follow_pytorch,
        pytorch_follows_us,
        dropped_memory_is_not_reused_early,
        no_waits,
        moves,
        cupy_both_ways,
        one_nccl,
        dtensor_gradients,
        pytorchs_graph,
    )
)
