"""A whole model from one layout to another, within one job."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from shardex import _core
from shardex._failures import Arguments
from shardex._manifests import digest_of, encoded
from shardex._matching import match
from shardex._models import Config, Fuse, Model, Rename, Rules
from shardex._pieces import Pieces, check_apart, torch_ranks_of
from shardex._routes import End
from shardex._tensor import Tensor
from shardex._world import World, world_or_default


class Sync:
    """Copies a model's weights into other shards and dtypes. It plans once, for many runs.

    Making one and running it are collective. It keeps the memory of both sides alive, and each run
    reads and writes that memory in place. A tensor that is missing, extra or of the wrong shape is
    an error here, before anything is written. Printing it shows the plan and its traffic.

    Args:
        sources: Tensors, DTensors or plain arrays, by name. A rank may leave out those that it has
            no part of. Plain arrays are all whole tensors, or all pieces under `rules`. If both
            would fit, pass Tensors.
        targets: The same. A plain array is this rank's piece under `rules`, over the ranks that
            give that name. Where a rule pads, the arrays' lengths say by how much.
        rules: Those of `split_checkpoint`, such as `"llama"`. Without any, nothing is cut.
        config: The settings that rules name: a mapping, or the path of a config.json.
        fuse: The parts of each fused name, such as `{"qkv_proj": ["q_proj", "k_proj", "v_proj"]}`.
            A plain target holds this rank's piece of each part in turn.
        rename: Text to replace in the names of sources, such as `{"_orig_mod.": ""}`, or a function
            from a source's name to the targets'. In both, None leaves the source out.
        replicas: How many copies of the model plain targets are. Each has consecutive ranks.
        world: By default that of the Tensors, or else the default one.
    """

    __slots__ = ("_names", "_plan", "_prepared", "_sources", "_targets", "_world")

    def __init__(
        self,
        sources: Mapping[str, Any],
        targets: Mapping[str, Any],
        rules: Rules = None,
        config: Config = None,
        fuse: Fuse = None,
        *,
        rename: Rename = None,
        replicas: int = 1,
        world: World | None = None,
    ) -> None:
        if world is None:
            given = (x for xs in (sources, targets) if isinstance(xs, Mapping) for x in xs.values())
            world = next((x.world for x in given if isinstance(x, Tensor)), None)
        self._world = world = world_or_default(world)
        torch_ranks = torch_ranks_of(world)
        with Arguments("Sync", world):
            model = Model(rules, config, fuse, rename, replicas)
            self._sources = Pieces("source", sources, world, torch_ranks)
            self._targets = Pieces("target", targets, world, torch_ranks)
        offered, wanted = self._sources.gather("Sync"), self._targets.gather("Sync")
        with Arguments("Sync", world):
            self._names, self._plan = wanted.names, match(offered, wanted, model)
            arrays = self._sources.in_order(offered), self._targets.in_order(wanted)
            check_apart(offered.names + wanted.names, *arrays)
            copies = _core.SyncInput(*self._plan, 0)
        self._prepared = _core.Sync(world, "Sync", digest_of(encoded(self._plan)), copies)
        self._prepared.bind(*arrays)

    def run(self) -> None:
        """Write the targets. On a GPU this only queues work, in the order of the current stream.

        If a tensor of PyTorch has lost its memory since the Sync was made, nothing is written.
        """
        with Arguments("Sync", self._world):
            self._sources.check_memory()
            self._targets.check_memory()
        self._prepared.run()
        self._targets.note_write()

    @property
    def bytes_moved(self) -> int:
        """What one run sends between ranks, over all of them. It is known without a run."""
        _, batches = self._prepared.traffic()
        return sum(times * (rank[0] + rank[2]) for times, ranks in batches for rank in ranks)

    @property
    def staging_bytes(self) -> int:
        """The memory that this rank holds for its runs, beside the World's own."""
        return self._prepared.staging_bytes()

    def __str__(self) -> str:
        each, batches = self._prepared.traffic()
        rows: dict[tuple[str, str, str], tuple[set[int], list[int]]] = {}
        texts = [(_text_of(start), _text_of(end)) for start, end in self._plan.routes]
        for route, target in zip(self._plan.copies[::4], self._plan.copies[2::4], strict=True):
            name = re.sub(r"(?<![^.])[0-9]+(?![^.])", "*", self._names[target])
            targets, moved = rows.setdefault((name, *texts[route]), (set(), []))
            targets.add(target)
            moved.append(each[route])
        lines = [
            f"{name} x{len(targets)}: {start} -> {end}, moves {sum(moved):,} bytes"
            for (name, start, end), (targets, moved) in rows.items()
        ]
        exchanges = sum(times for times, _ in batches)
        lines.append(
            f"{len(self._names)} targets: {sum(sum(moved) for _, moved in rows.values()):,} bytes "
            f"cross ranks, in {exchanges} exchange{'s' * (exchanges != 1)}"
        )
        return "\n".join(lines)


def _text_of(end: End | None) -> str:
    if end is None:
        return "zeros"
    part = "" if math.prod(end.shape) == math.prod(end.whole) else f"{list(end.shape)} of "
    return f"{part}{end.dtype}{list(end.whole)} {end.placements} on {'x'.join(map(str, end.dims))}"
