"""Join a search's leading candidates in one of scikit-learn's voting estimators."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch

from skhpo.engine.outcome import Outcome
from skhpo.trial import Trial

_MOST_BEHIND = 2  # standard errors of the winner's mean
_LEAST_ERROR = 0.005  # as a share of the winner's score, for folds that all score alike


class Member(NamedTuple):
    name: str
    trial: Trial
    weight: float


def choose_members(outcome: Outcome, k: int) -> list[Member]:
    """Take the leaders, passing over those that only repeat a better one's scores."""
    distinct, repeats = list[tuple[int, Trial]](), list[tuple[int, Trial]]()
    for place, trial in outcome.leaders():
        is_repeat = any(trial.scores.items() <= other.scores.items() for _, other in distinct)
        (repeats if is_repeat else distinct).append((place, trial))
        if len(distinct) == k:
            break
    winner, means = outcome.winner, outcome.scores().mean
    error = np.std(list(winner.scores.values())) / math.sqrt(max(outcome.n_folds - 1, 1))
    reach = _MOST_BEHIND * max(error, _LEAST_ERROR * abs(winner.score))
    # Even a small weight would let a clearly worse member decide the others' ties.
    return [
        Member(f"trial_{place}", trial, float(winner.score - means[place] <= reach))
        for place, trial in (distinct + repeats)[:k]
    ]


def one_column(y: Any) -> Any:
    """Give `y` as the one-dimensional target that scikit-learn's voting estimators need."""
    shape = () if y is None else getattr(y, "shape", None) or np.shape(y)
    if isinstance(y, Mapping) or math.prod(shape[1:]) > 1:
        raise ValueError(
            "scikit-learn's voting estimators take one column of targets, and y has several. "
            "Call best_estimators, and average their predictions."
        )
    return np.ravel(y) if len(shape) > 1 else y


def voting(members: Sequence[Member], fitted: list[Any]) -> VotingClassifier | VotingRegressor:
    """Give a fitted voting estimator of the members' `fitted` models. The first breaks ties."""
    named = [(member.name, own) for member, own in zip(members, fitted, strict=True)]
    weights = [member.weight for member in members]
    if all(map(is_regressor, fitted)):
        ensemble = VotingRegressor(named, weights=weights)
    elif not all(map(is_classifier, fitted)):
        raise TypeError(
            "Only classifiers or regressors can vote. For the leaders themselves, call "
            "best_estimators."
        )
    else:
        classes = fitted[0].classes_
        if all(hasattr(member, "predict_proba") for member in fitted):
            ensemble = VotingClassifier(named, voting="soft", weights=weights)
        else:
            is_encoded = classes.dtype.kind in "iu" and list(classes) == list(range(len(classes)))
            kind = VotingClassifier if is_encoded else LabelVotingClassifier
            ensemble = kind(named, weights=[1.01, *weights[1:]])
        ensemble.le_, ensemble.classes_ = LabelEncoder().fit(classes), classes
    ensemble.estimators_, ensemble.named_estimators_ = fitted, Bunch(**dict(named))
    if hasattr(fitted[0], "feature_names_in_"):
        ensemble.feature_names_in_ = fitted[0].feature_names_in_
    return ensemble


class LabelVotingClassifier(VotingClassifier):
    """A majority vote of members that predict the labels themselves.

    `VotingClassifier` trains its members on 0, 1, ..., which would misplace a ``class_weight``.
    """

    def fit(self, X: Any, y: Any, **params: Any) -> LabelVotingClassifier:
        self.le_ = LabelEncoder().fit(y)
        self.classes_ = self.le_.classes_
        fitted = {name: clone(member).fit(X, y, **params) for name, member in self.estimators}
        self.estimators_, self.named_estimators_ = list(fitted.values()), Bunch(**fitted)
        return self

    def predict(self, X: Any) -> np.ndarray:
        votes = np.array(
            [member.predict(X)[:, None] == self.classes_ for member in self.estimators_]
        )
        labels: np.ndarray = self.classes_[np.average(votes, 0, self.weights).argmax(axis=1)]
        return labels
