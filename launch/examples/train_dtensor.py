"""Trains a language model from Hugging Face with FSDP2 and sequence parallelism, on 4 ranks.

    torchrun --nproc-per-node 4 train_dtensor.py [--model NAME | --tiny] [--steps N]

The loss shifts labels, picks logits and masks padding in plain syntax. Rank 0 also trains a copy
alone, with the model's own loss, and the run fails if a loss or a gradient differs from it.
"""

import argparse
import copy
import functools
import sys

import torch
import torch.distributed as dist
import transformers
from torch import Tensor
from torch.distributed import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.nn import Module

import shardex.torch as sxt

TEXTS = [
    "A tensor that is spread over many ranks still has one shape, and a slice has one answer.",
    "Only the elements at the seams need to move.",
    "To predict the next token, a model compares each position with the label that follows it.",
    "Padding counts for nothing.",
]
BY_TOKEN = [Shard(0), Shard(1)]  # The batch over dp, and the sequence over sp.
LEARNING_RATE, TOLERANCE = 1e-4, 1e-3


def next_token_loss(logits: DTensor, tokens: DTensor, real: DTensor) -> DTensor:
    labels, counts = tokens[:, 1:], real[:, 1:]
    scores = logits[:, :-1].log_softmax(-1)
    picked = scores.gather(2, labels[..., None])[..., 0]
    kept = picked[counts]
    return -kept.sum() / len(kept)


def gathered_bytes(logits: DTensor, tokens: DTensor, real: DTensor) -> int:
    """What ranks would receive in that function's forward pass alone, if they gathered instead.

    The three slices need whole sequences, and the mask needs all of itself and of `picked`.
    """
    mesh = logits.device_mesh
    sliced = logits.nbytes + tokens.nbytes + real.nbytes
    masked = len(tokens) * (tokens.shape[1] - 1) * (logits.itemsize + real.itemsize)
    return int(sliced * (mesh["sp"].size() - 1) + masked * (mesh.size() - 1))


def attend(
    mesh: DeviceMesh,
    _module: Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    scaling: float,
    **_: object,
) -> tuple[Tensor, None]:
    """Causal attention for this rank's part of each sequence, with all ranks' keys and values."""

    def whole(own: Tensor) -> Tensor:
        everywhere = DTensor.from_local(own, mesh, [Shard(2)]).redistribute(mesh, [Replicate()])
        return everywhere.to_local(grad_placements=[Partial()])

    length = query.shape[2]
    positions = torch.arange(length * mesh.size())
    visible = positions <= positions.view(-1, length, 1)[mesh.get_local_rank()]
    output = torch.nn.functional.scaled_dot_product_attention(
        query, whole(key), whole(value), visible, scale=scaling, enable_gqa=True
    )
    return output.transpose(1, 2), None


def load(options: argparse.Namespace) -> tuple[Module, list[list[int]]]:
    """The model, and the texts as its tokens."""
    torch.manual_seed(0)
    if options.tiny:
        config = transformers.LlamaConfig(
            vocab_size=256,
            hidden_size=48,
            intermediate_size=96,
            num_hidden_layers=2,
            num_attention_heads=6,
            num_key_value_heads=2,
            tie_word_embeddings=True,
        )
        return transformers.LlamaForCausalLM(config), [list(text.encode()) for text in TEXTS]
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(options.model)(TEXTS).input_ids


def padded(texts: list[list[int]], multiple: int) -> tuple[Tensor, Tensor]:
    """A batch of tokens, and which of them are real."""
    length = -(-max(map(len, texts)) // multiple) * multiple
    tokens = torch.tensor([text + [0] * (length - len(text)) for text in texts])
    return tokens, torch.arange(length) < torch.tensor([[len(text)] for text in texts])


def difference(
    model: Module, loss: float, alone: Module | None, batch: tuple[Tensor, Tensor]
) -> float:
    """Takes the step in one process too. Gives the largest relative error of loss and gradients."""
    tokens, real = batch
    errors = [0.0]
    if alone is not None:
        expected = alone(tokens, attention_mask=real, labels=tokens.where(real, -100)).loss
        expected.backward()
        errors.append(abs(loss / expected.item() - 1))
    for name, parameter in model.named_parameters():
        grad = parameter.grad.full_tensor()
        if alone is not None:
            twin = alone.get_parameter(name)
            errors.append(((grad - twin.grad).norm() / twin.grad.norm()).item())
            twin.data -= LEARNING_RATE * twin.grad
            twin.grad = None
    return float(torch.tensor(errors).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="one like Llama")
    parser.add_argument("--tiny", action="store_true", help="random weights, and no download")
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()

    sxt.enable()
    dist.init_process_group("gloo")
    ranks = dist.get_world_size()
    mesh = init_device_mesh("cpu", (2, ranks // 2), mesh_dim_names=("dp", "sp"))
    model, texts = load(options)
    alone = copy.deepcopy(model) if dist.get_rank() == 0 else None
    transformers.AttentionInterface.register("by_sequence", functools.partial(attend, mesh["sp"]))
    model.set_attn_implementation("by_sequence")
    everyone = init_device_mesh("cpu", (ranks,))
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=everyone)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)

    batch = padded(texts, mesh["sp"].size())
    positions = torch.arange(batch[0].shape[1]).repeat(len(texts), 1)
    tokens, real, positions = (distribute_tensor(x, mesh, BY_TOKEN) for x in (*batch, positions))
    world, matches = sxt.world_of(mesh), True
    for step in range(options.steps):
        before = sum(world.bytes_sent)
        own = model(tokens.to_local(), position_ids=positions.to_local(), use_cache=False).logits
        logits = DTensor.from_local(own, mesh, BY_TOKEN)
        loss = next_token_loss(logits, tokens, real).full_tensor()
        (loss * ranks).backward()  # FSDP2 averages the ranks' gradients, which here are terms.
        dist.all_reduce(moved := torch.tensor(sum(world.bytes_sent) - before))
        error = difference(model, loss.item(), alone, batch)
        optimizer.step()
        optimizer.zero_grad()
        matches = matches and error < TOLERANCE
        if alone is not None:
            print(
                f"step {step}: loss {loss.item():.4f}, within {error:.0e} of one process; indexing "
                f"moved {moved.item():,} bytes, and gathering would move "
                f"{gathered_bytes(logits, tokens, real):,}",
                flush=True,
            )
    dist.barrier()
    dist.destroy_process_group()
    if not matches:
        sys.exit("a loss or a gradient differs from that of one process")


if __name__ == "__main__":
    main()
