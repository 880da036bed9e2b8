"""LightGBM."""

from __future__ import annotations

import copy
import functools
import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from sklearn.utils import check_array

from skhpo.domains import Real
from skhpo.families.base import (
    FRACTION,
    FROM_ONE,
    FROM_TWO,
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
from skhpo.families.internals import is_lightgbm_early_stopping, lightgbm_aliases
from skhpo.families.trees import n_leaves
from skhpo.strategies.axis import is_number

_SQUARED_ERROR = (None, "regression", "regression_l2", "l2", "mse", "mean_squared_error")
# These change the trees, but not the bins.
_AFTER_BINNING = {
    *("n_estimators", "learning_rate", "num_leaves", "max_depth", "extra_trees"),
    *("min_child_samples", "min_child_weight", "min_split_gain", "reg_alpha", "reg_lambda"),
    *("subsample", "subsample_freq", "colsample_bytree", "feature_fraction_bynode"),
}


class LightGBM(Booster):
    types = ("lightgbm.LGBMClassifier", "lightgbm.LGBMRegressor", "lightgbm.LGBMModel")
    bounds = {
        **dict.fromkeys(("n_estimators", "max_depth", "min_child_samples"), FROM_ONE),
        **dict.fromkeys(("num_leaves", "max_bin"), FROM_TWO),
        **dict.fromkeys(("reg_alpha", "reg_lambda", "min_child_weight"), FROM_ZERO),
        **dict.fromkeys(("min_split_gain", "subsample_freq", "path_smooth"), FROM_ZERO),
        **dict.fromkeys(("subsample", "colsample_bytree", "feature_fraction_bynode"), FRACTION),
        **dict.fromkeys(("drop_rate", "skip_drop", "top_rate", "other_rate"), FRACTION),
    }

    count_name, shares_bins, brisk_rate = "n_estimators", True, 0.12
    growth_fit_params = ("sample_weight", "categorical_feature", "feature_name")

    def grow(self, growth: Growth) -> None:
        from skhpo.families.lightgbm_training import grow

        family = LightGBM(growth.model)
        binning = {
            n: v for n, v in family.given.items() if self._usual_name(n) not in _AFTER_BINNING
        }
        count_name = family.key("n_estimators")
        grow(growth, count_name, family.own["min_child_samples"], pickle.dumps(binning))

    def fit_watching(self, model: Any, X: Any, y: Any, params: FitParams, held: HeldOut) -> int:
        names = {"sample_weight", "init_score"} & held.fit_params.keys()
        watching = {f"eval_{name}": [held.fit_params[name]] for name in names}
        if model.class_weight is not None:
            watching["eval_class_weight"] = [model.class_weight]
        if not hasattr(held.X, "columns"):  # LightGBM converts only the rows that it trains on
            held = held._replace(X=check_array(held.X, accept_sparse=True, ensure_all_finite=False))
        # The callback keeps its state in itself, and folds may run side by side.
        callbacks = params.get("callbacks") or ()
        own = [copy.copy(c) if is_lightgbm_early_stopping(c) else c for c in callbacks]
        with warnings.catch_warnings():
            # Its successor, eval_y, does not encode a classifier's labels.
            warnings.filterwarnings("ignore", ".*eval_set.*deprecated")
            model.fit(X, y, **params | watching | {"eval_set": [held[:2]], "callbacks": own})
        return int(model.best_iteration_ or model.n_iter_)

    def without_stopping(self, model: Any, params: FitParams, n_rounds: int) -> FitParams:
        family = LightGBM(model)
        asked = family.given.keys() & {*self._spellings("early_stopping_round")}
        model.set_params(**dict.fromkeys(asked), **{family.key("n_estimators"): n_rounds})
        kept = [c for c in params.get("callbacks") or () if not is_lightgbm_early_stopping(c)]
        return params | ({"callbacks": kept} if "callbacks" in params else {})

    def with_time_check(
        self, model: Any, params: FitParams, check: Callable[[], None]
    ) -> FitParams:
        return params | {"callbacks": [*(params.get("callbacks") or ()), lambda env: check()]}

    def _asks_to_stop(self, settings: Settings, fit_params: FitParams) -> bool:
        rounds, callbacks = settings["early_stopping_round"], fit_params.get("callbacks") or ()
        asks = (is_number(rounds) and rounds > 0) or any(map(is_lightgbm_early_stopping, callbacks))
        return asks and settings["boosting_type"] != "dart"  # LightGBM never stops that

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        others = "early_stopping_round", "linear_tree", "pred_early_stop"
        return (
            settings["boosting_type"] in ("gbdt", "goss")
            and isinstance(settings["objective"], str | None)
            and settings["min_child_samples"] >= 1
            and settings.get("device_type") in (None, "cpu")
            and not any(map(settings.get, others))
        )

    def units(self, data: TrainingData) -> dict[str, float]:
        # The L1 penalty is subtracted from sums of gradients, which here are in the target's unit.
        is_squared = self.own["objective"] in _SQUARED_ERROR
        return {"reg_alpha": data.scale.target**0.5 if is_squared else 1}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        own = self.own
        space: dict[str, Values] = {
            "num_leaves": leaf_counts(data, own["max_depth"]),
            "min_child_samples": count_range(2, data.n_rows / 15, 200),
            "colsample_bytree": Real(0.3, 1),
            "reg_lambda": [0.0, log_range(1e-3, 100)],
            "reg_alpha": [0.0, log_range(1e-3, 10, self.units(data)["reg_alpha"])],
        }
        if not own["extra_trees"]:
            space["extra_trees"] = [False, True]
        is_bagged = own["subsample_freq"] > 0 and own["subsample"] < 1
        if own["boosting_type"] in ("rf", "random_forest"):
            # A forest has no learning rate, and must sample either its rows or its columns.
            return space if is_bagged else space | {"colsample_bytree": Real(0.3, 0.95)}
        if own["subsample_freq"] > 0 and not _is_goss(own):
            space["subsample"] = Real(0.5, 1)
        if not own["early_stopping_round"]:
            # Each round of dart goes over the trees so far.
            most = 300 if own["boosting_type"] == "dart" else 2000
            space["n_estimators"] = count_range(20, 2 * data.n_rows, most)
        return space | {"learning_rate": log_range(0.01, 0.3)}

    def _defaults(self, settings: Settings) -> Settings:
        return {
            "boosting_type": "gbdt",
            "n_estimators": 100,
            "learning_rate": 0.1,
            "num_leaves": 31,
            "max_depth": -1,
            "min_child_samples": 20,
            "max_bin": 255,
            "extra_trees": False,
            "data_sample_strategy": "bagging",
            **dict.fromkeys(("subsample_freq", "early_stopping_round"), 0),
            **dict.fromkeys(("reg_alpha", "reg_lambda", "path_smooth"), 0.0),
            **dict.fromkeys(("subsample", "colsample_bytree", "feature_fraction_bynode"), 1.0),
        }

    def _inactive(self, settings: Settings) -> set[str]:
        if settings["boosting_type"] not in ("gbdt", "dart") or _is_goss(settings):
            return set()
        names = {"top_rate", "other_rate"}
        if settings["boosting_type"] == "gbdt":
            names |= {"drop_rate", "skip_drop", "max_drop"}
        return names | ({"subsample"} if settings["subsample_freq"] == 0 else set())

    def _cost(self, settings: Settings, n_rows: int) -> float:
        limits = settings["min_child_samples"], settings["max_depth"], settings["num_leaves"]
        tree = binned_tree_cost(n_rows, n_leaves(n_rows, *limits), settings["colsample_bytree"])
        return 5 + settings["n_estimators"] * tree * (0.5 if settings["extra_trees"] else 1)

    def _library_names(self) -> frozenset[str]:
        return frozenset(_names())

    def _spellings(self, name: str) -> Sequence[str]:
        return _names().get(name, (name, (name,)))[1]

    def _usual_name(self, name: str) -> str:
        return _names().get(name, (name,))[0]


def _is_goss(settings: Settings) -> bool:
    return "goss" in (settings["boosting_type"], settings["data_sample_strategy"])


@functools.cache
def _names() -> dict[str, tuple[str, tuple[str, ...]]]:
    """Give for each name the one that the scikit-learn interface uses, and all its spellings."""
    from lightgbm import LGBMModel

    listed = LGBMModel().get_params()
    names: dict[str, tuple[str, tuple[str, ...]]] = {}
    for spellings in lightgbm_aliases().values():
        usual = next((name for name in spellings if name in listed), spellings[0])
        if usual in ("n_estimators", "objective", "n_jobs"):
            # The interface passes these on only if no other spelling is set.
            spellings = [*(name for name in spellings if name != usual), usual]
        names |= dict.fromkeys(spellings, (usual, tuple(spellings)))
    return names
