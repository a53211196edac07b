"""Every public call, given bad arguments, raises errors that start with its own name."""

import inspect
import pickle
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import shardex as sx

BAD = [object(), "no such thing", -7, 1.5, [1.5, None], np.zeros((9, 9, 9)), {"a": 1}]
# These need a peer, and tests/python/test_link.py and tests/launch/serve cover them.
NEED_A_PEER = {"connect", "Client", "RemoteTensor"}
# Plain data, which any value makes.
DATA = {"Amount", "BytesSent", "CheckpointInfo", "Explanation", "Placement", "TensorInfo"}
DATA |= {"Array", "Only", "Partial", "Replicate"}


def good_arguments() -> dict[str, Any]:
    """By the name of the parameter. A call with these gets past its first checks."""
    x = sx.arange((4, 3), 2, "S0", dtype=float)
    sx.save_checkpoint("saved", {"w": x}, sync=False)
    return {
        **dict.fromkeys(["x", "a", "A", "arr", "ary", "array", "m", "y", "grad"], x),
        **dict.fromkeys(["axis", "axis1", "axis2", "destination", "index", "value", "values"], 0),
        **dict.fromkeys(["dims", "mesh", "ranks", "reps", "repeats", "shift", "pad_width"], 2),
        **dict.fromkeys(["condition", "mask"], x > 2),
        **dict.fromkeys(["path", "source"], "saved"),
        "address": "127.0.0.1:0",
        "arrays": [x, x],
        "box": np.s_[:1, :],
        "expression": "x[1:]",
        "function": np.negative,
        "layout": "S0",
        "layouts": {"*": "S0"},
        "piece": np.zeros(2),
        "role": "send",
        "shape": (4, 3),
        "sources": {"w": x},
        "targets": {"w": x.copy()},
        "tensors": {"w": x},
        "token": "secret",
    }


def public_calls(x: sx.Tensor) -> Iterator[tuple[str, Callable[..., Any]]]:
    for name in sorted({*sx.__all__} - NEED_A_PEER - DATA - {"simulate"}):
        yield name, getattr(sx, name)
    objects = [x, x.piece, x.mesh, x.world, sx.IndexPlan(x, [0]), sx.Transfer((x[0], x[1]))]
    for owner in [*objects, sx.Sync({"w": x}, {"w": x.copy()})]:
        for name in vars(type(owner)):
            if name[0] != "_" and inspect.isroutine(getattr(type(owner), name)):
                yield name, getattr(owner, name)


def bad_calls(call: Callable[..., Any], good: dict[str, Any]) -> Iterator[tuple[list, dict]]:
    """Each parameter in turn is given each bad value."""
    parameters = inspect.signature(call).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    for spoilt in parameters:
        for bad in BAD:
            given = {p: good.get(p.name, 0) for p in needed} | {spoilt: bad}
            by_name = [p for p in given if p not in needed or p.kind == p.KEYWORD_ONLY]
            args = [value for p, value in given.items() if p not in by_name]
            yield args, {p.name: given[p] for p in by_name}


def messages_of_bad_calls() -> list[tuple[str, str]]:
    good, messages = good_arguments(), []
    for name, call in public_calls(good["x"]):
        for args, kwargs in bad_calls(call, good):
            if "inputs" in kwargs:  # `explain` takes it by position only.
                args.append(kwargs.pop("inputs"))
            try:
                call(*args, **kwargs)
            except Exception as error:
                messages.append((name, str(error)))
    return messages


@pytest.mark.filterwarnings("ignore")
def test_every_error_starts_with_the_call(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    first, second = sx.simulate(2, messages_of_bad_calls)
    assert len(first) == len(second) > 1500
    assert {(name, text) for name, text in first if not text.startswith(f"[{name}] ")} == set()
    assert {text for _, text in first if re.search(r" \[[a-z_]+\] ", text)} == set()


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("World", "sx.World(device='cuda:999')"),
        ("explain", "sx.explain('x[', x='float32[4]')"),
        ("explain", "sx.explain('x', x='float32[S]', facts='S >')"),
        ("split_checkpoint", "sx.split_checkpoint('missing', 'out', 2, 'llama')"),
        ("simulate", "sx.simulate('two', print)"),
        ("get", "x[1.5]"),
        ("get", "x[9]"),
        ("set", "x[1.5] = 0"),
        ("float", "float(x)"),
        (">", "x > 'text'"),
        ("+", "x + np.zeros(7)"),
        ("roll", "np.roll(x, 1.5)"),
        ("flip", "np.flip(x, 1.5)"),
    ],
)
def test_errors_of_inner_steps_and_of_syntax(name: str, code: str) -> None:
    def fail() -> None:
        exec(code, {"sx": sx, "np": np, "x": sx.zeros((4, 3), 1, "S0")})

    with pytest.raises(Exception, match="^" + re.escape(f"[{name}] ")):
        sx.simulate(1, fail)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("local_map", lambda fail, x: sx.local_map(fail, x)),
        ("load_checkpoint", lambda fail, x: sx.load_checkpoint("saved", 2, fail)),
        ("Sync", lambda fail, x: sx.Sync({"w": x}, {"w": x.copy()}, rename=fail)),
    ],
)
def test_errors_of_callbacks_keep_their_text(name, call, tmp_path, monkeypatch) -> None:
    def fail(_):
        raise ValueError("[train] no such layer")

    def message() -> str:
        with pytest.raises(ValueError, match="no such layer") as caught:
            call(fail, good_arguments()["x"])
        return str(caught.value)

    monkeypatch.chdir(tmp_path)
    assert list(sx.simulate(2, message)) == [f"[{name}] [train] no such layer"] * 2


def test_a_renamed_error_keeps_its_class_and_its_code() -> None:
    with pytest.raises(FileNotFoundError, match=r"^\[checkpoint_info\] ") as caught:
        sx.checkpoint_info("missing.safetensors")
    assert caught.value.errno == 2


def test_public_functions_can_be_pickled() -> None:
    for function in (sx.zeros, sx.sum_grad, sx.reshape_grad, sx.simulate):
        assert pickle.loads(pickle.dumps(function)) is function
