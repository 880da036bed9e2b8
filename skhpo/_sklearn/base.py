"""What the two cross-validated searches share."""

from __future__ import annotations

import copy
import math
import os
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import get_routing_for_object

from skhpo._sklearn.ensemble import choose_members, one_column, voting
from skhpo._sklearn.evaluation import CrossValidation, Hooks
from skhpo._sklearn.habits import refuse_habits
from skhpo._sklearn.inline import Expansion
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
from skhpo._sklearn.limits import ignored_keys, not_to_widen
from skhpo._sklearn.problem import Problem, Split
from skhpo._sklearn.results import cv_results, metric_names, report_failures, warn_of_non_finite
from skhpo._sklearn.rules import check_rule, may_pick_count, scoring_for
from skhpo.choose import Best, Rule
from skhpo.engine.notes import ends_reached
from skhpo.engine.options import SearchOptions
from skhpo.engine.outcome import Outcome, check_k, outcome_of
from skhpo.engine.pool import on_driver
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
    "initial": [Mapping, list, tuple, None],
    "random_state": ["random_state", np.random.Generator],
    "history": [str, os.PathLike, History, None],
    "warm_start": ["boolean", StrOptions({"nearest", "learned"})],
}


class SearchCV(SelfPickling, BaseSearchCV):
    """Runs the loop for a front end, which says what to evaluate and in which order."""

    _expansion: Expansion
    _parameter_constraints: dict[str, Any] = {
        **BaseSearchCV._parameter_constraints,
        **LOOP_CONSTRAINTS,
        "racing": ["boolean", StrOptions({"auto"})],
    }

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        refuse_habits(cls, kwargs)
        search: Self = super().__new__(cls)
        return search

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
        evaluator, lattice, options = self._prepare(X, y, params)
        callbacks, choice = _Callbacks(self, evaluator), _Choice(self, evaluator.problem)
        keep = partial(self._keep_results, evaluator.problem)
        observers = [callbacks, *evaluator.observers]
        try:
            choose = choice.ask if callable(self.refit) else None
            outcome = run(evaluator, lattice, options, keep, observers, choose)
            if evaluator.hooks is not None:
                evaluator.hooks.context.call_on_fit_task_end(estimator=self)
            # Where `GridSearchCV`'s results are not promised, a search without scores is an error.
            needs_scores = evaluator.needs_scores or not outcome.visits_all
            report_failures(outcome.trials, self.error_score, needs_scores)
            self._keep_table(evaluator.problem, outcome)
            if self.refit or not self.multimetric_:
                winner = self._choose_best(choice.row)
                self._finish(evaluator, winner, callbacks.context)
            self._keep_notes(evaluator)
        finally:
            evaluator.close()
        evaluator.problem.notify(callbacks.context, "on_fit_task_end", estimator=self, X=X, y=y)
        return self

    def score(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Score the best estimator on the given data, by the metric that guided the search."""
        twin = copy.copy(self)
        twin.scoring = scoring_for(self.refit, self.scoring)
        if callable(self.refit) and getattr(self, "multimetric_", False):
            twin.refit = next(iter(outcome_of(self).metrics))
        return BaseSearchCV.score(twin, X, y, **params)

    def search_summary(self) -> pd.DataFrame:
        """Give the leaderboard: one row per trial, best first, each metric in its natural sign."""
        return outcome_of(self).summary()

    @property
    def curves_(self) -> pd.DataFrame:
        """What Keras fits logged: a row for each ``trial``, ``fold`` and ``epoch``."""
        return outcome_of(self).curves()

    def best_estimators(self, X: Any, y: Any = None, k: int = 3, **params: Any) -> list[Any]:
        """Fit the `k` leading candidates on the given data, as the refit fits the winner.

        Parameters
        ----------
        X, y : array-like
            The training data.
        k : int, default=3
            Fewer come back if fewer trials have a score.
        **params
            As in `fit`.

        Returns
        -------
        list of estimators
            The winner, then the trials that ran every fold from the best down, then the others.
        """
        leaders = outcome_of(self).leaders()[: check_k(k)]
        return self._fit_trials([trial for _, trial in leaders], X, y, params)

    def ensemble(self, X: Any, y: Any, k: int = 3, **params: Any) -> Any:
        """Fit the `k` leading candidates on the given data, and let them vote.

        Parameters
        ----------
        X, y : array-like
            The training data.
        k : int, default=3
            A candidate whose scores only repeat a better one's is passed over, and one that is
            clearly worse than the winner gets no vote.
        **params
            As in `fit`.

        Returns
        -------
        VotingClassifier or VotingRegressor
            Fitted. Classifiers average their probabilities, if they all have them.
        """
        members = choose_members(outcome_of(self), check_k(k))
        trials = [member.trial for member in members]
        return voting(members, self._fit_trials(trials, X, one_column(y), params))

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

    @on_driver()
    def _prepare(
        self, X: Any, y: Any, params: dict[str, Any]
    ) -> tuple[CrossValidation, Lattice, SearchOptions]:
        _check_lengths(X, params)
        options = SearchOptions.of(self)
        if isinstance(self.refit, Rule):
            options = replace(options, guide=self.refit.guide)
        elif options.racing == "auto" and callable(self.refit):
            options = replace(options, racing=False)  # it may read the splits
        evaluator, lattice, options = self._plan(X, y, take_param_rows(X, params), options)
        check_rule(self.refit, lattice)
        if not may_pick_count(self.refit, evaluator.problem.estimator, lattice):
            options = replace(options, picks_count=False)
        return evaluator, lattice, options

    def _fit_trials(self, trials: list[Trial], X: Any, y: Any, params: dict[str, Any]) -> list[Any]:
        if not trials:
            raise ValueError("No trial of this search has a score, so there is nothing to fit.")
        twin = copy.copy(self)
        twin.initial = None
        # Nothing is cross-validated, so a splitter that cannot split these rows need not.
        routing = get_routing_for_object(self.cv if hasattr(self.cv, "split") else KFold())
        if isinstance(self.cv, Iterator) or routing.consumes("split", {"groups"} - params.keys()):
            twin.cv = KFold(2)
        X, y = indexable(*self._readable(X, y))
        evaluator = twin._prepare(X, y, params)[0]
        try:
            return [evaluator.refit(trial, None) for trial in trials]
        finally:
            evaluator.close()

    def _row_order(self, outcome: Outcome) -> list[Trial]:
        return sorted(outcome.trials, key=lambda trial: outcome.lattice.row_key(trial.node))

    def _pose(self, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Problem:
        """Route the parameters and split the rows."""
        if callable(self.scoring):
            check_scoring(estimator, self.scoring)  # refuses a metric that is not a scorer
        twin = copy.copy(self)
        twin.estimator, twin.scoring = estimator, scoring_for(self.refit, self.scoring)
        scorer, routed = route(twin, params)
        return Problem(
            estimator,
            X,
            y,
            self._split(estimator, X, y, routed.splitter.split),
            dict(routed.estimator.fit),
            scorer,
            dict(routed.scorer.score),
            guide=self._guide(),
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

    def _guide(self) -> str | None:
        """Name the one of several metrics that guides the search; `None` means the first."""
        if isinstance(self.refit, Rule):
            return self.refit.metric
        return self.refit if isinstance(self.refit, str) else None

    def _metric(self, scorer: Any) -> Metric:
        """Describe the metric that guides the search."""
        guide = self._guide()
        if (several := scorers_by_name(scorer)) is not None:
            name = guide if guide in several else next(iter(several))
            return _named(describe_scorer(several[name]), name)
        metric = describe_scorer(scorer)
        given = self.scoring if isinstance(self.scoring, str) else None
        return _named(metric, given or (guide if metric.name == "score" else None))

    def _described(self, problem: Problem, outcome: Outcome) -> Outcome:
        """Add to an outcome what the engine does not know: the other metrics and their bounds."""
        names, scorers = metric_names(outcome.trials), scorers_by_name(problem.scorer) or {}
        names.sort(key=lambda name: name != problem.guide)
        metrics = {name: _named(describe_scorer(scorers.get(name)), name) for name in names}
        fill = math.nan if isinstance(self.error_score, str) else self.error_score
        n_train, n_test = (sum(map(len, side)) for side in zip(*problem.splits, strict=True))
        ratio = n_test / max(n_train, 1)
        outcome = replace(outcome, metrics=metrics, error_score=fill, test_ratio=ratio)
        if names and outcome.metric == "score":
            outcome = replace(outcome, metric=names[0])
        if isinstance(self.refit, Best) and names:
            trials = [self.refit.unguided(trial) for trial in outcome.trials]
            return replace(outcome, trials=trials, at_least=self.refit.at_least)
        return outcome

    def _keep_results(self, problem: Problem, outcome: Outcome) -> None:
        """Drop the last winner, so that it cannot be mistaken for this search's."""
        for name in [name for name in vars(self) if name.startswith("best_")]:
            delattr(self, name)
        for name in ("cv_results_", "refit_time_", "feature_names_in_", "_outcome"):
            self.__dict__.pop(name, None)
        if outcome.stop_reason == "interrupted":
            self._keep_table(problem, outcome)

    def _keep_table(self, problem: Problem, outcome: Outcome) -> None:
        outcome = self._described(problem, outcome)
        self.__dict__.update(outcome.attributes())
        self.scorer_ = scorers_by_name(problem.scorer) or problem.scorer
        self.multimetric_ = bool(outcome.metrics)
        self.n_splits_ = outcome.n_folds
        self.cv_results_ = cv_results(outcome, self._row_order(outcome), self.return_train_score)
        warn_of_non_finite(self.cv_results_)
        if self.multimetric_ and outcome.stop_reason != "interrupted":
            check_refit(self, list(outcome.metrics))

    def _choose_best(self, row: int | None) -> Trial:
        """Name the winner. `row` is the refit rule's choice, if it has made one already."""
        outcome, results = outcome_of(self), self.cv_results_
        rows = self._row_order(outcome)
        if callable(self.refit):
            self.best_index_: Any = apply_refit_rule(self.refit, results) if row is None else row
            self._outcome = replace(outcome, chosen=rows[self.best_index_].number)
        else:
            self.best_index_ = np.argmax(np.equal([t.number for t in rows], outcome.winner.number))
        if not callable(self.refit) or isinstance(self.refit, Rule):
            name = next(iter(outcome.metrics), "score")
            self.best_score_ = results[f"mean_test_{name}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]
        return rows[self.best_index_]

    def _keep_notes(self, evaluator: CrossValidation) -> None:
        outcome, problem = outcome_of(self), evaluator.problem
        at_ends = outcome.winner.params | ends_reached(outcome.winner, outcome.lattice)
        self._outcome = replace(
            outcome,
            is_refitted=bool(self.refit),
            not_to_widen=not_to_widen(problem.estimator, at_ends, problem.X),
            ignored=ignored_keys(problem.estimator, outcome.trials, outcome.lattice),
            notes=(*outcome.notes, *evaluator.notes(outcome.winner)),
        )

    def _finish(self, evaluator: CrossValidation, winner: Trial, context: Any) -> None:
        if self._expansion.is_needed:
            self.best_params_ = self._expansion.completed(winner.params)
        evaluator.deliver(winner)
        if (n_rounds := evaluator.best_iteration(winner)) is not None:
            self.best_iteration_ = n_rounds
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
        return any(map(callable, (self.constraint, self.stop, self.refit)))

    def _html_repr(self) -> str:
        diagram: str = super()._html_repr()
        return self._outcome.html() + diagram if hasattr(self, "_outcome") else diagram


class _Choice:
    """Asks the refit rule while the search can still finish a raced-out trial for it."""

    def __init__(self, search: SearchCV, problem: Problem) -> None:
        self._search, self._problem = search, problem
        self.row: int | None = None
        """The rule's last choice, unless that needed more folds."""

    def ask(self, outcome: Outcome) -> Trial:
        search, self.row = self._search, None
        described = search._described(self._problem, outcome)
        results = cv_results(described, search._row_order(described), search.return_train_score)
        try:
            row = apply_refit_rule(search.refit, results)
        except Exception:
            # It is asked again once `cv_results_` is kept, and raises then.
            return next(trial for trial in outcome.trials if trial.status != "raced_out")
        trial: Trial = outcome.trials[results["trial"][row]]
        self.row = None if trial.status == "raced_out" else row
        return trial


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


def _named(metric: Metric, name: str | None) -> Metric:
    name = name or metric.name
    return metric._replace(name=name.removeprefix("neg_") if metric.sign < 0 else name)


def _check_lengths(X: Any, params: dict[str, Any]) -> None:
    for key, value in params.items():
        per_row = key.rpartition("__")[2] in ("sample_weight", "groups")
        if per_row and np.iterable(value) and count_rows(value) != count_rows(X):
            raise ValueError(
                f"Found inconsistent numbers of samples: {key} has {count_rows(value)} entries "
                f"and X has {count_rows(X)} rows. Pass one entry for each row."
            )
