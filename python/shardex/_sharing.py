"""Memory that is shared with PyTorch, whose autograd must learn of every write to it."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

import numpy as np

from shardex import _core
from shardex._optional import loaded_class

_VIEWS, _OURS = (np.ndarray, memoryview), (_core.Tensor, _core.Array)


class Sharers:
    """PyTorch's tensors that share one block of memory. A write raises their version counters."""

    __slots__ = ("__weakref__", "_storages", "_tensors")

    def __init__(self) -> None:
        self._tensors: dict[int, Any] = {}
        self._storages: dict[int, weakref.ref[Any]] = {}

    def add(self, tensor: Any) -> None:
        """Adds a tensor that gave its memory to Shardex."""
        self._tensors[id(tensor)] = tensor

    def add_taker(self, stand_in: Any, storage: Any) -> None:
        """Adds a tensor that took our memory, for as long as PyTorch keeps that `storage`.

        `stand_in` has its version counter and no memory. The tensor itself would never be freed.
        """
        self.add(stand_in)
        forget = functools.partial(_forget, weakref.ref(self), id(stand_in))
        self._storages[id(stand_in)] = weakref.ref(storage, forget)

    def note_write(self) -> None:
        if self._tensors:
            sys.modules["torch"].autograd.graph.increment_version(list(self._tensors.values()))


def _forget(sharers: weakref.ref[Sharers], key: int, storage: object) -> None:
    if alive := sharers():
        del alive._storages[key], alive._tensors[key]


def sharers_of(source: Any) -> Sharers:
    """Who must learn of a write to `source`, which is a Tensor or an array of any library."""
    while isinstance(source, _VIEWS):
        source = source.base if isinstance(source, np.ndarray) else source.obj
    if isinstance(source, _OURS):
        return _own_sharers(source)
    sharers = Sharers()
    if isinstance(source, loaded_class("torch", "Tensor")):
        sharers.add(source)
        if hasattr(source, "wait"):  # The result of a collective wraps the tensor with the memory.
            sharers.add(source.wait())
    return sharers


def _own_sharers(source: Any) -> Sharers:
    sharers: Sharers | None = source._sharers()
    if sharers is None:
        source._set_sharers(sharers := Sharers())
    return sharers


def watch_torch_imports() -> None:
    """Has PyTorch, if it is loaded, take capsules through `_import`.

    DLPack tells a producer neither who takes its memory nor what is made of it. All of PyTorch's
    ways to take a capsule end in this one function.
    """
    core: Any = sys.modules.get("torch._C")
    if core is not None and getattr(core._from_dlpack, "func", None) is not _import:
        core._from_dlpack = functools.partial(_import, core._from_dlpack)


def _import(original: Any, capsule: Any) -> Any:
    if _core.runs_backwards(capsule):  # Such as NumPy's of `x[::-1].local`. 2.11 would abort.
        raise BufferError(
            "[dlpack] got negative strides, which PyTorch does not have; expected piece.copy()"
        )
    array = _core.exporter_of(capsule)
    tensor = original(capsule)
    if array is not None and not tensor.is_inference():  # That would have no version counter.
        stand_in = tensor.detach()
        stand_in.data = tensor.new_empty(0)
        sharers_of(array).add_taker(stand_in, tensor.untyped_storage())
    return tensor
