"""Which sources fill each target. It needs manifests alone, and gives the same on every rank."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardex._errors import message_of
from shardex._manifests import Form, Manifest, Numbers
from shardex._models import Model
from shardex._padding import check_words, pad, stages_of
from shardex._routes import Cut, Route, Spread, joining_axis, routes_between, spread_of, zeros_past
from shardex._sources import Found, Sources, apart_name, stacked_name

_INEXACT = ("float", "bfloat", "complex")


class Plan(NamedTuple):
    routes: list[Route]
    copies: list[int]
    """Four numbers for each copy: its route, source and target, and the target's expert or -1."""


class _Place(NamedTuple):
    """What is filled: a target, or one expert of it."""

    form: int
    entry: int | None = None
    """The expert of a target with a layout. The experts of a plain target are alike: all have 0."""
    holders: Numbers | None = None
    """The ranks that hold the expert, as positions in the form's `ranks`. None if all do."""


def match(sources: Manifest, targets: Manifest, model: Model) -> Plan:
    """The copies that fill the targets. Its errors name the tensor that does not fit.

    Plain sources on several ranks may be whole tensors, or pieces under the rules. Both readings
    are tried, and one is taken only if the other does not fit or means the same.
    """

    def attempt(as_pieces: bool) -> tuple[Plan, Sources]:
        with model.cutter() as cutter:
            found = Sources(sources, model, cutter, as_pieces)
            return _Matcher(found, targets).run(), found

    if not model.has_rules or all(len(form.pieces) <= 1 for form in sources.forms):
        return attempt(as_pieces=False)[0]
    try:
        of_wholes, wholes = attempt(as_pieces=False)
    except ValueError as as_whole:
        try:
            return attempt(as_pieces=True)[0]
        except ValueError as as_pieces:
            if str(as_pieces) == str(as_whole):
                raise as_whole from None
            raise ValueError(
                f"{as_whole}. Nor are the plain sources pieces under the rules: "
                f"{message_of(as_pieces)}"
            ) from None
    try:
        of_pieces, pieces = attempt(as_pieces=True)
    except ValueError:
        _refuse_unclear(wholes.unclear, model)
        return of_wholes
    _refuse_unclear(pieces.unclear, model)
    return of_pieces if pieces.joins_any else of_wholes


def _refuse_unclear(names: Sequence[str], model: Model) -> None:
    if not names:
        return
    problem = (
        f"the plain source {names[0]!r} fits both as a whole tensor and as pieces; expected a "
        "Tensor from from_local, whose layout says which"
    )
    if model.setting("vocab_size") is None:
        problem += ". If it is a vocabulary, vocab_size in the config may settle it too"
    raise ValueError(problem)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


class _Matcher:
    def __init__(self, sources: Sources, targets: Manifest) -> None:
        self.sources, self.targets = sources, targets
        self.model, self.cutter = sources.model, sources.cutter
        self.plan = Plan([], [])
        self.missing: list[str] = []
        # Most tensors are like an earlier one, and reuse its pairs of a route and a fused part.
        self.known: dict[object, list[tuple[int, int]]] = {}

    def run(self) -> Plan:
        names, twins = self.targets.names, defaultdict(list)
        for later, first in self.targets.ties:
            twins[first].append(names[later])
        tied = {later for later, _ in self.targets.ties}
        for number, name in enumerate(names):
            if number in twins:
                self.fill(number, self.sources.one_of([name, *twins[number]]))
            elif number not in tied:
                self.fill(number, name)
        problems = []
        if self.missing:
            problems.append(f"no source for the target {_some(self.missing)}")
        if extra := self.sources.unused():
            problems.append(f"no target for the source {_some(extra)}")
        if problems:
            raise ValueError(
                f"there is {', and '.join(problems)}; expected the same tensors on both sides, "
                "after fuse and rename"
            )
        return self.plan

    def find(self, name: str) -> tuple[list[str], list[Found | None]]:
        if (found := self.sources.find(name)) is not None:
            return [name], [found]
        parts = self.model.parts_of(name)
        return parts, [self.sources.find(part) for part in parts]

    def fill(self, number: int, name: str) -> None:
        place = _Place(self.targets.form_numbers[number])
        is_plain = bool(self.targets.forms[place.form].pieces)
        parts, found = self.find(name)
        rules = [self.rule_of(part) if is_plain else -1 for part in parts]
        experts = stacked_name(name)
        has_rules = not is_plain or all(map(self.cutter.applies, rules))
        if (
            experts
            and (None in found or not has_rules)
            and self.fill_experts(number, name, experts)
        ):
            return
        self.add(number, place, -1, parts, found, rules)

    def rule_of(self, name: str) -> int:
        """The rule for a name. The scales of a quantised weight are cut as that weight is."""
        rule = self.cutter.rule_of(name)
        weight = self.cutter.weight_of(rule, name) if "scale" in name else None
        if weight is None or (found := self.sources.find(weight)) is None:
            return rule
        weight_rule = self.cutter.rule_of(weight)
        if weight_rule >= 0 and not self.cutter.applies(weight_rule):
            return rule
        return self.cutter.with_weight(rule, weight_rule, self.sources.shape_of(found))

    def fill_experts(self, number: int, name: str, experts: tuple[str, str, str]) -> bool:
        """Fills a stacked target one expert at a time. False if the sources have none of them."""
        each = []
        for expert in itertools.count():
            parts, found = self.find(apart_name(experts, expert))
            if not any(found):
                break
            each.append((parts, found))
        if not each:
            return False
        form_number = self.targets.form_numbers[number]
        form = self.targets.forms[form_number]
        own = self.cutter.rule_of(name) if form.pieces else -1
        weight = self.cutter.weight_of(own, name)
        dealing = own if weight is None else self.cutter.rule_of(weight)
        places = self.places_of_experts(name, form_number, dealing, len(each))
        for (parts, found), (place, entry) in zip(each, places, strict=True):
            is_cut = form.pieces and place.holders is None
            rules = [self.rule_of(part) if is_cut else -1 for part in parts]
            if is_cut and self.cutter.applies(own) and not all(map(self.cutter.applies, rules)):
                rules = [own] * len(parts)
                place = place._replace(entry=-1)
            self.add(number, place, entry, parts, found, rules)
        return True

    def places_of_experts(
        self, name: str, form_number: int, rule: int, count: int
    ) -> list[tuple[_Place, int]]:
        """For each expert, its place, and its position in a plain target's array or else -1."""
        form = self.targets.forms[form_number]
        lengths = [shape[0] if shape else 0 for shape in form.pieces or [form.shape]]
        shares = [count] * len(lengths)
        is_dealt = self.cutter.applies(rule) and self.cutter.axis(rule) in (0, -len(form.pieces[0]))
        if is_dealt:
            pieces = self.pieces_of(name, len(form.ranks))
            cut = Cut(self.cutter, rule, name, (count, *form.pieces[0][1:]), pieces)
            shares = [cut.piece(position)[0] for position in range(len(lengths))]
        if lengths != shares or (is_dealt and sum(shares[:pieces]) != count):
            raise ValueError(
                f"the target {name!r} has {lengths} experts on its ranks; expected {shares}, since "
                f"the sources have {count}"
            )
        if not form.pieces:
            return [(_Place(form_number, expert), -1) for expert in range(count)]
        if not is_dealt:
            return [(_Place(form_number, 0), expert) for expert in range(count)]
        return [
            (_Place(form_number, 0, tuple(range(position, len(shares), pieces))), entry)
            for position in range(pieces)
            for entry in range(shares[position])
        ]

    def pieces_of(self, name: str, ranks: int) -> int:
        if ranks % self.model.replicas:
            raise ValueError(
                f"the target {name!r} is on {ranks} ranks; expected as many in each of the "
                f"{self.model.replicas} replicas"
            )
        return ranks // self.model.replicas

    def add(
        self,
        number: int,
        place: _Place,
        entry: int,
        parts: list[str],
        maybe: list[Found | None],
        rules: list[int],
    ) -> None:
        name = self.targets.names[number]
        found = [one for one in maybe if one is not None]
        for one in found:
            self.sources.use(one)
        if len(found) < len(maybe):
            part = parts[maybe.index(None)]
            self.missing.append(repr(name) + (f" (it needs {part!r})" if part != name else ""))
            return
        key = place, *rules, *[one[1:] for one in found]
        if (routes := self.known.get(key)) is None:
            spreads = [self.sources.spread(one) for one in found]
            form = self.targets.forms[place.form]
            self.check_dtypes(name, form, parts, spreads)
            fit = self.fit_plain if form.pieces else self.fit_layout
            routes = []
            for part_number, route in fit(name, form, place, parts, spreads, rules):
                routes.append((len(self.plan.routes), part_number))
                self.plan.routes.append(route)
            is_padded = any(start is None for start, _ in self.last(len(routes)))
            if is_padded and len(found) == 1:
                self.sources.note_padding(found[0], self.cutter.rule_of(parts[0]))
            # Whether a target with a layout may be padded depends on its name.
            if form.pieces or not is_padded:
                self.known[key] = routes
        for route_number, part_number in routes:
            self.plan.copies.extend((route_number, found[part_number].number, number, entry))

    def last(self, count: int) -> list[Route]:
        return self.plan.routes[len(self.plan.routes) - count :]

    @staticmethod
    def check_dtypes(name: str, form: Form, parts: list[str], spreads: list[Spread]) -> None:
        if "P" in form.placements:
            raise ValueError(
                f"the target {name!r} is laid out as {form.placements}; expected no Partial"
            )
        for part, spread in zip(parts, spreads, strict=True):
            for _, end in spread.boxes[:1]:
                if end.dtype.startswith(_INEXACT) and not form.dtype.startswith(_INEXACT):
                    raise TypeError(
                        f"the target {name!r} holds {form.dtype}, and its source {part!r} "
                        f"{end.dtype}; expected a source that is quantised already"
                    )
                if end.dtype.startswith("complex") and not form.dtype.startswith("complex"):
                    raise TypeError(
                        f"the target {name!r} holds {form.dtype}, and its source {part!r} "
                        f"{end.dtype}; expected a complex target"
                    )

    def fit_layout(
        self,
        name: str,
        form: Form,
        place: _Place,
        parts: list[str],
        sources: list[Spread],
        rules: list[int],
    ) -> list[tuple[int, Route]]:
        """The routes into a target with a layout, which is its fused parts, end to end."""
        target = spread_of(form) if place.entry is None else spread_of(form).entry(place.entry)
        shapes = [source.shape for source in sources]
        if shapes == [target.shape]:
            return [(0, route) for route in routes_between(sources[0], target)]
        if (axis := joining_axis(shapes, target.shape)) is not None:
            starts = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
            return [
                (at, route)
                for at, (source, start) in enumerate(zip(sources, starts, strict=False))
                for route in routes_between(source, target.stretch(axis, start, source.shape[axis]))
            ]
        rule = self.cutter.rule_of(name)
        if len(parts) == 1 and self.cutter.pads(rule) and len(shapes[0]) == len(target.shape):
            cut = Cut(self.cutter, rule, name, shapes[0], 1)
            assert cut.axis is not None
            check_words(name, shapes[0][cut.axis], self.model.setting("vocab_size"))
            cut.take_lengths([max(target.shape[cut.axis], shapes[0][cut.axis])])
            if cut.shape == target.shape:
                padding = zeros_past(target, cut.axis, shapes[0][cut.axis])
                return [(0, route) for route in routes_between(sources[0], target) + padding]
        raise ValueError(
            f"the target {name!r} has the shape {list(target.shape)}; expected "
            + _expected(parts, shapes, "that of")
        )

    def fit_plain(
        self,
        name: str,
        form: Form,
        place: _Place,
        parts: list[str],
        sources: list[Spread],
        rules: list[int],
    ) -> list[tuple[int, Route]]:
        """The routes into a plain target: each rank's pieces of the fused parts, end to end."""
        positions = place.holders or range(len(form.ranks))
        ranks = tuple(form.ranks[at] for at in positions)
        held = [form.pieces[at] if place.entry is None else form.pieces[at][1:] for at in positions]
        lead: Numbers = (1,) if place.entry == -1 else ()  # The rule is one for stacked experts.
        held = [lead + shape for shape in held]
        pieces = self.pieces_of(name, len(ranks))
        cuts = [
            Cut(self.cutter, rule, part, lead + source.shape, pieces)
            for rule, part, source in zip(rules, parts, sources, strict=True)
        ]
        if lead and len(cuts) > 1 and cuts[0].has_segments:
            raise ValueError(
                f"the target {name!r} holds {parts}, which no rule cuts; expected a rule for each"
            )
        if len(cuts) == 1 and self.cutter.pads(rules[0]):
            cuts = [self.padded(name, rules[0], lead + sources[0].shape, ranks, held)]
        wanted = [[cut.piece(at) for cut in cuts] for at in range(len(ranks))]
        axis = _fused_axis(name, parts, wanted, held, ranks, cuts[0].axis or 0)
        routes, starts = [], (0,) * len(ranks) if len(cuts) > 1 else ()
        for at, (cut, source) in enumerate(zip(cuts, sources, strict=True)):
            target = cut.spread(form.dtype, ranks, axis, starts)
            target = target.entry(0) if lead else target
            own = routes_between(source, target)
            if cut.axis is not None and target.shape != source.shape:
                own += zeros_past(target, cut.axis - len(lead), source.shape[cut.axis - len(lead)])
            routes += [(at, route) for route in own]
            starts = tuple(start + wanted[rank][at][axis] for rank, start in enumerate(starts))
        return routes

    def padded(
        self, name: str, rule: int, shape: Numbers, ranks: Numbers, held: list[Numbers]
    ) -> Cut:
        """The cut of a plain target whose rule pads."""
        pieces, axis = self.pieces_of(name, len(ranks)), self.cutter.axis(rule) or 0
        cut = Cut(self.cutter, rule, name, shape, pieces)  # Raises unless it has that axis.
        check_words(name, shape[axis], self.model.setting("vocab_size"))
        each, rest = divmod(pieces, stages_of(self.targets, ranks))
        lengths = [piece[axis] for piece in held[:each] if len(piece) == len(shape)]
        if not rest and sum(lengths) >= shape[axis]:
            cut, pieces = Cut(self.cutter, rule, name, shape, each), each
        pad(name, cut, held[:pieces], self.cutter.multiple(rule))
        return cut


def _fused_axis(
    name: str,
    parts: list[str],
    wanted: list[list[Numbers]],
    held: list[Numbers],
    ranks: Numbers,
    first: int,
) -> int:
    """The axis along which each rank's `wanted` pieces join to the shape that it holds."""
    axis = None
    for rank, shapes, shape in zip(ranks, wanted, held, strict=True):
        own = first if shapes == [shape] else joining_axis(shapes, shape, axis or first)
        if own is None or axis not in (None, own):
            raise ValueError(
                f"the target {name!r} has the shape {list(shape)} on rank {rank}; expected "
                + _expected(parts, shapes, "which the rules give this rank of")
            )
        axis = own
    return axis or 0


def _expected(parts: list[str], shapes: list[Numbers], what: str) -> str:
    each = (f"{list(shape)}, {what} {part!r}" for part, shape in zip(parts, shapes, strict=True))
    return ", and then ".join(each)
