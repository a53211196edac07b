"""What the caller says of a model: its rules, its settings, and how its names differ."""

from __future__ import annotations

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from shardex import _core
from shardex._errors import call_back
from shardex._files import Path, as_path, as_rules, as_text
from shardex._layouts import as_integer

Rules: TypeAlias = Path | Sequence[Mapping[str, Any]] | None
"""How a model is cut: `"auto"`, the name of shipped rules, a file of rules, or a list of them."""
Config: TypeAlias = Mapping[str, Any] | Path | None
"""The settings that rules name, such as the number of heads, or the path of a config.json."""
Fuse: TypeAlias = Mapping[str, Sequence[str]] | None
"""For each fused weight, its parts in order: `{"gate_up_proj": ["gate_proj", "up_proj"]}`."""
Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None] | None
"""New names for the sources. None leaves one out."""

# The config.json of these leaves tie_word_embeddings out, since it is their default.
_TIED_BY_DEFAULT = ("gpt2", "gemma")


def _for_json(value: Any) -> Any:
    """For JSON: a number of NumPy, a mapping of any kind, or else text, as for a torch.dtype."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.item() if hasattr(value, "item") else str(value)


def _config_text(config: Config) -> bytes:
    if isinstance(config, str | bytes | os.PathLike):
        path = os.fsdecode(as_path(config))
        with open(os.path.join(path, "config.json") if os.path.isdir(path) else path, "rb") as file:
            return file.read(100_000_001)  # The library refuses what is longer.
    config = config.to_dict() if hasattr(config, "to_dict") else config  # type: ignore[union-attr]
    if config is not None and not isinstance(config, Mapping):
        raise TypeError(f"got {type(config).__name__} for the config; expected a mapping or a path")
    return json.dumps(dict(config or {}), default=_for_json).encode()


def _checked_fuse(fuse: Fuse) -> dict[str, list[str]]:
    if fuse is not None and not (
        isinstance(fuse, Mapping)
        and all(isinstance(parts, list | tuple) and parts for parts in fuse.values())
    ):
        raise TypeError(
            f"got {fuse!r:.80} for fuse; expected the parts of each fused name, such as "
            "{'gate_up_proj': ['gate_proj', 'up_proj']}"
        )
    return {
        as_text("a fused name", name): [as_text("a fused part", part) for part in parts]
        for name, parts in (fuse or {}).items()
    }


def _checked_rename(rename: Rename) -> Rename:
    if isinstance(rename, Mapping):
        if all(isinstance(a, str) and a and isinstance(b, str | None) for a, b in rename.items()):
            return dict(rename)
    elif rename is None or callable(rename):
        return rename
    raise TypeError(
        f"got {rename!r:.80} for rename; expected a function, or texts with what replaces them, "
        "such as {'_orig_mod.': ''}"
    )


class Model:
    """The arguments of a sync that describe the model, checked. Everything here is local."""

    def __init__(
        self, rules: Rules, config: Config, fuse: Fuse, rename: Rename, replicas: int
    ) -> None:
        self.has_rules = rules is not None
        self._rules = as_rules([] if rules is None else rules)
        self._config = _config_text(config)
        is_path = isinstance(config, str | bytes | os.PathLike)
        self._config_name = f"'{os.fsdecode(config)}'" if is_path else "the config"  # type: ignore[arg-type]
        self.fuse = _checked_fuse(fuse)
        self._rename = _checked_rename(rename)
        self.replicas = as_integer(replicas, bits=32)
        if self.replicas < 1:
            raise ValueError(f"got {replicas} replicas; expected 1 or more")
        self._fused = _any_of(self.fuse)

    def says_the_same(self, other: Model) -> bool:
        fields = ("_rules", "_config", "fuse", "_rename", "replicas")
        return all(getattr(self, name) == getattr(other, name) for name in fields)

    @contextlib.contextmanager
    def cutter(self) -> Any:
        """The library's `Cutter`. It needs the config as a file, which errors must not name."""
        with tempfile.NamedTemporaryFile(prefix="shardex-config-", suffix=".json") as file:
            file.write(self._config)
            file.flush()
            try:
                yield _core.Cutter(self._rules, os.fsencode(file.name))
            except (ValueError, OSError) as error:
                if file.name not in str(error):
                    raise
                text = str(error).replace(f"'{file.name}'", self._config_name)
                raise ValueError(text.replace(file.name, self._config_name)) from None

    def setting(self, name: str) -> Any:
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            return json.loads(self._config).get(name)
        return None

    @property
    def ties_embeddings(self) -> bool:
        said = self.setting("tie_word_embeddings")
        by_default = str(self.setting("model_type")).startswith(_TIED_BY_DEFAULT)
        return by_default if said is None else said is True

    def renamed(self, name: str) -> str | None:
        """What the targets call a source. None if it is left out."""
        if callable(self._rename):
            new = call_back(self._rename, name)
            return None if new is None else as_text(f"the new name of {name!r}", new)
        for old, new in (self._rename or {}).items():
            if old in name:
                if new is None:
                    return None
                name = name.replace(old, new)
        return name

    def parts_of(self, name: str) -> list[str]:
        """The names of the tensors that a fused one holds, or else its own."""
        if (match := self._fused.search(name)) is None:
            return [name]
        return [name[: match.start()] + part + name[match.end() :] for part in self.fuse[match[0]]]


def _any_of(names: Mapping[str, object]) -> re.Pattern[str]:
    """A pattern that finds any of `names` as whole words of a dotted name."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    return re.compile(rf"(?<![^.])(?:{choices})(?![^.])")
