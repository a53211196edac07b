"""One tensor of a file. Both calls are collective."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from shardex import _core
from shardex._arrays import dtype_name
from shardex._failures import Arguments
from shardex._functions import require_tensor
from shardex._layouts import LayoutLike, MeshLike, as_mesh, as_placements
from shardex._operands import as_index
from shardex._tensor import Tensor
from shardex._world import World

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def as_path(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"got the path {path!r}; expected one without a null character")
    return encoded


def as_rules(rules: Path | Sequence[Mapping[str, Any]]) -> bytes:
    """What the library takes for the rules of a split: a name, a path, or the JSON of a list."""
    if isinstance(rules, str | bytes | os.PathLike):
        return as_path(rules)
    if isinstance(rules, Mapping) or not isinstance(rules, Iterable):
        raise TypeError(f"got {rules!r:.80} for the rules; expected a list, a name or a path")
    return json.dumps(list(rules)).encode()


def as_text(what: str, text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"got {text!r:.40} for {what}; expected a string")
    return text.encode().decode()  # Refuses lone surrogates.


def load(
    path: Path,
    mesh: MeshLike,
    layout: LayoutLike,
    *,
    tensor: str | None = None,
    index: Any = None,
    dtype: DTypeLike | None = None,
    world: World | None = None,
) -> Tensor:
    """One tensor of a .npy file, a safetensors file or a checkpoint. Each rank reads its own part.

    Args:
        path: With `{rank}` in it, each rank reads its piece from a file of its own.
        tensor: Which tensor, where there are several.
        index: Loads `x[index]` and reads only that. Write slices with `np.s_`.
        dtype: What the elements are if the file cannot say, as for bfloat16 in a .npy file.
    """
    with Arguments("load", world) as world:
        arguments = (
            as_path(path),
            as_mesh(mesh),
            as_placements(layout),
            None if dtype is None else dtype_name(dtype),
            None if tensor is None else as_text("the tensor's name", tensor),
            None if index is None else as_index(index, world),
        )
    return _core.load(world, *arguments)


def save(path: Path, x: Tensor, *, tensor: str | None = None) -> None:
    """Write `x` without gathering it: as safetensors if `path` ends so, and else as .npy.

    A name that ends in .npz, .pt or .pth is refused, since it promises another format.
    With `{rank}` in the path, each rank writes its piece as it is. Files appear once complete.

    Args:
        tensor: Its name in a safetensors file, which keeps its other tensors and its metadata. By
            default that of the one tensor which the file holds, and in a new file "tensor".
    """
    with Arguments("save", require_tensor("save", x).world):
        arguments = as_path(path), "" if tensor is None else as_text("the tensor's name", tensor)
    _core.save(x, *arguments)
