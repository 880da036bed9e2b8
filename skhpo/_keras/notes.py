"""What the summary should say of a Keras winner."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pandas as pd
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
        if winner.score <= _constant_score(plan, problem) + 1e-6:
            yield "it is no better than predicting a constant, so check the data and its scale"


def _constant_score(plan: KerasPlan, problem: Problem) -> float:
    """Score the best constant for all the scored rows. It is NaN where that is not known."""
    scorer, rows = problem.scorer, [test for _, test in problem.splits]
    if "sample_weight" in problem.take_params(problem.score_params, rows[0]):
        return np.nan
    targets = replace(problem, X=np.zeros(count_rows(problem.X)))  # so that no rows of X are copied
    folds = [np.asarray(targets.take(plan.wrapper, test)[1]) for test in rows]
    y, has_classes = np.concatenate(folds), plan.labels() is not None

    def score(dummy: Any, fold: np.ndarray) -> float:
        blank = np.zeros(len(fold))
        if not isinstance(scorer, KerasScorer):
            return float(scorer(dummy, blank, fold))
        true, guess = (
            np.asarray(a, "float32").reshape(len(a), -1) for a in (fold, dummy.predict(blank))
        )
        return scorer.metric.sign * scorer.measure(plan.wrapper, true, Outputs(guess, [{}]), None)

    if not isinstance(scorer, BaseScorer | KerasScorer):
        return np.nan
    if isinstance(scorer, BaseScorer) or not has_classes:
        regressors = [DummyRegressor(), DummyRegressor(strategy="median")]
        dummies = [d.fit(y, y) for d in ([DummyClassifier()] if has_classes else regressors)]
        return max(float(np.mean([score(dummy, fold) for fold in folds])) for dummy in dummies)
    shares = pd.DataFrame(y.reshape(len(y), -1)).value_counts(normalize=True).to_numpy()
    if scorer.criterion.is_loss and "crossentropy" in str(
        stock_loss_name(plan.wrapper.model_.loss)
    ):
        return float(shares @ np.log(shares))
    is_roc = (
        isinstance(measure := scorer.criterion.measure, keras.metrics.AUC)
        and measure.curve.name == "ROC"
    )
    return 0.5 if is_roc else float(shares.max()) if measure == "accuracy" else np.nan
