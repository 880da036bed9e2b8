"""`AutoKerasSearchCV`: tune a compiled Keras model with nothing else to set."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import keras
import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skhpo._keras import task as tasks
from skhpo._keras.conversion import convert
from skhpo._keras.evaluation import KerasCrossValidation, best_epochs
from skhpo._keras.metrics import Criterion, choose_criterion
from skhpo._keras.planning import SETTINGS, KerasPlan
from skhpo._keras.problem import comes_in_batches, given_split, readable
from skhpo._keras.rows import first_rows, is_batched
from skhpo._keras.scoring import KerasScorer
from skhpo._keras.sources import is_tuner_model
from skhpo._keras.suggestions import Suggestions
from skhpo._keras.wrappers import KerasClassifier, KerasRegressor, KerasWrapper
from skhpo._sklearn.base import SearchCV
from skhpo._sklearn.evaluation import CrossValidation
from skhpo._sklearn.inline import expand, without_spaces
from skhpo._sklearn.internals import BaseSearchCV, HasMethods, Interval, StrOptions
from skhpo._sklearn.problem import Split
from skhpo.engine.initial import Initial, with_initial
from skhpo.engine.joblib_internals import get_active_backend
from skhpo.engine.options import SearchOptions
from skhpo.engine.outcome import Outcome
from skhpo.history.history import History
from skhpo.history.subject import pass_on_lineage
from skhpo.nesting import Nesting
from skhpo.stop import Rule
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Trial

_PLAIN_FIT_ARGUMENTS = ("callbacks", "validation_data", "validation_freq", "steps_per_epoch")


class AutoKerasSearchCV(SearchCV):
    """Cross-validate a Keras model, inferring the task, the scorer and the space.

    Parameters
    ----------
    estimator : function, keras.Model, scikeras wrapper or Pipeline
        A function that returns a compiled model (it may take scikeras's ``meta``), a compiled
        model that has not been trained, a `skhpo.keras` model, KerasTuner's ``build(hp)`` or
        `HyperModel`, a wrapper, or a pipeline or `TransformedTargetRegressor` around any of these.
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
    timeout, stop, racing, constraint, initial, history, warm_start, random_state
        As in `ProgressiveGridSearchCV`.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" reads it from the wrapper or the compiled loss.
    epochs : int or "auto", optional
        "auto" stops each fit early, on 15% of its training rows, with a patience of 10 and at
        most 100 epochs. `None` keeps a wrapper's setting, unless that is scikeras's default of
        1; otherwise it means "auto".
    metric : str or keras.Metric, optional
        A metric of Keras's, "loss" or the name of a log, to score by in place of `scoring`.
    direction : {"maximize", "minimize"}, optional
        Needed only for a metric that states none.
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
    curves_ : DataFrame
        What each fit logged, with a row for each ``trial``, ``fold`` and ``epoch``.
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

    _keras_plan: KerasPlan
    _parameter_constraints: dict[str, Any] = {
        **SearchCV._parameter_constraints,
        "estimator": [callable, HasMethods(["fit"])],
        "param_distributions": [Mapping, list, tuple, None],
        "task": [StrOptions({"auto", "classification", "regression"})],
        "epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"}), None],
        "infer_space": ["boolean"],
        "metric": [str, callable, None],
        "direction": [StrOptions({"maximize", "minimize", "max", "min"}), None],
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
        metric: str | keras.Metric | None = None,
        direction: Literal["maximize", "minimize"] | None = None,
        infer_space: bool = True,
        initial: Initial = None,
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
        self.metric = metric
        self.direction = direction
        self.infer_space = infer_space
        self.initial = initial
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
        any_metric = KerasScorer(Criterion("accuracy", 1, "accuracy"), [])
        return BaseSearchCV.get_metadata_routing(self._as(self._blank(), any_metric))

    def _readable(self, X: Any, y: Any) -> tuple[Any, Any]:
        return readable(X, y)

    def _prepare(
        self, X: Any, y: Any, params: Params
    ) -> tuple[CrossValidation, Lattice, SearchOptions]:
        # Several outputs may each have their own weights.
        weights = {
            key: readable(X, value)[1]
            for key, value in params.items()
            if key.endswith("sample_weight") and not comes_in_batches(X)
        }
        return super()._prepare(X, y, params | weights)

    def _plan(
        self, X: Any, y: Any, params: Params, options: SearchOptions
    ) -> tuple[CrossValidation, Lattice, SearchOptions]:
        plan = self._settle(X, y, dict(params), options.seed)
        suggestions = Suggestions(plan)
        scorer = self._scorer(plan, suggestions)
        twin = self._as(plan.estimator, scorer)
        twin._keras_plan = plan
        problem = twin._pose(plan.estimator, X, y, plan.params)
        # The scorer has had the weights under their plain name.
        problem.fit_params = _addressed(problem.fit_params, plan.estimator, {"sample_weight"})
        self.metric_ = problem.metric.name
        self.direction_ = "maximize" if problem.metric.sign > 0 else "minimize"
        grids = [suggestions.extend(g, problem) if self.infer_space else g for g in plan.grids]
        is_one = len(grids) == 1 and not isinstance(self.param_distributions, Sequence)
        self.search_space_ = grids[0] if is_one else grids
        lattice = plan.lattice(grids, constraint=self.constraint)
        options = with_initial(options, lattice, self.initial, suggestions.own_values(lattice))
        if not options.first:
            own = suggestions.own_candidate(lattice)
            options = replace(options, own=own, first=[own] if own and self.sampler else ())
        return KerasCrossValidation(plan, problem, lattice, bool(self.refit)), lattice, options

    def _settle(self, X: Any, y: Any, params: Params, seed: int) -> KerasPlan:
        """Wrap the model as its task needs, and make sure of that task now that there is data."""
        self.__dict__.pop("_known_task", None)  # what the builder reaches may have changed since
        task, validation = self._task(), self._scored_data(X, params)
        # Not `effective_n_jobs`: the user's back end is set aside while a search is planned.
        is_parallel = (self.n_jobs or get_active_backend()[1] or 1) != 1

        def plan(task: tasks.Task | None) -> KerasPlan:
            self._expansion = expand(self._wrapped(task), self._named_space())
            estimator, grids = self._expansion[:2]
            given = _addressed(params, estimator, {*SETTINGS, *_PLAIN_FIT_ARGUMENTS})
            return KerasPlan(
                self._with_epochs(estimator, grids, given),
                grids,
                X,
                y,
                given,
                seed,
                validation,
                is_parallel,
            )

        if not self._is_bare() or self.task != "auto" or task == "classification" or y is None:
            return plan(task if y is not None or comes_in_batches(X) else "regression")
        try:
            found = plan(task)
        except Exception as error:
            try:
                found = plan("classification")
            except Exception:
                raise error from None
            if tasks.task_of_model(found.wrapper.model_) == "regression":
                raise
        else:
            own = tasks.task_of_model(model := found.wrapper.model_)
            if own == "regression" or (own is None and not tasks.looks_like_classes(y, model)):
                return found
        return self._unforeseen_classifier(plan)

    def _unforeseen_classifier(self, plan: Callable[[tasks.Task], KerasPlan]) -> KerasPlan:
        """An outer cross-validation has relied on the task, so a wrong guess cannot be fixed."""
        raise ValueError(
            "This model seems to be a classifier, which could not be told before the data was "
            "seen, so folds may not have been stratified. Pass task='classification', or "
            "task='regression' if it is one."
        )

    def _scored_data(self, X: Any, params: Params) -> Any:
        """Take from `params` the data to score on, where `X` cannot be split."""
        if not comes_in_batches(X):
            return None
        if params.get("validation_data") is None or self.cv is not None or "groups" in params:
            raise _UnsplittableError(
                "X comes in batches, so it cannot be split into training and validation rows. Pass "
                "validation_data, and none of validation_split, cv and groups; or pass arrays."
            )
        return params.pop("validation_data")

    def _named_space(self) -> Any:
        return {} if self.param_distributions is None else self.param_distributions

    def _is_bare(self) -> bool:
        """Say whether the model, alone or inside other estimators, comes without a wrapper."""
        model = Nesting.of(self.estimator).model
        return is_tuner_model(model) or (callable(model) and not isinstance(model, BaseEstimator))

    def _task(self) -> tasks.Task | None:
        final = Nesting.of(self.estimator)
        if not self._is_bare():
            return (
                "classification"
                if isinstance(convert(final.model), KerasClassifier)
                else "regression"
            )
        if self.task != "auto" or final.rescalers:
            return "regression" if self.task == "auto" else self.task
        # scikit-learn asks many times, and each answer takes a build.
        known = vars(self).get("_known_task", (None, None, None))
        if known[0] is not final.model or known[1] is not self.param_distributions:
            grid = Lattice(self._named_space()).grids[0].items()
            own = {
                k.removeprefix(final.prefix): a.values[0]
                for k, a in grid
                if k.startswith(final.prefix)
            }
            known = self._known_task = (
                final.model,
                self.param_distributions,
                tasks.task_of_builder(final.model, own),
            )
        return known[2]

    def _wrapped(self, task: tasks.Task | None) -> Any:
        """Give the estimator with one of our wrappers as its innermost model."""
        if self._is_bare():
            kind = KerasClassifier if task == "classification" else KerasRegressor
            with config_context(enable_metadata_routing=True):
                wrapper = kind(Nesting.of(self.estimator).model).set_fit_request(sample_weight=True)
            return Nesting.of(self.estimator).around(wrapper)
        estimator = convert(self.estimator)
        if not isinstance(last := Nesting.of(estimator).model, KerasWrapper):
            raise TypeError(
                f"AutoKerasSearchCV tunes Keras models, but got {last!r}. End a pipeline with "
                "skhpo.KerasClassifier(model) or skhpo.KerasRegressor(model). For other "
                "estimators, use ProgressiveGridSearchCV."
            )
        if self.task not in ("auto", task):
            raise ValueError(f"task={self.task!r} contradicts the {type(last).__name__}. Drop it.")
        return estimator

    def _blank(self) -> Any:
        return without_spaces(self._wrapped(self._task()), self._named_space())

    def _with_epochs(self, estimator: Any, grids: list[Params], params: Params) -> Any:
        wrapper, _, prefix, fit_prefix, _ = Nesting.of(estimator := clone(estimator))
        spellings = {f"{prefix}epochs", f"{prefix}fit__epochs", f"{fit_prefix}epochs"}
        if self.epochs is not None and any(spellings & keys.keys() for keys in (params, *grids)):
            raise ValueError("epochs is also set in the space or in fit. Keep one of the two.")
        if self.epochs is not None or wrapper._epochs() == 1:
            wrapper.set_params(epochs=self.epochs or "auto")
        return estimator

    def _scorer(self, plan: KerasPlan, suggestions: Suggestions) -> KerasScorer | None:
        if self.scoring is not None:
            if self.metric is not None or self.direction is not None:
                raise ValueError("scoring and metric both say how to score. Keep one of them.")
            return None
        model, (X, y) = plan.wrapper.model_, plan.data(plan.configure({}))
        y = (*first_rows(X).parts, None)[1] if is_batched(X) else y
        is_regression = y is not None and tasks.predicts_quantities(model, y)
        criterion = self._named(choose_criterion(model, is_regression, self.metric, self.direction))
        keys = {key for grid in plan.grids for key in grid} if criterion.is_loss else ()
        steps = plan.params.get("validation_steps") if comes_in_batches(plan.validation) else None
        return KerasScorer(criterion, suggestions.models(keys), steps)

    def _named(self, criterion: Criterion) -> Criterion:
        return replace(criterion, name="loss") if criterion.is_loss and self.metric else criterion

    def _as(self, estimator: Any, scorer: KerasScorer | None) -> Self:
        """Give this search as `BaseSearchCV` expects it: with an estimator and a scorer."""
        twin = copy.copy(self)
        twin.estimator, twin.scoring = estimator, self.scoring or scorer
        return twin

    def _split(self, estimator: Any, X: Any, y: Any, params: Params) -> list[Split]:
        plan: KerasPlan = self._keras_plan
        if plan.validation is not None:
            return [given_split(X, plan.validation)]
        # scikit-learn would stratify neither one-hot rows nor a dict of targets.
        labels, twin = plan.labels(), copy.copy(self)
        if self.cv is None or isinstance(self.cv, Integral):
            kinds = (
                (KFold, StratifiedKFold)
                if params.get("groups") is None
                else (GroupKFold, StratifiedGroupKFold)
            )
            twin.cv = kinds[labels is not None](self.cv or 5)
        is_stratified = type(twin.cv).__name__.startswith(("Stratified", "RepeatedStratified"))
        return SearchCV._split(
            twin, estimator, X, labels if is_stratified and labels is not None else y, params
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
        is_bare, nesting = self._is_bare(), Nesting.of(self.estimator)
        blank.estimator = nesting.around(None) if is_bare else convert(self.estimator)
        blank.param_distributions = blank.sampler = blank.metric = None
        twin: Self = BaseSearchCV.__sklearn_clone__(blank)
        if is_bare:
            twin.estimator = Nesting.of(twin.estimator).around(nesting.model)
        twin.metric = self.metric
        twin.param_distributions = copy.copy(self.param_distributions)
        twin.sampler = self.sampler  # never changed, and some hold a lock that cannot be copied
        return pass_on_lineage(self, twin)

    def __sklearn_tags__(self) -> Any:
        task = self._task()
        tags = BaseSearchCV.__sklearn_tags__(self._as(self._blank(), None))
        if task is None and not hasattr(self, "cv_results_"):
            tags.estimator_type = tags.regressor_tags = None
        return tags


class _UnsplittableError(TypeError, ValueError):
    pass


def _addressed(params: Params, estimator: Any, plain: set[str]) -> Params:
    """Send plain arguments such as `callbacks` to the last step of a pipeline."""
    prefix = "" if get_config()["enable_metadata_routing"] else Nesting.of(estimator).fit_prefix
    return {prefix + key if key in plain else key: value for key, value in params.items()}
