"""The model inside pipelines and `TransformedTargetRegressor`, and the way of rows to it."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object


class Nesting(NamedTuple):
    """An innermost model, and what is around it.

    Subclasses of the wrappers are looked into as well, since they name their parameters alike.
    A shortcut that depends on how a wrapper fits must check the exact types of `wrappers`.
    """

    model: Any
    wrappers: tuple[Any, ...]
    """From the outermost in."""
    prefix: str
    """Of the model's parameters, such as ``"svc__"``."""
    fit_prefix: str
    """Of the arguments of its `fit`, which a target transformer passes on as they are."""
    is_fitted: bool

    @classmethod
    def of(
        cls, estimator: Any, params: Mapping[str, Any] | None = None, is_fitted: bool = False
    ) -> Nesting:
        """Follow the steps that `params` swap in, or with `is_fitted` the fitted copies."""
        wrappers, prefix, fit_prefix = list[Any](), "", ""
        while True:
            if isinstance(estimator, Pipeline) and estimator.steps:
                name, inner = estimator.steps[-1]
                fit_prefix += f"{name}__"
            elif isinstance(estimator, TransformedTargetRegressor):
                name, inner = "regressor", getattr(estimator, _slot(estimator, is_fitted))
            else:
                return cls(estimator, tuple(wrappers), prefix, fit_prefix, is_fitted)
            wrappers.append(estimator)
            estimator = (params or {}).get(prefix + name, inner)
            prefix += f"{name}__"

    @classmethod
    def fitted(cls, estimator: Any) -> Nesting:
        return cls.of(estimator, is_fitted=True)

    @property
    def before(self) -> list[Any]:
        """The steps that `X` passes through."""
        steps = (step for w in self.wrappers if isinstance(w, Pipeline) for _, step in w.steps[:-1])
        return [step for step in steps if step is not None and step != "passthrough"]

    @property
    def rescalers(self) -> list[TransformedTargetRegressor]:
        return [w for w in self.wrappers if isinstance(w, TransformedTargetRegressor)]

    def around(self, model: Any) -> Any:
        """Give shallow copies of the wrappers, with `model` as the innermost one."""
        for wrapper in map(copy.copy, reversed(self.wrappers)):
            if isinstance(wrapper, Pipeline):
                wrapper.steps = [*wrapper.steps[:-1], (wrapper.steps[-1][0], model)]
            else:
                setattr(wrapper, _slot(wrapper, self.is_fitted), model)
            model = wrapper
        return model

    def rows_for_model(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Pass rows that are not trained on through the fitted steps and target transformers."""
        for rescaler in self.rescalers:
            table = rescaler.transformer_.transform(np.reshape(np.asarray(y), (len(y), -1)))
            y = np.asarray(table).ravel() if np.ndim(y) == 1 else np.asarray(table)
        return transform(self.before, X), y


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


def is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def resamples(step: Any) -> bool:
    """Say whether a step changes the training rows, as the samplers of imbalanced-learn do."""
    return hasattr(step, "fit_resample")


def transform(steps: Sequence[Any], X: Any) -> Any:
    """Pass rows that are not trained on through fitted steps, as `Pipeline.predict` does."""
    for step in steps:
        X = X if resamples(step) else step.transform(X)
    return X


def _slot(rescaler: TransformedTargetRegressor, is_fitted: bool) -> str:
    return "regressor_" if is_fitted and hasattr(rescaler, "regressor_") else "regressor"
