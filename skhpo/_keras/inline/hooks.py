"""Let plain objects take open ones: ``Dense(10)(x)``, ``x + y``, ``2 * units``, ``choice(x)``.

A layer without a space is Keras's own, so it can only learn of an open input as it is called.
Every other call passes straight through.
"""

from __future__ import annotations

import functools
from types import MethodType
from typing import Any

import keras

from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.deferred import (
    Deferred,
    DeferredValue,
    OpenChoicesError,
    add_operators,
    apply,
    is_open,
    leaves,
    settled,
)
from skhpo.domains import Categorical, Space


@functools.cache
def install() -> None:
    keras.Layer.__call__ = _taking_open(keras.Layer.__call__)
    keras.Operation.__call__ = _taking_open(keras.Operation.__call__)
    keras.Operation.symbolic_call = _taking_open(keras.Operation.symbolic_call)
    keras.Layer.__new__ = staticmethod(_refusing_open(keras.Layer.__new__))
    keras.Sequential.add = _refusing_open(keras.Sequential.add)
    keras.Layer.__setattr__ = _refusing_spaces(keras.Layer.__setattr__)
    Deferred._length = lambda self: Blueprint(self).length()  # type: ignore[method-assign]
    add_operators(Space)
    Categorical.__call__ = apply  # type: ignore[method-assign]


def _taking_open(method: Any) -> Any:
    @functools.wraps(method)
    def call(operation: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not is_open((args, kwargs)):
            return method(operation, *args, **kwargs)
        is_call = method.__name__ == "__call__"
        return apply(operation if is_call else MethodType(call, operation), *args, **kwargs)

    return call


def _refusing_open(method: Any) -> Any:
    """Our classes wait for open arguments, so one that gets here went to a plain class."""

    @functools.wraps(method)
    def call(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Not `is_open`: a plain layer may have its own use for a SciPy distribution.
        given = (settled(v) for v in leaves((args, kwargs)) if isinstance(v, Deferred | Space))
        if any(map(is_open, given)):
            name = (owner if isinstance(owner, type) else type(owner)).__name__
            raise OpenChoicesError(
                f"This {name} cannot take a space, or a layer that has one. Take it from "
                "`from skhpo import keras` and not from `import keras`, or if the class is your "
                "own, mark it @keras.searchable."
            )
        return method(owner, *args, **kwargs)

    return call


def _refusing_spaces(method: Any) -> Any:
    @functools.wraps(method)
    def assign(layer: Any, name: str, value: Any) -> None:
        if isinstance(value, Space | DeferredValue):
            raise OpenChoicesError(
                f"{type(layer).__name__}.{name} cannot be set to a space, as this object exists "
                "already. Pass the space as an argument of a class or a function that is marked "
                "@keras.searchable, and set the attribute there."
            )
        method(layer, name, value)

    return assign
