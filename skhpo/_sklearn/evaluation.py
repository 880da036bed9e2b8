"""Fit and score one candidate on one split, as `GridSearchCV` does."""

from __future__ import annotations

import math
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from skhpo._sklearn.internals import (
    BaseScorer,
    MultimetricScorer,
    PassthroughScorer,
    scorers_by_name,
)
from skhpo._sklearn.prefixes import PrefixCache, Shortcut
from skhpo._sklearn.problem import Problem, Split
from skhpo._sklearn.quick_scores import QuickScores
from skhpo._sklearn.subjects import output_checksum, problem_subject
from skhpo.engine.job import Evaluator, Job
from skhpo.engine.state import Observer
from skhpo.history.subject import Subject
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import FoldResult, Trial

Scores = tuple[dict[str, float], dict[str, str]]
View = Callable[[np.ndarray, str], tuple[Any, Any, Any]]
"""For some rows and the name of their side, gives the estimator, `X` and `y` for a scorer."""


class Hooks(NamedTuple):
    """Where to report tasks to scikit-learn's callbacks."""

    search: Any
    context: Any
    problem: Problem

    @contextmanager
    def task(self, estimator: Any, X: Any, y: Any, rows: Any, **name: Any) -> Iterator[None]:
        context = self.context.subcontext(**name)
        facts = {"estimator": self.search, "X": X, "y": y}
        try:
            with context.propagate_callback_context(estimator):
                self.problem.notify(context, "on_fit_task_begin", rows, **facts)
                yield
        finally:
            self.problem.notify(context, "on_fit_task_end", rows, **facts)


class CrossValidation(Evaluator):
    """Evaluates candidates for any scikit-learn estimator."""

    hooks: Hooks | None = None
    observers: Sequence[Observer] = ()
    """What follows the search from the driver on behalf of this evaluator."""

    def __init__(self, problem: Problem, lattice: Lattice) -> None:
        self.problem = problem
        self.n_folds, self.metric = len(problem.splits), problem.metric
        self.has_several_metrics = scorers_by_name(problem.scorer) is not None
        self.quick_scores = QuickScores(problem.scorer)
        self._prefixes = PrefixCache({name for grid in lattice.grids for name in grid})

    def configure(self, params: Params) -> Any:
        """Make a fresh estimator with `params` set."""
        return clone(self.problem.estimator).set_params(**clone(params, safe=False))

    def evaluate(self, job: Job, fold: int) -> FoldResult:
        problem, estimator = self.problem, self.configure(job.candidate.params)
        train, test = self.prepare(estimator, job, fold)
        fit_params = problem.take_params(problem.fit_params, train)
        started = time.perf_counter()
        shortcut = self.shortcut(estimator, job, fit_params)
        if shortcut is None:
            X, y = problem.take(estimator, train)
        try:
            if shortcut is None:
                with self.task(estimator, X, y, job, fold, train):
                    fit(estimator, X, y, fit_params)
            else:
                take = partial(problem.take, estimator, train)
                started -= shortcut.fit((fold, len(train)), take, not self.is_drop_in)
        except Exception:
            if problem.error_score == "raise":
                raise
            return FoldResult(math.nan, time.perf_counter() - started, error=traceback.format_exc())
        fit_time = time.perf_counter() - started
        # With several metrics a pipeline transforms the rows more than once.
        skips_steps = (
            shortcut is not None
            and only_predicts(problem.scorer)
            and (shortcut.is_proven or not self.has_several_metrics)
        )

        def view(rows: np.ndarray, side: str) -> tuple[Any, Any, Any]:
            take = partial(problem.take, estimator, rows, train)
            if shortcut is not None and skips_steps:
                return shortcut.rest, *shortcut.transformed(side, take)
            return estimator, *take()

        result = self.scored(estimator, job, fold, train, test, fit_time, view)
        if shortcut is not None:
            shortcut.share(was_exposed=not skips_steps)
        return result

    def scored(
        self,
        estimator: Any,
        job: Job,
        fold: int,
        train: np.ndarray,
        test: np.ndarray,
        fit_time: float,
        view: View | None = None,
        quick: Callable[[str], Any] = lambda side: None,
    ) -> FoldResult:
        """Score a fitted estimator, or what `view` gives in its place.

        `quick` may give, for a side, what stands in for the scorer.
        """
        problem, started = self.problem, time.perf_counter()
        view = view or (lambda rows, side: (estimator, *problem.take(estimator, rows, train)))

        def scores(rows: np.ndarray, side: str) -> Scores:
            params = problem.take_params(problem.score_params, rows)
            return self._score(quick(side) or problem.scorer, partial(view, rows, side), params)

        test_scores, errors = scores(test, "test")
        score_time = time.perf_counter() - started
        train_scores = scores(train, "train")[0] if problem.return_train_score else {}
        is_sampled = self.samples_outputs and fold == 0 and not errors
        outputs = output_checksum(*view(test, "test")[:2]) if is_sampled else None
        guide = problem.guide if problem.guide in test_scores else next(iter(test_scores))
        result = FoldResult(
            math.nan if guide in errors else test_scores[guide],
            fit_time,
            score_time,
            test={} if guide == _SINGLE else test_scores,
            train={"score" if k == _SINGLE else k: v for k, v in train_scores.items()},
            error=errors.get(guide),
            scoring_failed=guide in errors,
            outputs=outputs,
        )
        return self.conclude(result, estimator, job, fold)

    def subject(self, lattice: Lattice) -> Subject:
        return problem_subject(self.problem)

    def failure(self, message: str) -> FoldResult:
        if self.problem.error_score == "raise":
            raise RuntimeError(message)
        return super().failure(message)

    def prepare(self, estimator: Any, job: Job, fold: int) -> Split:
        """Get a configured estimator ready for one fit, and give the rows to fit and to score."""
        return self.problem.splits[fold]

    def conclude(self, result: FoldResult, fitted: Any, job: Job, fold: int) -> FoldResult:
        """Add to a scored fit's result what only the fitted estimator knows."""
        return result

    def refit(self, winner: Trial, hooks: Hooks | None) -> Any:
        """Fit the winner on all rows."""
        return self.fit_all(self.configure(winner.params), self.problem.fit_params, hooks)

    def fit_all(self, estimator: Any, params: Params, hooks: Hooks | None) -> Any:
        X, y = self.problem.X, self.problem.y
        name = "refit-with-best-params"
        with hooks.task(estimator, X, y, None, task_name=name) if hooks else nullcontext():
            fit(estimator, X, y, params)
        return estimator

    def deliver(self, winner: Trial) -> object:
        """Put what the winner's fits wrote where the user asked for it."""
        return None

    def notes(self, winner: Trial) -> list[str]:
        """Give what else the summary should say of the winner."""
        return []

    def best_iteration(self, trial: Trial) -> int | None:
        """Give the number of rounds that a booster's early stopping picked for a refit."""
        return None

    def shortcut(self, estimator: Any, job: Job, fit_params: Params) -> Shortcut | None:
        """Plan a fit that shares the first steps of a pipeline with others, if it can."""
        params = job.candidate.params
        return None if self.hooks else self._prefixes.shortcut(estimator, params, fit_params)

    def task(self, estimator: Any, X: Any, y: Any, job: Job, fold: int, rows: np.ndarray) -> Any:
        """Give the context in which one fit is reported to scikit-learn's callbacks."""
        if self.hooks is None:
            return nullcontext()
        name, task_id = "candidate-split-evaluation", job.number * self.n_folds + fold
        return self.hooks.task(estimator, X, y, rows, task_name=name, task_id=task_id)

    def _score(self, scorer: Any, view: Any, params: Params) -> Scores:
        """Give each metric's score, and the traceback of each that could not be computed."""
        error_score = self.problem.error_score
        try:
            estimator, X, y = view()
            found = (
                scorer(estimator, X, **params) if y is None else scorer(estimator, X, y, **params)
            )
        except Exception:
            if error_score == "raise":
                raise
            errors = {_SINGLE: traceback.format_exc()}
            found = {_SINGLE: error_score}
        else:
            found = dict(found) if isinstance(found, Mapping) else {_SINGLE: found}
            # In place of a metric that raised, scikit-learn puts its traceback.
            caught = found if isinstance(scorer, MultimetricScorer) else {}
            errors = {name: text for name, text in caught.items() if isinstance(text, str)}
            found |= dict.fromkeys(errors, error_score)
        for text in errors.values():
            warnings.warn(
                "Scoring failed. The score on this train-test partition for these parameters "
                f"will be set to {error_score}. Details: \n{text}",
                stacklevel=2,
            )
        return {name: _number(value, scorer) for name, value in found.items()}, errors


_SINGLE = ""  # the name of a scorer's only metric


def fit(estimator: Any, X: Any, y: Any, params: Params) -> None:
    if y is None:
        estimator.fit(X, **params)
    else:
        estimator.fit(X, y, **params)


def only_predicts(scorer: Any) -> bool:
    """Say whether `scorer` can't tell a pipeline from its last steps on transformed rows."""
    if (several := scorers_by_name(scorer)) is not None:
        return all(map(only_predicts, several.values()))
    return isinstance(scorer, BaseScorer | PassthroughScorer) or hasattr(scorer, "only_predicts")


def _number(value: Any, scorer: Any) -> float:
    if hasattr(value, "item"):
        with suppress(ValueError):
            value = value.item()
    if not isinstance(value, Number):
        raise ValueError(
            f"scoring must return a number, got {value!r} ({type(value)}) instead. "
            f"(scorer={scorer})"
        )
    return float(value)  # type: ignore[arg-type]
