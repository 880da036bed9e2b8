"""Imports run one way. See docs/architecture.md."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "skhpo"
TOP_DOWN = [
    {"__init__"},
    {"keras", "grid_search", "function_search", "plots"},
    {"_keras"},
    {"_sklearn"},
    {"choose"},
    {"engine"},
    {"warm_start"},
    {"history", "families"},
    {"strategies"},
    {"fingerprint", "stop"},
    {"pickling", "space", "trial"},
]
DEPTH = {part: depth for depth, parts in enumerate(TOP_DOWN) for part in parts}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def faults(module, imported):
    part = module.split("/")[0].removesuffix(".py")
    for name in imported:
        top, *rest = name.split(".")
        if top == "skhpo" and rest[0] != part and DEPTH[rest[0]] <= DEPTH[part]:
            yield f"{name} is not below {part}"
        if top in ("tensorflow", "keras", "scikeras") and part != "_keras":
            yield f"{name} belongs in _keras"
        if top == "matplotlib" and part != "plots":
            yield f"{name} belongs in plots"
        if re.match(r"sklearn.*\._", name) and module != "_sklearn/internals.py":
            yield f"{name} belongs in _sklearn/internals.py"


def test_every_module_imports_only_what_is_below_it():
    modules = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = {module: list(faults(module, imports(path))) for module, path in modules.items()}
    assert {module: listed for module, listed in found.items() if listed} == {}


@pytest.mark.parametrize("name", ["skhpo.engine.loop", "keras", "sklearn.base._fit_context"])
def test_the_check_notices_a_wrong_import(name):
    assert list(faults("strategies/guided.py", [name]))
