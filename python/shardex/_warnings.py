"""NumPy's warnings about casts, raised as NumPy raises them."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable

import numpy as np

_ERROR_STATES = {"invalid": "invalid", "overflow": "over"}


def _level_of_user() -> int:
    """The `stacklevel` that names the first caller outside this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    return level


def warn(texts: Iterable[str]) -> None:
    """Takes the library's texts, whose first word tells their kind. `np.errstate` applies."""
    for text in texts:
        state = _ERROR_STATES.get(text.partition(" ")[0])
        action = dict(np.geterr()).get(state or "")
        if action == "raise":
            raise FloatingPointError(text)
        if action != "ignore":
            category = RuntimeWarning if state else np.exceptions.ComplexWarning
            warnings.warn(text, category, stacklevel=_level_of_user())
