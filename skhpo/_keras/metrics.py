"""Pick the metric to search on from `compile()`, and compute it on a whole fold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import metrics as stock
from keras.src.trainers.compile_utils import CompileLoss, get_metric
from sklearn import metrics as exact

from skhpo._keras.compiling import compile_arguments, single_loss, stock_loss_name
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


@dataclass(frozen=True)
class Criterion:
    """A metric or loss of Keras's, with its direction."""

    name: str
    sign: int
    """1 if more is better, -1 if less."""
    measure: Any
    """A Keras metric or loss, or the string "accuracy"."""

    @property
    def is_loss(self) -> bool:
        return isinstance(self.measure, keras.Loss)

    @property
    def corrects_keras(self) -> bool:
        return type(self.measure) in _EXACT

    @property
    def is_never_negative(self) -> bool:
        function = getattr(self.measure, "fn", None) or getattr(self.measure, "_fn", self.measure)
        name = str(getattr(function, "__name__", type(function).__name__)).lower()
        return function.__module__.startswith("keras.") and not name.startswith(_MAY_BE_NEGATIVE)

    def __call__(self, y: Any, outputs: Any, weights: Weights) -> float:
        """Compute it from encoded targets and raw outputs. Per-class values are averaged."""
        measure = self.measure
        if isinstance(measure, str):
            measure = get_metric(measure, y, outputs)
        if (compute := _EXACT.get(type(measure))) is not None:
            y = np.asarray(y, dtype=float).reshape(len(y), -1)
            return float(compute(measure, y, np.asarray(outputs, float).reshape(y.shape), weights))
        measure = deep_copy(measure)
        if self.is_loss:
            measure.reduction = "sum_over_batch_size"
            mean = float(measure(y, outputs, weights))
            return mean if weights is None else mean / float(np.mean(weights))
        measure.reset_state()
        y, outputs = keras.tree.map_structure(keras.ops.convert_to_tensor, (y, outputs))
        measure.update_state(y, outputs, sample_weight=weights)
        return float(np.mean(measure.result()))


def choose_criterion(model: keras.Model, is_regression: bool = False) -> Criterion:
    """Take the first compiled metric that can rank candidates, else the loss."""
    arguments = compile_arguments(model)
    has_one_output = len(getattr(model, "output_names", [None])) == 1
    listed = keras.tree.flatten([arguments["metrics"], arguments["weighted_metrics"]])
    for given in listed if has_one_output else ():
        if given is not None and _can_rank(resolve(given), is_regression):
            return criterion(given)
    return loss_criterion(model)


def _can_rank(metric: Any, is_regression: bool) -> bool:
    # Keras accepts accuracy on quantities, and gives every model about 0.
    is_accuracy = metric == "accuracy" or type(metric) in (stock.Accuracy, stock.BinaryAccuracy)
    return type(metric) not in _GAMEABLE and not (is_regression and is_accuracy)


def criterion(given: Any, sign: int | None = None) -> Criterion:
    """Read a metric in any form that `compile` takes. `sign` overrides its direction."""
    metric = resolve(given)
    name = given if isinstance(given, str) else metric.name
    sign = sign or _sign(metric)
    if sign is None:
        raise ValueError(
            f"The metric {name!r} does not say whether more or less of it is better. Give it the "
            "attribute direction = 'maximize' or 'minimize', compile a standard metric before it, "
            "or pass scoring=."
        )
    return Criterion(name, sign, metric)


def loss_criterion(model: keras.Model) -> Criterion:
    """The compiled loss alone: penalties differ between candidates, so they are left out."""
    if model.loss is None:
        raise ValueError(
            "The model was compiled with no loss and no usable metric, so there is nothing to "
            "score it by. Compile it with a metric, or pass scoring=."
        )
    names = getattr(model, "output_names", None)
    loss = single_loss(model) if len(names or [None]) == 1 else None
    if loss is None:
        weights = compile_arguments(model)["loss_weights"]
        loss = CompileLoss(model.loss, weights, output_names=names)
    return Criterion(stock_loss_name(model) or "loss", -1, deep_copy(loss))


def resolve(given: Any) -> Any:
    """Give the metric object, except for names that depend on the shapes of the data."""
    if isinstance(given, str) and given.lower() in _ACCURACY:
        return "accuracy"
    return get_metric(given, None, None)


def _sign(metric: Any) -> int | None:
    if metric == "accuracy":
        return 1
    function = getattr(metric, "_fn", None)
    for owner in (metric, function):
        for attribute in ("direction", "_direction"):
            if (stated := str(getattr(owner, attribute, None))) in _DIRECTIONS:
                return _DIRECTIONS[stated]
    if isinstance(function, keras.Loss):
        return -1
    home = str(getattr(function, "__module__", ""))
    return {"keras.src.losses": -1, "keras.src.metrics": 1}.get(home.rpartition(".")[0])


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
    axis = 0 if y.shape[1] == 1 or metric._fn_kwargs.get("axis", -1) == 0 else 1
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
