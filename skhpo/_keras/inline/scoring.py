"""Score a trained model on validation data."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from skhpo._keras import graphs, trainer
from skhpo._keras.compiling import compile_arguments
from skhpo._keras.inline.data import Source, batches
from skhpo._keras.metrics import Criterion, choose_criterion, criterion, loss_criterion, resolve
from skhpo._keras.rows import Batches, Rows
from skhpo._keras.task import predicts_quantities

OWN_LOGIC = ("test_step", "compute_loss", "compute_metrics", "evaluate")


@dataclass
class Scorer:
    """Greater scores are better, so a minimised metric gives its negative."""

    name: str
    sign: int
    exact: Criterion | None
    """Computes it from all the predictions. Without one, it is read from Keras's logs."""
    is_weighted: bool = False
    steps: int | None = None
    """The most batches to read from a data set."""

    @property
    def agrees_with_log(self) -> bool:
        """Keras adds penalties to the loss, and approximates some metrics."""
        is_corrected = self.exact is not None and self.exact.corrects_keras
        return self.name != "loss" and not is_corrected

    def __call__(self, model: keras.Model, source: Source, batch_size: int) -> float:
        if self.exact is None:
            return self.sign * self._logged(model, source, batch_size)
        if isinstance(source, Rows):
            _, y, weights = (*source.nest(source.take(np.arange(len(source)))), None)[:3]
            return self._measure(y, trainer.predict(model, source, batch_size), weights)
        parts = [
            (y, model.predict_on_batch(x), weights)
            for x, y, weights in itertools.islice(batches(source), self.steps)
        ]
        try:
            whole = keras.tree.map_structure(_concatenate, *parts)
        except ValueError:  # sequences, whose length differs from batch to batch
            sizes = [len(keras.tree.flatten(y)[0]) for y, _, _ in parts]
            return float(np.average([self._measure(*part) for part in parts], weights=sizes))
        return self._measure(*whole)

    def _measure(self, y: Any, outputs: Any, weights: Any) -> float:
        assert self.exact is not None
        if not keras.tree.is_nested(outputs) or not self.exact.is_loss:
            (y,), (outputs,) = keras.tree.flatten(y), keras.tree.flatten(outputs)
        return self.sign * self.exact(y, outputs, weights if self.is_weighted else None)

    def _logged(self, model: keras.Model, source: Source, batch_size: int) -> float:
        data = Batches(source, batch_size) if isinstance(source, Rows) else source
        logs = model.evaluate(data, steps=self.steps, verbose=0, return_dict=True)
        if self.name not in logs:
            raise UnknownMetricError(
                f"The model reports no {self.name!r}. Pass metric= with one of {list(logs)}."
            )
        value = float(np.mean(logs[self.name]))
        if self.name == "loss" and not graphs.overrides(model, *OWN_LOGIC):
            # Penalties differ between candidates, and say nothing of how well they predict.
            value -= sum(float(penalty) for penalty in model._get_regularization_losses())
        return value


class UnknownMetricError(ValueError):
    """No trial can be scored, so the search ends at the first."""


def choose_scorer(
    model: keras.Model, source: Source, metric: Any, direction: str | None, steps: int | None
) -> Scorer:
    sign = None if direction is None else 1 if direction.startswith("max") else -1
    metric = metric.removeprefix("val_") if isinstance(metric, str) else metric
    arguments = compile_arguments(model)
    plain, weighted = (_by_name(arguments[key]) for key in ("metrics", "weighted_metrics"))
    n_outputs = len(getattr(model, "output_names", None) or [None])
    x, y, _ = next(batches([source.head()] if isinstance(source, Rows) else source))
    is_plain = not (y is None or graphs.overrides(model, *OWN_LOGIC) or _is_masked(model, x))
    if metric is None and model.loss is None and not (plain or weighted):
        metric = "loss"
    if metric == "loss":
        has_loss = is_plain and model.loss is not None
        return Scorer("loss", sign or -1, loss_criterion(model) if has_loss else None, True, steps)
    compiled = weighted | plain
    if metric is None:
        targets = keras.tree.flatten(
            source.parts[1] if isinstance(source, Rows) and y is not None else y
        )
        found = _first(model, compiled, sign, *targets) if len(targets) == 1 else None
        if found is None or found.is_loss:
            return choose_scorer(model, source, "loss", direction, steps)
    elif isinstance(metric, str) and metric not in compiled and _is_log(model, metric, n_outputs):
        # Keras prefixes the metrics of several outputs, as in "digit_accuracy".
        tails = (given for name, given in compiled.items() if metric.endswith(f"_{name}"))
        sign = sign or (-1 if metric.endswith("loss") else _read(next(tails, metric), None).sign)
        return Scorer(metric, sign, None, steps=steps)
    else:
        found = _read(compiled.get(metric, metric) if isinstance(metric, str) else metric, sign)
    if n_outputs > 1:
        raise ValueError(
            f"The model has {n_outputs} outputs, so say which one {found.name!r} is about, as in "
            f"metric='{model.output_names[0]}_{found.name}'."
        )
    is_weighted = found.name not in plain
    return Scorer(found.name, found.sign, found if is_plain else None, is_weighted, steps)


def _first(
    model: keras.Model, compiled: dict[str, Any], sign: int | None, y: Any
) -> Criterion | None:
    try:
        found = choose_criterion(model, predicts_quantities(model, y))
    except ValueError:  # a metric that states no direction, or no loss to fall back on
        return _read(next(iter(compiled.values())), sign)
    return found if sign is None or found.is_loss else Criterion(found.name, sign, found.measure)


def _read(given: Any, sign: int | None) -> Criterion:
    try:
        return criterion(given, sign)
    except ValueError:
        name = given if isinstance(given, str) else resolve(given).name
        raise ValueError(
            f"It is not known whether more or less of {name!r} is better. Check the name, and "
            "pass direction='maximize' or direction='minimize'."
        ) from None


def _by_name(metrics: Any) -> dict[str, Any]:
    given = (metric for metric in keras.tree.flatten(metrics) if metric is not None)
    return {metric if isinstance(metric, str) else resolve(metric).name: metric for metric in given}


def _is_log(model: keras.Model, name: str, n_outputs: int) -> bool:
    """Say whether `name` can only be the key of one of the model's logs."""
    if any(metric.name == name for metric in model.metrics):
        return True
    try:
        resolve(name)
    except ValueError:
        if n_outputs > 1 or graphs.overrides(model, *OWN_LOGIC):
            return True
        raise ValueError(
            f"metric={name!r} is neither a compiled metric nor one of Keras's. Check the name."
        ) from None
    return False


def _is_masked(model: keras.Model, x: Any) -> bool:
    """Keras leaves padding out of its metrics, and predictions do not tell where that is."""
    if not any(getattr(layer, "mask_zero", False) or isinstance(layer, keras.layers.Masking)
               for layer in model._flatten_layers()):  # fmt: skip
        return False
    return any(hasattr(output, "_keras_mask") for output in keras.tree.flatten(model(x)))


def _concatenate(*parts: Any) -> Any:
    return None if parts[0] is None else np.concatenate(parts)
