"""`Sync` from and to DTensors, and PyTorch's arrays."""

import pytest
from helpers import RANK, SIZE, moves

import shardex as sx

torch = pytest.importorskip("torch")
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.distributed.tensor import Shard, distribute_tensor, parallel  # noqa: E402

pytestmark = pytest.mark.usefixtures("torch_group")
RULES = [{"match": "*up.weight", "axis": 0}, {"match": "*down.weight", "axis": 1}]
GRID = (2, 2) if SIZE == 4 else (SIZE, 1)


def block(inner):
    torch.manual_seed(0)
    layers = {"up": torch.nn.Linear(5, inner, bias=False), "down": torch.nn.Linear(inner, 5)}
    return torch.nn.ModuleDict(layers)


def chunk(x, axis):
    step = -(-x.shape[axis] // SIZE)
    return x[(slice(None),) * axis + (slice(RANK * step, (RANK + 1) * step),)]


def pieces(wholes):
    cut = {
        "up.weight": chunk(wholes["up.weight"], 0),
        "down.weight": chunk(wholes["down.weight"], 1),
    }
    return {name: x.bfloat16() for name, x in (wholes | cut).items()}


def check(sources, wholes):
    wanted = pieces(wholes)
    targets = {name: torch.zeros_like(x) for name, x in wanted.items()}
    sync = sx.Sync(sources, targets, RULES)
    with moves(sync.bytes_moved):
        sync.run()
    assert all(torch.equal(targets[name], x) for name, x in wanted.items())
    return sync, targets


@pytest.mark.parametrize("inner", [12, 6, 2])
@pytest.mark.parametrize("tensor_parallel", [False, True])
def test_fsdp2_is_read_in_place_at_every_run(inner, tensor_parallel):
    model, mesh = block(inner), init_device_mesh("cpu", GRID, mesh_dim_names=("dp", "tp"))
    wholes = {name: x.clone() for name, x in model.state_dict().items()}
    if tensor_parallel:
        styles = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        parallel.parallelize_module(model, mesh["tp"], styles)
    for layer in model.values():
        fully_shard(layer, mesh=mesh["dp"] if tensor_parallel else mesh)
    sync, targets = check(dict(model.named_parameters()), wholes)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(2)
    sync.run()
    assert all(torch.equal(targets[name], 2 * x) for name, x in pieces(wholes).items())


def test_sub_meshes_are_replicas_or_stages():
    wholes = block(7).state_dict()
    tp = init_device_mesh("cpu", GRID, mesh_dim_names=("dp", "tp"))["tp"]
    check({name: distribute_tensor(x, tp, [Shard(0)]) for name, x in wholes.items()}, wholes)
    last = DeviceMesh("cpu", list(range(SIZE // 2, SIZE)))
    check({name: distribute_tensor(x, last, [Shard(0)]) for name, x in wholes.items()}, wholes)


def test_dtensors_as_targets_and_autograd_learns_of_the_write():
    wholes, mesh = block(7).state_dict(), init_device_mesh("cpu", (SIZE,))
    targets = {
        "up.weight": distribute_tensor(torch.zeros(7, 5), mesh, [Shard(1)]),
        "down.weight": torch.nn.Parameter(chunk(torch.zeros(5, 7), 1).clone()),
        "down.bias": torch.zeros(5),
    }
    sync = sx.Sync(wholes, targets, RULES)
    loss = targets["down.weight"].square().sum()
    sync.run()
    assert torch.equal(targets["up.weight"].full_tensor(), wholes["up.weight"])
    assert torch.equal(targets["down.weight"], chunk(wholes["down.weight"], 1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("kind", ["source", "target"])
@pytest.mark.parametrize("frees", [False, True])
def test_memory_that_one_rank_has_freed_or_replaced_is_an_error_on_all(kind, frees):
    source, target = torch.nn.Parameter(torch.ones(4)), torch.nn.Parameter(torch.zeros(4))
    other = torch.zeros(2)
    sync = sx.Sync({"a": torch.ones(2), "w": source}, {"a": other, "w": target})
    x = source if kind == "source" else target
    if RANK == SIZE - 1 and frees:
        x.untyped_storage().resize_(0)
    elif RANK == SIZE - 1:
        x.data = x.data.clone()
    with pytest.raises(ValueError, match=f"memory of the {kind} 'w' was freed or replaced"):
        sync.run()
    assert not other.any()
    with pytest.raises(ValueError, match="source 'w': it has no memory"):
        sx.Sync({"w": torch.ones(4, device="meta")}, {"w": torch.zeros(4)})


def test_a_view_of_freed_memory_is_refused():
    flat = torch.ones(8)
    view = flat[4:]
    flat.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="source 'w': it has no memory"):
        sx.Sync({"w": view}, {"w": torch.zeros(4)})
