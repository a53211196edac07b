"""Time splitting a Llama-shaped checkpoint, beside copying it with the same syncing.

Usage: checkpoint.py PROGRAM FOLDER [--layers 11] [--repeats 5]. FOLDER needs thrice its size free.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

WIDTH, INNER, VOCABULARY, HEADS, GROUPS = 2560, 10240, 32001, 40, 8


def write_model(folder: Path, layers: int) -> None:
    keys = WIDTH // HEADS * GROUPS
    block = {"self_attn.qkv": [WIDTH + 2 * keys, WIDTH], "self_attn.o": [WIDTH, WIDTH]}
    block |= {"mlp.gate_up": [2 * INNER, WIDTH], "mlp.down": [WIDTH, INNER]}
    shapes = {"model.embed_tokens.weight": [VOCABULARY, WIDTH]}
    for layer in range(layers):
        shapes |= {f"model.layers.{layer}.{key}_proj.weight": block[key] for key in block}
    header, size = {}, 0
    for name, shape in shapes.items():
        start, size = size, size + 2 * shape[0] * shape[1]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, size]}
    text, noise = json.dumps(header).encode(), random.Random(0).randbytes(1_000_003)
    with open(folder / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, size, len(noise)):
            file.write(noise[: size - start])
    config = {"num_attention_heads": HEADS, "num_key_value_heads": GROUPS}
    (folder / "config.json").write_text(json.dumps(config))
    print(f"{size / 2**30:.2f} GiB in {len(shapes)} tensors, read from the page cache")


def measure(command: str) -> tuple[float, int]:
    """Seconds, and the peak KiB of its largest process."""
    os.sync()
    start = time.perf_counter()
    child = os.posix_spawnp("sh", ["sh", "-c", f"{command} > /dev/null"], os.environ)
    _, status, usage = os.wait4(child, 0)
    seconds = time.perf_counter() - start
    if status != 0:
        sys.exit(f"Failed: {command}")
    shutil.rmtree("out")
    return seconds, usage.ru_maxrss


def compare(program: Path, repeats: int) -> None:
    copy = "mkdir out && cp --reflink=never model.safetensors out/"
    verb = f"'{program}' checkpoint"
    split = f"{verb} split . out --ranks 4 --rules llama"
    measure(f"{split} && cp -r out four")
    # Each job, and the copy that it is compared with.
    jobs = {
        "copy": (f"{copy} && sync out/model.safetensors out", "copy"),
        "split": (split, "copy"),
        "split, 2 processes": (f"{split} -n 2", "copy"),
        "split 4 to 8": (f"{verb} split four out --ranks 8", "copy"),
        "merge": (f"{verb} merge four out", "copy"),
        "copy, no sync": (copy, "copy, no sync"),
        "split, no sync": (f"{split} --no-sync", "copy, no sync"),
        "split, no sync, 2 processes": (f"{split} --no-sync -n 2", "copy, no sync"),
    }
    rounds = [{name: measure(job[0]) for name, job in jobs.items()} for _ in range(repeats)]
    print(f"{'Medians':<28} seconds  to copy (range)      peak MiB")
    for name, (_, floor) in jobs.items():
        ratios = [times[name][0] / times[floor][0] for times in rounds]
        seconds = statistics.median(times[name][0] for times in rounds)
        peak = max(times[name][1] for times in rounds) / 1024
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{name:<28} {seconds:7.2f}  {ratio}  {peak:8.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=11)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    program = options.program.resolve()
    with tempfile.TemporaryDirectory(dir=options.folder.resolve()) as scratch:
        os.chdir(scratch)
        write_model(Path(), options.layers)
        compare(program, options.repeats)


if __name__ == "__main__":
    main()
