"""Scikit-learn's two gradient boostings, and what all boosters share."""

from __future__ import annotations

import math
from collections import deque
from contextlib import suppress
from typing import Any

from skhpo.domains import Int, Real
from skhpo.families.base import (
    FRACTION,
    FROM_ONE,
    FROM_ZERO,
    Family,
    Settings,
    Values,
    count_range,
    log_range,
)
from skhpo.families.data import TrainingData
from skhpo.families.growth import EnoughError, Growth, altered
from skhpo.families.internals import HistogramRounds
from skhpo.families.trees import TREE_BOUNDS, exact_tree_cost, n_leaves


class GradientBoosting(Family):
    types = ("sklearn.GradientBoostingClassifier", "sklearn.GradientBoostingRegressor")
    bounds = {**TREE_BOUNDS, "alpha": FRACTION, "validation_fraction": FRACTION, "tol": FROM_ZERO}
    count_name, overfits = "n_estimators", True

    def grow(self, growth: Growth) -> None:
        model, left = growth.model, deque(growth.counts)

        def monitor(index: int, *unused: object) -> bool:
            if growth.check_time:
                growth.check_time()
            if index + 1 == left[0] and not growth.visit(n := left.popleft(), _first(model, n, n)):
                left.clear()
            return not left

        model.set_params(n_estimators=left[-1])
        model.fit(growth.X, growth.y, **growth.fit_params, monitor=monitor)
        # Its own early stopping may have ended the fit, as it would those of greater counts.
        all(growth.visit(count, _first(model, model.n_estimators_, count)) for count in left)

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        return True

    def _needs(self) -> set[str]:
        return {"n_estimators", "learning_rate", "max_depth", "subsample", "n_iter_no_change"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        stops_early = self.own["n_iter_no_change"] is not None
        return {
            **({} if stops_early else {"n_estimators": count_range(20, data.n_rows, 500)}),
            "learning_rate": log_range(0.01, 0.3),
            "max_depth": Int(1, 8),
            "min_samples_leaf": count_range(1, data.n_rows / 15, 100),
            "subsample": Real(0.5, 1),
            "max_features": Real(0.1, 1),
        }

    def _defaults(self, settings: Settings) -> Settings:
        return {"max_features": 1.0}

    def _inactive(self, settings: Settings) -> set[str]:
        names = set() if settings["loss"] in ("huber", "quantile") else {"alpha"} & self.own.keys()
        return names | (set() if settings["n_iter_no_change"] else {"validation_fraction", "tol"})

    def _cost(self, settings: Settings, n_rows: int) -> float:
        tree = exact_tree_cost(settings, n_rows * settings["subsample"])
        return settings["n_estimators"] * (0.6 + tree)


class HistGradientBoosting(Family):
    types = ("sklearn.HistGradientBoostingClassifier", "sklearn.HistGradientBoostingRegressor")
    bounds = {
        **TREE_BOUNDS,
        **dict.fromkeys(("max_iter", "n_iter_no_change"), FROM_ONE),
        **dict.fromkeys(("l2_regularization", "tol"), FROM_ZERO),
        "max_bins": (2, 255),
    }
    count_name, overfits = "max_iter", True

    def grow(self, growth: Growth) -> None:
        left = deque(growth.counts)

        def visit() -> None:
            count = left.popleft()
            if not growth.visit(count, rounds.so_far(count)):
                raise EnoughError

        def before_round(n_done: int) -> None:
            if growth.check_time:
                growth.check_time()
            if n_done == left[0]:
                visit()

        rounds = HistogramRounds(growth.model.set_params(max_iter=left[-1]), growth, before_round)
        with suppress(EnoughError):
            growth.model.fit(growth.X, growth.y, **growth.fit_params)
            while left:
                visit()

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        return isinstance(settings["loss"], str)

    def _draws(self, settings: Settings, n_rows: int) -> bool:
        most_rows = {False: 200_000, "auto": 10_000}.get(settings["early_stopping"], 0)
        return n_rows > most_rows or settings["max_features"] != 1

    def _needs(self) -> set[str]:
        return {"max_iter", "learning_rate", "max_leaf_nodes", "max_features", "early_stopping"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        stops_early = self.own["early_stopping"] is True
        return {
            **({} if stops_early else {"max_iter": count_range(20, 2 * data.n_rows, 1000)}),
            "learning_rate": log_range(0.01, 0.3),
            "max_leaf_nodes": leaf_counts(data, self.own["max_depth"]),
            "min_samples_leaf": count_range(2, data.n_rows / 15, 200),
            "max_features": Real(0.1, 1),
            "l2_regularization": [0.0, log_range(1e-3, 100)],
        }

    def _inactive(self, settings: Settings) -> set[str]:
        if settings["early_stopping"] is False:
            return {"validation_fraction", "n_iter_no_change", "tol"}
        return set()

    def _cost(self, settings: Settings, n_rows: int) -> float:
        limits = settings["min_samples_leaf"], settings["max_depth"], settings["max_leaf_nodes"]
        return settings["max_iter"] * 2.5 * binned_tree_cost(n_rows, n_leaves(n_rows, *limits))


def _first(model: Any, n_stages: int, n_estimators: int) -> Any:
    """Give a gradient boosting as it was after `n_stages`."""
    names = {"estimators_", "train_score_", "oob_improvement_", "oob_scores_"} & vars(model).keys()
    parts = {name: getattr(model, name)[:n_stages] for name in names}
    if "oob_scores_" in parts:
        parts["oob_score_"] = parts["oob_scores_"][-1]
    return altered(model, n_estimators=n_estimators, n_estimators_=n_stages, **parts)


def leaf_counts(data: TrainingData, depth: int | None) -> Int:
    """Give the numbers of leaves that the rows and the user's limit on depth leave room for."""
    most = min(data.n_rows / 8, 2 ** min(depth, 10) if depth and depth > 0 else math.inf)
    return count_range(4 if most > 8 else 2, most, 256 if data.n_rows < 50_000 else 1024)


def binned_tree_cost(n_rows: float, leaves: float, column_share: float = 1.0) -> float:
    """Estimate the work of a tree that is grown from histograms."""
    return 0.03 + (0.2 + 0.8 * column_share) * (0.02 * leaves + 1.5e-5 * n_rows * math.log2(leaves))
