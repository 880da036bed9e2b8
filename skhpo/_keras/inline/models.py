"""The methods that `skhpo.keras` adds to models, whether those have open choices or not."""

from __future__ import annotations

import inspect
import math
import os
import warnings
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import keras

from skhpo._keras import leaks
from skhpo._keras.backends.keras_internals import auto_name, compile_arguments, stack_of
from skhpo._keras.evaluation import best_epochs
from skhpo._keras.inline import ending
from skhpo._keras.inline.blueprint import Blueprint, plan_of
from skhpo._keras.inline.deferred import (
    REMEDY,
    Deferred,
    DeferredTensor,
    OpenChoicesError,
    Plan,
    Step,
    defer,
    is_open,
    leaves,
    title,
    user_place,
)
from skhpo._keras.inline.searching import SearchArguments, run
from skhpo._keras.inline.session import session_of
from skhpo._sklearn.keys import UnknownKeyError
from skhpo.engine.initial import Initial
from skhpo.engine.outcome import outcome_of
from skhpo.history.history import History
from skhpo.stop import Rule

if TYPE_CHECKING:
    import optuna
    import pandas as pd

_NEED_A_CHOICE = ("evaluate", "predict", "save", "save_weights", "export")
_FIT_ARGUMENTS = list(inspect.signature(keras.Model.fit).parameters)[1:]


def search(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    validation_data: Any = None,
    validation_split: float | None = None,
    cv: Any = None,
    groups: Any = None,
    n_trials: int | None = None,
    timeout: float | None = None,
    stop: Rule | Literal["auto"] | None = None,
    epochs: Any = "auto",
    batch_size: Any = None,
    learning_rate: Any = None,
    infer_space: bool = True,
    metric: str | keras.Metric | None = None,
    direction: Literal["maximize", "minimize"] | None = None,
    scoring: Any = None,
    racing: bool | Literal["auto"] = True,
    resume: bool = False,
    keep_checkpoints: bool | int = False,
    constraint: Callable[[dict[str, Any]], bool] | None = None,
    initial: Initial = None,
    sampler: Any = None,
    n_jobs: int | None = None,
    error_score: float | Literal["raise"] = math.nan,
    history: History | str | os.PathLike[str] | None = None,
    warm_start: bool | Literal["nearest", "learned"] = False,
    random_state: Any = None,
    verbose: int | Literal["auto"] = 1,
    callbacks: Any = None,
    shuffle: bool = True,
    class_weight: Any = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | list[int] | None = None,
    **misspelt: NoReturn,
) -> Any:
    """Try values for the model's spaces, its learning rate and its batch size.

    The model itself is not trained. Afterwards `fit` or `end_search` fixes the best trial.

    Parameters
    ----------
    x, y
        As in `fit`: arrays, dataframes, lists or dicts of them, a `tf.data.Dataset` or a
        `keras.utils.PyDataset`. `x` may be the call of a `searchable` function that makes one.
    validation_data, validation_split, cv
        How trials are scored; give at most one. By default the last fifth of the rows is held
        out, or of each class. `cv` is a number of folds or a scikit-learn splitter.
    groups : array, optional
        Rows of one group stay on one side of every split.
    n_trials : int, optional
        How many candidates to try: 30, unless `timeout` or `stop` ends the search.
    timeout, stop, infer_space, scoring, constraint, initial, sampler
        As in `AutoKerasSearchCV`.
    n_jobs, error_score, history, warm_start, random_state
        Likewise.
    epochs : int, space, list or "auto", default="auto"
        "auto" stops each trial early, with a patience of 10 and at most 100 epochs.
    batch_size, learning_rate : space, list or fixed value, optional
        By default a range is inferred around the model's own value.
    metric : str or keras.Metric, optional
        By default the first compiled metric, else the loss.
    direction : {"maximize", "minimize"}, optional
        Needed only for a metric that states none.
    racing : bool, default=True
        Give up early on trials that lag far behind.
    resume : bool, default=False
        Add `n_trials` to the last search, which must have had the same data and settings.
    keep_checkpoints : bool or int, default=False
        Keep the weights of the best trials, so that `end_search` gives a trained model. `True`
        keeps as many as fit in 256 MB of memory, and always the best.
    verbose : int, default=1
        0 is silent, 1 shows a bar, and 2 prints a line for each fit.
    callbacks, shuffle, class_weight, sample_weight, initial_epoch, steps_per_epoch
        As in `fit`. Callbacks may hold spaces.
    validation_steps, validation_batch_size, validation_freq
        As in `fit`.

    Returns
    -------
    The model, which now has ``best_params_``, ``best_value_``, ``best_epochs_``, ``metric_``,
    ``direction_``, ``search_space_``, ``curves_`` and ``stop_reason_``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skhpo import keras, space
    >>> model = keras.Sequential([
    ...     keras.layers.Dense(space.Int(4, 32), "relu"), keras.layers.Dense(3, "softmax")
    ... ])
    >>> model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    >>> model = model.search(*load_iris(return_X_y=True), n_trials=3, epochs=5, verbose=0)
    >>> sorted(model.best_params_)
    ['batch_size', 'dense.units', 'learning_rate']
    """
    given = {
        name: value
        for name, value in locals().items()
        if name not in ("model", "x", "y", "misspelt")
    }
    if misspelt:
        raise UnknownKeyError(min(misspelt), "model.search", given)
    arguments = SearchArguments(given)
    ending.reopen(model)
    try:
        run(model, x, y, arguments)
    finally:
        equip(model)
    return model


def search_summary(model: Any) -> pd.DataFrame:
    """Give the leaderboard: one row per trial, best first."""
    return outcome_of(model).summary()


def to_study(model: Any, storage: Any = None, study_name: str | None = None) -> optuna.Study:
    """Give the trials as an Optuna study, for its plots and its dashboard."""
    return outcome_of(model).to_study(storage, study_name)


def end_search(model: Any, trial: int | None = None, trained: bool | None = None) -> Any:
    """Fix every choice, which turns the model into a plain Keras model, and return it.

    Parameters
    ----------
    trial : int, optional
        A number from the ``trial`` column of `search_summary`. By default the best.
    trained : bool, optional
        Whether to take the trial's weights and not fresh ones. By default it does so if the
        search had `keep_checkpoints`.
    """
    before = getattr(session_of(model), "chosen", None)
    _end(model, trial, trained)
    if before not in (None, now := vars(model)["_search"].chosen):
        warnings.warn(
            f"end_search returns the model itself, so what it gave for trial {before} is now trial "
            f"{now} too. For several models at once, use best_models(k).",
            stacklevel=2,
        )
    return model


def best_models(model: Any, k: int = 3) -> list[keras.Model]:
    """Build the `k` leading trials as plain Keras models that share nothing.

    Each is trained if `keep_checkpoints` has kept its weights, and has fresh ones if not.
    """
    return ending.best_models(model, k)


def fit(model: Any, *args: Any, trial: int | None = None, **kwargs: Any) -> Any:
    """Train as Keras does, after `end_search(trial)`, by default as the search has tuned it."""
    if "_plan" in vars(model) and not _awaits_end(model):
        _refuse(model, "fit")
    given = dict(zip(_FIT_ARGUMENTS, args, strict=False)) | kwargs
    _end(model, trial, None, given.get("x"))
    session = vars(model)["_search"]
    chosen = outcome_of(model).trials[session.chosen]
    given = session.factory.resolved(given, chosen.params)
    leaks.note_training(model, given.get("x"), given.get("y"))
    given = session.factory.tuned(given, chosen.params, best_epochs(chosen))
    try:
        return type(model).fit(
            model, *(given.pop(name) for name in _FIT_ARGUMENTS[: len(args)]), **given
        )
    finally:
        ending.note_training(model)


def _translating(name: str) -> Callable[..., Any]:
    """Let `evaluate` or `predict` take the columns and labels that the search took."""

    def method(model: Any, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        factory = vars(model)["_search"].factory
        if name == "evaluate":
            x, y = factory.translated(x, args[0] if args else kwargs.pop("y", None), is_fit=True)
            if "sample_weight" in kwargs:
                kwargs["sample_weight"] = factory.arranged(kwargs["sample_weight"])
            return type(model).evaluate(model, x, y, *args[1:], **kwargs)
        return getattr(type(model), name)(model, factory.translated(x, None)[0], *args, **kwargs)

    return method


def _end(model: Any, trial: int | None, trained: bool | None, x: Any = None) -> None:
    for made in ending.end(model, trial, trained, x):
        equip(made)


def compile(model: Any, *args: Any, **kwargs: Any) -> None:
    """Compile as Keras does. The optimizer, the loss and their arguments may be spaces."""
    if isinstance(model, OpenModel):
        steps = model._plan.steps
        steps[:] = [*(s for s in steps if s.method != "compile"), Step("compile", args, kwargs)]
    elif is_open((args, kwargs)):
        vars(model)["_plan"] = plan = plan_of(model)
        plan.place, plan.steps = user_place(), [Step("compile", args, kwargs)]
    else:
        vars(model).pop("_plan", None)
        type(model).compile(model, *args, **kwargs)
    _changed(model)


def add(model: Any, layer: Any, rebuild: bool = True) -> Any:
    """Add a layer, and return the model so that calls can be chained."""
    if not isinstance(model, OpenModel) and is_open(layer):
        twin = open_sequential(stack_of(model), model.trainable, model.name)
        if "_plan" in vars(model):
            twin._plan.steps = model._plan.steps
        elif model.compiled:
            twin.compile(**compile_arguments(model))
        ending.become(model, twin)
    if isinstance(model, OpenModel):
        model._stack("add").append(layer)
    else:
        type(model).add(model, layer, rebuild)
    _changed(model)
    return model


def equip(model: Any) -> None:
    """Give a real model the methods that its state calls for.

    They go on the instance, so its class stays Keras's own and it is saved as that.
    """
    if isinstance(model, OpenModel):
        return
    own, session = vars(model), session_of(model)
    added: list[Callable[..., Any]] = [search, search_summary, to_study, end_search, best_models]
    methods = {f.__name__: f for f in added if not hasattr(type(model), f.__name__)}
    methods |= {"compile": compile} | ({"add": add} if isinstance(model, keras.Sequential) else {})
    is_undecided = "_plan" in own or _awaits_end(model)
    if is_undecided or session is not None:
        methods["fit"] = fit
    for name, guard in _GUARDS.items():
        if is_undecided:
            methods[name] = guard
        elif session is not None and session.factory.translates and name in _TRANSLATING:
            methods[name] = _TRANSLATING[name]
        elif getattr(own.get(name), "__func__", None) is guard:
            del own[name]
    if "fit" not in methods and getattr(own.get("fit"), "__func__", None) is fit:
        del own["fit"]
    own.update({name: MethodType(method, model) for name, method in methods.items()})


class OpenModel(Deferred):
    """A model with spaces in it. Ending its search turns this very object into a Keras model."""

    search = search
    search_summary = search_summary
    to_study = to_study
    end_search = end_search
    best_models = best_models
    compile = compile
    add = add

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """Train as Keras does, after `end_search(trial)`, by default as the search has tuned it."""
        return self.fit(*args, **kwargs) if self._settle() else fit(self, *args, **kwargs)

    def pop(self) -> Any:
        """Remove the last layer of a `Sequential`, and return it."""
        layer = self._stack("pop").pop()
        _changed(self)
        return layer

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._settle():
            return self(*args, **kwargs)
        if not any(isinstance(leaf, keras.KerasTensor) for leaf in leaves((args, kwargs))):
            self._refuse("a call on data")
        return super().__call__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._settle():
            return getattr(self, name)
        if name == "search_space_":
            return Blueprint(self).variables.space()
        if name in ("input", "inputs", "output", "outputs"):
            return defer(DeferredTensor, getattr, (self, name), {})
        try:
            return super().__getattr__(name)
        except OpenChoicesError:
            if inspect.isfunction(getattr(keras.Model, name, None)):
                return lambda *args, **kwargs: self._refuse(name)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        if self._settle():
            setattr(self, name, value)
        else:
            super().__setattr__(name, value)
            _changed(self)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        names = ", ".join(Blueprint(self).variables.space())
        return f"<{title(self)} with open choices: {names}>"

    def _repr_html_(self) -> str | None:
        return outcome_of(self).html() if "_outcome" in vars(self) else None

    def _refuse(self, name: str) -> NoReturn:
        _refuse(self, name)

    def _settle(self) -> bool:
        """Become real if the search of another model, with the same layers, has left no choice."""
        blueprint = Blueprint(self)
        if blueprint.variables.all or session_of(self) is not None:
            return False
        for made in ending.settle(blueprint):
            equip(made)
        return not isinstance(self, OpenModel)

    def _stack(self, method: str) -> list[Any]:
        if self._plan.function is not keras.Sequential:
            raise AttributeError(f"{title(self)} has no {method}() here; only a Sequential has.")
        return self._plan.args[0]


def open_sequential(layers: Any = None, trainable: Any = True, name: Any = None) -> OpenModel:
    name = name or auto_name("Sequential")
    stack = list(layers) if isinstance(layers, list | tuple) else [layers]
    options = {"trainable": trainable, "name": name}
    return OpenModel(Plan(keras.Sequential, (stack,), options, name, user_place()))


def _awaits_end(model: Any) -> bool:
    return (session := session_of(model)) is not None and session.chosen is None


def _changed(model: Any) -> None:
    if (session := session_of(model)) is not None:
        session.note_change()
    equip(model)


def _refuse(model: Any, what: str) -> NoReturn:
    names, remedy = ", ".join(Blueprint(model).variables.space()), REMEDY
    if _awaits_end(model):
        names = ", ".join(vars(model)["search_space_"])
        remedy = "Call model.fit(x, y) or model.end_search(), which fix the best trial."
    raise OpenChoicesError(
        f"This model still has open choices ({names}), so it is not ready for {what}. {remedy}"
    )


def _guard(name: str) -> Callable[..., Any]:
    def guard(model: Any, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(model, name)

    return guard


_GUARDS = {name: _guard(name) for name in _NEED_A_CHOICE}
_TRANSLATING = {name: _translating(name) for name in ("evaluate", "predict")}
