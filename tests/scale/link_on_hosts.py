"""Under `with_hosts 2 4`: a trainer on one host, and two replicas of an engine on the other."""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np

import shardex as sx

ADDRESS, ROWS, WIDTH = "host1:7450", 2048, 1024
RULES = [{"match": "*", "axis": 1}]


def model(version):
    numbers = np.arange(ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH) % 1000
    return {f"{layer}.weight": numbers + layer + version for layer in range(5)}


def trainer():
    with sx.Link(ADDRESS, "send", token="a secret") as link:
        link.send({name: sx.distribute(x, 2, "S0") for name, x in model(1).items()}, version=1)


def engine():
    wanted = {name: np.hsplit(x, 2)[sx.world().rank % 2] for name, x in model(1).items()}
    targets = {name: np.zeros(x.shape, np.float16) for name, x in wanted.items()}
    with sx.Link(ADDRESS, "receive", token="a secret") as link:
        assert link.receive(targets, RULES, replicas=2) == 1
    assert all(np.array_equal(targets[name], x) for name, x in wanted.items())


def start(host, ranks, job):
    mpirun = [os.environ["SHARDEX_MPIRUN"], "--bind-to", "none", "--host", f"{host}:{ranks}"]
    program = [sys.executable, "-B", __file__, job]
    own = os.environ | {"TMPDIR": tempfile.mkdtemp()}  # Two mpiruns race to make a folder there.
    return subprocess.Popen([*mpirun, "-x", "PYTHONPATH", "-n", str(ranks), *program], env=own)


if sys.argv[1:]:
    {"trainer": trainer, "engine": engine}[sys.argv[1]]()
else:
    jobs = [start("host2", 4, "engine"), start("host1", 2, "trainer")]
    assert [job.wait(100) for job in jobs] == [0, 0]
    shown = subprocess.check_output(["ip", "-j", "-s", "link", "show", "to-host2"])
    (counters,) = json.loads(shown)
    wire, once = counters["stats64"]["tx"]["bytes"], 2 * sum(x.size for x in model(1).values())
    print(f"{wire:,} bytes entered the engine's host, for a model of {once:,}")
    assert once <= wire < 1.05 * once
