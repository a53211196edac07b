"""Plans the link of a large model on one rank of each job, and predicts the time of a run.

    python weight_plan.py [--layers 94]

The model has the shapes of Qwen3-235B-A22B. The trainer has it as float32 DTensors on 256 ranks,
through PyTorch's stand-in for a process group. The engine has 64 ranks, in bfloat16 and with
stacked experts. Their memory is mapped and never touched.

What is timed is a rank's own work, by the code that a link runs: reading its tensors, the
manifest, matching, batches, and the local copies of a run. No message is sent, and none is built;
the time includes instead the transfers of all ranks, of which a real rank lists only its own.
"""

import argparse
import json
import math
import mmap
import time

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import shardex as sx
from shardex import _core
from shardex._manifests import decoded_manifest, digest_of, encoded, merged
from shardex._matching import match
from shardex._models import Model
from shardex._pieces import Pieces, check_apart

TRAINERS, ENGINES, NODE = 256, 64, 8
HIDDEN, INNER, EXPERTS, HEAD, HEADS, GROUPS, WORDS = 4096, 1536, 128, 128, 64, 4, 151936
CONFIG = {"num_attention_heads": HEADS, "num_key_value_heads": GROUPS}
FUSE = {
    "qkv_proj": ["q_proj", "k_proj", "v_proj"],
    "w13": ["gate_proj", "up_proj"],
    "w2": ["down_proj"],
}
ROOM = (256 << 20) // 4  # A quarter of the default gpu_staging_bytes.
# Bytes a second, each way, for one H100 with an adapter of 400 Gb/s. These are the makers' peaks.
NVLINK, INFINIBAND, MEMORY = 450e9, 50e9, 3.35e12
SECONDS_A_LAUNCH = 4e-6
MAP_NORESERVE = 0x4000


def shapes(layers, ranks=None):
    """The trainer's whole tensors, or the arrays of an engine that is cut over `ranks`."""
    words = -(-WORDS // (64 * ranks)) * 64 if ranks else WORDS
    result = dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (words, HIDDEN))
    layer = {
        "input_layernorm.weight": (HIDDEN,),
        "post_attention_layernorm.weight": (HIDDEN,),
        "self_attn.q_norm.weight": (HEAD,),
        "self_attn.k_norm.weight": (HEAD,),
        "self_attn.o_proj.weight": (HIDDEN, HEADS * HEAD // (ranks or 1)),
        "mlp.gate.weight": (EXPERTS, HIDDEN),
    }
    if ranks:
        heads = HEADS // ranks + 2 * max(GROUPS // ranks, 1)
        layer["self_attn.qkv_proj.weight"] = (heads * HEAD, HIDDEN)
        layer["mlp.experts.w13_weight"] = (EXPERTS, 2 * INNER // ranks, HIDDEN)
        layer["mlp.experts.w2_weight"] = (EXPERTS, HIDDEN, INNER // ranks)
    else:
        for name, heads in (("q", HEADS), ("k", GROUPS), ("v", GROUPS)):
            layer[f"self_attn.{name}_proj.weight"] = (heads * HEAD, HIDDEN)
        for expert in range(EXPERTS):
            layer[f"mlp.experts.{expert}.gate_proj.weight"] = (INNER, HIDDEN)
            layer[f"mlp.experts.{expert}.up_proj.weight"] = (INNER, HIDDEN)
            layer[f"mlp.experts.{expert}.down_proj.weight"] = (HIDDEN, INNER)
    result["model.norm.weight"] = (HIDDEN,)
    return result | {f"model.layers.{n}.{k}": v for n in range(layers) for k, v in layer.items()}


def untouched(sizes, dtype):
    counts = [math.prod(shape) for shape in sizes.values()]
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    memory = torch.frombuffer(mmap.mmap(-1, sum(counts) * dtype.itemsize, flags), dtype=dtype)
    return {n: x.view(sizes[n]) for n, x in zip(sizes, memory.split(counts), strict=True)}


class Clock:
    seconds = 0.0

    def __enter__(self):
        self.seconds -= time.perf_counter()

    def __exit__(self, *error):
        self.seconds += time.perf_counter()


def manifest_of(kind, tensors, ranks):
    """`Pieces.gather`, where all ranks have what this one has."""
    pieces = Pieces(kind, tensors, sx.world(), list(range(ranks)))
    listing = list(pieces.arrays), pieces.form_numbers
    digest_of(encoded(listing))
    manifest = merged(kind, [(list(range(ranks)), listing)], [list(pieces.table)] * ranks)
    assert not _core.find_ties(pieces.in_order(manifest))
    return manifest, pieces.in_order(manifest)


def predicted(batches, local_seconds):
    """Each batch takes as long as its busiest rank, and nothing overlaps."""
    return local_seconds + sum(
        repeats * max(max(rank[:2]) / NVLINK + max(rank[2:]) / INFINIBAND for rank in loads)
        for repeats, loads in batches
    )


def simulate(sources, layers, replicas):
    targets = untouched(shapes(layers, ENGINES // replicas), torch.bfloat16)
    trainer, engine = Clock(), Clock()
    nodes = [rank // NODE for rank in range(TRAINERS + ENGINES)]
    with trainer:
        manifest, read = manifest_of("source", sources, TRAINERS)
        digest_of(offer := encoded(manifest))
    with engine:
        wanted, written = manifest_of("target", targets, ENGINES)
        check_apart(wanted.names, [], written)
        model = Model("llama", CONFIG, FUSE, None, replicas)
        plan = match(decoded_manifest(json.loads(offer), TRAINERS), wanted, model)
        digest_of(answer := encoded(plan))
        given = _core.SyncInput(*plan, TRAINERS)
        (_, batches), staging = _core.rehearse_sync(given, TRAINERS, nodes, ROOM, [], written)
    with trainer:
        _core.rehearse_sync(
            _core.SyncInput(*json.loads(answer), TRAINERS), 0, nodes, ROOM, read, []
        )
    (_, in_one_domain), _ = _core.rehearse_sync(given, 0, [0] * len(nodes), ROOM, read, [])

    held = sum(x.nbytes for x in targets.values())
    moved = sum(repeats * (rank[1] + rank[3]) for repeats, loads in batches for rank in loads)
    padding = 2 * 2 * HIDDEN * (shapes(0, ENGINES // replicas)["lm_head.weight"][0])
    assert moved == ENGINES * (held - padding) + replicas * 2 * 2 * HIDDEN * WORDS
    # A trainer launches a cast for each tensor. An engine copies its weights twice.
    local = len(sources) * SECONDS_A_LAUNCH + 4 * held / MEMORY
    print(
        f"{replicas} x {ENGINES // replicas} ranks: planned in {trainer.seconds:.2f} s on a "
        f"trainer and {engine.seconds:.2f} s on an engine. {moved / 1e9:,.0f} GB in "
        f"{sum(repeats for repeats, _ in batches)} exchanges, {staging >> 20} MiB of staging.\n  "
        f"Predicted: {predicted(in_one_domain, local):.2f} s on NVLink, "
        f"{predicted(batches, local):.2f} s on InfiniBand"
    )


parser = argparse.ArgumentParser()
parser.add_argument("--layers", type=int, default=94)
layers = parser.parse_args().layers
sx.world()
dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=TRAINERS)
mesh, wholes = dist.init_device_mesh("cpu", (TRAINERS,)), shapes(layers)
own = {name: (-(-shape[0] // TRAINERS), *shape[1:]) for name, shape in wholes.items()}
dtensors = {
    name: DTensor.from_local(x, mesh, [Shard(0)], shape=torch.Size(wholes[name]), stride=x.stride())
    for name, x in untouched(own, torch.float32).items()
}
print(f"{len(dtensors):,} tensors of {sum(map(math.prod, wholes.values())) / 1e9:.0f} G elements")
for count in (1, 8):
    simulate(dtensors, layers, count)
