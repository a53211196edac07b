"""What release 0.1 promised, apart from C++. SHARDEX_PROGRAM and SHARDEX_MPIRUN name programs."""

import contextlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

import shardex as sx

HERE = Path(__file__).parent
PROGRAM = Path(os.environ["SHARDEX_PROGRAM"])
X, IDS = np.arange(30, dtype=np.int32).reshape(5, 6), np.array([4, 0, 4])
VALUES = runpy.run_path(str(HERE / "checkpoints/values.py"))
needs_grpc = pytest.mark.skipif(not PROGRAM.with_name("shardex-grpc").exists(), reason="no gRPC")


def mpirun(ranks):
    return [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]


def run(*command, status=0, stdin=""):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def assert_holds(reply, kept, where):
    """A reply may have more fields. In what is kept, "*" is any value and null is none."""
    if isinstance(kept, dict):
        assert isinstance(reply, dict), where
        for key in kept:
            assert_holds(reply.get(key), kept[key], f"{where}.{key}")
    elif isinstance(kept, list):
        assert len(reply or ()) == len(kept), where
        for at, item in enumerate(kept):
            assert_holds(reply[at], item, f"{where}[{at}]")
    else:
        assert reply is not None if kept == "*" else reply == kept, where


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{PROGRAM.parent}:{os.environ['PATH']}")
    np.save("x.npy", X)
    np.save("ids.npy", IDS)
    np.save("half.npy", np.array([3, 2, 1], ml_dtypes.bfloat16))
    save_file({"w": X, "b": np.ones(4, np.float32)}, "model.safetensors", {"step": "7"})
    Path("rules.json").write_text('[{"match": "w", "axis": 1, "heads": "heads"}]')
    Path("settings.json").write_text('{"heads": 3}')


def test_requests():
    for rank in range(4):
        np.save(f"term.{rank}.npy", [rank, 1])
    script = HERE / "program/requests.jsonl"
    replies = run(*mpirun(4), PROGRAM, "run", script, "--keep-going", status=1).splitlines()
    kept = script.with_name("replies.jsonl").read_text().splitlines()
    for line, (reply, expected) in enumerate(zip(replies, kept, strict=True), 1):
        assert_holds(json.loads(reply), {"error": None} | json.loads(expected), f"line {line}")

    assert_same(np.load("w.npy"), X[IDS, 1:])
    assert_same(np.load("large.npy"), X[(X > 20) & (X != 25)])
    assert_same(np.load("z.npy"), X[[2, 4], [1, 5]])
    assert_same(np.load("y.3.npy"), X)
    assert_same(np.load("p.npy"), np.array([6, 4]))
    written = X[[0, 0, 1, 2, 3]]
    written[2] += 200
    assert_same(load_file("x.safetensors")["written"], written)
    assert_same(load_file("two/rank-1.safetensors")["w"], X[:, 4:])
    index = json.loads(Path("whole/model.safetensors.index.json").read_text())
    assert_same(load_file(f"whole/{index['weight_map']['w']}")["w"], X)
    assert not list(Path().glob("unwritten*"))


def test_commands():
    run("bash", HERE / "program/commands.sh")
    assert_same(np.load("get.npy"), X[IDS, 1:])
    assert_same(np.load("set.npy"), X + np.int32([[3], [0], [0], [0], [6]]))
    assert_same(load_file("two/rank-0.safetensors")["w"], X[:, :4])


@contextlib.contextmanager
def serving(arguments):
    """The block must stop the server."""
    Path("token").write_text(os.urandom(16).hex())
    command = [PROGRAM, "serve", "--token-file", "token", *arguments.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
            assert server.wait(60) == 0
        finally:
            server.terminate()


@needs_grpc
def test_service():
    key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key.pem"
    key += " -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run("openssl", *key.split())
    Path("root").mkdir()
    os.link("model.safetensors", "root/model.safetensors")
    with serving(
        "x=model.safetensors:S0 --tensor x=w --dtype x=int32 --mesh 2 --processes 2 --device cpu "
        "--listen 127.0.0.1:0 --root root --tls-cert cert.pem --tls-key key.pem --memory 64MiB "
        "--max-tensors 9 --max-queue 9 --max-transfers 9 --stall-timeout 30"
    ) as address:
        run("bash", HERE / "program/remote_commands.sh", address)
        token = Path("token").read_text()
        run(sys.executable, HERE / "python/client.py", address, token, "cert.pem")
    assert_same(np.load("remote.npy"), np.vstack([np.full(6, -1, np.int32), X[2:]]))
    assert_same(load_file("root/one.safetensors")["w"], X)

    with serving("") as address:
        run(PROGRAM, "stop", "--json", "--connect", address, "--token-file", "token")


@needs_grpc
def test_read_only_service():
    command = [PROGRAM, "serve", "x=x.npy", "--read-only"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with sx.connect(server.stdout.readline()) as client:
                assert_same(client["x"][1:], X[1:])
                with pytest.raises(PermissionError):
                    client["x"][0] = 0
        finally:
            server.terminate()


def test_python():
    run(*mpirun(4), sys.executable, HERE / "python/api.py")


def test_pytorch(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run(*mpirun(2), sys.executable, HERE / "python/dtensors.py")


def raw_tensors(path):
    """By safetensors' own reader, which unlike NumPy knows every type."""
    tensors = safetensors.deserialize(Path(path).read_bytes())
    return {name: (tuple(tensor["shape"]), bytes(tensor["data"])) for name, tensor in tensors}


def test_checkpoints():
    tensors, requests = VALUES["TENSORS"], []
    types = {name: array.dtype.name for name, array in tensors.items()} | VALUES["STORED_AS"]
    for folder in ("saved", "split"):
        path = str(HERE / "checkpoints" / folder)
        info = sx.checkpoint_info(path)
        assert (info.kind, len(info.files), info.metadata) == ("split", 4, VALUES["METADATA"])
        assert {name: tensor.dtype for name, tensor in info.tensors.items()} == types
        requests += [
            {"info": {"path": path, "verify": True}},
            {"merge": {"source": path, "path": f"{folder}.safetensors", "no_sync": True}},
            {"split": {"source": path, "path": folder, "ranks": 2, "no_sync": True}},
            {"merge": {"source": folder, "path": f"{folder}2.safetensors", "no_sync": True}},
        ]
        for name, array in tensors.items():
            layout = "S0" if array.ndim else "R"
            requests += [
                {"load": {"name": "x", "path": path, "tensor": name, "layout": layout}},
                {"save": {"name": "x", "path": f"{folder}.{name}.npy"}},
            ]
    replies = run(*mpirun(3), PROGRAM, "run", "-", stdin="\n".join(map(json.dumps, requests)))
    assert replies.count('"verified"') == 2

    expected = {name: (array.shape, array.tobytes()) for name, array in tensors.items()}
    for folder in ("saved", "split"):
        assert raw_tensors(f"{folder}.safetensors") == expected
        assert raw_tensors(f"{folder}2.safetensors") == expected
        assert sx.checkpoint_info(f"{folder}2.safetensors").tensors["fp8"].dtype == "F8_E4M3"
        for name, array in tensors.items():
            assert_same(np.load(f"{folder}.{name}.npy").view(array.dtype), array)

    # The manifest says how to cut again: segment by segment, by heads, and with padding.
    piece = raw_tensors("split/rank-1.safetensors")
    assert piece["segments"][1] == tensors["segments"][:, [3, 4, 5, 10, 11, 12]].tobytes()
    assert piece["heads"][1] == tensors["heads"][np.r_[8:16, 18:20, 22:24]].tobytes()
    assert piece["padded"][1] == np.pad(tensors["padded"], ((0, 5), (0, 0)))[6:].tobytes()
