"""The program follows NumPy's rules for elements, sums and casts."""

import numpy as np
from program import assert_holds, assert_names, load, run, save, shardex


def write(target: str, value: str, accumulate: bool = False) -> dict:
    return {"set": {"target": target, "value": value, "accumulate": accumulate}}


def test_an_element_is_a_copy_and_no_write_to_one_is_lost() -> None:
    np.save("x.npy", [3, 4, 5])
    requests = [load("x", "S0", "2"), {"get": {"name": "old", "expr": "x[0]"}}]
    requests += [write("x[0]", "9"), write("x[1]", "old"), write("x[[2]]", "-0.5", True)]
    requests += [write("old[...]", "10"), write("x[0]", "old", True)]
    bad = [write("x[0][...]", "1"), write("x[0]", "[1]"), write("x[:]", "[[1, 2, 3]]")]
    lost, element, nested, _ = run([*requests, *bad, save("x", "out.npy")])[len(requests) :]
    assert_names(lost, "would be lost")
    assert_names(element, "nested 1 deep")
    assert_names(nested, "nested 2 deep")
    assert_holds("out.npy", np.array([19, 3, 4]))


def test_every_rank_warns_on_standard_error() -> None:
    np.save("x.npy", [1, 2, 1e6])
    done = shardex("get", "x.astype(float16)", "x=x.npy:S0", "--mesh", "2", "-o", "out.npy")
    assert done.returncode == 0
    assert done.stderr == "shardex: warning: [get] overflow encountered in cast\n" * 2
    assert_holds("out.npy", np.array([1, 2, np.inf], np.float16))
