"""Shapes, joins, selections and reductions against NumPy, with their traffic."""

import contextlib
import math

import numpy as np
import pytest
from helpers import COMM, LINE, RANK, SIZE, assert_same, held, moves, numbers, spread
from hypothesis import given, settings
from hypothesis import strategies as st
from operations import ALL, COPIES, SELECTIONS, VIEWS, Dice, run

import shardex as sx

few = settings(max_examples=settings().max_examples // 5)


def sent():
    return COMM.allreduce(sx.world().bytes_sent.data)


@given(st.data())
def test_chains_give_numpys_answer_and_cost_what_was_foretold(data):
    dice = Dice(data)
    whole = dice.array(dice.shape())
    x = spread(data, whole)
    for _ in range(3):
        if whole.ndim == 0 or whole.size > 2000 or whole.dtype != np.int64:
            return
        text, others = dice.pick(list(ALL.values()))(dice, whole.shape)
        operands = {name: dice.pick([a, spread(data, a)]) for name, a in others.items()} | {"x": x}
        cost, before = sx.explain(text, operands), sent()
        x, whole = run(text, operands), np.asarray(run(text, others | {"x": whole}))
        moved = sent() - before
        assert_same(x, whole)
        assert cost.dtype == x.dtype, text
        if "?" not in cost.layout and all(isinstance(length, int) for length in cost.shape):
            assert (cost.shape, cost.layout) == (x.shape, x.layout), text
        if cost.bytes_moved.precision == "exact":
            assert moved == cost.bytes_moved.bytes, text
        if cost.bytes_moved.precision == "at_most" and cost.bytes_moved.bytes is not None:
            assert moved <= cost.bytes_moved.bytes, text


@pytest.mark.parametrize("name", [*VIEWS, *COPIES])
@few
@given(data=st.data())
def test_a_rank_receives_what_it_lacks_once_and_nothing_else(name, data):
    dice = Dice(data)
    shape = dice.shape()
    text, wholes = ALL[name](dice, shape)
    wholes["x"] = numbers(*shape, dtype=np.int64)
    if "y" in wholes:
        wholes["y"] = -numbers(*wholes["y"].shape, dtype=np.int64)
    operands = {name: spread(data, whole) for name, whole in wholes.items()}
    operands = {name: x.reshard(x.layout.replace("P", "R")) for name, x in operands.items()}
    before, result, expected = sent(), run(text, operands), run(text, wholes)
    moved = sent() - before
    assert_same(result, expected)
    own = [0, *np.concatenate([wholes[name][held(x)] for name, x in operands.items()])]
    assert moved == COMM.allreduce(np.setdiff1d(expected[held(result)], own).nbytes), text
    assert moved == 0 or name in COPIES


@pytest.mark.parametrize("name", [*VIEWS, *COPIES, *SELECTIONS])
@few
@given(data=st.data())
def test_a_gradient_adds_up_where_each_element_went(name, data):
    dice = Dice(data)
    shape = dice.shape()
    text, others = ALL[name](dice, shape)
    others = {key: a * (key == "i") for key, a in others.items()}
    sources = run(text, others | {"x": numbers(*shape)})
    grad = dice.array(sources.shape).astype(np.float32)
    expected = np.bincount(sources.ravel(), grad.ravel(), math.prod(shape) + 1)[1:].reshape(shape)
    x, g = spread(data, np.zeros(shape, np.float32)), spread(data, grad)

    def with_grad(function, *defaults):
        return lambda *given: function(*given, *defaults[len(given) :], g)

    def of_split(x, positions, axis):
        parts = [np.zeros(part.shape, np.float32) for part in np.split(x, positions, axis)]
        return [
            sx.split_grad(x, positions, axis, [*parts[:at], g, *parts[at + 1 :]])
            if part.shape == g.shape
            else None
            for at, part in enumerate(parts)
        ]

    names = "swapaxes moveaxis flip pad tile repeat take take_along_axis compress"
    functions = {name: with_grad(getattr(sx, f"{name}_grad")) for name in names.split()}
    functions |= dict.fromkeys(
        ["squeeze", "expand_dims", "reshape", "ravel"], lambda x, *_: sx.reshape_grad(x, g)
    )
    functions |= {
        "broadcast_to": lambda x, _: sx.broadcast_to_grad(x, g),
        "concatenate": lambda parts, axis: sx.concatenate_grad(parts, axis, g)[parts[1] is x],
        "stack": lambda parts, axis: sx.stack_grad(parts, axis, g)[0],
        "roll": with_grad(sx.roll_grad, None, None, None),
        "split": of_split,
    }
    result = (
        sx.get_grad(x, eval(f"np.s_{text[1:]}"), g)
        if name == "slice"
        else eval(text, functions, others | {"x": x})
    )
    assert_same(result, expected.astype(np.float32))
    assert (result.mesh, result.layout) == (x.mesh, x.layout), text


@few
@given(st.data())
def test_gradients_of_arithmetic_and_reductions(data):
    dice = Dice(data)
    a, b, grad = (2.0 ** dice.array(shape, 3) for shape in [(4, 6), (6,), (4, 6)])
    x, y, g, row = (spread(data, array) for array in (a, b, grad, grad[0]))
    ties = a == a.max(0)
    for found, expected in [
        (sx.add_grad(x, y, g), (grad, grad.sum(0))),
        (sx.subtract_grad(x, y, g), (grad, -grad.sum(0))),
        (sx.multiply_grad(x, y, g), (grad * b, (grad * a).sum(0))),
        (sx.divide_grad(x, y, g), (grad / b, -(grad * a / b / b).sum(0))),
        (sx.where_grad(x > 1, x, y, g), (grad * (a > 1), (grad * (a <= 1)).sum(0))),
        ([sx.sum_grad(x, 0, row)], [grad[[0] * 4]]),
        ([sx.mean_grad(x, 0, row)], [grad[[0] * 4] / 4]),
        ([sx.max_grad(x, 0, row)], [ties * grad[0] / ties.sum(0)]),
        ([sx.min_grad(-x, 0, row)], [ties * grad[0] / ties.sum(0)]),
    ]:
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)


@few
@given(st.data())
def test_put_along_axis_and_its_gradient(data):
    dice = Dice(data)
    whole, axis = numbers(5, 6, dtype=np.float32), dice.between(0, 1)
    positions = dice.array((3, 6) if axis == 0 else (5, 3), 5)
    values = -numbers(*positions.shape, dtype=np.float32)
    x, i, v, g = (spread(data, array) for array in (whole, positions, values, whole))
    written = whole.copy()
    np.put_along_axis(written, positions, values, axis)
    np.put_along_axis(x, i, v, axis)
    assert_same(x, written)
    of_x, of_values = sx.put_along_axis_grad(x, i, v, axis, g)
    assert_same(of_x, whole * (written > 0))
    last = np.take_along_axis(written, positions, axis) == values
    assert_same(of_values, np.take_along_axis(whole, positions, axis) * last)


@given(st.data())
def test_a_write_through_a_reshape_arrives_or_raises(data):
    dice = Dice(data)
    whole = numbers(*dice.shape())
    x = view = spread(data, whole)
    part = whole
    for name in [dice.pick(list(VIEWS)), "reshape", dice.pick(["slice", "flip", "ravel"])]:
        text, _ = ALL[name](dice, part.shape or (1,))
        if part.ndim:
            view, part = run(text, {"x": view}), run(text, {"x": part})
    try:
        view[...] = -1
    except ValueError:
        assert np.shares_memory(part, whole) or part.size == 0
    else:
        if part.flags.writeable:
            part[...] = -1
    assert_same(x, whole)


@pytest.mark.parametrize(
    ("source", "view"),
    [
        ("x", "y.T.reshape(8, 2, 3).transpose(1, 2, 0).reshape(-1)"),
        ("x.T * 2", "y.T.reshape(-1)"),
        ("x.T.astype('f8')", "y.T.ravel()"),
        ("roll(x.T, 1, 0)", "y.T.reshape(-1)"),
        ("x[:, [1, 2, 5]]", "y.T.reshape(-1)"),
    ],
)
def test_a_write_is_not_lost_where_numpys_order_of_memory_gives_a_view(source, view):
    x = sx.distribute(numbers(6, 8), LINE, "S0")
    y, whole = run(source, {"x": x}), run(source, {"x": numbers(6, 8)})
    with contextlib.suppress(ValueError):
        run(view, {"y": y})[1] = -1
        run(view, {"y": whole})[1] = -1
    assert_same(y, whole)


@pytest.mark.skipif(SIZE == 1, reason="one rank never has to copy")
def test_a_plan_with_a_capacity_refuses_positions_that_it_cannot_follow():
    x, ids = sx.arange(6, 2, "S0"), sx.arange(6, 2, "S0[2,4]")
    with pytest.raises(ValueError, match="reshape that had to copy"):
        sx.IndexPlan(x, ids.reshape(2, 3), capacity=6)


def test_dtypes_and_numbers():
    big, ones = np.array([2**53 + 1]), np.ones(300, np.float32)
    arrays = {"x": big, "y": big.astype(np.uint64), "f": ones}
    tensors = {name: sx.distribute(a, LINE, "S0") for name, a in arrays.items()}
    for text in [
        "concatenate([x, y], dtype='int64')",
        "f.astype('uint8').mean(dtype='uint8')",
        "f.sum(dtype='float64')",
        "f * (1 / 4)",
        "f.reshape(f[None].shape)",
        "x.compress([False])",
    ]:
        found = run(text, tensors)
        assert_same(found, run(text, arrays))
        assert sx.explain(text, tensors).dtype == found.dtype
    total = other = tensors["f"].sum()
    total += 1
    assert (total.item(), other.item()) == (301, 300)


def test_a_million_segments_load(folder):
    whole = numbers(8 * 10**6, dtype=np.uint8)
    sx.save(folder / "x.npy", sx.distribute(whole, LINE, "S0"))
    x = sx.load(folder / "x.npy", LINE, "S0{1000000x8}")
    assert x.local.tobytes() == sx.distribute(whole, LINE, x.layout).local.tobytes()


@given(st.data())
def test_updates_in_place(data):
    dice = Dice(data)
    whole = dice.array((6, 5)).astype(dice.pick([np.int32, np.float64]))
    x = spread(data, whole)
    view = x[::-1, 1:]
    targets = ["x", "x[1:]", "x[::-2, 1]", "x[[4, 0, 4]]", "x[m]", "x[2, 3]", "x.T[1:]"]
    target, sign = dice.pick(targets), dice.pick("+-*/" if whole.dtype.kind == "f" else "+-*&|^")
    arrays = {"x": whole, "m": whole > 3}
    arrays["v"] = np.asarray(2 ** dice.array(np.shape(run(target, arrays)), 3), whole.dtype)
    value = dice.pick(["v", "v", "2", "x[0, 0] + 1" if sign != "/" else "4"])
    tensors = {"x": x, "m": spread(data, arrays["m"]), "v": spread(data, arrays["v"])}
    for names in (arrays, tensors):
        exec(f"{target} {sign}= {value}", {}, names)
    assert_same(x, whole)
    assert_same(view, whole[::-1, 1:])


def test_an_update_reads_what_it_overlaps_first():
    whole = numbers(9)
    x = sx.distribute(whole, LINE, "S0")
    x[1:] += x[:-1]
    x *= x[::-1]
    whole[1:] += whole[:-1]
    whole *= whole[::-1]
    assert_same(x, whole)


def test_heads_and_tokens_are_views_that_send_nothing():
    whole = numbers(3, 4 * SIZE, 6 * SIZE)
    by_hidden, by_sequence = (sx.distribute(whole, LINE, layout) for layout in ("S2", "S1"))
    with moves(0):
        heads, tokens = by_hidden.reshape(3, -1, 2 * SIZE, 3), by_sequence.reshape(-1, 6 * SIZE)
        heads[:, :, 1] = 0
        tokens[5] = 0
        back = tokens.reshape(whole.shape)
    if SIZE > 1:
        assert (heads.layout, tokens.layout, back.layout) == ("S2", f"S0{{3x{4 * SIZE}}}", "S1")
    assert not by_hidden[..., 3:6].any()
    assert not by_sequence[divmod(5, 4 * SIZE)].any()


def test_a_roll_by_one_sends_its_edges():
    x = sx.distribute(numbers(3, 5 * SIZE), LINE, "S1")
    with moves(SIZE * 3 * 4 if SIZE > 1 else 0):
        rolled = np.roll(x, -1, 1)
    assert rolled.layout == x.layout


def test_a_reduction_sends_partial_results():
    x = sx.distribute(np.ones((1000 * SIZE, 3), np.float32), LINE, "S0")
    with moves(0):
        assert x.sum(1).layout == "S0"
    before = sent()
    assert_same(x.max(0), np.ones(3, np.float32))
    assert sent() - before <= 3 * 12 * SIZE * (SIZE - 1)


def test_pieces_of_fused_and_zigzag_shards():
    whole = numbers(6 * SIZE)
    x = sx.distribute(whole, LINE, "S0")
    fused = x.reshard([sx.Shard(0, segments=[4 * SIZE, 2 * SIZE])])
    q, k = whole[: 4 * SIZE].reshape(SIZE, 4), whole[4 * SIZE :].reshape(SIZE, 2)
    assert fused.local.tolist() == [*q[RANK], *k[RANK]]
    chunks = whole.reshape(2 * SIZE, 3)
    assert x.reshard("S0zigzag").local.tolist() == [*chunks[RANK], *chunks[-1 - RANK]]
    with moves(0):
        assert fused[4 * SIZE :].layout == "S0"
    assert x.reshard(fused.layout).local.tolist() == fused.local.tolist()


def test_a_million_equal_segments_are_planned_at_once():
    spec = f"int8[{10**6}, {10**6 * 2 * SIZE}]:S1{{{10**6}x{2 * SIZE}}}"
    cost = sx.explain("x[:, 1:]", x=spec, mesh=LINE, to="S0")
    assert cost.bytes_moved.precision == "exact"
    assert cost.bytes_moved.bytes == pytest.approx(2e12 * (SIZE - 1), 1e-3)


def test_other_functions_of_numpy_name_local_map():
    x = sx.distribute(numbers(4, 3), LINE, "S0")
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1)) == ((4, 3), 2, 12, 3)
    assert_same(np.less(5, x) & ~np.isnan(x / 2), numbers(4, 3) > 5)
    assert_same(numbers(3) * x, numbers(3) * numbers(4, 3))
    assert_same(np.nonzero(x > 10)[1], np.array([1, 2]))
    for call in [np.sort, np.exp, np.cumsum, np.add.reduce, abs, lambda x: x**2]:
        with moves(0), pytest.raises(TypeError, match="local_map"):
            call(x)


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("x.reshape(5, -1)", ValueError, r"\[reshape\] cannot give \[4, 3\] the shape \[5, -1\]"),
        ("x.reshape(-1, -1)", ValueError, "at most one -1"),
        ("squeeze(x, 0)", ValueError, "has length 4; expected 1"),
        ("concatenate([x, x.T])", ValueError, r"\[concatenate\] array 1 has shape \[3, 4\]"),
        ("stack([x, x], 3)", np.exceptions.AxisError, r"\[stack\] axis 3 is out of range"),
        ("split(x, 3)", ValueError, "expected a number that divides it"),
        ("pad(x, 1, 'median')", ValueError, "expected constant, edge, wrap, reflect or symmetric"),
        ("pad(x, (1, 2, 3))", ValueError, "a pair for each axis"),
        ("pad(x, 1, constant_values=nan)", ValueError, "that int32 holds"),
        ("stack([x / 2, x], dtype=int8)", TypeError, "float64 for the dtype int8"),
        ("hstack([x, x])", TypeError, "use numpy.concatenate, or"),
        ("x @ x.T", TypeError, r"^\[@\] .*; multiply the pieces"),
        ("matmul(x, x.T)", TypeError, r"^\[numpy.matmul\] .*; multiply the pieces"),
        ("pad(x, -1)", ValueError, r"\[pad\]"),
        ("repeat(x, [1, 2], 0)", ValueError, "one for each entry"),
        ("take(x, [12])", IndexError, r"\[take\].*12"),
        ("x[:0].max(0)", ValueError, r"\[max\] axis 0 of shape \[0, 3\] is empty"),
        ("x.__itruediv__(2)", TypeError, "int32"),
        ("broadcast_to(x, (2, 4, 3)).__iadd__(1)", ValueError, "broadcast"),
        ("x.reshard('S0{3,3}')", ValueError, "add up to 4"),
    ],
)
def test_refusals(text, kind, message):
    x = sx.distribute(numbers(4, 3), LINE, "S0")
    with pytest.raises(kind, match=message):
        run(text, {"x": x})
    assert_same(x, numbers(4, 3))


@pytest.mark.parametrize("axis", [-3, -2, 1, 2])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, axis: np.take(x, [9], axis),
        lambda x, axis: np.take_along_axis(x, np.full((1, 1), 9), axis),
        lambda x, axis: np.put_along_axis(x, np.full((1, 1), 9), 0, axis),
        lambda x, axis: np.compress([True] * 9, x, axis),
    ],
)
def test_a_bad_axis_is_an_axis_error_and_a_bad_position_is_not(call, axis):
    with pytest.raises(IndexError) as caught:
        call(sx.distribute(numbers(4, 3), LINE, "S0"), axis)
    assert isinstance(caught.value, np.exceptions.AxisError) == (axis in (-3, 2))
