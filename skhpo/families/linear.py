"""Logistic regression, ridge, lasso and elastic net.

The penalty that suits a column goes with its variance, so each range runs from what the small
columns need to what the large ones need.
"""

from __future__ import annotations

from skhpo.domains import Real
from skhpo.families.base import FRACTION, FROM_ZERO, Family, Settings, Values, log_range
from skhpo.families.data import TrainingData


class Logistic(Family):
    types = ("sklearn.LogisticRegression",)
    bounds = {"l1_ratio": FRACTION, "C": FROM_ZERO, "alpha": FROM_ZERO}

    def units(self, data: TrainingData) -> dict[str, float]:
        return {"C": 1 / data.scale.mean}

    def _needs(self) -> set[str]:
        return {"C", "l1_ratio", "solver"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        penalty = self.own.get("penalty", "deprecated")
        if penalty is None:
            return {"C": [self.own["C"]]}  # nothing is left to tune
        low, high = 1e-3 / data.scale.large, 300 / data.scale.small
        space: dict[str, Values] = {"C": log_range(low, high)}
        if self.own["C"] == "deprecated":  # scikit-learn 1.10 has its inverse
            space = {"alpha": log_range(1 / high, 1 / low)}
        is_mixed = penalty == "deprecated" and 0 < (self.own["l1_ratio"] or 0) < 1
        if is_mixed or penalty == "elasticnet":
            space["l1_ratio"] = Real(0, 1)
        return space

    def _inactive(self, settings: Settings) -> set[str]:
        names = set() if settings["solver"] in ("liblinear", "auto") else {"intercept_scaling"}
        return names | ({"C"} if settings.get("penalty", "deprecated") is None else set())

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return n_rows * (0.02 if settings["solver"] in ("sag", "saga") else 0.003)


class Ridge(Family):
    types = ("sklearn.Ridge", "sklearn.RidgeClassifier")
    bounds = {"alpha": FROM_ZERO}

    def units(self, data: TrainingData) -> dict[str, float]:
        return {"alpha": data.scale.mean}

    def _needs(self) -> set[str]:
        return {"alpha"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        return {"alpha": log_range(0.01 * data.scale.small, 3 * data.n_rows * data.scale.large)}

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return 0.0005 * n_rows


class ElasticNet(Family):
    types = ("sklearn.Lasso", "sklearn.ElasticNet")
    bounds = {"alpha": FROM_ZERO, "l1_ratio": FRACTION}

    def units(self, data: TrainingData) -> dict[str, float]:
        return {"alpha": (data.scale.target * data.scale.mean) ** 0.5}

    def _needs(self) -> set[str]:
        return {"alpha"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        # A lasso keeps no column once alpha exceeds every column's covariance with the target.
        scale = data.scale
        low, high = 1e-4 * (scale.target * scale.small) ** 0.5, (scale.target * scale.large) ** 0.5
        if "l1_ratio" not in self.own:
            return {"alpha": log_range(low, high)}
        # The ridge part of the penalty does not grow with the target.
        return {"alpha": log_range(min(low, 1e-3 * scale.small), high), "l1_ratio": Real(0.05, 1)}

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return 0.001 * n_rows
