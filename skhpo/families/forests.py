"""Random forests and extra trees."""

from __future__ import annotations

from skhpo.families.base import Family, Settings, Values, count_range
from skhpo.families.data import TrainingData
from skhpo.families.trees import TREE_BOUNDS, criteria, exact_tree_cost
from skhpo.space import Real


class RandomForest(Family):
    types = ("sklearn.RandomForestClassifier", "sklearn.RandomForestRegressor")
    bounds = TREE_BOUNDS
    _tree_cost = 0.7
    """Relative to a single decision tree."""

    def _needs(self) -> set[str]:
        return {"criterion", "max_features", "min_samples_leaf"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        # More trees never overfit, so a search among their numbers would only pick up noise.
        return {
            "max_features": Real(0.05, 1),
            "min_samples_leaf": count_range(1, data.n_rows / 30, 50),
            **criteria(self.own),
        }

    def _cost(self, settings: Settings, n_rows: int) -> float:
        drawn = settings["max_samples"] or 1.0
        tree = exact_tree_cost(settings, n_rows * drawn if isinstance(drawn, float) else drawn)
        return settings["n_estimators"] * (0.8 + self._tree_cost * tree)


class ExtraTrees(RandomForest):
    types = ("sklearn.ExtraTreesClassifier", "sklearn.ExtraTreesRegressor")
    _tree_cost = 0.2
