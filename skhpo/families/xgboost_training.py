"""Follow XGBoost round by round, on bins that a fold's candidates share."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import xgboost
from sklearn.base import clone

from skhpo.families.growth import EnoughError, Growth
from skhpo.families.internals import replace_xgboost_matrix, trust_xgboost_columns, with_booster

# These change the trees, but not the bins.
_AFTER_BINNING = {
    *("n_estimators", "learning_rate", "eta", "max_depth", "max_leaves", "grow_policy", "gamma"),
    *("min_child_weight", "max_delta_step", "reg_alpha", "reg_lambda", "scale_pos_weight"),
    *("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
}


class AfterRound(xgboost.callback.TrainingCallback):
    """Calls a function, which may raise to end the fit."""

    def __init__(self, function: Callable[[xgboost.Booster], None]) -> None:
        self._function = function

    def after_iteration(self, model: Any, epoch: int, evals_log: object) -> bool:
        self._function(model)
        return False


def grow(growth: Growth) -> None:
    settings = growth.model.get_params()
    binning = {name: value for name, value in settings.items() if name not in _AFTER_BINNING}
    key = "xgboost", growth.rows_key(), pickle.dumps(binning)
    # The other methods keep in the matrix what they derive from one fit's gradients.
    is_shared = settings["tree_method"] in (None, "auto", "hist")
    matrix = growth.store.pop(key)

    def take_matrix(make: Callable[[], Any]) -> Any:
        nonlocal matrix
        matrix = make() if matrix is None or not is_shared else matrix
        return matrix

    def fit(model: Any, n_rounds: int, after_round: Callable[[Any], None]) -> None:
        model.n_estimators, model.callbacks = n_rounds, [AfterRound(after_round)]
        replace_xgboost_matrix(model, take_matrix)
        model.fit(growth.X, growth.y, **growth.fit_params)
        model.callbacks = None

    def fit_to_cut(n_rounds: int) -> Callable[[int], Any]:
        model, check = clone(growth.model), growth.check_time
        fit(model, n_rounds, lambda booster: check() if check else None)

        def cut(count: int) -> Any:
            sub_model = with_booster(model, model.get_booster()[:count])
            sub_model.n_estimators = count
            return sub_model

        return cut

    if growth.only_predicts:
        rounds, predictions = growth.rounds(), _Predictions(growth)

        def after_round(booster: xgboost.Booster) -> None:
            trust_xgboost_columns(booster)
            if (count := next(rounds)) is None:
                return
            if not growth.visit(count, predictions.model_of(booster)) or count == growth.counts[-1]:
                raise EnoughError  # a fit that ends by itself copies all its trees

        with suppress(EnoughError):
            fit(growth.model, growth.counts[-1], after_round)
    else:
        # A booster that is made during a fit would reseed that fit.
        growth.by_refitting(fit_to_cut)
    if is_shared:
        growth.store.put(key, matrix, growth.n_bytes_binned())


class _Predictions:
    """Stands in for a booster. Given the same matrix again, XGBoost adds only the new trees."""

    _booster: xgboost.Booster

    def __init__(self, growth: Growth) -> None:
        self._growth = growth
        self._matrices: dict[Hashable, xgboost.DMatrix] = {}

    def model_of(self, booster: xgboost.Booster) -> Any:
        self._booster = booster
        return with_booster(self._growth.model, self)

    def inplace_predict(self, data: Any, predict_type: str, **others: Any) -> Any:
        model, key = self._growth.model, self._growth.scored_key(data)
        if key is None or len(self._growth.counts) == 1:
            return self._booster.inplace_predict(data, predict_type=predict_type, **others)
        if key not in self._matrices:
            self._matrices[key] = xgboost.DMatrix(
                data,
                missing=model.missing,
                nthread=model.n_jobs,
                feature_types=model.feature_types,
                enable_categorical=model.enable_categorical,
            )
        return self._booster.predict(self._matrices[key], output_margin=predict_type == "margin")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._booster, name)
