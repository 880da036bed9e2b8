"""A digest of all that an object's behaviour can depend on: its data, its code, its globals.

Equal digests mean equal behaviour, in this process or another. What cannot be read raises
`Opaque`, so that the caller takes the slow, sure path. The files that code opens are not read
here; `skhpo.history.inputs` follows those.
"""

from __future__ import annotations

import builtins
import copyreg
import functools
import gc
import hashlib
import io
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import (
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple, NoReturn

import numpy as np

from skhpo.fingerprint.contents import DATA_READERS
from skhpo.fingerprint.libraries import Library, is_library, library_of
from skhpo.fingerprint.mentions import Import, Mentions, mentions
from skhpo.pickling import SelfPickling

Reader = Callable[[Any], Sequence[Any]]
Token = str | np.ndarray
CachedFunction = type(functools.cache(len))

readers: dict[type, Reader] = {}
"""For a class and its subclasses, the parts that stand for an instance."""

MAX_OBJECTS = 20_000_000
_LONG_LIST = 256
_CHUNK_BYTES = 2**24
_HEAP_TYPE = 1 << 9
_PICKLE_HEADERS = {bytes([0x80, protocol]) for protocol in range(2, 6)}
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
_PLUMBING = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "_abc_impl", "__firstlineno__"),
    *("__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"),
    "__warningregistry__",
}
_RUNS_UNSEEN_CODE = {"eval", "exec", "globals", "input", "__import__"}
# Modules that reach outside the process, each with the attributes that do; None stands for all.
_OUTSIDE: dict[str, tuple[str, ...] | None] = {
    **dict.fromkeys(["subprocess", "socket", "requests", "httpx", "sqlite3", "sqlalchemy"]),
    "urllib": ("urlopen", "urlretrieve"),
    "os": ("system", "popen"),
    "sys": ("argv", "modules", "stdin", "_getframe"),
    "importlib": ("import_module", "spec_from_file_location"),
    "runpy": None,
    "datetime": ("now", "today", "utcnow"),
    "pandas": ("now", "today", "read_sql", "read_sql_query", "read_sql_table"),
}


class Opaque(Exception):
    """An object whose state cannot be read."""


class ModuleView(NamedTuple):
    """The attributes of one of the user's modules that some code can name."""

    name: str
    members: dict[str, Any]


class _Unreadable(NamedTuple):
    """Stands for one part that cannot be read, so that the other parts still are."""

    reason: str


def fingerprint(root: Any, special: dict[type, Reader] | None = None) -> str:
    """Digest `root`. `special` adds to `readers` for this call."""
    return digest_tokens(token for _, token in walk(root, special))


def digest_tokens(tokens: Iterator[Token]) -> str:
    """Digest what `walk` yields."""
    digest = hashlib.sha256()
    for token in tokens:
        if isinstance(token, str):
            digest.update(f"{len(token)}:{token}".encode(errors="backslashreplace"))
        elif token.nbytes:
            # In chunks, so that an array in column order is never copied whole.
            rows = np.atleast_1d(token)
            step = max(1, _CHUNK_BYTES * len(rows) // rows.nbytes)
            for start in range(0, len(rows), step):
                chunk = np.ascontiguousarray(rows[start : start + step])
                digest.update(chunk.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


def walk(
    root: Any, special: dict[type, Reader] | None = None, skip_opaque: bool = False
) -> Iterator[tuple[Any, Token]]:
    """Yield each object that `root` reaches, with what it adds to the digest.

    A long list of numbers or strings is yielded whole. With `skip_opaque`, what cannot be read
    is followed by its `Opaque` error, which is yielded and not raised.
    """
    table = readers | (special or {})
    chosen: dict[type, Reader] = {}
    seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being reused
    stack = [root]
    while stack:
        obj = stack.pop()
        kind = type(obj)
        if kind in _ATOMS:
            yield obj, hex(obj) if kind is int else repr(obj)
        elif kind is np.ndarray and not (obj.dtype.hasobject or obj.dtype.names):
            yield obj, f"array {obj.dtype.str} {obj.shape}"
            yield obj, obj
        elif kind is Library:
            yield obj, f"library {obj.name} {obj.version}"
        elif id(obj) in seen:
            yield obj, f"again {seen[id(obj)][0]}"
        elif kind is list and len(obj) > _LONG_LIST and _ATOMS.issuperset(map(type, obj)):
            yield obj, repr(obj)
        else:
            # Whether two equal tuples are one object is an accident of the interpreter.
            if kind not in (tuple, frozenset):
                seen[id(obj)] = len(seen), obj
            if len(seen) > MAX_OBJECTS:
                raise Opaque(f"it reaches more than {MAX_OBJECTS:,} objects")
            if kind not in chosen:
                chosen[kind] = _choose_reader(kind, table)
            try:
                parts = _read(chosen[kind], obj)
            except Opaque as error:
                if not skip_opaque:
                    raise
                yield obj, kind.__qualname__
                yield error, "unreadable"
            else:
                yield obj, f"{kind.__qualname__} of {len(parts)}"
                stack.extend(reversed(parts))


def _choose_reader(kind: type, table: dict[type, Reader]) -> Reader:
    if kind in (list, tuple):
        return lambda items: items
    if kind is dict:
        return lambda mapping: [part for item in mapping.items() for part in item]
    is_own = not is_library(kind.__module__)
    for cls in kind.__mro__:
        if cls in table:
            return table[cls]
        if read := DATA_READERS.get((str(cls.__module__).partition(".")[0], cls.__name__)):
            return functools.partial(_data, read) if is_own else read
    return _own_object if is_own else _reduced


def _read(reader: Reader, obj: Any) -> Sequence[Any]:
    try:
        return reader(obj)
    except Opaque:
        raise
    except Exception as error:
        raise Opaque(f"a {type(obj).__name__} cannot be read ({error})") from error


def _data(read: Reader, obj: Any) -> Sequence[Any]:
    """Read the user's subclass of an array or a table."""
    extras = {name: getattr(obj, name, None) for name in getattr(obj, "_metadata", ())}
    return [type(obj), extras, *read(obj)]


def _reduced(obj: Any) -> Sequence[Any]:
    registered = copyreg.dispatch_table.get(type(obj))
    reduced = registered(obj) if registered else obj.__reduce_ex__(4)
    if not isinstance(reduced, str):
        # A pickle inside a pickle names the user's functions, and hides their code.
        if any(type(part) is bytes and part[:2] in _PICKLE_HEADERS for part in reduced[1]):
            return _attributes(obj) if hasattr(obj, "__dict__") else reduced
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]
    # Pickle would store only a name, which stands for the code in a library alone.
    if reduced.endswith("(vectorized)"):
        raise Opaque("a function made by numpy.frompyfunc cannot be read")
    module = getattr(obj, "__module__", None) or type(obj).__module__
    return [reduced, _origin(module), getattr(obj, "__wrapped__", None)]


def _attributes(obj: Any) -> Sequence[Any]:
    return [type(obj), dict(vars(obj))]


def _own_object(obj: Any) -> Sequence[Any]:
    """Add the attributes, since the user's `__getstate__` may leave out some that matter."""
    return [type(obj), *_reduced(obj), dict(getattr(obj, "__dict__", {}))]


def _origin(module_name: str | None) -> Any:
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
    outside = [_reaches_outside(value, used) for group in groups for value in group.values()]
    outside += [name for name in used.globals if name in _RUNS_UNSEEN_CODE and name not in scope]
    warnings = [_Unreadable(f"{code.co_qualname} uses {name}") for name in outside if name]
    added = {name: vars(builtins).get(name) for name in used.globals if name not in scope}
    return [
        code,
        defaults,
        *({name: _as_used(name, value, used) for name, value in g.items()} for g in groups),
        {name: value for name, value in added.items() if _is_own_code(value)},
        dict(vars(function)),
        *warnings[:1],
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


def _reaches_outside(value: Any, used: Mentions) -> str | None:
    """Name the way, if any, in which code uses `value` to read what no digest can hold."""
    if isinstance(value, ModuleType):
        module, name = value.__name__, None
    elif isinstance(value, type | FunctionType | type(len)):
        module, name = str(value.__module__).replace("posix", "os"), value.__name__
    else:
        return None
    top = module.partition(".")[0].lstrip("_")
    if top not in _OUTSIDE or not is_library(module):
        return None
    if (attributes := _OUTSIDE[top]) is None:
        return top
    is_holder = isinstance(value, ModuleType | type)
    found = (a for a in attributes if a == name or (is_holder and a in used.names))
    return next((f"{top}.{attribute}" for attribute in found), None)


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
        return [_origin(module.__name__)]
    return [_origin(module.__name__), _members(module)]


def _code(code: CodeType) -> Sequence[Any]:
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars
    return code.co_code, code.co_exceptiontable, code.co_consts, names, arguments


def _class(cls: type) -> Sequence[Any]:
    name = _origin(cls.__module__), cls.__qualname__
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


def _unordered(items: set[Any] | frozenset[Any]) -> Sequence[Any]:
    ordered = sorted(items, key=lambda item: repr(item) if type(item) in _ATOMS else _rank(item))
    return [type(items), ordered]


def _rank(item: Any) -> str:
    """Order a set's members by what they reach, short of further sets, which may lead back."""
    shallow: dict[type, Reader] = dict.fromkeys([set, frozenset], lambda inner: [len(inner)])
    return digest_tokens(token for _, token in walk(item, shallow, skip_opaque=True))


def _stream(stream: io.IOBase) -> Sequence[Any]:
    if isinstance(stream, io.StringIO | io.BytesIO):
        return [stream.getvalue(), stream.tell()]
    if not stream.closed and stream.readable():
        raise Opaque(f"the open file {getattr(stream, 'name', '')} cannot be read")
    return []


def _refuse(part: _Unreadable) -> NoReturn:
    raise Opaque(part.reason)


readers.update(
    {
        _Unreadable: _refuse,
        SelfPickling: _attributes,
        FunctionType: _function,
        CodeType: _code,
        type: _class,
        set: _unordered,
        frozenset: _unordered,
        ModuleType: _module,
        GetSetDescriptorType: lambda accessor: [accessor.__name__],
        ModuleView: lambda view: view,
        MappingProxyType: lambda view: [dict(view)],
        MethodType: lambda method: [method.__func__, method.__self__],
        staticmethod: lambda method: [method.__func__],
        classmethod: lambda method: [method.__func__],
        property: lambda accessor: [accessor.fget, accessor.fset],
        functools.cached_property: lambda accessor: [accessor.func],
        CachedFunction: _cached,
        np.vectorize: lambda loop: [loop.pyfunc, loop.otypes, loop.excluded, loop.signature],
        weakref.ref: lambda reference: [reference()],
        type(threading.Lock()): lambda _: [],
        type(threading.RLock()): lambda _: [],
        io.IOBase.__base__: _stream,  # type: ignore[dict-item]
    }
)
