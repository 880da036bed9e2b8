"""Scikit-learn's multi-layer perceptrons."""

from __future__ import annotations

import itertools

import numpy as np
from sklearn.base import is_regressor

from skhpo.families.base import FRACTION, FROM_ONE, FROM_ZERO, Family, Settings, Values, log_range
from skhpo.families.data import TrainingData

_SGD_ONLY = {"learning_rate", "momentum", "nesterovs_momentum", "power_t"}
_ADAM_ONLY = {"beta_1", "beta_2", "epsilon"}
_UNUSED_BY_SOLVER = {
    "adam": _SGD_ONLY,
    "sgd": _ADAM_ONLY,
    "lbfgs": _SGD_ONLY | _ADAM_ONLY | {"learning_rate_init", "batch_size"},
}


class MLP(Family):
    types = ("sklearn.MLPClassifier", "sklearn.MLPRegressor")
    bounds = {
        **dict.fromkeys(("alpha", "power_t", "epsilon", "learning_rate_init"), FROM_ZERO),
        **dict.fromkeys(("momentum", "beta_1", "beta_2", "validation_fraction"), FRACTION),
        **dict.fromkeys(("batch_size", "max_iter"), FROM_ONE),
    }

    def _needs(self) -> set[str]:
        return {"hidden_layer_sizes", "alpha", "solver", "learning_rate_init"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        space: dict[str, Values] = {
            "hidden_layer_sizes": [(30,), (100,), (300,), (64, 64), (128, 128)],
            "alpha": log_range(1e-5, 10),
        }
        if self.own["solver"] == "adam":
            space["learning_rate_init"] = log_range(3e-4, 0.03)
        elif self.own["solver"] == "sgd":
            # Plain gradient steps on a squared error overflow if they are too long for the data.
            steep = max(1, data.scale.large, data.scale.target**0.5)
            most = 0.01 / steep if is_regressor(self.model) else 0.1
            space["learning_rate_init"] = log_range(0.003, 1, most)
        return space

    def _inactive(self, settings: Settings) -> set[str]:
        names = _UNUSED_BY_SOLVER.get(settings["solver"], set())
        if settings["learning_rate"] != "invscaling":
            names = names | {"power_t"}
        return names if settings["early_stopping"] else names | {"validation_fraction"}

    def _cost(self, settings: Settings, n_rows: int) -> float:
        widths = [20, *np.ravel(settings["hidden_layer_sizes"]).tolist(), 1]
        weights = sum(a * b for a, b in itertools.pairwise(widths))
        return 3e-7 * settings["max_iter"] * n_rows * (weights + 3000)
