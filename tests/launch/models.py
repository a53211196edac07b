"""Small checkpoints, written and read back by the safetensors package, and their layers."""

import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from program import Json
from safetensors.numpy import load_file, save_file

Weights = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
METADATA = {"format": "pt", "note": 'café "x"'}
HEAD = 4  # The size of a head in both models.


def write_model(folder: str, shapes: Shapes, config: Json) -> Weights:
    random = np.random.default_rng(len(shapes))
    weights = {name: random.standard_normal(shape) / 4 for name, shape in shapes.items()}
    Path(folder).mkdir()
    save_file(weights, f"{folder}/model.safetensors", METADATA)
    Path(folder, "config.json").write_text(json.dumps(config))
    return weights


def gpt2(folder: str = "gpt2") -> Weights:
    width, inner = 6 * HEAD, 50
    block = {"attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    block |= {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
    shapes: Shapes = {"transformer.wte.weight": (301, width), "transformer.wpe.weight": (9, width)}
    for name, shape in block.items():
        shapes[f"transformer.h.0.{name}.weight"] = shape
        shapes[f"transformer.h.0.{name}.bias"] = shape[1:]
    return write_model(folder, shapes, {"n_head": 6})


def llama(folder: str, heads: int, groups: int, fused: bool) -> Weights:
    width, inner, q, kv = 10, 22, heads * HEAD, groups * HEAD
    rows = {"self_attn.q": q, "self_attn.k": kv, "self_attn.v": kv, "mlp.gate": inner}
    rows |= {"mlp.up": inner}
    if fused:
        rows = {"self_attn.qkv": q + 2 * kv, "mlp.gate_up": 2 * inner}
    block = {name: (length, width) for name, length in rows.items()}
    block |= {"self_attn.o": (width, q), "mlp.down": (width, inner)}
    shapes: Shapes = {f"model.layers.0.{name}_proj.weight": shape for name, shape in block.items()}
    shapes |= {"model.embed_tokens.weight": (70, width), "model.norm.weight": (width,)}
    config = {"num_attention_heads": heads}
    if groups != heads:
        config["num_key_value_heads"] = groups
    return write_model(folder, shapes, config)


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, size: int) -> np.ndarray:
    """Causal. Consecutive heads of `q` share one of `k` and `v`."""
    out = np.zeros_like(q)
    for head in range(q.shape[1] // size):
        own = slice(head * size, (head + 1) * size)
        group = head * k.shape[1] // q.shape[1]
        shared = slice(group * size, (group + 1) * size)
        scores = q[:, own] @ k[:, shared].T / np.sqrt(size)
        weights = np.tril(np.exp(scores - scores.max()))
        out[:, own] = weights / weights.sum(axis=1, keepdims=True) @ v[:, shared]
    return out


def gpt2_layer(pieces: list[Weights], x: np.ndarray, size: int = HEAD) -> np.ndarray:
    """As tensor-parallel ranks compute it: each on its own, and then a sum."""

    def block(kind: str, first: str, middle: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        at = f"transformer.h.0.{kind}"
        return pieces[0][f"{at}.c_proj.bias"] + sum(
            middle(x @ piece[f"{at}.{first}.weight"] + piece[f"{at}.{first}.bias"])
            @ piece[f"{at}.c_proj.weight"]
            for piece in pieces
        )

    x = x + block("attn", "c_attn", lambda y: attention(*np.split(y, 3, axis=1), size))
    return x + block("mlp", "c_fc", lambda y: y / (1 + np.exp(-1.702 * y)))


def llama_layer(pieces: list[Weights], x: np.ndarray, size: int = HEAD) -> np.ndarray:
    def part(piece: Weights) -> np.ndarray:
        prefix = "model.layers.0."
        w = {key.split(".")[-2][:-5]: piece[key].T for key in piece if key.startswith(prefix)}
        if "qkv" in w:
            queries = len(w["o"])
            cuts = [queries, (w["qkv"].shape[1] + queries) // 2]
            w["q"], w["k"], w["v"] = np.split(w["qkv"], cuts, axis=1)
            w["gate"], w["up"] = np.split(w["gate_up"], 2, axis=1)
        gate = x @ w["gate"]
        mixed = attention(x @ w["q"], x @ w["k"], x @ w["v"], size)
        return mixed @ w["o"] + (gate / (1 + np.exp(-gate)) * (x @ w["up"])) @ w["down"]

    return x + sum(part(piece) for piece in pieces)


def pieces_of(folder: str) -> list[Weights]:
    count = len(list(Path(folder).glob("rank-*")))
    return [load_file(f"{folder}/rank-{rank}.safetensors") for rank in range(count)]


def contents(path: str | Path) -> Json:
    """Type, shape and bytes of each tensor, of any type."""
    return dict(safetensors.deserialize(Path(path).read_bytes()))


def metadata_of(path: str) -> dict[str, str]:
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def write_raw(path: str, header: Json | bytes, data: bytes = b"") -> None:
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def entry(dtype: str, shape: list[Any], start: int, end: int) -> Json:
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def split(source: str, path: str, ranks: int, rules: str | list[Any] = "", **more: object) -> Json:
    text = rules if isinstance(rules, str) else json.dumps(rules)
    fields = {"source": source, "path": path, "ranks": ranks, "rules": text, "no_sync": True}
    return {"split": fields | more}


def merge(source: str, path: str, **more: object) -> Json:
    return {"merge": {"source": source, "path": path, "no_sync": True, **more}}


def info(path: str, verify: bool = False) -> Json:
    return {"info": {"path": path, "verify": verify}}


def snapshot(folder: str = ".") -> dict[str, bytes | None]:
    """Everything under a folder, hidden or not, but the requests of the test."""
    paths = (path for path in Path(folder).rglob("*") if path.suffix != ".jsonl")
    return {str(path): path.read_bytes() if path.is_file() else None for path in paths}
