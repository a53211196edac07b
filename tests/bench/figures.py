"""Runs the benchmarks behind the published figures, and prints them.

With --write, each goes into its place in the docs, and the charts are drawn again.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
from pathlib import Path

import chart
from workloads import listed

DOCS = Path("docs")
ON_2 = "mpirun --bind-to none -n 2"
PLAIN = "--benchmark_color=false 2>/dev/null"  # For Google Benchmark.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}
PEERS = ("JAX", "DTensor", "Heat")
SMALL = ("last_token", "window_write", "tiny")


def output_of(command):
    shell = ["bash", "-o", "pipefail", "-c", command]
    return subprocess.check_output(shell, env=SETTINGS | os.environ, text=True)


def table(rows):
    def cell(value):
        if isinstance(value, str):
            return f"`{value}`" if value in WORKLOADS else value
        return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"

    titles = list(rows[0])
    lines = [titles, ["---"] * len(titles), *([cell(row[t]) for t in titles] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def times_of(workload, launcher, *libraries):
    """A peer may hang where it cannot do a workload, since only some of its ranks raise."""
    names = " ".join(f"'{name}'" for name in libraries)
    command = f"timeout 90 {launcher} python -m mpi4py tests/bench/peers.py {workload} {names}"
    try:
        return json.loads(output_of(command).splitlines()[-1])
    except subprocess.CalledProcessError:
        if "Shardex" in libraries:
            raise
        return dict.fromkeys(libraries, "fails")


def floor():
    rows = []
    for name in (name for name in WORKLOADS if name != "tiny"):
        times = times_of(name, ON_2, "Shardex", "By hand")
        ours, theirs = times["Shardex"], times["By hand"]
        rows.append(
            {"Workload": name, "Shardex, ms": ours, "By hand, ms": theirs, "Ratio": ours / theirs}
        )
    large = [row for row in rows if row["Workload"] not in SMALL]
    mean = statistics.geometric_mean(row["Ratio"] for row in large)
    summary = f"Over the {len(large)} large workloads, the geometric mean is **{mean:.2f}**.\n"
    rows = large + [row for row in rows if row not in large]
    return f"{table(rows)}\n{summary}", {"floor.svg": chart.of_floor(large)}


def peers():
    rows, gain = [], "Best peer ÷ Shardex"
    for name in WORKLOADS:
        row = {"Workload": name} | times_of(name, ON_2, "Shardex") | times_of(name, "", "JAX")
        row |= times_of(name, ON_2, "DTensor") | times_of(name, ON_2, "Heat")
        row |= {"NumPy": ""} if name == "transpose_shards" else times_of(name, "", "NumPy")
        row[gain] = (
            min(row[peer] for peer in PEERS if isinstance(row[peer], float)) / row["Shardex"]
        )
        rows.append(row)
    gains = [row[gain] for row in rows]
    summary = (
        f"The geometric mean of the last column is **{statistics.geometric_mean(gains):.0f}**, "
        f"the median **{statistics.median(gains):.0f}**, and the least **{min(gains):.1f}**.\n"
    )
    return f"{table(rows)}\n{summary}", {"performance.svg": chart.of_peers(rows)}


def printed(command):
    def run():
        text = output_of(command).rstrip() + "\n"
        return text if text.startswith("|") else f"```text\n{text}```\n", {}

    return run


def script(name, launcher=ON_2):
    return printed(f"{launcher} python tests/bench/{name}")


WORKLOADS = [case["name"] for case in listed()][1:]
PARTS = {
    "floor": floor,
    "peers": peers,
    "calls": script("python_calls.py"),
    "joins": script("joins.py"),
    "corners": script("corners.py"),
    "hashes": script("local_arrays.py"),
    "scale": script("scale.py"),
    "fabrics": printed(f"{ON_2} shardex_bench --fabrics"),
    "fabrics_apart": printed(f"SHARDEX_RANKS_PER_NODE=1 {ON_2} shardex_bench --fabrics"),
    "threads": script("compare.py", ""),
    "sweep": script("compare.py --sweep --one-rank | tail -n 1", ""),
    "views": printed(f"{ON_2} view_bench {PLAIN}"),
    "planning": printed(f"plan_bench {PLAIN}"),
    "checkpoints": script("checkpoint.py build/bin/shardex build --repeats 3 | grep -v ^Wrote", ""),
    "formats": script("formats.py build/bin/shardex build", ""),
    "dtensor": script("dtensor.py"),
    "sync": script("weight_sync.py"),
    "sync_plan": script("weight_plan.py", ""),
    "service": printed("service_bench latency download soak"),
    "gpu": script("gpu_sweep.py", ""),
}


def write(name, text, pictures):
    place = re.compile(rf"(<!-- figures: {name} -->\n).*?(<!-- end -->)", re.S)
    (page,) = [page for page in DOCS.glob("*.md") if place.search(page.read_text())]
    page.write_text(place.sub(lambda found: f"{found[1]}\n{text}\n{found[2]}", page.read_text()))
    for file, picture in pictures.items():
        (DOCS / file).write_text(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all but gpu")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    for name in options.parts or [name for name in PARTS if name != "gpu"]:
        text, pictures = PARTS[name]()
        print(f"## {name}\n\n{text}", flush=True)
        if options.write:
            write(name, text, pictures)
