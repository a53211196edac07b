"""The CUDA streams that the caller's own work is on."""

from __future__ import annotations

import sys
from typing import Any

from shardex._optional import loaded_class

_DEFAULT_STREAM = 0


def current_streams(gpu: int) -> list[int]:
    """The current streams of PyTorch and CuPy on a GPU, or else CUDA's default one.

    Each call of the extension that uses the GPU runs in their order.
    """
    streams = set()
    torch: Any = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        # The public `current_stream` builds an object, which takes as long as a launch.
        streams.add(torch._C._cuda_getCurrentRawStream(gpu))
    cupy: Any = sys.modules.get("cupy")
    if cupy is not None:
        streams.add(cupy.cuda.get_current_stream(gpu).ptr)
    return list(streams or {_DEFAULT_STREAM})


def is_followed(array: object) -> bool:
    """Whether it is PyTorch's or CuPy's. Calls follow their streams, so it needs no other wait."""
    return isinstance(array, (loaded_class("torch", "Tensor"), loaded_class("cupy", "ndarray")))
