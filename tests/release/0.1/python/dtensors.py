"""Uses all of shardex.torch. For 2 ranks, in an empty folder."""

from pathlib import Path

import numpy as np
import torch
from torch.distributed.tensor import Replicate, Shard, init_device_mesh

import shardex as sx
import shardex.torch as sxt

world = sx.world()
store = Path("store").resolve().as_uri()
torch.distributed.init_process_group("gloo", store, rank=world.rank, world_size=world.size)
a = np.arange(5.0)
x = sxt.to_dtensor(
    x=sx.distribute(a, 2, "R"), device_mesh=init_device_mesh("cpu", (2,)), placements=[Shard(0)]
)
assert sxt.from_dtensor(x=x, world=world).layout == "S0"
x.requires_grad_()
y = sxt.setitem(x=x, index=[0, 0], value=2.0, accumulate=True, world=world)
z = sxt.getitem(x=y, index=[4, 0, 4], placements=[Replicate()], world=world)
assert z.to_local().tolist() == [4, 4, 4]
z.sum().backward()
assert sxt.from_dtensor(x.grad).numpy().tolist() == [1, 0, 0, 0, 2]
torch.distributed.destroy_process_group()
