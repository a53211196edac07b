"""Starting, securing and stopping. Nothing here listens beyond loopback."""

import os
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from server import (
    TIMEOUT,
    Client,
    Code,
    Server,
    array_of,
    assert_fails,
    assert_same,
    descendants,
    pb,
    refused,
    shardex,
    wait_until,
)

X = np.arange(12.0).reshape(3, 4)
BIG = np.arange(4 << 20)
TLS = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]


@pytest.mark.usefixtures("token")
def test_unsafe_settings_are_refused() -> None:
    # The root does not exist, so nothing would listen even if the check of the address let it pass.
    serve = ["serve", "--root", "absent"]
    for host in ["0.0.0.0", "[::]", "192.0.2.1", "127.0.0.1.invalid"]:
        for some in [[], TLS, ["--token-file", "token"]]:
            assert_fails([*serve, "--listen", f"{host}:0", *some], "needs TLS and a token")
    assert_fails([*serve, "--listen", "192.0.2.1:0", *TLS, "--token-file", "token"], "'absent'")
    Path("short").write_text("secret\n")
    assert_fails([*serve, "--token-file", "short"], "16 to 1024")
    assert_fails([*serve, "--token-file", "none"], "No such file")
    assert_fails([*serve, *TLS[:2]], "expected both")
    assert_fails([*serve, "--listen", "127.0.0.1:70000"], "HOST:PORT")
    assert_fails(["serve", "--root", ".", "--token-file", "token"], "under --root")
    assert_fails(["serve", "--tls-cert", "cert.pem", "--tls-key", "token"], "PEM")
    assert_fails(["serve", "--tls-cert", "key.pem", "--tls-key", "key.pem"], "PEM")
    assert_fails(["serve", "x=absent.npy"], "shardex: [serve] cannot read 'absent.npy'")


def test_a_taken_port(server: Server) -> None:
    assert server.address.startswith("127.0.0.1:")
    assert_fails(["serve", "--mesh", "2", "--listen", server.address], server.address, "is taken")


def test_no_server_there() -> None:
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert_fails(["list", "--connect", address], "UNAVAILABLE", address)


def test_a_log_that_nobody_reads_holds_nothing_up(tmp_path: Path) -> None:
    os.mkfifo("log")
    with open(os.open("log", os.O_RDONLY | os.O_NONBLOCK), "rb") as log, Server(tmp_path) as server:
        client = Client(server.address)

        def fill_log(lines: int) -> None:
            for _ in range(lines):  # Each is nearly 2 KB.
                with refused(Code.PERMISSION_DENIED):
                    client.run(info={"path": "\x01" * 240})

        fill_log(1400)
        wait_until(lambda: b"lines, since the log was not being read" in (log.read() or b""))
        fill_log(100)


@pytest.mark.parametrize("limit", ["-Sn", "-n"], ids=["soft", "hard"])
def test_more_clients_than_descriptors(tmp_path: Path, limit: str) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    limited = ["bash", "-c", f'ulimit {limit} 1024 && exec "$@"', "bash"]
    with Server(tmp_path, "--root", "root", before=limited) as server:
        early, port = Client(server.address), int(server.address.split(":")[1])
        early.upload("x", X)
        with ExitStack() as stack:
            connections = [
                stack.enter_context(socket.create_connection(("127.0.0.1", port), TIMEOUT))
                for _ in range(1100)
            ]
            # The server either opens with its settings, or hangs up.
            greeted = sum(bool(connection.recv(1)) for connection in connections)
            assert greeted == 1100 if limit == "-Sn" else 600 < greeted < 1024
            early.run(save={"name": "x", "path": "x.npy"})
        wait_until(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) < 100)
        assert_same(Client(server.address).fetch("x"), X)
    assert ("raise ulimit -n" in server.log.read_text()) == (limit == "-n")


def test_tls_and_token(tmp_path: Path, token: str) -> None:
    ca = tmp_path / "cert.pem"
    with Server(tmp_path, *TLS, "--token-file", "token", "--stall-timeout", "3") as server:
        client = Client(server.address, token, ca)
        client.upload("x", BIG)
        for wrong in ["", token[:-1], token + "0", token[::-1]]:
            stranger = Client(server.address, wrong, ca)
            for call in [
                lambda c: c.run(drop={"name": "x"}),
                lambda c: c.fetch("x[0]"),
                lambda c: c.upload("x", X),
                lambda c: c.names(),
                lambda c: c.statistics(),
                lambda c: c.stub.Stop(pb.StopRequest(), **c.options),
                lambda c: ProtoReflectionDescriptorDatabase(c.channel).get_services(),
            ]:
                with refused(Code.UNAUTHENTICATED, "token"):
                    call(stranger)
        for method in ["Run", "Fetch", "List", "GetStatistics", "Stop"]:
            path = f"/shardex.v1.Slicer/{method}"
            for unread in [b"\xff", bytes(17 << 20)]:
                with refused(Code.UNAUTHENTICATED, "token"):
                    stranger.channel.unary_unary(path)(unread, **stranger.options)
            with refused(Code.INVALID_ARGUMENT, "cannot be parsed"):
                client.channel.unary_unary(path)(b"\xff", **client.options)
        health_pb2_grpc.HealthStub(stranger.channel).Check(health_pb2.HealthCheckRequest())
        with refused(Code.UNAVAILABLE):
            Client(server.address, token).names()

        np.save("x.npy", X)
        for verb in [
            {"load": {"name": "y", "path": "x.npy"}},
            {"save": {"name": "x", "path": "y"}},
        ]:
            with refused(Code.PERMISSION_DENIED, "without --root"):
                client.run(**verb)

        stalled = Client(server.address, token, ca, slow=True).download("x")
        wait_until(lambda: "stalled for 3 s" in server.log.read_text())
        assert client.statistics().open_transfers == 0
        with refused(Code.CANCELLED):
            list(stalled)

        connect = ["--connect", server.address, "--tls-ca", "cert.pem"]
        assert_fails(["stop", *connect], "got no token")
        assert shardex("stop", *connect, "--token-file", "token").returncode == 0
        assert server.process.wait(TIMEOUT) == 0
        assert token[:-1] not in server.log.read_text()


def test_read_only_and_a_clean_stop(tmp_path: Path, token: str) -> None:
    np.save("x.npy", BIG)
    options = ["--mesh", "2", "--read-only", "--root", "root", "--token-file", "token"]
    with Server(tmp_path, "x=x.npy:S0", *options) as server:
        np.save("root/y.npy", X)
        client = Client(server.address, token)
        for verb in ["load", "get", "set", "save", "drop", "split", "merge"]:
            with refused(Code.PERMISSION_DENIED, "read-only"):
                client.run(**{verb: {}})
        with refused(Code.PERMISSION_DENIED, "read-only"):
            client.upload("y", X)
        with refused(Code.PERMISSION_DENIED, "read-only"):
            client.stub.Stop(pb.StopRequest(), **client.options)
        assert client.run(describe={"name": "x"}).layout == "S0"
        assert client.run(explain={"expr": "x[1:]"}).shape == [BIG.size - 1]
        assert client.run(info={"path": "y.npy"}).shape == [3, 4]
        assert client.statistics().ranks[1].quota_bytes > 0

        processes = descendants(server.process.pid)
        responses = Client(server.address, token, slow=True).download("x")
        first = next(responses)
        server.process.terminate()
        health = health_pb2_grpc.HealthStub(client.channel)
        ask = health_pb2.HealthCheckRequest()
        wait_until(lambda: health.Check(ask).status == health_pb2.HealthCheckResponse.NOT_SERVING)
        with refused(Code.UNAVAILABLE, "stopping"):
            client.names()
        assert_same(array_of([first, *responses]), BIG)
        assert server.process.wait(TIMEOUT) == 0
        assert not any(Path(f"/proc/{pid}").exists() for pid in processes)
