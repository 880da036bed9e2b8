"""The usual metrics without their checks of the input, which take longer than many trees do."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer

from skhpo._sklearn.internals import PassthroughScorer

Formula = Callable[[Any, Any, np.ndarray], float]


class QuickScores:
    """Stands in for a scorer on rows where it has once given the very same score."""

    def __init__(self, scorer: Any) -> None:
        self._scorer = scorer
        same = (n for n in _FORMULAS if _is_same(scorer, get_scorer(n)))
        self._name = next(same, None)
        self._agrees: dict[Hashable, bool] = {}

    def score(self, rows: Hashable, may_round: bool, model: Any, X: Any, y: Any) -> Any:
        """Score `model` on the `rows` that are `X` and `y`."""
        name = self._name
        key: Hashable = rows, type(model).__name__
        if type(self._scorer) is PassthroughScorer:
            name = "accuracy" if is_classifier(model) else "r2"
        if name == "roc_auc" and not may_round:
            name = None
        if name is None or np.ndim(y) != 1 or self._agrees.get(key) is False:
            return self._scorer(model, X, y)
        try:
            with np.errstate(all="ignore"):
                quick = float(_FORMULAS[name](model, X, np.asarray(y)))
        except Exception:  # the scorer will say what is wrong
            quick = math.nan
        if key in self._agrees and math.isfinite(quick):
            return quick
        usual = self._scorer(model, X, y)
        self._agrees[key] = math.isclose(quick, usual, rel_tol=1e-14 * may_round)
        return usual


def _is_same(scorer: Any, other: Any) -> bool:
    return type(scorer) is type(other) and vars(scorer) == vars(other)


def _chances(model: Any, X: Any, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the probabilities as a scorer passes them on, and the column of each row's class."""
    chances, columns = model.predict_proba(X), np.searchsorted(model.classes_, y)
    if chances.shape[1] == 2:
        chances = np.column_stack([1 - chances[:, 1], chances[:, 1]])
    return chances, columns


def _neg_log_loss(model: Any, X: Any, y: np.ndarray) -> float:
    chances, columns = _chances(model, X, y)
    least = np.finfo(chances.dtype).eps
    of_truth = np.clip(chances[np.arange(len(y)), columns], least, 1 - least)
    return float(np.mean(np.log(of_truth)))


def _roc_auc(model: Any, X: Any, y: np.ndarray) -> float:
    """By the ranks, as in the Mann-Whitney test."""
    decide = getattr(model, "decision_function", lambda X: model.predict_proba(X)[:, 1])
    is_positive = y == model.classes_[1]
    n_positive, ranks = int(is_positive.sum()), rankdata(decide(X)).astype(float)
    wins = ranks[is_positive].sum() - n_positive * (n_positive + 1) / 2
    return float(wins / (n_positive * (len(y) - n_positive)))


def _errors(model: Any, X: Any, y: np.ndarray) -> np.ndarray:
    predicted = model.predict(X).reshape(y.shape)
    return np.asarray((y if y.dtype.kind == "f" else y.astype(predicted.dtype)) - predicted)


def _r2(model: Any, X: Any, y: np.ndarray) -> float:
    errors = _errors(model, X, y)
    y = y.astype(errors.dtype)
    return float(1 - np.sum(errors**2) / np.sum((y - y.mean()) ** 2))


_FORMULAS: dict[str, Formula] = {
    "accuracy": lambda model, X, y: np.mean(model.predict(X).reshape(y.shape) == y),
    "neg_log_loss": _neg_log_loss,
    "roc_auc": _roc_auc,
    "r2": _r2,
    "neg_mean_squared_error": lambda *given: -np.mean(_errors(*given) ** 2),
    "neg_root_mean_squared_error": lambda *given: -np.sqrt(np.mean(_errors(*given) ** 2)),
    "neg_mean_absolute_error": lambda *given: -np.mean(abs(_errors(*given))),
}
