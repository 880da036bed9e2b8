"""Read from a function's bytecode what it can reach outside itself."""

from __future__ import annotations

import dis
import functools
from types import CodeType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Import(NamedTuple):
    """The arguments of one import statement, as `__import__` takes them."""

    name: str
    fromlist: tuple[str, ...]
    level: int


class Mentions(NamedTuple):
    globals: tuple[str, ...]
    imports: tuple[Import, ...]
    names: tuple[str, ...]
    """Every global, attribute and imported name."""
    whole: frozenset[str]
    """The names whose value is used otherwise than to look up one attribute."""


@functools.lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """List what `code`, and the code nested in it, names."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    reads, names = set(), set(code.co_names)
    whole: set[str] = set()
    imports, aliases = [], []
    for place, step in enumerate(steps[:-1]):
        following = steps[place + 1]
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            reads.add(step.argval)
        if step.opname == "IMPORT_NAME":
            level, fromlist = (earlier.argval for earlier in steps[place - 2 : place])
            imports.append(Import(step.argval, fromlist or (), level))
        if step.opname.startswith("IMPORT_") and following.opname.startswith("STORE_"):
            aliases.append((step.argval.partition(".")[0], _loaded(following)[0]))
        if "LOAD_" in step.opname and step.opname not in ("LOAD_CONST", "LOAD_CLOSURE"):
            loaded = _loaded(step)
            whole.update(loaded[:-1] if following.opname in _ATTRIBUTE_LOADS else loaded)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found = mentions(inner)
            reads.update(found.globals)
            imports.extend(found.imports)
            names.update(found.names)
            whole.update(found.whole)
    whole.update([name for name, alias in aliases if alias in whole])
    return Mentions(tuple(sorted(reads)), tuple(imports), tuple(sorted(names)), frozenset(whole))


def _loaded(step: dis.Instruction) -> tuple[str, ...]:
    """Give an instruction's names. From Python 3.13, some have two."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)
