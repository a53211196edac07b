"""PyTorch, CuPy and mpi4py are optional, so they are used only if they are loaded already."""

from __future__ import annotations

import sys
from typing import Any


def loaded_class(module: str, name: str) -> Any:
    """For `isinstance`: the class, or while its module is not loaded, one that matches nothing."""
    return getattr(sys.modules.get(module), name, ())


def default_torch_group() -> Any:
    """The default process group of torch.distributed, or None."""
    dist = sys.modules.get("torch.distributed")
    return dist.group.WORLD if dist and dist.is_available() and dist.is_initialized() else None
