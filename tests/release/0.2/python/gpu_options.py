"""The options for GPUs are taken on any device, and checked."""

import pytest

import shardex as sx

assert sx.World(device="cpu", gpu_staging_bytes=1 << 20).device == "cpu"
with pytest.raises(ValueError, match="GPU staging bytes"):
    sx.World(gpu_staging_bytes=0)
