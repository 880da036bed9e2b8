"""Calls that wait for values: a layer with a space in it, and whatever is made from that layer."""

from __future__ import annotations

import functools
import inspect
import operator
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import keras

from skhpo import fingerprint, pickling
from skhpo.domains import Space

UNSETTLED = ...
REMEDY = "Call model.search(x, y), and then model.fit(x, y) or model.end_search()."

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_OTHER_OPERATORS = ("neg", "abs", "invert", "lt", "le", "gt", "ge")
# Methods that set an object up and return nothing, so they can wait until it exists.
_SET_UP = ("adapt", "build", "enable_lora", "exclude_from_weight_decay", "load_weights")


class OpenChoicesError(ValueError, AttributeError):
    """Something was asked of an object that still has spaces in it."""


class Step(NamedTuple):
    """A method to call on an object once it exists."""

    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(eq=False)
class Plan:
    """A call, of which the function or some argument is open."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    name: str | None = None
    """The name of the layer that it makes."""
    place: str | None = None
    """Where the user wrote it."""
    steps: list[Step] = field(default_factory=list)
    value: Any = UNSETTLED
    """Its result, once a search has ended."""


class Deferred(pickling.SelfPickling):
    """Stands for the result of a `Plan`. Calling it or computing with it gives another."""

    _plan: Plan
    __array_ufunc__ = None  # so that `array * deferred` comes here

    def __init__(self, plan: Plan) -> None:
        vars(self)["_plan"] = plan

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return apply(self, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return operate(operator.getitem, self, key)

    def __iter__(self) -> Iterator[Any]:
        return (self[key] for key in range(self._length()))

    def __bool__(self) -> bool:
        raise OpenChoicesError(
            f"{self!r} has no value until a trial is built, so it cannot steer an `if` here. Move "
            "it into a function marked @keras.searchable, and pass it the spaces and tensors."
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        plan = self._plan
        if plan.value is not UNSETTLED:
            return getattr(plan.value, name)
        if name == "name" and plan.name is not None:
            return plan.name
        if name in _SET_UP:
            return lambda *args, **kwargs: plan.steps.append(Step(name, args, kwargs))
        return self._refuse(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._plan.steps.append(Step("__setattr__", (name, value), {}))

    def __repr__(self) -> str:
        plan = self._plan
        shown = [*map(_brief, plan.args), *(f"{k}={_brief(v)}" for k, v in plan.kwargs.items())]
        return f"{title(self)}({', '.join(shown)})"

    def _length(self) -> int:
        raise NotImplementedError  # `hooks.install` puts in one that builds some candidates

    def _refuse(self, name: str) -> NoReturn:
        raise OpenChoicesError(f"{self!r} still has open choices, so it has no {name}. {REMEDY}")


class DeferredValue(Deferred):
    """A number or a shape. Comparing it must not quietly come out as unequal."""

    __hash__ = Deferred.__hash__

    def __len__(self) -> int:
        return self._length()

    def __eq__(self, other: object) -> Any:
        return operate(operator.eq, self, other)

    def __ne__(self, other: object) -> Any:
        return operate(operator.ne, self, other)


class DeferredTensor(Deferred, keras.KerasTensor):
    """The output of an open layer. Keras's own functions take it for a symbolic tensor."""

    shape = property(lambda self: operate(getattr, self, "shape"))
    dtype = property(lambda self: operate(getattr, self, "dtype"))
    ndim = property(lambda self: operate(getattr, self, "ndim"))

    def __repr__(self) -> str:
        return f"<output of {title(self._plan.function)}>"


def is_space(value: Any) -> bool:
    return _is_space_class(type(value))  # type: ignore[arg-type]


def is_open(value: Any) -> bool:
    """Say whether `value` is, or holds, a space or something made from one."""
    return any(isinstance(leaf, Deferred) or is_space(leaf) for leaf in leaves(value))


def items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """Give the keys and parts of a container, or `None` for anything else."""
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, slice):
        return enumerate((value.start, value.stop, value.step))
    return value.items() if isinstance(value, dict) else None


def leaves(value: Any) -> Iterator[Any]:
    if (parts := items(value)) is None:
        yield value
    else:
        for _, part in parts:
            yield from leaves(part)


def substitute(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Replace each leaf. A container in which nothing changes is kept as it is."""
    if (parts := items(value)) is None:
        return replace(value)
    old = dict(parts)
    new = {key: substitute(part, replace) for key, part in old.items()}
    if all(new[key] is part for key, part in old.items()):
        return value
    if isinstance(value, slice) or hasattr(value, "_fields"):
        return type(value)(*new.values())
    if isinstance(value, dict):
        return new
    return list(new.values()) if isinstance(value, list) else tuple(new.values())


def settled(value: Any) -> Any:
    """Put in the results that an ended search has fixed."""
    return substitute(value, _settled)


def defer(kind: type[Deferred], function: Any, args: Any, kwargs: Any) -> Any:
    """Make the call now if an ended search has settled all of it, and otherwise plan it."""
    function, args, kwargs = settled((function, args, kwargs))
    if not is_open((function, args, kwargs)):
        return function(*args, **kwargs)
    # Scripts go on to change their lists, as in `features.append(x)`.
    return kind(Plan(function, _frozen(args), _frozen(kwargs), place=user_place()))


def apply(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a layer, where it or one of its arguments is open."""
    has_data = any(map(keras.ops.is_tensor, leaves(args)))
    if has_data and is_open(settled(layer)):
        raise OpenChoicesError(
            f"{layer!r} still has open choices, so it cannot be called on data. {REMEDY} If it is "
            "made inside a class of yours, pass the space as an argument of that class instead, "
            "and mark the class @keras.searchable."
        )
    return defer(DeferredTensor, layer, args, kwargs)


def operate(function: Callable[..., Any], *args: Any) -> Any:
    is_tensor = function is not getattr and any(isinstance(a, keras.KerasTensor) for a in args)
    return defer(DeferredTensor if is_tensor else DeferredValue, function, args, {})


def add_operators(cls: type) -> None:
    """Make arithmetic on the instances of `cls` wait for their values."""

    def forward(function: Any) -> Any:
        return lambda *args: operate(function, *args)

    def reflected(function: Any) -> Any:
        return lambda right, left: operate(function, left, right)

    for name in (*_BINARY, *_OTHER_OPERATORS):
        setattr(cls, f"__{name}__", forward(getattr(operator, f"__{name}__")))
    for name in _BINARY:
        setattr(cls, f"__r{name}__", reflected(getattr(operator, f"__{name}__")))


def title(value: Any) -> str:
    """Name the class or function behind a value."""
    while isinstance(value, Deferred):
        value = value._plan.function
    return str(getattr(value, "__name__", type(value).__name__))


def user_place() -> str | None:
    """Give the file and line of the user's code that is running."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in ("skhpo", "keras"):
            return f"{frame.f_code.co_filename}:{line}"
    return None


@functools.cache
def _is_space_class(cls: type) -> bool:
    homes = "scipy.stats.", "optuna.distributions"
    return issubclass(cls, Space) or str(cls.__module__).startswith(homes)


def _settled(leaf: Any) -> Any:
    is_settled = isinstance(leaf, Deferred) and leaf._plan.value is not UNSETTLED
    return leaf._plan.value if is_settled else leaf


def _frozen(value: Any) -> Any:
    if type(value) is dict:
        return {key: _frozen(part) for key, part in value.items()}
    return type(value)(map(_frozen, value)) if type(value) in (list, tuple) else value


def _brief(value: Any) -> str:
    if isinstance(value, keras.Layer):
        return title(value)
    return repr(value) if len(repr(value)) < 80 else "..."


add_operators(Deferred)
pickling.recipes[Deferred] = pickling.Recipe(vars, lambda deferred, rebuilt: None)


def _read_plan(plan: Plan) -> list[Any]:
    """A name that Keras has made up differs from one model to the next, and says nothing."""
    is_automatic = re.fullmatch(r"sequential(_\d+)?", str(plan.kwargs.get("name")))
    kwargs = plan.kwargs | {"name": None} if is_automatic else plan.kwargs
    return [plan.function, plan.args, kwargs, plan.steps]


fingerprint.readers[Deferred] = lambda deferred: [deferred._plan]
fingerprint.readers[Plan] = _read_plan
