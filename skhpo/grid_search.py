"""`ProgressiveGridSearchCV`, the replacement for `GridSearchCV`."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np

from skhpo._sklearn.base import SearchCV
from skhpo._sklearn.evaluation import CrossValidation
from skhpo._sklearn.family_evaluation import FamilyCrossValidation
from skhpo._sklearn.inline import Expansion, expand, without_spaces
from skhpo._sklearn.internals import BaseSearchCV, StrOptions
from skhpo.engine.initial import Initial, leaving_unset, with_initial
from skhpo.engine.options import SearchOptions
from skhpo.families import default_space, family_of
from skhpo.families.openings import opening_nodes
from skhpo.history.history import History
from skhpo.history.subject import pass_on_lineage
from skhpo.stop import Rule
from skhpo.strategies.lattice import Lattice

_DELEGATED = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform")


class ProgressiveGridSearchCV(SearchCV):
    """Search a grid from coarse to fine, and refine it where the scores are good.

    It takes `GridSearchCV`'s arguments and offers all its attributes and methods. A grid of at
    most 32 nodes is searched in full, with `GridSearchCV`'s results.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn estimator or pipeline. A parameter may be a `skhpo.space`, which is
        then searched. Keras wrappers train on the fast trainer.
    param_grid : "auto", dict or list of dicts, default="auto"
        Parameter names, each with a list, a `skhpo.space` range, or a SciPy or Optuna
        distribution. A list of dicts is a union of grids, and listed estimators may hold spaces
        of their own. "auto" is the spaces inside `estimator` or, if it has none,
        `skhpo.space.default`.
    scoring, n_jobs, refit, cv, pre_dispatch, error_score, return_train_score
        As in `GridSearchCV`. `refit` may be a rule from `skhpo.choose`.
    verbose : int, default=0
        1 shows a progress bar with the best score so far, 2 or more a line per fit.
    n_trials : int, optional
        The most candidates to evaluate.
    timeout : float, optional
        Seconds after which no fit starts. The first candidate and the refit always finish.
    stop : "auto", stop rule or None, default="auto"
        "auto" ends at convergence, or runs to `n_trials` or `timeout` where one is given.
        `None` never ends early. See `skhpo.stop` for rules.
    racing : "auto" or bool, default="auto"
        Skip the remaining folds of hopeless candidates. "auto" does, unless the search will
        visit every node, or has several metrics or a callable `refit` without a `skhpo.choose`
        rule.
    strategy : {"guided", "uniform"}, default="guided"
        "guided" spends the finer levels where scores are good. "uniform" ignores the scores.
    max_resolution : int, default=10
        A range has at most ``2**max_resolution + 1`` nodes. Lists are never thinned.
    constraint : callable, optional
        ``constraint(params) -> bool``. Nodes for which it is false are never fitted.
    initial : list of dicts, optional
        Settings to run first, on every fold and exactly as given. A missing key is the
        estimator's own value. By default, a search that will not visit every node opens at the
        estimator's own settings, if the space holds them.
    history : str, path or History, optional
        A file in which every fit is recorded as it ends. A rerun on the very same problem reads
        its scores from there, so it resumes after a crash and continues with a larger budget.
    warm_start : bool, "nearest" or "learned", default=False
        Start from what similar experiments in `history` found: the best settings of the
        "nearest" ones, or those that a model "learned" from all. `True` is "nearest".
    random_state : int or RandomState, optional
        Seeds the order of the search and Keras fits. Without it, every run is the same too.

    Attributes
    ----------
    cv_results_ : dict of arrays
        `GridSearchCV`'s keys, plus ``trial`` (the order of evaluation), ``status``
        ("complete", "raced_out" or "failed") and ``n_splits_run``. A raced-out row's mean is an
        estimate.
    search_space_ : dict or list of dicts
        What was searched.
    best_iteration_ : int
        For a booster that stops early, the median of its folds' rounds, which the refit trains.
    stop_reason_ : str
        "exhausted", "converged", "n_trials", "timeout", "stop_rule" or "interrupted".
    n_fits_ : int
        The fits that were run, the refit aside.
    n_reused_ : int
        The fits that were read from the history instead.
    warm_start_report_ : WarmStartReport or None
        Which experiments the warm start used, and why.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.svm import SVC
    >>> from skhpo import ProgressiveGridSearchCV, space
    >>> grid = {"C": space.Real(1, 1e5, log=True), "gamma": space.Real(1e-8, 1, log=True)}
    >>> search = ProgressiveGridSearchCV(SVC(), grid).fit(*load_wine(return_X_y=True))
    >>> bool(search.best_score_ > 0.9)
    True
    """

    _parameter_constraints: dict[str, Any] = {
        **SearchCV._parameter_constraints,
        "param_grid": [StrOptions({"auto"}), Mapping, list, tuple],
        "strategy": [StrOptions({"guided", "uniform"})],
        "max_resolution": [Integral],
    }

    def __init__(
        self,
        estimator: Any,
        param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | Literal["auto"] = "auto",
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | Literal["raise"] = np.nan,
        return_train_score: bool = False,
        n_trials: int | None = None,
        timeout: float | None = None,
        stop: Rule | Literal["auto"] | None = "auto",
        racing: bool | Literal["auto"] = "auto",
        strategy: Literal["guided", "uniform"] = "guided",
        max_resolution: int = 10,
        constraint: Callable[[dict[str, Any]], bool] | None = None,
        initial: Initial = None,
        history: History | str | os.PathLike[str] | None = None,
        warm_start: bool | Literal["nearest", "learned"] = False,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.param_grid = param_grid
        self.n_trials = n_trials
        self.timeout = timeout
        self.stop = stop
        self.racing = racing
        self.strategy = strategy
        self.max_resolution = max_resolution
        self.constraint = constraint
        self.initial = initial
        self.history = history
        self.warm_start = warm_start
        self.random_state = random_state

    def _plan(
        self, X: Any, y: Any, params: dict[str, Any], options: SearchOptions
    ) -> tuple[CrossValidation, Lattice, SearchOptions]:
        if hasattr(self.estimator, "compile") and not hasattr(self.estimator, "get_params"):
            raise TypeError(
                "A Keras model is not a scikit-learn estimator. Wrap it in skhpo.KerasClassifier "
                "or skhpo.KerasRegressor, or use AutoKerasSearchCV."
            )
        expansion = self._expansion = self._expand()
        space, is_default = expansion.grids, self._is_auto() and not expansion.keys
        if self._holds_keras():
            from skhpo._keras.evaluation import KerasCrossValidation
            from skhpo._keras.planning import KerasPlan

            plan = KerasPlan(expansion.estimator, space, X, y, params, options.seed)
            problem = self._pose(plan.estimator, X, y, plan.params)
            space, is_default = plan.grids, is_default and not any(plan.grids)
            make_lattice: Callable[..., Lattice] = plan.lattice
            make_evaluator: Callable[..., CrossValidation] = partial(
                KerasCrossValidation, plan, is_refitted=bool(self.refit)
            )
        else:
            problem = self._pose(expansion.estimator, X, y, params)
            make_lattice, make_evaluator = Lattice, FamilyCrossValidation
        if is_default:
            n_train = min(len(train) for train, _ in problem.splits)
            limit = options.budget.first_fit_limit(len(problem.splits))
            space = [
                default_space(problem.estimator, X, y, n_train=n_train)
                | family_of(problem.estimator).hurried_space(n_train, limit)
            ]
        lattice = make_lattice(space, self.max_resolution, self.constraint)
        self.search_space_ = space[0] if len(space) == 1 else space
        evaluator = make_evaluator(problem, lattice)
        initial = expansion.without_defaults(self.initial, lattice)
        options = with_initial(options, lattice, initial, own := expansion.own(lattice))
        held = expansion.estimator.get_params()
        if unset := {key for key, value in own.items() if value is None and key not in held}:
            options = leaving_unset(options, lattice, own, unset, opens_at_own=is_default)
        openings = opening_nodes(problem.estimator, lattice, X, y, is_default_space=is_default)
        return evaluator, lattice, replace(options, is_drop_in=True, openings=openings)

    def _readable(self, X: Any, y: Any) -> tuple[Any, Any]:
        if not self._holds_keras():
            return X, y
        from skhpo._keras.problem import readable

        return readable(X, y)

    def _is_auto(self) -> bool:
        return isinstance(self.param_grid, str)

    def _expand(self) -> Expansion:
        return expand(self._converted().estimator, {} if self._is_auto() else self.param_grid)

    def _holds_keras(self) -> bool:
        # Whoever holds a scikeras wrapper has imported scikeras; nobody else pays for TensorFlow.
        if "scikeras.wrappers" not in sys.modules:
            return False
        from skhpo._keras.conversion import holds_wrapper

        return holds_wrapper([self.estimator, self.param_grid])

    def _converted(self) -> Self:
        """Give this search with scikeras's wrappers swapped for ours."""
        if not self._holds_keras():
            return self
        from skhpo._keras.conversion import convert

        twin = copy.copy(self)
        twin.estimator = convert(self.estimator)
        return twin

    def _needs_full_pickler(self) -> bool:
        return super()._needs_full_pickler() or self._holds_keras()

    def __sklearn_clone__(self) -> Self:
        if (blank := self._converted()) is self:
            return pass_on_lineage(self, BaseSearchCV.__sklearn_clone__(self))
        blank.param_grid = {}  # Keras objects in it are shared, as only copies are trained
        twin: Self = BaseSearchCV.__sklearn_clone__(blank)
        twin.param_grid = copy.copy(self.param_grid)
        return pass_on_lineage(self, twin)

    def __sklearn_tags__(self) -> Any:
        return BaseSearchCV.__sklearn_tags__(self._without_spaces())

    def get_metadata_routing(self) -> Any:
        """Describe where `fit` and `score` send their metadata."""
        return BaseSearchCV.get_metadata_routing(self._without_spaces())

    def __getattr__(self, name: str) -> Any:
        """Before a fit, offer the methods of the model that a space of models stands for."""
        if name in _DELEGATED and "best_estimator_" not in vars(self):
            return object.__getattribute__(self._without_spaces(), name)
        return object.__getattribute__(self, name)

    def _without_spaces(self) -> Self:
        twin = copy.copy(self._converted())
        twin.estimator = without_spaces(twin.estimator, self.param_grid)
        return twin
