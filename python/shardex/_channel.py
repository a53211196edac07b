"""The gRPC side of the client.

The schema comes from the server, by reflection, into a pool of its own. So the package holds no
generated code that would tie it to one version of protobuf, or clash with the user's own.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shardex._warnings import warn

_SERVICE = "shardex.v1.Slicer"
_ERRORS_BY_CODE: dict[str, type[Exception]] = {
    "DEADLINE_EXCEEDED": TimeoutError,
    "PERMISSION_DENIED": PermissionError,
    "UNAUTHENTICATED": PermissionError,
    "UNAVAILABLE": ConnectionError,
}
_ERRORS_BY_KIND: dict[str, type[Exception]] = {
    "FILE": OSError,
    "INDEX": IndexError,
    "MEMORY": MemoryError,
    "TYPE": TypeError,
    "VALUE": ValueError,
    "NUMBER_OVERFLOW": OverflowError,
}


def _is_loopback(address: str) -> bool:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal():
        raise ValueError(f"got {address!r}; expected HOST:PORT, such as 127.0.0.1:7450")
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def _in_numbers(address: str) -> str:
    """A loopback address as the server spells it: localhost:7450 is 127.0.0.1:7450."""
    host, _, port = address.rpartition(":")
    host = "127.0.0.1" if host == "localhost" else "[::1]" if ":" in host else host
    return f"{host}:{int(port)}"


def _token_path(address: str) -> Path:
    """Where a server on this loopback address writes the token that it makes."""
    state = os.environ.get("XDG_STATE_HOME", "")
    folder = state if state.startswith("/") else os.path.expanduser("~/.local/state")
    return Path(
        folder, "shardex/tokens", f"{socket.gethostname()}-{_in_numbers(address)}"
    ).absolute()


def _as_dict(value: Any) -> Any:
    """A message as a dict. Unlike in protobuf's JSON, numbers are numbers and zeros are there."""
    if hasattr(value, "DESCRIPTOR"):
        return {
            field.name: _as_dict(getattr(value, field.name))
            for field in value.DESCRIPTOR.fields
            if not field.has_presence or value.HasField(field.name)
        }
    if isinstance(value, Mapping):
        return {key: _as_dict(entry) for key, entry in value.items()}
    return value if isinstance(value, str | bytes | int | float) else list(map(_as_dict, value))


class Channel:
    """Calls the methods of the service by name. Messages go in as dicts."""

    def __init__(
        self,
        address: str,
        token: str | None,
        tls_ca: str | os.PathLike[str] | None,
        timeout: float | None,
    ) -> None:
        try:
            import grpc
            from grpc_reflection.v1alpha import reflection_pb2_grpc
        except ImportError as error:
            raise ImportError("connect needs gRPC: pip install grpcio grpcio-reflection") from error
        self.address = address.strip()
        self._rpc_error = grpc.RpcError
        self._token, self._timeout = token, timeout
        is_local = _is_loopback(self.address)
        self._token_path = _token_path(self.address) if is_local and token is None else None
        options = [
            ("grpc.enable_http_proxy", int(not is_local)),
            ("grpc.max_receive_message_length", 256 << 20),
        ]
        if is_local and tls_ca is None:
            # Another user may listen at the other address of localhost, and would get the token.
            self._channel = grpc.insecure_channel(f"dns:///{_in_numbers(self.address)}", options)
        else:
            trusted = None if tls_ca is None else Path(tls_ca).read_bytes()
            credentials = grpc.ssl_channel_credentials(trusted)
            self._channel = grpc.secure_channel(f"dns:///{self.address}", credentials, options)
        try:
            with self._translating():
                self._methods = self._learn(reflection_pb2_grpc.ServerReflectionStub(self._channel))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, request: Mapping[str, Any]) -> dict[str, Any]:
        stub, message = self._methods[method]
        with self._translating():
            reply = dict(_as_dict(stub(message(**request), **self._call_options)))
        warn(reply.get("warnings", ()))
        return reply

    def stream(self, method: str, request: Mapping[str, Any]) -> Iterator[Any]:
        stub, message = self._methods[method]
        responses = stub(message(**request), **self._call_options)
        try:
            with self._translating():
                yield from responses
        finally:
            responses.cancel()

    def send(self, method: str, requests: Iterator[Mapping[str, Any]]) -> None:
        stub, message = self._methods[method]
        # gRPC would hide what is wrong with the first message behind an error of its own.
        first = message(**next(requests))

        def messages() -> Iterator[Any]:
            yield first
            yield from (message(**request) for request in requests)

        # gRPC's own thread reads the messages, and would finish the upload after Ctrl-C.
        call = stub.future(messages(), **self._call_options)
        try:
            with self._translating():
                warn(call.result().warnings)
        finally:
            call.cancel()

    @property
    def _call_options(self) -> dict[str, Any]:
        token = self._token
        if self._token_path is not None:
            # For each call, since a server that starts again makes a new one.
            with contextlib.suppress(OSError):
                token = self._token_path.read_text()
        metadata = [] if token is None else [("authorization", f"Bearer {token.strip()}")]
        return {"metadata": metadata, "timeout": self._timeout}

    def _learn(self, reflection: Any) -> dict[str, tuple[Any, Any]]:
        """Asks the server for its schema. Gives each method's stub and its class of requests."""
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
        from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

        question = ServerReflectionRequest(file_containing_symbol=_SERVICE)
        (answer,) = reflection.ServerReflectionInfo(iter([question]), **self._call_options)
        files = answer.file_descriptor_response.file_descriptor_proto
        if not files:
            raise ConnectionError(f"the server at {self.address} is not Shardex")
        pool = descriptor_pool.DescriptorPool()
        classes = message_factory.GetMessages(
            [descriptor_pb2.FileDescriptorProto.FromString(file) for file in files], pool
        )
        methods = {}
        for method in pool.FindServiceByName(_SERVICE).methods:
            ends = (method.client_streaming, method.server_streaming)
            kind = "_".join("stream" if streams else "unary" for streams in ends)
            request = classes[method.input_type.full_name]
            stub = getattr(self._channel, kind)(
                f"/{_SERVICE}/{method.name}",
                request_serializer=request.SerializeToString,
                response_deserializer=classes[method.output_type.full_name].FromString,
            )
            methods[method.name] = (stub, request)
        return methods

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        """Raises Python's own exceptions. gRPC's, with the status code, is their cause."""
        try:
            yield
        except self._rpc_error as error:
            code, message = error.code().name, error.details()
            kind = dict(error.trailing_metadata() or ()).get("shardex-error-kind", "")
            if not kind:
                message = f"[connect] {code} from {self.address}: {message}"
            if code == "NOT_FOUND":
                raise (FileNotFoundError if kind == "FILE" else KeyError)(message) from error
            known = _ERRORS_BY_CODE.get(code) or _ERRORS_BY_KIND.get(kind, RuntimeError)
            raise known(message) from error
