"""Memory crosses the border without a copy, and lives as long as either side needs it."""

import array
import gc
import weakref
import zlib
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from helpers import LINE, RANK, SIZE, assert_same, numbers

import shardex as sx

DTYPES = [*"?bhilqBHILQefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


class Producer:
    """An array of another library, which has DLPack and nothing else."""

    def __init__(self, source: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


class OldProducer(Producer):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.__dlpack__ = lambda stream=None: source.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_in_and_out_in_place(dtype: Any) -> None:
    whole = numbers(2 * SIZE, 6, dtype=dtype)[:, ::-2]
    piece = whole[2 * RANK : 2 * RANK + 2]
    x = sx.from_local(piece, LINE, "S0")
    assert_same(x, whole)
    again = sx.from_local(Producer(x.piece), LINE, "S0")
    for view in (x.local, np.asarray(x.piece), again.local):
        assert view.dtype == dtype
        assert (view.ctypes.data, view.strides) == (piece.ctypes.data, piece.strides)
    x[:, 0] = 0
    assert not piece[:, 0].any()


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Producer, OldProducer])
@pytest.mark.parametrize(
    "take", [np.asarray, np.from_dlpack, memoryview, lambda p: np.from_dlpack(OldProducer(p))]
)
def test_the_last_user_frees_the_memory(wrap: Any, take: Any) -> None:
    piece = np.array([RANK, 7, 8])
    alive, address = weakref.ref(piece), piece.ctypes.data
    taken = take(sx.from_local(wrap(piece), LINE, "S0").piece)
    del piece
    assert alive() is not None
    assert (np.asarray(taken).ctypes.data, taken.tolist()) == (address, [RANK, 7, 8])
    del taken
    assert alive() is None


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_capsule_that_nobody_takes_frees_the_memory(version: Any) -> None:
    piece = np.zeros(2)
    alive = weakref.ref(piece)
    capsule = sx.from_local(piece, LINE, "S0").piece.__dlpack__(max_version=version)
    del piece
    assert alive() is not None
    assert ("versioned" in repr(capsule)) == (version is not None)
    del capsule
    assert alive() is None


def test_a_piece_outlives_its_tensor_and_its_world() -> None:
    piece = sx.full(1000, 7, LINE, "R", world=sx.World()).local
    gc.collect()
    sx.zeros(1000, LINE, "R")
    assert (piece == 7).all()


def test_buffers() -> None:
    memory = array.array("h", [1, 2, 3, 4])
    x = sx.from_local(memory, LINE, "R")
    x[0] = 9
    assert memory[0] == 9
    view = memoryview(x[::-2].piece)
    assert (view.format, view.strides, view.tolist()) == ("h", (-4,), [4, 2])
    assert zlib.crc32(x.piece) == zlib.crc32(memory)
    with pytest.raises(BufferError, match="not contiguous"):
        zlib.crc32(x[::2].piece)
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(x.astype("bfloat16").piece)


def test_dlpack_options() -> None:
    x = sx.arange(4, LINE, "R")
    assert np.shares_memory(np.from_dlpack(x.piece, device="cpu", copy=False), x.local)
    for made in (np.from_dlpack(x.piece, copy=True), x.piece.copy().numpy()):
        assert not np.shares_memory(made, x.local)
        assert made.tolist() == [0, 1, 2, 3]
    with pytest.raises(BufferError):
        x.piece.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        x.piece.__dlpack__(stream=1)


def unaligned() -> np.ndarray:
    records = np.zeros(3, [("flag", "i1"), ("value", "i4")])
    records["value"] = [1, 2, 3]
    return records["value"]


@pytest.mark.parametrize(
    ("source", "why"),
    [
        (np.frombuffer(numbers(3).tobytes(), np.int32), "read-only"),
        (numbers(3, dtype=">i4"), "swapped"),
        (unaligned(), "unaligned"),
    ],
)
def test_odd_memory_is_read_but_never_shared(source: np.ndarray, why: str) -> None:
    assert_same(sx.distribute(source, LINE, "S0"), numbers(3))
    with pytest.raises(ValueError, match=rf"^\[from_local\].*{why}"):
        sx.from_local(source, LINE, "S0")


@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (-8, 8), (16, 8)])
def test_memory_that_overlaps_itself_is_never_shared(strides: tuple[int, int]) -> None:
    windows = np.lib.stride_tricks.as_strided(np.arange(9)[2:], (2, 3), strides)
    with pytest.raises(ValueError, match=r"^\[from_local\].*overlap"):
        sx.from_local(windows if RANK == 0 else windows.copy(), LINE, "R")
    x = sx.local_map(lambda piece: windows, sx.zeros(1, LINE, "R"))
    expected = windows.copy()
    x[0] = expected[0] = -1
    assert_same(x, expected)
