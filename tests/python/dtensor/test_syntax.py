"""Plain indexing and PyTorch's operators after `enable`, against one process."""

from typing import Any

import numpy as np
import pytest
import torch
from dtensors import (
    COMM,
    LAYOUTS,
    RANK,
    S0,
    S1,
    S2,
    P,
    R,
    assert_same,
    compare,
    moves,
    no_collectives,
    numbers,
    share,
    spread,
)
from torch.distributed.tensor import DTensor

import shardex as sx
import shardex.torch as sxt

S = np.s_
WHOLE = numbers(5, 7, 2)
IDS = torch.tensor([[4, 0], [-3, 1]])
MASK = numbers(5, 7) % 3 == 0
BASIC = [S[:, 1:], S[1::2, None, 2:6], S[3], S[-1, -2, 0], S[..., 1], S[2:2], torch.tensor(2)]
ADVANCED = [
    *(MASK, WHOLE > 1000, S[:, MASK[0]], MASK.numpy(), IDS, [3, 1], S[1:, [6, 0]], True),
    *(S[IDS, IDS], S[IDS, :, IDS % 2], S[1, :, [1, 0]], S[:, [2, 5], None, 0]),
]


def kinds(index: Any, mesh: Any) -> list[Any]:
    is_array = isinstance(index, torch.Tensor)
    return [index, spread(index, mesh, [S0 if index.ndim else R, R])] if is_array else [index]


@pytest.mark.parametrize("placements", LAYOUTS, ids=str)
def test_reads(grid: Any, placements: list[Any]) -> None:
    for index in share(BASIC + ADVANCED, placements):
        for given in kinds(index, grid):
            compare(
                lambda x, i=given: x[i],
                grid,
                (WHOLE, placements),
                reference=lambda x, i=index: x[i],
            )
    compare(lambda x: x[::-2], grid, (WHOLE, placements), reference=lambda x: x.flip(0)[::2])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "index",
    [
        [np.array([0, 4]), np.array([1, 6])],
        [range(2), range(2)],
        np.array([1, 0, 1, 0, 1], np.uint8),
        list(np.array([1, 0, 1, 0, 1], np.uint8)),
        S[np.array(1), :, [1, 0]],
    ],
    ids=["arrays", "ranges", "bytes", "list of bytes", "0-D array"],
)
def test_indices_that_numpy_would_read_differently(grid: Any, index: Any) -> None:
    compare(lambda x: x[index], grid, (WHOLE, [S0, S1]))


def assigning(index: Any, adds: bool) -> Any:
    def assign(x: Any, value: Any = 4) -> Any:
        x = x.clone()
        if adds:
            x[index] += value
        else:
            x[index] = value
        return x

    return assign


@pytest.mark.parametrize("placements", LAYOUTS, ids=str)
def test_writes(grid: Any, placements: list[Any]) -> None:
    for index in share(BASIC + ADVANCED, placements):
        given, value = kinds(index, grid)[-1], numbers(*WHOLE[index].shape[-2:]) + 500
        for others in ([], [(value, None)], [(value, [R, S0 if value.ndim else R])]):
            operands = (WHOLE, placements), *others
            compare(assigning(given, False), grid, *operands, reference=assigning(index, False))
        x = spread(WHOLE, grid, placements)
        with no_collectives(grid):
            x[given] = 4
        assert_same(x, assigning(index, False)(WHOLE))


@pytest.mark.parametrize("placements", LAYOUTS, ids=str)
def test_adding_in_place(grid: Any, placements: list[Any]) -> None:
    for index in share(BASIC + ADVANCED, placements):
        given, value = kinds(index, grid)[-1], numbers(*WHOLE[index].shape[-2:]) + 500
        for others in ([], [(value, None)], [(value, [R, S0 if value.ndim else R])]):
            operands = (WHOLE, placements), *others
            compare(assigning(given, True), grid, *operands, reference=assigning(index, True))


POSITIONS = torch.tensor([4, 0, 4])
PICKS = (torch.arange(70).view(5, 7, 2) * 3) % 5
ORDER = torch.argsort(PICKS * 7 - torch.arange(7)[:, None], dim=1)
OPERATORS: dict[str, Any] = {
    "narrow": (lambda x: torch.narrow(x, 1, 2, 4),),
    "select": (lambda x: x.select(-3, -2),),
    "chunk": (lambda x: x.chunk(2, 1)[1],),
    "index_select": (lambda x, i: torch.index_select(x, 0, i), POSITIONS),
    "index_select within pieces": (lambda x, i: x.index_select(2, i), POSITIONS % 2),
    "gather": (lambda x, i: torch.gather(x, 1, i), PICKS),
    "gather a corner": (lambda x, i: x.gather(0, i), PICKS[:2, :3]),
    "gather within pieces": (lambda x, i: x.gather(2, i), PICKS % 2),
    "masked_select": (torch.masked_select, MASK[..., None]),
    "index_put_": (
        lambda x, i, v: x.clone().index_put_((i,), v, True),
        POSITIONS,
        numbers(3, 7, 2),
    ),
    "index_put": (lambda x, i, v: x.index_put((i,), v), MASK, numbers(1, 2)),
    "index_add_": (
        lambda x, i, v: x.clone().index_add_(1, i, v, alpha=2),
        POSITIONS,
        numbers(5, 3, 2),
    ),
    "index_add": (lambda x, i, v: torch.index_add(x, 0, i, v), POSITIONS, numbers(3, 7, 2)),
    "scatter": (lambda x, i, v: torch.scatter(x, 1, i, v), ORDER, WHOLE + 500),
    "scatter_ of a number": (lambda x, i: x.clone().scatter_(1, i, 8), ORDER[:3, :2]),
    "scatter within pieces": (
        lambda x, i, v: x.scatter(2, i, v),
        PICKS[..., :1] % 2,
        WHOLE[..., :1],
    ),
    "scatter_add": (lambda x, i, v: x.scatter_add(0, i, v), PICKS, WHOLE + 500),
    "cat": (lambda x, v: torch.cat([x, v, x], 1), numbers(5, 2, 2)),
    "cat of rows": (lambda x, v: torch.cat([v, x]), numbers(1, 7, 2)),
    "roll": (lambda x: torch.roll(x, (-1, 9), (1, 0)),),
    "roll within pieces": (lambda x: x.roll(1, 2),),
    "roll as one axis": (lambda x: x.roll(-17),),
    "flip": (lambda x: torch.flip(x, (0, 1)),),
    "flip within pieces": (lambda x: x.flip(-1),),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(grid: Any, name: str) -> None:
    function, *others = OPERATORS[name]
    for placements in LAYOUTS:
        alike = [R if p.is_partial() else p for p in placements]
        for choice in (None, [R, R], alike) if others else [None]:
            fits = [choice if choice is not alike or x.ndim > 1 else [S0, R] for x in others]
            compare(function, grid, (WHOLE, placements), *zip(others, fits, strict=True))


FOLLOWERS: dict[str, Any] = {
    "reshape": lambda x: x[:, :-1].reshape(-1, 2),
    "view": lambda x: x[1:].contiguous().view(-1),
    "flatten": lambda x: x.flip(0).transpose(0, 1).flatten(),
    "unflatten": lambda x: x[1:, 1:].reshape(2, 2, 3, 4),
    "unbind": lambda x: torch.cat(list(x[POSITIONS])),
}


@pytest.mark.parametrize("name", FOLLOWERS)
def test_what_follows_an_index(line: Any, grid: Any, name: str) -> None:
    for mesh, placements in ((line, [S0]), (line, [S1]), (grid, [P, S1]), (grid, LAYOUTS[-1])):
        x, whole = spread(WHOLE, mesh, placements).requires_grad_(), WHOLE.clone().requires_grad_()
        result, expected = FOLLOWERS[name](x), FOLLOWERS[name](whole)
        assert_same(result, expected.detach())
        result.backward(spread(expected, mesh, [R] * mesh.ndim))
        expected.backward(expected)
        assert_same(x.grad, whole.grad)


def test_extrema_of_a_result_with_empty_pieces(line: Any) -> None:
    x, few = spread(WHOLE, line, [S0]), WHOLE > 136
    for extremum in (torch.max, torch.amin, torch.argmax, lambda y: y.min(0).indices):
        assert_same(extremum(x[few]), extremum(WHOLE[few]))
    x.requires_grad_()[few].max().backward()
    assert_same(x.grad, (WHOLE == 140).double())


def test_the_mean_of_a_selection_from_strided_shards(grid: Any) -> None:
    whole = numbers(6, 5)
    for index in (whole % 3 == 0, S[1:], S[:, 1]):
        mean = spread(whole, grid, LAYOUTS[-1])[index].mean()
        torch.testing.assert_close(mean.full_tensor(), whole[index].mean())


def test_filling_a_part_of_a_pending_sum(grid: Any) -> None:
    x, expected = spread(WHOLE, grid, [P, S0]), WHOLE.clone()
    for y in (x, expected):
        y[1].fill_(4)
        y[:, 2].fill_(6)
    assert_same(x, expected)


def test_other_updates_in_place(line: Any) -> None:
    x, other = spread(MASK, line, [S0]), ~MASK[:4]
    with no_collectives(line):
        x[1:] |= spread(other, line, [S1])
        x[:4] ^= other
    assert_same(x, torch.cat([MASK[:1], MASK[1:] | other]) ^ torch.cat([other, MASK[:1] & False]))


def test_what_is_local_stays_with_dtensor(line: Any) -> None:
    x = spread(WHOLE, line, [S1])
    if RANK == 1:  # So none of it is collective.
        for view in (x[1:], x[:, :, 0], x[2, :, None], x.narrow(0, 1, 2), x[:, :99], x.chunk(2)[0]):
            assert type(view) is DTensor
            assert view.to_local().untyped_storage() is x.to_local().untyped_storage()
        x[0] = 1
        x[1:3] = x[3:]
        ids = spread(PICKS, line, [S1])
        for result in (torch.cat([x, x]), x.gather(0, ids), x.roll(1, 0), x.flip(2)):
            assert result.placements == (S1,)
        assert x.scatter_(0, ids, 3).to_local()[PICKS[0, 2, 0], 0, 0] == 3


def test_results_move_the_least(line: Any) -> None:
    x, row = spread(numbers(16, 8), line, [S0]), 64
    with moves(line, 3 * row):  # One row at each seam.
        assert x[1:].placements == (S0,)
    with moves(line, 3 * row):  # Rank 1 keeps a row or a quarter of the columns.
        assert x[4:8].placements == (S0,)
    with moves(line, 9 * row // 4):  # By rows, one of the three would be the most that stays.
        assert x[12:15].placements == (S1,)
    with moves(line, 3 * row // 4):
        assert x[5].placements == (S0,)
    with moves(line, 12 * row):  # By rows, all 16 would move.
        assert x.flip(0).placements == (S1,)
    with moves(line, 4 * row):
        assert x.roll(1, 0).placements == (S0,)
    late = torch.arange(16) >= 7
    with moves(line, 27 * row // 4):  # By rows, all 9 would move.
        assert x[late].placements == (S1,)
    with moves(line, 0):
        assert x[torch.arange(16) % 2 == 0].placements == (S0,)
    with moves(line, 9 * row):
        assert sxt.getitem(x, late, [S0]).placements == (S0,)
    with moves(line, 2 * 3 * row):  # There and back, and not again for the assignment.
        x[1:] += 1


def test_gather_sends_nothing_along_axes_that_line_up(grid: Any) -> None:
    logits, labels = spread(numbers(4, 6, 2), grid, [S0, R]), torch.ones(4, 6, 1, dtype=torch.int64)
    with moves(grid, 0, control=12 * 8):  # Only a count between each two ranks.
        picked = logits.gather(2, labels)
    assert_same(picked, numbers(4, 6, 2)[..., 1:])


def test_backward_reuses_the_plan(line: Any) -> None:
    ids = spread(torch.tensor([7, 0, 5, 2, 1, 6, 3, 4]), line, [S0])
    x = spread(numbers(8, 2), line, [S0]).requires_grad_()
    for forward in (lambda: x[ids], lambda: x.index_add(0, ids, x)):
        before = sx.world().bytes_sent.control
        result = forward()
        assert COMM.allreduce(sx.world().bytes_sent.control - before) > 0
        with moves(line, 6 * 16, control=0):
            result.backward(result.detach())


@pytest.mark.parametrize("placements", [[S0, S1], [S1, S1], [S2, S0], LAYOUTS[-1]], ids=str)
def test_uneven_pieces(grid: Any, placements: list[Any]) -> None:
    mask = spread(MASK, grid, placements if S2 not in placements else [R, S0])
    for index, given in [(i, i) for i in (*BASIC, MASK, S[1:, MASK[0], 0], S[3, MASK[0]])] + [
        (MASK, mask)
    ]:
        x = spread(WHOLE, grid, placements).requires_grad_()
        with moves(grid, 0):
            piece = sxt.local_getitem(x, given)
            piece.square().sum().backward()
        own = x.detach().to_local().flatten()
        assert type(piece) is torch.Tensor
        assert torch.equal(piece.flatten(), own[torch.isin(own, WHOLE[index].flatten().clone())])
        assert_same(x.grad, 2 * WHOLE * torch.isin(WHOLE, WHOLE[index].flatten().clone()))
    assert torch.equal(sxt.local_getitem(x, IDS), x[IDS].to_local())
    pending = spread(WHOLE, grid, [P, S0])
    own = spread(WHOLE, grid, [R, S0]).to_local()
    assert torch.equal(sxt.local_getitem(pending, WHOLE > 9), own[own > 9])


def test_second_derivatives(grid: Any) -> None:
    def function(x: Any, value: Any) -> Any:
        y = (
            torch.cat([x[:, 1:], x[IDS[0]].flip(0)[:1, :1].expand(5, 1, 2)], 1)
            .roll(1, 0)
            .roll(1, 2)
        )
        y = y.clone()
        y[MASK] = value
        y[1:3] = y[:2].clone() * y[3:].clone()
        return y

    def derivatives(x: Any, value: Any) -> Any:
        y = function(x, value)
        first = torch.autograd.grad(y, [x, value], y, create_graph=True)
        return torch.autograd.grad(first, [x, value], first)

    value = numbers(2).requires_grad_()
    expected = derivatives(WHOLE.clone().requires_grad_(), value)
    given = derivatives(spread(WHOLE, grid, [S0, S1]).requires_grad_(), value)
    for pair in zip(given, expected, strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(grid: Any, reentrant: bool) -> None:
    def block(x: Any) -> Any:
        y = x * x
        y[:, 2:].mul_(2)
        return (y * y)[:, 1:][MASK[:, 1:]]

    def checkpointed(x: Any) -> Any:
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=reentrant)

    compare(checkpointed, grid, (WHOLE, [S0, S1]), reference=block)


def test_a_training_step_is_undisturbed(grid: Any) -> None:
    def step(weight: Any, tokens: Any) -> Any:
        optimizer = torch.optim.AdamW([weight := torch.nn.Parameter(weight)], foreach=True)
        scores = torch.nn.functional.embedding(tokens, weight)[:, :-1].contiguous()
        labels = tokens[:, 1:].contiguous()
        labels[labels == 3] = -100
        loss = torch.nn.functional.cross_entropy(scores.transpose(1, 2), labels, reduction="sum")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weight, 0.1)
        optimizer.step()
        return weight

    weight, tokens = numbers(8, 8).sin(), torch.arange(32).view(4, 8) % 7
    given = spread(tokens, grid, [S0, S1])
    torch.testing.assert_close(
        step(spread(weight, grid, [R, R]), given).full_tensor(), step(weight, tokens).data
    )
    assert_same(given, tokens)


def test_an_embedding_on_a_sub_mesh(grid: Any) -> None:
    mesh, table = grid["tp"], numbers(7, 3)
    for step in range(2 + RANK // 2):
        ids = (torch.arange(10).view(2, 5) + step) % 7
        rows = torch.nn.functional.embedding(spread(ids, mesh, [R]), spread(table, mesh, [S0]))
        expected = table[ids]
        rows[:, 0], expected[:, 0] = 1, 1
        assert torch.equal(rows[:, :-1].full_tensor(), expected[:, :-1])


def test_errors_are_raised_on_every_rank(line: Any) -> None:
    x = spread(WHOLE, line, [S0])
    own = spread(torch.tensor([0, 1, -1, 2]), line, [S0])
    for call, kind, text in [
        (lambda: x[5 if RANK == 3 else 0], IndexError, "out of range"),
        (lambda: x[own * 9], IndexError, "out of range"),
        (lambda: x[1.5 if RANK == 1 else 1], IndexError, "expected integers"),
        (lambda: x[0, 0, 0, 0], IndexError, "many"),
        (lambda: x[torch.tensor([RANK])], RuntimeError, "differs on rank"),
        (lambda: x.index_select(0, own), IndexError, "-1; expected none that is negative"),
        (lambda: x.__setitem__(S[1:], torch.ones(3)), ValueError, "does not fit"),
        (lambda: x.__setitem__(1, None), TypeError, "None"),
        (lambda: x[:, :1].expand(5, 7, 2).__setitem__([1], 0), RuntimeError, "expanded"),
        (lambda: sxt.local_getitem(x, MASK[1:]), IndexError, "got a mask"),
    ]:
        with pytest.raises(kind, match=text):
            call()
    assert_same(x, WHOLE)


def test_disable_restores_pytorch(line: Any) -> None:
    x = spread(WHOLE, line, [S0])
    sxt.enable()
    early = x[1:]
    for _ in range(2):
        sxt.disable()
        assert not {"__getitem__", "__setitem__"} & set(vars(DTensor))
        assert x[1:].placements == x.narrow(0, 1, 4).placements == (R,)
        with pytest.raises(AssertionError), no_collectives(line):
            x[1:].to_local().sum().item()
    early.zero_()
    assert_same(x, WHOLE * (torch.arange(5) == 0)[:, None, None])
    sxt.enable()
    assert x.narrow(0, 1, 4).placements != (R,)


def test_enable_names_what_pytorch_has_changed(monkeypatch: pytest.MonkeyPatch) -> None:
    sxt.disable()
    monkeypatch.delattr("torch.distributed.tensor.placement_types._StridedShard")
    with pytest.raises(RuntimeError, match=r"\[enable\] PyTorch .*_StridedShard; expected PyTorch"):
        sxt.enable()
    assert "__getitem__" not in vars(DTensor)
