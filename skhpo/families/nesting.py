"""Find the model inside pipelines and `TransformedTargetRegressor`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline


def nested(
    estimator: BaseEstimator, params: Mapping[str, object] | None = None
) -> Iterator[tuple[str, BaseEstimator]]:
    """Yield `estimator` and each one within it down to the model, with its parameters' prefix.

    Where `params` swaps a step, the walk goes on into the step that they put there.
    """
    prefix = ""
    while True:
        yield prefix, estimator
        if isinstance(estimator, Pipeline) and estimator.steps:
            name, estimator = estimator.steps[-1]
        elif isinstance(estimator, TransformedTargetRegressor):
            name, estimator = "regressor", estimator.regressor
        else:
            return
        estimator = (params or {}).get(prefix + name, estimator)
        prefix += f"{name}__"


def final_estimator(
    estimator: BaseEstimator, params: Mapping[str, object] | None = None
) -> tuple[str, BaseEstimator]:
    """Give the prefix of the innermost model's parameters, such as ``"svc__"``, and that model.

    Subclasses of the wrappers are looked into as well, since they name their parameters alike.
    A shortcut that depends on how a wrapper fits must check the exact types in `nested`.
    """
    *_, innermost = nested(estimator, params)
    return innermost
