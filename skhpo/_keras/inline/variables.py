"""Find the spaces in an open model, name them, and tell which count for a given candidate."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras

from skhpo._keras.backends.keras_internals import origin_of, to_snake_case
from skhpo._keras.inline.deferred import (
    UNSETTLED,
    Deferred,
    Plan,
    is_space,
    items,
    leaves,
    title,
)
from skhpo.domains import Categorical
from skhpo.strategies.lattice import Params

Path = tuple[Any, ...]
"""The way to a value. It may start with the layer or function call that owns it."""

_SHORT_NAMES = {"optimizer.learning_rate": "learning_rate"}
_PLAIN = (type(None), bool, int, float, str)


@dataclass(eq=False)
class Variable:
    space: Any
    """The user's own object: each use of it is this one variable."""
    path: Path
    name: str = ""
    labels: list[Any] | None = None
    """What stands for each choice in a trial's parameters, where they are not plain values."""

    @property
    def searched(self) -> Any:
        return self.space if self.labels is None else Categorical(self.labels)

    @property
    def may_compile(self) -> bool:
        """Whether it goes to `compile`, or to code of the user's that may call that."""
        owner = self.path[0] if self.path else None
        if not isinstance(owner, Plan):
            return isinstance(owner, str)
        if any(step.method == "compile" for step in owner.steps):
            return False
        if owner.name is not None:
            return issubclass(owner.function, keras.Model)
        return not str(getattr(owner.function, "__module__", "")).startswith("keras.")

    @property
    def reaches_own_code(self) -> bool:
        """Whether it is an argument of the user's function or class, which may leave it unused."""
        owner = self.path[0] if self.path else None
        return isinstance(owner, Plan) and not str(
            getattr(owner.function, "__module__", "keras.")
        ).startswith("keras.")

    def value(self, params: Params) -> Any:
        given = params[self.name]
        if self.labels is None:
            return given
        if repr(given) not in (known := list(map(repr, self.labels))):
            raise ValueError(f"{self.name} must be one of {self.labels}, got {given!r}.")
        return self.space.choices[known.index(repr(given))]


class Variables:
    """The variables of an open object, in the order in which it uses them."""

    def __init__(self, root: Any) -> None:
        self._root = root
        found = list(_walk(root))
        self.all = [_variable(value, path) for value, path in found if is_space(value)]
        self.operations = [value for value, _ in found if isinstance(value, keras.Operation)]
        """The plain layers and operations that it is made of."""
        owners = _owner_names([value for value, _ in found])
        taken: Counter[str] = Counter()
        for variable in self.all:
            name = _render(variable.path, owners)
            variable.name = _numbered(_SHORT_NAMES.get(name, name), taken)
        self._forks = [variable.name for variable in self.all if variable.labels is not None]
        self._unused: dict[str, frozenset[str]] = {}

    def space(self) -> dict[str, Any]:
        return {variable.name: variable.searched for variable in self.all}

    def unused(self, params: Params) -> frozenset[str]:
        """Name the variables that lie only inside alternatives which `params` does not choose."""
        key = repr([params.get(name, ...) for name in self._forks])
        if key not in self._unused:
            forks = (v for v in self.all if v.labels is not None)
            chosen = {id(v.space): v.value(params) if v.name in params else None for v in forks}
            used = {id(value) for value, _ in _walk(self._root, chosen)}
            self._unused[key] = frozenset(v.name for v in self.all if id(v.space) not in used)
        return self._unused[key]


def _variable(space: Any, path: Path) -> Variable:
    is_fork = isinstance(space, Categorical) and not all(map(_is_plain, space.choices))
    return Variable(space, path, labels=_labels(space) if is_fork else None)


def _walk(root: Any, chosen: dict[int, Any] | None = None) -> Iterator[tuple[Any, Path]]:
    """Yield each object once, inputs first. `chosen` keeps to one choice of each fork."""
    seen: dict[int, Any] = {}
    stack: list[tuple[Any, Path]] = [(root, ())]
    while stack:
        value, path = stack.pop()
        if type(value) in _PLAIN or id(value) in seen:
            continue
        seen[id(value)] = value
        yield value, path
        if chosen is not None and id(value) in chosen:
            stack.append((chosen[id(value)], path))
        else:
            stack.extend(reversed(list(_parts(value, path))))


def _parts(value: Any, path: Path) -> Iterator[tuple[Any, Path]]:
    if isinstance(value, Deferred):
        yield value._plan, path
    elif isinstance(value, Plan):
        if value.value is UNSETTLED:
            yield from _plan_parts(value, path)
        else:
            yield value.value, path
    elif isinstance(value, Categorical):
        for label, choice in zip(_labels(value), value.choices, strict=True):
            yield choice, (*path, str(label))
    elif isinstance(value, keras.KerasTensor) and (origin := origin_of(value)):
        yield from ((tensor, ()) for tensor in origin[1])
        yield origin[0], ()
    elif (parts := items(value)) is not None:
        yield from ((part, (*path, key)) for key, part in parts)


def _plan_parts(plan: Plan, path: Path) -> Iterator[tuple[Any, Path]]:
    function = plan.function
    if inspect.isbuiltin(function):  # an operator
        yield from ((argument, path) for argument in plan.args)
        return
    if plan.name is not None or inspect.isfunction(function):
        path = (plan,)
    elif not inspect.isclass(function):  # a layer is being called
        function = getattr(function, "__self__", function)
        path = (function._plan if isinstance(function, Deferred) else function,)
    for name, argument in _named(plan.function, plan.args, plan.kwargs):
        yield argument, () if function is keras.Sequential else (*path, name)
    yield function, ()
    for method, args, kwargs in plan.steps:
        if method == "__setattr__":
            yield args[1], (*path, args[0])
        elif method == "compile":
            is_class = inspect.isclass(function) and issubclass(function, keras.Model)
            compile_ = (function if is_class else keras.Model).compile
            yield from ((v, (name,)) for name, v in _named(compile_, (None, *args), kwargs))
        else:
            yield (args, kwargs), (*path, method)


def _named(function: Any, args: Any, kwargs: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Pair positional arguments with their names too, as far as the signature tells them."""
    names: list[Any] = []
    if inspect.isclass(function) or inspect.isfunction(function):
        is_class = inspect.isclass(function)
        parameters = inspect.signature(function.__init__ if is_class else function).parameters
        names = [n for n, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD][is_class:]
    names += range(len(names), len(args))
    return [*zip(names, args, strict=False), *kwargs.items()]


def _owner_names(found: list[Any]) -> dict[int, str]:
    """Name layers as a fresh process would, whatever this one has built before."""
    names: dict[int, str] = {}
    automatic: list[tuple[int, str, Any]] = []
    for value in found:
        if (cls := _layer_class(value)) is not None:
            kind = to_snake_case(cls.__name__)
            is_given = isinstance(value, Plan) and value.kwargs.get("name")
            match = None if is_given else re.fullmatch(rf"{kind}(?:_(\d+))?", value.name)
            names[id(value)] = value.name
            if match:
                automatic.append((int(match[1] or 0), kind, value))
        elif isinstance(value, Plan) and inspect.isfunction(value.function):
            automatic.append((0, value.function.__name__.strip("<_>"), value))
    taken: Counter[str] = Counter()
    for _, kind, value in sorted(automatic, key=lambda entry: entry[0]):
        names[id(value)] = _numbered(kind, taken)
    return names


def _layer_class(value: Any) -> type | None:
    if isinstance(value, Plan):
        return value.function if value.name is not None else None
    return type(value) if isinstance(value, keras.Layer) else None


def _render(path: Path, owners: dict[int, str]) -> str:
    """A space that stands for a whole layer belongs to no argument, and is called "choice"."""
    if all(isinstance(part, int) for part in path):
        return "choice"
    pieces = (
        f"[{part}]" if isinstance(part, int) else f".{part}" if isinstance(part, str)
        else owners.get(id(part), "call")
        for part in path
    )  # fmt: skip
    # scikit-learn reads a double underscore as a step into a nested estimator.
    return re.sub("__+", "_", "".join(pieces).lstrip("."))


def _labels(space: Categorical) -> list[Any]:
    taken = Counter(choice for choice in space.choices if isinstance(choice, str))
    return [c if _is_plain(c) else _numbered(_label(c), taken) for c in space.choices]


def _label(choice: Any) -> str:
    if isinstance(choice, list | tuple):
        return "+".join(map(_label, choice))
    if _is_plain(choice):
        return str(choice)
    return repr(choice) if is_space(choice) else title(choice)


def _numbered(name: str, taken: Counter[str]) -> str:
    unique = name
    while taken[unique]:
        unique = f"{name}_{taken[name]}"
        taken[name] += 1
    taken[unique] += 1
    return unique


def _is_plain(value: Any) -> bool:
    return all(isinstance(leaf, _PLAIN) or hasattr(type(leaf), "item") for leaf in leaves(value))
