"""Shipped rules cut a model rightly or refuse it, and a user's own say what they replicated."""

import json
import os
from pathlib import Path

import numpy as np
from models import HEAD, Shapes, Weights, gpt2, pieces_of, split, write_model
from program import Json, run_well
from test_checkpoint_faults import assert_refused
from test_checkpoints import output_of

WIDTH, INNER, AT = 10, 6, "model.layers.0."
CONFIG = {"num_attention_heads": 4, "num_key_value_heads": 2}


def mlp(at: str, names: str = "gate_proj up_proj down_proj") -> Shapes:
    shapes = [(INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)]
    return {f"{at}.{name}.weight": shape for name, shape in zip(names.split(), shapes, strict=True)}


def model(
    folder: str, layer: Shapes, others: Shapes | None = None, config: Json = CONFIG
) -> Weights:
    rows = {"q": 4 * HEAD, "k": 2 * HEAD, "v": 2 * HEAD}
    shapes: Shapes = {f"self_attn.{name}_proj.weight": (n, WIDTH) for name, n in rows.items()}
    shapes |= {"self_attn.o_proj.weight": (WIDTH, 4 * HEAD), "input_layernorm.weight": (WIDTH,)}
    shapes = {AT + name: shape for name, shape in (shapes | layer).items()}
    return write_model(
        folder, shapes | {"model.embed_tokens.weight": (9, WIDTH)} | (others or {}), config
    )


def test_experts_and_norms_that_the_rules_know() -> None:
    parts = {
        "qwen": ["mlp.experts.0", "mlp.experts.11", "mlp.shared_expert"],
        "mixtral": ["block_sparse_moe.experts.0"],
    }
    names = {"qwen": "gate_proj up_proj down_proj", "mixtral": "w1 w3 w2"}
    whole = {"mlp.gate.weight": (2, WIDTH), "self_attn.q_norm.weight": (HEAD,)}
    x = np.linspace(-1, 1, WIDTH)
    for kind in parts:
        layer = {k: v for at in parts[kind] for k, v in mlp(at, names[kind]).items()}
        weights = model(kind, layer | whole, config=CONFIG | {"head_dim": HEAD})
        (reply,) = run_well([split(kind, f"{kind}-tp", 2, "llama")])
        replicated = sorted(AT + name for name in [*whole, "input_layernorm.weight"])
        assert reply["checkpoint"]["replicated"] == replicated
        for at in parts[kind]:
            outputs = []
            for piece in [weights, *pieces_of(f"{kind}-tp")]:
                gate, up, down = (piece[AT + name] for name in mlp(at, names[kind]))
                outputs.append(down @ (np.tanh(gate @ x) * (up @ x)))
            assert np.allclose(outputs[0], sum(outputs[1:]))


def test_a_tensor_that_they_do_not_know_is_named() -> None:
    unknown: Shapes = {
        AT + "feed_forward.experts.gate_up_proj": (3, WIDTH, 2 * INNER),
        AT + "mlp.experts.down_proj.weight": (3, WIDTH, INNER),
        AT + "self_attn.kv_b_proj.weight": (4 * HEAD, 3),
        AT + "self_attn.sinks": (4,),
        AT + "mlp.up_proj.weight_zero_point": (INNER, 1),
        AT + "self_attn.q_proj.qweight": (2, 4 * HEAD),
        AT + "self_attn.q_norm.weight": (4 * HEAD,),
        AT + "self_attn.k_norm.weight": (2, HEAD),
        "vision_tower.encoder.layers.0.self_attn.q_proj.weight": (4 * HEAD, WIDTH),
        "language_model.lm_head.weight": (9, WIDTH),
    }
    cases = []
    for number, (name, shape) in enumerate(unknown.items()):
        model(f"m{number}", mlp("mlp"), {name: shape})
        cases.append((split(f"m{number}", "out", 2, "llama"), [f"'{name}'"]))
    layers = {f"model.layers.{n}.{name}": (1,) for n in range(40) for name in ("a", "z")}
    model("deep", mlp("mlp"), layers)
    Path("copied.json").write_text(output_of("checkpoint rules llama"))
    cases.append((split("deep", "out", 2, "copied.json"), ["0.a'", "0.z'", "78 more"]))
    assert_refused([*cases, (split("deep", "out", 2, "gpt2"), ["embed_tokens", "rules gpt2"])])


def test_no_setting_is_guessed_or_borrowed() -> None:
    gpt2()
    os.remove("gpt2/config.json")
    model("nested", mlp("mlp"), config={"text_config": CONFIG})
    model("no_kv", mlp("mlp"), config={"num_attention_heads": 4})
    halved = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": HEAD}
    model("other", mlp("mlp"), config=halved)
    own: Json = {"match": "*.q_proj.weight", "axis": 0, "heads": "num_attention_heads"}
    assert_refused(
        [
            (split("gpt2", "out", 2, "gpt2"), ["'n_head'", "there is no"]),
            (split("nested", "out", 2, "llama"), ["which is not in"]),
            (split("nested", "out", 2, [own]), ["'text_config.num_attention_heads'"]),
            (split("no_kv", "out", 4, "llama"), ["k_proj", "'head_dim' is 2"]),
            (split("other", "out", 2, "llama"), ["8 in each head", "4 by the config"]),
        ]
    )
    run_well([split("nested", "out", 3, [own | {"heads": "text_config.num_attention_heads"}])])
    assert [len(piece[AT + "self_attn.q_proj.weight"]) for piece in pieces_of("out")] == [8, 8, 0]


def test_auto_names_what_it_cannot_choose_by() -> None:
    model("known", mlp("mlp"), config=CONFIG | {"model_type": "qwen2"})
    model("bert", mlp("mlp"), config=CONFIG | {"model_type": "bert"})
    model("untyped", mlp("mlp"))
    model("bare", mlp("mlp"))
    os.remove("bare/config.json")
    assert_refused(
        [
            (split("bert", "out", 2, "auto"), ["'bert'", "deepseek_v3", "qwen3_moe"]),
            (split("untyped", "out", 2, "auto"), ["model_type", "has none"]),
            (split("bare", "out", 2, "auto"), ["there is no 'bare/config.json'"]),
        ]
    )
    output_of("checkpoint split bare auto --ranks 2 --rules auto --config known/config.json")
    run_well([split("known", "named", 2, "llama"), split("auto", "again", 2, "auto")])
    for folder in ("auto", "again"):
        for rank in range(2):
            name = f"rank-{rank}.safetensors"
            assert Path(folder, name).read_bytes() == Path("named", name).read_bytes()


def test_no_block_is_parted_from_its_scale() -> None:
    up = AT + "mlp.up_proj.weight"
    blocks = CONFIG | {"quantization_config": {"weight_block_size": [4, 4]}}
    weights = model("even", mlp("mlp"), {up + "_scale_inv": (3, 5)})
    model("ragged", mlp("mlp"), {up + "_scale_inv": (2, 3)}, blocks)
    model("unknown", mlp("mlp"), {up + "_scale_inv": (2, 3)})
    model("orphan", mlp("mlp"), {AT + "other.weight_scale": (1,)})
    model("flat", mlp("mlp"), {up + "_scale": (3,)})
    run_well([split("even", "three", 3, "llama")])
    for rank, piece in enumerate(pieces_of("three")):
        assert np.array_equal(piece[up + "_scale_inv"], weights[up + "_scale_inv"][rank, None])
    assert_refused(
        [
            (split("even", "out", 2, "llama"), [up + "_scale_inv", "blocks of 2 whole"]),
            (split("three", "out", 2), [up + "_scale_inv", "blocks of 2 whole"]),
            (split("ragged", "out", 2, "llama"), ["length of 6", "blocks of 4"]),
            (split("unknown", "out", 2, "llama"), ["2 scales", "weight_block_size"]),
            (split("orphan", "out", 2, "llama"), ["other.weight'", "no such tensor"]),
            (split("flat", "out", 2, "llama"), ["[3]", "[6, 10]"]),
        ]
    )


def test_own_rules_replicate_the_rest_and_say_so() -> None:
    weights = gpt2()
    Path("own.json").write_text(json.dumps([{"match": "*.weight", "axis": 0}]))
    lines = output_of("checkpoint split gpt2 out --ranks 2 --rules own.json").splitlines()
    biases = sorted(name for name in weights if name.endswith("bias"))
    assert lines[1].startswith("The rules replicated 4 tensors")
    assert [line.strip() for line in lines[2:]] == biases
    assert all(np.array_equal(pieces_of("out")[1][name], weights[name]) for name in biases)


def test_without_a_name_the_model_types_are_listed() -> None:
    names = output_of("checkpoint rules").splitlines()
    assert {"gpt2", "llama"} <= set(names)
    assert "match" in output_of(f"checkpoint rules {names[-1]}")
