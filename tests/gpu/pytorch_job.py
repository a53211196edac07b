"""What a PyTorch job does with Shardex on real GPUs, compared with PyTorch in one process.

Usage: mpirun -n 2 python pytorch_job.py cuda|cpu NEW_FILE

The ranks meet in NEW_FILE, since torchrun would listen on every interface. On GPUs, Shardex then
joins them through the process group, as it does under torchrun.

On the CPU the same steps run without graphs, which tests this script and little else.
"""

import os
import sys
from unittest import SkipTest

import torch
import torch.distributed as dist
from checks import run_checks
from torch.distributed.tensor import DTensor, Shard, distribute_tensor, init_device_mesh

import shardex as sx
import shardex.torch as sxt

KIND, STORE = sys.argv[1:]
RANK, RANKS = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
os.environ["LOCAL_RANK"] = str(RANK % max(torch.cuda.device_count(), 1))
os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
if KIND == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if torch.cuda.device_count() < RANKS:  # NCCL takes one rank for each GPU of a host.
        os.environ["NCCL_HOSTID"] = f"rank-{RANK}"
BACKEND = "nccl" if KIND == "cuda" else "gloo"
dist.init_process_group(BACKEND, f"file://{STORE}", rank=RANK, world_size=RANKS)
MESH = init_device_mesh(KIND, (RANKS,))
WORLD = sxt.world_of(MESH)
sxt.enable()
torch.manual_seed(5)


def numbers(*shape):
    """Small and whole, so that sums are exact in any order."""
    return torch.randint(9, shape).float().to(KIND)


def spread(whole, axis):
    return distribute_tensor(whole.detach().clone(), MESH, [Shard(axis)], src_data_rank=None)


def written(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def added(x, index):
    x = x.clone()
    x[index] += 2
    return x


WHOLE = numbers(9, 11, 4)
IDS, MASK = torch.tensor([8, 0, 3, 0], device=KIND), WHOLE[..., 0] > 3
FUNCTIONS = {
    "slice": lambda x: x[1:, 2::3],
    "element": lambda x: x[7, 9],
    "positions": lambda x: x[IDS, IDS],
    "positions on the host": lambda x: x[:, IDS.cpu()],
    "list": lambda x: x[[4, 1]],
    "mask": lambda x: x[MASK],
    "own mask": lambda x: x[x > 4],
    "window write": lambda x: written(x, slice(2, 7), WHOLE[0]),
    "row write": lambda x: written(x, IDS[:3], WHOLE[:3]),
    "mask write": lambda x: written(x, MASK, 5),
    "add in place": lambda x: added(x, (slice(None), slice(1, 8))),
    "index_add": lambda x: x.index_add(
        0, IDS, spread(WHOLE[:4], 0) if type(x) is DTensor else WHOLE[:4]
    ),
    "gather": lambda x: x.gather(1, WHOLE.long()),
    "joins": lambda x: torch.cat([x, x.roll(4, 0).flip(1)], 1),
}


def differs(function, reference, axis):
    whole, x = WHOLE.clone().requires_grad_(), spread(WHOLE, axis).requires_grad_()
    expected, got = reference(whole), function(x).full_tensor()
    (expected.square().sum() + got.square().sum()).backward()
    return not (torch.equal(got, expected) & torch.equal(x.grad.full_tensor(), whole.grad))


def indexing_with_gradients():
    wrong = [
        (name, axis) for name, f in FUNCTIONS.items() for axis in (0, 1) if differs(f, f, axis)
    ]
    assert not wrong, wrong


def compiled():
    def function(x):
        return written(x[:, 1:], IDS[:3], 7)[IDS] * 2

    backend = "inductor" if KIND == "cuda" else "aot_eager"
    assert not differs(torch.compile(function, fullgraph=True, backend=backend), function, 1)


def a_shift_moves_only_its_borders():
    tokens = spread(numbers(8, 64 * RANKS), 1)
    before = WORLD.bytes_sent.data
    tokens[:, 1:]
    assert WORLD.bytes_sent.data - before == (8 * 4 if RANK > 0 else 0)


def weight_sync():
    shapes = {
        "mlp.gate_proj": (4096, 1024),
        "mlp.up_proj": (4096, 1024),
        "mlp.down_proj": (1024, 4096),
    }
    wholes = {f"model.layers.0.{name}.weight": numbers(*shape) for name, shape in shapes.items()}
    gate, up, down = wholes.values()
    wanted = {
        "model.layers.0.mlp.gate_up_proj.weight": torch.cat(
            [x.chunk(RANKS)[RANK] for x in (gate, up)]
        ),
        "model.layers.0.mlp.down_proj.weight": down.chunk(RANKS, 1)[RANK],
    }
    for dtype in (torch.bfloat16, torch.float32):
        sources = {name: spread(x, 0) for name, x in wholes.items()}
        targets = {name: x.new_zeros(x.shape, dtype=dtype) for name, x in wanted.items()}
        fuse = {"gate_up_proj": ["gate_proj", "up_proj"]}
        sync = sx.Sync(sources, targets, rules="llama", fuse=fuse, world=WORLD)
        for step in range(3):
            sync.run()
            assert all(
                torch.equal(targets[name], (x + step).to(dtype)) for name, x in wanted.items()
            )
            for x in sources.values():
                x.add_(1)


def a_plan_in_pytorchs_graph():
    if KIND != "cuda" or RANKS > 1:
        raise SkipTest("it needs a GPU and one rank")
    cache, keys, slots = numbers(64, 8), numbers(4, 8), torch.arange(4, device=KIND)
    expected, x = cache.clone(), sx.from_local(cache, 1, "S0", world=WORLD)
    plan = sx.IndexPlan(x, slots, capacity=4)
    plan.set(x, keys)
    expected[slots] = keys
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        slots += 5
        keys += 1
        plan.set(x, keys)
    for _ in range(3):
        graph.replay()
        expected[slots] = keys
    assert torch.equal(cache, expected)


status = run_checks(
    RANK,
    indexing_with_gradients,
    a_shift_moves_only_its_borders,
    weight_sync,
    a_plan_in_pytorchs_graph,
    compiled,
)
dist.barrier()
dist.destroy_process_group()
sys.exit(status)
