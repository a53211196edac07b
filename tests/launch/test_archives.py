""".npz files as checkpoints, and what no archive or pickle may do. This needs no PyTorch."""

import os
import pickle
import random
import shutil
import zipfile
from pathlib import Path

import numpy as np
from models import info, merge, pieces_of, split
from program import assert_holds, load, mpirun, run, run_well, save, shardex
from safetensors.numpy import load_file
from test_checkpoint_faults import assert_refused

STORED = Path(__file__).parents[1] / "release/0.2/checkpoints"


def arrays() -> dict[str, np.ndarray]:
    values = np.random.default_rng(0).integers(0, 9, (1100, 1030))
    return {
        "rows": values.astype("f4"),
        "columns": np.asfortranarray(values.astype("i4")),
        "a/é.big": values[:7, :5].astype(">f8"),
        "scalar": np.array(True),
        "empty": np.zeros((0, 3), "f2"),
    }


def test_npz_is_split_merged_and_loaded() -> None:
    expected = arrays()
    Path("packed").mkdir()
    np.savez("plain.npz", **expected)
    np.savez_compressed("packed/any.npz", **expected)
    with zipfile.ZipFile("plain.npz", "a") as archive:
        archive.writestr("README", "text")
        archive.comment = b"a comment"
    rules = [{"match": ["rows", "columns"], "axis": 1, "segments": [1000, 30]}]
    for source in ("plain.npz", "packed"):
        requests = [info(source, verify=True), split(source, "cut", 3, rules)]
        requests += [merge(source, "whole.safetensors")]
        for name in ("rows", "columns"):
            requests += [load(name, "S1", "3", source, tensor=name), save(name, f"{name}.npy")]
        listed = run_well(requests, mpirun(3))[0]["checkpoint"]
        assert (listed["kind"], listed["verified"]) == ("NPZ", True)
        assert listed.get("skipped") == (["README"] if source == "plain.npz" else None)
        whole = load_file("whole.safetensors")
        assert whole.keys() == expected.keys()
        assert all(np.array_equal(whole[name], array) for name, array in expected.items())
        for name in ("rows", "columns"):
            assert_holds(f"{name}.npy", expected[name])
            last = np.hstack([expected[name][:, 668:1000], expected[name][:, 1020:]])
            assert np.array_equal(pieces_of("cut")[2][name], last)
    assert "skipped, since they are not tensors: README" in shardex("info", "plain.npz").stdout


def test_bad_archives_are_named() -> None:
    np.savez("good.npz", x=np.arange(100))
    good = Path("good.npz").read_bytes()
    np.savez("objects.npz", x=np.zeros(1), names=np.array([{}], object))
    Path("cut.npz").write_bytes(good[:-30])
    Path("flipped.npz").write_bytes(good[:500] + b"\xff" + good[501:])
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("model.safetensors", "")
    with zipfile.ZipFile("bzip.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", good)
    assert_refused(
        [
            (info("objects.npz"), ["pickled Python objects", "'names.npy'"]),
            (info("cut.npz"), ["cut.npz", "cut off"]),
            (merge("flipped.npz", "out"), ["tensor 'x' is damaged"]),
            (load("x", path="flipped.npz"), ["tensor 'x' is damaged"]),
            (info("other.zip"), ["unzip"]),
            (info("bzip.npz"), ["stored or deflated"]),
            (merge("good.npz", "out", prefix="model."), ["'model.'", "like 'x'"]),
            (merge("good.npz", "out", format="gguf"), ["safetensors or dcp"]),
            (merge("good.npz", "out.safetensors", format="dcp"), ["expected a folder"]),
        ]
    )
    Path("good.zip").write_bytes(good)
    for name, says in (("good.npz", "only reads .npz files"), ("good.zip", "would be lost")):
        assert says in shardex("set", "x[0] = 1", "x=good.npz", "-o", name).stderr
        assert Path(name).read_bytes() == good
    replies = run([load("x", path="good.npz"), {"save": {"name": "x", "path": "new.PT"}}])
    assert "only reads .pt files" in replies[1]["error"]["message"]
    assert not Path("new.PT").exists()


class MakesFolder:
    def __reduce__(self) -> tuple[object, ...]:
        return os.mkdir, ("ran",)


def test_a_pickle_runs_no_code_and_cannot_grow_without_end() -> None:
    loop: list[object] = []
    loop.append(loop)
    wide: list[object] = [0]
    for _ in range(3):
        wide = [wide] * 1000
    values = [(MakesFolder(), "'posix.mkdir', which is not on the allow-list")]
    cases = []
    for protocol in (2, 5):
        for value, part in [*values, (loop, "32 levels"), (wide, "2000000 entries")]:
            name = f"{len(cases)}.pt"
            with zipfile.ZipFile(name, "w") as archive:
                archive.writestr("archive/data.pkl", pickle.dumps({"w": value}, protocol))
            cases.append((info(name), [name, part]))
        folder = Path(f"dcp{protocol}")
        folder.mkdir()
        for path in (folder / ".metadata", Path(f"{folder}.bin")):
            path.write_bytes(pickle.dumps(MakesFolder(), protocol))
            cases.append((merge(str(path), "out"), ["'posix.mkdir'"]))
    Path("plain.pkl").write_bytes(pickle.dumps([1]))
    assert_refused([*cases, (info("plain.pkl"), ["not one that torch.save wrote"])])


def test_mutated_files_are_refused_or_read_and_never_crash() -> None:
    """Where the format has checksums, what is read has the right data too."""
    chance = random.Random(0)
    names = ["model.npz", "model.pt", "legacy.pt", "pytorch/.metadata", "pytorch/__0_0.distcp"]
    requests, cases = [], []
    for name in names:
        good, source = (STORED / name).read_bytes(), name.split("/")[0]
        requests.append(merge(str(STORED / source), f"{source}.safetensors"))
        for _ in range(250):
            data, at = bytearray(good), chance.randrange(len(good))
            data[at : at + chance.choice([0, 1, 1, 1, 4, len(good)])] = chance.choice(
                [b"\0", b"\xff", bytes([data[at] ^ 1]), chance.randbytes(1), b"\xff\xff\xff\x7f"]
            )
            folder = Path(str(len(cases)))
            folder.mkdir()
            if "/" in name:
                shutil.copytree(STORED / source, folder / source)
            (folder / name).write_bytes(data)
            cases.append((source, folder))
    run_well(requests)
    replies = run([merge(f"{at}/{source}", f"{at}/out.safetensors") for source, at in cases])
    read = [case for case, reply in zip(cases, replies, strict=True) if "error" not in reply]
    assert 0 < len(read) < len(cases) // 2
    for source, folder in read:
        if source != "legacy.pt":
            right = {array.tobytes() for array in load_file(f"{source}.safetensors").values()}
            got = {array.tobytes() for array in load_file(folder / "out.safetensors").values()}
            assert got, folder
            assert got <= right, folder
