"""Two ranks on emulated GPUs."""

import numpy as np
import pytest
from weights import LLAMA, assert_equal, blank, engine, lacking, model, sharded

import shardex as sx


def test_numpy_gives_no_value_that_ranks_wrote_differently():
    gpu = sx.World(device="cuda")
    x = sx.zeros(4, 2, "S0", dtype=int, world=gpu)
    own = sx.arange((2, 4), 2, "S0", world=gpu).local
    x[None] = own  # Which has no wait.
    with pytest.raises(RuntimeError, match=r"^\[numpy\].* earlier call.*: set of .*may be wrong"):
        x.numpy()
    common = sx.collect(sx.arange(4, 2, "S0", world=gpu))
    x[...] = common if gpu.rank == 0 else np.arange(4)
    assert x.numpy().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("transport", ["nccl", "staged"])
def test_a_sync_casts_fuses_and_pads_in_gpu_memory(transport, tmp_path):
    gpu = sx.World(device="cuda", gpu_transport=transport, staging_bytes=1, gpu_staging_bytes=1)
    wanted = engine(model(layers=1), gpu.rank, 2, rows=20)
    own = sx.World(rank=0, size=1, store=tmp_path, device=gpu.device)
    targets = {name: x.local for name, x in sharded(blank(wanted), own).items()}
    own.synchronize()
    sync = sx.Sync(sharded(model(layers=1), gpu), targets, **LLAMA)
    sync.run()
    assert_equal({name: x.numpy() for name, x in targets.items()}, wanted)
    assert sync.bytes_moved == 2 * sum(lacking(model(layers=1), r, 2, rows=20) for r in (0, 1))
    with pytest.raises(ValueError, match="is on cpu; expected the device of the World, cuda"):
        sx.Sync(sharded(model(layers=1), gpu), wanted, **LLAMA)


def test_a_link_between_two_gpus(tmp_path):
    rank = sx.world().rank
    own = sx.World(rank=0, size=1, store=tmp_path, device="cuda", gpu=rank)
    link = sx.Link("127.0.0.1:0", "send", token="a secret", world=own) if rank == 0 else None
    port = sx.distribute(link and int(link.address[10:]), 2, "R", source=0).item()
    with link or sx.Link(f"127.0.0.1:{port}", "receive", token="a secret", world=own) as link:
        if rank == 0:
            link.send(sharded(model(layers=1), own), version=5)
            return
        wanted = engine(model(layers=1), 0, 1)
        targets = {name: x.local for name, x in sharded(blank(wanted), own).items()}
        assert link.receive(targets, **LLAMA) == 5
    assert_equal({name: x.numpy() for name, x in targets.items()}, wanted)
