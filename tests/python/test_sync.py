"""`Sync` on simulated ranks, against pieces that NumPy cuts."""

import json

import numpy as np
import pytest
from weights import (
    BF16,
    CONFIG,
    EMBEDDING,
    FUSE,
    HEAD_NAME,
    HIDDEN,
    INNER,
    LLAMA,
    NORM,
    WORDS,
    assert_equal,
    blank,
    chunk,
    engine,
    lacking,
    model,
    sharded,
)

import shardex as sx


def on(ranks, **options):
    """Runs the function below at once, as `job(rank, size)`."""

    def run(job):
        def be_rank():
            sx.set_world(sx.World(timeout=30, **options))
            return job(sx.world().rank, ranks)

        return sx.simulate(ranks, be_rank)

    return run


def moved_by(sync):
    world = sx.world()
    before = world.bytes_sent.data
    sync.run()
    moved = sx.from_local([world.bytes_sent.data - before], world.size, "S0").numpy().sum()
    assert moved == sync.bytes_moved
    assert f": {moved:,} bytes cross ranks" in str(sync)
    return moved


def check(sources, wanted, **options):
    targets = blank(wanted)
    moved = moved_by(sx.Sync(sources, targets, **options))
    assert_equal(targets, wanted)
    return moved


@pytest.mark.parametrize(
    ("ranks", "rows", "staging_bytes"),
    [(1, None, None), (2, 64, None), (3, None, 1), (4, 10, 1), (6, 16, 4096)],
)
def test_shards_become_fused_pieces_with_the_least_traffic(ranks, rows, staging_bytes):
    @on(ranks, staging_bytes=staging_bytes)
    def _(rank, size):
        sources = sharded(model())
        targets = blank(engine(model(), rank, size, rows))
        sync = sx.Sync(sources, targets, **LLAMA)
        assert all((x == 7).all() for x in targets.values())
        for step in range(2):
            for name, x in model(step).items():
                sources[name][...] = x
            least = sum(lacking(model(), other, size, rows=rows) for other in range(size))
            assert moved_by(sync) == 2 * least
            assert_equal(targets, engine(model(step), rank, size, rows))


@pytest.mark.parametrize(
    ("source", "target", "wire"), [(BF16, np.float32, 2), (np.float16, BF16, 2), ("f8", "f8", 8)]
)
def test_the_narrower_dtype_travels_also_into_strided_targets(source, target, wire):
    @on(3)
    def _(rank, size):
        wholes = model(dtype=source)
        wanted = engine(wholes, rank, size, dtype=target)
        targets = {name: np.asfortranarray(x) for name, x in blank(wanted).items()}
        moved = moved_by(sx.Sync(sharded(wholes), targets, **LLAMA))
        assert moved == wire * sum(lacking(wholes, other, size) for other in range(size))
        assert_equal(targets, wanted)


@pytest.mark.parametrize("rows", [4000, 4032])
def test_both_paddings_of_a_vocabulary_of_32000_over_8(rows):
    @on(8)
    def _(rank, size):
        table = {EMBEDDING: np.arange(64000, dtype=np.float32).reshape(32000, 2)}
        check(sharded(table), engine(table, rank, size, rows), rules="llama")


LAYOUTS = [
    ("4", "S0"),
    ("4", "S1[0,7,1,3]"),
    ("4@3,2,1,0", "S0zigzag"),
    ("4", "S1{5,6}"),
    ("4", "S0{6x4}"),
    ("2x2", "R,S0"),
    ("2x2", "S1,S0"),
    ("2x2", "Only1,S0"),
    ("2@2,0", "R"),
    ("2x2", "P,S1"),
]


@pytest.mark.parametrize("options", [{}, {"staging_bytes": 1}, {"ranks_per_node": 2}])
def test_every_layout_to_every_other(options):
    @on(4, **options)
    def _(rank, size):
        random = np.random.default_rng(1)
        wholes, sources, targets = {}, {}, {}
        for a, start in enumerate(LAYOUTS):
            for b, end in enumerate(LAYOUTS[:-1]):
                for name in (f"{a}.{b}.first", f"{a}.{b}.second"):
                    wholes[name] = random.normal(size=(24, 11))
                    sources[name] = sx.distribute(wholes[name], *start)
                    targets[name] = sx.zeros((24, 11), *end, dtype=np.float32)
        for name, whole in {"number": np.array(2.5), "empty": np.zeros((0, 3))}.items():
            wholes[name], sources[name] = whole, sx.distribute(whole, "1@2", "R")
            targets[name] = sx.zeros(whole.shape, 4, "R", dtype=np.float32)
        moved_by(sx.Sync(sources, targets))
        for name, x in targets.items():
            wanted = sx.distribute(wholes[name].astype(np.float32), x.mesh, x.placements)
            assert x.local.tobytes() == wanted.local.tobytes(), name


def test_tensors_as_targets_are_fused_and_padded_as_a_whole():
    @on(3)
    def _(rank, size):
        wholes = {name: x for name, x in model(layers=1).items() if "attn" not in name}
        wanted = engine(wholes, 0, 1, rows=48)
        targets = sharded(blank(wanted))
        name = "model.layers.0.mlp.gate_up_proj.weight"
        targets[name] = targets[name].reshard([sx.Shard(0, segments=[INNER, INNER])])
        moved_by(sx.Sync(sharded(wholes), targets, **LLAMA))
        assert_equal({name: x.numpy() for name, x in targets.items()}, wanted)


def test_plain_sources_are_whole_or_else_pieces():
    @on(4)
    def _(rank, size):
        wholes = model()
        assert check(wholes, engine(wholes, rank, size), **LLAMA) == 0
        pieces = engine(wholes, rank, size, rows=12, dtype=np.float32, fuse={})
        options = LLAMA | {"config": CONFIG | {"vocab_size": WORDS}}
        check(pieces, engine(wholes, rank % 2, 2), **options, replicas=2)
        fused = engine(wholes, rank, size, dtype=np.float32)
        targets = sharded(blank(engine(wholes, 0, 1)))
        sx.Sync(fused, targets, **LLAMA).run()
        assert_equal({name: x.numpy() for name, x in targets.items()}, engine(wholes, 0, 1))
        check(sharded(engine(wholes, 0, 1, dtype=np.float32)), fused, **LLAMA)


def test_vocab_size_tells_pieces_of_a_vocabulary_from_the_whole():
    @on(2)
    def _(rank, size):
        table = {EMBEDDING: np.arange(256.0).reshape(128, 2)}
        pieces = engine(table, rank, size, dtype=np.float32)
        with pytest.raises(ValueError, match="fits both as a whole tensor and as pieces"):
            sx.Sync(pieces, blank(pieces), "llama")
        check(pieces, engine(table, rank, size), rules="llama", config={"vocab_size": 128})
        check(table, engine(table, rank, size, 80), rules="llama", config={"vocab_size": 128})


@pytest.mark.parametrize(("words", "rows"), [(32000, 16064), (8, 5)])
def test_padded_pieces_of_a_vocabulary_are_not_taken_for_the_whole(words, rows):
    @on(2)
    def _(rank, size):
        table = {EMBEDDING: np.ones((words, 2))}
        pieces, wanted = engine(table, rank, size, rows, np.float32), engine(table, rank, size)
        with pytest.raises(ValueError, match=r"fits both.*vocab_size"):
            sx.Sync(pieces, blank(wanted), "llama")
        check(pieces, wanted, rules="llama", config={"vocab_size": words})


def test_heads_that_fit_as_the_whole_and_as_pieces_are_refused():
    rules = [{"match": "k", "axis": 0, "head_size": 4, "repeat": True}]

    @on(2)
    def _(rank, size):
        own, targets = np.full((4, 3), rank + 1.0), {"k": sx.zeros((4, 3), size, "S0")}
        with pytest.raises(ValueError, match="'k' fits both as a whole tensor and as pieces"):
            sx.Sync({"k": own}, {"k": np.zeros((4, 3))}, rules)
        check({"k": sx.from_local(own, size, "S0")}, {"k": own}, rules=rules)
        sx.Sync({"k": np.ones((4, 3))}, targets, rules).run()
        assert targets["k"].numpy().all()


def test_pieces_of_a_vocabulary_among_whole_tensors_are_not_padded():
    @on(2)
    def _(rank, size):
        wholes = model(layers=1) | {EMBEDDING: np.ones((128, HIDDEN), np.float32)}
        sources = wholes | {EMBEDDING: chunk(wholes[EMBEDDING], 0, rank, size)}
        with pytest.raises(ValueError, match=f"'{EMBEDDING}' fits both"):
            sx.Sync(sources, blank(engine(wholes, rank, size)), **LLAMA)


def test_a_vocabulary_that_lies_in_the_first_piece_is_taken_from_there():
    @on(2)
    def _(rank, size):
        table = {EMBEDDING: np.arange(1.0, 129).reshape(64, 2)}
        pieces = engine(table, rank, size, rows=64, dtype=np.float32)
        check(pieces, engine(table, rank, size), rules="llama", config={"vocab_size": 64})


@pytest.mark.parametrize(("words", "rows"), [(1024, 512), (1000, 512), (37, 32), (37, 64)])
@pytest.mark.parametrize("replicas", [1, 2])
def test_the_first_and_the_last_stage_each_get_a_whole_tied_vocabulary(words, rows, replicas):
    @on(6 * replicas)
    def _(rank, size):
        wholes = model() | {EMBEDDING: np.arange(1.0, 2 * words + 1).reshape(words, 2)}
        wholes = {name: x for name, x in wholes.items() if name not in (HEAD_NAME, NORM)}
        stage = rank // 2 % 3
        own = {name: x for name, x in wholes.items() if f".layers.{stage}." in name}
        own |= {} if stage == 1 else {EMBEDDING: wholes[EMBEDDING]}
        check(sharded(wholes), engine(own, rank % 2, 2, rows), **LLAMA, replicas=replicas)


def test_mistakes_in_a_vocabulary_are_not_taken_for_padding():
    @on(4)
    def _(rank, size):
        def sync(words, target, **options):
            source = sx.zeros((words, 2), size, "S0")
            return sx.Sync({EMBEDDING: source}, {EMBEDDING: target}, "llama", **options)

        for words, rows in [(1024, 1024), (128, 128), (37, 37), (1000, 1024), (1000, 512)]:
            with pytest.raises(ValueError, match=f"'{EMBEDDING}' has 4 pieces .* only padding"):
                sync(words, np.zeros((rows, 2)))
        for target in (np.zeros((256, 2)), sx.zeros((1024, 2), size, "S0")):
            with pytest.raises(ValueError, match=f"'{EMBEDDING}' has 900 words.*size, 1024"):
                sync(900, target, config={"vocab_size": 1024})
        for words, rows in [(64, 64), (100, 128), (4000, 1152)]:
            table = {EMBEDDING: np.ones((words, 2))}
            experts = experts_as("apart", *(x[:size] for x in expert_stacks()))
            own = {name: x for name, x in experts.items() if f"experts.{rank}." in name}
            check(sharded(table | experts), engine(table, rank, size, rows) | own, rules="llama")


def test_pipeline_stages_and_replicas():
    def stage_of(name):
        return int(".layers.2." in name or name in (NORM, HEAD_NAME))

    @on(8)
    def _(rank, size):
        wholes = model()
        meshes = ["3@0,1,2", "5@3,4,5,6,7"]
        sources = {n: sx.distribute(x, meshes[stage_of(n)], "S0") for n, x in wholes.items()}
        sources = {name: x for name, x in sources.items() if rank in x.mesh.ranks}
        own = {name: x for name, x in wholes.items() if stage_of(name) == rank // 2 % 2}
        check(sources, engine(own, rank % 2, 2), **LLAMA, replicas=2)


def test_tied_weights():
    @on(3)
    def _(rank, size):
        table = model()[EMBEDDING][:2]  # The last rank has none of it.
        one, two = {EMBEDDING: table}, {EMBEDDING: table, HEAD_NAME: table}
        x = sx.distribute(table, size, "S1")
        tied = {"rules": "llama", "config": {"tie_word_embeddings": True}}
        once = check({EMBEDDING: x}, engine(one, rank, size), rules="llama")
        assert check({EMBEDDING: x}, engine(two, rank, size), **tied) == 2 * once
        assert check(sharded(two), engine(one, rank, size), **tied) == 0
        assert check({EMBEDDING: x, HEAD_NAME: x}, engine(one, rank, size), rules="llama") == once
        for sources in ({EMBEDDING: x}, {HEAD_NAME: x}, {EMBEDDING: x, HEAD_NAME: x}):
            targets = dict.fromkeys(two, blank(engine(one, rank, size))[EMBEDDING])
            assert moved_by(sx.Sync(sources, targets, "llama")) == once
            assert_equal(targets, engine(two, rank, size))
        with pytest.raises(ValueError, match="have one memory, but their sources do not"):
            sx.Sync(sharded(two), targets, "llama")


def test_renaming_and_a_config_in_a_file(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG), encoding="utf-16")

    @on(2)
    def _(rank, size):
        wholes = model()
        sources = {"_orig_mod." + n.replace("mlp", "ffn"): x for n, x in sharded(wholes).items()}
        sources["value_head.weight"] = np.zeros(3)
        wanted = engine(wholes, rank, size)
        rename = {"_orig_mod.": "", ".ffn.": ".mlp.", "value_head": None}
        check(sources, wanted, **LLAMA | {"config": tmp_path}, rename=rename)

        def renamed(name):
            return name[10:].replace("ffn", "mlp") if name[0] == "_" else None

        check(sources, wanted, **LLAMA | {"config": tmp_path / "config.json"}, rename=renamed)


EXPERTS = "model.layers.0.mlp.experts."
FUSED_EXPERTS = FUSE | {"w13": ["gate_proj", "up_proj"], "w2": ["down_proj"]}


def experts_as(style, gate, up, down):
    if style == "apart":
        stacks = {"gate_proj": gate, "up_proj": up, "down_proj": down}
        return {f"{EXPERTS}{e}.{n}.weight": x[e] for n, x in stacks.items() for e in range(len(x))}
    both = np.concatenate([gate, up], 1)
    if style == "fused":
        stacks = {"gate_up_proj": both, "down_proj": down}
        return {f"{EXPERTS}{e}.{n}.weight": x[e] for n, x in stacks.items() for e in range(len(x))}
    names = ("w13_weight", "w2_weight") if style == "vllm" else ("gate_up_proj", "down_proj")
    return {EXPERTS + names[0]: both, EXPERTS + names[1]: down}


def expert_stacks():
    gate, up, down = np.random.default_rng(2).normal(size=(3, 5, INNER, HIDDEN))
    return gate, up, down.transpose(0, 2, 1)


@pytest.mark.parametrize("source", ["apart", "fused", "stacked"])
@pytest.mark.parametrize("target", ["apart", "fused", "stacked", "vllm"])
def test_experts_stacked_or_apart(source, target):
    @on(4)
    def _(rank, size):
        gate, up, down = expert_stacks()
        sources = sharded(experts_as(source, gate, up, down))
        own = chunk(gate, 1, rank, size), chunk(up, 1, rank, size), chunk(down, 2, rank, size)
        check(sources, experts_as(target, *own), rules="llama", fuse=FUSED_EXPERTS)
        wanted = experts_as(target, gate, up, down)
        targets = sharded(blank(wanted))
        sx.Sync(sources, targets, fuse=FUSED_EXPERTS).run()
        assert_equal({name: x.numpy() for name, x in targets.items()}, wanted)


@pytest.mark.parametrize("source", ["apart", "stacked"])
def test_rules_for_stacked_experts_and_experts_with_ranks_of_their_own(source):
    @on(4)
    def _(rank, size):
        gate, up, down = stacks = expert_stacks()
        sources = sharded(experts_as(source, *stacks))
        own = chunk(gate, 1, rank, size), chunk(up, 1, rank, size), chunk(down, 2, rank, size)
        rules = [{"match": "*.w13_weight", "axis": 1}, {"match": "*.w2_weight", "axis": 2}]
        check(sources, experts_as("vllm", *own), rules=rules, fuse=FUSED_EXPERTS)
        for style in ("vllm", "stacked"):
            dealt = experts_as(style, *(chunk(x, 0, rank % 2, 2) for x in stacks))
            rules = [{"match": "*.experts.[!0-9]*", "axis": 0}]
            check(sources, dealt, rules=rules, fuse=FUSED_EXPERTS, replicas=2)
        apart = experts_as("apart", *stacks)
        mine = {name: x for name, x in apart.items() if int(name.split(".")[-3]) % size == rank}
        check(sources, mine, rules="llama", fuse=FUSED_EXPERTS)
        fewer = experts_as("vllm", *(x[:4] for x in own))
        with pytest.raises(ValueError, match=r"w13_weight.* has \[4, 4, 4, 4\] experts.* have 5"):
            sx.Sync(sources, fewer, "llama", fuse=FUSED_EXPERTS)
        with pytest.raises(ValueError, match=r"no target for the source '.*experts"):
            sx.Sync(sources, {n: x for n, x in mine.items() if ".4." not in n}, "llama", fuse=FUSE)


@pytest.mark.parametrize("source", ["apart", "stacked"])
@pytest.mark.parametrize("target", ["apart", "stacked", "vllm"])
def test_auto_rules_cut_scales_with_their_weights(source, target):
    def with_scales(style, stacks):
        blocks = experts_as(style, *(x[:, ::2, ::2].astype(np.float32) for x in stacks))
        weights = experts_as(style, *(x.astype("float8_e4m3fn") for x in stacks))
        return weights | {name + "_scale_inv": x for name, x in blocks.items()}

    @on(2)
    def _(rank, size):
        gate, up, down = np.random.default_rng(3).normal(size=(3, 3, 8, 8))
        own = chunk(gate, 1, rank, size), chunk(up, 1, rank, size), chunk(down, 2, rank, size)
        sources = sharded(with_scales(source, (gate, up, down)))
        config = {"model_type": "qwen3_moe"}
        check(sources, with_scales(target, own), rules="auto", config=config, fuse=FUSED_EXPERTS)


def test_staging_is_bounded_and_layers_share_their_exchanges():
    @on(2, staging_bytes=1 << 16)
    def _(rank, size):
        for layers, rows in ((1, 3000), (40, 300), (40, 2)):
            wholes = {f"{n}.w": np.arange(rows * 64.0).reshape(rows, 64) + n for n in range(layers)}
            wanted = {name: chunk(x, 1, rank, size).astype("f4") for name, x in wholes.items()}
            targets = blank(wanted)
            sync = sx.Sync(sharded(wholes), targets, [{"match": "*", "axis": 1}])
            assert moved_by(sync) == layers * rows * 32 * 4
            assert_equal(targets, wanted)
            assert 0 < sync.staging_bytes <= 1 << 15
        assert int(str(sync).split()[-2]) < 10  # The exchanges of the 40 small layers.


def test_casts_into_targets_too_large_for_a_cache():
    whole = np.random.default_rng(4).normal(size=(2051, 2053)).astype(np.float32)
    sources = {"narrow": whole, "wide": whole[1:, ::2], "short": whole[0, :3]}
    dtypes = {"narrow": BF16, "wide": np.float64, "short": np.float16}

    @on(1)
    def _(rank, size):
        check(sources, {name: x.astype(dtypes[name]) for name, x in sources.items()})


def test_the_plan_is_printed_without_a_run():
    @on(2)
    def texts(rank, size):
        wholes = {name: x for name, x in model().items() if "down" in name or name == EMBEDDING}
        return str(sx.Sync(sharded(wholes), blank(engine(wholes, rank, size, 20)), "llama"))

    assert texts[0] == texts[1]
    assert texts[0].splitlines() == [
        "model.embed_tokens.weight x1: float32[37, 5] S0 on 2 -> [37, 5] of bfloat16[40, 5] "
        "S0[20,20] on 2, moves 10 bytes",
        "model.embed_tokens.weight x1: zeros -> [3, 5] of bfloat16[40, 5] S0[20,20] on 2, moves 0 "
        "bytes",
        "model.layers.*.mlp.down_proj.weight x3: float32[5, 9] S0 on 2 -> bfloat16[5, 9] S1 on 2, "
        "moves 132 bytes",
        "4 targets: 142 bytes cross ranks, in 1 exchange",
    ]


QKV, K = (f"model.layers.1.self_attn.{name}_proj.weight" for name in ("qkv", "k"))
DOWN = "model.layers.2.mlp.down_proj.weight"


def test_every_rank_gets_an_error_that_names_the_tensor_and_nothing_is_written():
    @on(2)
    def errors(rank, size):
        sources, targets = sharded(model()), blank(engine(model(), rank, size))
        frozen = targets[DOWN].copy()
        frozen.flags.writeable = False
        flat = np.zeros(HIDDEN + 1, BF16)
        norms = {NORM: flat[1:], "model.layers.0.input_layernorm.weight": flat[:-1]}
        new = {"model.new.weight": np.zeros(2)}

        def on_last(name, value):
            return {name: value if rank == 1 else targets[name]}

        cases = [
            (f"no source for the target '{QKV}' .it needs '{K}'", {K: None}, {}, {}),
            (f"no source for the target '{HEAD_NAME}'", {HEAD_NAME: None}, {}, {}),
            (f"no target for the source '{DOWN}'", {}, {DOWN: None}, {}),
            (f"'{DOWN}' has the shape .5, 5. on rank 0", {}, on_last(DOWN, None), {}),
            (f"'{QKV}' has the shape .15, 5. on rank 1", {}, on_last(QKV, targets[QKV][1:]), {}),
            (f"'{NORM}' has the shape .. on rank 1", {}, on_last(NORM, np.zeros((), BF16)), {}),
            (f"'{K}'", {K: sources[K][:, 1:]}, {}, {}),
            (f"'{EMBEDDING}' has pieces", {}, {EMBEDDING: np.zeros((18, HIDDEN), BF16)}, {}),
            (f"'{DOWN}' is bfloat16.* and float64", {}, on_last(DOWN, np.zeros((5, 4))), {}),
            (f"'{DOWN}' has the shape .5, 8.", {}, {DOWN: sx.zeros((5, 8), 2, "S0")}, {}),
            (f"'{DOWN}' is laid out as P", {}, {DOWN: sx.zeros((5, 9), 2, "P")}, {}),
            (f"'{NORM}' holds int8", {}, {NORM: np.zeros(HIDDEN, np.int8)}, {}),
            (f"target '{DOWN}': got list", {}, on_last(DOWN, [1.0]), {}),
            (f"target '{DOWN}': .*read-only", {}, on_last(DOWN, frozen), {}),
            (f"shares memory with the target '{NORM}'", {}, norms, {}),
            (f"source '{DOWN}' shares memory", {}, {DOWN: sources[DOWN]}, {}),
            (f"'{K}' lies on .* but rank 1 gave no", {K: None if rank else sources[K]}, {}, {}),
            ("refuses tensor 'model.new.weight'", new, {n: x + 1 for n, x in new.items()}, {}),
            ("_proj.* needs the setting .*the config", {}, {}, {"config": None}),
            ("both renamed to 'x'", {}, {}, {"rename": lambda name: "x"}),
            ("the parts of each fused name", {}, {}, {"fuse": {"qkv_proj": "q_proj"}}),
            ("texts with what replaces them", {}, {}, {"rename": {"model.": 3}}),
            ("expected a list, a name or a path", {}, {}, {"rules": {"match": "*"}}),
            ("expected a complex target", {NORM: np.zeros(HIDDEN, np.complex64)}, {}, {}),
            ("each of the 3 replicas", {}, {}, {"replicas": 3}),
            ("no such file", {}, {}, {"rules": "lama"}),
        ]
        messages = []
        for pattern, *changes, options in cases:
            both = [
                {name: x for name, x in (given | change).items() if x is not None}
                for given, change in zip((sources, targets), changes, strict=True)
            ]
            with pytest.raises((ValueError, TypeError, OSError), match=pattern) as caught:
                sx.Sync(*both, **LLAMA | options)
            messages.append(str(caught.value))
        parts = ["gate_proj", "up_proj"][:: 1 - 2 * rank]
        with pytest.raises(RuntimeError, match="tensors, rules and settings"):
            sx.Sync(sources, targets, "llama", CONFIG, FUSE | {"gate_up_proj": parts})
        assert all((x == 7).all() for x in targets.values())
        check(sources, engine(model(), rank, size), **LLAMA)
        return messages

    assert errors[0] == errors[1]
    assert all(message.startswith("[Sync] ") for message in errors[0])
