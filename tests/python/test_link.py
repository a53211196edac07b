"""Links between jobs of simulated ranks, and between processes that are killed."""

import contextlib
import hmac
import os
import random
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from weights import LLAMA, NORM, assert_equal, blank, engine, lacking, model, sharded

import shardex as sx
from shardex import _connection, _link

TOKEN = "a secret"
MPIRUN = [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "--bind-to", "none", "-n", "2"]


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture
def start():
    """Starts a job of simulated ranks, and gives the future of their results."""
    with ThreadPoolExecutor(4) as pool:
        yield lambda ranks, job, *args: pool.submit(sx.simulate, ranks, job, *args)


def train(address, versions=(1,), timeout=30):
    with sx.Link(address, "send", token=TOKEN, timeout=timeout) as link:
        for version in versions:
            link.send(sharded(model(version)), version=version)  # New memory each time.
        return link.bytes_sent


def serve(address, count=1, replicas=1, token=TOKEN, timeout=30):
    size = sx.world().size // replicas
    rank, versions = sx.world().rank % size, []
    targets = blank(engine(model(), rank, size, rows=40))
    with sx.Link(address, "receive", token=token, timeout=timeout) as link:
        for _ in range(count):
            versions.append(link.receive(targets, **LLAMA, replicas=replicas))
            assert_equal(targets, engine(model(versions[-1]), rank, size, rows=40))
    return versions


def connect(address):
    host, port = address.split(":")
    for _ in range(500):
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection((host, int(port)), timeout=30)
        time.sleep(0.02)
    raise AssertionError("nobody listens")


@pytest.mark.parametrize(("trainers", "engines", "replicas"), [(2, 3, 1), (3, 4, 2), (1, 1, 1)])
def test_each_version_arrives_and_each_element_crosses_once(
    start, address, trainers, engines, replicas
):
    served = start(engines, serve, address, 2, replicas)
    time.sleep(0.1)  # The engine is first.
    sent = start(trainers, train, address, (7, 8)).result()
    assert served.result() == [[7, 8]] * engines
    size = engines // replicas
    needed = sum(lacking(model(), rank, size, False, rows=40) for rank in range(size))
    assert sum(sent) == 2 * 2 * needed * replicas


def test_after_a_goodbye_each_side_waits_for_a_new_job(start, address):
    trained = start(2, train, address, (1, 2, 3))
    assert start(3, serve, address).result() == [[1]] * 3
    served = start(2, serve, address, 3)
    trained.result()
    start(1, train, address, (4,)).result()
    assert served.result() == [[2, 3, 4]] * 2


def test_a_misfit_is_an_error_of_both_jobs_and_the_link_goes_on(start, address):
    def trainer():
        with sx.Link(address, "send", token=TOKEN, timeout=30) as link:
            sources = sharded(model())
            link.send(sources, version=1)
            with pytest.raises(ValueError, match=rf"^\[send\] .*no source for the target '{NORM}'"):
                link.send({name: x for name, x in sources.items() if name != NORM}, version=2)
            with pytest.raises(ValueError, match=r"versions \[0, 1\]"):
                link.send(sources, version=sx.world().rank)
            link.send(model(3), version=3)
            link.send(model(3), version=4)

    def receiver():
        rank = sx.world().rank
        targets = blank(engine(model(), rank, 2))
        with sx.Link(address, "receive", token=TOKEN, timeout=30) as link:
            assert link.receive(targets, **LLAMA) == 1
            with pytest.raises(ValueError, match=rf"^\[receive\] .*no source .* '{NORM}'"):
                link.receive(targets, **LLAMA)
            assert_equal(targets, engine(model(), rank, 2))
            assert link.receive(targets, **LLAMA) == 3
            assert_equal(targets, engine(model(3), rank, 2))
            apart = blank(engine(model(), rank, 2, fuse={}))
            assert link.receive(apart, **LLAMA) == 4
            assert_equal(apart, engine(model(3), rank, 2, fuse={}))

    for job in [start(2, trainer), start(2, receiver)]:
        job.result()


def test_waiting_longer_than_the_own_worlds_time_out_leaves_it_usable(address):
    def job(role):
        world = sx.World(timeout=1.5)
        link = sx.Link(address, role, token=TOKEN, timeout=1.7, world=world)
        with link, pytest.raises(TimeoutError, match=f"waited 1.7 s for the .* at {address}"):
            link.send({}, version=1) if role == "send" else link.receive({})
        return sx.arange(3, 2, "S0", world=world).numpy().tolist()

    for role in ("send", "receive"):
        assert sx.simulate(2, job, role) == [[0, 1, 2]] * 2


def test_strangers_are_turned_away_and_do_not_keep_the_engine_waiting(start, address):
    trained = start(2, train, address)
    with contextlib.ExitStack() as stack:
        for _ in range(80):
            stack.enter_context(connect(address))  # These stay silent.
        seeded = random.Random(0)
        greeting = b"shardex link" + struct.pack("!I", 1)
        for opening in [b"GET / HTTP/1.1\r\n\r\n", greeting[:-1] + b"\2"] + [
            greeting[:kept] + seeded.randbytes(200) for kept in range(17)
        ]:
            with connect(address) as stranger, contextlib.suppress(ConnectionResetError):
                stranger.sendall(opening)
                heard = stranger.makefile("rb").read()
                assert heard[:16] == greeting
                assert heard[48:] in (b"", bytes(32))
        with pytest.raises(PermissionError, match="another token"):
            start(2, serve, address, 1, 1, "a guess").result()
        assert start(1, serve, address).result() == [[1]]
    trained.result()


@pytest.mark.parametrize(
    ("opening", "error"),
    [
        (b"shardex link\0\0\0\2" + bytes(32), "version 2 of the protocol; expected 1"),
        (b"SSH-2.0-OpenSSH_9.2\r\n", "no Shardex link"),
        (b"shardex link\0\0\0\1" + bytes(64), "another token"),
    ],
)
def test_an_engine_refuses_what_is_no_trainer(start, opening, error):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        served = start(2, serve, f"127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as other:
            other.sendall(opening)
            with pytest.raises(OSError, match=error):
                served.result()
            assert TOKEN.encode() not in other.recv(1000)


def sealed(key, message):
    seal = hmac.digest(key, b"engine 0 " + message, "sha256")
    return struct.pack("!I", len(message)) + message + seal


@pytest.mark.parametrize(
    ("frame", "error"),
    [
        (lambda key: struct.pack("!I", _connection.MOST_MESSAGE_BYTES + 1), "more than the prot"),
        (lambda key: sealed(key, b'[1,"",0]').replace(b"[1", b"[2", 1), "changed on its way"),
        (lambda key: sealed(key, b"[" * 100_000), "no JSON"),
        (lambda key: sealed(key, b'[1000000000,"",0]'), "expected a link's call"),
    ],
)
def test_bad_messages_of_one_who_has_the_token_are_errors(start, address, frame, error):
    trained = start(2, train, address)
    with connect(address) as other:
        key = hmac.digest(TOKEN.encode(), other.makefile("rb").read(48)[16:] + bytes(32), "sha256")
        other.sendall(b"shardex link\0\0\0\1" + bytes(32) + hmac.digest(key, b"engine", "sha256"))
        other.sendall(frame(key))
        with pytest.raises(ConnectionError, match=error):
            trained.result()


def damaged(value, seeded):
    """With one item somewhere in it replaced."""
    if isinstance(value, dict):
        return {key: damaged(item, seeded) for key, item in value.items()}
    if isinstance(value, list | tuple) and value and seeded.random() < 0.9:
        at = seeded.randrange(len(value))
        return [*value[:at], damaged(value[at], seeded), *value[at + 1 :]]
    return seeded.choice([None, -1, 3, 2**40, 2**70, 0.5, "S9", [], [[]], {}])


def test_damaged_manifests_and_plans_never_write_outside_the_targets(start, address, monkeypatch):
    seed = int(os.environ.get("SHARDEX_FUZZ_SEED", 0))  # From tests/fuzz/run.
    seeded, rounds = random.Random(seed), 500 if seed else 30
    answer = _link.Link._answer

    def spoil(link, offered, *rest):
        if seeded.random() < 0.5:
            return answer(link, damaged(offered, seeded), *rest)
        return damaged(answer(link, offered, *rest), seeded)

    def outcomes(role, call):
        with sx.Link(address, role, token=TOKEN, timeout=30) as link:
            for version in range(rounds):
                try:
                    yield call(link, version)
                except (ValueError, TypeError, ConnectionError):
                    yield "refused"

    def trainer():  # Each has another dtype than the last, and so needs a plan.
        models = [model(layers=1, dtype=dtype) for dtype in ("f4", "f8")]
        return list(outcomes("send", lambda link, n: link.send(sharded(models[n % 2]), n)))

    def receiver():
        pieces = engine(model(layers=1), 0, 1)
        guarded = {name: np.pad(x, 2, constant_values=9) for name, x in pieces.items()}
        targets = {name: x[(slice(2, -2),) * x.ndim] for name, x in guarded.items()}
        results = list(outcomes("receive", lambda link, _: link.receive(targets, **LLAMA)))
        for x in targets.values():
            x[...] = 9
        assert all((x == 9).all() for x in guarded.values())
        return results

    monkeypatch.setattr(_link.Link, "_answer", spoil)
    sent, received = (job.result()[0] for job in [start(1, trainer), start(1, receiver)])
    assert [one == "refused" for one in sent] == [one == "refused" for one in received]
    assert sent.count("refused") > rounds // 2


def test_arguments_and_where_it_listens():
    def job():
        for arguments, options, error in [
            (("127.0.0.1:0", "both"), {"token": TOKEN}, "'send' or 'receive'"),
            (("127.0.0.1:0", "send"), {"token": ""}, "no token"),
            (("127.0.0.1:0", "send"), {"token": None}, "no token"),
            ((":7450", "send"), {"token": TOKEN}, "expected one like"),
            (("127.0.0.1:0", "receive"), {"token": TOKEN}, "port 0"),
            (("127.0.0.1:0", "send"), {"token": TOKEN, "timeout": 0}, "positive"),
        ]:
            with pytest.raises(ValueError, match=rf"^\[Link\] .*{error}"):
                sx.Link(*arguments, **options)
        with sx.Link("127.0.0.1:0", "send", token=TOKEN) as link:
            port = int(link.address.split(":")[1])
            rows = [row.split() for row in Path("/proc/net/tcp").read_text().splitlines()]
            listening = [row[1] for row in rows if row[3] == "0A" and row[1][9:] == f"{port:04X}"]
            assert listening == [f"0100007F:{port:04X}"]
            with pytest.raises(OSError, match=f"cannot listen on {link.address}"):
                sx.Link(link.address, "send", token=TOKEN)
            with pytest.raises(ValueError, match="made to send"):
                link.receive({})
        with pytest.raises(ValueError, match="closed"):
            link.send({}, version=1)

    sx.simulate(2, job)


# The victim dies where it would call `where`, when version 2 is due.
VICTIM = """
import os, signal, sys, test_link, shardex as sx
from shardex import _core, _link
role, address, where, name = sys.argv[1:]
owner = _link.Link if where == "_meet" else _core.Sync
calls, original = [], getattr(owner, where)
def dying(*arguments):
    calls.append(0)
    if len(calls) == 2:
        os.kill(os.getpid(), getattr(signal, name))
    return original(*arguments)
setattr(owner, where, dying)
work = (test_link.train, address, (1, 2)) if role == "send" else (test_link.serve, address, 2)
sx.simulate(1, *work)
"""
SURVIVOR = """
import sys, pytest, shardex as sx
from test_link import *
role, address, error, timeout = sys.argv[1:]
world = sx.world()
targets = blank(engine(model(), world.rank, 2))
with sx.Link(address, role, token=TOKEN, timeout=float(timeout)) as link:
    def call(version):
        if role == "send":
            return link.send(sharded(model(version)), version=version)
        assert link.receive(targets, **LLAMA) == version
        assert_equal(targets, engine(model(version), world.rank, 2))
    call(1)
    with pytest.raises((ConnectionError, TimeoutError), match=error):
        call(2)
    assert sx.arange(3, 2, "S0").numpy().tolist() == [0, 1, 2]
    if world.rank == 0:
        print("failed", flush=True)
    call(3)
"""


@pytest.mark.parametrize(
    ("role", "where", "signal", "error"),
    [
        ("send", "_meet", "SIGKILL", "the engine is gone; version 2 was not delivered"),
        ("send", "run", "SIGKILL", "version 2 was not delivered"),
        ("receive", "_meet", "SIGKILL", "incomplete: nothing of a new version was written"),
        ("receive", "run", "SIGKILL", "incomplete: they may hold parts of version 2"),
        ("receive", "run", "SIGSTOP", "waited 3 s.*incomplete: they may hold parts of version 2"),
    ],
)
def test_a_job_under_mpirun_outlives_the_other_and_links_again(
    start, address, role, where, signal, error
):
    other = "receive" if role == "send" else "send"
    timeout = "3" if signal == "SIGSTOP" else "30"
    options = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE, "text": True}
    python = [sys.executable, "-B", "-c"]
    with contextlib.ExitStack() as stack:
        victim = subprocess.Popen([*python, VICTIM, other, address, where, signal], **options)
        stack.callback(victim.communicate)
        stack.callback(victim.kill)
        if role == "receive":
            connect(address).close()
        survivor = subprocess.Popen(
            [*MPIRUN, *python, SURVIVOR, role, address, error, timeout], **options
        )
        stack.callback(survivor.communicate)
        stack.callback(survivor.terminate)
        assert survivor.stdout.readline() == "failed\n"
        victim.kill()
        victim.wait()
        again = start(3, serve, address) if role == "send" else start(3, train, address, (3,))
        again.result()
        assert survivor.wait(30) == 0
