"""Pickle and copy what the standard library cannot: notebook code and whole Keras models.

A class with a `Recipe` is rebuilt from its attributes, so it needs no `get_config` and no
registration. Its attributes are written after the object that refers to it, which keeps the
recursion shallow however deep a model is.
"""

from __future__ import annotations

import gc
import io
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, Self, TypeVar

import cloudpickle

T = TypeVar("T")


class Recipe(NamedTuple):
    """How to take the instances of a class apart, and to mend them once all are rebuilt."""

    state: Callable[[Any], dict[str, Any]]
    mend: Callable[[Any, Sequence[Any]], None]
    """Takes one instance, and all that were rebuilt with it."""


recipes: dict[type, Recipe] = {}
reducers: dict[type, Callable[[Any], Any]] = {}
"""Replacements for ``__reduce__``. Like `recipes`, they apply to subclasses too."""

_classes_born_here: weakref.WeakSet[type] = weakref.WeakSet()


class SelfPickling:
    """Makes plain `pickle` and `joblib.dump` store an object through this module."""

    def _needs_full_pickler(self) -> bool:
        return True

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._needs_full_pickler():
            return loads, (dumps(self),)
        return super().__reduce_ex__(protocol)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return deep_copy(self)


def dumps(obj: Any, buffer_callback: Callable[[pickle.PickleBuffer], Any] | None = None) -> bytes:
    return _Pickler(buffer_callback).write(obj)


def loads(stream: bytes, buffers: Iterable[Any] = ()) -> Any:
    return _read(pickle.Unpickler(io.BytesIO(stream), buffers=buffers))


def deep_copy(obj: T) -> T:
    """Copy `obj` in this process. Classes, and functions that hold no part of it, are shared."""
    copier = _Copier(None)
    return _read(_CopyReader(copier.write(obj), copier.shared))


def lookup(table: dict[type, T], obj: Any) -> T | None:
    """Find the entry for the nearest class of `obj`."""
    for cls in type(obj).__mro__:
        if cls in table:
            return table[cls]
    return None


class _Pickler(cloudpickle.Pickler):
    def __init__(self, buffer_callback: Callable[[pickle.PickleBuffer], Any] | None) -> None:
        self._stream = io.BytesIO()
        self._shells: deque[tuple[Any, Recipe]] = deque()
        super().__init__(self._stream, protocol=5, buffer_callback=buffer_callback)

    def write(self, obj: Any) -> bytes:
        self.dump(obj)
        while self._shells:
            shell, recipe = self._shells.popleft()
            self.dump((shell, recipe.state(shell), recipe.mend))
        self.dump(None)
        return self._stream.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        if (reducer := lookup(reducers, obj)) is not None:
            return reducer(obj)
        if (recipe := lookup(recipes, obj)) is not None:
            self._shells.append((obj, recipe))
            return object.__new__, (type(obj),)
        if isinstance(obj, SelfPickling):
            return object.__reduce_ex__(obj, 5)
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and isinstance(reduced, tuple) and len(reduced) == 6:
            _classes_born_here.add(obj)
            return *reduced[:2], (reduced[2], reduced[5]), None, None, _fill_class
        return reduced


def _fill_class(cls: type, contents: tuple[Any, Callable[[type, Any], None]]) -> None:
    """Unlike cloudpickle, never swap the methods of the user's own class for stale copies."""
    state, fill = contents
    if cls not in _classes_born_here:
        fill(cls, state)


class _Copier(_Pickler):
    def __init__(self, buffer_callback: None) -> None:
        self.shared: list[Any] = []
        super().__init__(buffer_callback)

    def reducer_override(self, obj: Any) -> Any:
        is_plain_function = isinstance(obj, FunctionType) and not _holds_parts(obj)
        if obj is not _shared and (is_plain_function or isinstance(obj, type | ModuleType)):
            self.shared.append(obj)
            return _shared, (len(self.shared) - 1,)
        return super().reducer_override(obj)


def _holds_parts(obj: Any, depth: int = 3) -> bool:
    """Say whether a function closes over something that has a recipe, such as a layer."""
    held: Iterable[Any]
    if isinstance(obj, FunctionType):
        held = gc.get_referents(*obj.__closure__ or ())
    elif isinstance(obj, MethodType | list | tuple | dict):
        held = gc.get_referents(obj)
    else:
        return lookup(recipes, obj) is not None
    return depth > 0 and any(_holds_parts(part, depth - 1) for part in held)


def _shared(place: int) -> Any:
    """Stands in the stream for `_CopyReader`'s look-up."""


class _CopyReader(pickle.Unpickler):
    def __init__(self, stream: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(stream))
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _shared.__name__):
            return self._shared.__getitem__
        return super().find_class(module, name)


def _read(unpickler: pickle.Unpickler) -> Any:
    obj = unpickler.load()
    shells = list(iter(unpickler.load, None))
    for shell, state, _ in shells:
        vars(shell).update(state)
    rebuilt = [shell for shell, _, _ in shells]
    for shell, _, mend in shells:
        mend(shell, rebuilt)
    return obj
