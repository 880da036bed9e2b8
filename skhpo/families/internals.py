"""Every private name of a model's library that the families use."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from skhpo.families.growth import Growth, altered


@functools.cache
def lightgbm_aliases() -> dict[str, list[str]]:
    """Give each of LightGBM's parameters with all its names, in their order of precedence."""
    from lightgbm.basic import _ConfigAliases

    return _ConfigAliases._get_all_param_aliases()


def is_catboost_option(name: str) -> bool:
    """Ask CatBoost, whose constructors list only most of its options."""
    from catboost import CatBoostError
    from catboost.core import _check_train_params

    try:
        _check_train_params({name: 1})
    except CatBoostError as error:
        return "Unknown option" not in str(error)
    return True


def catboost_params(model: Any) -> dict[str, Any]:
    """Give the dict behind `get_params`. `set_params` can neither remove one nor follow a fit."""
    return model._init_params


def is_lightgbm_early_stopping(callback: object) -> bool:
    from lightgbm.callback import _EarlyStoppingCallback

    return isinstance(callback, _EarlyStoppingCallback) and callback.enabled


def adopt_lightgbm_fit(model: Any, fitted: Any) -> dict[str, Any]:
    """Give `model` what `fitted` learned of the rows, and give its parameters for a booster."""
    learned = {name for name in vars(fitted) if "_" in (name[0], name[-1])}
    vars(model).update({n: vars(fitted)[n] for n in learned - {"_other_params", "_Booster"}})
    return model._process_params(stage="fit")


def with_booster(model: Any, booster: object) -> Any:
    """Give a LightGBM or XGBoost model that holds another booster."""
    return altered(model, _Booster=booster)


def replace_xgboost_matrix(model: Any, replace: Callable[[Callable[[], Any]], Any]) -> None:
    """Have the next `fit` take its rows from `replace`, which gets what would make them."""

    def create(**arguments: Any) -> Any:
        del model._create_dmatrix
        return replace(lambda: model._create_dmatrix(**arguments))

    model._create_dmatrix = create


def trust_xgboost_columns(booster: Any) -> None:
    """Stop a booster from comparing the names of its columns anew in every round."""
    booster._assign_dmatrix_features = lambda data: None


def bagged_parts(model: Any) -> list[tuple[str, Any]]:
    """Give the attributes of a forest or a bagging that have one entry for each member."""
    names = "estimators_", "estimators_features_", "_seeds"
    return [(name, vars(model)[name]) for name in names if name in vars(model)]


def forest_input(forest: Any, X: Any) -> Any:
    return forest._validate_X_predict(X)


def searches_by_tree(neighbors: Any) -> bool:
    return neighbors._fit_method in ("kd_tree", "ball_tree")


def has_valid_params(model: Any, changes: dict[str, Any]) -> bool:
    """Say whether scikit-learn would accept the model with these parameters."""
    try:
        if hasattr(model, "_parameter_constraints"):
            altered(model, **changes)._validate_params()
    except ValueError:
        return False
    return True


class HistogramRounds:
    """Follows a histogram gradient boosting, which takes no callback, through its next fit.

    Each round starts by asking the loss for gradients.
    """

    def __init__(self, model: Any, growth: Growth, before_round: Callable[[int], None]) -> None:
        self._model, self._growth = model, growth
        self._sums: dict[Hashable, tuple[int, np.ndarray]] = {}

        def noticing(method: Callable[..., Any]) -> Callable[..., Any]:
            def noticed(**arguments: Any) -> Any:
                before_round(len(model._predictors))
                return method(**arguments)

            return noticed

        def get_loss(**arguments: Any) -> Any:
            del model._get_loss
            loss = self._loss = model._get_loss(**arguments)
            names = "gradient", "gradient_hessian"
            return altered(loss, **{name: noticing(getattr(loss, name)) for name in names})

        model._get_loss = get_loss

    def so_far(self, max_iter: int) -> Any:
        """Give the model as a fit would leave it now."""
        model = self._model
        scores = {n: np.array(getattr(model, n)) for n in ("train_score_", "validation_score_")}
        trees = copy.copy(model._predictors)
        twin = altered(model, max_iter=max_iter, _predictors=trees, _loss=self._loss, **scores)
        vars(twin).pop("_in_fit", None)
        if not self._growth.only_predicts:
            return twin
        return altered(twin, _raw_predict=functools.partial(self._raw_predict, twin))

    def _raw_predict(self, model: Any, X: Any) -> np.ndarray:
        """Add the new trees to the last sub-model's sums, in the model's own order."""
        key = self._growth.scored_key(X)
        n_summed, start = self._sums.get(key, (0, model._baseline_prediction))
        new = model._predictors[n_summed:]
        raw: np.ndarray = altered(model, _baseline_prediction=start, _predictors=new)._raw_predict(
            X
        )
        if key is not None:
            self._sums[key] = len(model._predictors), raw.copy()
        return raw
