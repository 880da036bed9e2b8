"""CatBoost."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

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
from skhpo.families.internals import is_catboost_option
from skhpo.space import Int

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


class CatBoost(Family):
    """Its default learning rate follows from the data and the iterations, so it stays `None`."""

    types = ("catboost.CatBoostClassifier", "catboost.CatBoostRegressor", "catboost.CatBoost")
    bounds = {
        **dict.fromkeys(("iterations", "min_data_in_leaf"), FROM_ONE),
        **dict.fromkeys(("l2_leaf_reg", "random_strength", "bagging_temperature"), FROM_ZERO),
        **dict.fromkeys(("learning_rate", "rsm", "subsample"), FRACTION),
        "depth": (1, 16),
    }

    def is_misspelt(self, key: str) -> bool:
        return super().is_misspelt(key) and not is_catboost_option(key.removeprefix(self.prefix))

    def overriding_key(self, key: str) -> str | None:
        # CatBoost refuses two spellings of one parameter, whichever they are.
        name = self.name(key)
        is_set = name is not None and self.given.get(self._spelling(name)) is not None
        return self.key(name) if name and is_set and self.key(name) != key else None

    def _space(self, data: TrainingData) -> dict[str, Values]:
        space: dict[str, Values] = {
            "learning_rate": log_range(0.01, 0.3),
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
