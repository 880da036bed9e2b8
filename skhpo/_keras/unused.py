"""Find, by running the builder, the variables that the others leave without effect."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import keras

from skhpo._keras.backends.keras_internals import all_layers
from skhpo._keras.building import build_privately
from skhpo._keras.compiling import inner_optimizer
from skhpo._keras.seeding import seeded
from skhpo._keras.sources import TunerSource
from skhpo.fingerprint import fingerprint
from skhpo.strategies.axis import Axis, make_axis
from skhpo.strategies.lattice import Params

_MOST_VALUES = 12  # of a variable that steers others; a wider one is tried at its ends only
_MOST_CASES = 64


class Cases:
    """The active variables for each combination of the values that steer them.

    In a combination that is not known, every variable counts as active.
    """

    def __init__(self, steering: list[str], inactive: dict[str, frozenset[str]]) -> None:
        self._steering, self._inactive = steering, inactive

    @property
    def ever(self) -> frozenset[str]:
        """The variables that are inactive in some case."""
        return frozenset().union(*self._inactive.values())

    def __call__(self, params: Params) -> frozenset[str]:
        return self._inactive.get(_case(params, self._steering), frozenset())


def _case(params: Params, steering: list[str]) -> str:
    return repr([params.get(name) for name in steering])


def samples(axis: Axis) -> list[Any]:
    """Give every value of a small variable, and of a wide one its ends and its choices."""
    if len(axis) <= _MOST_VALUES:
        return list(axis.values)
    ends = [0, axis.n_ordered - 1] if axis.n_ordered else []
    return [axis.values[i] for i in [*ends, *range(axis.n_ordered, len(axis))][:_MOST_VALUES]]


def explore(source: TunerSource, named: Mapping[str, Axis]) -> Cases:
    """Find all that ``build(hp)`` asks for. `named` has the values that the user gives instead."""
    asked: dict[str, frozenset[str] | None] = {}

    def axis(key: str) -> Axis:
        return named[key] if key in named else make_axis(key, source.variables[key].values, 10)

    def ask(params: Params) -> frozenset[str] | None:
        own = {k: v for k, v in params.items() if v != source.variables[k].default}
        if (key := repr(sorted(own.items()))) not in asked:
            found: set[str] = set()

            def build() -> keras.Model:
                found.update(source.asked(params))
                return keras.Model()

            try:
                with seeded(0):
                    build_privately(build, {})
            except Exception:
                if not params:
                    raise
            asked[key] = frozenset(found) or None
        return asked[key]

    # One case for each set of active variables, found by changing one variable at a time.
    steering: set[str] = set()
    cases: dict[frozenset[str], Params] = {ask({}) or frozenset(): {}}
    queue, tried = list(cases), set[str]()
    while queue and len(cases) <= _MOST_CASES:
        active = queue.pop(0)
        for key in sorted(active & steering | active - tried):
            tried.add(key)
            for value in samples(axis(key)):
                found = ask(params := cases[active] | {key: value})
                if found is not None and found != active:
                    steering.add(key)
                    if found not in cases:
                        cases[found] = params
                        queue.append(found)
    names = sorted(steering)
    values = [axis(name).values for name in names]
    if math.prod(map(len, values)) > 4 * _MOST_CASES:
        return Cases([], {})
    every = [dict(zip(names, chosen, strict=True)) for chosen in itertools.product(*values)]
    active_in = {_case(params, names): ask(params) for params in every}
    known = source.variables.keys()
    return Cases(names, {k: frozenset(known - found) for k, found in active_in.items() if found})


def compare_builds(axes: Mapping[str, Axis], build: Callable[[Params], keras.Model]) -> Cases:
    """Find the arguments that change nothing in some of the structures that others choose."""

    def described(params: Params, describe: Callable[[keras.Model], Any]) -> Any:
        with contextlib.suppress(Exception):
            return describe(build(params))
        return repr(params)

    def restructures(name: str) -> bool:
        ends = (
            axes[name].values
            if not axes[name].n_ordered
            else (axes[name].values[i] for i in (0, -1))
        )
        return len({described({name: value}, _structure) for value in ends}) > 1

    small = [name for name, axis in axes.items() if 1 < len(axis) <= _MOST_VALUES]
    steering = list(filter(restructures, small)) if len(axes) > 1 else []
    if not steering or math.prod(len(axes[name]) for name in steering) > _MOST_VALUES:
        return Cases([], {})
    inactive = {}
    for chosen in itertools.product(*(axes[name].values for name in steering)):
        case = dict(zip(steering, chosen, strict=True))
        digest = described(case, fingerprint)
        inactive[_case(case, steering)] = frozenset(
            name
            for name, axis in axes.items()
            if name not in case
            and all(described(case | {name: v}, fingerprint) == digest for v in samples(axis)[::-1])
        )
    # An argument that never changes the model may still act in some other way.
    never = frozenset.intersection(*inactive.values())
    return Cases(steering, {case: names - never for case, names in inactive.items()})


def _structure(model: keras.Model) -> tuple[str, ...]:
    parts = [*all_layers(model), inner_optimizer(model)]
    return tuple(type(part).__name__ for part in parts)
