"""CatBoost."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sklearn.base import clone

from skhpo.domains import Int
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
from skhpo.families.growth import Growth
from skhpo.families.internals import catboost_params, is_catboost_option
from skhpo.trial import OutOfTime

_SYNONYMS = [
    ("iterations", "n_estimators", "num_boost_round", "num_trees"),
    ("learning_rate", "eta"),
    ("depth", "max_depth"),
    ("l2_leaf_reg", "reg_lambda"),
    ("rsm", "colsample_bylevel"),
    ("border_count", "max_bin"),
    ("max_leaves", "num_leaves"),
    ("min_data_in_leaf", "min_child_samples"),
    ("random_seed", "random_state"),
    ("od_wait", "early_stopping_rounds"),
    ("loss_function", "objective"),
]
_GROUPS = {name: group for group in _SYNONYMS for name in group}
_COLUMN_KINDS = "cat_features", "text_features", "embedding_features"
_STOPPING = "od_wait", "early_stopping_rounds", "od_pval", "od_type", "use_best_model"
_OTHER_DEFAULTS_FROM = 200  # iterations; below, CatBoost picks cheaper defaults
# Some other options rescale earlier trees, or depend on the number of iterations.
_PROVEN_WITH_SUB_MODELS = {
    *("iterations", "learning_rate", "depth", "l2_leaf_reg", "rsm", "border_count", "max_leaves"),
    *("min_data_in_leaf", "random_seed", "loss_function", "random_strength", "grow_policy"),
    *("bootstrap_type", "subsample", "bagging_temperature", "boosting_type", "cat_features"),
    *("leaf_estimation_iterations", "one_hot_max_size", "eval_metric", "nan_mode"),
    *("class_weights", "auto_class_weights", "scale_pos_weight", "thread_count", "train_dir"),
    *("verbose", "silent", "logging_level", "allow_writing_files"),
}


class CatBoost(Booster):
    """Its default learning rate follows from the data and the iterations, so it stays `None`."""

    types = ("catboost.CatBoostClassifier", "catboost.CatBoostRegressor", "catboost.CatBoost")
    bounds = {
        **dict.fromkeys(("iterations", "min_data_in_leaf"), FROM_ONE),
        **dict.fromkeys(("l2_leaf_reg", "random_strength", "bagging_temperature"), FROM_ZERO),
        **dict.fromkeys(("learning_rate", "rsm", "subsample"), FRACTION),
        "depth": (1, 16),
    }

    count_name = "iterations"
    growth_fit_params = ("sample_weight", "cat_features", "verbose", "silent")

    def grow(self, growth: Growth) -> None:
        name = CatBoost(growth.model).key("iterations")

        def fit(n_rounds: int) -> Callable[[int], Any]:
            model, params = clone(growth.model).set_params(**{name: n_rounds}), growth.fit_params
            if growth.check_time:
                params = self.with_time_check(model, params, growth.check_time)
            model.fit(growth.X, growth.y, **params)
            if growth.check_time:
                growth.check_time()

            def cut(count: int) -> Any:
                if count == n_rounds:
                    return model
                (sub_model := model.copy()).shrink(count)
                catboost_params(sub_model)[name] = count
                return sub_model

            return cut

        growth.by_refitting(fit, _OTHER_DEFAULTS_FROM)

    def fit_watching(self, model: Any, X: Any, y: Any, params: FitParams, held: HeldOut) -> int:
        from catboost import Pool

        given = model.get_params() | params
        rows = Pool(
            held.X,
            held.y,
            weight=held.fit_params.get("sample_weight"),
            baseline=held.fit_params.get("baseline"),
            **{name: given.get(name) for name in _COLUMN_KINDS},
        )
        model.fit(X, y, **params | {"eval_set": rows})
        return int(model.get_best_iteration()) + 1

    def without_stopping(self, model: Any, params: FitParams, n_rounds: int) -> FitParams:
        for name in _STOPPING:
            catboost_params(model).pop(name, None)
        model.set_params(**{CatBoost(model).key("iterations"): n_rounds})
        return {name: value for name, value in params.items() if name not in _STOPPING}

    def with_time_check(
        self, model: Any, params: FitParams, check: Callable[[], None]
    ) -> FitParams:
        if model.get_params().get("task_type", "CPU") != "CPU":
            return params  # only there does it take callbacks
        return params | {"callbacks": [*(params.get("callbacks") or ()), _WhileInTime(check)]}

    def inferred(self, fitted: Any) -> Mapping[str, float]:
        used, own = fitted.get_all_params(), CatBoost(fitted).own
        names = "learning_rate", "leaf_estimation_iterations", "max_ctr_complexity"
        return {name: used[name] for name in names if name in used and own.get(name) is None}

    def _asks_to_stop(self, settings: Settings, fit_params: FitParams) -> bool:
        asked = {**settings, **fit_params}
        names = "od_wait", "early_stopping_rounds", "od_pval"
        return any(map(asked.get, names)) or asked.get("od_type") == "Iter"

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        given = {name for name, value in settings.items() if value is not None}
        has_plain_loss = isinstance(settings.get("loss_function"), str | None)
        return "learning_rate" in given and has_plain_loss and given <= _PROVEN_WITH_SUB_MODELS

    def is_misspelt(self, key: str) -> bool:
        return super().is_misspelt(key) and not is_catboost_option(key.removeprefix(self.prefix))

    def overriding_key(self, key: str) -> str | None:
        # CatBoost refuses two spellings of one parameter, whichever they are.
        name = self.name(key)
        is_set = name is not None and self.given.get(self._spelling(name)) is not None
        return self.key(name) if name and is_set and self.key(name) != key else None

    def _space(self, data: TrainingData) -> dict[str, Values]:
        space: dict[str, Values] = {
            "learning_rate": log_range(0.005, 0.3),
            "depth": Int(3, 8 if data.n_rows < 50_000 else 10),
            "l2_leaf_reg": log_range(0.3, 30),
            "random_strength": log_range(0.1, 10),
        }
        if not (self.own.get("od_wait") or self.own.get("od_pval")):
            space["iterations"] = count_range(50, max(data.n_rows / 2, 1000), 2000)
        return space

    def _defaults(self, settings: Settings) -> Settings:
        # Any l2_leaf_reg, even the default 3, switches the automatic learning rate off.
        l2_leaf_reg = None if settings.get("learning_rate") is None else 3.0
        return {
            "iterations": 1000,
            "learning_rate": None,
            "depth": 6,
            "l2_leaf_reg": l2_leaf_reg,
            "random_strength": 1.0,
            "rsm": 1.0,
            "grow_policy": "SymmetricTree",
        }

    def _cost(self, settings: Settings, n_rows: int) -> float:
        depth = settings["depth"]
        tree = settings["rsm"] * (0.04 * 2**depth + 3e-5 * n_rows * depth)
        return 20 + settings["iterations"] * (0.2 + tree)

    def _library_names(self) -> frozenset[str]:
        return frozenset([*inspect.signature(type(self.model)).parameters, *_GROUPS])

    def _spellings(self, name: str) -> Sequence[str]:
        return _GROUPS.get(name, (name,))

    def _usual_name(self, name: str) -> str:
        return self._spellings(name)[0]


class _WhileInTime:
    """Ends a fit in place of raising, which CatBoost would wrap. Check again after the fit."""

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def after_iteration(self, info: object) -> bool:
        try:
            self._check()
        except OutOfTime:
            return False
        return True
