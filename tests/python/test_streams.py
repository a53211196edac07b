"""Memory that is shared with a library that has streams of its own, on the emulated GPU.

An emulated stream runs only as far as something waits for it, so work that is not ordered is always
overtaken.
"""

import ctypes
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import shardex as sx

cuda = ctypes.CDLL(os.environ["SHARDEX_FAKE_CUDA"])
cuda.fake_make_stream.restype = ctypes.c_void_p
SIZE = 8
POINTER_OF = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address(array):
    capsule = array.__dlpack__(stream=-1)
    return ctypes.c_void_p(POINTER_OF(capsule, b"dltensor")[0])


class Library:
    """As much of PyTorch or CuPy as Shardex sees, and two kernels on its current stream."""

    def __init__(self, name, monkeypatch):
        self.name, self.stream = name, None
        self.use_another_stream()
        modules = {
            "torch": SimpleNamespace(
                cuda=SimpleNamespace(is_initialized=lambda: True),
                _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda gpu: self.stream),
                dtype=(),
            ),
            "cupy": SimpleNamespace(
                cuda=SimpleNamespace(
                    get_current_stream=lambda gpu: SimpleNamespace(ptr=self.stream)
                )
            ),
        }
        if name in modules:
            monkeypatch.setitem(sys.modules, name, modules[name])

    def use_another_stream(self):
        if self.name != "on the default stream":
            self.stream = cuda.fake_make_stream()

    def fill(self, array, value):
        assert cuda.fake_fill(ctypes.c_void_p(self.stream), address(array), value, SIZE) == 0

    def copy_and_wait(self, source, target):
        stream = ctypes.c_void_p(self.stream)
        assert cuda.fake_copy(stream, address(source), address(target), SIZE) == 0
        cuda.fake_run(stream)


@pytest.fixture(params=["torch", "cupy", "on the default stream"])
def library(request, monkeypatch):
    return Library(request.param, monkeypatch)


def zeros(world):
    x = sx.zeros(SIZE, 1, "S0", dtype="uint8", world=world)
    world.synchronize()
    return x


@pytest.mark.parametrize("events", [False, True])
def test_neither_side_overtakes_the_other(library, events):
    world = sx.World(device="cuda")
    x, y, seen = zeros(world), zeros(world), zeros(world)
    cuda.fake_ignore_waits(not events)  # Without them, this shows the races.
    try:
        library.fill(x.local, 1)
        by_us = x[::2].copy().numpy()
        library.copy_and_wait(x.local, seen.local)

        library.use_another_stream()
        y[1:] = 2
        library.copy_and_wait(y.local, seen.local)
        by_them = seen.numpy()
    finally:
        cuda.fake_ignore_waits(False)
    assert (by_us[-1], by_them[-1]) == ((1, 2) if events else (0, 0))


def test_a_consumer_on_a_third_stream_sees_their_writes(library):
    world = sx.World(device="cuda")
    x, seen, third = zeros(world), zeros(world), cuda.fake_make_stream()
    library.fill(x.local, 1)
    x.local.__dlpack__(stream=third)
    cuda.fake_copy(ctypes.c_void_p(third), address(x.local), address(seen.local), SIZE)
    cuda.fake_run(ctypes.c_void_p(third))
    assert seen.numpy().tolist() == [1] * SIZE


def test_cupys_memory_goes_back_at_once_and_is_reused_after_our_work(monkeypatch):
    library, world = Library("cupy", monkeypatch), sx.World(device="cuda")
    x, memory = zeros(world), zeros(sx.World(device="cuda")).local
    asked, deleted = [], []

    class ndarray:
        __dlpack_device__ = staticmethod(memory.__dlpack_device__)

        def __dlpack__(self, stream, **options):
            asked.append(stream)
            capsule = memory.__dlpack__(stream=-1, max_version=(1, 0))
            pointer = POINTER_OF(capsule, b"dltensor_versioned")
            pointer[2] = ctypes.cast(deleter, ctypes.c_void_p)
            return capsule

    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(deleted.append)
    sys.modules["cupy"].ndarray = ndarray
    library.fill(memory, 1)
    x[:] = ndarray()
    assert (asked, len(deleted)) == ([-1], 1)
    library.fill(memory, 2)
    cuda.fake_run(ctypes.c_void_p(library.stream))
    assert x.numpy().tolist() == [1] * SIZE


def test_the_copy_of_an_element_follows_their_write(library):
    x = zeros(sx.World(device="cuda"))
    library.fill(x.local, 1)
    element = x[3]
    library.fill(x.local, 2)
    assert element.item() == 1


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_their_arrays_cost_no_more_waits_than_ours(library):
    world, other = sx.World(device="cuda"), sx.World(device="cuda")
    x = sx.arange(SIZE, 1, "S0", world=world)
    arrays = {"ids": np.array([5, -1]), "mask": np.arange(SIZE) % 4 == 1, "value": np.array([7, 9])}
    calls = [
        (0, lambda ids, mask, value: x.__setitem__(np.s_[2:4], value)),
        (0, lambda ids, mask, value: x.__setitem__(mask, 0)),
        (0, lambda ids, mask, value: Foreign(x[1:].copy().local).__dlpack__(stream=1)),
        (1, lambda ids, mask, value: x[ids]),
        (1, lambda ids, mask, value: x[mask]),
        (1, lambda ids, mask, value: x.accumulate(ids, value)),
    ]
    ours = {k: sx.distribute(a, 1, "R", world=world) for k, a in arrays.items()}
    theirs = {k: Foreign(sx.distribute(a, 1, "R", world=other).local) for k, a in arrays.items()}
    for expected, call in calls:
        for operands in (ours, {k: x.local for k, x in ours.items()}, theirs):
            x.copy()  # So that the stream is busy.
            before = cuda.fake_waits()
            call(**operands)
            assert cuda.fake_waits() - before == expected
    assert x.numpy().tolist() == [0, 0, 7, 9, 4, 21, 6, 34]


def test_a_library_that_cannot_tell_its_stream_gives_an_error(monkeypatch):
    x = zeros(sx.World(device="cuda"))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    with pytest.raises(RuntimeError, match=r"current stream.*cuda"):
        x.copy()
