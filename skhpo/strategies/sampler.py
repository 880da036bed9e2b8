"""Let any Optuna sampler propose the candidates."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from skhpo.strategies.axis import Axis, same
from skhpo.strategies.base import Strategy
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.optuna_internals import grid_rows, seeded_copy, suggest, without_fixed
from skhpo.strategies.uniform import Uniform
from skhpo.trial import Candidate, Node, Trial

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_RETRIES = 12  # repeated or forbidden proposals in a row, before the uniform order fills in
_GRID = "__grid__"
_CHOICE = " (choice)"


def distribution(axis: Axis) -> BaseDistribution:
    """Describe a list or a range to Optuna, in terms that every storage can hold."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if not axis.is_range:
        return CategoricalDistribution(_labels(axis.values))
    low, high = axis.ends
    family = getattr(getattr(axis.source, "dist", None), "name", None)
    log = getattr(axis.source, "log", family in ("loguniform", "reciprocal"))
    step = None if log else getattr(axis.source, "step", None)  # Optuna can't combine the two
    with _silence():
        if isinstance(low, int):
            return IntDistribution(low, high, log=log, step=step or 1)
        return FloatDistribution(low, high, log=log, step=step)


def _in_range(axis: Axis, value: Any) -> Any:
    """Give a number as Optuna stores it: of the range's type, and not a rounding error outside."""
    return type(axis.values[0])(min(max(value, axis.ends[0]), axis.ends[1]))


def study_entries(
    name: str, axis: Axis, values: Sequence[Any]
) -> list[tuple[str, BaseDistribution, Any]]:
    """Give the name, the distribution and the value under which a study holds each of `values`.

    A name has one distribution, so what does not lie in a range gets a name of its own.
    """
    from optuna.distributions import CategoricalDistribution

    choices = list(axis.choices if axis.is_range else axis.values)
    places: list[int | None] = []
    for value in values:
        if axis.is_range and axis.spans(value) and value in axis and axis.find(value) is None:
            places.append(None)
            continue
        places.append(next((i for i, own in enumerate(choices) if same(own, value)), len(choices)))
        if places[-1] == len(choices):
            choices.append(value)
    labels, span = _labels(choices), distribution(axis)
    listed = CategoricalDistribution(labels or [None])
    label = name + _CHOICE * axis.is_range
    return [
        (name, span, _in_range(axis, value)) if place is None else (label, listed, labels[place])
        for value, place in zip(values, places, strict=True)
    ]


def _labels(values: Sequence[Any]) -> list[Any]:
    """Keep plain values, and name the others. Optuna finds a choice by ==, so 1 and 1.0 clash."""
    labels: dict[Any, None] = {}
    for place, value in enumerate(values):
        label = value.item() if isinstance(value, np.generic) else value
        if type(label) not in (str, int, float, bool, type(None)) or label != label:
            label = getattr(label, "__name__", None) or repr(label)
        if label in labels:
            label = str(label)
        labels[f"{label} ({place})" if label in labels else label] = None
    return list(labels)


class Sampled(Strategy):
    """Evaluate what a copy of an Optuna sampler proposes, but nothing twice."""

    def __init__(self, lattice: Lattice, sampler: Any, seed: int) -> None:
        import optuna

        super().__init__(lattice)
        if not isinstance(sampler, optuna.samplers.BaseSampler):
            raise TypeError(
                f"sampler must be an Optuna sampler, such as optuna.samplers.TPESampler(), or "
                f"None for the default. Got {sampler!r}."
            )
        self._fixed, sampler = without_fixed(sampler)
        self._check(self._fixed)
        self._rows: Iterator[Params] | None = None
        if isinstance(sampler, optuna.samplers.GridSampler):
            rows = grid_rows(sampler)
            for row in rows:
                self._check(row)
            self._rows = iter(rows)
        self._variables = [
            {name: _Variable(self._name(number, name), axis) for name, axis in grid.items()}
            for number, grid in enumerate(lattice.grids)
        ]
        with _silence():
            sampler = seeded_copy(sampler, seed)
            self._study = optuna.create_study(direction="maximize", sampler=sampler)
        # Some samplers call this when they are through, and it raises outside Study.optimize.
        self._study.stop = lambda: None  # type: ignore[method-assign]
        self._spare = Uniform(lattice, seed)
        self._scores: dict[tuple[Any, ...], float] = {}
        self._running: dict[tuple[Any, ...], optuna.Trial] = {}
        self._first: Params = {}
        self._leader: Trial | None = None

    def ask(self) -> Candidate | None:
        if self._rows is not None:
            return next(filter(self.claim, filter(None, map(self._complete, self._rows))), None)
        with _silence():
            for _ in range(_RETRIES):
                trial = self._study.ask()
                candidate = self._suggest(trial)
                if candidate is not None and self.claim(candidate):
                    self._running[self.lattice.key(candidate)] = trial
                    return candidate
                score = math.nan if candidate is None else self._scores[self.lattice.key(candidate)]
                self._study.tell(trial, **_outcome(score))
        spare = (self._complete(candidate.params) for candidate in iter(self._spare.ask, None))
        return next(filter(self.claim, filter(None, spare)), None)

    def claim(self, candidate: Candidate) -> bool:
        """Claim the exact values: two samples near one node are still two candidates."""
        if self.lattice.key(candidate) in self._scores:
            return False
        super().claim(candidate)
        self._scores[self.lattice.key(candidate)] = math.nan
        self._first = self._first or candidate.params
        return True

    def tell(self, trial: Trial) -> None:
        import optuna

        if trial.status == "complete" and (not self._leader or trial.score > self._leader.score):
            self._leader = trial
        key = self.lattice.key(trial)
        self._scores[key] = trial.score_beside(self._leader) if self._leader else trial.score
        outcome = _outcome(self._scores[key])
        with _silence():
            if key in self._running:
                self._study.tell(self._running.pop(key), **outcome)
                return
            grid, indices = trial.node
            params = {_GRID: grid} if len(self._variables) > 1 else {}
            for (name, variable), i in zip(self._variables[grid].items(), indices, strict=True):
                if name not in self._fixed:
                    params |= variable.encode(trial.params.get(name), i)
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=params,
                    distributions=self._distributions(grid),
                    state=outcome["state"],
                    value=outcome["values"],
                )
            )

    def _suggest(self, trial: Any) -> Candidate | None:
        n_grids = len(self._variables)
        grid = trial.suggest_categorical(_GRID, range(n_grids)) if n_grids > 1 else 0
        drawn = {name: suggest(trial, name, d) for name, d in self._distributions(grid).items()}
        indices, params = [], {}
        for name, variable in self._variables[grid].items():
            index: int | None
            if name not in self._fixed:
                index, params[name] = variable.decode(drawn)
            elif self._fixed[name] in variable.axis:
                index, params[name] = variable.axis.nearest(self._fixed[name]), self._fixed[name]
            else:
                return None
            indices.append(index or 0)
        return self.lattice.admit(Node(grid, tuple(indices)), params)

    def _distributions(self, grid: int) -> dict[str, BaseDistribution]:
        from optuna.distributions import CategoricalDistribution

        n_grids = len(self._variables)
        return ({_GRID: CategoricalDistribution(range(n_grids))} if n_grids > 1 else {}) | {
            label: own
            for name, variable in self._variables[grid].items()
            if name not in self._fixed
            for label, own in variable.distributions.items()
        }

    def _name(self, grid: int, name: str) -> str:
        return name if len(self.lattice.grids) == 1 else f"{grid}:{name}"

    def _complete(self, row: Params) -> Candidate | None:
        """Place `row`. What it leaves out keeps its value from the first candidate."""
        given = row | self._fixed
        known = self._first | given
        for number, grid in enumerate(self.lattice.grids):
            if row.keys() <= grid.keys() and all(given[n] in grid[n] for n in given if n in grid):
                missing = [n for n, axis in grid.items() if n not in known and len(axis) > 1]
                if missing and self._rows is not None:
                    raise ValueError(f"The GridSampler has no values for {missing}. Add them.")
                source = given if self._rows is None else known
                params = {n: source.get(n, axis.values[0]) for n, axis in grid.items()}
                indices = tuple(axis.nearest(params[n]) or 0 for n, axis in grid.items())
                return self.lattice.admit(Node(number, indices), params)
        return None

    def _check(self, params: Params) -> None:
        for name, value in params.items():
            if not any(name in grid and value in grid[name] for grid in self.lattice.grids):
                raise ValueError(
                    f"The sampler asks for {name}={value!r}, which is not in the search space. "
                    "Use the same names in both, and values that the space contains."
                )


class _Variable:
    """One axis as the sampler sees it, so that lists keep their order and densities their shape.

    Where choices stand beside a range, a second parameter picks one of them or the range.
    """

    def __init__(self, name: str, axis: Axis) -> None:
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        self.axis, self._name = axis, name
        self.distributions = {name: distribution(axis)}
        step = getattr(axis.source, "step", None)
        if axis.continuous and hasattr(axis.source, "ppf"):
            self._scale = "quantile"
            self.distributions[name] = FloatDistribution(*axis.source.cdf(axis.ends).tolist())
        elif axis.choices and not axis.is_range:
            self._scale = "label"
        elif axis.continuous or (step and axis.source.resolution is None):
            self._scale = "value"
        else:
            self._scale = "index"
            self.distributions[name] = IntDistribution(0, axis.n_ordered - 1)
        self._switch = name + _CHOICE if axis.is_range and axis.choices else None
        if self._switch:
            self.distributions[self._switch] = CategoricalDistribution(range(-1, len(axis.choices)))

    def decode(self, params: Params) -> tuple[int, Any]:
        """Give the nearest node and the exact value for what the sampler drew."""
        axis, drawn = self.axis, params[self._name]
        if self._switch and (choice := params[self._switch]) >= 0:
            return axis.n_ordered + choice, axis.choices[choice]
        if self._scale in ("index", "label"):
            index = int(self.distributions[self._name].to_internal_repr(drawn))
            return index, axis.values[index]
        low, step = axis.values[0], getattr(axis.source, "step", None)
        value = axis.source.ppf(drawn) if self._scale == "quantile" else drawn
        if step:
            value = low + round((value - low) / step) * step
        value = _in_range(axis, value)
        index = axis.nearest(value) or 0
        on_node = math.isclose(value, axis.values[index], rel_tol=1e-12, abs_tol=(step or 0) * 1e-9)
        return index, axis.values[index] if on_node else value

    def encode(self, value: Any, index: int) -> Params:
        """Undo `decode`. A value that is missing or outside the range stands at its node."""
        axis, params = self.axis, {}
        if self._switch:
            params[self._switch] = max(index - axis.n_ordered, -1)
            index = index if index < axis.n_ordered else 0
        exact = value if axis.spans(value) and value in axis else axis.values[index]
        if self._scale == "quantile":
            return {self._name: float(axis.source.cdf(_in_range(axis, exact)))}
        if self._scale == "label":
            return {self._name: self.distributions[self._name].to_external_repr(index)}
        return params | {self._name: index if self._scale == "index" else _in_range(axis, exact)}


def _outcome(score: float) -> dict[str, Any]:
    """Call a candidate with no score pruned: samplers avoid those, but ignore failed ones."""
    from optuna.trial import TrialState

    if math.isnan(score):
        return {"state": TrialState.PRUNED, "values": None}
    return {"state": TrialState.COMPLETE, "values": score}


@contextmanager
def _silence() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
