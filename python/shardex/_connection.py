"""The TCP connection between the first ranks of two jobs. It carries manifests, but no weights.

Each side opens with `_GREETING`. The engine then proves that it has the token, and the trainer
answers with its own proof, or with zeros. A proof is an HMAC of both nonces, so the token never
travels. Each later message is a length, that many bytes, and an HMAC of them and their number.
An empty message says goodbye. Nothing here waits: callers poll.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import re
import secrets
import socket
import struct
import weakref
from collections import deque
from collections.abc import Generator

PROTOCOL = 1
MOST_MESSAGE_BYTES = 64 << 20
_MAGIC = b"shardex link"
_GREETING = struct.Struct("!12sI32s")  # Those bytes, the protocol, and a nonce.
_LENGTH = struct.Struct("!I")
_PROOF_BYTES = 32
_MOST_UNREAD = 4
_MOST_STRANGERS = 64
_SECONDS_TO_CONNECT = 1

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited() -> None:
    """A child such as a DataLoader worker would hide its parent's death, and keep its port."""
    for inherited in list(_sockets):
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited)


class RefusedError(ConnectionError):
    """The other side is no link of this protocol, so trying again is of no use."""


def parse_address(address: object) -> tuple[str, int]:
    pattern = r"(?:\[([0-9A-Za-z:.%]+)\]|([\w.-]+)):([0-9]{1,5})"
    match = re.fullmatch(pattern, address) if isinstance(address, str) else None
    if match is None or int(match[3]) > 65535:
        raise ValueError(f"got the address {address!r:.80}; expected one like '127.0.0.1:7450'")
    return match[1] or match[2], int(match[3])


class Connection:
    def __init__(self, tcp: socket.socket, token: bytes, listens: bool) -> None:
        tcp.setblocking(False)
        _sockets.add(tcp)
        self._tcp, self._token = tcp, token
        self._own, self._other = (b"trainer", b"engine") if listens else (b"engine", b"trainer")
        self._key: bytes | None = None
        self._sent = 0
        self._output, self._input = bytearray(), bytearray()
        self.messages: deque[bytes] = deque()
        self.said_goodbye = False
        self._reader = self._read(listens)
        self._wanted = next(self._reader)

    @property
    def is_trusted(self) -> bool:
        return self._key is not None

    @property
    def is_flushed(self) -> bool:
        return not self._output

    def _read(self, listens: bool) -> Generator[int, bytes, None]:
        """Yields how many bytes it needs next."""
        nonce = secrets.token_bytes(32)
        self._output += _GREETING.pack(_MAGIC, PROTOCOL, nonce)
        if (yield len(_MAGIC)) != _MAGIC:
            raise RefusedError("the other side is no Shardex link")
        if (protocol := _LENGTH.unpack((yield _LENGTH.size))[0]) != PROTOCOL:
            raise RefusedError(
                f"the other side speaks version {protocol} of the protocol; expected {PROTOCOL}, "
                "as in this release of Shardex"
            )
        theirs = yield len(nonce)
        key = hmac.digest(self._token, nonce + theirs if listens else theirs + nonce, "sha256")
        if not listens:
            self._output += hmac.digest(key, self._own, "sha256")
        is_valid = hmac.compare_digest(
            (yield _PROOF_BYTES), hmac.digest(key, self._other, "sha256")
        )
        if listens:
            self._output += hmac.digest(key, self._own, "sha256") if is_valid else bytes(32)
        if not is_valid:
            raise PermissionError("the other side has another token; expected the same on both")
        self._key = key
        for number in range(2**63):
            (length,) = _LENGTH.unpack((yield _LENGTH.size))
            if length > MOST_MESSAGE_BYTES or len(self.messages) == _MOST_UNREAD:
                raise RefusedError("the other side has sent more than the protocol allows")
            signed = yield length + _PROOF_BYTES
            message = signed[:length]
            if not hmac.compare_digest(signed[length:], self._seal(self._other, number, message)):
                raise RefusedError("a message of the other side was changed on its way")
            if message:
                self.messages.append(message)
            self.said_goodbye = not message

    def _seal(self, sender: bytes, number: int, message: bytes) -> bytes:
        assert self._key is not None
        return hmac.digest(self._key, b"%s %d %s" % (sender, number, message), "sha256")

    def send(self, message: bytes) -> None:
        if len(message) > MOST_MESSAGE_BYTES:
            raise ConnectionError(
                f"the names and layouts take {len(message)} bytes; expected at most "
                f"{MOST_MESSAGE_BYTES}"
            )
        self._output += _LENGTH.pack(len(message)) + message
        self._output += self._seal(self._own, self._sent, message)
        self._sent += 1

    def _flush(self) -> None:
        # If the other side is gone, reading tells whether it said goodbye.
        with contextlib.suppress(OSError):
            while self._output:
                del self._output[: self._tcp.send(self._output, socket.MSG_NOSIGNAL)]

    def poll(self) -> None:
        """Sends and reads what it can. Raises an OSError once the connection is of no more use."""
        self._flush()
        was_trusted = self.is_trusted
        try:
            # It stops after the handshake, so that a later failure is not taken for a stranger's.
            while not self.said_goodbye and self.is_trusted == was_trusted:
                data = self._tcp.recv(min(self._wanted - len(self._input), 1 << 20))
                if not data:
                    raise ConnectionResetError
                self._input += data
                if len(self._input) == self._wanted:
                    self._wanted = self._reader.send(bytes(self._input))
                    self._input.clear()
        except BlockingIOError:
            return
        except (ConnectionResetError, BrokenPipeError):
            raise ConnectionResetError(f"the {self._other.decode()} is gone") from None
        finally:
            self._flush()

    def close(self, goodbye: bool = False) -> None:
        if goodbye and self.is_trusted:
            self.send(b"")
            self._flush()
        self._tcp.close()


def _without_delay(tcp: socket.socket) -> socket.socket:
    with contextlib.suppress(OSError):  # It may be reset already, which its first read will tell.
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tcp


class Listener:
    """The trainer's end. A stranger is a connection that has not yet proved that it has the token.

    Strangers, however silent or many, do not keep an engine waiting.
    """

    def __init__(self, host: str, port: int, token: bytes) -> None:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        self._tcp = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        self._tcp.setblocking(False)
        _sockets.add(self._tcp)
        self.port: int = self._tcp.getsockname()[1]
        self._token = token
        self._strangers: deque[Connection] = deque()
        self.last_problem = ""

    def poll(self) -> Connection | None:
        # Only a few at a time, so that a flood cannot push out an engine in mid-handshake.
        for _ in range(_MOST_STRANGERS // 8):
            try:
                tcp, _ = self._tcp.accept()
            except OSError:
                break
            if len(self._strangers) == _MOST_STRANGERS:
                self._strangers.popleft().close()
            self._strangers.append(Connection(_without_delay(tcp), self._token, listens=True))
        for stranger in list(self._strangers):
            try:
                stranger.poll()
            except OSError as error:
                self.last_problem = f"one was turned away: {error}"
                self._strangers.remove(stranger)
                stranger.close()
                continue
            if stranger.is_trusted:
                self._strangers.remove(stranger)
                return stranger
        return None

    def hang_up(self) -> None:
        while self._strangers:
            self._strangers.pop().close()

    def close(self) -> None:
        self.hang_up()
        self._tcp.close()


class Dialer:
    """The engine's end. It tries until a trainer listens."""

    def __init__(self, host: str, port: int, token: bytes) -> None:
        self._host, self.port, self._token = host, port, token
        self._attempt: Connection | None = None
        self.last_problem = ""

    def poll(self) -> Connection | None:
        try:
            attempt = self._attempt = self._attempt or self._dial()
            attempt.poll()
        except OSError as error:
            self.hang_up()
            if isinstance(error, RefusedError | PermissionError):
                raise
            self.last_problem = f"the last try gave: {error}"
            return None
        if not attempt.is_trusted:
            return None
        self._attempt = None
        return attempt

    def _dial(self) -> Connection:
        tcp = socket.create_connection((self._host, self.port), _SECONDS_TO_CONNECT)
        if tcp.getsockname() == tcp.getpeername():  # It was given that port, and so met itself.
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            tcp.close()
            raise ConnectionRefusedError("nobody listens")
        return Connection(_without_delay(tcp), self._token, listens=False)

    def hang_up(self) -> None:
        if self._attempt is not None:
            self._attempt.close()
        self._attempt = None

    close = hang_up
