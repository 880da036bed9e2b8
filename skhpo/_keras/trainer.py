"""Train and predict as `keras.fit` and `keras.predict` do, with many steps in each graph call."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from skhpo._keras import graphs, turns
from skhpo._keras.epochs import Patience
from skhpo._keras.rows import Batches, Rows

DEFAULT_BATCH_SIZE = 32

_SECONDS_PER_CALL = 0.25  # how soon Ctrl-C and the deadline are noticed; results don't depend on it
_BYTES_PER_CALL = 2**24
_BATCH_HOOKS = [
    f"on_{phase}batch_{edge}" for phase in ("", "train_", "test_") for edge in ("begin", "end")
]


@dataclass
class Regimen:
    """How to train. The names are those of `keras.fit`."""

    epochs: int = 1
    initial_epoch: int = 0
    batch_size: int = DEFAULT_BATCH_SIZE
    shuffle_seed: int | None = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    validation_data: Rows | None = None
    validation_batch_size: int | None = None
    validation_freq: int | list[int] = 1
    verbose: int | str = 0
    other: dict[str, Any] = field(default_factory=dict)
    """Arguments that only `keras.fit` serves."""


class Untraceable(Exception):
    """The model's step cannot run in our loop. Nothing has been trained."""


def fit(model: keras.Model, rows: Rows, regimen: Regimen) -> dict[str, list[Any]]:
    """Train `model` and give its history. A loss that is not finite raises."""
    if _can_serve(model, "fit", "evaluate", "make_train_function") and not (
        regimen.other or any(map(_watches_batches, regimen.callbacks))
    ):
        with contextlib.suppress(Untraceable):
            return _checked(model, _fast_fit(model, rows, regimen))
    return fit_batches(model, rows, regimen)


def predict(model: keras.Model, rows: Rows, batch_size: int, **other: Any) -> Any:
    """Give the model's outputs for `rows`. `other` takes more arguments of `keras.predict`."""
    if not other and _can_serve(model, "predict", "make_predict_function"):
        with contextlib.suppress(Untraceable, tf.errors.OpError):
            loop = _Loop(model, "predict", rows, batch_size)
            pieces = list(loop.run(np.arange(len(rows))))
            return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *pieces)
    return model.predict(Batches(rows, batch_size), verbose=0, **other)


def build(model: keras.Model, rows: Rows) -> Any:
    """Create the model's weights if it has none yet, and give the shapes of its outputs."""
    x = rows.head()[0]
    if isinstance(model, keras.Sequential) and not model.built and not tf.nest.is_nested(x):
        layers = list(model._layers)
        try:
            model.build((None, *x.shape[1:]))
        except ValueError:  # the call below explains it better, without the Input just added
            model._layers = layers
    graph = getattr(model, "_functional", None) or model
    if hasattr(graph, "_outputs_struct") and not graphs.overrides(model, "call"):
        wanted, given = ([t.shape[1:] for t in tf.nest.flatten(s)] for s in (graph.inputs, x))
        # Otherwise Keras may yet fit one to the other, and if not, the call says why.
        if list(map(tuple, wanted)) == list(map(tuple, given)):
            return graph._outputs_struct
    return model(x)


class _Loop:
    """Runs one kind of step over rows, in as few calls as Ctrl-C and memory allow."""

    def __init__(self, model: keras.Model, kind: graphs.Kind, rows: Rows, batch_size: int) -> None:
        try:
            self._bound = graphs.bind(model, kind, rows)
        except Exception as error:
            raise Untraceable from error
        # Another fit may clear TensorFlow's kernels, and with them the state of random ops.
        self.may_overlap = self._bound.graph.shareable
        self._rows, self._batch_size = rows, min(batch_size, len(rows))
        self._size = tf.constant(self._batch_size, tf.int32)
        self._most_steps = max(1, _BYTES_PER_CALL // (rows.bytes_per_row * self._batch_size))

    def run(self, order: np.ndarray) -> Iterator[Any]:
        graph, start = self._bound.graph, 0
        while start < len(order):
            turns.check_in()
            steps = min(graph.steps_per_call, self._most_steps)
            rows = order[start : start + steps * self._batch_size]
            with turns.aside() if self.may_overlap else contextlib.nullcontext():
                started = time.perf_counter()
                outputs = self._bound(self._rows.take(rows), self._size, start == 0)
                seconds = time.perf_counter() - started
            pace = len(rows) / self._batch_size / seconds
            graph.steps_per_call = max(1, int(pace * _SECONDS_PER_CALL))
            start += len(rows)
            yield outputs

    def logs(self, order: np.ndarray) -> dict[str, Any]:
        *_, logs = self.run(order)
        return {name: value if value.ndim else float(value) for name, value in logs.items()}


def _fast_fit(model: keras.Model, rows: Rows, regimen: Regimen) -> dict[str, list[Any]]:
    """Mirror `keras.fit`, callback for callback."""
    validation = regimen.validation_data
    loops = _bind_loops(model, rows, regimen)
    callbacks = keras.callbacks.CallbackList(
        [_LossWatch(), *regimen.callbacks],
        add_history=True,
        add_progbar=bool(regimen.verbose),
        verbose=2 if regimen.verbose else 0,
        epochs=regimen.epochs,
        steps=-(-len(rows) // regimen.batch_size),
        model=model,
    )
    model.stop_training = False
    callbacks.on_train_begin()
    logs = None
    runs_user_code = not all(is_stock(c) and not hasattr(c, "schedule") for c in regimen.callbacks)
    may_overlap = not runs_user_code and all(loop.may_overlap for loop in loops)
    with turns.aside() if may_overlap else contextlib.nullcontext():
        for epoch in range(model._initial_epoch or regimen.initial_epoch, regimen.epochs):
            callbacks.on_epoch_begin(epoch)
            # Keras traces at the first step, so it sees what callbacks have done to the model.
            if logs is None and runs_user_code:
                loops = _bind_loops(model, rows, regimen)
            logs = loops[0].logs(rows.order(regimen.shuffle_seed, epoch))
            if validation is not None and model._should_eval(epoch, regimen.validation_freq):
                callbacks.on_test_begin()
                scores = loops[1].logs(np.arange(len(validation)))
                callbacks.on_test_end(scores)
                logs |= {f"val_{name}": value for name, value in scores.items()}
            callbacks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
    if isinstance(model.optimizer, keras.Optimizer) and regimen.epochs > 0:
        model.optimizer.finalize_variable_values(model.trainable_weights)
    callbacks.on_train_end(logs)
    return model.history.history


def _bind_loops(model: keras.Model, rows: Rows, regimen: Regimen) -> list[_Loop]:
    parts = [part for part in (model._compile_metrics, model._compile_loss) if part is not None]
    unbuilt = [part for part in parts if not part.built]
    try:
        with contextlib.suppress(Exception):  # a custom step may use them in its own way
            _build_state(model, rows, unbuilt)
        loops = [_Loop(model, "train", rows, regimen.batch_size)]
        if regimen.validation_data is not None:
            size = regimen.validation_batch_size or regimen.batch_size
            loops.append(_Loop(model, "test", regimen.validation_data, size))
    except Untraceable:
        for part in unbuilt:
            part.built = False
        raise
    return loops


def _build_state(model: keras.Model, rows: Rows, unbuilt: list[Any]) -> None:
    """Create the variables that Keras leaves to the first trace, which most fits never run."""
    outputs = build(model, rows)
    if model.optimizer is not None and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    if not unbuilt:
        return
    y = rows.head()[1]
    blank = keras.tree.map_structure(
        lambda out: tf.zeros((min(2, len(rows)), *(n or 1 for n in out.shape[1:])), out.dtype),
        outputs,
    )
    for part in unbuilt:
        part.build(y, blank)
    metrics = model._compile_metrics
    if metrics is not None and not all(getattr(m, "_built", m.variables) for m in metrics.metrics):
        metrics.update_state(y, blank)
        metrics.reset_state()


def fit_batches(model: keras.Model, data: Any, regimen: Regimen) -> dict[str, list[Any]]:
    """Train through `keras.fit`, on `Rows` or on a data set that comes in batches."""
    batches, is_ours = data, isinstance(data, Rows)
    if is_ours:
        batches = Batches(data, regimen.batch_size, regimen.shuffle_seed, regimen.initial_epoch)
    validation, size = regimen.validation_data, regimen.validation_batch_size or regimen.batch_size
    pacer = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: is_ours and batches.start_epoch(epoch + 1),
        on_train_batch_begin=lambda batch, logs: turns.check_in(),
    )
    history = model.fit(
        batches,
        epochs=regimen.epochs,
        initial_epoch=regimen.initial_epoch,
        shuffle=not is_ours and regimen.shuffle_seed is not None and hasattr(data, "num_batches"),
        callbacks=[pacer, _LossWatch(), *regimen.callbacks],
        validation_data=Batches(validation, size) if isinstance(validation, Rows) else validation,
        validation_freq=regimen.validation_freq,
        verbose=regimen.verbose,
        **regimen.other,
    )
    return _checked(model, history.history)


class _LossWatch(keras.callbacks.Callback):
    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if not np.all(np.isfinite(loss := (logs or {}).get("loss", 0))):
            raise FloatingPointError(
                f"The loss became {loss} in epoch {epoch + 1}. Lower the learning rate, or scale "
                "the inputs and targets."
            )


def _checked(model: keras.Model, history: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The last step can ruin the weights after the last loss was measured."""
    if not all(np.isfinite(weight.numpy()).all() for weight in model.trainable_weights):
        raise FloatingPointError("The weights became NaN or infinite. Lower the learning rate.")
    return history


def _can_serve(model: keras.Model, *methods: str) -> bool:
    is_eager = model.run_eagerly or tf.config.functions_run_eagerly()
    return not (is_eager or model._distribute_strategy or graphs.overrides(model, *methods))


def is_stock(callback: keras.callbacks.Callback) -> bool:
    """Say whether a callback is known to touch only its own model's variables."""
    stock = keras.callbacks
    return hasattr(callback, "touches_only_its_model") or type(callback) in (
        Patience,
        stock.EarlyStopping,
        stock.ReduceLROnPlateau,
        stock.LearningRateScheduler,
        stock.TerminateOnNaN,
    )


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    saves_by_epoch = type(callback) is keras.callbacks.ModelCheckpoint and (
        callback.save_freq == "epoch"
    )
    return not (saves_by_epoch or is_stock(callback)) and _has_hook(callback, _BATCH_HOOKS)


def watches_prediction(callback: keras.callbacks.Callback) -> bool:
    return _has_hook(callback, [hook for hook in dir(callback) if hook.startswith("on_predict_")])


def _has_hook(callback: keras.callbacks.Callback, hooks: list[str]) -> bool:
    return any(
        getattr(getattr(callback, hook), "__func__", None)
        is not getattr(keras.callbacks.Callback, hook, None)
        for hook in hooks
    )
