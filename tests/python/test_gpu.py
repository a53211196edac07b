"""GPU memory at the border, on the emulated GPU, whose work runs only when something waits for it.

A second World, with its own stream, plays the other library.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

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


def test_a_device_may_name_its_gpu():
    class Device:  # As PyTorch's, which needs no GPU to say so.
        def __str__(self):
            return "cuda:1"

    for device in ("cuda:1", Device()):
        x = sx.arange(3, 1, "S0", world=sx.World(device=device))
        assert (x.device, x.numpy().tolist()) == ("cuda:1", [0, 1, 2])
    assert sx.World(device="cuda:1", gpu=1).device == "cuda:1"
    with pytest.raises(ValueError, match="cuda:1 and gpu=0"):
        sx.World(device="cuda:1", gpu=0)
    with pytest.raises(RuntimeError, match="no GPU 2; expected 0 to 1"):
        sx.World(device="cuda:2")
    with pytest.raises(ValueError, match="got the stream -1"):
        sx.World(device="cuda", stream=-1)
    for device in ("cuda:", "cuda:-1", "mps", 1):
        with pytest.raises(ValueError, match="expected cpu or cuda"):
            sx.World(device=device)


@pytest.mark.parametrize("found", ["on the path", "in the environment", "loaded"])
def test_nccl_is_found_where_pip_puts_it_unless_one_is_loaded(tmp_path, found):
    own_prefix = Path(sys.executable).resolve().parents[1]
    if found == "in the environment" and any(own_prefix.glob("lib/python3*/*/nvidia/nccl")):
        pytest.skip("the NCCL beside the interpreter comes first")
    folders = {
        "on the path": tmp_path / "packages/nvidia/nccl/lib",
        "in the environment": tmp_path / "venv/lib/python3.12/site-packages/nvidia/nccl/lib",
        "loaded": tmp_path / "torch/lib",
    }
    for name in {found, "in the environment", "on the path" if found == "loaded" else found}:
        folders[name].mkdir(parents=True)
        shutil.copy(os.environ["SHARDEX_FAKE_NCCL"], folders[name] / "libnccl.so.2")
    script = f"""
import ctypes, os, sys
import shardex as sx
sys.path[:] = [folder for folder in sys.path if not os.path.exists(folder + "/nvidia")]
sys.path.append({str(tmp_path / "packages")!r})
if {found == "loaded"}:
    ctypes.CDLL({str(folders["loaded"] / "libnccl.so.2")!r})
world = sx.World(device="cuda", gpu_transport="nccl")
print(*{{line.split()[-1] for line in open("/proc/self/maps") if "libnccl" in line}})
"""
    variables = {k: v for k, v in os.environ.items() if k != "SHARDEX_NCCL_LIBRARY"}
    variables["VIRTUAL_ENV"] = str(tmp_path / "venv")
    done = subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True, timeout=60
    )
    assert done.stdout.split() == [str(folders[found] / "libnccl.so.2")], done.stderr
