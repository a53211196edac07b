"""Matching many names with many globs, without trying every pair."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import cache

_WILDCARD = re.compile(r"[*?]|\[!?\]?[^\]]*\]")


def first_matches(
    patterns: Sequence[str], names: Iterable[str]
) -> tuple[dict[str, str], list[str]]:
    """The first pattern that equals or matches each name, and the patterns that match none.

    A name that matches a glob contains each of its literal parts. So a glob is filed under its
    rarest part, and tried only on the names that contain it.
    """
    numbers = {pattern: number for number, pattern in enumerate(patterns)}
    parts = {pattern: _WILDCARD.split(pattern) for pattern in patterns if _WILDCARD.search(pattern)}
    uses = Counter(part for own in parts.values() for part in set(own))
    filed = defaultdict(list)
    for glob, own in parts.items():
        filed[min(own, key=lambda part: (not part, uses[part], -len(part)))].append(glob)
    lengths = {len(part) for part in filed}
    compiled = cache(lambda glob: re.compile(translate(glob)))

    first, used = {}, set()
    for name in names:
        inside = {name[at : at + size] for size in lengths for at in range(len(name) - size + 1)}
        globs = (glob for part in inside if part in filed for glob in filed[part])
        found = [glob for glob in globs if compiled(glob).match(name)]
        if name in numbers:
            found.append(name)
        if found:
            first[name] = min(found, key=numbers.__getitem__)
            used.update(found)
    return first, [pattern for pattern in patterns if pattern not in used]
