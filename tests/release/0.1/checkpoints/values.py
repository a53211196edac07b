"""What the two folders here hold. Run on 4 ranks, this is how release 0.1 wrote them."""

import math

import ml_dtypes
import numpy as np


def numbers(dtype, *shape):
    return (np.arange(math.prod(shape)) * 37 % 101 - 9).reshape(shape).astype(dtype)


METADATA = {"format": "pt", "note": "café"}
STORED_AS = {"fp8": "F8_E4M3"}
TENSORS = {
    "segments": numbers(np.float32, 2, 13),
    "heads": numbers(ml_dtypes.bfloat16, 24, 2),
    "padded": numbers(np.float16, 7, 3),
    "uneven": numbers(np.int64, 2, 5),
    "mask": numbers(np.int8, 2) > 0,
    "complex": numbers(np.complex64, 3, 3) * np.complex64(1 + 2j),
    "fp8": numbers(np.uint8, 6, 2),
    "scalar": numbers(np.float64),
    "empty": numbers(np.int16, 0, 3),
}
RULES = [
    {"match": "segments", "axis": 1, "segments": [6, 0, 7]},
    {
        "match": "heads",
        "axis": 0,
        "segments": [{"heads": 8, "groups": 2}, {"heads": "kv", "repeat": True}, {"heads": 2}],
    },
    {"match": "padded", "axis": 0, "pad": 3},
    {"match": ["uneven", "mask", "fp8", "empty"], "axis": -1},
]
# The mesh and the layout that each tensor had when it was saved.
LAYOUTS = {
    "segments": ("2x2", "P,S1back[4,9]"),
    "heads": ("dp=2,tp=2", "S0[5,0,12,7],S0"),
    "padded": ("2x2", "S1,S0"),
    "uneven": ("3@3,1,0", "S1back[1,3,1]"),
    "mask": ("4", "S0"),
    "complex": ("2x2", "Only1,R"),
    "fp8": ("2x2", "Pmax,S0"),
    "scalar": ("4", "P"),
    "empty": ("4", "S1"),
}

if __name__ == "__main__":
    import shardex as sx

    tensors = {name: sx.distribute(TENSORS[name], *LAYOUTS[name]) for name in TENSORS}
    sx.save_checkpoint("saved", tensors, metadata=METADATA, stored_as=STORED_AS)
    sx.split_checkpoint("saved", "split", 4, RULES, config="config.json")
