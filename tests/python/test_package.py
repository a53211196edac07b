"""What editors and type checkers see is what is there."""

import ast
from pathlib import Path

import shardex as sx
from shardex import _core


def own(names):
    return {name for name in names if not name.startswith("__")}


def declared(body):
    nodes = [getattr(node, "target", node) for node in body]
    return own(getattr(node, "name", getattr(node, "id", "__")) for node in nodes)


def test_the_stub_names_what_the_extension_has():
    stub = ast.parse(Path(sx.__file__).with_name("_core.pyi").read_text())
    assert {name for name in declared(stub.body) if name[0] != "_"} == own(vars(_core))
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert declared(node.body) == own(vars(getattr(_core, node.name)))


def test_every_public_name_is_documented():
    assert [name for name in sx.__all__ if not getattr(sx, name).__doc__] == []
