"""GPU memory at the border, on the emulated GPU, whose work runs only when something waits for it.

A second World, with its own stream, plays the other library.
"""

import ctypes

import numpy as np
import pytest

import shardex as sx


class Producer:
    """A GPU array of another library. It notes the streams that consumers name."""

    def __init__(self, array):
        self.array, self.streams = array, []
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, **options):
        self.streams.append(options["stream"])
        return self.array.__dlpack__(**options)


@pytest.fixture
def gpu():
    return sx.World(device="cuda")


@pytest.mark.parametrize("dtype", ["int16", "bfloat16", "float8_e4m3fn"])
def test_memory_is_shared_and_streams_are_ordered(gpu, dtype):
    other = sx.World(device="cuda")
    theirs = sx.arange((3, 4), 1, "S0", dtype=dtype, world=other)
    producer = Producer(theirs[::-1].local)
    x = sx.from_local(producer, 1, "S0", world=gpu)
    assert producer.streams == [gpu.stream] != [other.stream]
    assert x[x > 6].numpy().tolist() == [8, 9, 10, 11, 7]
    x[[0, 1], 0] = np.array([-1, -2])
    del x  # Which waits for the write.
    assert theirs[:, 0].numpy().tolist() == [0, -2, -1]


@pytest.mark.filterwarnings("error")
def test_a_cast_warns_at_the_next_wait(gpu):
    x = sx.distribute([1, np.nan], 1, "S0", world=gpu)
    for wait in (lambda y: gpu.synchronize(), sx.Tensor.numpy):
        y = x.astype(int)
        with pytest.warns(RuntimeWarning, match="invalid value encountered in cast on the GPU"):
            wait(y)


def test_the_default_stream_is_called_one():
    on_default = sx.World(device="cuda", stream=0)
    producer = Producer(sx.arange(3, 1, "R", world=sx.World(device="cuda")).local)
    assert sx.from_local(producer, 1, "R", world=on_default).numpy().tolist() == [0, 1, 2]
    assert producer.streams == [1]
    with pytest.raises(ValueError, match="got the stream 0"):
        producer.array.__dlpack__(stream=0)


def test_nothing_is_copied_to_the_host_unasked(gpu):
    x = sx.distribute([1, 2], 1, "S0", world=gpu)
    for array in (x.local, sx.collect(x)):
        assert (array.device, array.__dlpack_device__(), array.shape) == ("cuda:0", (2, 0), (2,))
        assert array.numpy().tolist() == np.from_dlpack(array, device="cpu").tolist() == [1, 2]
    with pytest.raises(TypeError, match=r"call numpy\(\)"):
        np.asarray(x.local)
    with pytest.raises(BufferError):
        memoryview(x.local)
    with pytest.raises(BufferError):
        np.from_dlpack(x.local, device="cpu", copy=False)


def test_a_piece_must_be_on_the_worlds_device(gpu):
    with pytest.raises(ValueError, match="got a piece on cpu"):
        sx.from_local(np.ones(2), 1, "R", world=gpu)
    piece = sx.arange(2, 1, "R", world=gpu).local
    for given in (piece, Producer(piece)):
        with pytest.raises(ValueError, match="on cuda:0; expected it on cpu"):
            sx.from_local(given, 1, "R")
    shared = sx.from_local(piece, 1, "R", world=sx.World(device="cuda"))
    assert shared.numpy().tolist() == [0, 1]


def test_a_copy_is_flagged_and_never_taken_for_shared_memory(gpu):
    piece = sx.arange(2, 1, "R", world=gpu).local
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for options, flags in [({}, 0), ({"copy": True}, 2), ({"dl_device": (1, 0)}, 2)]:
        capsule = piece.__dlpack__(max_version=(1, 0), **options)
        assert (
            ctypes.c_uint64.from_address(address(capsule, b"dltensor_versioned") + 24).value
            == flags
        )

    class Copier(Producer):
        def __dlpack__(self, copy=None, **options):
            return super().__dlpack__(copy=copy is not False, **options)

    sx.from_local(Copier(piece), 1, "R", world=gpu)[0] = 7
    assert piece.numpy().tolist() == [7, 1]
