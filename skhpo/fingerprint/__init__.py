"""A digest of all that an object's behaviour can depend on: its data, its code, its globals.

Equal digests mean equal code and data, in this process or another. What cannot be read raises
`Opaque`, so that the caller takes the slow, sure path. What the code takes from outside as it
runs, such as files or the clock, is not covered.
"""

from __future__ import annotations

import copyreg
import functools
import hashlib
import io
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from skhpo.fingerprint.code import CODE_READERS, Unreadable, origin
from skhpo.fingerprint.contents import DATA_READERS
from skhpo.fingerprint.libraries import Library, is_library
from skhpo.pickling import SelfPickling

Reader = Callable[[Any], Sequence[Any]]
Token = str | np.ndarray

readers: dict[type, Reader] = {}
"""For a class and its subclasses, the parts that stand for an instance."""

MAX_OBJECTS = 20_000_000
_LONG_LIST = 256
_CHUNK_BYTES = 2**24
_PICKLE_HEADERS = {bytes([0x80, protocol]) for protocol in range(2, 6)}
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}


class Opaque(Exception):
    """An object whose state cannot be read."""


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
                too_many = Opaque(f"it reaches more than {MAX_OBJECTS:,} objects")
                if not skip_opaque:
                    raise too_many
                yield too_many, "unreadable"
                return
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
        return table.get(dict, lambda mapping: [part for item in mapping.items() for part in item])
    is_own = not is_library(kind.__module__)
    for cls in kind.__mro__:
        if cls in table and cls is not dict:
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
    return [reduced, origin(module), getattr(obj, "__wrapped__", None)]


def _attributes(obj: Any) -> Sequence[Any]:
    return [type(obj), dict(vars(obj))]


def _own_object(obj: Any) -> Sequence[Any]:
    """Add the attributes, since the user's `__getstate__` may leave out some that matter."""
    return [type(obj), *_reduced(obj), dict(getattr(obj, "__dict__", {}))]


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


def _refuse(part: Unreadable) -> NoReturn:
    raise Opaque(part.reason)


readers.update(CODE_READERS)
readers.update(
    {
        Unreadable: _refuse,
        SelfPickling: _attributes,
        set: _unordered,
        frozenset: _unordered,
        MappingProxyType: lambda view: [dict(view)],
        weakref.ref: lambda reference: [reference()],
        type(threading.Lock()): lambda _: [],
        type(threading.RLock()): lambda _: [],
        io.IOBase.__base__: _stream,  # type: ignore[dict-item]
    }
)
