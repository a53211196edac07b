"""Slice and mask GPT-2's embedding table on 4 ranks, and compare the result with NumPy's.

Usage: demo.py PROGRAM FOLDER [OPTION...]
"""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = "distilbert/distilgpt2"
TABLE_SHAPE = (50257, 768)


def download_table() -> NDArray[np.float32]:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(MODEL, "model.safetensors"), framework="numpy") as weights:
        return np.asarray(weights.get_tensor("transformer.wte.weight"))


def save(path: Path, array: NDArray[np.float32]) -> None:
    """Save by rename, so that an interrupted run leaves nothing that looks complete."""
    partial = path.with_suffix(".partial.npy")
    np.save(partial, array)
    partial.replace(path)


def table_file(folder: Path) -> Path:
    real = folder / "wte.npy"
    if real.exists():
        return real
    print(f"Downloading {MODEL} (about 350 MB) from Hugging Face", flush=True)
    try:
        table = download_table()
    except Exception as error:  # The client has many ways to fail, and each means the same here.
        print(f"The download failed: {error}\nUsing a GENERATED table of the same shape instead.")
        generated = folder / "generated.npy"
        save(generated, np.random.default_rng(0).standard_normal(TABLE_SHAPE, np.float32))
        return generated
    save(real, table)
    return real


def main(program: Path, folder: Path, options: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    source = table_file(folder)
    table = np.load(source)
    # Keep the tokens whose embedding is longer than the median.
    norms = np.linalg.norm(table[1:], axis=1)
    keep = norms > np.median(norms)
    np.save(folder / "keep.npy", keep)

    arguments = ["get", "x[1:, ::-2][m]", f"x={source.name}:S0,S1", "m=keep.npy"]
    arguments += ["--mesh", "2x2", "-o", "out.npy", *options]
    print(f"\nIn {folder}:\n$ shardex {shlex.join(arguments)}", flush=True)
    status = subprocess.run([program.resolve(), *arguments], cwd=folder, check=False).returncode
    if status != 0:
        return status

    got, expected = np.load(folder / "out.npy"), table[1:, ::-2][keep]
    same = (got.dtype, got.shape) == (expected.dtype, expected.shape)
    same = same and got.tobytes() == expected.tobytes()
    print("\nThe result is NumPy's, bit for bit." if same else "\nThe result DIFFERS from NumPy's.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
