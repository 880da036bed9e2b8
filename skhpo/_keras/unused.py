"""Find, by running the builder, the variables that the others leave without effect."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import keras

from skhpo._keras.backends.keras_internals import all_layers
from skhpo._keras.compiling import inner_optimizer
from skhpo._keras.sources import TunerSource
from skhpo.fingerprint import fingerprint
from skhpo.strategies.axis import Axis, make_axis
from skhpo.strategies.lattice import Params

_MOST_VALUES = 12  # of a variable that steers others; a wider one is tried at its ends only
_MOST_CASES = 64
_RANDOM_RUNS = 4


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
    return list(axis.values) if len(axis) <= _MOST_VALUES else _ends(axis)


def _ends(axis: Axis) -> list[Any]:
    ends = [0, axis.n_ordered - 1] if axis.n_ordered else []
    return [axis.values[i] for i in [*ends, *range(axis.n_ordered, len(axis))][:_MOST_VALUES]]


class Switches:
    """The variables that one value of another switches off, whatever the rest are."""

    def __init__(self, off: Mapping[tuple[str, Any], set[str]]) -> None:
        self._off = off

    def __call__(self, params: Params) -> set[str]:
        def switched_off(by: Iterable[str]) -> set[str]:
            return {name for key in by for name in self._off.get((key, repr(params[key])), ())}

        # A variable that is itself inactive switches nothing.
        return switched_off(params.keys() - switched_off(params))


def explore(source: TunerSource, named: Mapping[str, Axis]) -> Switches:
    """Find all that ``build(hp)`` asks for. `named` has the values that the user gives instead."""
    runs = _Runs(source, named)
    queue, covered = runs.scattered(), set[str]()
    off: dict[tuple[str, Any], set[str]] = defaultdict(set)
    while queue := sorted((run for run in queue if run.keys() - covered), key=len):
        base = runs.fullest(queue.pop())
        covered |= base.keys()
        for key in sorted(runs.steering & base.keys()):
            for value, found in runs.varied(base, key, every=True):
                off[key, repr(value)] |= base.keys() - found.keys()
        queue += runs.found()
    # Another variable may switch one on again, as in `if wide or deep`.
    names = sorted(runs.steering)
    if math.prod(len(runs.axis(name)) for name in names) <= _MOST_CASES:
        for values in itertools.product(*(runs.axis(name).values for name in names)):
            runs.ask(dict(zip(names, values, strict=True)))
    for run in runs.found():
        for key, value in run.items():
            off[key, repr(value)] -= run.keys()
    return Switches({pair: names for pair, names in off.items() if names})


class _Runs:
    """Runs ``build(hp)``. A run is the variables that it asked for, with the values they got."""

    def __init__(self, source: TunerSource, named: Mapping[str, Axis]) -> None:
        self._source, self._named = source, named
        self._runs: dict[str, Params | None] = {}
        self._tried: set[str] = set()
        self.steering: set[str] = set()
        """The variables on which it depends what else is asked for."""

    def axis(self, key: str) -> Axis:
        own = self._source.variables[key].values
        return self._named[key] if key in self._named else make_axis(key, own, 10)

    def found(self) -> list[Params]:
        return [run for run in self._runs.values() if run is not None]

    def ask(self, params: Params) -> Params | None:
        """Give `None` if the model cannot be built. With the defaults, that raises."""
        variables = self._source.variables
        own = {key: value for key, value in params.items() if value != variables[key].default}
        if (label := repr(sorted(own.items()))) not in self._runs:
            self._runs[label] = None
            with contextlib.suppress(*[Exception] * bool(own)):
                asked = sorted(self._source.asked(own))
                self._runs[label] = {key: own.get(key, variables[key].default) for key in asked}
        return self._runs[label]

    def scattered(self) -> list[Params]:
        """Run the defaults, the last values, and a few others, to open several branches at once."""
        self.ask({})
        draw = random.Random(0).choice
        for pick in [itemgetter(-1)] * 2 + [draw] * _RANDOM_RUNS:
            self.ask({key: pick(samples(self.axis(key))) for key in self._source.variables})
        return self.found()

    def fullest(self, base: Params) -> Params:
        """Change one variable at a time, and keep each change that only adds variables."""
        while untried := sorted(base.keys() - self._tried):
            self._tried.add(key := untried[0])
            for _, found in self.varied(base, key, every=False):
                if found.keys() != base.keys():
                    self.steering.add(key)
                if found.keys() > base.keys():
                    base = found
        return base

    def varied(self, base: Params, key: str, every: bool) -> Iterator[tuple[Any, Params]]:
        """Run `base` with the ends and choices of one variable, or with `every` value of it."""
        axis = self.axis(key)
        values = axis.values if len(axis) <= (_MOST_CASES if every else 4) else _ends(axis)
        for value in values:
            if (found := self.ask(base | {key: value})) is not None:
                yield value, found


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
