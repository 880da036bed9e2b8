"""Nearest neighbours."""

from __future__ import annotations

from skhpo.families.base import FROM_ONE, Family, Settings, Values
from skhpo.families.data import TrainingData
from skhpo.space import Int

_METRICS_WITHOUT_P = ("euclidean", "manhattan", "chebyshev", "cosine")


class Neighbors(Family):
    types = ("sklearn.KNeighborsClassifier", "sklearn.KNeighborsRegressor")
    bounds = {"n_neighbors": FROM_ONE, "leaf_size": FROM_ONE, "p": FROM_ONE}

    def _needs(self) -> set[str]:
        return {"n_neighbors", "weights", "metric", "metric_params", "p"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        most = min(2 * data.n_rows**0.5, data.n_train // 2, 200)
        space: dict[str, Values] = {"n_neighbors": Int(1, max(int(most), 2), log=True)}
        if not callable(self.own["weights"]):
            space["weights"] = ["uniform", "distance"]
        if self.own["metric"] == "minkowski" and not self.own["metric_params"]:
            space["p"] = [1, 2]
        return space

    def _inactive(self, settings: Settings) -> set[str]:
        names = {"leaf_size"} if settings["algorithm"] == "brute" else set()
        return names | ({"p"} if settings["metric"] in _METRICS_WITHOUT_P else set())

    def _cost(self, settings: Settings, n_rows: int) -> float:
        # The work is in predicting the test fold.
        is_euclidean = settings["metric"] == "minkowski" and settings["p"] == 2
        return n_rows * (n_rows * (1 if is_euclidean else 3) + 50 * settings["n_neighbors"]) * 1e-6
