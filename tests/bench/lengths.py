"""How time grows with the length of an expression or an index, in the program and in Python.

    PYTHONPATH=build/python python3 tests/bench/lengths.py build/bin/shardex [PATTERN]

Each case runs at one length and at eight times that. A growth of 1 is linear, and 8 is quadratic.
"""

import json
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import shardex as sx

Call = Callable[[], object]
TIMES = 8


def balanced(parts: list[str], sign: str) -> str:
    half = len(parts) // 2
    return (
        f"({balanced(parts[:half], sign)}{sign}{balanced(parts[half:], sign)})"
        if half
        else parts[0]
    )


# The shorter length, and the expression. Chains may have 200 levels.
EXPRESSIONS: dict[str, tuple[int, Callable[[int], str]]] = {
    "list": (50_000, lambda n: f"x[{[k % 8 for k in range(n)]}]"),
    "nested list": (20_000, lambda n: f"x[{[[k % 8, 0] for k in range(n)]}]"),
    "chain of []": (24, lambda n: "x" + "[::-1]" * n),
    "chain of &": (24, lambda n: "x[" + " & ".join(f"(x != {k})" for k in range(n)) + "]"),
    "tree of &": (1000, lambda n: f"x[{balanced([f'(x != {k})' for k in range(n)], '&')}]"),
    "tree of +": (2000, lambda n: f"x[:{balanced([str(k) for k in range(n)], '+')}]"),
    "names": (500, lambda n: f"x[{balanced([f'm{k}' for k in range(n)], '&')}]"),
}
# Those that only inference takes: the expression, its inputs and the facts.
Symbolic = tuple[str, dict[str, str], str]
SYMBOLIC: dict[str, tuple[int, Callable[[int], Symbolic]]] = {
    "named chain": (24, lambda n: ("x" + "[1:]" * n, {"x": "int8[S]"}, "")),
    "named bounds": (
        4,
        lambda n: (
            "x" + "".join(f"[k{k}:]" for k in range(n)),
            {"x": "int8[S]"},
            ",".join(f"k{k} >= 0" for k in range(n)),
        ),
    ),
    "named lengths": (125, lambda n: ("x0[1:]", {f"x{k}": f"int8[S{k}]" for k in range(n)}, "")),
    "facts": (
        125,
        lambda n: ("x[1:]", {"x": "int8[S0]"}, ",".join(f"S{k} > {k}" for k in range(n))),
    ),
    "linked facts": (
        50,
        lambda n: ("x[1:]", {"x": "int8[S0]"}, ",".join(f"S{k} > S{k + 1}" for k in range(n))),
    ),
    "counts": (
        60,
        lambda n: (
            f"x[:{balanced([f'shape(x[x > {k}])[0] // 9' for k in range(n)], '*0+')}]",
            {"x": "int8[8]"},
            "",
        ),
    ),
}


def report(name: str, length: int, call_for: Callable[[int], Call]) -> None:
    if len(sys.argv) > 2 and sys.argv[2] not in name:
        return
    short, long = (
        min(timeit.repeat(call_for(n), number=1, repeat=3)) for n in (length, TIMES * length)
    )
    growth = long / short / TIMES
    print(
        f"{name:32}{length:8}{short * 1e3:10.2f} ms{long * 1e3:10.2f} ms{growth:7.2f}", flush=True
    )


def ask(verb: str, **fields: object) -> None:
    assert program.stdin
    assert program.stdout
    print(json.dumps({verb: fields}), file=program.stdin, flush=True)
    reply = program.stdout.readline()
    assert "error" not in json.loads(reply), reply


def request(verb: str, text: Callable[[int], str], n: int) -> Call:
    fields: dict[str, Any] = {
        "get": {"name": "y", "expr": text(n)},
        "set": {"target": text(n), "value": "1"},
        "explain": {"expr": text(n)},
    }
    if "m0" in text(n):
        for k in range(n):
            ask("get", name=f"m{k}", expr="x > 3")
    return partial(ask, verb, **fields[verb])


def explained(text: Callable[[int], str], n: int) -> Call:
    masks = {f"m{k}": "bool[8]:S0" for k in range(n if "m0" in text(n) else 0)}
    return partial(sx.explain, text(n), {"x": "int64[8]:S0"} | masks, mesh=2)


def inferred(case: Callable[[int], Symbolic], n: int) -> Call:
    text, inputs, facts = case(n)
    return partial(sx.explain, text, inputs, facts=facts)


print(f"{'':32}{'length':>8}{'time':>13}{f'at {TIMES}x':>13}{'growth':>7}")
with (
    tempfile.NamedTemporaryFile(suffix=".npy") as file,
    subprocess.Popen(
        [sys.argv[1], "run", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as program,
):
    np.save(file.name, np.arange(8))
    ask("load", name="x", path=file.name, mesh="1", layout="S0")
    for name, (length, text) in EXPRESSIONS.items():
        for verb in ("get", "set", "explain"):
            report(f"program {verb}: {name}", length, partial(request, verb, text))
for name, (length, text) in EXPRESSIONS.items():
    report(f"Python explain: {name}", length, partial(explained, text))
for name, (length, case) in SYMBOLIC.items():
    report(f"Python explain: {name}", length, partial(inferred, case))
x = sx.distribute(np.arange(8), 1, "S0")
report("Python get: list", 50_000, lambda n: partial(x.__getitem__, [3] * n))
report("Python set: list", 50_000, lambda n: partial(x.__setitem__, [3] * n, [1] * n))
