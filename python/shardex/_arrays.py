"""Arrays of other libraries as an Array, and an Array for other libraries."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from shardex import _core
from shardex._optional import loaded_class
from shardex._sharing import Sharers, watch_torch_imports
from shardex._streams import is_followed
from shardex._world import World

_HOST, _CUDA, _PINNED, _MANAGED = 1, 2, 3, 13  # DLPack's device types.
_LEGACY_STREAM = 1  # What DLPack calls CUDA's stream 0.
_NO_STREAM = -1  # The consumer orders its own work, so the producer need not wait.
_VERSION = (1, 0)

_NAMES = {np.dtype(code): np.dtype(code).name for code in "?bhilBHILefdFD"}
# The dtypes of the package ml_dtypes, which NumPy exchanges only as these integers.
_BITS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name in _BITS:
        importlib.import_module("ml_dtypes")  # Which teaches NumPy the name.
    return np.dtype(name)


def _name_of(dtype: np.dtype[Any]) -> str | None:
    known = _NAMES.get(dtype) or _NAMES.get(dtype.newbyteorder("="))
    return known or (dtype.name if dtype.name in _BITS else None)


def is_supported(dtype: np.dtype[Any]) -> bool:
    return _name_of(dtype) is not None


def dtype_name(dtype: DTypeLike) -> str:
    """The library's name for a dtype of NumPy or PyTorch."""
    if isinstance(dtype, loaded_class("torch", "dtype")):
        dtype = str(dtype).removeprefix("torch.")
    known = numpy_dtype(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    if name := _name_of(known):
        return name
    raise TypeError(
        f"got the dtype {known}; expected one of {', '.join([*_NAMES.values(), *_BITS])}"
    )


class Array(_core.Array):
    """Memory of one rank, on the host or a GPU, which other libraries take without a copy.

    Pass it to `torch.from_dlpack`, `cupy.from_dlpack` or `np.from_dlpack`, or on the host to
    `np.asarray` or `memoryview`. What they return keeps the memory alive. Its methods are local.
    """

    __slots__ = ("_shared_with",)

    def _sharers(self) -> Sharers | None:
        return getattr(self, "_shared_with", None)

    def _set_sharers(self, sharers: Sharers) -> None:
        self._shared_with = sharers

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of this memory alone, also if it is the piece of a larger tensor."""
        return tuple(self._shape())

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype; bfloat16 and the 8-bit floats are those of the package ml_dtypes."""
        return numpy_dtype(self._dtype())

    @property
    def device(self) -> str:
        """`"cpu"`, or a GPU such as `"cuda:0"`."""
        return self._device()

    def copy(self) -> Array:
        """New row-major memory. PyTorch needs that of a piece whose axes run backwards."""
        return self._copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self._copy()

    def numpy(self) -> NDArray[Any]:
        """A view of host memory, or a copy of GPU memory."""
        host = self if self._device() == "cpu" else self._to_host()
        if bits := _BITS.get(host._dtype()):
            return host._reinterpret(bits).numpy().view(self.dtype)
        watch_torch_imports()
        return np.asarray(host)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._device() != "cpu":
            raise TypeError(f"the array is on {self.device}; call numpy() to copy it to the host")
        return np.asarray(self.numpy(), dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._device()
        return (_HOST, 0) if device == "cpu" else (_CUDA, int(device.partition(":")[2]))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. On a GPU, the consumer's `stream` waits for the work queued so far."""
        device = self.__dlpack_device__()
        if dl_device is None or tuple(dl_device) == device:
            array = self._copy() if copy else self
        elif tuple(dl_device) == (_HOST, 0) and copy is not False:
            array, device = self._to_host(), (_HOST, 0)
        else:
            raise BufferError(f"cannot give memory on {self.device} to DLPack device {dl_device}")

        if stream == _NO_STREAM or (stream is None and device[0] == _HOST):
            consumer = None
        elif device[0] == _HOST or (stream is not None and stream < 1):
            expected = "None" if device[0] == _HOST else "None, -1, 1, 2 or a stream's address"
            raise ValueError(f"[dlpack] got the stream {stream}; expected {expected}")
        else:
            consumer = 0 if stream in (None, _LEGACY_STREAM) else stream
        versioned = max_version is not None and max_version[0] >= 1
        watch_torch_imports()
        return array._to_capsule(consumer, versioned, array is not self)

    def __repr__(self) -> str:
        return f"<shardex.Array: {self._dtype()}{self._shape()} on {self.device}>"


def for_user(array: Array) -> Any:
    """What users get of local memory: a NumPy array on the host, and the Array on a GPU."""
    return array.numpy() if array._device() == "cpu" else array


def _from_numpy(array: NDArray[Any], shared: bool) -> Array:
    name = dtype_name(array.dtype)
    size = array.itemsize
    if not (array.dtype.isnative and array.flags.aligned) or any(
        stride % size and length > 1
        for stride, length in zip(array.strides, array.shape, strict=True)
    ):
        if shared:
            raise ValueError(
                "got memory that is unaligned or has swapped bytes; expected ordinary elements, "
                f"such as those of astype('{name}')"
            )
        array = array.astype(numpy_dtype(name))
    if name in _BITS:
        return _from_numpy(array.view(_BITS[name]), shared)._reinterpret(name)
    return _core.from_capsule(array.__dlpack__(max_version=_VERSION), None, shared, False)


def _settled(tensor: Any, shared: bool) -> Any:
    """A PyTorch tensor whose memory holds its value, which its `__dlpack__` does not ensure."""
    dtensor = loaded_class("torch.distributed.tensor", "DTensor")
    if isinstance(tensor, dtensor):
        raise TypeError("got a DTensor; expected shardex.torch.from_dtensor of it, or a piece")
    if hasattr(tensor, "wait"):  # The result of a collective that is under way.
        tensor = tensor.wait()
    if shared and (tensor.is_conj() or tensor.is_neg()):
        raise ValueError("got a lazily conjugated or negated tensor; expected a clone of it")
    return tensor.resolve_conj().resolve_neg()


def _from_dlpack(source: Any, world: World | None, shared: bool) -> Array:
    scope: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
    if isinstance(source, loaded_class("torch", "Tensor")):
        source = _settled(source, shared)
        scope = sys.modules["torch"].cuda.device_of(source)  # It exports only from its current GPU.
    options, in_order = {}, is_followed(source)
    if world is not None and source.__dlpack_device__()[0] in (_CUDA, _MANAGED):
        options["stream"] = _NO_STREAM if in_order else world.stream or _LEGACY_STREAM
    with scope:
        try:
            # Unless it is told not to, a producer may hand over a copy, and writes would be lost.
            copy = False if shared else None
            capsule = source.__dlpack__(max_version=_VERSION, copy=copy, **options)
        except TypeError:  # A producer from before DLPack 1.0.
            capsule = source.__dlpack__(**options)
    return _core.from_capsule(capsule, world, shared, in_order)


def as_array(source: Any, world: World | None, *, shared: bool = False, dtype: Any = None) -> Array:
    """`source` as an Array, without a copy unless its memory is of a kind that needs one.

    With `shared`, later writes must reach `source`, so memory that needs a copy is refused.
    `dtype` is for a source without a supported dtype of its own, such as a list.
    """
    if (plain := _core.plain_array(source, world, shared)) is not None:
        return plain
    if isinstance(source, Array) and source._device() == "cpu":
        return source
    if not isinstance(source, np.ndarray | np.generic) and hasattr(source, "__dlpack__"):
        return _from_dlpack(source, world, shared)
    if isinstance(source, np.ndarray) and _name_of(source.dtype):
        return _from_numpy(np.asarray(source), shared)
    return _from_numpy(np.asarray(source, dtype), shared)


def unmasked(source: Any) -> Any:
    """Gives `source` back, but refuses a masked array, whose mask the result would lose."""
    # NumPy imports np.ma on its first use, so plain arrays are ruled out before that.
    if (
        isinstance(source, np.ndarray)
        and type(source) is not np.ndarray
        and np.ma.is_masked(source)
    ):
        raise TypeError("got an array with masked elements; a tensor has no mask, so use filled()")
    return source


def as_piece(source: Any, world: World) -> Array:
    """A result of `local_map` as a piece: its own memory, or a copy if read-only or broadcast."""
    if isinstance(source, np.ndarray) and not source.flags.writeable:
        source = source.copy()
    array = as_array(unmasked(source), world, shared=True)
    return array.copy() if array._may_overlap_itself() else array
