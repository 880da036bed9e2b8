"""`ProgressiveGridSearch`, the same search for any Python function."""

from __future__ import annotations

import math
import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from skhpo._sklearn.base import LOOP_CONSTRAINTS
from skhpo._sklearn.internals import StrOptions, validate_parameter_constraints
from skhpo._sklearn.keys import check_arguments, default_arguments
from skhpo._sklearn.results import report_failures
from skhpo._sklearn.subjects import function_subject
from skhpo.engine.initial import Initial, with_initial
from skhpo.engine.job import Evaluator, Job
from skhpo.engine.options import SearchOptions
from skhpo.engine.outcome import Outcome, outcome_of
from skhpo.engine.pool import on_driver
from skhpo.engine.run import run, start
from skhpo.engine.state import SearchState
from skhpo.history.history import History
from skhpo.history.subject import Subject
from skhpo.pickling import SelfPickling
from skhpo.stop import Rule
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Candidate, FoldResult, Metric, Node, Trial
from skhpo.warm_start.review import WarmStartReport

if TYPE_CHECKING:
    import optuna
    import pandas as pd

_CONSTRAINTS = {
    **LOOP_CONSTRAINTS,
    "func": [callable, None],
    "direction": [StrOptions({"minimize", "maximize"})],
    "strategy": [StrOptions({"guided", "uniform"})],
    "n_jobs": [Integral, None],
    "verbose": ["verbose"],
}


class ProgressiveGridSearch(SelfPickling):
    """Optimise a function over a grid, from coarse to fine.

    Call `optimize`, or drive it yourself: iterate over it or call `ask`, and report each value
    with `tell`.

    Parameters
    ----------
    func : callable or None
        ``func(**params) -> float``. A call that raises or returns NaN is a failed trial.
    space : dict or list of dicts
        As `param_grid` in `ProgressiveGridSearchCV`.
    direction : {"minimize", "maximize"}, default="minimize"
    n_trials, timeout, stop, strategy, max_resolution, constraint, n_jobs, verbose, random_state
        As in `ProgressiveGridSearchCV`. `skhpo.stop.TargetReached` takes a value of `func`.
    initial : list of dicts, optional
        Settings to evaluate first, exactly as given. A missing key takes the default of `func`.
    history, warm_start
        As in `ProgressiveGridSearchCV`. Values that you `tell` are recorded, but reused only
        under ``History(path, assume_unchanged=True)``, since the code behind them is unseen.

    Examples
    --------
    >>> from skhpo import ProgressiveGridSearch, space
    >>> def bowl(x, n):
    ...     return (x - 0.25) ** 2 + abs(n - 3)
    >>> search = ProgressiveGridSearch(bowl, {"x": space.Real(0, 1, step=0.05), "n": range(10)})
    >>> search.optimize().best_params_
    {'n': 3, 'x': 0.25}
    """

    def __init__(
        self,
        func: Callable[..., float] | None,
        space: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        direction: Literal["minimize", "maximize"] = "minimize",
        *,
        n_trials: int | None = None,
        timeout: float | None = None,
        stop: Rule | Literal["auto"] | None = "auto",
        strategy: Literal["guided", "uniform"] = "guided",
        max_resolution: int = 10,
        constraint: Callable[[Params], bool] | None = None,
        initial: Initial = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        history: History | str | os.PathLike[str] | None = None,
        warm_start: bool | Literal["nearest", "learned"] = False,
        random_state: Any = None,
    ) -> None:
        self.func = func
        self.space = space
        self.direction = direction
        self.n_trials = n_trials
        self.timeout = timeout
        self.stop = stop
        self.strategy = strategy
        self.max_resolution = max_resolution
        self.constraint = constraint
        self.initial = initial
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.history = history
        self.warm_start = warm_start
        self.random_state = random_state
        validate_parameter_constraints(_CONSTRAINTS, vars(self), type(self).__name__)
        self._sign = 1 if direction == "maximize" else -1
        self._lattice = Lattice(space, max_resolution, constraint)
        if func is not None:
            check_arguments(func, self._lattice)
        self._state: SearchState | None = None
        self._asked: list[tuple[int, Candidate, float]] = []
        self._finished: Outcome | None = None
        self._with_initial(SearchOptions())  # raises if they lie outside the space

    def optimize(self) -> Self:
        """Call the function until the search ends. Ctrl-C keeps the finished trials."""
        if self.func is None:
            raise ValueError("optimize() needs a function. Pass func, or use ask() and tell().")
        options = self._options()
        if self._state is not None:
            # What was told so far is kept apart from what the function itself will return.
            self._state.close()
        self._state, self._asked, self._finished = None, [], self._outcome
        function = _Function(self.func, self._sign, is_called=True)
        outcome = run(function, self._lattice, options, partial(setattr, self, "_finished"))
        report_failures(outcome.trials, math.nan, scoring_too=True)
        return self

    def ask(self) -> Params | None:
        """Give the next parameters to evaluate, or `None` when the search is over."""
        state = self._open()
        while (candidate := state.ask()) is not None:
            number = state.n_asked - 1
            if not (stored := state.recall(candidate)):
                self._asked.append((number, candidate, time.perf_counter()))
                return dict(candidate.params)
            state.note(number, candidate, stored)
            state.tell(number, candidate, stored)
        state.close()
        return None

    def tell(self, params: Params, value: float) -> None:
        """Report the function's value at `params`, asked for or not; NaN if it failed."""
        state, score = self._open(), self._sign * _as_value(value)
        # 1 equals 1.0, yet they are different nodes.
        given = {name: (type(v), repr(v)) for name, v in params.items()}
        for place in reversed(range(len(self._asked))):
            if given == {k: (type(v), repr(v)) for k, v in self._asked[place][1].params.items()}:
                number, candidate, started = self._asked.pop(place)
                break
        else:
            number, candidate, started = state.n_asked, self._adopt(params), time.perf_counter()
            state.n_asked += 1
        folds = {0: FoldResult(score, time.perf_counter() - started)}
        state.note(number, candidate, folds)
        state.tell(number, candidate, folds)
        if not self._asked and (state.stop_reason or state.n_asked >= state.most_trials):
            state.close()

    def __iter__(self) -> Iterator[Params]:
        """Yield parameters until the search is over. Nothing is evaluated."""
        return iter(self.ask, None)

    @on_driver()
    def predict(self, points: Params | Iterable[Params] | pd.DataFrame) -> np.ndarray:
        """Estimate the function at the nodes nearest to `points`, from the trials so far.

        Parameters
        ----------
        points : dict, list of dicts or dataframe
            Each gives a value to every variable.

        Returns
        -------
        ndarray of shape (n_points,)
        """
        from skhpo.strategies.estimate import estimate

        self._leader()
        if hasattr(points, "to_dict"):
            points = points.to_dict("records")
        rows = [points] if isinstance(points, Mapping) else list(points)
        nodes = [self._nearest(dict(row)) for row in rows]
        return self._sign * estimate(self._lattice, outcome_of(self).trials, nodes)

    @property
    def best_params_(self) -> Params:
        """The parameters of the best trial."""
        return dict(self._leader().params)

    @property
    def best_value_(self) -> float:
        """The function's value at `best_params_`."""
        return self._leader().value

    @property
    def search_space_(self) -> Mapping[str, Any] | Sequence[Mapping[str, Any]]:
        """What is searched."""
        return self.space

    @property
    def stop_reason_(self) -> str | None:
        """Why the search ended, as in `ProgressiveGridSearchCV`; `None` while it has not."""
        return self._outcome.stop_reason if self._outcome else None

    @property
    def warm_start_report_(self) -> WarmStartReport | None:
        """Which experiments the warm start used, and why."""
        return self._outcome.warm_start_report if self._outcome else None

    @property
    def n_fits_(self) -> int:
        """The number of values that were computed, as against read from the history."""
        return len(outcome_of(self).trials) - self.n_reused_

    @property
    def n_reused_(self) -> int:
        """The number of values that were read from the history."""
        return sum(trial.folds[0].reused for trial in outcome_of(self).trials)

    def search_summary(self) -> pd.DataFrame:
        """Give the leaderboard: one row per trial, best first."""
        return outcome_of(self).summary()

    def to_study(self, storage: Any = None, study_name: str | None = None) -> optuna.Study:
        """Give the trials as an Optuna study, as `ProgressiveGridSearchCV.to_study` does."""
        return outcome_of(self).to_study(storage, study_name)

    def __repr__(self) -> str:
        name = getattr(self.func, "__name__", self.func)
        return f"ProgressiveGridSearch({name}, {self.space!r}, direction={self.direction!r})"

    def _repr_html_(self) -> str | None:
        return self._outcome.html() if self._outcome else None

    def __getstate__(self) -> dict[str, Any]:
        """Keep the trials; the strategy is told them again if the search goes on."""
        return vars(self) | {"_state": None, "_asked": [], "_finished": self._outcome}

    @property
    def _outcome(self) -> Outcome | None:
        return self._finished if self._state is None else Outcome.of(self._state)

    def _options(self) -> SearchOptions:
        earlier = self._outcome.trials if self._outcome else ()
        return self._with_initial(SearchOptions.of(self, is_drop_in=True, earlier=earlier))

    def _with_initial(self, options: SearchOptions) -> SearchOptions:
        if not self.initial:
            return options
        return with_initial(options, self._lattice, self.initial, default_arguments(self.func))

    def _open(self) -> SearchState:
        """Give the state behind `ask` and `tell`, which knows the trials so far."""
        if self._state is None:
            function = _Function(self.func, self._sign, is_called=False)
            self._state = start(function, self._lattice, self._options())
        return self._state

    def _adopt(self, params: Params) -> Candidate:
        candidate = self._lattice.locate(params)
        if candidate is None:
            raise ValueError(f"{params} is outside the space. Tell what ask() gave, unchanged.")
        if not self._open().strategy.claim(candidate):
            raise ValueError(f"{params} has been told already. Each node takes one value.")
        return candidate

    def _nearest(self, point: Params) -> Node:
        if (exact := self._lattice.locate(point)) is not None:
            return exact.node
        for number, grid in enumerate(self._lattice.grids):
            filled = {name: axis.values[0] for name, axis in grid.items()} | point
            found = [axis.nearest(filled[name]) for name, axis in grid.items()]
            if len(indices := [i for i in found if i is not None]) == len(filled):
                node = Node(number, tuple(indices))
                if grid.keys() - point.keys() <= self._lattice.inactive(node, filled):
                    return node
        raise ValueError(f"{point} is not in the space. Give each variable one of its values.")

    def _leader(self) -> Trial:
        ranked = outcome_of(self).ranked()
        if not ranked or ranked[0][1].status != "complete":
            raise ValueError("No trial has a value yet. Call optimize(), or tell() one.")
        return ranked[0][1]


class _Function(Evaluator):
    def __init__(self, func: Any, sign: int, is_called: bool) -> None:
        self._func, self._sign, self._is_called = func, sign, is_called
        self.metric = Metric("value", sign, targets_are_values=True)

    def subject(self, lattice: Lattice) -> Subject:
        return function_subject(self._func, self._sign, self._is_called)

    def evaluate(self, job: Job, fold: int) -> FoldResult:
        started = time.perf_counter()
        try:
            value = self._func(**job.candidate.params)
        except Exception:
            return FoldResult(math.nan, time.perf_counter() - started, error=traceback.format_exc())
        score = self._sign * _as_value(value)
        error = "The function returned NaN." if math.isnan(score) else None
        return FoldResult(score, time.perf_counter() - started, error=error)


def _as_value(value: Any) -> float:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
        raise TypeError(f"The function's value must be one number, got {value!r}.")
    return float(np.asarray(value).item())
