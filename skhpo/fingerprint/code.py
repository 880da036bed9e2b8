"""What functions, classes and modules depend on: their code, and all that it can name."""

from __future__ import annotations

import builtins
import functools
import gc
import hashlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from skhpo.fingerprint.libraries import is_library, library_of
from skhpo.fingerprint.mentions import Import, Mentions, mentions

CachedFunction = type(functools.cache(len))

_HEAP_TYPE = 1 << 9
_PLUMBING = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "_abc_impl", "__firstlineno__"),
    *("__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"),
    "__warningregistry__",
}
_RUNS_UNSEEN_CODE = {"eval", "exec", "globals", "input", "__import__"}


class ModuleView(NamedTuple):
    """The attributes of one of the user's modules that some code can name."""

    name: str
    members: dict[str, Any]


class Unreadable(NamedTuple):
    """Stands for one part that cannot be read, so that the other parts still are."""

    reason: str


def origin(module_name: str | None) -> Any:
    """Give what stands for compiled code: its library, or else the file that holds it."""
    if (library := library_of(module_name)) is not None:
        return library, module_name
    file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    return _binary_digest(file) if file.endswith(tuple(EXTENSION_SUFFIXES)) else None


@functools.cache
def _binary_digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _function(function: FunctionType) -> Sequence[Any]:
    code, scope = function.__code__, function.__globals__
    cells = dict(zip(code.co_freevars, map(_cell, function.__closure__ or ()), strict=True))
    defaults = function.__defaults__, function.__kwdefaults__
    # `wraps` changes a function's module, but not its globals.
    if (library := library_of(scope.get("__name__"))) is not None:
        place = library, scope["__name__"], function.__qualname__, code.co_qualname
        if "<" not in code.co_qualname:
            return *place, cells
        # Lambdas share one name, and a nested function's defaults are a closure in all but name.
        return *place, cells, code.co_firstlineno, defaults
    used = mentions(code)
    reached = {name: scope[name] for name in used.globals if name in scope}
    imported = {}
    for statement in used.imports:
        name = statement.name if statement.fromlist else statement.name.partition(".")[0]
        imported["." * statement.level + name] = _import(statement, scope)
    groups = reached, cells, imported
    unseen = [name for name in used.globals if name in _RUNS_UNSEEN_CODE and name not in scope]
    added = {name: vars(builtins).get(name) for name in used.globals if name not in scope}
    return [
        code,
        defaults,
        *({name: _as_used(name, value, used) for name, value in g.items()} for g in groups),
        {name: value for name, value in added.items() if _is_own_code(value)},
        dict(vars(function)),
        *(Unreadable(f"{code.co_qualname} uses {name}") for name in unseen[:1]),
    ]


def _cached(cached: Any) -> Sequence[Any]:
    """Add what the user's function has cached: it may come from a file that has changed since."""
    if is_library(cached.__module__) or not cached.cache_info().currsize:
        return [cached.__wrapped__]
    # A bounded cache refers to its results directly, and through a dict of links.
    return [
        held
        for held in gc.get_referents(cached)
        if type(held) is not dict or "_lru_list_elem" not in repr(set(map(type, held.values())))
    ]


def _cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _import(statement: Import, scope: dict[str, Any]) -> ModuleType | None:
    """Run an import that the code has yet to run: what it names may not be loaded."""
    try:
        return __import__(statement.name, scope, None, statement.fromlist, statement.level)
    except ImportError:
        return None


def _as_used(name: str, value: Any, used: Mentions, within: tuple[ModuleType, ...] = ()) -> Any:
    """Of the user's own module, keep the attributes that the code can name."""
    if not isinstance(value, ModuleType) or name in used.whole:
        return value
    held = vars(value)
    if value in within:
        return value.__name__
    if is_library(value.__name__):
        # The user may have set an attribute of a library to code of their own.
        return value, {n: held[n] for n in used.names if _is_own_code(held.get(n))}
    names = (n for n in (*used.names, "__getattr__") if n in held)
    members = {n: _as_used(n, held[n], used, (*within, value)) for n in names}
    return ModuleView(value.__name__, members)


def _is_own_code(value: Any) -> bool:
    if type(value) is not FunctionType:
        return False
    # Code that a library generates, as for a named tuple, has no module of its own.
    module = value.__globals__.get("__name__")
    return module in sys.modules and not is_library(module)


def _module(module: ModuleType) -> Sequence[Any]:
    if is_library(module.__name__):
        return [origin(module.__name__)]
    return [origin(module.__name__), _members(module)]


def _code(code: CodeType) -> Sequence[Any]:
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, code.co_exceptiontable, code.co_consts, names, arguments


def _class(cls: type) -> Sequence[Any]:
    name = origin(cls.__module__), cls.__qualname__
    if not cls.__flags__ & _HEAP_TYPE:
        return name
    if is_library(cls.__module__) and _is_importable(cls):
        return *name, _patches(cls)
    if isinstance(name[0], str):  # compiled, so its file stands for its members
        return name
    return *name, type(cls), cls.__bases__, _members(cls)


def _patches(cls: type) -> list[FunctionType]:
    """Find the methods of a library's class that the user has replaced."""
    methods = [m for base in cls.__mro__ for m in vars(base).values() if type(m) is FunctionType]
    # Asked once for each module, as this runs for every layer class in every Keras fit.
    homes = {id(method.__globals__): method for method in methods}
    own = {home for home, method in homes.items() if _is_own_code(method)}
    return [method for method in methods if id(method.__globals__) in own] if own else []


def _is_importable(cls: type) -> bool:
    """Tell a library's own class from one that it made of the user's methods."""
    found: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls or not any(type(member) is FunctionType for member in vars(cls).values())


def _members(owner: type | ModuleType) -> dict[str, Any]:
    return {name: member for name, member in sorted(vars(owner).items()) if name not in _PLUMBING}


CODE_READERS: dict[type, Callable[[Any], Sequence[Any]]] = {
    FunctionType: _function,
    CodeType: _code,
    type: _class,
    ModuleType: _module,
    GetSetDescriptorType: lambda accessor: [accessor.__name__],
    ModuleView: lambda view: view,
    MethodType: lambda method: [method.__func__, method.__self__],
    staticmethod: lambda method: [method.__func__],
    classmethod: lambda method: [method.__func__],
    property: lambda accessor: [accessor.fget, accessor.fset],
    functools.cached_property: lambda accessor: [accessor.func],
    CachedFunction: _cached,
    np.vectorize: lambda loop: [loop.pyfunc, loop.otypes, loop.excluded, loop.signature],
}
