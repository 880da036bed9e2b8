"""`AutoKerasSearchCV`: tune a compiled Keras model with nothing else to set."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import keras
import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import StratifiedKFold
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skhpo._keras import task as tasks
from skhpo._keras.cross_validation import (
    SETTINGS,
    KerasCrossValidation,
    absorb_settings,
    best_epochs,
    configure,
    refuse_trained,
)
from skhpo._keras.inline.builder import Builder, as_builder
from skhpo._keras.mending import mend
from skhpo._keras.metrics import Criterion, choose_criterion
from skhpo._keras.probe import Probe
from skhpo._keras.rows import is_batched
from skhpo._keras.scorer import VARYING_LOSS, KerasScorer
from skhpo._keras.suggestions import Suggestions
from skhpo._keras.targets import single_labels
from skhpo._keras.wrappers import KerasClassifier, KerasRegressor, Mended
from skhpo._sklearn.base import SearchCV
from skhpo._sklearn.evaluation import CrossValidation, Split
from skhpo._sklearn.internals import BaseSearchCV, HasMethods, Interval, StrOptions
from skhpo._sklearn.keys import check_keys
from skhpo._sklearn.pipelines import last_step, with_last_step
from skhpo.engine.options import SearchOptions
from skhpo.engine.outcome import Outcome
from skhpo.history.history import History
from skhpo.history.subject import pass_on_lineage
from skhpo.stop import Rule
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Trial


class AutoKerasSearchCV(SearchCV):
    """Cross-validate a Keras model, inferring the task, the scorer and the space.

    Parameters
    ----------
    estimator : function, keras.Model, scikeras wrapper or Pipeline
        A function that returns a compiled model (it may take scikeras's ``meta``), a compiled
        model that has not been trained, a `skhpo.keras` model, a wrapper, or a pipeline that
        ends in any of these.
    param_distributions : dict or list of dicts, optional
        Arguments of the function, ``learning_rate``, ``batch_size`` or any other parameter of
        the wrapper, each with a list, a range or a distribution. Around a pipeline the keys
        need the step's prefix.
    scoring : str, callable, list or dict, optional
        By default the first compiled metric, else the loss.
    n_jobs, refit, cv, verbose, pre_dispatch, error_score, return_train_score
        As in `ProgressiveGridSearchCV`. With ``n_jobs=None``, two fits overlap in this process.
    n_trials : int or None, default=30
        The most candidates to evaluate.
    timeout, stop, racing, constraint, history, warm_start, random_state
        As in `ProgressiveGridSearchCV`.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" reads it from the wrapper or the compiled loss.
    epochs : int or "auto", optional
        "auto" stops each fit early, on 15% of its training rows, with a patience of 10 and at
        most 100 epochs. `None` keeps a wrapper's setting, unless that is scikeras's default of
        1; otherwise it means "auto".
    infer_space : bool, default=True
        Add the learning rate, the batch size and, for skewed classes, ``class_weight``.
    sampler : optuna.samplers.BaseSampler, optional
        By default, the guided search of `ProgressiveGridSearchCV`.

    Attributes
    ----------
    best_estimator_ : KerasClassifier, KerasRegressor or Pipeline
        The winner, trained on all rows. The Keras model is the wrapper's ``model_``.
    best_epochs_ : int
        The median of the epochs that the winner's folds ended on.
    search_space_ : dict or list of dicts
        What was searched, inferred variables included.
    metric_ : str
    direction_ : {"maximize", "minimize"}
        Scores are the metric's negative where it is minimised, so greater is always better.

    The other attributes are those of `ProgressiveGridSearchCV`.

    Examples
    --------
    >>> import keras
    >>> from sklearn.datasets import load_iris
    >>> from skhpo import AutoKerasSearchCV
    >>> def build():
    ...     model = keras.Sequential([keras.layers.Dense(3, activation="softmax")])
    ...     model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    ...     return model
    >>> search = AutoKerasSearchCV(build, n_trials=3, cv=2).fit(*load_iris(return_X_y=True))
    >>> search.metric_, sorted(search.best_params_)
    ('accuracy', ['batch_size', 'learning_rate'])
    """

    _parameter_constraints: dict[str, Any] = {
        **SearchCV._parameter_constraints,
        "estimator": [callable, HasMethods(["fit"])],
        "param_distributions": [Mapping, list, tuple, None],
        "task": [StrOptions({"auto", "classification", "regression"})],
        "epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
        "infer_space": ["boolean"],
        "sampler": [HasMethods(["sample_independent"]), None],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | Literal["raise"] = np.nan,
        return_train_score: bool = False,
        n_trials: int | None = 30,
        timeout: float | None = None,
        stop: Rule | Literal["auto"] | None = None,
        racing: bool | Literal["auto"] = "auto",
        task: Literal["auto", "classification", "regression"] = "auto",
        epochs: int | Literal["auto"] | None = None,
        infer_space: bool = True,
        sampler: Any = None,
        constraint: Callable[[Params], bool] | None = None,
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
        self.param_distributions = param_distributions
        self.n_trials = n_trials
        self.timeout = timeout
        self.stop = stop
        self.racing = racing
        self.task = task
        self.epochs = epochs
        self.infer_space = infer_space
        self.sampler = sampler
        self.constraint = constraint
        self.history = history
        self.warm_start = warm_start
        self.random_state = random_state

    def predict(self, X: Any) -> Any:
        """Predict with the best estimator."""
        return self._refitted("predict").predict(X)

    @available_if(is_classifier)
    def predict_proba(self, X: Any) -> Any:
        """Give the best estimator's probability for each class."""
        return self._refitted("predict_proba").predict_proba(X)

    def get_metadata_routing(self) -> Any:
        """Describe where `fit` and `score` send their metadata."""
        any_metric = KerasScorer(Criterion("accuracy", 1, "accuracy"))
        return BaseSearchCV.get_metadata_routing(self._as(self._wrapped(self._task()), any_metric))

    def _readable(self, X: Any, y: Any) -> tuple[Any, Any]:
        if is_batched(X):
            raise TypeError(
                "AutoKerasSearchCV has to split rows into folds, but X comes in batches. Pass "
                "arrays, or use model.search from skhpo.keras, with validation_data."
            )
        X, y = (np.asarray(part) if keras.ops.is_tensor(part) else part for part in (X, y))
        return X, y

    def _plan(
        self, X: Any, y: Any, params: Params, options: SearchOptions
    ) -> tuple[CrossValidation, Lattice, SearchOptions]:
        seed = options.seed
        if y is None:
            raise ValueError("AutoKerasSearchCV requires y to be passed, but the target y is None.")
        task = self._task()
        estimator = self._wrapped(task)
        prefix, last, _ = last_step(estimator)
        grids, unused = self._named_space(), None
        if isinstance(inline := as_builder(last.model), Builder):
            grids, unused = inline.join(grids, prefix), functools.partial(inline.unused, prefix)
        named = Lattice(grids, unused=unused)
        params = _addressed(params, prefix, {*SETTINGS, "validation_data"})
        estimator = self._with_epochs(estimator, named, params)
        refuse_trained(estimator)
        make = functools.partial(configure, absorb_settings(estimator, dict(params)), seed)
        check_keys(estimator, named, make)
        probe = Probe(make, named, X, y)
        self._confirm(task, probe, named, X, y, seed)
        suggestions = Suggestions(probe, named, prefix, fixed=params)
        scorer = self._infer_scorer(probe, suggestions, y)
        problem = self._as(estimator, scorer)._pose(estimator, X, y, params)
        if "sample_weight" in problem.fit_params:  # the scorer has had it under that name
            problem.fit_params = _addressed(problem.fit_params, prefix, {"sample_weight"})
        self.metric_, sign = problem.metric[:2]
        self.direction_ = "maximize" if sign > 0 else "minimize"
        if self.infer_space:
            grids = suggestions.extend(grids, problem, self.metric_)
        self.search_space_ = grids
        lattice = Lattice(grids, constraint=self.constraint, unused=unused)
        own = suggestions.own_candidate(lattice)
        evaluator = KerasCrossValidation(problem, lattice, seed, probe)
        return evaluator, lattice, replace(options, first=[own] if own else [])

    def _named_space(self) -> Any:
        return {} if self.param_distributions is None else self.param_distributions

    def _is_bare(self) -> bool:
        """Say whether the model, alone or at the end of a pipeline, comes without a wrapper."""
        model = self._last()
        return callable(model) and not isinstance(model, BaseEstimator)

    def _last(self) -> Any:
        return last_step(self.estimator)[1]

    def _task(self) -> tasks.Task | None:
        if not self._is_bare():
            last = last_step(mend(self.estimator))[1]
            return "classification" if isinstance(last, KerasClassifier) else "regression"
        if self.task != "auto":
            return self.task
        grid = Lattice(self._named_space()).grids[0]
        prefix, model, _ = last_step(self.estimator)
        own = {k.removeprefix(prefix): a.values[0] for k, a in grid.items() if k.startswith(prefix)}
        return tasks.task_of_builder(model, own)

    def _wrapped(self, task: tasks.Task | None) -> Any:
        """Give the estimator as one of our wrappers, or a pipeline that ends in one."""
        if self._is_bare():
            kind = KerasClassifier if task == "classification" else KerasRegressor
            with config_context(enable_metadata_routing=True):
                wrapper = kind(self._last()).set_fit_request(sample_weight=True)
            return with_last_step(self.estimator, wrapper)
        estimator = mend(self.estimator)
        if not isinstance(last := last_step(estimator)[1], Mended):
            raise TypeError(
                f"AutoKerasSearchCV tunes Keras models, but got {last!r}. End a pipeline with "
                "skhpo.KerasClassifier(model) or skhpo.KerasRegressor(model). For other "
                "estimators, use ProgressiveGridSearchCV."
            )
        if self.task not in ("auto", task):
            raise ValueError(f"task={self.task!r} contradicts the {type(last).__name__}. Drop it.")
        return estimator

    def _with_epochs(self, estimator: Any, named: Lattice, params: Params) -> Any:
        estimator = clone(estimator)
        prefix, wrapper, _ = last_step(estimator)
        spellings = {f"{prefix}epochs", f"{prefix}fit__epochs"}
        is_set = any(spellings & keys.keys() for keys in (params, *named.grids))
        if self.epochs is not None and is_set:
            raise ValueError("epochs is also set in the space or in fit. Keep one of the two.")
        if self.epochs is not None or getattr(wrapper, "fit__epochs", wrapper.epochs) == 1:
            wrapper.set_params(epochs=self.epochs or "auto")
        return estimator

    def _confirm(
        self, task: tasks.Task | None, probe: Probe, named: Lattice, X: Any, y: Any, seed: int
    ) -> None:
        """An outer cross-validation has relied on `task`, so a wrong guess cannot just be fixed."""
        if not self._is_bare() or self.task != "auto" or task == "classification":
            return
        try:
            model = probe.base[1].model_
        except Exception as error:
            as_classes = functools.partial(configure, self._wrapped("classification"), seed)
            try:
                model = Probe(as_classes, named, X, y).base[1].model_
            except Exception:
                raise error from None
            if tasks.task_of_model(model) == "regression":
                raise
        else:
            found = tasks.task_of_model(model)
            if found == "regression" or (found is None and not tasks.looks_like_classes(y, model)):
                return
        tasks.forget(self._last())
        raise ValueError(
            "This model seems to be a classifier, which could not be told before the data was "
            "seen, so folds may not have been stratified. Pass task='classification', or "
            "task='regression' if it is one."
        )

    def _infer_scorer(self, probe: Probe, suggestions: Suggestions, y: Any) -> KerasScorer | None:
        if self.scoring is not None:
            return None
        model = probe.base[1].model_
        scorer = KerasScorer(choose_criterion(model, tasks.predicts_quantities(model, y)))
        if scorer.criterion.is_loss and not all(map(scorer.has_loss_of, suggestions.models())):
            raise ValueError(VARYING_LOSS)
        return scorer

    def _as(self, estimator: Any, scorer: KerasScorer | None) -> BaseSearchCV:
        """Give this search as `BaseSearchCV` expects it: with an estimator and a scorer."""
        twin = copy.copy(self)
        twin.estimator, twin.scoring = estimator, self.scoring or scorer
        return twin

    def _split(self, estimator: Any, X: Any, y: Any, params: Params) -> list[Split]:
        # scikit-learn takes one-hot rows for multi-label ones, and would not stratify them.
        labels = single_labels(y) if is_classifier(estimator) and np.ndim(y) > 1 else None
        is_default = self.cv is None or isinstance(self.cv, Integral | StratifiedKFold)
        return super()._split(
            estimator, X, labels if is_default and labels is not None else y, params
        )

    def _row_order(self, outcome: Outcome) -> list[Trial]:
        return outcome.trials

    def _finish(self, evaluator: CrossValidation, winner: Trial, context: Any) -> None:
        self.best_epochs_ = best_epochs(winner)
        super()._finish(evaluator, winner, context)

    def _refitted(self, method: str) -> Any:
        if not self.refit:
            raise AttributeError(f"{method} needs the best model to be refitted. Set refit=True.")
        check_is_fitted(self)
        return self.best_estimator_

    def _needs_full_pickler(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        """Share Keras objects by reference: a search trains only copies of them."""
        blank = copy.copy(self)
        is_bare = self._is_bare()
        blank.estimator = with_last_step(self.estimator, None) if is_bare else mend(self.estimator)
        blank.param_distributions = blank.sampler = None
        twin: Self = BaseSearchCV.__sklearn_clone__(blank)
        twin.estimator = with_last_step(twin.estimator, self._last()) if is_bare else twin.estimator
        twin.param_distributions = copy.copy(self.param_distributions)
        twin.sampler = self.sampler  # never changed, and some hold a lock that cannot be copied
        return pass_on_lineage(self, twin)

    def __sklearn_tags__(self) -> Any:
        task = self._task()
        tags = BaseSearchCV.__sklearn_tags__(self._as(self._wrapped(task), None))
        if task is None and not hasattr(self, "cv_results_"):
            tags.estimator_type = tags.regressor_tags = None
        return tags


def _addressed(params: Params, prefix: str, plain: set[str]) -> Params:
    """Send plain arguments such as `sample_weight` to the last step of a pipeline."""
    if not prefix or get_config()["enable_metadata_routing"]:
        return params
    return {prefix + key if key in plain else key: value for key, value in params.items()}
