"""What release 0.2 adds to files and checkpoints. It takes a folder to write to."""

import sys
from pathlib import Path

import shardex as sx

model = Path(sys.argv[1], "python.safetensors")
x = sx.arange(4, sx.world().size, "S0")
sx.save_checkpoint(model, {"w": x})
sx.save(model, x, tensor=None)
sx.save(model, x, tensor="b")
rules = [
    {"match": "w", "axis": 0, "heads": 1, "same_size": "head"},
    {"match": "b", "same_size": "head"},
    {"match": "*", "refuse": "no rule"},
]
assert sx.split_checkpoint(model, model.with_suffix(""), 2, rules).replicated == ("b",)
