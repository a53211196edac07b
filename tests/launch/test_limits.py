"""Input past the limits of docs/limits.md is refused before it can take much memory."""

import json
import os
import struct
import sys
from pathlib import Path

import numpy as np
from models import entry, info, merge, split, write_raw
from program import SANITIZED, Json, assert_names, get, load, run, run_well, shardex
from test_memory import MEASURE, measures_memory

MANIFEST = "shardex-manifest.json"
# Room for the program and some copies of the text. Building what the text says takes far more.
CAPPED = [] if SANITIZED else ["prlimit", f"--data={256 << 20}"]


def assert_refused(cases: list[tuple[Json, str]]) -> None:
    """In one job, which goes on working."""
    np.save("x.npy", np.arange(3))
    requests = [load("x"), *(request for request, _ in cases), get("x[1:]")]
    _, *replies, last = run(requests, before=CAPPED)
    for reply, (_, part) in zip(replies, cases, strict=True):
        assert_names(reply, part)
        assert len(reply["error"]["message"]) < 10_000
    assert last["shape"] == ["2"]


def explain(expr: str = "x", **more: object) -> Json:
    return {"explain": {"expr": expr, **more}}


def test_text() -> None:
    many = 3_000_000
    assert_refused(
        [
            (get("x" + " " * (16 << 20) + "[0]"), "at most 16777216"),
            (get("x[[" + "0," * many + "]]"), "at most 4000000 numbers"),
            (get("x" + "[:]" * 1_000_000), "at most 200 levels"),
            (get("(" * many), "at most 200 levels"),
            (get("x[" + "None," * 64 + "]"), "at most 64"),
            (get("x[" + "None," * 100_000 + "]"), "at most 129"),
            (get("x", mesh="1x" * many + "1"), "at most 32 dimensions"),
            (get("x", mesh="4097x4096"), "at most 16777216"),
            (get("x", layout="R," * many + "R"), "at most 32 placements"),
            (get("x", layout="S0[" + "0," * 100_000 + "0]"), "expected 1 sizes"),
            (explain(inputs={"x": "int8[" + "a," * 1_000_000 + "]"}), "at most 64 axes"),
            (explain(inputs={"x": "int8[2] = [" + "a," * 1_000_000 + "]"}), "at most 256 values"),
            (explain(facts=",".join(f"a{k} > 0" for k in range(9999))), "at most 1000 facts"),
            (explain(inputs={"x": f"int8[min({'a, ' * 200}a)]"}), "at most 200"),
            ({"get": {"name": "y", "expr": [0] * many}}, "at most 2000000"),
        ]
    )


def test_lengths_and_facts() -> None:
    def names(letter: str, sign: str, count: int) -> str:
        return "(" + sign.join(f"{letter}{k}" for k in range(count)) + ")"

    counts = "+".join(f"shape(x[x > {k}{{0}}])[0] * 0" for k in range(1, 40))
    many_counts = ",".join(counts.format(f".{k}") for k in range(10, 30))
    assert_refused(
        [
            (
                explain(inputs={"x": f"int8[{'*'.join(names(c, '+', 9) for c in 'abcdef')}]"}),
                "50000",
            ),
            (explain(inputs={"x": f"int8[min(min{names('a', ',', 200)}, b)]"}), "at most 200"),
            (explain(f"x[:min({many_counts})]"), "too many facts"),
        ]
    )


def test_lines() -> None:
    nested = shardex("run", "-", stdin='{"get":' + "[" * 10_000_000, before=CAPPED)
    assert "nested more than 100 deep" in nested.stdout
    with open("long.jsonl", "wb") as file:
        file.write(b"{{")
        file.truncate(1 << 30)
    endless = shardex("run", "long.jsonl", before=CAPPED)
    os.remove("long.jsonl")
    assert endless.returncode == 1
    assert "at most 64 MiB" in endless.stderr


def sparse(path: str, start: bytes, size: int) -> str:
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(start)
    os.truncate(path, size)
    return path


def manifest(folder: str, pieces: int, tensors: str) -> str:
    text = f'{{"version":1,"files":{json.dumps(["f"] * pieces)},"tensors":[{tensors}]}}'
    sparse(f"{folder}/{MANIFEST}", text.encode(), len(text))
    return folder


def test_files() -> None:
    npy = sparse("a.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 1 << 30), 2 << 30)
    header = sparse("a.safetensors", struct.pack("<Q", 1 << 30), 2 << 30)
    write_raw("b.safetensors", b"[" + b"0," * 5_000_000 + b"0]")
    write_raw("w.safetensors", {"w": entry("U8", [0], 0, 0)})
    layouts = ",".join(
        ['{"mesh":{"dims":[{"size":65536}]},"placements":[{"replicate":{}}]}'] * 2000
    )
    tensor = f'{{"dtype":"U8","bytes":1,"layouts":[{layouts}]}}'
    rule = {"match": "*", "axis": 0, "segments": 1024}
    assert_refused(
        [
            (info(npy), "at most 1048576"),
            (info(header), "the most is 100000000"),
            (info("b.safetensors"), "at most 2000000"),
            (info(sparse("index.json", b"{", 1 << 30)), "at most 100000000"),
            (info(sparse(f"long/{MANIFEST}", b"{", 1 << 30)), "at most 1000000000"),
            (info(manifest("objects", 1, "{}," * 10_000_000)), "at most 10000000"),
            (info(manifest("deep", 1, "[" * 100_000)), "more than 32 deep"),
            (info(manifest("pieces", 65537, "")), "1 to 65536"),
            (info(manifest("segments", 65536, tensor)), "at most 1024"),
            (info(manifest("parts", 65536, f"{tensor},{tensor}")), "at most 250000000"),
            (split("w.safetensors", "out", 1, sparse("r.json", b"[", 1 << 30)), "at most 16777216"),
            (split("w.safetensors", "out", 1, [rule] * 10_000), "at most 100000 in all"),
            (split("w.safetensors", "out", 1, [rule | {"segments": 1025}]), "1 to 1024"),
            (split("w.safetensors", "out", 1, [rule | {"heads": "a|" * 100_000}]), "at most 8"),
        ]
    )
    for path in Path().rglob("*.*"):
        path.unlink()


@measures_memory
def test_headers_and_tables_stay_inside_the_memory_cap() -> None:
    def tensors(path: str, count: int) -> str:
        write_raw(path, {f"t{number}": entry("U8", [0], 0, 0) for number in range(count)})
        return path

    few = tensors("few.safetensors", 500)
    Path("index.json").write_text(json.dumps({"weight_map": dict.fromkeys(range(300_000), "f")}))
    requests = [
        merge(tensors("many.safetensors", 50_000), "out", memory="48M"),
        merge(tensors("some.safetensors", 10_000), "out", memory="48M"),
        merge("index.json", "out", memory="48M"),
        merge(manifest("empty", 1, "{}," * 500_000 + "{}"), "out", memory="48M"),
        split(few, "out", 65536, [], memory="48M"),
        split(few, "out", 2, [], config="index.json", memory="48M"),
        split(few, "out", 2, [], memory="48M"),
    ]
    *refused, last = run(requests, before=[sys.executable, "-S", "-c", MEASURE])
    for reply in refused:
        assert_names(reply, "memory cap", "MiB")
    assert "error" not in last
    (peak,) = (int(path.read_text()) for path in Path().glob("peak.*"))
    assert peak < 48 << 10
    run_well([merge("many.safetensors", "whole", dry_run=True)])
