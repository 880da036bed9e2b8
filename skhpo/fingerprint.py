"""A digest of all that an object's behaviour can depend on: its data, its code, its globals.

Equal digests mean equal behaviour, in this process or another. What cannot be read raises
`Opaque`, so that the caller takes the slow, sure path.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from skhpo.pickling import lookup

Reader = Callable[[Any], Sequence[Any]]

readers: dict[type, Reader] = {}
"""For a class and its subclasses, the parts that stand for an instance."""

_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
_CLASS_PLUMBING = {"__dict__", "__weakref__", "__doc__", "__module__", "_abc_impl"} | {
    "__firstlineno__",
    "__slotnames__",
    "__annotations__",
    "__dataclass_fields__",
    "__dataclass_params__",
}
_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class Opaque(Exception):
    """An object whose state cannot be read."""


def fingerprint(root: Any, special: dict[type, Reader] | None = None) -> str:
    """Digest `root`. `special` adds to `readers` for this call."""
    digest = hashlib.blake2b(digest_size=16)
    for _, token in walk(root, special):
        if isinstance(token, np.ndarray):
            digest.update(np.ascontiguousarray(token).reshape(-1).view(np.uint8).data)
        else:
            digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
    return digest.hexdigest()


def walk(
    root: Any, special: dict[type, Reader] | None = None, skip_opaque: bool = False
) -> Iterator[tuple[Any, str | np.ndarray]]:
    """Yield each object that `root` reaches, with what it adds to the digest."""
    table = readers | (special or {})
    seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being reused
    stack = [root]
    while stack:
        obj = stack.pop()
        if type(obj) in _ATOMS:
            yield obj, repr(obj)
        elif type(obj) is np.ndarray and not obj.dtype.hasobject:
            yield obj, f"array {obj.dtype} {obj.shape}"
            yield obj, obj
        elif id(obj) in seen:
            yield obj, f"again {seen[id(obj)][0]}"
        else:
            # Whether two equal tuples are one object is an accident of the interpreter.
            if type(obj) not in (tuple, frozenset):
                seen[id(obj)] = len(seen), obj
            try:
                parts = _parts(obj, table)
            except Opaque:
                if not skip_opaque:
                    raise
                parts = ()
            yield obj, f"{type(obj).__qualname__} of {len(parts)}"
            stack.extend(reversed(parts))


@functools.cache
def is_library(module_name: str | None) -> bool:
    """Say whether a module is installed, so that its version stands for its code."""
    if module_name is None or module_name == "__main__":
        return False
    top = module_name.partition(".")[0]
    if top == "skhpo" or top in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(module_name) or sys.modules.get(top), "__file__", None)
    return file is not None and any(map(Path(file).is_relative_to, _LIBRARY_FOLDERS))


def _parts(obj: Any, table: dict[type, Reader]) -> Sequence[Any]:
    if type(obj) in (list, tuple):
        return obj  # type: ignore[no-any-return]
    if type(obj) is dict:
        return [part for item in obj.items() for part in item]
    if (reader := lookup(table, obj)) is not None:
        return reader(obj)
    try:
        reduced = obj.__reduce_ex__(4)
    except Exception as error:
        raise Opaque(f"a {type(obj).__name__} cannot be read ({error})") from error
    if isinstance(reduced, str):
        return getattr(obj, "__module__", None), reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _function(function: FunctionType) -> Sequence[Any]:
    cells = [_cell(cell) for cell in function.__closure__ or ()]
    # `wraps` changes a function's module, but not its globals.
    if is_library(function.__globals__.get("__name__")):
        place = function.__module__, function.__qualname__, function.__code__.co_name
        return *place, function.__defaults__ if "<" in function.__qualname__ else None, cells
    names, attributes = _names(function.__code__)
    scope = function.__globals__
    used = {name: _as_used(scope[name], attributes) for name in names if name in scope}
    imported = [_as_used(sys.modules[name], attributes) for name in names if name in sys.modules]
    cells = [_as_used(content, attributes) for content in cells]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, cells, used, imported, dict(vars(function))


def _cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _as_used(value: Any, attributes: list[str], within: tuple[ModuleType, ...] = ()) -> Any:
    """Of the user's own module, keep the attributes that the code can name."""
    if not isinstance(value, ModuleType) or is_library(value.__name__) or value in within:
        return value
    held = vars(value)
    return {n: _as_used(held[n], attributes, (*within, value)) for n in attributes if n in held}


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[list[str], list[str]]:
    """List the globals and imports that `code` reads, and every name that it mentions."""
    reads = ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME")
    names = {step.argval for step in dis.get_instructions(code) if step.opname in reads}
    attributes = set(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names.update(_names(inner)[0])
            attributes.update(_names(inner)[1])
    return sorted(names), sorted(attributes)


def _code(code: CodeType) -> Sequence[Any]:
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, code.co_exceptiontable, code.co_consts, names, arguments


def _class(cls: type) -> Sequence[Any]:
    if is_library(cls.__module__):
        return cls.__module__, cls.__qualname__
    members = {k: v for k, v in sorted(vars(cls).items()) if k not in _CLASS_PLUMBING}
    return cls.__qualname__, cls.__bases__, members


def _unordered(items: set[Any] | frozenset[Any]) -> Sequence[Any]:
    return sorted(items, key=lambda item: repr(item) if type(item) in _ATOMS else fingerprint(item))


readers.update(
    {
        FunctionType: _function,
        CodeType: _code,
        type: _class,
        set: _unordered,
        frozenset: _unordered,
        ModuleType: lambda module: [module.__name__],
        MethodType: lambda method: [method.__func__, method.__self__],
        staticmethod: lambda method: [method.__func__],
        classmethod: lambda method: [method.__func__],
        property: lambda accessor: [accessor.fget, accessor.fset],
        functools.cached_property: lambda accessor: [accessor.func],
        type(functools.cache(len)): lambda cached: [cached.__wrapped__],
    }
)
