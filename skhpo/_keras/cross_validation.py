"""Cross-validation of estimators that hold Keras models."""

from __future__ import annotations

import contextlib
import functools
import statistics
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import psutil
from sklearn.base import clone, is_classifier

from skhpo._keras import graphs, routing, trainer, turns
from skhpo._keras.building import shows_training
from skhpo._keras.description import keras_subject
from skhpo._keras.epochs import Layout, without_validation
from skhpo._keras.mending import holds_wrapper, mend, wrappers_in
from skhpo._keras.probe import Probe
from skhpo._keras.wrappers import Mended
from skhpo._sklearn.evaluation import CrossValidation, Hooks, Problem
from skhpo._sklearn.pipelines import last_step
from skhpo.engine.job import Job
from skhpo.history.subject import Subject
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import FoldResult, Trial

SETTINGS = {"epochs", "batch_size", "callbacks", "class_weight", "shuffle", "validation_split"}
"""Arguments of `keras.fit` that are parameters of the wrapper too."""

_MOST_WEIGHTS_TO_OVERLAP = 10_000_000
_MOST_MEMORY_SHARE_TO_OVERLAP = 0.1


def configure(estimator: Any, seed: int, params: Params) -> Any:
    """Make a fresh estimator with `params` set, whose Keras fits are seeded and quiet."""
    # Keras objects among the values are shared: a fit trains only copies of them.
    values = {
        key: clone(mend(value), safe=False) if _is_estimator(value) else value
        for key, value in params.items()
    }
    fresh = clone(clone(estimator).set_params(**values))
    for wrapper in wrappers_in(fresh):
        if wrapper.random_state is None:
            wrapper.random_state = seed
        if wrapper.verbose == 1:  # scikeras's default
            wrapper.verbose = 0
    return fresh


class KerasCrossValidation(CrossValidation):
    """Adds seeds, early stopping that respects the splitter, and overlapping fits."""

    costly_start = True
    needs_scores = True

    def __init__(
        self,
        problem: Problem,
        lattice: Lattice,
        seed: int,
        probe: Probe | None = None,
    ) -> None:
        self.seed = seed
        self.in_time_order = all(a.max() < b.min() for a, b in problem.splits)
        self.groups = None if problem.groups is None else np.asarray(problem.groups)
        self._settings = turns.Settings.capture()
        check_spellings(problem, lattice)
        problem.estimator = absorb_settings(problem.estimator, problem.fit_params)
        super().__init__(problem, lattice)
        refuse_trained([problem.estimator, *(a.values for g in lattice.grids for a in g.values())])
        prefix, last, _ = last_step(problem.estimator)
        self.classes = None
        if is_classifier(last) and np.ndim(problem.y) == 1:
            self.classes = np.unique(problem.y)
        if isinstance(last, Mended):
            if type(last).fit is Mended.fit:
                routing.check_fit_arguments(prefix, problem.fit_params)
            probe = probe or Probe(self.configure, lattice, problem.X, problem.y)
            keys = {key for grid in lattice.grids for key in grid}
            for key in sorted(keys):
                if key.removeprefix(prefix).startswith(("optimizer__", "loss__")):
                    probe.check_applies(key)
            may_swap = any("callbacks" in key or key == f"{prefix}model" for key in keys)
            self.threads = 2 if not may_swap and self._can_overlap(probe.base[1]) else 1

    def configure(self, params: Params) -> Any:
        return configure(self.problem.estimator, self.seed, params)

    def evaluate(self, job: Job, fold: int) -> FoldResult:
        with turns.turn(functools.partial(job.check_time, self)):
            self._settings.adopt()
            # Any other estimator may fit its wrappers in threads, which need the turn themselves.
            is_ours = isinstance(last_step(self.problem.estimator)[1], Mended)
            with contextlib.nullcontext() if is_ours else turns.aside():
                return super().evaluate(job, fold)

    def _score(self, view: Any, params: Params) -> tuple[dict[str, float], dict[str, str]]:
        with turns.aside():  # a scorer may predict in threads
            return super()._score(view, params)

    def subject(self, lattice: Lattice) -> Subject:
        return keras_subject(self, lattice)

    def prepare(self, estimator: Any, job: Job, fold: int) -> Any:
        self._lay_out(estimator, self.problem.splits[fold][0])
        return self.problem.splits[fold]

    def _lay_out(self, estimator: Any, train: np.ndarray | slice) -> None:
        last = last_step(estimator)[1]
        for wrapper in wrappers_in(estimator):
            wrapper._layout = Layout(in_time_order=self.in_time_order)
        if isinstance(last, Mended):
            groups = None if self.groups is None else self.groups[train]
            last._layout = Layout(self.classes, groups, self.in_time_order)

    def conclude(self, result: FoldResult, fitted: Any, job: Job, fold: int) -> FoldResult:
        return replace(result, epochs=getattr(last_step(fitted)[1], "n_epochs_", None))

    def refit(self, winner: Trial, hooks: Hooks | None) -> Any:
        estimator, params = self.configure(winner.params), dict(self.problem.fit_params)
        prefix, last, _ = last_step(estimator)
        if isinstance(last, Mended) and getattr(last, "fit__epochs", last.epochs) == "auto":
            _fix_length(last, best_epochs(winner))
            params.pop(f"{prefix}validation_data", None)
        self._lay_out(estimator, slice(None))
        return self.fit_all(estimator, params, hooks)

    def close(self) -> None:
        graphs.release()

    def _can_overlap(self, wrapper: Mended) -> bool:
        n_bytes = 8 * int(getattr(self.problem.X, "size", 0))
        return not wrapper.verbose and can_overlap(wrapper.model_, wrapper._fit_callbacks, n_bytes)


def can_overlap(model: keras.Model, callbacks: Any, n_bytes: int) -> bool:
    """Say whether a second fit at a time is harmless: to memory, and to users' callbacks."""
    n_weights = sum(int(np.prod(weight.shape)) for weight in model.weights)
    return (
        all(map(trainer.is_stock, keras.tree.flatten(callbacks)))
        and not (model.run_eagerly or graphs.has_accelerator())
        and n_weights < _MOST_WEIGHTS_TO_OVERLAP
        and n_bytes < _MOST_MEMORY_SHARE_TO_OVERLAP * psutil.virtual_memory().total
    )


def best_epochs(winner: Trial) -> int | None:
    """Give the median of the epochs that the winner's folds ended on."""
    counts = [result.epochs for result in winner.folds.values() if result.epochs is not None]
    return statistics.median_high(counts) if counts else None


def absorb_settings(estimator: Any, fit_params: Params) -> Any:
    """Move arguments such as `epochs` out of `fit_params`, onto a clone of the estimator."""
    prefix, last, before = last_step(estimator)
    if before and {"validation_data", f"{prefix}validation_data"} & fit_params.keys():
        raise ValueError(
            "validation_data would reach the model without passing through the pipeline's "
            "transformers. Use validation_split or epochs='auto', which hold out rows of each fold."
        )
    if not isinstance(last, Mended):
        return estimator
    estimator = clone(estimator)
    last = last_step(estimator)[1]
    for name in SETTINGS:
        if (value := fit_params.pop(prefix + name, None)) is not None:
            if name == "callbacks":
                last._initialize_callbacks()
                name, value = "fit__callbacks", [*last._fit_callbacks, *keras.tree.flatten(value)]
                _clear_callbacks(last)
            last.set_params(**{name: value})
    return estimator


def check_spellings(problem: Problem, lattice: Lattice) -> None:
    """Refuse two settings of one parameter, since one of them would be ignored."""
    prefix = last_step(problem.estimator)[0]
    for grid in lattice.grids:
        seen = {key.removeprefix(prefix): "an argument of fit" for key in problem.fit_params}
        for key in (key for key in grid if key.startswith(prefix)):
            name = routing.plain_name(key.removeprefix(prefix))
            if name in seen:
                raise ValueError(f"{key!r} is also set by {seen[name]}. Keep one of the two.")
            seen[name] = repr(key)


def _fix_length(wrapper: Mended, epochs: int | None) -> None:
    """Turn a fit that stops early into one of `epochs` on all rows."""
    wrapper._initialize_callbacks()
    callbacks = without_validation(keras.tree.flatten(wrapper._fit_callbacks))
    _clear_callbacks(wrapper)
    wrapper.set_params(epochs=epochs, validation_split=0.0, callbacks=callbacks or None)


def _clear_callbacks(wrapper: Mended) -> None:
    for key in [key for key in vars(wrapper) if key.startswith(("callbacks", "fit__callbacks"))]:
        delattr(wrapper, key)
    wrapper.callbacks = None


def refuse_trained(obj: Any) -> None:
    models = [routing.builder_of(wrapper) for wrapper in wrappers_in(obj)]
    if any(isinstance(model, keras.Model) and shows_training(model) for model in models):
        raise ValueError(
            "This Keras model has been trained, so it may have seen the test rows and its scores "
            "could not be trusted. Pass a function that builds it afresh, or one that loads it if "
            "it was trained on other data."
        )


def _is_estimator(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return holds_wrapper(value) or any(hasattr(i, "get_params") for i in keras.tree.flatten(items))
