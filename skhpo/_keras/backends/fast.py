"""Train as `keras.fit` does on TensorFlow, with many steps in each call of a shared graph."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from skhpo._keras.backends import keras_internals, plain
from skhpo._keras.backends.base import FitOptions, Outputs, overrides
from skhpo._keras.backends.graphs import Kind, Structure, Untraceable
from skhpo._keras.backends.keras_internals import TrainerState
from skhpo._keras.backends.runtime import garbage
from skhpo._keras.backends.steps import Steps
from skhpo._keras.backends.tensorflow_internals import GraphRunner
from skhpo._keras.building import output_shapes
from skhpo._keras.callbacks import has_hook, is_self_contained
from skhpo._keras.rows import Data, Rows, concatenate, first_rows
from skhpo.fingerprint import Opaque

_BYTES_PER_MODEL = 2**18
_FEW_BATCHES = 4  # these take less time to run eagerly than their graph takes to find
_REPLACED = ("fit", "evaluate", "make_train_function", "make_test_function", "reset_metrics")
_BATCH_HOOKS = [f"on_{p}batch_{edge}" for p in ("", "train_", "test_") for edge in ("begin", "end")]


def can_run(model: keras.Model, data: Data, options: FitOptions) -> bool:
    """Say whether this trainer covers all that is asked for, whatever code the model holds."""
    try:
        GraphRunner()
        if TrainerState(model).is_distributed:
            return False
    except (ImportError, AttributeError):  # a private name is gone
        return False
    if model.run_eagerly or tf.config.functions_run_eagerly() or overrides(model, *_REPLACED):
        return False
    if (
        keras.config.max_epochs()
        or keras.config.max_steps_per_epoch()
        or options.shuffle == "batch"
    ):
        return False
    sources = (data, options.steps_per_epoch), (options.validation_data, options.validation_steps)
    for source, steps in sources:
        if isinstance(source, Rows):
            if steps or not source.is_plain:
                return False
        elif source is not None and model.steps_per_execution > 1:
            return False
    return not any(map(_watches_batches, options.callbacks))


def fit(model: keras.Model, data: Data, options: FitOptions) -> None:
    garbage.add(_BYTES_PER_MODEL, model)
    with plain.expecting_traces():
        Fit(model, data, options).run()


def evaluate(
    model: keras.Model, data: Data, batch_size: int | None, steps: int | None
) -> dict[str, Any]:
    test = Steps(
        model, "test", data, FitOptions(batch_size=batch_size, shuffle=False, steps_per_epoch=steps)
    )
    with plain.expecting_traces():
        with contextlib.suppress(Untraceable, Opaque):
            test.bind(Structure(model, "test"))
        return test.logs()


def forward(model: keras.Model, rows: Rows, batch_size: int, needs_logits: bool) -> Outputs:
    if len(rows) > _FEW_BATCHES * batch_size:
        kind: Kind = "forward" if needs_logits else "predict"
        steps = Steps(model, kind, rows, FitOptions(batch_size=batch_size, shuffle=False))
        with contextlib.suppress(Untraceable, Opaque, tf.errors.OpError), plain.expecting_traces():
            steps.bind(Structure(model, kind))
            return concatenate(list(steps.calls()))
    return plain.forward(model, rows, batch_size, needs_logits)


def predict(model: keras.Model, rows: Rows, batch_size: int) -> Any:
    return forward(model, rows, batch_size, needs_logits=False).values


class Fit:
    """Mirrors `keras.fit`, callback for callback."""

    def __init__(self, model: keras.Model, data: Data, options: FitOptions) -> None:
        self._model, self._data, self._options = model, data, options
        self._steps = {"train": Steps(model, "train", data, options)}
        if options.validation_data is not None:
            size = options.validation_batch_size or options.batch_size
            watching = replace(options, batch_size=size, shuffle=False, class_weight=None)
            watching.steps_per_epoch = options.validation_steps
            self._steps["test"] = Steps(model, "test", options.validation_data, watching)
        self._functions: dict[str, Any] = {}
        """Keras's own function for each kind of step, as it was when that step was bound."""

    def bind(self, *kinds: str) -> None:
        """Put these steps, by default all, on shared graphs, or raise `Untraceable`."""
        state = TrainerState(self._model)
        unbuilt = [part for part in (state.metrics, state.loss) if part and not part.built]
        try:
            with contextlib.suppress(Exception):  # a custom step may use them in its own way
                _build_state(self._model, first_rows(self._data), unbuilt)
            structure = Structure(self._model, "train")
            for kind in kinds or self._steps:
                self._steps[kind].bind(structure)
        except (Untraceable, Opaque) as error:
            for part in unbuilt if self._steps["train"].bound is None else ():
                part.built = False
            raise Untraceable from error

    def run(self) -> None:
        model, options = self._model, self._options
        callbacks = keras.callbacks.CallbackList(
            list(options.callbacks),
            add_history=True,
            add_progbar=bool(options.verbose),
            verbose=2 if options.verbose else 0,
            epochs=options.epochs,
            steps=self._steps["train"].n_batches,
            model=model,
        )
        model.stop_training = False
        is_self_run = all(map(is_self_contained, options.callbacks))
        callbacks.on_train_begin()
        if is_self_run:
            with contextlib.suppress(Untraceable):
                self.bind()
        if is_self_run and not options.verbose and all(s.is_self_run for s in self._steps.values()):
            logs = options.wait_for(lambda: self._epochs(callbacks, is_self_run))
        else:
            logs = self._epochs(callbacks, is_self_run)
        if isinstance(model.optimizer, keras.Optimizer) and options.epochs > 0:
            model.optimizer.finalize_variable_values(model.trainable_weights)
        callbacks.on_train_end(logs)

    def _epochs(self, callbacks: keras.callbacks.CallbackList, is_bound: bool) -> Any:
        model, options, logs = self._model, self._options, None
        state = TrainerState(model)
        for epoch in range(state.initial_epoch or options.initial_epoch, options.epochs):
            if not is_bound:
                model.reset_metrics()
            callbacks.on_epoch_begin(epoch)
            logs = self._logs("train", is_bound)
            if "test" in self._steps and state.validates(epoch, options.validation_freq):
                callbacks.on_test_begin()
                scores = self._logs("test", is_bound)
                callbacks.on_test_end(scores)
                logs |= {f"val_{name}": value for name, value in scores.items()}
            callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        return logs

    def _logs(self, kind: str, is_bound: bool) -> dict[str, Any]:
        """Keras traces at a first step, and so sees what the user's callbacks have done by then."""
        model, steps = self._model, self._steps[kind]
        if not is_bound:
            getattr(model, f"make_{kind}_function")()
            function = getattr(model, f"{kind}_function")
            if kind not in self._functions:
                self._functions[kind] = function
                with contextlib.suppress(Untraceable):
                    self.bind(kind)
            if function is not self._functions[kind] or model.stop_training:
                steps.bound = None  # a callback has recompiled the model, or stops it mid-epoch
        return steps.logs()


def _build_state(model: keras.Model, rows: Rows, unbuilt: list[Any]) -> None:
    """Create the variables that Keras leaves to the first trace, which most fits never run."""
    if model.optimizer is not None and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    if not unbuilt:
        return
    y = rows.tensors()[1]
    blank = keras.tree.map_structure(
        lambda out: tf.zeros((len(rows), *(n or 1 for n in out.shape[1:])), out.dtype),
        output_shapes(model, rows),
    )
    for part in unbuilt:
        part.build(y, blank)
    if (state := TrainerState(model)).metrics is not None and state.has_unbuilt_metric():
        keras_internals.trace_only(lambda *arrays: state.metrics.update_state(*arrays), y, blank)


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    if type(callback) is keras.callbacks.ModelCheckpoint:
        return bool(callback.save_freq != "epoch")
    return not is_self_contained(callback) and has_hook(callback, _BATCH_HOOKS)
