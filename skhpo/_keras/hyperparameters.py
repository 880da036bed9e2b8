"""Stands in for KerasTuner's `HyperParameters`, so that ``build(hp)`` runs as it is."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Self

from skhpo import domains
from skhpo.strategies.axis import make_axis

_RESOLUTION = 10

# A wrapper has parameters of these names, which mean something else.
_TAKEN = {
    "model",
    "build_fn",
    "callbacks",
    "verbose",
    "random_state",
    "warm_start",
    "metrics",
    "meta",
}


class Variable(NamedTuple):
    name: str
    """As the user's code calls it."""
    values: Any
    default: Any
    conditions: tuple[Any, ...]


class HyperParameters:
    """Answers with `chosen` values or else defaults, and notes each variable that it is asked for.

    `known` holds the variables of earlier runs by their keys in the search space, and is added to.
    """

    def __init__(self, chosen: Mapping[str, Any], known: dict[str, Variable]) -> None:
        self._chosen, self._known = chosen, known
        self.values: dict[str, Any] = {}
        self.asked: set[str] = set()
        """The keys of the active variables."""
        self._seen: set[str] = set()
        self._conditions: tuple[tuple[str, tuple[Any, ...]], ...] = ()
        self._scopes: tuple[str, ...] = ()

    def Int(
        self, name: str, min_value: int, max_value: int, step: int | None = None,
        sampling: str | None = "linear", default: int | None = None, *parent: Any, **named: Any,
    ) -> Any:  # fmt: skip
        values = _range(domains.Int, min_value, max_value, step, sampling)
        return self._ask(name, values, min_value if default is None else default, *parent, **named)

    def Float(
        self, name: str, min_value: float, max_value: float, step: float | None = None,
        sampling: str | None = "linear", default: float | None = None, *parent: Any, **named: Any,
    ) -> Any:  # fmt: skip
        values = _range(domains.Real, float(min_value), float(max_value), step, sampling)
        return self._ask(
            name, values, float(min_value if default is None else default), *parent, **named
        )

    def Choice(
        self, name: str, values: Sequence[Any], ordered: bool | None = None, default: Any = None,
        *parent: Any, **named: Any,
    ) -> Any:  # fmt: skip
        choices = domains.Categorical(values) if ordered is False else list(values)
        return self._ask(
            name, choices, next(iter(values)) if default is None else default, *parent, **named
        )

    def Boolean(self, name: str, default: bool = False, *parent: Any, **named: Any) -> Any:
        return self._ask(name, domains.Bool(), default, *parent, **named)

    def Fixed(self, name: str, value: Any, *parent: Any, **named: Any) -> Any:
        return self._ask(name, [value], value, *parent, **named)

    @contextmanager
    def conditional_scope(self, parent_name: str, parent_values: Any) -> Iterator[None]:
        if (parent := self._scoped(parent_name)) not in self._seen:
            raise ValueError(f"The parent {parent!r} is not defined. Ask for it before its scope.")
        outer = self._conditions
        wanted = parent_values if isinstance(parent_values, list | tuple) else [parent_values]
        self._conditions += ((parent, tuple(wanted)),)
        try:
            yield
        finally:
            self._conditions = outer

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        self._scopes += (name,)
        try:
            yield
        finally:
            self._scopes = self._scopes[:-1]

    def get(self, name: str) -> Any:
        if (scoped := self._scoped(name)) in self._seen and scoped not in self.values:
            raise ValueError(f"{scoped} is currently inactive.")
        return self.values[scoped]

    __getitem__ = get

    def __contains__(self, name: str) -> bool:
        return self._scoped(name) in self.values

    def is_active(self, name: str) -> bool:
        return name in self.values

    def copy(self) -> Self:
        """A `HyperModel` that is not tunable builds from a copy, which gives only defaults."""
        return type(self)({}, {})

    def _scoped(self, name: str) -> str:
        return "/".join((*self._scopes, str(name)))

    def _ask(
        self,
        name: str,
        values: Any,
        default: Any,
        parent_name: str | None = None,
        parent_values: Any = None,
    ) -> Any:
        with self.conditional_scope(parent_name, parent_values) if parent_name else nullcontext():
            variable = Variable(self._scoped(name), values, default, self._conditions)
        self._seen.add(variable.name)
        if not all(n in self.values and self.values[n] in v for n, v in variable.conditions):
            return None
        if variable.name not in self.values:
            self.asked.add(key := self._key(variable))
            self.values[variable.name] = self._chosen.get(key, self._known[key].default)
        return self.values[variable.name]

    def _key(self, variable: Variable) -> str:
        """One name may stand for other values under other conditions, and then needs two keys."""
        namesakes = {k: v for k, v in self._known.items() if v.name == variable.name}
        for key, known in namesakes.items():
            if known.conditions == variable.conditions or repr(known.values) == repr(
                variable.values
            ):
                return key
        name = variable.name.replace("__", "_")
        is_taken = name in _TAKEN or name.endswith("_") or name.startswith("_")
        key = (f"hp.{name.rstrip('_')}" if is_taken else name) + f" ({len(namesakes) + 1})" * bool(
            namesakes
        )
        self._known[key] = variable
        return key


def _range(kind: type, low: Any, high: Any, step: Any, sampling: str | None) -> Any:
    if sampling not in (None, "linear", "log", "reverse_log"):
        raise ValueError(f"sampling must be 'linear', 'log' or 'reverse_log', got {sampling!r}.")
    if low == high:
        return [low]
    if sampling in (None, "linear"):
        if step is not None and step > high - low:
            return [low]
        return kind(low, high, **{} if step is None else {"step": step})
    if step is None and sampling == "log":
        return kind(low, high, log=True)
    if step is None:  # a list is searched by place, so this keeps the density
        grown = make_axis("", kind(low, high, log=True), _RESOLUTION).values
        return [type(value)(f"{high + low - value:.12g}") for value in grown[::-1]]
    # On a log scale the step is a factor.
    grown = [low * step**n for n in range(math.floor(math.log(high / low, step) + 1e-8) + 1)]
    values = grown if sampling == "log" else [high + low - value for value in grown]
    return [round(v) if kind is domains.Int else float(f"{v:.12g}") for v in values]
