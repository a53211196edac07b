"""No rank ever holds much more than its share."""

import sys
from pathlib import Path

import numpy as np
import pytest
from program import SANITIZED, get, load, mpirun, run_well, save

RANKS = 8
SHAPE = (16384, 8192)  # 512 MiB of int32.
ROWS = 1024
LIMIT_KIB = 320 << 10

# Runs one rank, and records the most memory that it had.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
open(f"peak.{os.getpid()}", "w").write(str(usage.ru_maxrss))
sys.exit(os.waitstatus_to_exitcode(status))
"""
measures_memory = pytest.mark.skipif(SANITIZED, reason="the sanitizers take memory too")


def rows_from(first: int) -> np.ndarray:
    count = np.arange(first * SHAPE[1], (first + ROWS) * SHAPE[1], dtype=np.int32)
    return count.reshape(ROWS, SHAPE[1])


@measures_memory
def test_load_reshard_and_save_512_mib_on_8_ranks() -> None:
    try:
        with open("x.npy", "wb") as file:
            header = {"descr": "<i4", "fortran_order": False, "shape": SHAPE}
            np.lib.format.write_array_header_1_0(file, header)
            for first in range(0, SHAPE[0], ROWS):
                file.write(rows_from(first).data)
        requests = [load("x", "S0", str(RANKS)), get("x", layout="S1"), save("y", "y.npy")]
        run_well(requests, before=[*mpirun(RANKS), sys.executable, "-S", "-c", MEASURE])

        peaks = [int(path.read_text()) for path in Path().glob("peak.*")]
        print("Peak MiB of each rank:", [peak >> 10 for peak in peaks])
        assert len(peaks) == RANKS
        assert max(peaks) < LIMIT_KIB
        result = np.load("y.npy", mmap_mode="r")
        assert result.shape == SHAPE
        for first in range(0, SHAPE[0], ROWS):
            assert np.array_equal(result[first : first + ROWS], rows_from(first))
    finally:
        for path in Path().glob("*.npy"):
            path.unlink()
