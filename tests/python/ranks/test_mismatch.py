"""Ranks that make different calls, or pass different data."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from helpers import COMM, LINE, RANK, SIZE, assert_same, numbers

import shardex as sx

pytestmark = pytest.mark.skipif(SIZE == 1, reason="no rank to differ from")
ONE = 2 if RANK == SIZE - 1 else 1

CALLS: list[tuple[Callable[[sx.Tensor], Any], str, str]] = [
    (lambda x: x[[0] * ONE], r"\[int64\[1\]\]", r"\[int64\[2\]\]"),
    (lambda x: x.__setitem__(ONE, 0), r"\)\[1\]", r"\)\[2\]"),
    (lambda x: x.__setitem__(0, np.int8(ONE)), r"\[\] \(1\)", r"\[\] \(2\)"),
    (lambda x: x < 3 if ONE == 1 else x <= 3, " < 3", " <= 3"),
    (lambda x: x.reshard(f"S{ONE - 1}"), "to S0", "to S1"),
    (lambda x: x.numpy() if ONE == 1 else sx.nonzero(x), "collect of", "nonzero of"),
    (lambda x: x[:, ONE].numpy(), r"\(view \[:, 1\]\)", r"\(view \[:, 2\]\)"),
    (lambda x: sx.local_map(np.negative, x[:, ONE]), r"local_map of .*:, 1\]", r":, 2\]"),
    (lambda x: sx.zeros(ONE, LINE, "S0"), r"zeros of .*\[1\]", r"zeros of .*\[2\]"),
    (lambda x: sx.save(f"{ONE}.npy", x), "1.npy", "2.npy"),
    (lambda x: sx.Transfer(*[(x[0], x[1])] * ONE), "1 copy", "2 copies"),
]


def test_different_calls_are_both_shown(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(folder)
    x = sx.distribute(numbers(4, 3), LINE, "S0")
    for call, first, last in CALLS:
        shown = f"rank 0 is in .*{first}.* rank {SIZE - 1} is in .*{last}"
        with pytest.raises(RuntimeError, match=shown) as caught:
            call(x)
        assert len(set(COMM.allgather(str(caught.value)))) == 1
    assert_same(x, numbers(4, 3))


@pytest.mark.parametrize("convert", [bool, sx.Tensor.item])
def test_one_rank_asks_many_elements_for_one(convert: Callable[[sx.Tensor], Any]) -> None:
    x = sx.distribute(numbers(4), LINE, "S0")
    with pytest.raises(ValueError, match=rf"exactly one element \(on rank {SIZE - 1}\)"):
        convert(x[:ONE])
    assert_same(x, numbers(4))


def test_each_ranks_own_ids_are_refused_and_the_advice_works() -> None:
    x = sx.zeros(4, LINE, "R", dtype=int)
    for ids in ([ONE], [1] * ONE):
        with pytest.raises(RuntimeError, match="from_local") as caught:
            x.accumulate(ids, 1)
        advice = re.search(r"from_local\(.*\)", str(caught.value))[0]
        x.accumulate(eval(advice, {"from_local": sx.from_local, "ids": ids}), 1)
    assert_same(x, [0, 2 * SIZE, 1, 0])


def test_plain_arrays_are_compared_by_value(folder: Path) -> None:
    x, own = sx.distribute(numbers(4, 3), LINE, "S0"), np.full(3, ONE)
    sx.save(folder / "x.npy", x)
    for call in (
        lambda: sx.distribute(own, LINE, "S0"),
        lambda: x.__setitem__(0, own),
        lambda: x[:, [ONE]],
        lambda: x < own,
        lambda: sx.load(folder / "x.npy", LINE, "S0", index=own),
    ):
        with pytest.raises(RuntimeError, match=f"differs on rank 0 and rank {SIZE - 1}"):
            call()
    same = [numbers(4, 3), np.asfortranarray(numbers(4, 3)), numbers(4, 3, dtype=">i4")]
    x[...] = same[RANK % 3]
    assert_same(x, numbers(4, 3))


def test_a_loop_over_names_in_another_order_is_refused(folder: Path) -> None:
    made = {name: sx.full(4, value, LINE, "S0") for value, name in enumerate("ab")}
    sx.save_checkpoint(folder / "saved", made, sync=False)
    for tensors in (made, sx.load_checkpoint(folder / "saved", LINE, {"*": "S0"})):
        for name in "ab" if ONE == 1 else "ba":
            with pytest.raises(RuntimeError, match=r"\(tensor \d+\).* \(tensor \d+\)"):
                tensors[name][1:].numpy()
        assert_same(tensors["b"], [1] * 4)


def test_the_data_level_compares_replicas(monkeypatch: pytest.MonkeyPatch) -> None:
    worlds = [sx.World(check_level="data")]
    monkeypatch.setenv("SHARDEX_CHECK_LEVEL", "data")
    worlds.append(sx.World())
    for world in worlds:
        with pytest.raises(RuntimeError, match=f"differ on rank 0 and rank {SIZE - 1}"):
            sx.from_local(np.full(3, ONE), LINE, "R", world=world).numpy()
    unchecked = sx.World(check_level="calls")
    assert sx.from_local(np.full(3, ONE), LINE, "R", world=unchecked).copy().local[0] == ONE
    monkeypatch.setenv("SHARDEX_CHECK_LEVEL", "all")
    with pytest.raises(ValueError, match="SHARDEX_CHECK_LEVEL is 'all'; expected calls or data"):
        sx.World()
