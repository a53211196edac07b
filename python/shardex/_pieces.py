"""One rank's arrays of the sources or targets of a sync, and the manifest that all ranks make."""

from __future__ import annotations

import json
import numbers
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardex import _core
from shardex._arrays import Array, as_array
from shardex._errors import message_of
from shardex._failures import Arguments
from shardex._files import as_text
from shardex._layouts import Mesh
from shardex._manifests import Form, Manifest, digest_of, encoded, frozen, merged
from shardex._optional import default_torch_group, loaded_class
from shardex._sharing import Sharers, sharers_of
from shardex._tensor import Tensor
from shardex._world import World


def _gather_distinct(world: World, own: object) -> list[tuple[list[int], Any]]:
    """Gathers `own` as pairs of ranks and the value that they share. Equal values travel once."""
    data = encoded(own)
    holders = defaultdict(list)
    for rank, digest in enumerate(_core.gather_bytes(world, digest_of(data).encode())):
        holders[digest].append(rank)
    if len(holders) == 1:
        return [(list(range(world.size)), own)]
    return [
        (ranks, json.loads(_core.broadcast_bytes(world, ranks[0], data)))
        for ranks in holders.values()
    ]


def _has_no_memory(tensor: Any) -> bool:
    """PyTorch adds the offset of a view to the address of its storage, even if that is null."""
    return bool(tensor.data_ptr() == tensor.storage_offset() * tensor.element_size())


class Pieces:
    """This rank's arrays of the sources or the targets. Making them is local."""

    def __init__(self, kind: str, tensors: Any, world: World, torch_ranks: list[int]) -> None:
        if not isinstance(tensors, Mapping):
            raise TypeError(
                f"got {type(tensors).__name__} for the {kind}s; expected tensors by name, as from "
                "state_dict()"
            )
        self._kind, self._world, self._is_written = kind, world, kind == "target"
        self._torch_ranks = torch_ranks
        self._torch: Any = loaded_class("torch", "Tensor")
        self._dtensor: Any = loaded_class("torch.distributed.tensor", "DTensor")
        self._forms: dict[object, Form] = {}
        self.arrays: dict[str, Array] = {}
        self.sharers = [Sharers()]
        """What must learn of a write to the targets."""
        self.table: dict[Form, int] = {}
        self.form_numbers: list[int] = []
        self._addresses: list[tuple[str, Any, int]] = []
        device = world.device
        for name in sorted(as_text(f"the name of a {kind}", name) for name in tensors):
            try:
                if (held := self._read(x := tensors[name])) is None:
                    continue
                array, form = held
                if array._device() != device:
                    raise ValueError(
                        f"it is on {array._device()}; expected the device of the World, {device}, "
                        "so move it there, or pass a World on its device as world="
                    )
            except (TypeError, ValueError, BufferError) as error:
                kept = TypeError if isinstance(error, TypeError) else ValueError
                raise kept(f"the {kind} {name!r}: {message_of(error)}") from None
            self.arrays[name] = array
            if isinstance(x, self._torch):
                self._addresses.append((name, x, self._address_of(x)))
            self.form_numbers.append(self.table.setdefault(form, len(self.table)))

    def _address_of(self, x: Any) -> int:
        return int((x._local_tensor if isinstance(x, self._dtensor) else x).data_ptr())

    def check_memory(self) -> None:
        """Raises if PyTorch has freed or replaced a tensor's memory since it was read here."""
        for name, x, address in self._addresses:
            if self._address_of(x) != address:
                raise ValueError(
                    f"the memory of the {self._kind} {name!r} was freed or replaced, as offloading "
                    "and FSDP's gathered parameters do; expected a new Sync, from state_dict()"
                )

    def _read(self, x: Any) -> tuple[Array, Form] | None:
        if isinstance(x, Tensor):
            if x.world != self._world:
                raise ValueError("it is of another World; expected that of the call")
            mesh = x.mesh
            return self._array(x.piece), Form(x._dtype(), x.shape, mesh.shape, mesh.ranks, x.layout)
        if isinstance(x, self._dtensor):
            return self._read_dtensor(x)
        array = self._array(x)
        return array, Form(array._dtype(), tuple(array._shape()), (), (), "")

    def _read_dtensor(self, x: Any) -> tuple[Array, Form] | None:
        """None on a rank outside the DTensor's mesh."""
        from shardex.torch._weights import place_and_piece  # PyTorch is optional.

        if x.device_mesh.get_coordinate() is None:
            return None
        if self._is_written:
            self.sharers[0].add(x)
        place, piece = place_and_piece(x)
        array = self._array(piece)
        key = place, array._dtype()
        if key not in self._forms:
            text, shape, placements = place.where
            mesh, ours = Mesh(text), {theirs: rank for rank, theirs in enumerate(self._torch_ranks)}
            theirs = [place.grid.team.ranks[rank] for rank in mesh.ranks]
            if outside := [rank for rank in theirs if rank not in ours]:
                raise ValueError(f"it is on PyTorch's ranks {outside}; expected those of the World")
            ranks = tuple(ours[rank] for rank in theirs)
            self._forms[key] = Form(key[1], shape, mesh.shape, ranks, placements)
        return array, self._forms[key]

    def _array(self, x: Any) -> Array:
        """The memory of `x` itself. With a copy, later runs would miss the user's tensor."""
        if isinstance(x, self._torch):
            if x.numel() > 0 and not x.is_sparse and _has_no_memory(x):
                raise ValueError("it has no memory; expected one that is neither meta nor freed")
            if self._is_written:
                self.sharers[0].add(x)
            x = x.detach() if x.requires_grad else x
        elif isinstance(x, numbers.Number | np.generic) or not hasattr(x, "__dlpack__"):
            raise TypeError(f"got {type(x).__name__}; expected a Tensor, a DTensor or an array")
        elif self._is_written:
            self.sharers.append(sharers_of(x))
        if not self._is_written and isinstance(x, np.ndarray) and not x.flags.writeable:
            array = as_array(x, self._world)
        else:
            array = as_array(x, self._world, shared=True)
        if self._is_written and array._may_overlap_itself():
            raise ValueError("it is broadcast; expected memory of its own for each element")
        return array

    def note_write(self) -> None:
        for sharers in self.sharers:
            sharers.note_write()

    def gather(self, operation: str) -> Manifest:
        """The manifest of all ranks' arrays. Collective."""
        world = self._world
        listings = _gather_distinct(world, (list(self.arrays), self.form_numbers))
        tables: list[Any] = [None] * world.size
        for ranks, table in _gather_distinct(world, list(self.table)):
            forms = [Form(*map(frozen, fields)) for fields in table]
            for rank in ranks:
                tables[rank] = forms
        with Arguments(operation, world):
            manifest = merged(self._kind, listings, tables)
        manifest.ties.extend(self._ties(manifest))
        return manifest

    def _ties(self, manifest: Manifest) -> list[tuple[int, int]]:
        arrays = self.in_order(manifest)
        own = _core.find_ties(arrays)
        found = {(b, a) for _, ties in _gather_distinct(self._world, own) for b, a in ties}
        ties = sorted(
            (b, a) for b, a in found if manifest.form_numbers[a] == manifest.form_numbers[b]
        )
        # A tie holds only if it does on every rank. A rank with empty pieces has no say.
        apart = [(b, a) for b, a in set(ties) - set(own) if (x := arrays[b]) and 0 not in x.shape]
        denied = {(b, a) for _, pairs in _gather_distinct(self._world, apart) for b, a in pairs}
        return [tie for tie in ties if tie not in denied]

    def in_order(self, manifest: Manifest) -> list[Array | None]:
        """The arrays in the manifest's order. None for those that this rank lacks or must skip."""
        arrays = [self.arrays.get(name) for name in manifest.names]
        for later, _ in manifest.ties if self._is_written else ():  # Tied targets are written once.
            arrays[later] = None
        return arrays


def torch_ranks_of(world: World) -> list[int]:
    """The number that each rank has in torch.distributed, or -1. Collective."""
    group = default_torch_group()
    return world._all_gather([-1 if group is None else group.rank()])


def check_apart(names: list[str], sources: list[Array | None], targets: list[Array | None]) -> None:
    """Raises if a target overlaps another array. `names` has the sources, then the targets."""
    if (pair := _core.find_overwritten(sources, targets)) is not None:
        kind = "source" if pair[0] < len(sources) else "target"
        raise ValueError(
            f"the {kind} {names[pair[0]]!r} shares memory with the target {names[pair[1]]!r}; "
            "expected targets with memory of their own, or tied ones with all of it in common"
        )
