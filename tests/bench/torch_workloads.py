#!/usr/bin/env python3
"""Times the work of workloads.cpp in one PyTorch process, to set beside a run on one rank."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator

import torch

Step = Callable[[], object]


def workloads(device: str, shrink: int) -> Iterator[tuple[str, Step]]:
    """Each step ends with its result in new memory, or written in place."""
    k = 1024 // shrink
    x = torch.rand(8, 4 * k, 2 * k, device=device)
    mask = torch.rand_like(x) < 0.5
    tokens = torch.rand(8, 4 * k, device=device) < 0.7
    qkv = torch.rand(8 * k, 6 * k, device=device)
    table = torch.rand(256 * k, k // 4, device=device)
    rows = torch.randint(256 * k, (128 * k,), device=device)
    window = x[:, 2000 // shrink : 2100 // shrink]
    ones = torch.ones_like(window)
    tiny = torch.rand(8, 8, device=device)

    yield "copy", x.clone
    yield "shift", lambda: x[:, 2:].contiguous()
    yield "qkv", lambda: qkv[:, 2 * k : 4 * k].contiguous()
    yield "stride", lambda: x[..., ::2].contiguous()
    yield "reverse", lambda: x.flip(1)
    yield "last_token", lambda: x[:, -1].contiguous()
    yield "mask", lambda: x[mask]
    yield "unpad", lambda: x[tokens]
    yield "embedding", lambda: table.index_select(0, rows)
    yield "window_write", lambda: window.copy_(ones)
    yield "mask_fill", lambda: x.masked_fill_(mask, 1.0)
    yield "transpose_shards", x.view(8 * k, 8 * k).clone  # On one rank a reshard is a copy.
    yield "tiny", lambda: tiny[:, ::2].contiguous()


def seconds(step: Step, steps: int, wait: Callable[[], None]) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    wait()
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="on the GPU")
    parser.add_argument("--small", action="store_true", help="a thousandth of the data")
    options = parser.parse_args()
    wait = torch.cuda.synchronize if options.cuda else lambda: None
    for name, step in workloads("cuda" if options.cuda else "cpu", 32 if options.small else 1):
        times = [seconds(step, 200 if name == "tiny" else 1, wait) for _ in range(11)]
        print(f"{name:<18} {1e6 * statistics.median(times[2:]):12.1f} us", flush=True)


if __name__ == "__main__":
    main()
