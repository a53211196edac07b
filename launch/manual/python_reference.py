"""The pages of the Python reference: one for each module that public names come from.

They only list the names. mkdocstrings fills in the signatures and docstrings.
"""

import ast
from collections import defaultdict
from pathlib import Path

import griffe

FOLDER = "reference/python/"
INTRODUCTION = """\
# Python reference

Every public name of `import shardex as sx`, with the text that `help()` gives. Modules and names
that start with `_` are private. [The rules of the API](../../docs/python-api.md) say what
parameters take and which calls are local. [Concepts](../../docs/concepts.md) defines the terms,
and [the Python guide](../../docs/python.md) shows the names at work.

| Page | Names |
|---|---|
"""


def _entry(path: str) -> str:
    return f"::: {path}\n"


def _introduction(docstring: str) -> str:
    """Fences an example that stands alone below the summary, since ruff unindents it."""
    summary, _, rest = docstring.partition("\n\n")
    try:
        return f"{summary}\n\n```python\n{rest}\n```\n" if ast.parse(rest).body else summary
    except SyntaxError:
        return docstring


def pages(root: Path) -> dict[str, str]:
    """The Markdown of each page, by its path."""
    package = griffe.load("shardex", search_paths=[root / "python"], allow_inspection=False)
    assert isinstance(package, griffe.Module)
    paths: dict[str, list[str]] = defaultdict(list)
    for module in [package, *(m for name, m in package.modules.items() if name[0] != "_")]:
        members = [module[str(name)] for name in module.exports or []]
        for member in sorted(members, key=lambda member: member.lineno or 0):
            home = member.module if module is package else module
            paths[home.path.split(".")[1]].append(f"{module.path}.{member.name}")

    index, texts = INTRODUCTION, {}
    for name in sorted(paths):
        module, page = package[name], f"{name.lstrip('_')}.md"
        title = name[1:].replace("_", " ").capitalize() if name[0] == "_" else module.path
        links = ", ".join(f"[`{path.rpartition('.')[2]}`][{path}]" for path in paths[name])
        index += f"| [{title}]({page}) | {links} |\n"
        parts = [f"# Python: {title}", _introduction(module.docstring.value)]
        parts += map(_entry, paths[name])
        # Signatures name these aliases, such as MeshLike.
        aliases = [a for a in module.members.values() if not a.is_alias and a.name.endswith("Like")]
        if name == "_sync":
            aliases += [
                package["_models"][alias] for alias in ("Rules", "Config", "Fuse", "Rename")
            ]
        texts[FOLDER + page] = "\n\n".join(parts + [_entry(alias.path) for alias in aliases])
    return {f"{FOLDER}index.md": index} | texts
