"""XGBoost."""

from __future__ import annotations

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from skhpo.domains import Int, Real
from skhpo.families.base import (
    FRACTION,
    FROM_ONE,
    FROM_ZERO,
    Settings,
    Values,
    count_range,
    log_range,
)
from skhpo.families.boosters import Booster, FitParams, HeldOut
from skhpo.families.data import TrainingData
from skhpo.families.gradient_boosting import binned_tree_cost, leaf_counts
from skhpo.families.growth import Growth
from skhpo.families.trees import n_leaves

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


class XGBoost(Booster):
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

    count_name: ClassVar[str | None] = "n_estimators"
    shares_bins, brisk_rate = True, 0.12

    def grow(self, growth: Growth) -> None:
        from skhpo.families.xgboost_training import grow

        grow(growth)

    def fit_watching(self, model: Any, X: Any, y: Any, params: FitParams, held: HeldOut) -> int:
        names = {"sample_weight", "base_margin"} & held.fit_params.keys()
        watching = {f"{name}_eval_set": [held.fit_params[name]] for name in names}
        model.fit(X, y, **{"verbose": False} | params | watching | {"eval_set": [held[:2]]})
        return int(model.best_iteration) + 1

    def without_stopping(self, model: Any, params: FitParams, n_rounds: int) -> FitParams:
        kept = [callback for callback in model.callbacks or () if not _stops_early(callback)]
        model.set_params(n_estimators=n_rounds, early_stopping_rounds=None, callbacks=kept or None)
        return params

    def with_time_check(
        self, model: Any, params: FitParams, check: Callable[[], None]
    ) -> FitParams:
        from skhpo.families.xgboost_training import AfterRound

        model.callbacks = [*(model.callbacks or ()), AfterRound(lambda booster: check())]
        return params

    def _asks_to_stop(self, settings: Settings, fit_params: FitParams) -> bool:
        callbacks = settings.get("callbacks") or ()
        return bool(settings.get("early_stopping_rounds")) or any(map(_stops_early, callbacks))

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        # A dropout rate makes any booster a dart.
        others = "callbacks", "early_stopping_rounds", "process_type", "rate_drop", "one_drop"
        return (
            settings["booster"] == "gbtree"
            and settings.get("device") in (None, "cpu")
            and isinstance(settings["objective"], str | None)
            and not any(map(settings.get, others))
        )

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
    count_name = None

    def _space(self, data: TrainingData) -> dict[str, Values]:
        # The exact method cannot draw columns for each split.
        columns = "colsample_bytree" if self.own["tree_method"] == "exact" else "colsample_bynode"
        return {
            "max_depth": Int(3, 16),
            "min_child_weight": log_range(0.1, 30),
            "subsample": Real(0.4, 0.9),
            columns: Real(0.1, 1),
        }


def _stops_early(callback: object) -> bool:
    from xgboost.callback import EarlyStopping

    return isinstance(callback, EarlyStopping)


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
