"""The root, the quota, the limits, the log and the statistics."""

import json
import re
import shutil
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from safetensors.numpy import save_file
from server import MIB, Client, Code, Server, assert_same, header_of, refused, wait_until

X = np.arange(24, dtype=np.int32).reshape(6, 4)


def test_files_stay_under_the_root(server: Server, client: Client) -> None:
    root, outside = server.root, server.folder / "root-sibling"
    outside.mkdir()
    (root / "in").mkdir()
    for path in [root / "in/x.npy", root / "in/p.0.npy"]:
        np.save(path, X)
    np.save(outside / "x.npy", X + 1)
    links = {
        root / "file.npy": outside / "x.npy",
        root / "folder": "../root-sibling",
        root / "chain.npy": "file.npy",
        root / "dangling.npy": outside / "new.npy",
        root / "loop.npy": "loop.npy",
        root / "in/p.1.npy": outside / "x.npy",
        root / "relative.npy": "in/../in/x.npy",
        root / "absolute.npy": root / "in/x.npy",
        outside / "back.npy": root / "in/x.npy",
    }
    for link, target in links.items():
        link.symlink_to(target)

    for path in ["in/x.npy", "relative.npy", "absolute.npy", f"{root}/in/x.npy", "in/../in/x.npy"]:
        client.run(load={"name": "x", "path": path, "layout": "S0,S1"})
        client.run(save={"name": "x", "path": path})
    escapes = ["../root-sibling/x.npy", f"{outside}/x.npy", f"{outside}/absent.npy", "file.npy"]
    escapes += ["folder/x.npy", "folder/../log", "chain.npy", "dangling.npy", "loop.npy"]
    escapes += [f"{outside}/back.npy", "../root-sibling/../root/in/x.npy", "in/p.{rank}.npy", ".."]
    for path in escapes:
        with refused(Code.PERMISSION_DENIED, "outside the server's root"):
            client.run(load={"name": "y", "path": path, "mesh": "2", "layout": "S0"})
        with refused(Code.PERMISSION_DENIED, "outside the server's root"):
            client.run(save={"name": "x", "path": path})
    assert sorted(path.name for path in outside.iterdir()) == ["back.npy", "x.npy"]
    assert_same(np.load(outside / "x.npy"), X + 1)


def test_checkpoints_stay_under_the_root(server: Server, client: Client, tmp_path: Path) -> None:
    model = server.root / "model"
    model.mkdir()
    save_file({"w": X}, tmp_path / "w.safetensors")
    shutil.copy(tmp_path / "w.safetensors", model / "own.safetensors")
    (model / "link.safetensors").symlink_to(tmp_path / "w.safetensors")
    (model / "rules.json").write_text('[{"match": "w", "axis": 0}]')

    def load_through(file: str) -> None:
        (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": file}}))
        client.run(load={"name": "w", "path": "model", "tensor": "w"})

    with refused(Code.PERMISSION_DENIED, "outside"):
        load_through("link.safetensors")
    for file in [str(tmp_path / "w.safetensors"), f"../../../{tmp_path.name}/w.safetensors"]:
        assert (model / file).exists()
        with refused(Code.FAILED_PRECONDITION, "index.json"):
            load_through(file)
    assert client.names() == []
    load_through("own.safetensors")
    assert_same(client.fetch("w"), X)

    split = {"source": "model", "path": "new/split", "ranks": 2, "rules": "model/rules.json"}
    client.run(split=split)
    client.run(merge={"source": "new/split", "path": "merged.safetensors"})
    for field in ["source", "path", "rules", "config"]:
        with refused(Code.PERMISSION_DENIED, "outside"):
            client.run(split=split | {field: str(tmp_path / "other.json")})
    with refused(Code.PERMISSION_DENIED, "outside"):
        client.run(merge={"source": "new/split", "path": str(tmp_path / "w.safetensors")})
    with refused(Code.PERMISSION_DENIED, "outside"):
        client.run(info={"path": str(tmp_path / "w.safetensors")})
    assert [path.name for path in tmp_path.iterdir()] == ["w.safetensors"]


def test_the_quota_refuses_before_allocating(server: Server, client: Client) -> None:
    huge = np.broadcast_to(np.int8(0), (1 << 20, 1 << 10))
    np.lib.format.open_memmap(server.root / "huge.npy", "w+", huge.dtype, huge.shape)
    client.upload("x", X, layout="S0,S1")
    client.upload("i", np.zeros(8000, np.int64))
    before = client.statistics().ranks
    with refused(Code.RESOURCE_EXHAUSTED, "quota of 33554432"):
        client.send(header_of("y", huge, layout="S0,S1"))
    with refused(Code.RESOURCE_EXHAUSTED, "quota", "on rank 3"):
        client.run(load={"name": "y", "path": "huge.npy", "layout": "Only1,Only1"})
    with refused(Code.RESOURCE_EXHAUSTED, "quota"):
        client.fetch("x[i[:, None], i]")
    for was, now in zip(before, client.statistics().ranks, strict=True):
        assert now.peak_bytes <= now.quota_bytes == 32 * MIB
        assert now.resident_bytes < was.resident_bytes + 48 * MIB
    assert client.names() == ["i", "x"]


def test_a_request_that_meets_the_quota_anywhere_changes_nothing(client: Client) -> None:
    x = np.arange(300 * 200, dtype=np.int64).reshape(300, 200)
    outcomes = set()
    for room in [0, 20_000, 100_000, 200_000, 400_000, 4 * MIB]:
        client.upload("x", x, layout="S0,S1")
        free = 32 * MIB - client.used()[2] - room
        client.upload("filler", np.zeros(free, np.int8), layout="Only1,Only0")
        now = x.copy()
        for target, value in [
            ("x[::-1]", "x"),
            ("x[x[:, 0] > 900]", "7"),
            ("x[x > 9]", "x[x > 9]"),
        ]:
            try:
                client.run(set={"target": target, "value": value})
                exec(f"{target} = ({value})", {"x": now})
                outcomes.add(Code.OK)
            except grpc.RpcError as error:
                outcomes.add(error.code())
            assert_same(client.fetch("x"), now)
        client.run(drop={"name": "filler"})
    assert outcomes == {Code.OK, Code.RESOURCE_EXHAUSTED}


def test_limits(server: Server, client: Client) -> None:
    client.upload("n" * 128, X)
    client.upload("x", X)
    for verb in [{"get": {"name": "n" * 129, "expr": "x"}}, {"load": {"name": "n" * 129}}]:
        with refused(Code.INVALID_ARGUMENT, "at most 128"):
            client.run(**verb)
    with refused(Code.INVALID_ARGUMENT, "at most 128"):
        client.upload("n" * 129, X)
    assert client.fetch("x[[" + "0," * 32_000 + "]]").shape == (32_000, 4)
    with refused(Code.INVALID_ARGUMENT, "at most 65536"):
        client.fetch("x[[" + "0," * 33_000 + "]]")
    with refused(Code.INVALID_ARGUMENT, "at most 65536"):
        client.run(set={"target": "x[0]", "value": "0" + " " * 66_000})
    with refused(Code.INVALID_ARGUMENT, "200"):
        client.fetch("(" * 5000 + "x" + ")" * 5000)
    with refused(Code.INVALID_ARGUMENT, "at most 64"):
        client.fetch("x", arrays=[{"name": "m", "dtype": "bool", "data": b"1"}] * 65)
    for imagined in [
        {"mesh": "4097"},
        {"input_mesh": "4097"},
        {"inputs": {"x": "int8[9]:S0 on 4097"}},
    ]:
        with refused(Code.INVALID_ARGUMENT, "at most 4096"):
            client.run(explain={"expr": "x", **imagined})
    with refused(Code.RESOURCE_EXHAUSTED, "larger than max"):
        client.fetch("x" * (17 * MIB))

    for number in range(10):
        client.run(get={"name": f"view{number}", "expr": "x"})
    for verb in [{"get": {"name": "y", "expr": "x"}}, {"load": {"name": "y", "path": "x.npy"}}]:
        with refused(Code.RESOURCE_EXHAUSTED, "12 names"):
            client.run(**verb)
    with refused(Code.RESOURCE_EXHAUSTED, "12 names"):
        client.upload("y", X)
    client.upload("x", -X)
    assert_same(client.fetch("x"), -X)


def test_each_call_is_one_escaped_line_of_the_log(server: Server, client: Client) -> None:
    with refused(Code.INVALID_ARGUMENT):
        client.fetch("start_of_test[")
    client.upload("x", X)
    forged = 'a"\nforged OK\x1b[2J\u2028'
    with refused(Code.NOT_FOUND):
        client.run(drop={"name": forged})
    client.fetch("x[1]")
    wait_until(lambda: re.search(r'(?s)start_of_test.*"x\[1\]" OK.*\n', server.log.read_text()))
    upload, drop, fetch = server.log.read_text().rpartition("start_of_test")[2].splitlines()[1:]
    start = r"\d{4}-\d\d-\d\dT[\d:.]+Z ipv\S+ "
    assert re.fullmatch(start + r'upload "x" OK [\d.]+ms 96B', upload)
    assert re.fullmatch(start + r'fetch "x\[1\]" OK [\d.]+ms 16B', fetch)
    assert r' drop "name=a\"\x0aforged OK\x1b[2J\xe2\x80\xa8" NOT_FOUND ' in drop
    assert drop.isprintable()


def test_statistics(client: Client) -> None:
    def fetches(statistics: object) -> object:
        return next(calls for calls in statistics.calls if calls.kind == "fetch")

    client.fetch("1")
    before = client.statistics()
    client.upload("x", X, layout="S0[1,0,2,3]")
    client.fetch("x[:2]")
    with pytest.raises(grpc.RpcError):
        client.fetch("y")
    after = client.statistics()
    grown = [b.used_bytes - a.used_bytes for a, b in zip(before.ranks, after.ranks, strict=True)]
    assert grown == [16, 0, 32, 48]
    assert (after.tensors, after.bytes_uploaded - before.bytes_uploaded) == (1, 96)
    assert after.bytes_fetched - before.bytes_fetched == 32
    assert after.bytes_moved - before.bytes_moved == 80 + 16
    was, now = fetches(before), fetches(after)
    assert (now.count - was.count, now.failed - was.failed) == (2, 1)
    assert 0 < now.median_seconds <= now.p99_seconds <= now.longest_seconds


def test_idle_ranks_rest(client: Client) -> None:
    before = client.statistics()
    time.sleep(1.5)
    after = client.statistics()
    for was, now in zip(before.ranks, after.ranks, strict=True):
        assert now.cpu_seconds - was.cpu_seconds < 0.1 * 1.5
