"""Uses all of the package but its client and shardex.torch. For 4 ranks, in an empty folder."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
from mpi4py import MPI

import shardex as sx


def same(got, expected):
    got = got.numpy() if isinstance(got, sx.Tensor) else got
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), (got, expected)
    assert np.array_equal(got, expected), (got, expected)


def raises(kind, call):
    try:
        call()
    except kind:
        return
    raise AssertionError(f"expected {kind}")


# Worlds.
assert isinstance(sx.__version__, str)
world = sx.World(
    comm=MPI.COMM_WORLD,
    device="cpu",
    gpu=None,
    stream=None,
    gpu_transport="staged",
    timeout=60,
    staging_bytes=1 << 20,
    ranks_per_node=2,
    check_level="data",
)
sx.set_world(world=world)
rank = MPI.COMM_WORLD.rank
assert sx.world() == world != sx.World()
assert (world.rank, world.size, world.device, world.stream) == (rank, 4, "cpu", None)
world.synchronize()
world.release_memory()

# Meshes and placements.
mesh = sx.Mesh(dims={"dp": 2, "tp": 2}, ranks=[0, 1, 2, 3])
assert mesh == sx.Mesh("dp=2,tp=2") == pickle.loads(pickle.dumps(mesh))
assert (mesh.shape, mesh.ndim, mesh.size, mesh.names) == ((2, 2), 2, 4, ("dp", "tp"))
assert (mesh.ranks, mesh.coordinates(rank=2), mesh.coordinates(9)) == ((0, 1, 2, 3), (1, 0), None)
assert {str(sx.Mesh(4)), str(sx.Mesh((2, 2))), str(sx.Mesh(2, [3, 1]))} == {"4", "2x2", "2@3,1"}
shard = sx.Shard(axis=0, sizes=[1, 4], backward=True)
partial, only = sx.Partial(op="max"), sx.Only(coordinate=1)
assert (shard.axis, shard.sizes, shard.backward) == (0, (1, 4), True)
assert (partial.op, only.coordinate) == ("max", 1)
placements = [shard, partial, only, sx.Replicate(), sx.Partial(), sx.Shard(1)]
assert list(map(str, placements)) == ["S0back[1,4]", "Pmax", "Only1", "R", "P", "S1"]
assert all(isinstance(placement, sx.Placement) for placement in placements)
assert pickle.loads(b"cshardex\nShard\n.") is sx.Shard

# Making tensors.
a = np.arange(30, dtype=np.int32).reshape(5, 6)
x = sx.distribute(array=a, mesh=mesh, layout="S0,S1", world=world)
same(sx.distribute(a, "2x2", [shard, only]), a)
same(sx.zeros(shape=(5, 2), mesh=4, layout="S0", dtype="int8", world=world), np.zeros((5, 2), "i1"))
same(sx.zeros(3, 4, sx.Shard(0)), np.zeros(3))
same(sx.full(shape=3, value=2, mesh=4, layout="P", dtype="f4", world=world), np.full(3, 2, "f4"))
same(sx.full(3, 2.5, 4, "R"), np.full(3, 2.5))
same(sx.arange(shape=(5, 6), mesh=mesh, layout="R,S1", dtype=np.int32, world=world), a)
same(sx.arange(3, 4, "S0"), np.arange(3))
piece = np.full(rank, rank)
ragged = sx.from_local(piece=piece, mesh=4, layout="S0", world=world)
piece += 1
same(ragged, np.array([2, 3, 3, 4, 4, 4]))
same(sx.from_local(np.array([rank]), 4, "P"), np.array([6]))
same(sx.local_map(function=np.negative, x=x), -a)
same(sx.local_map(np.square, x), a * a)

# What a tensor tells.
assert isinstance(x, sx.Tensor)
assert (x.shape, x.ndim, x.size, x.dtype, len(x)) == ((5, 6), 2, 30, np.int32, 5)
assert (x.nbytes, x.device) == (120, "cpu")
assert (x.world, x.mesh, x.layout) == (world, mesh, "S0,S1")
assert x.placements == (sx.Shard(0), sx.Shard(1))
assert x.box(rank=3) == np.s_[3:5, 3:6]
same(x.local, a[x.box()])
own = x.piece
assert isinstance(own, sx.Array)
assert (own.shape, own.dtype, own.device) == (x.local.shape, np.int32, "cpu")
for view in (own.numpy(), np.from_dlpack(own), np.asarray(memoryview(own))):
    assert np.shares_memory(view, x.local)
assert not np.shares_memory(own.copy().numpy(), x.local)

# Reads.
mask, ids = a[:, 0] % 12 == 0, np.array([4, 0, 4])
for index in (np.s_[1:, ::-2], np.s_[..., None, -1], mask, (ids, ids), [1, 2], ()):
    same(x[index], a[index])
assert x[2:, ::-1].layout == "S0[1,2],S1back[3,3]"
same(x[sx.distribute(ids, 4, "S0")], a[ids])
same(x[(x > 3) & ~(x >= 20) | (x == 0) ^ (x != x)], a[(a > 3) & ~(a >= 20) | (a == 0)])
same((x < 2) | (x <= 7), a <= 7)
same(x.T, a.T)
same(x[None].transpose(2, 0, 1), a[None].transpose(2, 0, 1))
same(x.astype(dtype=np.float16), a.astype(np.float16))
same(sx.isnan(x=sx.distribute([0, np.nan], 4, "S0")), np.array([False, True]))
same(sx.nonzero(x=x)[1], np.nonzero(a)[1])
same(sx.masked_select(x=x, mask=mask[:, None]), a[mask].ravel())
same(sx.gather_nd(x=x, index=[[4, 1], [0, 2]]), a[[4, 0], [1, 2]])
same(sx.collect(x=x), a)
same(next(iter(x)), a[0])
same(next(reversed(x)), a[-1])
one = x[1, 1]
assert (one.item(), bool(one), int(one), float(one), complex(one)) == (7, True, 7, 7.0, 7)
assert 29 in x

# Resharding and writes.
before = world.bytes_sent
moved = x.reshard(layout="S0", mesh="1@3")
assert isinstance(before, sx.BytesSent)
assert MPI.COMM_WORLD.allreduce(world.bytes_sent.data - before.data) == 4 * (30 - 6)
assert world.bytes_sent.control == before.control
same(moved, a)
for y in (x.copy(), copy.copy(x), copy.deepcopy(x), x.reshard("S1,R")):
    b = a.copy()
    y[1:] = y[:-1]
    b[1:] = b[:-1]
    y[::-1][mask, 0] = b[::-1][mask, 0] = -1
    y.accumulate(index=ids, value=2)
    np.add.at(b, ids, 2)
    for target in (y, b):
        target |= 4
        target &= 14
        target ^= 3
    same(y, b)
same(x, a)

# Errors.
raises(IndexError, lambda: x[[5]])
raises(ValueError, lambda: x.reshard("S2,R"))
raises(TypeError, lambda: np.asarray(x))
raises(OverflowError, lambda: x.__setitem__(0, 2**40))
raises(FileNotFoundError, lambda: sx.load("none.npy", mesh, "R,R"))
raises(RuntimeError, lambda: x[[rank]])

# Transfers.
y = x.copy()
roll = sx.Transfer((y[:-1], y[1:]), (y[-1], y[0]))
roll.run()
roll.run()
same(y, np.roll(a, 2, axis=0))
padded = np.zeros(np.add(x.local.shape, 2), np.int32)
sx.Transfer.halo(x=x, widths=1, padded=padded, edges="periodic").run()
same(padded, np.pad(a, 1, "wrap")[tuple(slice(s.start, s.stop + 2) for s in x.box())])
corner = np.full((2, 2), 9, np.int32)
sx.Transfer.box(x=x, box=np.s_[-1:1, 5:7], to=corner, edges=["keep", -1]).run()
same(corner, np.array([[9, -1], [5, -1]], np.int32))
same(sx.read_box(x=x, box=np.s_[rank : rank + 3], edges=0), np.pad(a, (0, 1))[rank : rank + 3, :6])

# Files and checkpoints.
sx.save(path=Path("x.safetensors"), x=x, tensor="w")
sx.save("x.npy", x)
same(np.load("x.npy"), a)
same(sx.load("x.npy", mesh, "S1,S0"), a)
part = sx.load(
    path="x.safetensors", mesh=4, layout="S1", tensor="w", index=ids, dtype="int32", world=world
)
same(part, a[ids])
tensors = {"w": x, "fp8": x.astype("uint8")}
sx.save_checkpoint(
    path="saved", tensors=tensors, metadata={"step": "7"}, stored_as={"fp8": "F8_E4M3"}, sync=False
)
info = sx.checkpoint_info(path="saved")
assert isinstance(info, sx.CheckpointInfo)
assert info == sx.verify_checkpoint(path="saved", world=world)
assert (info.kind, info.metadata) == ("split", {"step": "7"})
assert info.files["rank-3.safetensors"] == Path("saved/rank-3.safetensors").stat().st_size
fp8 = info.tensors["fp8"]
assert isinstance(fp8, sx.TensorInfo)
assert (fp8.name, fp8.dtype, fp8.shape, fp8.bytes) == ("fp8", "F8_E4M3", (5, 6), 30)
assert fp8.layouts == ("[5, 6] S0,S1 on dp=2,tp=2",)
loaded = sx.load_checkpoint(
    path="saved", mesh=3, layouts={"w": "S1", "*": None}, verify=False, world=world
)
assert {name: tensor.layout for name, tensor in loaded.items()} == {"w": "S1"}
same(loaded["w"], a)
if rank == 0:
    Path("config.json").write_text(json.dumps({"heads": 3}))
MPI.COMM_WORLD.Barrier()
split = sx.split_checkpoint(
    source="saved",
    path="two",
    ranks=2,
    rules=[{"match": "w", "axis": 1, "heads": "heads"}],
    config="config.json",
    memory=64 << 20,
    verify=True,
    sync=False,
    dry_run=False,
    world=world,
)
assert split.tensors["w"].layouts == ("[5, 6] S1[4,2] on 2",)
assert len(sx.split_checkpoint("two", "three", 3, dry_run=True).files) == 3
merged = sx.merge_checkpoint(
    source="two",
    path="whole",
    file_size=120,
    memory=64 << 20,
    verify=True,
    sync=False,
    dry_run=False,
    world=world,
)
assert (merged.kind, len(merged.files)) == ("indexed", 2)
fp8 = sx.load_checkpoint("whole", mesh, lambda tensor: "S1,R")["fp8"]
same(fp8.numpy().view("uint8"), a.astype("uint8"))

# Explaining.
cost = sx.explain(
    "x[k:]",
    {"x": "int32[S, 6]:S0,S1"},
    mesh=mesh,
    to="S0",
    to_mesh="1@3",
    facts=["S == 5"],
    ranks_per_node=2,
    k=0,
)
assert isinstance(cost, sx.Explanation)
assert (cost.shape, cost.dtype, cost.is_view) == ((5, 6), np.int32, False)
assert (cost.mesh, cost.layout) == (sx.Mesh("1@3"), "S0")
assert "S == 5" in cost.facts
assert (cost.bytes_moved.bytes, cost.bytes_moved.precision) == (96, "exact")
for amount in (cost.control_bytes, cost.bytes_gathered, cost.peak_bytes):
    assert isinstance(amount, sx.Amount)
assert "int32[5, 6]" in cost.text
assert "<svg" in cost.svg
assert sx.explain("x[1:]", x="int8[S]:S0", mesh=4, facts="S >= 1").shape == ("S - 1",)
