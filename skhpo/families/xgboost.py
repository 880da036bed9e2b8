"""XGBoost."""

from __future__ import annotations

import contextlib
import functools
import json
import warnings
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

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
from skhpo.families.gradient_boosting import binned_tree_cost, leaf_counts
from skhpo.families.trees import n_leaves
from skhpo.space import Int, Real

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    "nthread": "n_jobs",
}
_LINEAR_DEFAULTS = {"n_estimators": 100, "learning_rate": 0.5, "reg_lambda": 0.0, "reg_alpha": 0.0}
_TREE_DEFAULTS = {
    "max_depth": 6,
    "max_leaves": 0,
    "max_bin": 256,
    "num_parallel_tree": 1,
    "grow_policy": "depthwise",
    "gamma": 0.0,
    "min_child_weight": 1.0,
    **dict.fromkeys(
        ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"), 1.0
    ),
}
# Each of these makes XGBoost list further parameters in its configuration.
_VARIANTS: list[Settings] = [
    {"booster": "dart"},
    {"booster": "gblinear", "updater": "coord_descent"},
    {"tree_method": "exact"},
    {"objective": "multi:softprob", "num_class": 2},
    {"objective": "reg:quantileerror", "quantile_alpha": 0.5},
    {"objective": "reg:expectileerror", "expectile_alpha": 0.5},
    *({"objective": name} for name in ("reg:tweedie", "reg:pseudohubererror", "count:poisson")),
    *({"objective": name} for name in ("reg:squarederror", "survival:aft", "rank:ndcg")),
]


class XGBoost(Family):
    types: ClassVar[tuple[str, ...]] = (
        "xgboost.XGBClassifier",
        "xgboost.XGBRegressor",
        "xgboost.XGBModel",
    )
    bounds = {
        **dict.fromkeys(("n_estimators", "max_depth"), FROM_ONE),
        **dict.fromkeys(("reg_alpha", "reg_lambda", "gamma", "min_child_weight"), FROM_ZERO),
        **dict.fromkeys(("max_delta_step", "max_leaves"), FROM_ZERO),
        **dict.fromkeys(("subsample", "colsample_bytree"), FRACTION),
        **dict.fromkeys(("colsample_bylevel", "colsample_bynode"), FRACTION),
    }

    def units(self, data: TrainingData) -> dict[str, float]:
        # The L1 penalty is subtracted from sums of gradients, which here are in the target's unit.
        is_squared = self.own["objective"] == "reg:squarederror"
        return {"reg_alpha": data.scale.target**0.5 if is_squared else 1}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        own, unit = self.own, self.units(data)["reg_alpha"]
        space: dict[str, Values] = {}
        if not own["early_stopping_rounds"]:
            # Each round of dart goes over the trees so far, and a linear model converges soon.
            most = 2000 if own["booster"] == "gbtree" else 200
            space["n_estimators"] = count_range(20, 2 * data.n_rows, most)
        if own["booster"] == "gblinear":
            return space | {
                "reg_lambda": [0.0, log_range(1e-5, 10)],
                "reg_alpha": [0.0, log_range(1e-5, 0.1, unit)],
            }
        if own["grow_policy"] == "lossguide":
            space["max_leaves"] = leaf_counts(data, own["max_depth"])
        else:
            space["max_depth"] = Int(2, 10 if data.n_rows < 50_000 else 14)
        return space | {
            "learning_rate": log_range(0.01, 0.4),
            "min_child_weight": log_range(0.1, min(max(data.n_rows / 50, 3), 100)),
            "subsample": Real(0.5, 1),
            "colsample_bytree": Real(0.3, 1),
            "reg_lambda": log_range(0.01, 100),
            "reg_alpha": [0.0, log_range(1e-3, 10, unit)],
        }

    def _defaults(self, settings: Settings) -> Settings:
        if settings.get("booster") == "gblinear":
            return _LINEAR_DEFAULTS
        for_trees = {"booster": "gbtree", "learning_rate": 0.3, "reg_lambda": 1.0}
        return _LINEAR_DEFAULTS | _TREE_DEFAULTS | for_trees

    def _inactive(self, settings: Settings) -> set[str]:
        is_linear = settings["booster"] == "gblinear"
        return {"max_depth", "min_child_weight", "gamma", "subsample"} if is_linear else set()

    def _cost(self, settings: Settings, n_rows: int) -> float:
        if settings["booster"] == "gblinear":
            return 1e-4 * n_rows * settings["n_estimators"]
        limits = 8 * settings["min_child_weight"], settings["max_depth"], settings["max_leaves"]
        tree = binned_tree_cost(n_rows, n_leaves(n_rows, *limits), settings["colsample_bytree"])
        return 10 + settings["n_estimators"] * settings["num_parallel_tree"] * (0.1 + tree)

    def _library_names(self) -> frozenset[str]:
        return _configuration_names()

    def _spellings(self, name: str) -> Sequence[str]:
        # XGBoost applies its parameters in alphabetical order, so the last one stands.
        return sorted([name, *(a for a, usual in _ALIASES.items() if usual == name)], reverse=True)

    def _usual_name(self, name: str) -> str:
        return _ALIASES.get(name, name)


class XGBoostForest(XGBoost):
    types = ("xgboost.XGBRFClassifier", "xgboost.XGBRFRegressor")

    def _space(self, data: TrainingData) -> dict[str, Values]:
        # The exact method cannot draw columns for each split.
        columns = "colsample_bytree" if self.own["tree_method"] == "exact" else "colsample_bynode"
        return {
            "max_depth": Int(3, 16),
            "min_child_weight": log_range(0.1, 30),
            "subsample": Real(0.4, 0.9),
            columns: Real(0.1, 1),
        }


@functools.cache
def _configuration_names() -> frozenset[str]:
    import xgboost

    names = {"eval_metric", *xgboost.get_config()}

    def collect(section: dict[str, object]) -> dict[str, object]:
        names.update(name for name, value in section.items() if isinstance(value, str))
        return section

    rows = xgboost.DMatrix(np.eye(2), [0, 1], nthread=1)
    for variant in _VARIANTS:
        # An older release lacks some of the objectives.
        with warnings.catch_warnings(), contextlib.suppress(xgboost.core.XGBoostError):
            warnings.simplefilter("ignore")
            json.loads(xgboost.Booster(dict(variant), [rows]).save_config(), object_hook=collect)
    return frozenset(names - {"name"})
