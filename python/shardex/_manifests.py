"""What a job holds of a model: the names, dtypes and layouts of its tensors, as plain data."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from typing import Any, NamedTuple, TypeAlias

Numbers: TypeAlias = tuple[int, ...]


class Form(NamedTuple):
    """A tensor's dtype, shape and layout, which many tensors of a model share.

    Plain arrays have no layout. For them, `pieces` has the shape of the array on each of `ranks`.
    """

    dtype: str
    shape: Numbers
    dims: Numbers
    ranks: Numbers
    placements: str
    pieces: tuple[Numbers, ...] = ()


class Manifest(NamedTuple):
    """All sources or all targets of a job. A tensor's number is its position in `names`."""

    names: list[str]
    form_numbers: list[int]
    forms: list[Form]
    ties: list[tuple[int, int]]
    """Tied tensors, as pairs of numbers: the later one, and the first that has the same memory."""


def encoded(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def frozen(value: Any) -> Any:
    """Turns the lists that JSON gives back into tuples."""
    if not isinstance(value, list):
        return value
    return tuple(map(frozen, value)) if value and isinstance(value[0], list) else tuple(value)


def decoded_manifest(fields: Any, ranks: int) -> Manifest:
    """The manifest that another job of `ranks` ranks has sent. Raises unless it is well formed."""
    names, form_numbers, forms, ties = fields
    manifest = Manifest(names, form_numbers, [Form(*map(frozen, form)) for form in forms], [])
    manifest.ties.extend((later, first) for later, first in ties)

    def all_below(limit: int, numbers_: Any) -> bool:
        return all(type(number) is int and 0 <= number < limit for number in numbers_)

    is_valid = (
        isinstance(names, list)
        and len(names) == len(form_numbers)
        and all(isinstance(name, str) for name in names)
        and all_below(len(forms), form_numbers)
        and all(all_below(len(names), tie) for tie in manifest.ties)
    )
    for form in manifest.forms:
        is_valid &= isinstance(form.dtype, str) and isinstance(form.placements, str)
        is_valid &= all(isinstance(field, tuple) for field in (*form[1:4], form.pieces))
        is_valid &= bool(form.ranks) and all_below(ranks, form.ranks)
        is_valid &= len(form.pieces) in (0, len(form.ranks)) and all_below(ranks + 1, form.dims)
        for shape in (form.shape, *form.pieces):
            is_valid &= isinstance(shape, tuple) and len(shape) <= 64 and all_below(2**59, shape)
    if not is_valid:
        raise ValueError("got a manifest that is not well formed")
    return manifest


def _joined(kind: str, name: str, held: list[tuple[list[int], Form]]) -> Form:
    """The job's form for a name. `held` pairs some ranks with the form that those gave."""
    first_ranks, first = held[0]
    alike = {"shape": first.shape} if not first.dims else {"ranks": first.ranks}
    for ranks, form in held:
        if form._replace(**alike) != first:  # type: ignore[arg-type]
            raise ValueError(
                f"the {kind} {name!r} is {_text_of(first)} on rank {first_ranks[0]}, and "
                f"{_text_of(form)} on rank {ranks[0]}; expected pieces of one tensor"
            )
    by_rank = dict(sorted((rank, form) for ranks, form in held for rank in ranks))
    if not first.dims:
        pieces = tuple(form.shape for form in by_rank.values())
        return Form(first.dtype, (), (), tuple(by_rank), "", pieces)
    meshes = sorted({form.ranks for _, form in held})
    for mesh in meshes:
        for rank in mesh:
            if rank not in by_rank or by_rank[rank].ranks != mesh:
                raise ValueError(
                    f"the {kind} {name!r} lies on the ranks {list(mesh)}, but rank {rank} gave no "
                    "such tensor; expected it from every rank of its mesh"
                )
    if len(meshes) == 1:
        return first
    # Several groups of ranks each have a copy, as with DTensors on mesh["tp"].
    return first._replace(
        dims=(len(meshes), *first.dims), ranks=sum(meshes, ()), placements="R," + first.placements
    )


def _text_of(form: Form) -> str:
    layout = f"{form.placements} on {'x'.join(map(str, form.dims))}" if form.dims else "plain"
    return f"{form.dtype}{list(form.shape)} ({layout})"


def merged(kind: str, listings: list[tuple[list[int], Any]], tables: list[Any]) -> Manifest:
    """The manifest of a job, from what each rank holds.

    A listing is some ranks, their names, and for each name a position in `tables[rank]`, which is
    that rank's list of forms.
    """
    keys: dict[str, tuple[tuple[int, int], ...]] = {}
    for listing, (_, (names, numbers_)) in enumerate(listings):
        for name, number in zip(names, numbers_, strict=True):
            keys[name] = (*keys.get(name, ()), (listing, number))
    manifest = Manifest(sorted(keys), [], [], [])
    by_key: dict[object, int] = {}
    by_form: dict[Form, int] = {}
    for name in manifest.names:
        if (key := keys[name]) not in by_key:
            held = defaultdict(list)
            for listing, number in key:
                for rank in listings[listing][0]:
                    held[tables[rank][number]].append(rank)
            form = _joined(kind, name, [(ranks, form) for form, ranks in held.items()])
            by_key[key] = by_form.setdefault(form, len(by_form))
        manifest.form_numbers.append(by_key[key])
    manifest.forms.extend(by_form)
    return manifest
