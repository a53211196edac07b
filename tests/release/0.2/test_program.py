"""Requests that are new in 0.2, and files in its formats, such as version 2 of the manifest."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import shardex as sx

HERE = Path(__file__).parent


def test_requests(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6))
    command = [os.environ["SHARDEX_PROGRAM"], "run", HERE / "program/requests.jsonl"]
    described = json.loads(subprocess.check_output(command, cwd=tmp_path).splitlines()[-1])
    assert np.load(tmp_path / "y.npy").tolist() == [55, 11, 6]
    assert list(sx.checkpoint_info(tmp_path / "two").tensors) == ["y"]
    parts = [(part.get("rank", 0), *part["offset"], *part["shape"]) for part in described["shards"]]
    assert parts == [(0, "0", "2"), (0, "4", "1"), (1, "2", "2"), (1, "5", "1")]


def test_ranks_on_ucx_that_meet_in_a_folder(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6))
    get = [os.environ["SHARDEX_PROGRAM"], "get", "x[::-1]", "x=x.npy:S0", "--mesh", "2", "-o"]
    subprocess.run(
        [*get, "y.npy"],
        cwd=tmp_path,
        env=os.environ | {"SHARDEX_FABRIC": "ucx"},
        check=True,
        timeout=60,
    )
    job = os.environ | {"SHARDEX_STORE": str(tmp_path / "store"), "WORLD_SIZE": "2"}
    workers = [
        subprocess.Popen([*get, "z.npy"], cwd=tmp_path, env=job | {"RANK": rank}) for rank in "01"
    ]
    assert [worker.wait(60) for worker in workers] == [0, 0]
    for name in ("y.npy", "z.npy"):
        assert np.load(tmp_path / name).tolist() == [5, 4, 3, 2, 1, 0]


def test_a_part_of_a_pytorch_file_as_dcp(tmp_path):
    command = [os.environ["SHARDEX_PROGRAM"], "checkpoint", "merge", HERE / "checkpoints/model.pt"]
    subprocess.run([*command, tmp_path, "--format", "dcp", "--prefix", "w_"], check=True)
    written = sx.checkpoint_info(tmp_path)
    assert (written.kind, list(written.tensors)) == ("dcp", ["scale"])


def test_a_checkpoint_with_segments():
    assert sx.verify_checkpoint(HERE / "segmented").kind == "split"
    tensors = sx.load_checkpoint(HERE / "segmented", 1, {"*": "R"})
    assert sorted(tensors) == ["fused", "repeats", "zigzag"]
    for tensor in tensors.values():
        assert tensor.numpy().tolist() == np.arange(24).reshape(12, 2).tolist()


def test_a_split_that_carries_its_config(tmp_path):
    sx.merge_checkpoint(HERE / "checkpoints/carried", tmp_path)
    assert json.loads((tmp_path / "config.json").read_text()) == {"model_type": "tiny"}
    assert sx.load_checkpoint(tmp_path, 1, {"*": "R"})["x"].numpy().ravel().tolist() == [*range(15)]


@pytest.mark.parametrize("suffix", ["npy", "safetensors"])
def test_pieces_that_record_their_place(suffix):
    path = HERE / f"checkpoints/pieces/x-{{rank}}.{suffix}"

    def job():
        with pytest.raises(OSError, match="saved as S0 on 2"):
            sx.load(path, 2, "S0back")
        return sx.load(path, 2, "S0").numpy().ravel().tolist()

    assert sx.simulate(2, job) == [[*range(15)]] * 2
