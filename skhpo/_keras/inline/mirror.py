"""Keras's modules, classes and functions, made to wait when they are given a space."""

from __future__ import annotations

import functools
import inspect
import sys
from abc import ABCMeta
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import keras

from skhpo._keras.backends.keras_internals import auto_name, keep_arguments
from skhpo._keras.inline import blame
from skhpo._keras.inline.deferred import (
    Deferred,
    DeferredTensor,
    defer,
    is_open,
    leaves,
    substitute,
    user_place,
)
from skhpo._keras.inline.models import OpenModel, equip, open_sequential

T = TypeVar("T")

# Every class that descends from one of these is mirrored; other classes are Keras's own.
_FAMILIES = (
    keras.Operation,
    keras.Optimizer,
    keras.optimizers.schedules.LearningRateSchedule,
    keras.Loss,
    keras.Metric,
    keras.Regularizer,
    keras.Initializer,
    keras.constraints.Constraint,
    keras.callbacks.Callback,
)
_mirrors: dict[Any, Any] = {}


def searchable(target: T) -> T:
    """Let a class or a function take spaces as arguments.

    Given a space, it is not run at once but for each trial, with plain values. So an argument can
    steer loops and branches. Given none, it behaves as before.

    Parameters
    ----------
    target : class or function
        A subclassed model, a custom layer, or a function that returns a model, a layer or a tensor.

    Examples
    --------
    >>> from skhpo import keras, space
    >>> @keras.searchable
    ... def mlp(depth):
    ...     return keras.Sequential([keras.layers.Dense(8, "relu") for _ in range(depth)])
    >>> mlp(depth=space.Int(1, 4)).search_space_
    {'mlp.depth': Int(1, 4)}
    >>> len(mlp(depth=2).layers)
    2
    """
    if inspect.isclass(target):
        _intercept_new(target)
        return target
    if not inspect.isfunction(target):
        raise TypeError(
            f"@keras.searchable goes on a class or a function, without arguments. Got {target!r}."
        )

    @functools.wraps(target)
    def waiting(*args: Any, **kwargs: Any) -> Any:
        return _call(target, args, kwargs)

    return waiting  # type: ignore[return-value]


def mirror_modules(root: ModuleType) -> None:
    """Make `root` answer for `keras`, and make its submodules importable."""
    for name, real in list(sys.modules.items()):
        top, *below = name.split(".")
        if top == "keras" and not any(part == "src" or part[0] == "_" for part in below):
            own_name = ".".join([root.__name__, *below])
            _fill(sys.modules.setdefault(own_name, ModuleType(own_name, real.__doc__)), real)


def _fill(module: ModuleType, real: ModuleType) -> None:
    def look_up(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        found = sys.modules.get(f"{module.__name__}.{name}") or getattr(real, name)
        return _mirror(found, module.__name__, name)

    own = vars(module).get("__all__", [])
    names = [*own, *(name for name in dir(real) if not name.startswith("_"))]
    vars(module).update(__getattr__=look_up, __dir__=lambda: names, __all__=names)
    vars(module).setdefault("__path__", [])


def _mirror(real: Any, module: str, name: str) -> Any:
    is_class = inspect.isclass(real) and issubclass(real, _FAMILIES)
    if not (is_class or inspect.isfunction(real)):
        return real
    if real not in _mirrors:
        members = {"_real": real, "__module__": module, "__qualname__": name}
        members |= {"__doc__": real.__doc__, "__wrapped__": real}
        _mirrors[real] = (
            ABCMeta.__new__(_Class, real.__name__, (real,), members)
            if is_class
            else _Function(real)
        )
    return _mirrors[real]


class _Class(ABCMeta):
    """The type of a mirrored class, whose instances and subclasses are the real one's."""

    _real: type

    def __new__(mcs, name: str, bases: tuple[type, ...], members: Any, **kwargs: Any) -> Any:
        return searchable(type(name, tuple(map(_unmirrored, bases)), members, **kwargs))

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _call(cls._real, args, kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls._real)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls._real)

    def __setattr__(cls, name: str, value: Any) -> None:
        if name in ("__abstractmethods__", "_abc_impl"):
            super().__setattr__(name, value)
        else:
            setattr(cls._real, name, value)

    def __eq__(cls, other: object) -> bool:
        return cls._real is _unmirrored(other)

    def __hash__(cls) -> int:
        return hash(cls._real)

    @property
    def __signature__(cls) -> inspect.Signature:
        signature = inspect.signature(cls._real.__init__)  # type: ignore[misc]
        return signature.replace(parameters=list(signature.parameters.values())[1:])


class _Function:
    """A mirrored function. It equals the real one, which Keras needs in order to save it."""

    __class__ = FunctionType  # type: ignore[assignment]
    autograph_info__ = None  # tells TensorFlow not to convert it

    def __init__(self, real: FunctionType) -> None:
        functools.update_wrapper(self, real)
        self._real = real

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._real, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __eq__(self, other: object) -> bool:
        return self._real is _unmirrored(other)

    def __hash__(self) -> int:
        return hash(self._real)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unmirrored, (self._real,)

    def __repr__(self) -> str:
        return repr(self._real)


def _unmirrored(value: Any) -> Any:
    return value._real if type(value) in (_Class, _Function) else value


def _call(target: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = substitute((args, kwargs), _unmirrored)
    # These only move their arguments about, and a space is an argument like any other to them.
    handles_anything = target.__module__.startswith("keras.src.tree")
    if is_open((args, kwargs)) and not handles_anything:
        return _wait(target, args, kwargs)
    result = target(*args, **kwargs)
    if isinstance(result, keras.Model):
        equip(result)
    elif isinstance(result, keras.Layer):
        blame.places.setdefault(result, user_place())
    return result


def _wait(target: Any, args: Any, kwargs: Any) -> Any:
    if target is keras.Sequential:
        return open_sequential(*args, **kwargs)
    if inspect.isclass(target):
        inspect.signature(target.__init__).bind(None, *args, **kwargs)
        kind = OpenModel if issubclass(target, keras.Model) else Deferred
    else:
        _refuse_tools(target, args, kwargs)
        takes_tensor = any(isinstance(leaf, keras.KerasTensor) for leaf in leaves((args, kwargs)))
        kind = DeferredTensor if takes_tensor else OpenModel
    result = defer(kind, target, args, kwargs)
    if isinstance(result, keras.Model):
        equip(result)
    elif isinstance(result, Deferred) and keras.Layer in getattr(target, "__mro__", ()):
        # It takes its name now, so that later layers are named as they would be with no space.
        result._plan.name = kwargs.get("name") or auto_name(target.__name__)
    return result


def _refuse_tools(function: Any, args: Any, kwargs: Any) -> None:
    """Saving or plotting a model must not be put off, as building on one is."""
    is_tool = function.__module__.startswith(("keras.src.saving", "keras.src.utils"))
    for leaf in leaves((args, kwargs)):
        if is_tool and isinstance(leaf, OpenModel):
            leaf._refuse(function.__name__)


def _intercept_new(cls: Any) -> None:
    own = vars(cls).get("__new__")

    def __new__(made: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_open((args, kwargs)):
            return _wait(made, args, kwargs)
        new = super(cls, made).__new__ if own is None else own.__func__
        instance = new(made) if new is object.__new__ else new(made, *args, **kwargs)
        if isinstance(instance, keras.Model):
            equip(instance)
            keep_arguments(instance, args, kwargs)
        elif isinstance(instance, keras.Layer):
            blame.places[instance] = user_place()
        return instance

    cls.__new__ = staticmethod(__new__)
