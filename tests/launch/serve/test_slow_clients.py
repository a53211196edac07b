"""Clients that dawdle, vanish or give up, and ranks that are held up."""

import os
import queue
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from server import (
    MIB,
    Client,
    Code,
    Server,
    array_of,
    assert_same,
    descendants,
    header_of,
    pb,
    refused,
    request_pb2,
    wait_until,
)

# 8 MiB a rank, and far more than the buffers between the server and a slow client hold.
BIG = np.arange(8 * MIB, dtype=np.int32).reshape(2048, -1)


def begun(server: Server, expr: str) -> tuple[Any, Any]:
    responses = Client(server.address, slow=True).download(expr)
    return next(responses), responses


def test_a_download_shows_one_moment_and_holds_nobody_up(server: Server, client: Client) -> None:
    client.upload("x", BIG, layout="S0,S1")
    client.run(get={"name": "view", "expr": "x[::-1]"})
    resident = client.used()
    first, rest = begun(server, "x[:, 1:]")
    client.run(set={"target": "x[0, 0]", "value": "-1"})
    assert client.used() == resident, "a write that it cannot see costs no copy"
    client.run(set={"target": "view[:5]", "value": "-1"})
    assert client.fetch("x[-1, -1]") == -1
    assert [used > was for used, was in zip(client.used(), resident, strict=True)] == [0, 0, 1, 1]
    client.run(drop={"name": "view"})
    client.upload("x", BIG[:1])
    assert client.statistics().open_transfers == 1
    assert_same(array_of([first, *rest]), BIG[:, 1:])


def test_without_memory_the_download_fails_and_not_the_write(
    server: Server, client: Client
) -> None:
    client.upload("x", BIG, layout="S0", mesh="2@1,2")
    client.upload("filler", BIG[:512])
    first, rest = begun(server, "x")
    client.run(set={"target": "x[...]", "value": "-1"})
    received = [first.data]
    with refused(Code.ABORTED, "fetch it again"):
        received.extend(response.data for response in rest)
    assert BIG.tobytes().startswith(b"".join(received))
    assert client.fetch("x[5, 5]") == -1


def test_open_transfers_are_limited_and_end_with_their_client(
    server: Server, client: Client
) -> None:
    client.upload("x", BIG, layout="S0,S1")
    slow = [Client(server.address, slow=True) for _ in range(3)]
    downloads = [one.download("x") for one in slow]
    wait_until(lambda: client.statistics().open_transfers == 3)
    with refused(Code.RESOURCE_EXHAUSTED, "3 large transfers"):
        client.fetch("x")
    with refused(Code.RESOURCE_EXHAUSTED, "3 large transfers"):
        client.upload("y", BIG[:100])
    client.upload("y", BIG[:2])
    assert_same(client.fetch("x[:2]"), BIG[:2])
    downloads[0].cancel()
    slow[1].channel.close()
    wait_until(lambda: client.statistics().open_transfers == 1)
    assert_same(array_of(list(downloads[2])), BIG)


def test_an_unfinished_upload_leaves_nothing(server: Server, client: Client) -> None:
    client.upload("x", BIG[:1])
    before = client.used()
    for ending in ["cancel", "vanish", "close", "deadline"]:
        other, messages = Client(server.address), queue.Queue()
        timeout = 0.5 if ending == "deadline" else None
        call = other.stub.Upload.future(
            iter(messages.get, None), **other.options | {"timeout": timeout}
        )
        messages.put(header_of("x", BIG, layout="S0,S1"))
        messages.put(pb.UploadRequest(data=bytes(3 * MIB)))
        if ending != "deadline":
            wait_until(lambda: client.used() == [used + 8 * MIB for used in before])
        assert_same(client.fetch("x"), BIG[:1])
        if ending == "cancel":
            call.cancel()
        elif ending == "vanish":
            other.channel.close()
        elif ending == "close":
            messages.put(None)
        wait_until(lambda call=call: call.done() and client.used() == before)
        messages.put(None)
        assert_same(client.fetch("x"), BIG[:1])


@contextmanager
def held_up(server: Server, client: Client) -> Iterator[None]:
    """Meanwhile one request is under way, and waits for a rank that is paused."""
    rank = descendants(server.process.pid)[-1]
    os.kill(rank, signal.SIGSTOP)
    try:
        look = request_pb2.Request(describe={"name": "n"})
        with refused(Code.DEADLINE_EXCEEDED):
            client.stub.Run(look, **client.options | {"timeout": 1.5})
        yield
    finally:
        os.kill(rank, signal.SIGCONT)


ADD_ONE = request_pb2.Request(set={"target": "n[...]", "value": "1", "accumulate": True})


def test_large_messages_that_wait_count_against_the_quota(server: Server, client: Client) -> None:
    client.upload("n", np.zeros(4, np.int64), layout="S0")
    before = client.used()
    array = {"name": "a", "dtype": "int8", "shape": [7 * MIB], "data": bytes(7 * MIB)}
    room = (32 * MIB - before[0]) // (7 * MIB)
    with held_up(server, client):
        calls = [client.download("n", arrays=[array]) for _ in range(room + 2)]
        wait_until(lambda: sum(call.done() for call in calls) == 2)
        for call in calls:
            if call.done():
                assert (call.code(), "quota" in call.details()) == (Code.RESOURCE_EXHAUSTED, True)
            call.cancel()
    wait_until(lambda: client.used() == before)


def test_the_queue_is_bounded(server: Server, client: Client) -> None:
    client.upload("n", np.zeros(4, np.int64), layout="S0")
    with held_up(server, client):
        calls = [client.stub.Run.future(ADD_ONE, **client.options) for _ in range(11)]
        wait_until(lambda: sum(call.done() for call in calls) >= 3)
    codes = [call.code() for call in calls]
    assert (codes.count(Code.OK), codes.count(Code.RESOURCE_EXHAUSTED)) == (8, 3)
    assert client.fetch("n").tolist() == [8] * 4


def test_calls_that_end_before_their_turn_never_run(server: Server, client: Client) -> None:
    client.upload("n", np.zeros(4, np.int64), layout="S0")
    earlier = server.log.read_text().count("had its turn")
    with held_up(server, client):
        cancelled = client.stub.Run.future(ADD_ONE, **client.options)
        with refused(Code.DEADLINE_EXCEEDED):
            client.stub.Run(ADD_ONE, **client.options | {"timeout": 1.5})
        cancelled.cancel()
        wait_until(lambda: server.log.read_text().count("had its turn") == earlier + 2)
    assert client.fetch("n").tolist() == [0] * 4
