"""Finding a tensor of the model among the sources, which may be renamed, tied or stacked."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

from shardex import _core
from shardex._manifests import Manifest, Numbers
from shardex._models import Model
from shardex._routes import Cut, Spread, spread_of

_STACKED = re.compile(r"((?:.*\.)?experts)\.([^.]+?)(?:[._](weight|bias))?(_scale(?:_inv)?|)")
_APART = re.compile(r"((?:.*\.)?experts)\.([0-9]{1,9})\.([^.]+)\.([^.]+)")
_EMBEDDING = re.compile(r"(.*\.)?(embed_tokens|wte)\.weight")
_HEAD = "lm_head.weight"


def stacked_name(name: str) -> tuple[str, str, str] | None:
    """The parts of `mlp.experts.w2_weight`, `mlp.experts.w2.weight` or `mlp.experts.w2`."""
    match = _STACKED.fullmatch(name) if "experts" in ".".join(name.rsplit(".", 3)[-3:]) else None
    return (match[1], match[2], (match[3] or "weight") + match[4]) if match else None


def apart_name(stacked: tuple[str, str, str], expert: int) -> str:
    return f"{stacked[0]}.{expert}.{stacked[1]}.{stacked[2]}"


class Found(NamedTuple):
    """A source, or one expert or fused part of it. Sources that are alike differ only in number."""

    number: int
    form: int
    rule: int
    """The rule that a plain source was cut by, or -1."""
    expert: int | None = None
    part: int = 0
    parts: int = 1
    """How many equal parts a fused source has: 2 for an expert's gate_up_proj."""


class Sources:
    """The sources under their new names, and which of them have been used."""

    def __init__(
        self, manifest: Manifest, model: Model, cutter: _core.Cutter, as_pieces: bool
    ) -> None:
        """Plain arrays are read `as_pieces` under the rules, or else as whole tensors."""
        self.manifest, self.model, self.cutter = manifest, model, cutter
        self._by_name: dict[str, Found] = {}
        self._stacked: dict[tuple[str, str, str], Found] = {}
        for number, given in enumerate(manifest.names):
            if (name := model.renamed(given)) is None:
                continue
            if name in self._by_name:
                raise ValueError(
                    f"the sources {manifest.names[self._by_name[name].number]!r} and {given!r} are "
                    f"both renamed to {name!r}; expected a name for each"
                )
            form = manifest.form_numbers[number]
            rule = cutter.rule_of(name) if as_pieces and manifest.forms[form].pieces else -1
            self._by_name[name] = found = Found(number, form, rule)
            if stacked := stacked_name(name):
                self._stacked[stacked] = found
        self._numbers = [found.number for found in self._by_name.values()]
        self._same = dict(manifest.ties)
        self._tie_embeddings()
        self.joins_any = False
        """Whether a plain source was read as the pieces of a larger tensor."""
        self.unclear: list[str] = []
        """Plain sources whose values depend on which reading is right."""
        self._wholes: dict[tuple[int, int], Spread] = {}
        self._shapes: dict[object, Numbers] = {}
        self._used: set[int] = set()
        self._used_in_part: dict[int, set[Found]] = defaultdict(set)

    def _tie_embeddings(self) -> None:
        if not self.model.ties_embeddings:
            return
        names = [name for name in self._by_name if "experts" not in name]
        tables = [self._by_name[name] for name in names if _EMBEDDING.fullmatch(name)]
        if len(tables) == 1:
            head = self._by_name.setdefault(_HEAD, tables[0])
            self._same[head.number] = self._same[tables[0].number] = self._first(tables[0].number)

    def _first(self, number: int) -> int:
        """The number that stands for all sources that are tied to this one."""
        return self._same.get(number, number)

    def one_of(self, tied: list[str]) -> str:
        """The name by which to fill targets that have one memory."""
        given = [name for name in tied if name in self._by_name]
        if len({self._first(self._by_name[name].number) for name in given}) > 1:
            raise ValueError(
                f"the targets {given} have one memory, but their sources do not; expected tied "
                "sources, only one of them, or tie_word_embeddings in the config"
            )
        return (given or tied)[0]

    def find(self, name: str) -> Found | None:
        if (found := self._by_name.get(name)) is not None:
            return found
        if (match := _APART.fullmatch(name)) is None:
            return None
        group, expert, stem, kind = match[1], int(match[2]), match[3], match[4]
        within = [(stem, [stem]), *self.model.fuse.items()]
        for fused, parts in (choice for choice in within if stem in choice[1]):
            part = {"part": parts.index(stem), "parts": len(parts)}
            if found := self._by_name.get(apart_name((group, fused, kind), expert)):
                return found._replace(**part)
            found = self._stacked.get((group, fused, kind))
            if found and expert < self._experts_of(found):
                return found._replace(expert=expert, **part)
        return None

    def _experts_of(self, found: Found) -> int:
        return (*self._whole(found).shape, 0)[0]

    def use(self, found: Found) -> None:
        if found.expert is None and found.parts == 1:
            self._used.add(self._first(found.number))
        else:
            self._used_in_part[found.number].add(found)

    def note_padding(self, found: Found, rule: int) -> None:
        """Plain arrays that need padding may be pieces, unless each has all of `vocab_size`."""
        arrays = self.manifest.forms[found.form].pieces
        if found.rule >= 0 or len(arrays) <= 1 or found.expert is not None:
            return
        words = self.model.setting("vocab_size")
        if not isinstance(words, int) or arrays[0][self.cutter.axis(rule) or 0] < words:
            self.unclear.append(self.manifest.names[found.number])

    def unused(self) -> list[str]:
        for number, uses in self._used_in_part.items():
            one = next(iter(uses))
            if len(uses) >= one.parts * (1 if one.expert is None else self._experts_of(one)):
                self._used.add(self._first(number))
        return [
            repr(self.manifest.names[number]) + " (for some of it)" * (number in self._used_in_part)
            for number in self._numbers
            if self._first(number) not in self._used
        ]

    def shape_of(self, found: Found) -> Numbers:
        if found[1:] not in self._shapes:
            self._shapes[found[1:]] = self.spread(found).shape
        return self._shapes[found[1:]]

    def spread(self, found: Found) -> Spread:
        spread = self._whole(found)
        spread = spread if found.expert is None else spread.entry(found.expert)
        if found.parts == 1:
            return spread
        if not spread.shape or spread.shape[0] % found.parts:
            raise ValueError(
                f"the source {self.manifest.names[found.number]!r} has experts of the shape "
                f"{list(spread.shape)}; expected {found.parts} equal parts along the first axis"
            )
        length = spread.shape[0] // found.parts
        return spread.stretch(0, found.part * length, length)

    def _whole(self, found: Found) -> Spread:
        key = found.form, found.rule
        if key not in self._wholes:
            form = self.manifest.forms[found.form]
            self._wholes[key] = self._join(found) if form.pieces else spread_of(form)
        return self._wholes[key]

    def _join(self, found: Found) -> Spread:
        """The tensor that the ranks' plain arrays make."""
        form, name = self.manifest.forms[found.form], self.manifest.names[found.number]
        shape, count = list(form.pieces[0]), len(form.ranks)
        axis = self.cutter.axis(found.rule)
        if axis is not None and all(-len(piece) <= axis < len(piece) for piece in form.pieces):
            total = sum(piece[axis] for piece in form.pieces)
            shape[axis] = self.cutter.whole_length(found.rule, total, count)
        cut = Cut(self.cutter, found.rule, name, tuple(shape), count)
        is_padded = cut.axis is not None and self.cutter.pads(found.rule)
        if is_padded and all(len(piece) == len(shape) for piece in form.pieces):
            cut.take_lengths([piece[cut.axis or 0] for piece in form.pieces])
        for position, piece in enumerate(form.pieces):
            if piece != cut.piece(position):
                raise ValueError(
                    f"the source {name!r} has the shape {list(piece)} on rank "
                    f"{form.ranks[position]}; expected {list(cut.piece(position))}"
                )
        spread = cut.spread(form.dtype, form.ranks)
        words = self.model.setting("vocab_size") if is_padded else None
        if spread.shape != form.pieces[0]:
            self.joins_any = True
            # Only `words` rows are taken. If each rank has exactly those, they are rank 0's copy.
            if not isinstance(words, int) or form.pieces[0][cut.axis or 0] > words:
                self.unclear.append(name)
        if isinstance(words, int) and 0 < words < spread.shape[cut.axis or 0]:
            return spread.stretch(cut.axis or 0, 0, words)
        return spread
