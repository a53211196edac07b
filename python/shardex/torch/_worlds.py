"""The World in which the ranks of a DeviceMesh work."""

from __future__ import annotations

import atexit
import hashlib
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import shardex as sx
from shardex._errors import names_errors
from shardex._world import _here
from shardex.torch import _private


class Team(NamedTuple):
    """The ranks of a World, as torch.distributed numbers them, and the kind of their device."""

    ranks: tuple[int, ...]
    device: str
    is_job: bool


def ranks_of(device_mesh: Any) -> Any:
    """The ranks of a DeviceMesh, as nested lists."""
    with _private.outside_tracing():
        return device_mesh.mesh.tolist()


def team_of(device_mesh: Any, world: sx.World | None) -> Team:
    """The members of the mesh, or with a World of the whole job, all ranks."""
    with _private.outside_tracing():
        members = tuple(sorted(device_mesh.mesh.flatten().tolist()))
    rank, size = dist.get_rank(), dist.get_world_size()
    if world is not None and world.size == size:
        members = tuple(range(size))
    if rank not in members:
        raise ValueError(
            f"rank {rank} is not in the DeviceMesh {ranks_of(device_mesh)}; expected only its "
            "members to call, or all ranks to pass world=shardex.world()"
        )
    team = Team(members, device_mesh.device_type, len(members) == size)
    if world is not None:
        _check_ranks(team, world)
    return team


def _check_ranks(team: Team, world: sx.World) -> None:
    rank, size = team.ranks.index(dist.get_rank()), len(team.ranks)
    if (rank, size) != (world.rank, world.size):
        raise ValueError(
            f"this is rank {rank} of {size} in torch.distributed, and rank {world.rank} of "
            f"{world.size} in the World; expected the same ranks in both"
        )


@dataclass
class Job:
    """What is kept for as long as PyTorch's default process group is the same."""

    group: Callable[[], Any] = lambda: False
    worlds: dict[Team, sx.World] = field(default_factory=dict)
    grids: dict[Any, Any] = field(default_factory=dict)
    #: The default World and the team that it is known to serve, which spares calls the checks.
    default: sx.World | None = None
    team: Team | None = None


_job = Job()

# The threads of gloo outlive their process group, and need the GIL to drop the tensors of its last
# collective. If Python has begun to shut down by then, PyTorch aborts the process.
atexit.register(time.sleep, 0.1)


def current_job() -> Job:
    global _job
    if (group := dist.group.WORLD) is not _job.group() and group is not None:
        _job = Job(weakref.ref(group))
    return _job


def world_for(team: Team) -> sx.World:
    """The default World if it has these ranks and this device, and else one that is made once."""
    default = _here.defaults.world
    if default is _job.default and team == _job.team and default is not None:
        return default
    job = current_job()
    if team.is_job and (default is not None or team.device == "cpu"):
        default = sx.world()
        if default.size == len(team.ranks) and default.device.startswith(team.device):
            if not all(default._all_gather([int(default.rank == dist.get_rank())])):
                raise ValueError(
                    "[world] the default World gives the processes other ranks than "
                    "torch.distributed does; expected the same ranks in both"
                )
            job.default, job.team = default, team
            return default
    if team not in job.worlds:
        job.worlds[team] = _new_world(team)
    return job.worlds[team]


def _new_world(team: Team) -> sx.World:
    """Through the job's store, since making a process group would take every rank of the job."""
    name = hashlib.sha256(repr(team).encode()).hexdigest()[:16]
    return sx.World(
        rank=team.ranks.index(dist.get_rank()),
        size=len(team.ranks),
        store=dist.PrefixStore(f"shardex.{name}", _private.default_store()),
        device=team.device,
        gpu=torch.cuda.current_device() if team.device == "cuda" else None,
    )


@names_errors("world_of")
def world_of(device_mesh: Any) -> sx.World:
    """The World of the DTensors on a DeviceMesh. Its `bytes_sent` counts what they have moved.

    That is the default World for a mesh of all ranks on its device. For any other mesh, the first
    call makes one of the members, in ascending order.
    """
    if not isinstance(device_mesh, dist.DeviceMesh):
        raise TypeError(f"got {type(device_mesh).__name__}; expected a DeviceMesh")
    return world_for(team_of(device_mesh, None))
