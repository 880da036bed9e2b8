"""Join a search's leading candidates in one of scikit-learn's voting estimators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch

from skhpo.engine.outcome import Outcome
from skhpo.trial import Trial


def choose_members(outcome: Outcome, k: int) -> list[tuple[int, Trial]]:
    return outcome.leaders()[:k]


def voting(members: Mapping[str, Any]) -> VotingClassifier | VotingRegressor:
    """Give a fitted voting estimator of fitted `members`, the first of which breaks ties."""
    named, fitted = list(members.items()), list(members.values())
    if all(map(is_regressor, fitted)):
        ensemble = VotingRegressor(named)
    elif not all(map(is_classifier, fitted)):
        raise TypeError(
            "Only classifiers or regressors can vote. For the leaders themselves, call "
            "best_estimators."
        )
    elif np.ndim(fitted[0].classes_[0]):
        raise ValueError("VotingClassifier takes only one column of labels. Call best_estimators.")
    else:
        classes = fitted[0].classes_
        if all(hasattr(member, "predict_proba") for member in fitted):
            ensemble = VotingClassifier(named, voting="soft")
        else:
            is_encoded = classes.dtype.kind in "iu" and list(classes) == list(range(len(classes)))
            kind = VotingClassifier if is_encoded else LabelVotingClassifier
            ensemble = kind(named, weights=[1.01] + [1] * (len(fitted) - 1))
        ensemble.le_, ensemble.classes_ = LabelEncoder().fit(classes), classes
    ensemble.estimators_, ensemble.named_estimators_ = fitted, Bunch(**members)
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
