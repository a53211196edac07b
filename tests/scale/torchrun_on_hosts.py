"""Under `with_hosts 2 2`: a torchrun on each host, whose workers run this file too."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import shardex as sx

HOSTS = ["host1", "host2"]


def listening() -> set[str]:
    own = {
        os.path.realpath(path).rpartition("[")[2][:-1] for path in Path("/proc/self/fd").iterdir()
    }
    tables = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
    rows = [row.split() for row in tables.splitlines()]
    found = [row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in own]
    return {socket.inet_ntoa(bytes.fromhex(address)[::-1]) for address in found}


def work() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Or rank 2 would be the one that is missed.
    whole = np.arange(1001 * 700).reshape(1001, 700)
    x = sx.distribute(whole if sx.world().rank == 3 else None, "2x2", "S0,S1", source=3)
    assert np.array_equal(x[::-1][whole % 7 == 0].numpy(), whole[::-1][whole % 7 == 0])
    assert listening() == {socket.gethostbyname(socket.gethostname())}
    if sx.world().rank == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        x.numpy()
    except RuntimeError as error:
        Path(os.environ["TMPDIR"], f"said.{sx.world().rank}").write_text(str(error))


def start_agents(job: str, **variables: str) -> list[subprocess.Popen[str]]:
    torchrun = f"{sys.executable} -m torch.distributed.run --nnodes 2 --nproc-per-node 2"
    return [
        subprocess.Popen(
            ["ssh", host, f"{torchrun} --node-rank {node} --master-addr host1 {job}"],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            text=True,
        )
        for node, host in enumerate(HOSTS)
    ]


def launch() -> None:
    if importlib.util.find_spec("torch") is None:
        sys.exit(77)
    for host in HOSTS:
        # As Docker would leave it: the same address on every host.
        bridge = "ip link add docker0 up type veth && ip link set veth0 up && ip address add"
        subprocess.run(["ssh", host, f"{bridge} 172.17.0.1/16 dev docker0"], check=True)
    doctor = f"--no-python {os.environ['SHARDEX_PROGRAM']} doctor"
    agents = start_agents(doctor, SHARDEX_STORE=os.environ["TMPDIR"] + "/store")
    report = "".join(agent.communicate(timeout=200)[0] for agent in agents)
    assert [agent.returncode for agent in agents] == [0, 0]
    assert "4 ranks in 2 nodes on 2 hosts" in report, report
    assert "listening on eth0" in report, report

    agents = start_agents(__file__)
    assert agents[1].wait(timeout=200) != 0
    # The workers of the other host are not ended by their agent, and have to notice.
    said = [Path(os.environ["TMPDIR"], f"said.{rank}") for rank in range(2)]
    deadline = time.monotonic() + 20
    while not all(path.exists() and "rank 3 is gone" in path.read_text() for path in said):
        assert time.monotonic() < deadline
        time.sleep(0.1)


if __name__ == "__main__":
    work() if "RANK" in os.environ else launch()
