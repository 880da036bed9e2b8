"""Find scikeras wrappers inside estimators, and swap them for ours."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import Any

import scikeras.wrappers

from skhpo._keras.wrappers import KerasClassifier, KerasRegressor, KerasWrapper
from skhpo.domains import Categorical
from skhpo.nesting import is_estimator

_OURS = {
    scikeras.wrappers.KerasClassifier: KerasClassifier,
    scikeras.wrappers.KerasRegressor: KerasRegressor,
    scikeras.wrappers.BaseWrapper: KerasWrapper,
}


def wrappers_in(obj: Any) -> Iterator[Any]:
    """Yield each wrapper in an estimator, or among the values of a space."""
    if isinstance(obj, scikeras.wrappers.BaseWrapper):
        yield obj
    else:
        for part in _parts(obj).values():
            yield from wrappers_in(part)


def holds_wrapper(obj: Any) -> bool:
    return any(True for _ in wrappers_in(obj))


def convert(obj: Any) -> Any:
    """Give `obj` with our wrappers in place of scikeras's. `obj` itself is not changed."""
    if isinstance(obj, scikeras.wrappers.BaseWrapper):
        if isinstance(obj, KerasWrapper):
            return obj
        kind: type = type(obj)
        twin: Any = object.__new__(_converted_class(kind))
        vars(twin).update(vars(obj))
        return twin
    parts = _parts(obj)
    converted = {key: convert(part) for key, part in parts.items()}
    changed = {key: part for key, part in converted.items() if part is not parts[key]}
    if not changed:
        return obj
    if type(obj) in (list, tuple):
        return type(obj)(converted.values())
    twin = copy.copy(obj)
    (twin if isinstance(twin, dict) else vars(twin)).update(changed)
    return twin


def _parts(obj: Any) -> dict[Any, Any]:
    if type(obj) in (list, tuple):
        return dict(enumerate(obj))
    if isinstance(obj, Categorical):
        return {"choices": obj.choices}
    if is_estimator(obj):
        return obj.get_params(deep=False)
    return obj if isinstance(obj, dict) else {}


@functools.cache
def _converted_class(cls: type) -> type:
    """Slip our class in between the user's subclass and scikeras, so their overrides still win."""
    if cls in _OURS:
        return _OURS[cls]
    ours = next(ours for theirs, ours in _OURS.items() if issubclass(cls, theirs))
    return type(cls.__name__, (cls, ours), {"__module__": cls.__module__})
