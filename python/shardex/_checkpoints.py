"""Named sets of tensors on disk. All but `checkpoint_info` are collective."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from shardex import _core
from shardex._errors import call_back, message_of
from shardex._failures import Arguments, refuse_without_world
from shardex._files import Path, as_path, as_rules, as_text
from shardex._functions import as_tensor
from shardex._globs import first_matches
from shardex._layouts import LayoutLike, MeshLike, Replicate, as_integer, as_mesh, as_placements
from shardex._tensor import Tensor
from shardex._world import World

Kind: TypeAlias = Literal["npy", "safetensors", "indexed", "split", "npz", "torch", "dcp"]
Format: TypeAlias = Literal["safetensors", "dcp"]
_KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class TensorInfo:
    """One tensor of a checkpoint."""

    name: str
    dtype: str
    """NumPy's name; for 8-bit floats and unknown types, that of safetensors: `F8_E4M3`."""
    shape: tuple[int, ...]
    bytes: int
    layouts: tuple[str, ...]
    """In a split folder, that of each segment with its padding: `"[768, 768] S1 on 4"`."""


@dataclass(frozen=True)
class CheckpointInfo:
    """What a checkpoint holds."""

    kind: Kind
    """`"indexed"` is a folder with a Hugging Face index, `"split"` one of pieces, `"torch"` a file
    of `torch.save`, and `"dcp"` a folder of `torch.distributed.checkpoint`."""
    tensors: dict[str, TensorInfo]
    files: dict[str, int]
    """The bytes of each file that holds tensors."""
    metadata: dict[str, str]
    """The `__metadata__` of safetensors."""
    replicated: tuple[str, ...]
    """In a split folder, the tensors that every piece holds whole."""
    skipped: tuple[str, ...] = ()
    """The entries of the source that are not tensors, and so are not read."""


def _info(fields: tuple[Any, ...]) -> CheckpointInfo:
    kind, tensors, files, metadata, replicated, skipped = fields
    return CheckpointInfo(
        _KINDS[kind],
        {
            name: TensorInfo(name, dtype, tuple(shape), size, tuple(layouts))
            for name, dtype, shape, size, layouts in tensors
        },
        {os.fsdecode(name): size for name, size in files},
        metadata,
        tuple(replicated),
        tuple(skipped),
    )


def _texts(what: str, pairs: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(pairs, Mapping | None):
        raise TypeError(f"got {type(pairs).__name__} for {what}; expected strings by name")
    return {as_text(what, key): as_text(what, value) for key, value in (pairs or {}).items()}


def _options(
    memory: int | None = None, prefix: str = "", format: Format = "safetensors", **switches: bool
) -> _core.CheckpointOptions:
    options = _core.CheckpointOptions()
    options.prefix = as_text("the prefix", prefix)
    options.format = as_text("the format", format)
    if memory is not None:
        options.memory = as_integer(memory)
    for name, value in switches.items():
        setattr(options, name, bool(value))
    return options


def save_checkpoint(
    path: Path,
    tensors: Mapping[str, Tensor],
    *,
    metadata: Mapping[str, str] | None = None,
    stored_as: Mapping[str, str] | None = None,
    format: Format = "safetensors",
    sync: bool = True,
) -> None:
    """Write tensors by name, without gathering them.

    Args:
        path: One file if it ends in .safetensors, and otherwise a folder with a file for each rank.
            An existing file keeps its other metadata, and is refused if it has other tensors.
        stored_as: For uint8 tensors that hold 8-bit floats, the type's name, such as `F8_E8M0`.
        format: With `"dcp"`, a folder that `torch.distributed.checkpoint.load` reads.
        sync: Whether the output is flushed to disk before it appears.
    """
    if not isinstance(tensors, Mapping):
        problem = f"got {type(tensors).__name__}; expected tensors by name"
        refuse_without_world("save_checkpoint", problem)
    worlds = (x.world for x in tensors.values() if isinstance(x, Tensor))
    with Arguments("save_checkpoint", next(worlds, None)) as world:
        arguments = (
            {as_text("a name", name): as_tensor(x) for name, x in tensors.items()},
            _texts("metadata", metadata),
            _texts("stored_as", stored_as),
            as_path(path),
            _options(format=format, sync=sync),
        )
    _core.save_checkpoint(world, *arguments)


def load_checkpoint(
    path: Path,
    mesh: MeshLike,
    layouts: Mapping[str, LayoutLike | None] | Callable[[TensorInfo], LayoutLike | None],
    *,
    verify: bool = True,
    world: World | None = None,
) -> dict[str, Tensor]:
    """The tensors of a checkpoint by name, under any layouts, whatever they were saved with.

    Args:
        layouts: A function that gives each tensor's layout, or a mapping from names or globs to
            layouts, in which the first match applies and other tensors are replicated. A tensor
            whose layout is None is skipped.
        verify: Whether the checksums, if there are any, are checked first.
    """
    with Arguments("load_checkpoint", world) as world:
        grid, name = as_mesh(mesh), as_path(path)
        tensors = checkpoint_info(name).tensors
        choose = layouts if callable(layouts) else _by_name(layouts, tensors, grid.ndim)
        chosen: dict[str, _core.Layout | None] = dict.fromkeys(tensors)
        for info in tensors.values():
            if (layout := call_back(choose, info)) is None:
                continue
            # As uint8 it would be compared and saved as integers.
            if info.dtype.startswith("F8_") and info.dtype not in ("F8_E4M3", "F8_E5M2"):
                raise OSError(
                    f"tensor {info.name!r} holds {info.dtype}, for which Shardex has no dtype; "
                    "skip it with the layout None, and get its bytes from load(..., dtype='uint8')"
                )
            try:
                chosen[info.name] = _core.Layout(grid, info.shape, as_placements(layout))
            except ValueError as error:
                raise ValueError(f"for the tensor {info.name!r}: {message_of(error)}") from None
    return _core.load_checkpoint(world, name, chosen, _options(verify=verify))


def _by_name(
    layouts: Mapping[str, LayoutLike | None], names: Mapping[str, TensorInfo], mesh_dims: int
) -> Callable[[TensorInfo], LayoutLike | None]:
    if not isinstance(layouts, Mapping):
        raise TypeError(f"got {layouts!r:.40}; expected a function, or a mapping like {{'*': 'R'}}")
    first, idle = first_matches(list(layouts), names)
    if names and idle:
        raise ValueError(f"{idle[0]!r} matches no tensor; expected one like {min(names)!r}")
    replicated = [Replicate()] * mesh_dims
    return lambda info: layouts[first[info.name]] if info.name in first else replicated


def checkpoint_info(path: Path) -> CheckpointInfo:
    """What a file or a folder holds, from its headers. Local, and needs no MPI."""
    return _info(_core.checkpoint_info(as_path(path)))


def verify_checkpoint(path: Path, *, world: World | None = None) -> CheckpointInfo:
    """The same as `checkpoint_info`, and compares the checksums, if there are any."""
    with Arguments("verify_checkpoint", world) as world:
        name = as_path(path)
    return _info(_core.verify_checkpoint(world, name))


def split_checkpoint(
    source: Path,
    path: Path,
    ranks: int,
    rules: Path | Sequence[Mapping[str, Any]] = "",
    *,
    config: Path = "",
    prefix: str = "",
    memory: int | None = None,
    verify: bool = True,
    sync: bool = True,
    dry_run: bool = False,
    world: World | None = None,
) -> CheckpointInfo:
    """Cut a checkpoint on disk into a folder with a piece for each of `ranks`.

    The config and the tokenizer beside the source are copied. It returns what it wrote.

    Args:
        rules: `"auto"` for those of the config's model type, a model type such as `"llama"`, a
            JSON file, or a list of rules. A split source needs none.
        config: The JSON file of the settings that rules name; by default that beside the source.
        prefix: Only tensors whose names begin with this are taken, and it is dropped from them.
        memory: The most bytes that a process uses; by default 256 MiB.
        verify: Whether the checksums of the source are checked first.
        sync: Whether the output is flushed to disk before it appears.
        dry_run: Only return what would be written.
    """
    with Arguments("split_checkpoint", world) as world:
        arguments = (
            as_path(source),
            as_path(path),
            as_integer(ranks, bits=32),
            as_rules(rules),
            as_path(config),
            _options(memory, prefix, verify=verify, sync=sync, dry_run=dry_run),
        )
    return _info(_core.split_checkpoint(world, *arguments))


def merge_checkpoint(
    source: Path,
    path: Path,
    *,
    file_size: int | None = None,
    format: Format = "safetensors",
    prefix: str = "",
    memory: int | None = None,
    verify: bool = True,
    sync: bool = True,
    dry_run: bool = False,
    world: World | None = None,
) -> CheckpointInfo:
    """Write a checkpoint's tensors whole, as `shardex checkpoint merge` does.

    `path` is one file if it ends in .safetensors, and otherwise a Hugging Face folder whose files
    have at most `file_size` of data, by default 5 GB; with the format `"dcp"`, it is a folder that
    `torch.distributed.checkpoint.load` reads. A folder that holds another model is refused.
    The rest is as in `split_checkpoint`.
    """
    with Arguments("merge_checkpoint", world) as world:
        arguments = (
            as_path(source),
            as_path(path),
            None if file_size is None else as_integer(file_size),
            _options(memory, prefix, format, verify=verify, sync=sync, dry_run=dry_run),
        )
    return _info(_core.merge_checkpoint(world, *arguments))
