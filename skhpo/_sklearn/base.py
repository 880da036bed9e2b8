"""What the two cross-validated searches share."""

from __future__ import annotations

import os
import time
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from skhpo._sklearn.evaluation import CrossValidation, Hooks, Problem, Split
from skhpo._sklearn.internals import (
    BaseSearchCV,
    Interval,
    StrOptions,
    apply_refit_rule,
    callback_context,
    callback_metadata,
    check_refit,
    count_rows,
    describe_scorer,
    fit_context,
    has_callbacks,
    route,
    scorers_by_name,
    take_param_rows,
)
from skhpo._sklearn.results import cv_results, metric_names, report_failures
from skhpo.engine.options import SearchOptions
from skhpo.engine.outcome import Outcome, outcome_of
from skhpo.engine.run import run
from skhpo.engine.state import Observer, SearchState
from skhpo.history.history import History
from skhpo.pickling import SelfPickling
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Metric, Trial

if TYPE_CHECKING:
    import optuna
    import pandas as pd

LOOP_CONSTRAINTS: dict[str, list[Any]] = {
    "n_trials": [Interval(Integral, 1, None, closed="left"), None],
    "timeout": [Interval(Real, 0, None, closed="neither"), None],
    "stop": [StrOptions({"auto"}), callable, None],
    "constraint": [callable, None],
    "random_state": ["random_state", np.random.Generator],
    "history": [str, os.PathLike, History, None],
    "warm_start": ["boolean", StrOptions({"nearest", "learned"})],
}


class SearchCV(SelfPickling, BaseSearchCV):
    """Runs the loop for a front end, which says what to evaluate and in which order."""

    _parameter_constraints: dict[str, Any] = {
        **BaseSearchCV._parameter_constraints,
        **LOOP_CONSTRAINTS,
        "racing": ["boolean", StrOptions({"auto"})],
    }

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, then refit the best candidate on all the data.

        Parameters
        ----------
        X : array-like, sparse matrix or dataframe
            The training data, in any form that the estimator takes.
        y : array-like, optional
            The targets.
        **params
            Passed to the estimator's ``fit``, the scorer and the splitter as in `GridSearchCV`:
            ``groups``, ``sample_weight`` and so on.

        Returns
        -------
        self
        """
        X, y = indexable(*self._readable(X, y))
        _check_lengths(X, params)
        options = SearchOptions.of(self)
        if options.racing == "auto" and callable(self.refit):
            options = replace(options, racing=False)
        evaluator, lattice, options = self._plan(X, y, take_param_rows(X, params), options)
        callbacks = _Callbacks(self, evaluator)
        keep = partial(self._keep_results, evaluator.problem)
        try:
            outcome = run(evaluator, lattice, options, keep, [callbacks, *evaluator.observers])
            if evaluator.hooks is not None:
                evaluator.hooks.context.call_on_fit_task_end(estimator=self)
            # Where `GridSearchCV`'s results are not promised, a search without scores is an error.
            needs_scores = evaluator.needs_scores or not outcome.visits_all
            report_failures(outcome.trials, self.error_score, needs_scores)
            self._keep_table(evaluator.problem, outcome)
            if self.refit or not self.multimetric_:
                self._finish(evaluator, self._choose_best(outcome), callbacks.context)
        finally:
            evaluator.close()
        evaluator.problem.notify(callbacks.context, "on_fit_task_end", estimator=self, X=X, y=y)
        return self

    def search_summary(self) -> pd.DataFrame:
        """Give the leaderboard: one row per trial, best first, the metric in its natural sign."""
        return outcome_of(self).summary()

    def to_study(self, storage: Any = None, study_name: str | None = None) -> optuna.Study:
        """Give the trials as an Optuna study, for its plots and its dashboard.

        Parameters
        ----------
        storage : str, optional
            Where to keep the study, such as ``"sqlite:///search.db"``. By default, in memory.
        study_name : str, optional
            By default, a new unique name.
        """
        return outcome_of(self).to_study(storage, study_name)

    def _readable(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Give the data in a form whose rows scikit-learn can pick."""
        return X, y

    @abstractmethod
    def _plan(
        self, X: Any, y: Any, params: dict[str, Any], options: SearchOptions
    ) -> tuple[CrossValidation, Lattice, SearchOptions]:
        """Check the arguments, and give those of `run`."""

    def _row_order(self, outcome: Outcome) -> list[Trial]:
        return sorted(outcome.trials, key=lambda trial: outcome.lattice.row_key(trial.node))

    def _pose(self, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Problem:
        """Route the parameters and split the rows."""
        if callable(self.scoring):
            check_scoring(estimator, self.scoring)  # refuses a metric that is not a scorer
        scorer, routed = route(self, params)
        return Problem(
            estimator,
            X,
            y,
            self._split(estimator, X, y, routed.splitter.split),
            dict(routed.estimator.fit),
            scorer,
            dict(routed.scorer.score),
            guide=self.refit if isinstance(self.refit, str) else None,
            error_score=self.error_score,
            return_train_score=self.return_train_score,
            callback_metadata=callback_metadata(routed, params),
            metric=self._metric(scorer),
            groups=routed.splitter.split.get("groups"),
        )

    def _split(self, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> list[Split]:
        cv = check_cv(self.cv, y, classifier=is_classifier(estimator))
        expected = cv.get_n_splits(X, y, **params)
        splits = [(np.asarray(train), np.asarray(test)) for train, test in cv.split(X, y, **params)]
        if len(splits) != expected:
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {expected} splits, got {len(splits)}"
            )
        if not splits:
            raise ValueError(
                "No fits were performed. Was the CV iterator empty? A generator is used up by "
                "one fit: pass the splitter itself, or a list of splits."
            )
        return splits

    def _metric(self, scorer: Any) -> Metric:
        """Describe the metric that guides the search."""
        guide = self.refit if isinstance(self.refit, str) else None
        name = self.scoring if isinstance(self.scoring, str) else None
        if (several := scorers_by_name(scorer)) is not None:
            name = guide or next(iter(several))
            scorer = several[name]
        metric = describe_scorer(scorer)
        name = name or (guide if metric.name == "score" else None) or metric.name
        return metric._replace(name=name.removeprefix("neg_") if metric.sign < 0 else name)

    def _keep_results(self, problem: Problem, outcome: Outcome) -> None:
        """Drop the last winner, so that it cannot be mistaken for this search's."""
        for name in [name for name in vars(self) if name.startswith("best_")]:
            delattr(self, name)
        for name in ("cv_results_", "refit_time_", "feature_names_in_", "_outcome"):
            self.__dict__.pop(name, None)
        if outcome.stop_reason == "interrupted":
            self._keep_table(problem, outcome)

    def _keep_table(self, problem: Problem, outcome: Outcome) -> None:
        rows = self._row_order(outcome)
        self.__dict__.update(outcome.attributes())
        self.scorer_ = scorers_by_name(problem.scorer) or problem.scorer
        self.multimetric_ = bool(metric_names(rows))
        self.n_splits_ = outcome.n_folds
        self.cv_results_ = cv_results(rows, problem)
        if self.multimetric_ and outcome.stop_reason != "interrupted":
            check_refit(self, metric_names(rows))

    def _choose_best(self, outcome: Outcome) -> Trial:
        results, rows = self.cv_results_, self._row_order(outcome)
        if callable(self.refit):
            self.best_index_: Any = apply_refit_rule(self.refit, results)
        else:
            self.best_index_ = np.argmax(np.equal([t.number for t in rows], outcome.winner.number))
            name = self.refit if self.multimetric_ else "score"
            self.best_score_ = results[f"mean_test_{name}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]
        return rows[self.best_index_]

    def _finish(self, evaluator: CrossValidation, winner: Trial, context: Any) -> None:
        if not self.refit:
            return
        started = time.perf_counter()
        hooks = evaluator.hooks._replace(context=context) if evaluator.hooks else None
        self.best_estimator_ = evaluator.refit(winner, hooks)
        self.refit_time_ = time.perf_counter() - started
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_

    def __sklearn_is_fitted__(self) -> bool:
        """An interrupted search has results, but no model."""
        needed = "best_estimator_" if self.refit else "cv_results_"
        return hasattr(self, needed)

    def _needs_full_pickler(self) -> bool:
        return callable(self.constraint) or callable(self.stop)

    def _html_repr(self) -> str:
        diagram: str = super()._html_repr()
        return self._outcome.html() + diagram if hasattr(self, "_outcome") else diagram


class _Callbacks(Observer):
    """Opens the tasks that scikit-learn's callbacks follow."""

    def __init__(self, search: SearchCV, evaluator: CrossValidation) -> None:
        self._search, self._evaluator = search, evaluator

    def on_start(self, state: SearchState) -> None:
        search, problem = self._search, self._evaluator.problem
        self.context = callback_context(search, n_subtasks=1 + bool(search.refit))
        problem.notify(
            self.context, "on_fit_task_begin", estimator=search, X=problem.X, y=problem.y
        )
        if has_callbacks(search):
            is_known = state.budget.covers(state.most_trials) and not state.racing
            n_fits = state.most_trials * state.n_folds if is_known else None
            task = self.context.subcontext("search", max_subtasks=n_fits, sequential_subtasks=False)
            self._evaluator.hooks = Hooks(
                search, task.call_on_fit_task_begin(estimator=search), problem
            )


def _check_lengths(X: Any, params: dict[str, Any]) -> None:
    for key, value in params.items():
        per_row = key.rpartition("__")[2] in ("sample_weight", "groups")
        if per_row and np.iterable(value) and count_rows(value) != count_rows(X):
            raise ValueError(
                f"Found inconsistent numbers of samples: {key} has {count_rows(value)} entries "
                f"and X has {count_rows(X)} rows. Pass one entry for each row."
            )
