"""What release 0.2 adds to the service. SHARDEX_PROGRAM names the program."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import shardex as sx

PROGRAM = Path(os.environ["SHARDEX_PROGRAM"])
X = np.arange(30, dtype=np.int32).reshape(5, 6)
pytestmark = pytest.mark.skipif(not PROGRAM.with_name("shardex-grpc").exists(), reason="no gRPC")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    np.save("x.npy", X)


@contextlib.contextmanager
def serving(*arguments):
    """The block must stop the server."""
    with subprocess.Popen(
        [PROGRAM, "serve", *arguments], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server.stdout.readline().strip()
            assert server.wait(60) == 0
        finally:
            server.terminate()


def test_inputs_that_are_kept_and_dropped():
    with serving() as address, sx.connect(address) as client:
        get = [PROGRAM, "get", "h.0.w[1:]", "h.0.w=x.npy:S0", "--connect", address]
        subprocess.run(get, check=True, timeout=60)
        assert list(client) == []
        subprocess.run([*get, "--keep-inputs"], check=True, timeout=60)
        assert np.array_equal(client["h.0.w"][1:], X[1:])
        assert client.stop()["dropped"] == ["h.0.w"]


def test_a_stored_state_loads():
    """service_state is of two ranks, with h.0.w = X as S0, view = h.0.w[::-2].T and z = [1j]."""
    shutil.copytree(Path(__file__).with_name("service_state"), "state")
    with serving("--state", "state") as address, sx.connect(address) as client:
        assert (client["h.0.w"].layout, client["z"][0]) == ("S0", 1j)
        client["view"][0, 0] = -1
        assert np.array_equal(client["h.0.w"].numpy(), np.where(X == 24, -1, X))
        reply = client.stop()
        assert (reply["saved"], Path(reply["state"]).parent.name) == (3, "state")


def test_a_stored_state_keeps_a_reshaped_view():
    """service_steps is of two ranks, with x = arange(24) in 4 rows, and heads, a view of that."""
    shutil.copytree(Path(__file__).with_name("service_steps"), "state")
    with serving("--state", "state") as address, sx.connect(address) as client:
        assert np.array_equal(client["heads"].numpy(), np.arange(24).reshape(4, 2, 3)[1:])
        client["heads"][0, 1, 0] = -1
        assert client["x"][1, 3] == -1
        client.stop()
