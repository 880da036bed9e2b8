"""`ProgressiveGridSearch`, the same search for any Python function."""

from __future__ import annotations

import math
import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from skhpo.history.history import History
from skhpo.history.subject import Subject
from skhpo.history.warm_start import WarmStartReport
from skhpo.pickling import SelfPickling
from skhpo.search.base import LOOP_CONSTRAINTS
from skhpo.search.course import draw_seed, plan_course
from skhpo.search.job import Evaluator, Job
from skhpo.search.keys import check_arguments
from skhpo.search.loop import run_search
from skhpo.search.memory import remember
from skhpo.search.outcome import Outcome, outcome_of
from skhpo.search.progress import progress
from skhpo.search.results import report_failures
from skhpo.search.sklearn_internals import StrOptions, validate_parameter_constraints
from skhpo.search.subjects import function_subject
from skhpo.search.tally import Budget, Tally
from skhpo.stop import Rule
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Candidate, FoldResult, Node, Trial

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
        self._tally: Tally | None = None
        self._asked: list[tuple[int, Candidate, float]] = []
        self._finished: Outcome | None = None
        self.warm_start_report_: WarmStartReport | None = None

    def optimize(self) -> Self:
        """Call the function until the search ends. Ctrl-C keeps the finished trials."""
        if self.func is None:
            raise ValueError("optimize() needs a function. Pass func, or use ask() and tell().")
        if self.history is not None and self._tally is not None:
            # What was told so far is kept apart from what the function itself will return.
            self._tally.close()
            self._finished = self._outcome
        function = _Function(self.func, self._sign, is_called=True)
        tally = self._open(function)
        tally.observers += progress(tally, self.verbose, "value", self._sign)
        try:
            run_search(tally, function, self.n_jobs)
        finally:
            tally.observers.clear()
            self._finished = Outcome.of(tally, "value", self._sign)
        if not tally.trials:
            raise ValueError("Nothing was evaluated: constraint rules out every node. Relax it.")
        report_failures(tally.trials, math.nan, scoring_too=True)
        return self

    def ask(self) -> Params | None:
        """Give the next parameters to evaluate, or `None` when the search is over."""
        tally = self._open()
        while (candidate := tally.ask()) is not None:
            number = tally.n_asked - 1
            if not (stored := tally.recall(candidate)):
                self._asked.append((number, candidate, time.perf_counter()))
                return dict(candidate.params)
            tally.note(number, candidate, stored)
            tally.tell(number, candidate, stored)
        tally.close()
        return None

    def tell(self, params: Params, value: float) -> None:
        """Report the function's value at `params`, asked for or not; NaN if it failed."""
        tally, score = self._open(), self._sign * _as_value(value)
        # 1 equals 1.0, yet they are different nodes.
        given = {name: (type(v), repr(v)) for name, v in params.items()}
        for place in reversed(range(len(self._asked))):
            if given == {k: (type(v), repr(v)) for k, v in self._asked[place][1].params.items()}:
                number, candidate, started = self._asked.pop(place)
                break
        else:
            number, candidate, started = tally.n_asked, self._adopt(params), time.perf_counter()
            tally.n_asked += 1
        folds = {0: FoldResult(score, time.perf_counter() - started)}
        tally.note(number, candidate, folds)
        tally.tell(number, candidate, folds)
        self._finished = None
        if not self._asked and (tally.stop_reason or tally.n_asked >= tally.most_trials):
            tally.close()

    def __iter__(self) -> Iterator[Params]:
        """Yield parameters until the search is over. Nothing is evaluated."""
        return iter(self.ask, None)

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
    def stop_reason_(self) -> str | None:
        """Why the search ended, as in `ProgressiveGridSearchCV`; `None` while it has not."""
        return self._tally.stop_reason if self._tally else None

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
        return vars(self) | {"_tally": None, "_asked": [], "_finished": self._outcome}

    @property
    def _outcome(self) -> Outcome | None:
        if self._finished is None and self._tally is not None:
            return Outcome.of(self._tally, "value", self._sign)
        return self._finished

    def _open(self, function: _Function | None = None) -> Tally:
        """Give the running tally, or a new one that knows the trials so far."""
        budget = Budget(self.n_trials, self.timeout, self.stop)
        if self._tally is None or self._finished is not None:
            seed = draw_seed(self.random_state)
            course = plan_course(self._lattice, self.strategy, budget, seed, racing=False)
            tally = Tally(course.strategy, course.budget, sign=self._sign)
            for trial in self._finished.trials if self._finished else ():
                tally.replay(trial)
            function = function or _Function(self.func, self._sign, is_called=False)
            self.warm_start_report_ = remember(self, tally, function, seed, "value", self._sign)
            self._tally, self._finished = tally, None
        return self._tally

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
            if grid.keys() == point.keys():
                found = [axis.nearest(point[name]) for name, axis in grid.items()]
                if len(indices := [i for i in found if i is not None]) == len(grid):
                    return Node(number, tuple(indices))
        raise ValueError(f"{point} is not in the space. Give each variable one of its values.")

    def _leader(self) -> Trial:
        ranked = outcome_of(self).ranked()
        if not ranked or ranked[0][1].status != "complete":
            raise ValueError("No trial has a value yet. Call optimize(), or tell() one.")
        return ranked[0][1]


class _Function(Evaluator):
    def __init__(self, func: Any, sign: int, is_called: bool) -> None:
        self._func, self._sign, self._is_called = func, sign, is_called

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
