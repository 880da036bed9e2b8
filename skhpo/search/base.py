"""What the two cross-validated searches share."""

from __future__ import annotations

import time
from abc import abstractmethod
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from skhpo.pickling import SelfPickling
from skhpo.search.course import Course, draw_seed
from skhpo.search.cross_validation import CrossValidation, Hooks, Problem, Split
from skhpo.search.loop import run_search
from skhpo.search.memory import HISTORY_CONSTRAINTS, remember
from skhpo.search.outcome import Outcome, outcome_of
from skhpo.search.progress import progress
from skhpo.search.results import cv_results, metric_names, report_failures
from skhpo.search.sklearn_internals import (
    BaseScorer,
    BaseSearchCV,
    Interval,
    MultimetricScorer,
    StrOptions,
    callback_context,
    callback_metadata,
    count_rows,
    fit_context,
    take_param_rows,
)
from skhpo.search.tally import Budget, Tally
from skhpo.stop import targets
from skhpo.trial import Trial

if TYPE_CHECKING:
    import optuna
    import pandas as pd

LOOP_CONSTRAINTS: dict[str, list[Any]] = {
    "n_trials": [Interval(Integral, 1, None, closed="left"), None],
    "timeout": [Interval(Real, 0, None, closed="neither"), None],
    "stop": [StrOptions({"auto"}), callable, None],
    "constraint": [callable, None],
    "random_state": ["random_state", np.random.Generator],
    **HISTORY_CONSTRAINTS,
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
        seed = draw_seed(self.random_state)
        evaluator, course = self._plan(X, y, take_param_rows(X, params), seed)
        metric, sign = self._describe_metric(evaluator.problem)
        tally = self._open_tally(evaluator, course, metric, sign)
        self.warm_start_report_ = remember(self, tally, evaluator, seed, metric, sign)
        context = self._begin_callbacks(evaluator, tally)
        self._forget_last_fit()
        try:
            score_blind = course.visits_all and not tally.racing
            run_search(tally, evaluator, self.n_jobs, self.pre_dispatch, score_blind)
        except KeyboardInterrupt:
            self._keep_results(tally, evaluator.problem, metric, sign)
            raise
        if evaluator.hooks is not None:
            evaluator.hooks.context.call_on_fit_task_end(estimator=self)
        if not tally.trials:
            raise ValueError("No fits were performed: constraint rules out every node. Relax it.")
        # Where `GridSearchCV`'s results are not promised, a search without scores is an error.
        needs_scores = evaluator.needs_scores or not course.visits_all
        report_failures(tally.trials, self.error_score, needs_scores)
        rows = self._keep_results(tally, evaluator.problem, metric, sign)
        if self.refit or not self.multimetric_:
            self._finish(evaluator, rows[self._choose_best()], context)
        evaluator.close()
        evaluator.problem.notify(context, "on_fit_task_end", estimator=self, X=X, y=y)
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
        self, X: Any, y: Any, params: dict[str, Any], seed: int
    ) -> tuple[CrossValidation, Course]:
        """Check the arguments, and say what evaluates candidates and what proposes them."""

    def _row_order(self, tally: Tally) -> list[Trial]:
        lattice = tally.strategy.lattice
        return sorted(tally.trials, key=lambda trial: (lattice.row_key(trial.node), trial.number))

    def _budget(self) -> Budget:
        return Budget(self.n_trials, self.timeout, self.stop)

    def _pose(self, estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> tuple[Problem, Any]:
        """Route the parameters and split the rows. Also give the groups, if there are any."""
        if callable(self.scoring):
            check_scoring(estimator, self.scoring)  # refuses a metric that is not a scorer
        scorer, _ = self._get_scorers()
        routed = self._get_routed_params_for_fit(params)
        problem = Problem(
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
        )
        return problem, routed.splitter.split.get("groups")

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

    def _describe_metric(self, problem: Problem) -> tuple[str, int]:
        """Name the guiding metric, and give the sign that makes it read naturally."""
        scorer, name = problem.scorer, self.scoring if isinstance(self.scoring, str) else None
        if isinstance(scorer, MultimetricScorer):
            name = problem.guide or next(iter(scorer._scorers))
            scorer = scorer._scorers[name]
        if isinstance(scorer, BaseScorer):
            name = name or getattr(scorer._score_func, "__name__", None)
        name = name or problem.guide or getattr(scorer, "name", "score")
        sign = getattr(scorer, "_sign", 1)
        self._check_targets(scorer, name)
        return name.removeprefix("neg_") if sign < 0 else name, sign

    def _check_targets(self, scorer: Any, name: str) -> None:
        function = getattr(scorer, "_score_func", None)
        is_known = str(getattr(function, "__module__", "")).startswith("sklearn.")
        never_positive = getattr(scorer, "never_positive", is_known and scorer._sign < 0)
        for target in targets(self.stop):
            if never_positive and target > 0:
                raise ValueError(
                    f"TargetReached({target}) can never be met: {name} is an error, and scores "
                    f"are its negative so that greater is better. Use TargetReached({-target})."
                )

    def _open_tally(
        self, evaluator: CrossValidation, course: Course, metric: str, sign: int
    ) -> Tally:
        racing = self.racing
        if racing == "auto" and (
            course.visits_all
            or callable(self.refit)
            or isinstance(evaluator.problem.scorer, MultimetricScorer)
        ):
            racing = False
        tally = Tally(course.strategy, course.budget, n_folds=evaluator.n_folds, racing=racing)
        tally.observers += progress(tally, self.verbose, metric, sign)
        return tally

    def _begin_callbacks(self, evaluator: CrossValidation, tally: Tally) -> Any:
        problem = evaluator.problem
        context = callback_context(self, n_subtasks=1 + bool(self.refit))
        problem.notify(context, "on_fit_task_begin", estimator=self, X=problem.X, y=problem.y)
        if getattr(self, "_skl_callbacks", None):
            is_known = tally.budget.covers(tally.most_trials) and not tally.racing
            n_fits = tally.most_trials * tally.n_folds if is_known else None
            search = context.subcontext("search", max_subtasks=n_fits, sequential_subtasks=False)
            evaluator.hooks = Hooks(self, search.call_on_fit_task_begin(estimator=self), problem)
        return context

    def _forget_last_fit(self) -> None:
        """Drop the last winner, so that it cannot be mistaken for this search's."""
        for name in [name for name in vars(self) if name.startswith("best_")]:
            delattr(self, name)
        for name in ("cv_results_", "refit_time_", "feature_names_in_", "_outcome"):
            self.__dict__.pop(name, None)

    def _keep_results(self, tally: Tally, problem: Problem, metric: str, sign: int) -> list[Trial]:
        rows = self._row_order(tally)
        scorer = problem.scorer
        self.scorer_ = scorer._scorers if isinstance(scorer, MultimetricScorer) else scorer
        self.multimetric_ = bool(metric_names(rows))
        self.n_splits_ = tally.n_folds
        self.n_fits_ = tally.n_fits
        self.n_reused_ = tally.n_reused
        self.stop_reason_ = tally.stop_reason
        self.cv_results_ = cv_results(rows, problem)
        self._outcome = Outcome.of(tally, metric, sign)
        if self.multimetric_ and tally.stop_reason != "interrupted":
            self._check_refit_for_multimetric(metric_names(rows))
        return rows

    def _choose_best(self) -> int:
        results = self.cv_results_
        name = self.refit if self.multimetric_ else "score"
        self.best_index_ = self._select_best_index(self.refit, name, results)
        if not callable(self.refit):
            self.best_score_ = results[f"mean_test_{name}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]
        return int(self.best_index_)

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


def _check_lengths(X: Any, params: dict[str, Any]) -> None:
    for key, value in params.items():
        per_row = key.rpartition("__")[2] in ("sample_weight", "groups")
        if per_row and np.iterable(value) and count_rows(value) != count_rows(X):
            raise ValueError(
                f"Found inconsistent numbers of samples: {key} has {count_rows(value)} entries "
                f"and X has {count_rows(X)} rows. Pass one entry for each row."
            )
