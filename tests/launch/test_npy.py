"""Files that NumPy wrote load, and NumPy reads the files that we write."""

import io
import itertools
import os
import pickle
from pathlib import Path

import numpy as np
from program import assert_holds, assert_names, load, run, run_well, save, shardex

CODES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]


def noise(shape: tuple[int, ...], code: str) -> np.ndarray:
    dtype = np.dtype(code)
    count = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(count).integers(0, 2 if code == "b1" else 256, count, np.uint8)
    return np.frombuffer(data.tobytes(), dtype).reshape(shape)


def npy(header: str, data: bytes = b"", version: int = 1) -> bytes:
    length = len(header).to_bytes(2 if version == 1 else 4, "little")
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data


def saved(array: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def test_every_form_that_numpy_writes() -> None:
    shapes = [(), (5,), (0, 3), (3, 0), (5, 7), (3, 1, 6)]
    versions = itertools.cycle([(1, 0), (2, 0), (3, 0)])
    requests, expected = [], []
    for code, shape, order, swapped in itertools.product(CODES, shapes, "CF", [False, True]):
        array, path = noise(shape, code), f"{len(expected)}.npy"
        stored = array.byteswap().view(array.dtype.newbyteorder()) if swapped else array
        with open(path, "wb") as file:
            np.lib.format.write_array(file, np.array(stored, order=order), next(versions))
        layouts = ["", "S0,S-1", "S-1,R", "Only1,S0", "S-1,S-1"] if shape else ["", "R,Only1"]
        layout = layouts[len(expected) % len(layouts)]
        requests += [load("x", layout, path=path), save("x", f"out{path}")]
        expected.append(array)
    run_well(requests)
    for number, array in enumerate(expected):
        assert_holds(f"out{number}.npy", array)


def test_every_spelling_of_a_header() -> None:
    array = noise((2, 3), "i4")
    headers = [
        '{"shape": (2,3,), "fortran_order":False,"descr":"<i4"}',
        "{'descr': '<i4', 'fortran_order': False, 'shape': (2L, 3L), }   \n",
        "{u'descr': u'=i4',\n\tu'fortran_order': False, u'shape': ( 2 , 3 )}",
        "{'descr': 'int32', 'fortran_order': False, 'shape': (2, 3)}" + " " * 20_000,
        "{'descr': '<i', 'fortran_order': False, 'shape': (2, 3)}",
    ]
    requests = []
    for number, header in enumerate(headers):
        Path(f"{number}.npy").write_bytes(npy(header, array.tobytes() + b"trailing"))
        requests += [load("x", "S1", "2", f"{number}.npy"), save("x", f"out{number}.npy")]
    run_well(requests)
    for number in range(len(headers)):
        assert_holds(f"out{number}.npy", array)


def test_bfloat16_has_to_be_named() -> None:
    numbers = np.array([1.5, -2, 256], np.float32)
    np.save("x.npy", (numbers.view(np.uint32) >> 16).astype(np.uint16).view("V2"))
    np.save("f.npy", numbers)
    requests = [load("x"), load("f", dtype="bfloat16"), load("x", dtype="BFloat16")]
    unnamed, misnamed, named, _ = run([*requests, save("x", "same.npy")])
    assert_names(unnamed, "V2", "bfloat16")
    assert_names(misnamed, "float32", "bfloat16")
    assert named["dtype"] == "bfloat16"
    assert_holds("same.npy", np.load("x.npy"))
    shardex("get", "x.astype(float32)", "--dtype", "x=bfloat16", "x=x.npy", "-o", "wide.npy")
    assert_holds("wide.npy", numbers)
    assert "bfloat16[3]" in shardex("info", "x.npy", "--dtype", "bfloat16").stdout


def test_files_that_cannot_load_say_why() -> None:
    good, archive = saved(np.zeros((4, 4))), io.BytesIO()
    np.savez(archive, x=np.zeros(3))
    start = "{'descr': '<f4', 'fortran_order': False"
    files = [
        (b"", "empty"),
        (good[:4], "cut off"),
        (good[:40], "cut off"),
        (good[:-1], "cut off"),
        (b"1,2\n3,4\n", "expected a .npy file"),
        (archive.getvalue(), ".npz"),
        (pickle.dumps([1]), "pickle"),
        (saved(np.array([{}], object)), "pickle"),
        (saved(np.zeros(2, [("a", "i4")])), "structured"),
        (saved(np.array(["a"])), "strings"),
        (saved(np.zeros(2, "M8[s]")), "datetimes"),
        (npy(start.replace("f4", "f16") + ", 'shape': ()}", bytes(16)), "long doubles"),
        (npy(start + ", 'shape': ()}", bytes(4), version=4), "version 4"),
        (npy(start + "}"), "lacks"),
        (npy(start + ", 'shape': (-1,)}"), "damaged"),
        (npy(start + f", 'shape': ({2**40}, {2**40})}}"), "too large"),
        (npy(start + f", 'shape': ({2**40},)}}"), "cut off"),
    ]
    causes = {"folder": "directory", "pipe": "pipe", "none": "No such file"}
    os.mkdir("folder")
    os.mkfifo("pipe")
    for number, (content, cause) in enumerate(files):
        Path(f"{number}.npy").write_bytes(content)
        causes[f"{number}.npy"] = cause
    replies = run([load("x", "S0", "3", path) for path in causes])
    for reply, (path, cause) in zip(replies, causes.items(), strict=True):
        assert_names(reply, f"'{path}'", cause)
        assert reply["error"]["kind"] == "FILE"


def test_pieces_join_and_pending_sums_are_applied() -> None:
    terms = np.random.default_rng(1).standard_normal((2, 5, 3))
    for rank, (term, rows) in enumerate(itertools.product(terms, [slice(1), slice(1, 5)])):
        np.save(f"in.{rank}.npy", np.asfortranarray(term[rows]))
    requests = [load("p", "P,S0", path="in.{rank}.npy"), save("p", "sum.npy")]
    loaded, *_ = run_well([*requests, save("p", "out.{rank}.npy")])
    assert (loaded["shape"], loaded["layout"]) == (["5", "3"], "P,S0[1,4]")
    assert_holds("sum.npy", terms[0] + terms[1])
    assert_holds("out.3.npy", terms[1, 1:])
