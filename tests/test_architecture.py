"""Imports run one way, and private names stay in one file each. See docs/architecture.md."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "skhpo"
MODULES = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
TOP_DOWN = [
    {"__init__"},
    {"keras", "grid_search", "function_search", "space", "plots"},
    {"_keras"},
    {"_sklearn"},
    {"choose"},
    {"engine"},
    {"warm_start"},
    {"history", "families"},
    {"strategies"},
    {"fingerprint", "stop"},
    {"pickling", "nesting", "domains", "trial"},
]
DEPTH = {part: depth for depth, parts in enumerate(TOP_DOWN) for part in parts}
PRIVATE = {
    r"keras\.src": "_keras/backends/keras_internals.py",
    r"tensorflow\.(python|core)": "_keras/backends/tensorflow_internals.py",
    r"sklearn.*\._": "_sklearn/internals.py",
    r"joblib.*\.(_|externals)": "engine/joblib_internals.py",
    r"optuna.*\._": "strategies/optuna_internals.py",
}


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
        for pattern, home in PRIVATE.items():
            if re.match(pattern, name) and module != home:
                yield f"{name} belongs in {home}"


def file_of(name):
    """Give the module that an imported name is, or is in."""
    parts = name.split(".")[1:]
    stems = ("/".join(parts[:n]) for n in range(len(parts), -1, -1))
    files = (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py".lstrip("/")))
    return next(file for file in files if file in MODULES)


def test_every_module_imports_only_what_is_below_it():
    found = {module: list(faults(module, imports(path))) for module, path in MODULES.items()}
    assert {module: listed for module, listed in found.items() if listed} == {}


def test_no_files_import_each_other_in_a_circle():
    graph = {
        module: {file_of(name) for name in imports(path) if name.startswith("skhpo.")}
        for module, path in MODULES.items()
    }
    assert "engine/job.py" in graph["engine/loop.py"]
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "name", ["skhpo.engine.loop", "keras", "sklearn.base._fit_context", "joblib._parallel_backends"]
)
def test_the_check_notices_a_wrong_import(name):
    assert list(faults("strategies/guided.py", [name]))
