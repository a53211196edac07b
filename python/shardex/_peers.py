"""The other job of a link, as all ranks of this one see it. Everything here is collective.

Rank 0 alone has the connection, and tells the others what it hears. All ranks poll together, so
however long the other job takes, none waits long in its own World, which stays usable.
"""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Callable
from typing import Any

from shardex import _core
from shardex._connection import Connection, Dialer, Listener, parse_address
from shardex._failures import Arguments
from shardex._manifests import encoded
from shardex._world import World

_ERRORS = (TimeoutError, PermissionError, ConnectionError)
_LONGEST_PAUSE = 0.02


class Peer:
    def __init__(
        self, address: str, token: bytes, listens: bool, timeout: float, world: World
    ) -> None:
        self._world, self._timeout, self._listens = world, timeout, listens
        self._name = "engine" if listens else "trainer"
        self._door: Listener | Dialer | None = None
        self._connection: Connection | None = None
        with Arguments("Link", world):
            host, port = parse_address(address)
            if port == 0 and not listens:
                raise ValueError("got the port 0; expected that of the trainer's link.address")
            if world.rank == 0:
                try:
                    self._door = (Listener if listens else Dialer)(host, port, token)
                except OSError as error:
                    raise OSError(error.errno, f"cannot listen on {address}: {error}") from None
        port = world._all_gather([self._door.port if self._door else 0])[0]
        self.address = f"{address.rpartition(':')[0]}:{port}"

    def meet(self, own: object) -> tuple[bool, Any]:
        """Like `swap`, but first waits for a job if none is connected. Also says if it is new."""
        is_new, is_sent = False, False

        def poll() -> bytes | None:
            nonlocal is_new, is_sent
            assert self._door is not None
            if self._connection is None:
                self._connection, is_new, is_sent = self._door.poll(), True, False
            if self._connection is None:
                return None
            if not is_sent:
                self._connection.send(encoded(own))
                is_sent = True
            self._connection.poll()
            if self._connection.said_goodbye:
                self.hang_up()
                return None
            message = self._take()
            return message and bytes([is_new]) + message

        reply = self._wait(poll)
        return bool(reply[0]), self._decoded(reply[1:])

    def swap(self, own: object) -> Any:
        """Sends rank 0's `own` to the other job as JSON, and returns what that has sent."""
        unsent = [own]

        def poll() -> bytes | None:
            assert self._connection is not None
            if unsent:
                self._connection.send(encoded(unsent.pop()))
            self._connection.poll()
            if self._connection.said_goodbye and not self._connection.messages:
                raise ConnectionError(f"the {self._name} has left")
            return self._take()

        return self._decoded(self._wait(poll))

    def gather(self, own: bytes, ranks: int) -> list[bytes]:
        """The bytes of the trainer's ranks, and then the engine's. The other job has `ranks`."""
        ours = _core.gather_bytes(self._world, own)
        texts = self.swap([base64.b64encode(one).decode() for one in ours])
        theirs = [base64.b64decode(text) for text in texts]
        if len(theirs) != ranks or not all(theirs):
            raise ConnectionError(f"the {self._name} gave no address for some of its {ranks} ranks")
        return ours + theirs if self._listens else theirs + ours

    def _take(self) -> bytes | None:
        connection = self._connection
        assert connection is not None
        is_done = connection.messages and (connection.is_flushed or connection.said_goodbye)
        return connection.messages.popleft() if is_done else None

    def _decoded(self, message: bytes) -> Any:
        try:
            return json.loads(message)
        except (ValueError, RecursionError):
            raise ConnectionError(f"the {self._name} has sent a message that is no JSON") from None

    def _wait(self, poll: Callable[[], bytes | None]) -> bytes:
        start = time.monotonic()
        while True:
            waited = time.monotonic() - start
            news = self._news(poll, waited) if self._world.rank == 0 else b""
            if not (news := _core.broadcast_bytes(self._world, 0, news)):
                time.sleep(min(waited / 16, _LONGEST_PAUSE))
            elif news[0] < len(_ERRORS):
                raise _ERRORS[news[0]](news[1:].decode())
            else:
                return news[1:]

    def _news(self, poll: Callable[[], bytes | None], waited: float) -> bytes:
        """What rank 0 tells the others. It is empty while there is nothing to tell.

        Otherwise it is `+` and the result, or a position in `_ERRORS` and the message.
        """
        try:
            if (result := poll()) is not None:
                return b"+" + result
            if waited > self._timeout:
                problem = self._door.last_problem if self._door and not self._connection else ""
                raise TimeoutError(
                    f"waited {self._timeout:g} s for the {self._name} at {self.address}"
                    + (f" ({problem})" if problem else "")
                )
        except OSError as error:
            kind = next((at for at, kind in enumerate(_ERRORS) if isinstance(error, kind)), -1)
            return bytes([kind % len(_ERRORS)]) + str(error).encode(errors="replace")
        return b""

    # These two are local.

    def hang_up(self, goodbye: bool = False) -> None:
        """After a goodbye the other job waits for a new one, and otherwise it gets an error."""
        if self._connection is not None:
            self._connection.close(goodbye)
        elif self._door is not None:
            self._door.hang_up()
        self._connection = None

    def close(self, goodbye: bool) -> None:
        if self._door is not None:
            self._door.close()  # First, so that the other job does not connect to it again.
        self.hang_up(goodbye)
