"""Decision trees, and the model of a tree's cost that ensembles share."""

from __future__ import annotations

import math

from skhpo.domains import Int
from skhpo.families.base import (
    FRACTION,
    FROM_ONE,
    FROM_TWO,
    FROM_ZERO,
    Family,
    Settings,
    Values,
    count_range,
    log_range,
)
from skhpo.families.data import TrainingData

TREE_BOUNDS = {
    **dict.fromkeys(("max_depth", "min_samples_leaf", "n_estimators"), FROM_ONE),
    **dict.fromkeys(("min_samples_split", "max_leaf_nodes"), FROM_TWO),
    **dict.fromkeys(("ccp_alpha", "min_impurity_decrease"), FROM_ZERO),
    **dict.fromkeys(("max_features", "max_samples", "subsample"), FRACTION),
    "min_weight_fraction_leaf": (0, 0.5),
}


class DecisionTree(Family):
    types = ("sklearn.DecisionTreeClassifier", "sklearn.DecisionTreeRegressor")
    bounds = TREE_BOUNDS

    def units(self, data: TrainingData) -> dict[str, float]:
        is_linear = self.own["criterion"] in ("absolute_error", "poisson")
        return {"ccp_alpha": data.scale.target ** (0.5 if is_linear else 1)}

    def _needs(self) -> set[str]:
        return {"criterion", "max_depth", "min_samples_leaf", "ccp_alpha"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        return {
            "max_depth": [Int(2, 20, log=True), None],
            "min_samples_leaf": count_range(1, data.n_rows / 15, 300),
            "ccp_alpha": [0.0, log_range(1e-5, 0.03, self.units(data)["ccp_alpha"])],
            **criteria(self.own),
        }

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return exact_tree_cost(settings, n_rows)


def criteria(settings: Settings) -> dict[str, Values]:
    """Offer both impurities of a classifier, unless the user chose one."""
    return {"criterion": ["gini", "entropy"]} if settings["criterion"] == "gini" else {}


def n_leaves(n_rows: float, leaf_rows: float, depth: int | None, most: int | None) -> float:
    """Estimate the leaves of a tree. A limit of `None`, 0 or -1 is no limit."""
    limits = [n_rows / (1 + 1.5 * leaf_rows), most or 0, 2 ** min(depth, 40) if depth else 0]
    return max(2, min((limit for limit in limits if limit >= 1), default=2))


def exact_tree_cost(settings: Settings, n_rows: float) -> float:
    """Estimate the work of one of scikit-learn's trees, which sort the rows at every level."""
    leaf, columns = settings["min_samples_leaf"], settings["max_features"]
    leaf_rows = leaf * n_rows if leaf < 1 else leaf
    leaves = n_leaves(n_rows, leaf_rows, settings["max_depth"], settings["max_leaf_nodes"])
    if isinstance(columns, str):
        columns = 4
    elif columns is None or isinstance(columns, float):
        columns = 20 * (columns or 1)
    return 8e-5 * n_rows * (1 + columns) * math.log2(leaves)
