"""Jobs that torchrun, or something like it, has started. Skipped without PyTorch."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

# PyTorch's stores listen on every interface, so each job gets a network of its own.
PRIVATE = Path(__file__).parents[1] / "scale/on_loopback"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
START = """
import multiprocessing, os, signal, subprocess, sys
from pathlib import Path
import numpy as np, shardex as sx
whole = np.arange(70).reshape(7, 10)
def work(world):
    x = sx.distribute(whole, world.size, "S0", world=world)
    assert (x[1:, ::-2][[4, 0]].reshard("S1").numpy() == whole[1:, ::-2][[4, 0]]).all()
    assert "libmpi" not in Path("/proc/self/maps").read_text()
def refusal(call=sx.World):
    try:
        call()
    except (RuntimeError, ValueError) as error:
        return str(error)
"""

if importlib.util.find_spec("torch") is None:
    pytest.skip("needs PyTorch", allow_module_level=True)
if subprocess.run([PRIVATE, "true"], capture_output=True, check=False).returncode != 0:
    pytest.skip("no network namespace can be made here", allow_module_level=True)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def succeeds(program: str, *launcher: str, **variables: str) -> None:
    Path("script.py").write_text(START + program)
    done = subprocess.run(
        [PRIVATE, *launcher, "script.py"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stderr


def test_the_job_and_its_groups() -> None:
    # The variables of srun are there too, as when that starts one torchrun on each node.
    succeeds(
        """
if __name__ == "__main__":
    import torch, torch.distributed as dist, shardex.torch as sxt
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
    rank = int(os.environ["RANK"])
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert "is no rank" in pool.apply(refusal)
    assert (sx.world().rank, sx.world().size, sx.world().fabric) == (rank, 3, "UCX")
    work(sx.world())
    dist.init_process_group("gloo")
    work(sx.World())

    pair, last = dist.new_group([0, 2]), dist.new_group([2])
    total = torch.ones(1)
    if rank == 1:
        assert "this rank is not in" in refusal(lambda: sx.World(pair))
    else:
        pending = dist.all_reduce(total, group=pair, async_op=True)
        for _ in range(2):
            world = sx.World(pair)
            assert (world.rank, world.size) == (rank // 2, 2)
            work(world)
        pending.wait()
        # A World that breaks leaves the group, and the other Worlds, as they were.
        if rank == 0:
            assert "rank 1 is gone" in refusal(lambda: work(world))
        del world
        dist.all_reduce(total, group=pair)
        assert total.item() == 4
    if rank == 2:
        work(sx.World(last))

    d = distribute_tensor(torch.tensor(whole), init_device_mesh("cpu", (3,)), [Shard(0)])
    assert (sxt.getitem(d, [6, 1]).full_tensor().numpy() == whole[[6, 1]]).all()
    sx.save("x.npy", sx.from_local([rank], 3, "S0"))
    if rank == 0:  # What a rank starts is a job of its own.
        alone = "import shardex as sx; assert sx.world().size == 1"
        subprocess.run([sys.executable, "-c", alone], check=True)
        get = ["get", "x[1:]", "x=x.npy:S0", "--mesh", "2", "-o", "y.npy"]
        subprocess.run([os.environ["SHARDEX_PROGRAM"], *get], check=True)
        two = [sys.executable, "-c", alone.replace("1", "2")]
        mpirun = [os.environ["SHARDEX_MPIRUN"], "--oversubscribe", "-n", "2"]
        subprocess.run([*mpirun, *two], check=True)
    work(sx.world())
    dist.destroy_process_group()
""",
        *TORCHRUN,
        "--nproc-per-node=3",
        PMIX_RANK="0",
        PMIX_NAMESPACE="slurm.pmix.7.0",
        SLURM_STEP_NUM_TASKS="2",
    )
    assert (np.load("x.npy").tolist(), np.load("y.npy").tolist()) == ([0, 1, 2], [1, 2])


def test_restarted_workers_do_not_meet_old_addresses() -> None:
    succeeds(
        """
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
work(sx.world())
if attempt == 0 and sx.world().rank == 1:
    os.kill(os.getpid(), signal.SIGKILL)
sx.save("x.npy", sx.from_local([attempt], 2, "S0"))
""",
        *TORCHRUN,
        "--nproc-per-node=2",
        "--max-restarts=1",
    )
    assert np.load("x.npy").tolist() == [1, 1]


def test_with_only_the_variables_rank_0_serves_the_store_for_a_moment() -> None:
    succeeds(
        """
import torch, torch.distributed as dist
from shardex import _stores
def listening():
    rows = [row.split() for name in ("tcp", "tcp6") for row in open(f"/proc/net/{name}")]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A"}
def job(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="localhost", MASTER_PORT="29500")
    seen, set_key = set(), _stores.Store.set
    _stores.Store.set = lambda *arguments: (seen.update(listening()), set_key(*arguments))
    work(sx.World())
    assert seen == {"0100007F"}
    assert rank > 0 or not listening()  # Rank 1 could see the store of the next World.
    work(sx.World())
    dist.init_process_group("gloo")
    work(sx.world())
    dist.barrier()
torch.multiprocessing.start_processes(job, nprocs=2, start_method="fork")
""",
        sys.executable,
    )


def test_local_rank_chooses_the_gpu() -> None:
    succeeds(
        """
os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_RANK="2", TORCHELASTIC_RUN_ID="a")
assert [sx.World(device=name).device for name in ("cuda", "cuda:1")] == ["cuda:2", "cuda:1"]
assert "torch" not in sys.modules
work(sx.world())
""",
        sys.executable,
        PYTHONPATH=os.environ["EMULATED_PACKAGE"],
        SHARDEX_FAKE_GPUS="4",
    )
