"""The search space that a compiled model and its data suggest."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np
import psutil

from skhpo._keras.backends.keras_internals import all_layers, calls_of
from skhpo._keras.building import fixed_batch_size, is_stateful
from skhpo._keras.compiling import inner_optimizer, learning_rate
from skhpo.domains import Categorical, Int, Real

_ADAPTIVE = (1e-4, 3e-2)
_RATES = {
    "SGD": (1e-3, 0.5),
    "Adagrad": (3e-3, 1.0),
    "Adadelta": (0.03, 10.0),
    "Ftrl": (3e-3, 1.0),
    "Adafactor": (1e-3, 0.3),
    "Lamb": (3e-4, 0.1),
    "Lion": (1e-5, 5e-3),
    **dict.fromkeys(("Adam", "Adamax", "Nadam", "RMSprop", "Muon", "ScheduleFreeAdamW"), _ADAPTIVE),
}
_SKEW = 2.0
_MEMORY_SHARE_OF_A_BATCH = 0.05


def rate_range(models: Sequence[keras.Model]) -> Real | None:
    """Give a range that suits the optimizer of each model and holds its own rate.

    There is none for a schedule, or where the models already differ in their rates.
    """
    rates: dict[type, float] = {}
    for model in models:
        rate, kind = learning_rate(model), type(inner_optimizer(model))
        if not rate or rates.setdefault(kind, rate) != rate:
            return None
    ends: list[float] = []
    for kind, rate in rates.items():
        known = (_RATES[cls.__name__] for cls in kind.__mro__ if cls.__name__ in _RATES)
        low, high = next(known, (rate / 30, rate * 30))
        # A rate below the usual range is chosen with care, as in fine-tuning: look around it.
        ends += [low if rate > low else rate / 10, high if rate < high else rate * 3]
    return Real(float(f"{min(ends):.3g}"), float(f"{max(ends):.3g}"), log=True)


def batch_range(model: keras.Model, n_rows: int, own: int) -> Int | None:
    """Give sizes that leave an epoch from about 6 to 200 steps, fit in memory, and hold `own`."""
    if is_stateful(model) or fixed_batch_size(model):
        return None
    fits = _MEMORY_SHARE_OF_A_BATCH * psutil.virtual_memory().total / _bytes_per_row(model)
    high = _power_of_two(min(n_rows / 6, fits, 4096))
    low = min(_power_of_two(min(max(n_rows / 200, 16), 256)), max(high // 4, 1))
    low, high = min(low, own), max(high, own)
    return Int(low, high, log=True) if low < high else None


def class_weights(
    labels: np.ndarray | None, metrics: Collection[str], own: Any
) -> Categorical | None:
    """Offer balanced weights where the classes are skewed and the metric cares."""
    words = ("f1", "fbeta", "f_beta", "balanced_accuracy")
    if labels is None or own is not None or not any(w in m.lower() for m in metrics for w in words):
        return None
    counts = np.unique(labels, return_counts=True)[1]
    return Categorical([None, "balanced"]) if counts.max() >= _SKEW * counts.min() else None


def _bytes_per_row(model: keras.Model) -> float:
    """Estimate the activations and gradients that one row of a batch needs."""
    values = sum(
        math.prod(n or 1 for n in tensor.shape[1:])
        for layer in all_layers(model)
        for _, outputs in calls_of(layer)[:1]
        for tensor in outputs
    )
    return 3 * 4 * max(values, 1)


def _power_of_two(size: float) -> int:
    return int(2 ** round(math.log2(max(size, 1))))
