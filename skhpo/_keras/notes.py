"""What the summary should say of a Keras winner."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from skhpo._keras.backends.base import Outputs
from skhpo._keras.callbacks import MAX_EPOCHS, PATIENCE
from skhpo._keras.compiling import stock_loss_name
from skhpo._keras.planning import KerasPlan
from skhpo._keras.scoring import KerasScorer
from skhpo._sklearn.internals import BaseScorer, count_rows
from skhpo._sklearn.problem import Problem
from skhpo.trial import Trial


def notes(plan: KerasPlan, problem: Problem, winner: Trial) -> Iterator[str]:
    if not plan.is_ours or winner.status != "complete":
        return
    is_auto = plan.wrapper._epochs() == "auto" and not any(
        k.endswith("epochs") for k in winner.params
    )
    capped = [(result.epochs or 0) > MAX_EPOCHS - PATIENCE for result in winner.folds.values()]
    if is_auto and np.mean(capped) > 0.5:
        yield f"it was still improving at the cap of {MAX_EPOCHS} epochs, so pass more epochs"
    with (
        contextlib.suppress(Exception),
        warnings.catch_warnings(action="ignore"),
    ):  # it is only advice
        scores = [_constant_score(plan, problem, *split) for split in problem.splits]
        if winner.score <= np.mean(scores) + 1e-6:
            yield "it is no better than predicting a constant, so check the data and its scale"


def _constant_score(
    plan: KerasPlan, problem: Problem, train: np.ndarray, test: np.ndarray
) -> float:
    """Score the training rows' mean or class shares. It is NaN where that has no known meaning."""
    targets = replace(problem, X=np.zeros(count_rows(problem.X)))  # so that no rows of X are copied
    fitted, y = (targets.take(plan.wrapper, rows)[1] for rows in (train, test))
    scorer, has_classes = problem.scorer, plan.labels() is not None
    if isinstance(scorer, BaseScorer):
        dummy = DummyClassifier() if has_classes else DummyRegressor()
        return float(scorer(dummy.fit(np.zeros(len(fitted)), fitted), np.zeros(len(y)), y))
    if not isinstance(scorer, KerasScorer):
        return np.nan
    if not has_classes:
        y = np.asarray(y, "float32")
        mean = np.broadcast_to(np.mean(np.asarray(fitted), axis=0), y.shape).astype("float32")
        y, mean = (array.reshape(len(y), -1) for array in (y, mean))
        return scorer.metric.sign * scorer.measure(plan.wrapper, y, Outputs(mean, [{}]), None)
    labels = np.asarray(y).reshape(len(y), -1)
    shares = np.unique(labels.astype(str), axis=0, return_counts=True)[1] / len(labels)
    if scorer.criterion.is_loss and "crossentropy" in str(
        stock_loss_name(plan.wrapper.model_.loss)
    ):
        return float(shares @ np.log(shares))
    is_roc = (
        isinstance(measure := scorer.criterion.measure, keras.metrics.AUC)
        and measure.curve.name == "ROC"
    )
    return 0.5 if is_roc else float(shares.max()) if measure == "accuracy" else np.nan
