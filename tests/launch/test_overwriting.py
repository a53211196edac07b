"""What output may take the place of, and which model a folder stands for."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
from models import contents, entry, info, merge, metadata_of, snapshot, split, write_raw
from program import assert_names, assign, load, run, run_well, save, shardex
from safetensors.numpy import load_file, save_file
from test_checkpoint_faults import MANIFEST, assert_refused
from test_checkpoints import output_of

INDEX = "model.safetensors.index.json"
MODEL = {"wte": np.ones((4, 2), "f4"), "ln": np.arange(3)}
ROWS = [{"match": "*", "axis": 0}]


def write(path: str, tensors: dict[str, np.ndarray] = MODEL) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path, {"format": "pt"})


def write_sharded(folder: str, tensors: dict[str, np.ndarray], stem: str = "model") -> None:
    files = {name: f"{stem}-0000{n}-of-00002.safetensors" for n, name in enumerate(tensors, 1)}
    for name, file in files.items():
        write(f"{folder}/{file}", {name: tensors[name]})
    Path(folder, f"{stem}.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def test_a_tensor_goes_back_into_its_file_under_its_name() -> None:
    header = {"__metadata__": {"format": "pt"}, "fp4": entry("F4", [2, 3], 0, 3)}
    header |= {"wte": entry("U8", [2, 2], 3, 7), "scale": entry("F8_E8M0", [2], 7, 9)}
    write_raw("m.safetensors", header, bytes(range(9)))
    expected = contents("m.safetensors")
    output_of("set x[0]=9 x=m.safetensors:S1 --mesh 2 --tensor x=wte -o m.safetensors")
    expected["wte"]["data"] = bytes([9, 9, 5, 6])
    assert contents("m.safetensors") == expected
    assert metadata_of("m.safetensors") == {"format": "pt"}

    write("one/model.safetensors", {"wte": np.arange(5)})
    output_of("set x[0]=7 x=one/model.safetensors -o ./one/model.safetensors")
    output_of("get x[:3] x=one -o one/model.safetensors")
    requests = [load("x", path="one"), assign("x[1]", "8"), save("x", "one/model.safetensors")]
    requests += [load("y", path="one"), save("x", "xy.safetensors"), save("y", "xy.safetensors")]
    Path("xy.safetensors").touch()
    run_well(requests)
    assert {k: v.tolist() for k, v in load_file("one/model.safetensors").items()} == {
        "wte": [7, 8, 2]
    }
    assert sorted(load_file("xy.safetensors")) == ["x", "y"]


def test_a_model_stays_safetensors_whatever_it_is_called() -> None:
    write("model.safetensors.bak")
    Path("latest").symlink_to("model.safetensors.bak")
    output_of("set x[0]=0 x=latest --tensor x=wte -o latest")
    changed = load_file("model.safetensors.bak")
    assert (sorted(changed), changed["wte"].sum()) == (["ln", "wte"], 6)


def test_a_tensor_is_not_saved_where_it_would_spoil_a_model() -> None:
    write("cut.safetensors")
    write_sharded("hub", MODEL)
    np.save("x.npy", np.arange(3))
    run_well([split("hub", "tp", 2, ROWS)])
    Path("link.safetensors").symlink_to("tp/rank-1.safetensors")
    os.truncate("cut.safetensors", os.path.getsize("cut.safetensors") - 1)
    cases = {
        "cut.safetensors": "would be lost",
        "hub/model-00001-of-00002.safetensors": "does not put tensor 'ln' there",
        "hub/model.safetensors": INDEX,
        f"hub/{INDEX}": "would be lost",
        f"tp/{MANIFEST}": "would be lost",
        "tp/rank-0.safetensors": MANIFEST,
        "link.safetensors": MANIFEST,
        "tp/rank-{rank}.safetensors": MANIFEST,
    }
    before = snapshot()
    replies = run([load("ln", path="x.npy"), *(save("ln", path) for path in cases)])
    for reply, part in zip(replies[1:], cases.values(), strict=True):
        assert_names(reply, part)
    assert snapshot() == before
    requests = [load("ln", path="x.npy"), assign("ln[0]", "5")]
    run_well([*requests, save("ln", "hub/model-00002-of-00002.safetensors")])
    run_well([merge("hub", "whole.safetensors")])
    assert load_file("whole.safetensors")["ln"].tolist() == [5, 1, 2]


def test_a_blob_that_snapshots_share_never_changes() -> None:
    write("cache/blobs/0123")
    write("other.safetensors", MODEL | {"w": np.arange(2)})
    for name in "abcd":
        Path("cache/snapshots", name).mkdir(parents=True)
        Path("cache/snapshots", name, "model.safetensors").symlink_to("../../blobs/0123")
    Path("latest.safetensors").symlink_to("cache/snapshots/b/model.safetensors")
    blobs = snapshot("cache/blobs")
    requests = [load("x", path="cache/snapshots/a", tensor="wte"), assign("x[0]", "0")]
    requests += [save("x", "cache/snapshots/a/model.safetensors")]
    requests += [merge("other.safetensors", "latest.safetensors")]
    run_well([*requests, merge("cache/snapshots/c", "cache/snapshots/c")])
    done = shardex("get", "x", "x=other.safetensors", "--tensor=x=w", "-o", "cache/blobs/0123")
    assert "Hugging Face cache" in done.stderr
    assert snapshot("cache/blobs") == blobs
    changed = load_file("cache/snapshots/a/model.safetensors")
    assert (sorted(changed), changed["wte"].sum()) == (["ln", "wte"], 6)
    assert Path("latest.safetensors").is_symlink()
    assert contents("cache/snapshots/b/model.safetensors") == contents("other.safetensors")
    assert contents("cache/snapshots/d/model.safetensors") == contents("cache/blobs/0123")


def test_a_merge_replaces_only_its_own_model() -> None:
    tuned = MODEL | {"wte": MODEL["wte"] * 2}
    write("source/model.safetensors")
    write("tuned/model.safetensors", tuned)
    write("names/model.safetensors", {"other": np.arange(2)})
    write("more/model.safetensors", MODEL | {"head": np.arange(2)})
    write_sharded("sharded", tuned)
    write_sharded("unlisted", MODEL)
    os.remove(f"unlisted/{INDEX}")
    write_sharded("both", MODEL)
    write("both/model.safetensors", tuned)
    write("pieces/rank-0.safetensors")
    run_well([merge("names", "merged")])
    reasons = {
        "tuned": "'wte' has other values",
        "sharded": "'wte' has other values",
        "names": "no tensor 'other'",
        "merged": "no tensor 'other'",
        "more": "no tensor 'head'",
        "unlisted": "no part of",
        "both": "'model.safetensors' is no part of",
    }
    cases = [(merge("source", to), [to, "another model", why]) for to, why in reasons.items()]
    write("mine.safetensors", MODEL | {"wte": np.arange(2)})
    cases.append((merge("source", "names/model.safetensors"), ["another model", "'other'"]))
    cases.append((merge("source", "mine.safetensors"), ["another model", "'wte' of int64[2]"]))
    assert_refused([*cases, (split("source", "pieces", 2, ROWS), ["not those of a split"])])

    # The same model in another form, and a later version of an earlier merge.
    requests = [split("source", "tp", 2, ROWS), merge("tp", "source", file_size="1")]
    requests += [merge("tuned", "tuned"), merge("tuned", "source")]
    write("named/model.safetensors")
    run_well([*requests, merge("source", "named/model.safetensors")])
    assert sorted(os.listdir("source")) == ["model-00001-of-00001.safetensors", INDEX]
    assert np.array_equal(load_file("named/model.safetensors")["wte"], tuned["wte"])


def test_a_folder_is_read_as_transformers_reads_it_or_refused() -> None:
    stale = {"old": np.arange(2), "older": np.arange(2)}
    write("both/model.safetensors")
    write("both/consolidated.safetensors", stale)
    write_sharded("both", stale)
    Path("both/pytorch_model.bin").write_text("PK")
    Path("both/config.json").write_text("not JSON")
    write("named/model.safetensors", stale)
    write_sharded("named", MODEL, "weights")
    config = {"transformers_weights": "weights.safetensors.index.json"}
    Path("named/config.json").write_text(json.dumps(config))
    write("mixed/model.safetensors")
    write("pickled/model.fp16.safetensors")
    Path("pickled/pytorch_model.bin").write_text("PK")
    shutil.copytree("mixed", "adapted")
    Path("adapted/adapter_config.json").write_text("{}")
    write("twice/unet.safetensors")
    write_sharded("twice", stale, "unet")
    shutil.copytree("mixed", "away")
    Path("away/config.json").write_text('{"transformers_weights": "../mixed/model.safetensors"}')

    readable = ["both", "named", f"mixed/{MANIFEST}", "adapted/model.safetensors"]
    for reply in run_well([split("mixed", "mixed", 2, ROWS), *map(info, readable)]):
        assert [tensor["name"] for tensor in reply["checkpoint"]["tensors"]] == ["ln", "wte"]
    assert_refused(
        [
            (info("mixed"), [MANIFEST, "model.safetensors", "name the file"]),
            (info("pickled"), ["pytorch_model.bin"]),
            (info("adapted"), ["adapter_config.json", "name the file"]),
            (info("twice"), ["unet.safetensors.index.json", "name the file"]),
            (info("away"), ["transformers_weights", "inside its folder"]),
            (merge("both", "named"), ["weights.safetensors.index.json", "hide"]),
        ]
    )
