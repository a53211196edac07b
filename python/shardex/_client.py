"""A client of `shardex serve`. It needs no mpirun, and starts no MPI.

with shardex.connect("127.0.0.1:7450") as client:
    client.upload("x", array, layout="S0")
    part = client["x"][1:, ::2]
"""

from __future__ import annotations

import cmath
import itertools
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardex._arrays import dtype_name, numpy_dtype, unmasked
from shardex._channel import Channel
from shardex._errors import names_errors
from shardex._fetched import Fetched
from shardex._operands import assigned, comparable
from shardex._warnings import warn

_CHUNK_BYTES = 1 << 20
_INLINE_BYTES = 15 << 20  # The server takes messages of 16 MiB.
_serial = itertools.count()

_Arrays = dict[str, NDArray[Any]]


def connect(
    address: str,
    *,
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Client:
    """Connects to the server at `address`, such as `"127.0.0.1:7450"`.

    `token` is the content of the server's --token-file. The token that a server makes for itself
    is found by the address. TLS is used beyond loopback, and wherever `tls_ca` names a PEM file of
    certificates to trust. `timeout` limits each call, in seconds.
    """
    return Client(Channel(address, token, tls_ca, timeout))


class Client:
    """The tensors of one server, by name. Threads may share it.

    `connect` makes one, and `close` or the end of a `with` block closes it.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __getitem__(self, name: str) -> RemoteTensor:
        """A handle on a name, or on any expression. Nothing is sent until it is used."""
        return RemoteTensor(self, name if name.isidentifier() else f"({name})", {})

    def __delitem__(self, name: str) -> None:
        """Drops that tensor from the server."""
        self.run({"drop": {"name": name}})

    def __iter__(self) -> Iterator[str]:
        """The names of the server's tensors."""
        return iter([entry.name for entry in self._channel.stream("List", {})])

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the connection. The server keeps its tensors."""
        self._channel.close()

    def fetch(self, expression: str, /, **arrays: ArrayLike) -> NDArray[Any]:
        """The value of an expression, such as `fetch("x[m, 1:]", m=mask)`, in new memory."""
        return self._fetch(expression, {name: np.asarray(given) for name, given in arrays.items()})

    def upload(
        self, name: str, array: ArrayLike, *, layout: str = "", mesh: str = ""
    ) -> RemoteTensor:
        """Stores an array under `name`. Without a layout, every rank holds all of it."""
        self._upload(np.asarray(unmasked(array)), name=name, layout=layout, mesh=mesh)
        return self[name]

    def run(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Runs a request, and gives its reply. Both are the JSON of `shardex run`, as dicts.

        For example: `client.run({"load": {"name": "x", "path": "x.npy"}})`.
        """
        return self._channel.call("Run", request)

    def statistics(self) -> dict[str, Any]:
        """The memory of each rank, and the counts, bytes and latencies of calls."""
        return self._channel.call("GetStatistics", {})

    def stop(self) -> dict[str, Any]:
        """Stops the server. Gives how many tensors were `saved` in `state`, or the `dropped`."""
        return self._channel.call("Stop", {})

    def _fetch(
        self, expression: str, arrays: _Arrays, kind: type[NDArray[Any]] = np.ndarray
    ) -> NDArray[Any]:
        responses = self._channel.stream("Fetch", {"expr": expression, "arrays": _inline(arrays)})
        first = next(responses)
        result = kind(tuple(first.header.shape), numpy_dtype(first.header.dtype))
        memory, filled = np.asarray(result).reshape(-1).view(np.uint8), 0
        for response in itertools.chain([first], responses):
            data = np.frombuffer(response.data, np.uint8)
            memory[filled : filled + data.size] = data
            filled += data.size
        if filled != result.nbytes:
            raise ConnectionError(f"got {filled} bytes; expected {result.nbytes}")
        warn(first.header.warnings)
        return result

    def _describe(self, expression: str, arrays: _Arrays) -> Any:
        request = {"expr": expression, "arrays": _inline(arrays), "no_data": True}
        (response,) = self._channel.stream("Fetch", request)
        return response.header

    def _upload(self, array: NDArray[Any], **header: Any) -> None:
        first = {"header": {"dtype": dtype_name(array.dtype), "shape": array.shape, **header}}
        rest = ({"data": data} for data in _chunks(array))
        self._channel.send("Upload", itertools.chain([first], rest))


class RemoteTensor:
    """A name or an expression on a server. Indexing it returns a NumPy array of its own memory.

    Comparisons, `~`, `&`, `|` and `^` give further handles, so the mask of `x[x > 0]` is made on
    the server and stays there. Each use of `shape`, `dtype`, `layout` or `len` asks the server.
    """

    __array_ufunc__ = None  # So that `array < handle` is left to the handle.

    def __init__(self, client: Client, expression: str, arrays: _Arrays) -> None:
        self._client, self._expression, self._arrays = client, expression, arrays

    @property
    def shape(self) -> tuple[int, ...]:
        """The global shape, as the server has it now."""
        return tuple(self._header().shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype, as the server has it now."""
        return numpy_dtype(self._header().dtype)

    @property
    def layout(self) -> str:
        """Such as `"S0,S1"`; empty for an array that every rank holds."""
        return str(self._header().layout)

    def numpy(self) -> NDArray[Any]:
        """A copy of the whole value, which `np.asarray` gives too."""
        return self._client._fetch(self._expression, self._arrays)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(
                "got copy=False; expected None or True, since the tensor is on a server"
            )
        return np.asarray(self.numpy(), dtype)

    @names_errors("get")
    def __getitem__(self, index: Any) -> NDArray[Any]:
        """A copy of what NumPy's index selects. Only those elements leave the server."""
        arrays = dict(self._arrays)
        return self._client._fetch(self._indexed(index, arrays), arrays, Fetched)

    @names_errors("set")
    def __setitem__(self, index: Any, value: Any) -> None:
        """NumPy's write, on the server. `value` may be a handle on the same server."""
        self._write(index, value, accumulate=False)

    def accumulate(self, index: Any, value: Any) -> None:
        """NumPy's `add.at`, as one call. `x[i] += v` is two, and others may come between."""
        self._write(index, value, accumulate=True)

    def __len__(self) -> int:
        if shape := self.shape:
            return shape[0]
        raise TypeError("len() of a 0-D tensor")

    def __bool__(self) -> bool:
        raise TypeError("a tensor on a server has no truth value; fetch it with numpy()")

    def __repr__(self) -> str:
        return f"<RemoteTensor {self._expression} at {self._client._channel.address}>"

    def __eq__(self, other: object) -> RemoteTensor:  # type: ignore[override]
        return self._combined("==", other)

    def __ne__(self, other: object) -> RemoteTensor:  # type: ignore[override]
        return self._combined("!=", other)

    def __lt__(self, other: Any) -> RemoteTensor:
        return self._combined("<", other)

    def __le__(self, other: Any) -> RemoteTensor:
        return self._combined("<=", other)

    def __gt__(self, other: Any) -> RemoteTensor:
        return self._combined(">", other)

    def __ge__(self, other: Any) -> RemoteTensor:
        return self._combined(">=", other)

    def __and__(self, other: Any) -> RemoteTensor:
        return self._combined("&", other)

    def __or__(self, other: Any) -> RemoteTensor:
        return self._combined("|", other)

    def __xor__(self, other: Any) -> RemoteTensor:
        return self._combined("^", other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> RemoteTensor:
        return RemoteTensor(self._client, f"(~{self._expression})", self._arrays)

    def _header(self) -> Any:
        return self._client._describe(self._expression, self._arrays)

    def _combined(self, sign: str, other: Any) -> RemoteTensor:
        arrays = dict(self._arrays)
        if not isinstance(other, RemoteTensor):
            other = comparable(sign, other)
        text = f"({self._expression} {sign} {self._operand(other, arrays)})"
        return RemoteTensor(self._client, text, arrays)

    def _operand(self, value: Any, arrays: _Arrays) -> str:
        """The text for a value. An array is added to `arrays`, and the text is its new name."""
        if isinstance(value, RemoteTensor):
            if value._client._channel.address != self._client._channel.address:
                raise ValueError(f"got {value!r}; expected a tensor of the server of {self!r}")
            arrays.update(value._arrays)
            return value._expression
        if type(value) in (bool, int, float) or (type(value) is complex and cmath.isfinite(value)):
            return repr(value)
        name = f"_array{next(_serial)}"
        arrays[name] = np.asarray(value)
        return name

    def _item(self, item: Any, arrays: _Arrays) -> str:
        if item is None or item is Ellipsis:
            return repr(item)
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            return ":".join("" if bound is None else str(operator.index(bound)) for bound in bounds)
        if isinstance(item, list | tuple | range):
            item = np.asarray(item)
            item = item if item.size else item.astype(np.int64)
        elif isinstance(item, np.integer | int) and not isinstance(item, bool):
            item = int(item)
        elif isinstance(item, str):
            raise IndexError(f"got the index {item!r}; for an expression as text, use Client.fetch")
        return self._operand(item, arrays)

    def _indexed(self, index: Any, arrays: _Arrays) -> str:
        items = index if isinstance(index, tuple) else (index,)
        text = "".join(self._item(item, arrays) + "," for item in items)
        return f"{self._expression}[{text or '()'}]"

    def _write(self, index: Any, value: Any, accumulate: bool) -> None:
        arrays = dict(self._arrays)
        target = self._indexed(index, arrays)
        # A list or a NumPy scalar is cast to the target's dtype, which costs a call to learn.
        if not accumulate and isinstance(value, list | tuple | range):
            value = np.asarray(value, self.dtype)
        elif not accumulate and isinstance(value, np.number):
            value = assigned(value, index, self.dtype)
        write = {"target": target, "value": self._operand(value, arrays), "accumulate": accumulate}
        if not arrays:
            self._client.run({"set": write})
            return
        # The largest array travels as a stream, and the others in its header.
        name = max(arrays, key=lambda name: arrays[name].nbytes)
        largest = arrays.pop(name)
        sharded = largest.nbytes > _CHUNK_BYTES and self.layout
        layout = f"S{np.argmax(largest.shape)}" if sharded else ""
        self._client._upload(largest, name=name, layout=layout, set=write, arrays=_inline(arrays))


def _chunks(array: NDArray[Any]) -> Iterator[bytes]:
    """The elements in row-major order and little-endian, without a copy of the whole."""
    if array.nbytes <= _CHUNK_BYTES:
        yield array.astype(numpy_dtype(dtype_name(array.dtype)), copy=False).tobytes()
    elif rows := _CHUNK_BYTES // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield from _chunks(array[start : start + rows])
    else:
        for row in array:
            yield from _chunks(row)


def _inline(arrays: _Arrays) -> list[dict[str, Any]]:
    if (total := sum(array.nbytes for array in arrays.values())) > _INLINE_BYTES:
        raise ValueError(
            f"got {total} bytes of arrays in an index; expected at most {_INLINE_BYTES}, so upload "
            "larger ones, and index with client[name]"
        )
    return [
        {"name": name, "dtype": dtype_name(a.dtype), "shape": a.shape, "data": b"".join(_chunks(a))}
        for name, a in arrays.items()
    ]
