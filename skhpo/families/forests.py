"""Random forests and extra trees."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from sklearn.base import is_classifier

from skhpo.domains import Int, Real
from skhpo.families.base import Settings, Values, count_range
from skhpo.families.data import TrainingData
from skhpo.families.ensembles import Bagging
from skhpo.families.growth import Growth, altered
from skhpo.families.internals import forest_input
from skhpo.families.trees import TREE_BOUNDS, criteria, exact_tree_cost

_FEWEST_TREES = 5


class RandomForest(Bagging):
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

    def hurried_space(self, n_rows: int, limit: float) -> dict[str, Values]:
        """Fewer trees lose less than weaker ones."""
        key = self.count_key({}, (), n_rows) if self.cost({}, n_rows) > limit else None
        if key is None or self.own["n_estimators"] <= _FEWEST_TREES:
            return {}
        return {key: Int(_FEWEST_TREES, self.own["n_estimators"], log=True)}

    def _predictions(self, growth: Growth) -> Callable[[Any], Any]:
        """Let each tree predict once. They are summed in the forest's own order."""
        sums: dict[Hashable, tuple[int, Any]] = {}
        method = "predict_proba" if is_classifier(growth.model) else "predict"

        def serve(forest: Any) -> Any:
            def mean(X: Any) -> Any:
                key = growth.scored_key(X)
                (n_summed, total), rows = sums.get(key, (0, 0)), forest_input(forest, X)
                for tree in forest.estimators_[n_summed:]:
                    total = total + getattr(tree, method)(rows, check_input=False)
                if key is not None:
                    sums[key] = forest.n_estimators, total
                return total / forest.n_estimators

            mean.__name__ = method  # scorers go by it
            is_served = growth.only_predicts and forest.n_outputs_ == 1
            return altered(forest, **{method: mean}) if is_served else forest

        return serve

    def _cost(self, settings: Settings, n_rows: int) -> float:
        drawn = settings["max_samples"] or 1.0
        tree = exact_tree_cost(settings, n_rows * drawn if isinstance(drawn, float) else drawn)
        return settings["n_estimators"] * (0.8 + self._tree_cost * tree)


class ExtraTrees(RandomForest):
    types = ("sklearn.ExtraTreesClassifier", "sklearn.ExtraTreesRegressor")
    _tree_cost = 0.2
