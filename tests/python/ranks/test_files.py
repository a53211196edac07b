"""Files and checkpoints, against NumPy's and safetensors' own readers."""

import errno
import os
from fnmatch import fnmatchcase

import ml_dtypes
import numpy as np
import pytest
from helpers import COMM, LINE, MESHES, RANK, SIZE, assert_same, moves, numbers
from safetensors.numpy import load_file

import shardex as sx
from shardex import _globs

MODEL = {"h.0.w": numbers(5, 6, dtype=np.float32), "h.0.b": numbers(6), "step": np.array(7)}


def model():
    layouts = {"h.0.w": "S1", "h.0.b": "S0", "step": "R"}
    return {name: sx.distribute(MODEL[name], LINE, layouts[name]) for name in MODEL}


def assert_is_model(arrays):
    assert arrays.keys() == MODEL.keys()
    assert all(np.array_equal(arrays[name], MODEL[name]) for name in MODEL)


def test_one_tensor(folder):
    whole, path = numbers(5, 6), folder / os.fsdecode(b"caf\xe9.npy")
    x = sx.distribute(whole, LINE, "S1")
    sx.save(path, x[::-1])
    assert np.array_equal(np.load(path), whole[::-1])
    with moves(0):
        part = sx.load(path, MESHES[1], "S0,S1", index=np.s_[1:, ::2])
    assert_same(part, whole[::-1][1:, ::2])

    sx.save(f"{folder}/piece.{{rank}}.npy", x)
    assert np.array_equal(np.load(folder / f"piece.{RANK}.npy"), x.local)

    half = whole.astype(ml_dtypes.bfloat16)
    sx.save(folder / "x.safetensors", x.astype("bfloat16"), tensor="wte")
    assert_same(sx.load(folder / "x.safetensors", LINE, "S0", tensor="wte"), half)
    np.save(folder / f"half.{RANK}.npy", half)
    assert_same(sx.load(folder / "half.{rank}.npy", LINE, "R", dtype="bfloat16"), half)


def test_a_checkpoint_loads_under_other_layouts(folder):
    sx.save_checkpoint(folder / "out", model(), metadata={"run": "a"}, sync=False)
    info = sx.verify_checkpoint(folder / "out")
    assert info == sx.checkpoint_info(folder / "out")
    assert (info.kind, info.metadata, len(info.files)) == ("split", {"run": "a"}, SIZE)
    layout = f"[5, 6] S1 on {SIZE}"
    assert info.tensors["h.0.w"] == sx.TensorInfo("h.0.w", "float32", (5, 6), 120, (layout,))

    loaded = sx.load_checkpoint(folder / "out", MESHES[1], {"*.w": "S0,S1", "h.*": None})
    assert {name: x.layout for name, x in loaded.items()} == {"h.0.w": "S0,S1", "step": "R,R"}
    assert_same(loaded["h.0.w"], MODEL["h.0.w"])
    loaded = sx.load_checkpoint(folder / "out", LINE, lambda t: "S-1" if t.shape else "R")
    assert_is_model({name: x.numpy() for name, x in loaded.items()})


def test_globs_give_what_trying_each_in_turn_gives():
    random = np.random.default_rng(0)

    def words(letters, count):
        return list({"".join(random.choice(letters, random.integers(6))): 0 for _ in range(count)})

    for _ in range(30):
        patterns, names = words([*"ab.*?[]!", "[ab]", "[!a]"], 25), words([*"ab.[]!*"], 60)
        found = {n: [p for p in patterns if p == n or fnmatchcase(n, p)] for n in names}
        first = {name: own[0] for name, own in found.items() if own}
        idle = [p for p in patterns if not any(p in own for own in found.values())]
        assert _globs.first_matches(patterns, names) == (first, idle)


def test_a_glob_for_each_layer_is_tried_on_that_layer_alone(monkeypatch):
    tries = []
    monkeypatch.setattr(_globs, "cache", lambda make: lambda glob: tries.append(glob) or make(glob))
    names = [f"model.layers.{n}.mlp.{part}" for n in range(200) for part in "ab"]
    patterns = [*names[::2], *(f"*.{n}.*.b" for n in range(200))]
    assert len(_globs.first_matches(patterns, names)[0]) == len(names)
    assert len(tries) <= 2 * len(names)


@pytest.mark.parametrize("names", [["h.0.w"], [*MODEL, "new"]])
def test_layouts_are_not_applied_to_another_version(folder, names):
    path, tensors = folder / "x.safetensors", model()
    sx.save_checkpoint(path, tensors, sync=False)

    def replace_meanwhile(info):
        new = folder / "new.safetensors"
        sx.save_checkpoint(new, dict.fromkeys(names, tensors["h.0.w"]), sync=False)
        if RANK == 0:
            new.replace(path)
        COMM.Barrier()

    COMM.Barrier()
    with pytest.raises(OSError, match="changed while it was being read"):
        sx.load_checkpoint(path, LINE, replace_meanwhile)


def test_pieces_of_safetensors_keep_their_name_and_open_elsewhere(folder):
    path, x = folder / "{rank}.safetensors", model()["h.0.w"]
    sx.save(path, x[::-1], tensor="w")
    sx.save(path, x)
    assert np.array_equal(load_file(folder / f"{RANK}.safetensors")["w"], x.local)
    assert_same(sx.load(path, LINE, "S1"), MODEL["h.0.w"])


def test_split_and_merge(folder):
    source, merged = folder / "in.safetensors", folder / "merged.safetensors"
    sx.save_checkpoint(source, model(), sync=False)
    assert_is_model(load_file(source))
    rules = [{"match": "*.w", "axis": 1}]
    planned = sx.split_checkpoint(source, folder / "tp2", 2, rules, dry_run=True)
    assert planned.replicated == ("h.0.b", "step")
    assert not (folder / "tp2").exists()
    COMM.Barrier()
    assert sx.split_checkpoint(source, folder / "tp2", 2, rules, sync=False) == planned
    assert np.array_equal(
        load_file(folder / "tp2/rank-1.safetensors")["h.0.w"], MODEL["h.0.w"][:, 3:]
    )
    sx.merge_checkpoint(folder / "tp2", merged, sync=False)
    assert_is_model(load_file(merged))
    assert len(sx.merge_checkpoint(merged, folder / "hf", file_size=100, sync=False).files) > 1


def test_refusals(folder):
    path, tensors = folder / "x.safetensors", model()
    for missing in (
        lambda: sx.load(path, LINE, "R"),
        lambda: sx.load_checkpoint(path, LINE, {}),
        lambda: sx.checkpoint_info(path),
        lambda: sx.save(path / "x.npy", tensors["step"]),
        lambda: sx.save_checkpoint(path / "x.safetensors", tensors),
    ):
        with pytest.raises(FileNotFoundError, match=r"^\[\w+\] .*x\.safetensors") as caught:
            missing()
        assert caught.value.errno == errno.ENOENT
    with pytest.raises(NotADirectoryError):
        sx.load(f"{__file__}/x.npy", LINE, "R")
    with pytest.raises(ValueError, match="null character"):
        sx.save("x\0.npy", tensors["step"])
    with pytest.raises(TypeError, match="for metadata; expected a string"):
        sx.save_checkpoint(path, tensors, metadata={"step": 7 if RANK == 0 else "7"})
    with pytest.raises(TypeError, match=r"expected a shardex\.Tensor"):
        sx.save_checkpoint(path, MODEL)
    assert not list(folder.iterdir())
    COMM.Barrier()
    sx.save_checkpoint(path, tensors, sync=False)
    with pytest.raises(ValueError, match=r"'\*\.weight' matches no tensor"):
        sx.load_checkpoint(path, LINE, {"*.weight": "S0"})
    with pytest.raises(ValueError, match="for the tensor 'step'"):
        sx.load_checkpoint(path, LINE, {"*": "S0"})


@pytest.mark.parametrize("name", ["x.npz", "x.{rank}.pt", "x.PTH"])
def test_the_name_of_a_format_that_is_only_read_is_refused(folder, name):
    with pytest.raises(ValueError, match=r"^\[save\] .*only reads .*expected a .npy"):
        sx.save(folder / name, sx.zeros(4, LINE, "S0"))
    assert list(folder.iterdir()) == []
