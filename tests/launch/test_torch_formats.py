"""The files of torch.save and of torch.distributed.checkpoint, against PyTorch itself."""

import argparse
import collections
import datetime
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from models import info, merge, split
from program import PROGRAM, assert_holds, load, mpirun, run_well, save
from test_checkpoint_faults import assert_refused
from test_memory import MEASURE, measures_memory

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
files = pytest.importorskip("safetensors.torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

Tensors = dict[str, Any]
OLD_TYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64"
NEW_TYPES = "uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float8_e8m0fnu"


def typed(names: str) -> Tensors:
    values = torch.arange(1, 16).reshape(5, 3).float()
    return {name: values.to(getattr(torch, name)) for name in names.split()}


def views() -> Tensors:
    flat = torch.arange(1200 * 1000, dtype=torch.float32)
    matrix = flat.view(1200, 1000)
    return {
        "tied": matrix,
        "tied_too": matrix,
        "transposed": matrix.T,
        "stepped": matrix[5::3, 1::2],
        "permuted": flat[7:127].view(2, 3, 4, 5).permute(0, 2, 3, 1),
        "expanded": flat[3:6].expand(4, 3),
        "scalar": flat[9],
        "empty": matrix[:0],
        "parameter": torch.nn.Parameter(torch.ones(2, 1)),
    }


def assert_same(got: Tensors, expected: Tensors) -> None:
    def bytes_of(x: Any) -> Any:
        return x.detach().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)

    assert sorted(got) == sorted(expected)
    for name, x in expected.items():
        assert (got[name].dtype, got[name].shape) == (x.dtype, x.shape), name
        assert x.numel() == 0 or torch.equal(bytes_of(got[name]), bytes_of(x)), name


def test_files_of_torch_save() -> None:
    old = views() | typed(OLD_TYPES) | torch.nn.BatchNorm1d(2).state_dict()
    new = old | typed(NEW_TYPES)
    new["marked"] = torch.ones(3)
    new["marked"].note = "an attribute"
    torch.save(new, "zip.pt")
    torch.save(new, "protocol.pth", pickle_protocol=5)
    torch.save(old, "legacy.bin", _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    torch.save(new, "unsummed.pt")
    torch.serialization.set_crc32_options(True)
    # As when a file has been unzipped and zipped again.
    with zipfile.ZipFile("zip.pt") as plain, zipfile.ZipFile("packed.pt", "w") as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name), zipfile.ZIP_DEFLATED, 1)
    sources = ["zip.pt", "protocol.pth", "legacy.bin", "unsummed.pt", "packed.pt"]
    requests = [merge(source, f"{source}.safetensors") for source in sources]
    for name in ("stepped", "transposed"):
        requests += [load(name, "S1", "3", "zip.pt", tensor=name), save(name, f"{name}.npy")]
    run_well(requests, mpirun(3))
    for source in sources:
        assert_same(files.load_file(f"{source}.safetensors"), old if "legacy" in source else new)
    for name in ("stepped", "transposed"):
        assert_holds(f"{name}.npy", new[name].numpy())


@pytest.mark.parametrize("protocol", [2, 4])
def test_what_training_scripts_save_beside_the_weights(protocol: int) -> None:
    w = torch.arange(6.0).reshape(2, 3)
    others = {
        "random": np.random.RandomState(0).get_state(),
        "args": argparse.Namespace(out=Path("runs"), timeout=datetime.timedelta(minutes=3)),
        "version": torch.__version__,
        "date": datetime.datetime(2025, 1, 2),
        "plain": [1 + 2j, bytearray(b"ab"), torch.strided],
        "history": [collections.defaultdict(kind, a=kind()) for kind in (list, dict, int, float)],
        "losses": collections.deque([0.5, 0.25], maxlen=8),
    }
    tensors = {"ema": collections.defaultdict(dict, w=w), "last": collections.deque([w + 1, w + 2])}
    torch.save(tensors | others, "run.pt", pickle_protocol=protocol)
    listed = run_well([info("run.pt"), merge("run.pt", "run.safetensors")])[0]["checkpoint"]
    assert listed["skipped"] == list(others)
    assert_same(files.load_file("run.safetensors"), {"ema.w": w, "last.0": w + 1, "last.1": w + 2})


def test_a_training_checkpoint_and_a_sharded_model() -> None:
    model = torch.nn.Linear(3, 5)
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.ones(3)).sum().backward()
    optimiser.step()
    state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "epoch": 3}
    torch.save(state | {"args": argparse.Namespace(rate=0.1, device=torch.device("cpu"))}, "run.pt")
    for folder in ("one", "two"):
        Path(folder).mkdir()
    torch.save(model.state_dict(), "one/pytorch_model.bin")
    torch.save(argparse.ArgumentParser, "one/training_args.bin")
    where = {
        name: f"pytorch_model-0000{n}-of-00002.bin" for n, name in enumerate(state["model"], 1)
    }
    for name, file in where.items():
        torch.save({name: state["model"][name]}, f"two/{file}")
    Path("two/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": where}))

    requests = [info("run.pt"), merge("run.pt", "run.safetensors", prefix="model.")]
    requests += [
        merge("one", "one.safetensors"),
        split("two", "cut", 2, [{"match": "*", "axis": 0}]),
    ]
    listed = run_well([*requests, merge("cut", "two.safetensors")])[0]["checkpoint"]
    assert listed["skipped"] == ["optimiser.param_groups", "epoch", "args"]
    assert "optimiser.state.1.exp_avg" in [tensor["name"] for tensor in listed["tensors"]]
    for name in ("run", "one", "two"):
        assert_same(files.load_file(f"{name}.safetensors"), state["model"])


def test_what_is_not_a_plain_tensor_is_named() -> None:
    torch.save(torch.nn.Linear(1, 1), "module.pt")
    torch.save({"x": torch.eye(2).to_sparse()}, "sparse.pt")
    torch.save({"x": torch.ones(2, dtype=torch.complex64).conj()}, "lazy.pt")
    torch.save({"a": {"b": torch.ones(1)}, "a.b": torch.ones(1)}, "twice.pt")
    assert_refused(
        [
            (info("module.pt"), ["'torch.nn.modules.linear.Linear'", "state_dict()"]),
            (info("sparse.pt"), ["_rebuild_sparse_tensor"]),
            (info("lazy.pt"), ["'x'", "conjugate"]),
            (info("twice.pt"), ["two tensors 'a.b'"]),
        ]
    )


def test_pytorch_loads_the_dcp_of_a_merge() -> None:
    tensors = views() | typed(f"{OLD_TYPES} {NEW_TYPES} complex128")
    torch.save(tensors, "model.pt")
    requests = [merge("model.pt", "dcp", format="dcp", file_size="6MB"), info("dcp", verify=True)]
    listed = run_well(requests, mpirun(2))[1]["checkpoint"]
    assert (listed["kind"], listed["verified"], len(listed["files"])) == ("DCP", True, 3)
    got = {name: torch.empty(x.shape, dtype=x.dtype) for name, x in tensors.items()}
    dcp.load(got, checkpoint_id="dcp")
    assert_same(got, tensors)
    pytest.importorskip("torch.distributed.checkpoint.format_utils").dcp_to_torch_save(
        "dcp", "b.pt"
    )
    assert_same(torch.load("b.pt"), tensors)


def test_bad_dcp_and_what_may_replace_one() -> None:
    state = {"w": torch.arange(600.0)}
    dcp.save(state, checkpoint_id=Path("good"))
    dcp.save(state | {"step": 7}, checkpoint_id="training")
    dcp.save({"w": -state["w"]}, checkpoint_id="other")
    for name in ("cut", "flipped", "missing", "unfinished", "away", "retyped", "zstd"):
        shutil.copytree("good", name)
    data = Path("good/__0_0.distcp").read_bytes()
    Path("cut/__0_0.distcp").write_bytes(data[:-1])
    Path("flipped/__0_0.distcp").write_bytes(data[:2000] + b"\xff" + data[2001:])
    os.remove("missing/__0_0.distcp")
    os.remove("unfinished/.metadata")
    for name, field, value in [
        ("away", "relative_path", "../good/__0_0.distcp"),
        ("zstd", "transform_descriptors", ["stream.zstd/1"]),
        ("retyped", "dtype", torch.int32),
    ]:
        metadata = dcp.FileSystemReader(name).read_metadata()
        (stored,) = metadata.storage_data.values()
        properties = metadata.state_dict_metadata["w"].properties
        setattr(properties if field == "dtype" else stored, field, value)
        Path(name, ".metadata").write_bytes(pickle.dumps(metadata))
    run_well([merge("good", "model"), merge("model", "good", format="dcp")])
    assert_refused(
        [
            (info("cut"), ["__0_0.distcp", "cut off in tensor 'w'"]),
            (merge("flipped", "out"), ["tensor 'w' is damaged"]),
            (info("missing"), ["__0_0.distcp", "missing"]),
            (info("unfinished"), ["no .metadata"]),
            (info("away"), ["inside its folder"]),
            (info("zstd"), ["stream.zstd"]),
            (merge("retyped", "out"), ["tensor 'w'", "int32[600]"]),
            (merge("good", "training", format="dcp"), ["would be lost", "'step'"]),
            (merge("good", "other", format="dcp"), ["would be lost", "other values"]),
            (merge("good", "unfinished", format="dcp"), ["would be lost"]),
            (merge("good", "model", format="dcp"), ["hide"]),
        ]
    )


BOTH_WAYS = """
import numpy as np, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
import os, shardex as sx
rank = sx.world().rank
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
mesh = init_device_mesh("cpu", (3,))
shapes = {"rows": (7, 5), "columns": (4, 8), "few": (2, 3), "whole": (3, 3), "none": (0, 2)}
values = {name: torch.arange(float(np.prod(s))).reshape(s) + 1 for name, s in shapes.items()}
def placed(sign):
    cuts = {"columns": Shard(1), "whole": Replicate()}
    return {name: distribute_tensor(sign * x, mesh, [cuts.get(name, Shard(0))], src_data_rank=None)
            for name, x in values.items()}

dcp.save({"model": placed(1), "step": 7}, checkpoint_id="theirs")
assert sx.checkpoint_info("theirs").skipped == ("step",)
loaded = sx.load_checkpoint("theirs", 3, {"*.columns": "S0", "*": "S1"})
for name, x in values.items():
    assert np.array_equal(loaded["model." + name].numpy(), x.numpy()), name
sx.split_checkpoint("theirs", "cut", 2, [{"match": "*", "axis": 1}], prefix="model.")
assert np.array_equal(sx.load("cut", 3, "R", tensor="columns").numpy(), values["columns"].numpy())

layouts = {"rows": [sx.Shard(0, segments=[4, 3])], "columns": "S0", "few": "Only1", "whole": "P"}
ours = {name: sx.distribute(x.numpy(), 3, layouts.get(name, "R")) for name, x in values.items()}
for step in "12":
    sx.save_checkpoint("ours", ours, format="dcp", metadata={"step": step})
assert sx.verify_checkpoint("ours").metadata == {"step": "2"}
state = placed(0)
dcp.load(state, checkpoint_id="ours")
for name, x in values.items():
    assert torch.equal(state[name].full_tensor(), x), name
chunks = dcp.FileSystemReader("ours").read_metadata().state_dict_metadata["columns"].chunks
assert [tuple(chunk.sizes) for chunk in chunks] == [(2, 8), (2, 8)]
try:
    sx.save_checkpoint("ours", {"rows": ours["rows"]}, format="dcp")
except OSError as error:
    print("refused" if "would be lost" in str(error) else error)
dist.destroy_process_group()
"""


def test_dcp_goes_both_ways_between_ranks() -> None:
    package = str(Path(PROGRAM).parents[1] / "python")
    done = subprocess.run(
        [*mpirun(3), sys.executable, "-c", BOTH_WAYS],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": package},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (done.returncode, done.stdout.count("refused")) == (0, 3), done.stderr


@measures_memory
def test_memory_does_not_grow_with_the_tensor() -> None:
    """96 MiB go through each format, in processes that stay under a cap of 48 MiB."""
    x = torch.zeros(6144, 4096)
    x.diagonal().copy_(torch.arange(4096))
    torch.save({"w": x, "stepped": x[:, ::64]}, "model.pt")
    np.savez_compressed("model.npz", w=x.numpy().T)
    small = {"memory": "48MiB"}
    requests = [merge("model.pt", "dcp", format="dcp", **small)]
    for source in ("dcp", "model.npz"):
        requests.append(split(source, f"{source}.cut", 2, [{"match": "w", "axis": 1}], **small))
    try:
        run_well(requests, [sys.executable, "-S", "-c", MEASURE])
        (peak,) = (int(path.read_text()) for path in Path().glob("peak.*"))
        print("Peak KiB:", peak)
        assert peak < 48 << 10
        assert torch.equal(files.load_file("dcp.cut/rank-1.safetensors")["w"], x[:, 2048:])
        assert torch.equal(files.load_file("model.npz.cut/rank-1.safetensors")["w"], x.T[:, 3072:])
    finally:
        for path in Path().rglob("*.*"):
            if path.is_file():
                path.unlink()
