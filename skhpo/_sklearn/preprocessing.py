"""Fit what comes before a model, so that the model itself can be fitted in another way."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.utils.metadata_routing import get_routing_for_object

from skhpo._sklearn.pipelines import last_step, transform, with_last_step


class Placeholder(BaseEstimator):
    """Takes a model's place in its wrappers, and keeps what that would be fitted on."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def fit(self, X: Any, y: Any = None, **params: Any) -> Placeholder:
        self.arguments_ = X, y, params
        return self

    def predict(self, X: Any) -> Any:
        """`TransformedTargetRegressor` takes only what has this method."""
        raise NotImplementedError

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.model)

    def __sklearn_tags__(self) -> Any:
        return self.model.__sklearn_tags__()


def model_in(estimator: Any) -> Any:
    """Give the model inside pipelines and target transformers, fitted or not."""
    last = last_step(estimator)[1]
    return model_in(getattr(last, slot)) if (slot := _regressor_slot(last)) else last


def with_model(estimator: Any, model: Any) -> Any:
    """Give `estimator` with `model` in the place of its own. `estimator` is not changed."""
    last = last_step(estimator)[1]
    if slot := _regressor_slot(last):
        inner, model = with_model(getattr(last, slot), model), copy.copy(last)
        setattr(model, slot, inner)
    return with_last_step(estimator, model)


def rows_for_model(fitted: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Pass rows that are not trained on through all that comes before the model."""
    _, last, before = last_step(fitted)
    X = transform(before, X)
    if not _regressor_slot(last):
        return X, y
    targets = np.asarray(last.transformer_.transform(np.reshape(np.asarray(y), (len(y), -1))))
    return rows_for_model(last.regressor_, X, targets.ravel() if np.ndim(y) == 1 else targets)


def transforms_target(estimator: Any) -> bool:
    return bool(_regressor_slot(last_step(estimator)[1]))


def _regressor_slot(estimator: Any) -> str | None:
    if not isinstance(estimator, TransformedTargetRegressor):
        return None
    return "regressor_" if hasattr(estimator, "regressor_") else "regressor"
