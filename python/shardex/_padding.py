"""A vocabulary in a sync. The targets' lengths decide its padding, so mistakes can look like it."""

from __future__ import annotations

import re

from shardex._manifests import Manifest, Numbers
from shardex._routes import Cut

_VOCABULARY = re.compile(r"(.*\.)?(embed_tokens|wte|lm_head)\.(weight|bias)")
_LARGEST_MULTIPLE = 256
"""Trainers and engines round a piece up to a multiple of at most this many rows."""


def check_words(name: str, length: int, words: object) -> None:
    """Padding must not stand in for words that the config's `vocab_size` counts."""
    if isinstance(words, int) and length < words and _VOCABULARY.fullmatch(name):
        raise ValueError(
            f"the source {name!r} has {length} words; expected the config's vocab_size, {words}"
        )


def stages_of(targets: Manifest, ranks: Numbers) -> int:
    """How many pipeline stages these ranks are, judging by the tensors that only some of them have.

    With tied weights, the first and the last stage each hold the whole vocabulary. Experts have
    ranks of their own within a stage, so they do not count.
    """
    named = zip(targets.names, targets.form_numbers, strict=True)
    forms = {form for name, form in named if "experts" not in name}
    groups = {frozenset(targets.forms[form].ranks) for form in forms}
    groups = {group for group in groups if group < frozenset(ranks)}
    size = max(map(len, groups), default=len(ranks))
    stages = [group for group in groups if len(group) == size]
    return len(stages) if sorted(rank for stage in stages for rank in stage) == [*ranks] else 1


def pad(name: str, cut: Cut, held: list[Numbers], multiple: int) -> None:
    """Pads `cut` to the lengths that the targets hold. `multiple` is the rule's `pad`."""
    assert cut.axis is not None
    if any(len(shape) != len(cut.shape) for shape in held):
        return
    lengths, length = [shape[cut.axis] for shape in held], cut.shape[cut.axis]
    if sum(lengths) < length or (sum(lengths) > length and len(set(lengths)) > 1):
        raise ValueError(
            f"the target {name!r} has pieces of the lengths {lengths}; expected lengths that add "
            f"up to {length}, or equal ones that add up to more"
        )
    first, share = lengths[0], cut.piece(0)[cut.axis]
    is_as_the_rule_pads = first == share + -share % multiple
    is_last_padding = lengths[-1] > 0 and sum(lengths[:-1]) >= length
    if (
        is_last_padding
        and not is_as_the_rule_pads
        and (first == length or first > _LARGEST_MULTIPLE)
    ):
        raise ValueError(
            f"the target {name!r} has {len(lengths)} pieces of the length {first}, for a source of "
            f"{length}, so the last would hold only padding; expected pieces of {share} or a "
            "little more. For copies, give replicas, or a rule without an axis"
        )
    cut.take_lengths(lengths)
