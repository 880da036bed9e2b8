"""Train LightGBM round by round, on bins that a fold's candidates share."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from scipy.special import expit, softmax
from sklearn.base import clone

from skhpo.families.growth import Growth, altered
from skhpo.families.internals import adopt_lightgbm_fit, with_booster

_MOST_BINS_OF_A_FOLD, _USUAL_FOLDS = 12, 5


@dataclass
class _Bins:
    """Binned rows, and what the scikit-learn interface learned of them.

    LightGBM drops the columns that `min_child_samples` leaves no room to split. If two values
    drop the same columns, then so does every value between them.
    """

    dataset: lightgbm.Dataset
    fitted: Any
    is_used: list[bool]
    least: int
    most: int


def grow(growth: Growth, count_name: str, leaf_size: int, settings: Hashable) -> None:
    """`settings` stands for all that the bins depend on, besides the rows and `leaf_size`."""
    key = "lightgbm", growth.rows_key(), settings
    known: list[_Bins] = growth.store.pop(key) or []
    try:
        bins = _find_bins(growth, count_name, leaf_size, known)
        params = adopt_lightgbm_fit(growth.model, bins.fitted)
        booster = lightgbm.Booster(params, bins.dataset)
        sums = _RunningSums(growth, booster, params)
        for count in growth.rounds():
            booster.update()
            if count is None:
                continue
            if growth.only_predicts:
                sub_model = sums.serving(with_booster(growth.model, booster))
            else:
                sub_model = with_booster(copy.deepcopy(growth.model), copy.copy(booster))
                sub_model.set_params(**{count_name: count})
            if not growth.visit(count, sub_model):
                break
    finally:
        growth.store.put(key, known, len(known) * growth.n_bytes_binned())


def _find_bins(growth: Growth, count_name: str, leaf_size: int, known: list[_Bins]) -> _Bins:
    for bins in known:
        if bins.least <= leaf_size <= bins.most:
            return bins
    if known and _is_taken_as_it_is(growth.X):
        first, fitted = known[0].dataset, known[0].fitted
        options = {name: v for name, v in growth.fit_params.items() if name != "sample_weight"}
        options.update(label=first.get_label(), weight=first.get_weight())
        params = adopt_lightgbm_fit(growth.model, fitted)
        dataset = lightgbm.Dataset(growth.X, params=params, **options).construct()
    else:
        # One round through the usual interface checks and encodes the rows as a separate fit does.
        datasets = []
        fitted = clone(growth.model).set_params(**{count_name: 1})
        callbacks = [lambda env: datasets.append(env.model.train_set)]
        fitted.fit(growth.X, growth.y, **growth.fit_params, callbacks=callbacks)
        (dataset,) = datasets
    is_used = [dataset.feature_num_bin(column) > 0 for column in range(dataset.num_feature())]
    for bins in known:
        if bins.is_used == is_used:
            bins.least, bins.most = min(bins.least, leaf_size), max(bins.most, leaf_size)
            return bins
    known[:] = _Bins(dataset, fitted, is_used, leaf_size, leaf_size), *known
    room = growth.store.limit / _USUAL_FOLDS // growth.n_bytes_binned()
    del known[int(np.clip(room, 1, _MOST_BINS_OF_A_FOLD)) :]
    return known[0]


def _is_taken_as_it_is(X: Any) -> bool:
    """Say whether the scikit-learn interface would pass `X` on unchanged."""
    return hasattr(X, "iloc") or (type(X) is np.ndarray and X.dtype.kind == "f")


class _RunningSums:
    """Predicts with only the trees that were added since the last sub-model."""

    def __init__(self, growth: Growth, booster: lightgbm.Booster, params: dict[str, Any]) -> None:
        self._growth, self._booster, self._params = growth, booster, params
        self._sums: dict[Hashable, tuple[int, Any]] = {}

    def serving(self, model: Any) -> Any:
        """Give `model`, with a quicker way to its predictions where one is known."""
        objective = self._params["objective"]
        has_other_link = any(self._params.get(name) for name in ("sigmoid", "reg_sqrt"))
        if has_other_link or not self._growth.may_round:
            return model
        if objective == "regression" and type(model) is lightgbm.LGBMRegressor:

            def predict(X: Any) -> Any:
                return self._raw(model, X)

            return altered(model, predict=predict)
        if objective not in ("binary", "multiclass") or type(model) is not lightgbm.LGBMClassifier:
            return model

        def predict_proba(X: Any, **unused: object) -> Any:
            if (raw := self._raw(model, X)).ndim > 1:
                return softmax(raw, axis=1)
            return np.column_stack([1 - (chance := expit(raw)), chance])

        return altered(model, predict_proba=predict_proba)

    def _raw(self, model: Any, X: Any) -> Any:
        key = self._growth.scored_key(X)
        n_summed, total = self._sums.get(key, (0, 0))
        if (n_trees := self._booster.current_iteration()) > n_summed:
            if _is_taken_as_it_is(X):
                threads = self._params["num_threads"]
                more = self._booster.predict(X, n_summed, raw_score=True, num_threads=threads)
            else:
                more = model.predict(X, raw_score=True, start_iteration=n_summed)
            total = total + more
        if key is not None:
            self._sums[key] = n_trees, total
        return total.copy()
