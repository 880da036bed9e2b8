"""Find the model inside pipelines and `TransformedTargetRegressor`."""

from __future__ import annotations

from collections.abc import Iterator

from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline


def nested(estimator: BaseEstimator) -> Iterator[tuple[str, BaseEstimator]]:
    """Yield `estimator` and each one within it down to the model, with its parameters' prefix."""
    prefix = ""
    while True:
        yield prefix, estimator
        if isinstance(estimator, Pipeline) and estimator.steps:
            name, estimator = estimator.steps[-1]
        elif isinstance(estimator, TransformedTargetRegressor) and estimator.regressor is not None:
            name, estimator = "regressor", estimator.regressor
        else:
            return
        prefix += f"{name}__"


def final_estimator(estimator: BaseEstimator) -> tuple[str, BaseEstimator]:
    """Give the prefix of the innermost model's parameters, such as ``"svc__"``, and that model.

    Subclasses of the wrappers are looked into as well, since they name their parameters alike.
    A shortcut that depends on how a wrapper fits must check the exact types in `nested`.
    """
    *_, innermost = nested(estimator)
    return innermost
