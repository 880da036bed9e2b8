"""Pick the metric to search on from `compile()`, and compute it on a whole fold."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import metrics as stock
from sklearn import metrics as exact

from skhpo._keras.backends.base import Outputs, overrides
from skhpo._keras.backends.keras_internals import (
    compile_arguments,
    direction_of,
    get_metric,
    wrapped_function,
)
from skhpo._keras.compiling import as_loss, stock_loss_name
from skhpo.pickling import deep_copy

Weights = np.ndarray | None

_ACCURACY = ("accuracy", "acc")
_DIRECTIONS = {"up": 1, "max": 1, "maximize": 1, "down": -1, "min": -1, "minimize": -1}
# A model that always gives one answer is perfect on these.
_GAMEABLE = (
    stock.Precision,
    stock.Recall,
    stock.TruePositives,
    stock.TrueNegatives,
    stock.FalsePositives,
    stock.FalseNegatives,
)
_MAY_BE_NEGATIVE = ("cosine", "poisson")


LOSS = "loss"
OWN_LOSS = ("test_step", "compute_loss", "evaluate", "predict_step")
OWN_METRICS = ("test_step", "compute_metrics", "get_metrics_result", "evaluate", "predict_step")
"""Methods whose override leaves the model's logs as the only source of its scores."""


@dataclass(frozen=True)
class Criterion:
    """A metric of Keras's or the loss, with its direction."""

    name: str
    sign: int
    """1 if more is better, -1 if less."""
    measure: Any
    """A Keras metric, "accuracy", `LOSS`, or `None` for what only the model's logs hold."""
    is_weighted: bool = True
    """Keras gives sample weights to the loss and to `weighted_metrics`, and not to `metrics`."""
    is_never_negative: bool = False

    @property
    def is_loss(self) -> bool:
        return self.measure == LOSS

    @property
    def is_exact(self) -> bool:
        """Whether our value can differ from Keras's log."""
        return type(self.measure) in _EXACT

    def __call__(self, y: Any, outputs: Outputs, weights: Weights) -> float:
        """Compute a metric of one output. Per-class values are averaged."""
        weights = weights if self.is_weighted else None
        (y,), (values,) = keras.tree.flatten(y), keras.tree.flatten(outputs.values)
        if (compute := _EXACT.get(type(self.measure))) is not None:
            return float(
                compute(
                    self.measure, *_as_table(y, values, weights, outputs.attachments[0].get("mask"))
                )
            )
        measure = (
            get_metric(self.measure, y, values)
            if isinstance(self.measure, str)
            else deep_copy(self.measure)
        )
        measure.reset_state()
        y, weights = (None if a is None else keras.ops.convert_to_tensor(a) for a in (y, weights))
        measure.update_state(y, outputs.only(0).tensors(), sample_weight=weights)
        result = keras.tree.map_structure(keras.ops.convert_to_numpy, measure.result())
        return float(np.mean(result[self.name] if isinstance(result, dict) else result))


def choose_criterion(
    model: keras.Model,
    is_regression: bool = False,
    metric: Any = None,
    direction: str | None = None,
) -> Criterion:
    """Read `metric`. By default, take the first compiled one that can rank, else the loss."""
    sign = None if direction is None else _DIRECTIONS[direction]
    arguments = compile_arguments(model)
    plain, weighted = (_by_name(arguments[key]) for key in ("metrics", "weighted_metrics"))
    compiled = plain | {name: given for name, given in weighted.items() if name not in plain}
    outputs = getattr(model, "output_names", None) or [None]
    has_several = len(outputs) > 1 or len(keras.tree.flatten(model.loss)) > 1
    if metric is None:
        usable = (
            name for name, given in compiled.items() if _can_rank(resolve(given), is_regression)
        )
        metric = LOSS if has_several else next(usable, LOSS)
    if isinstance(metric, str):
        metric = metric.removeprefix("val_")
        # When a notebook's cell runs again, Keras calls its metric "recall_1".
        numbered = [n for n in compiled if re.fullmatch(rf"{re.escape(metric)}_\d+", n)]
        if metric not in compiled and len(numbered) == 1:
            metric = numbered[0]
        if metric == LOSS:
            name = None if has_several else stock_loss_name(model.loss)
            is_known = name is not None and not overrides(model, *OWN_LOSS)
            return Criterion(
                name or LOSS,
                sign or -1,
                LOSS,
                True,
                is_known and _is_never_negative(as_loss(model.loss)),
            )
        if metric not in compiled and _is_log(model, metric, has_several):
            # Keras prefixes the metrics of several outputs, as in "digit_accuracy".
            tails = (given for name, given in compiled.items() if metric.endswith(f"_{name}"))
            sign = sign or (-1 if metric.endswith(LOSS) else criterion(next(tails, metric)).sign)
            return Criterion(metric, sign, None)
    found = criterion(compiled.get(metric, metric) if isinstance(metric, str) else metric, sign)
    if has_several:
        raise ValueError(
            f"The model has several outputs, so say which one {found.name!r} is about, as in "
            f"metric='{outputs[0] or 'output'}_{found.name}'."
        )
    return replace(found, is_weighted=found.name not in plain)


def criterion(given: Any, sign: int | None = None) -> Criterion:
    """Read a metric in any form that `compile` takes. `sign` overrides its direction."""
    try:
        metric = resolve(given)
    except ValueError:  # the name of a log
        metric = None
    name = given if isinstance(given, str) else metric.name
    if (sign := sign or _sign(metric)) is None:
        raise ValueError(
            f"The metric {name!r} does not say whether more or less of it is better. Give it the "
            "attribute direction = 'maximize' or 'minimize', or pass direction= to the search."
        )
    return Criterion(name, sign, metric, is_never_negative=_is_never_negative(metric))


def resolve(given: Any) -> Any:
    """Give the metric object, except for names that depend on the shapes of the data."""
    if isinstance(given, str) and given.lower() in _ACCURACY:
        return "accuracy"
    return get_metric(given, None, None)


def _by_name(metrics: Any) -> dict[str, Any]:
    given = (metric for metric in keras.tree.flatten(metrics) if metric is not None)
    return {metric if isinstance(metric, str) else resolve(metric).name: metric for metric in given}


def _can_rank(metric: Any, is_regression: bool) -> bool:
    # Keras accepts accuracy on quantities, and gives every model about 0.
    is_accuracy = metric == "accuracy" or type(metric) in (stock.Accuracy, stock.BinaryAccuracy)
    return type(metric) not in _GAMEABLE and not (is_regression and is_accuracy)


def _is_log(model: keras.Model, name: str, has_several: bool) -> bool:
    """Say whether `name` can only be the key of one of the model's logs."""
    if any(metric.name == name for metric in model.metrics):
        return True
    try:
        resolve(name)
    except ValueError:
        if has_several or overrides(model, *OWN_METRICS):
            return True
        raise ValueError(
            f"metric={name!r} is neither a compiled metric nor one of Keras's. Check the name."
        ) from None
    return False


def _is_never_negative(measure: Any) -> bool:
    function = wrapped_function(measure)[0] or measure
    name = str(getattr(function, "__name__", type(function).__name__)).lower()
    return str(getattr(function, "__module__", "")).startswith("keras.") and not name.startswith(
        _MAY_BE_NEGATIVE
    )


def _sign(metric: Any) -> int | None:
    if metric == "accuracy":
        return 1
    function = wrapped_function(metric)[0]
    for owner in (metric, function):
        for stated in (getattr(owner, "direction", None), direction_of(owner)):
            if str(stated) in _DIRECTIONS:
                return _DIRECTIONS[str(stated)]
    if isinstance(function, keras.Loss):
        return -1
    home = str(getattr(function, "__module__", ""))
    return {"keras.src.losses": -1, "keras.src.metrics": 1}.get(home.rpartition(".")[0])


def _as_table(y: Any, values: Any, weights: Weights, mask: Any) -> tuple[Any, Any, Weights]:
    """Give a row for each step that is not masked, and a column for each output."""
    values = np.asarray(values, dtype=float)
    steps = values.shape[:-1] if values.ndim > 1 else values.shape
    values = values.reshape(int(np.prod(steps)), -1)
    kept = slice(None) if mask is None else np.ravel(mask).astype(bool)
    if weights is not None:
        weights = np.reshape(weights, (steps[0], -1))
        weights = np.broadcast_to(weights, (steps[0], len(values) // steps[0])).ravel()[kept]
    return np.asarray(y, dtype=float).reshape(values.shape)[kept], values[kept], weights


def _spread(weights: Weights, like: np.ndarray) -> np.ndarray:
    return np.broadcast_to(1.0 if weights is None else weights[:, None], like.shape)


def _auc(metric: Any, y: np.ndarray, scores: np.ndarray, weights: Weights) -> float:
    area = exact.roc_auc_score if metric.curve.name == "ROC" else exact.average_precision_score
    by_label = (
        np.ones(y.shape[1]) if metric.label_weights is None else np.array(metric.label_weights)
    )
    if metric.multi_label:
        # A label that the fold never shows, or always, has no curve.
        usable = np.flatnonzero(y.min(axis=0) < y.max(axis=0))
        areas = [area(y[:, i] > 0.5, scores[:, i], sample_weight=weights) for i in usable]
        return float(np.average(areas, weights=by_label[usable])) if areas else np.nan
    flat_weights = (_spread(weights, y) * by_label).ravel()
    return float(area(y.ravel() > 0.5, scores.ravel(), sample_weight=flat_weights))


def _best_at(wanted: str, bound: str) -> Callable[..., float]:
    """The best of one rate over all thresholds at which another reaches its bound."""

    def compute(metric: Any, y: np.ndarray, scores: np.ndarray, weights: Weights) -> float:
        columns = slice(None) if metric.class_id is None else [metric.class_id]
        y, scores = y[:, columns], scores[:, columns]
        data, flat_weights = (y.ravel() > 0.5, scores.ravel()), _spread(weights, y).ravel()
        if "precision" in (wanted, bound):
            precision, recall, _ = exact.precision_recall_curve(*data, sample_weight=flat_weights)
            rates = {"precision": precision[:-1], "recall": recall[:-1]}
        else:
            fpr, tpr, _ = exact.roc_curve(
                *data, sample_weight=flat_weights, drop_intermediate=False
            )
            rates = {"specificity": 1 - fpr, "sensitivity": tpr}
        return float(rates[wanted][rates[bound] >= getattr(metric, bound) - 1e-12].max(initial=0))

    return compute


def _f_score(metric: Any, y: np.ndarray, scores: np.ndarray, weights: Weights) -> float:
    if metric.threshold is not None:
        chosen = scores > metric.threshold
    elif y.shape[1] > 1 and (y.sum(axis=1) == 1).all():
        chosen = scores.argmax(axis=1)[:, None] == np.arange(y.shape[1])
    else:
        # Keras would take each row's largest output, which with one output is always "yes".
        are_logits = scores.min() < 0 or scores.max() > 1
        chosen = scores > (0 if are_logits else 0.5)
    average = "binary" if y.shape[1] == 1 else metric.average or "macro"
    options = {"beta": metric.beta, "average": average, "zero_division": 0}
    return float(exact.fbeta_score(y > 0.5, chosen, sample_weight=weights, **options))


def _r2(metric: Any, y: np.ndarray, values: np.ndarray, weights: Weights) -> float:
    by_variance = metric.class_aggregation == "variance_weighted_average"
    average = "variance_weighted" if by_variance else "uniform_average"
    score = exact.r2_score(y, values, sample_weight=weights, multioutput=average)
    if 0 < metric.num_regressors < len(y) - 1:
        score = 1 - (1 - score) * (len(y) - 1) / (len(y) - metric.num_regressors - 1)
    return float(score)


def _correlation(metric: Any, y: np.ndarray, values: np.ndarray, weights: Weights) -> float:
    # Keras correlates within each row by default, which one output does not allow.
    axis = 0 if y.shape[1] == 1 or wrapped_function(metric)[1].get("axis", -1) == 0 else 1
    spread = _spread(weights if axis == 0 else None, y)

    def mean(array: np.ndarray) -> np.ndarray:
        return np.average(array, axis=axis, weights=spread, keepdims=True)

    a, b = y - mean(y), values - mean(values)
    if isinstance(metric, stock.PearsonCorrelation):
        scale = np.sqrt(mean(a * a) * mean(b * b))
    else:
        scale = (mean(a * a) + mean(b * b) + mean(y - values) ** 2) / 2
    each = mean(a * b) / np.maximum(scale, np.finfo(float).tiny)
    return float(np.average(each.ravel(), weights=weights if axis else None))


# Where Keras bins thresholds, loses digits in float32 or has a degenerate default.
_EXACT: dict[type, Callable[..., float]] = {
    stock.AUC: _auc,
    stock.PrecisionAtRecall: _best_at("precision", "recall"),
    stock.RecallAtPrecision: _best_at("recall", "precision"),
    stock.SensitivityAtSpecificity: _best_at("sensitivity", "specificity"),
    stock.SpecificityAtSensitivity: _best_at("specificity", "sensitivity"),
    stock.F1Score: _f_score,
    stock.FBetaScore: _f_score,
    stock.R2Score: _r2,
    stock.PearsonCorrelation: _correlation,
    stock.ConcordanceCorrelation: _correlation,
}
