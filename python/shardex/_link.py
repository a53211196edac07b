"""A model from one job to another. A link is a second World, over the ranks of both.

In each call the trainer first sends the version, and a digest of its manifest. If the engine has
no plan for that digest, it gets the manifest, matches it with its own, and returns the plan.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, Self

from shardex import _core
from shardex._errors import message_of
from shardex._failures import Arguments
from shardex._layouts import as_integer
from shardex._manifests import Manifest, decoded_manifest, digest_of, encoded
from shardex._matching import match
from shardex._models import Config, Fuse, Model, Rename, Rules
from shardex._peers import Peer
from shardex._pieces import Pieces, check_apart, torch_ranks_of
from shardex._stores import seconds_to_wait
from shardex._world import World, world_or_default

_MOST_RANKS = 1 << 16
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError)


class Link:
    """Joins a trainer and an engine that were started apart, to send weights again and again.

    Every rank of a job makes one, and makes each call. Either job may start first. If a call fails
    because the other job has died or is late, the own World stays usable, and the next call waits
    for a new job.

    Args:
        address: `"host:port"`, where rank 0 of the trainer listens. With port 0, see `address`.
        role: `"send"` for the trainer, and `"receive"` for the engine.
        token: A secret that both have, such as one from `secrets.token_hex()`.
        timeout: Seconds to wait for the other job. By default SHARDEX_TIMEOUT, or else 600.
        world: The ranks of this job.
    """

    def __init__(
        self,
        address: str,
        role: Literal["send", "receive"],
        *,
        token: str | bytes,
        timeout: float | None = None,
        world: World | None = None,
    ) -> None:
        self._world = world_or_default(world)
        with Arguments("Link", self._world):
            if role not in ("send", "receive"):
                raise ValueError(f"got the role {role!r:.40}; expected 'send' or 'receive'")
            if not isinstance(token, str | bytes) or not token.strip():
                raise ValueError("got no token; expected a secret that the other job has too")
            if timeout is not None and not 0 < timeout <= math.inf:
                raise ValueError(f"got the time-out {timeout}; expected a positive number")
            secret = (token.encode() if isinstance(token, str) else token).strip()
        if len(set(self._world._all_gather([int(role == "send")]))) > 1:
            raise ValueError("the ranks got different roles; expected one for a whole World")
        self._role, self._timeout = role, seconds_to_wait(timeout)
        self._peer = Peer(address, secret, role == "send", self._timeout, self._world)
        self._is_closed = False
        self._both: World | None = None
        self._sync: _core.Sync | None = None
        # On an engine, what its plan is for: the sources' digest, the targets and the model.
        self._planned: tuple[str, Manifest, Model] | None = None
        self._bytes_sent = 0

    @property
    def address(self) -> str:
        """The address of the link. If its port was given as 0, this has the one that was chosen."""
        return self._peer.address

    @property
    def bytes_sent(self) -> int:
        """The bytes of weights that this rank has sent in calls that succeeded."""
        return self._bytes_sent

    def send(self, sources: Mapping[str, Any], version: int) -> None:
        """Wait for an engine, and return once it has these weights. `sources` are as for `Sync`.

        If they do not fit the engine's targets, both jobs get the error, and nothing is written.
        """
        torch_ranks = torch_ranks_of(self._world)
        with Arguments("send", self._world):
            self._check_call("send")
            version = as_integer(version)
            pieces = Pieces("source", sources, self._world, torch_ranks)
        if len(versions := set(self._world._all_gather([version]))) > 1:
            raise ValueError(f"the ranks got the versions {sorted(versions)}; expected one")
        manifest = pieces.gather("send")
        digest = digest_of(encoded(manifest))
        with self._failing(lambda: f"version {version} was not delivered"):
            if self._meet(digest, version)[0] != digest or self._sync is None:
                self._peer.swap(manifest)
                self._take_plan(self._peer.swap(None), self._world.size)
            self._run(pieces.in_order(manifest), [])

    def receive(
        self,
        targets: Mapping[str, Any],
        rules: Rules = None,
        config: Config = None,
        fuse: Fuse = None,
        *,
        rename: Rename = None,
        replicas: int = 1,
    ) -> int:
        """Wait for the trainer's next weights, write them in place, and return their version.

        The arguments are as for `Sync`. If the link fails, the error says that the targets are
        incomplete, and whether any were written. The next call that returns has written all.
        """
        torch_ranks = torch_ranks_of(self._world)
        with Arguments("receive", self._world):
            self._check_call("receive")
            model = Model(rules, config, fuse, rename, replicas)
            pieces = Pieces("target", targets, self._world, torch_ranks)
        manifest = pieces.gather("receive")
        with Arguments("receive", self._world):
            arrays = pieces.in_order(manifest)
            check_apart(manifest.names, [], arrays)
        last = self._planned
        fits = last is not None and last[1] == manifest and last[2].says_the_same(model)
        known = last[0] if all(self._world._all_gather([int(fits)])) and last else ""
        state = "nothing of a new version was written"
        with self._failing(lambda: f"the targets are incomplete: {state}"):
            digest, version = self._meet(known, 0)
            if digest != known or self._sync is None:
                assert self._both is not None
                self._planned = None
                answer = self._answer(self._peer.swap(None), manifest, model)
                self._peer.swap(answer)
                self._take_plan(answer, self._both.size - self._world.size)
                self._planned = digest, manifest, model
            state = f"they may hold parts of version {version}, and must not be used"
            try:
                self._run([], arrays)
            finally:
                pieces.note_write()
        return version

    def close(self) -> None:
        """Stop listening, and tell the other job to wait for a new one. Local."""
        self._close(goodbye=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._close(goodbye=error is None)

    def _close(self, goodbye: bool) -> None:
        self._is_closed = True
        self._peer.close(goodbye)
        self._forget()

    def _forget(self) -> None:
        self._both = self._sync = self._planned = None

    def _check_call(self, role: str) -> None:
        if self._is_closed:
            raise ValueError("the link is closed; expected a new one")
        if role != self._role:
            raise ValueError(f"the link was made to {self._role}; expected one made to {role}")

    @contextlib.contextmanager
    def _failing(self, outcome: Callable[[], str]) -> Iterator[None]:
        """Drops the link after a failure, unless the tensors merely did not fit."""
        try:
            yield
        except _MisfitError as misfit:
            kind = TypeError if misfit.args[0] else ValueError
            raise kind(f"[Link] {misfit.args[1]}") from None
        except BaseException as error:
            self._peer.hang_up(goodbye=isinstance(error, TimeoutError))
            self._forget()
            if not isinstance(error, TimeoutError | PermissionError | ConnectionError):
                raise
            raise type(error)(f"{message_of(error)}; {outcome()}") from None

    def _meet(self, digest: str, version: int) -> tuple[str, int]:
        """The other job's digest and version. Afterwards there is a World of both."""
        is_new, theirs = self._peer.meet([self._world.size, digest, version])
        match theirs:
            case [int(ranks), str(digest), int(version)] if 0 < ranks <= _MOST_RANKS:
                if is_new:
                    self._forget()
                    self._together(lambda: self._join(ranks))
                return digest, version
        raise ConnectionError(f"the other job opened with {theirs!r:.80}; expected a link's call")

    def _join(self, ranks: int) -> None:
        own = self._world
        gpu = None if own.device == "cpu" else int(own.device.partition(":")[2])
        options = _core.WorldOptions(
            gpu is not None, gpu, own.stream, None, self._timeout, None, None, None, None
        )
        rank = own.rank if self._role == "send" else ranks + own.rank
        self._both = _core.join_link(
            options, rank, ranks + own.size, lambda data: self._peer.gather(data, ranks)
        )

    def _answer(self, offered: Any, wanted: Manifest, model: Model) -> Any:
        """The engine's answer to a manifest: its plan, or why the sources do not fit."""
        assert self._both is not None
        try:
            sources = decoded_manifest(offered, self._both.size - self._world.size)
        except _MALFORMED:
            raise ConnectionError("the trainer has sent a manifest that is not valid") from None
        try:
            with Arguments("receive", self._world):
                plan = match(sources, wanted, model)
            digests = _core.gather_bytes(self._world, digest_of(encoded(plan)).encode())
            if len(set(digests)) > 1:
                raise ValueError("the engine's ranks got different rules, settings or names")
        except (TypeError, ValueError, OSError, RuntimeError) as error:
            return {"misfit": [isinstance(error, TypeError), message_of(error)]}
        return {"plan": plan}

    def _take_plan(self, answer: Any, trainer_ranks: int) -> None:
        self._sync = None
        match answer:
            case {"misfit": [bool(is_type), str(message)]}:
                raise _MisfitError(is_type, message[:2000])

        def prepare() -> None:
            assert self._both is not None
            with Arguments("link", self._both):
                routes, copies = answer["plan"]
                given = _core.SyncInput(routes, copies, trainer_ranks)
            self._sync = _core.Sync(self._both, "link", digest_of(encoded(answer)), given)

        self._together(prepare)

    def _run(self, sources: list[Any], targets: list[Any]) -> None:
        def run() -> None:
            assert self._both is not None
            assert self._sync is not None
            before = self._both.bytes_sent.data
            self._sync.bind(sources, targets)
            self._sync.run()
            with Arguments("link", self._both):
                self._both.synchronize()
            self._both._all_gather([])  # Every rank of the engine has written all its targets.
            self._sync.unbind()
            self._bytes_sent += self._both.bytes_sent.data - before

        self._together(run)

    def _together(self, work: Callable[[], None]) -> None:
        """Runs `work` in the World of both jobs, and fails on all ranks of this job or on none.

        In that World, ranks learn at different times that another has died, or never.
        """
        problem = b""
        try:
            work()
        except Exception as error:
            kind = b"T" if isinstance(error, TimeoutError) else b"C"
            problem = kind + message_of(error).encode(errors="replace")
        if problem:
            self._forget()  # Ranks that wait for this one then fail too.
        if first := next(filter(None, _core.gather_bytes(self._world, problem)), None):
            message = f"in the link, which counts the trainer's ranks first: {first[1:].decode()}"
            raise (TimeoutError if first.startswith(b"T") else ConnectionError)(message)


class _MisfitError(Exception):
    """The sources do not fit the targets. Both jobs know, so the link stays.

    Its arguments are whether the user gets a TypeError, and the message.
    """
