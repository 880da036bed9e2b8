"""The model at the end of a pipeline, and the way of rows to it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from sklearn.pipeline import Pipeline


def last_step(estimator: Any) -> tuple[str, Any, list[Any]]:
    """Give the prefix of the last step's parameters, that step, and the steps before it."""
    prefix, before = "", []
    while isinstance(estimator, Pipeline):
        *earlier, (name, estimator) = estimator.steps
        before += [step for _, step in earlier if step is not None and step != "passthrough"]
        prefix += f"{name}__"
    return prefix, estimator, before


def with_last_step(estimator: Any, step: Any) -> Any:
    """Give `estimator` with `step` in the place of its last. `estimator` itself is not changed."""
    if not isinstance(estimator, Pipeline):
        return step
    twin, (name, last) = copy.copy(estimator), estimator.steps[-1]
    twin.steps = [*estimator.steps[:-1], (name, with_last_step(last, step))]
    return twin


def resamples(step: Any) -> bool:
    """Say whether a step changes the training rows, as the samplers of imbalanced-learn do."""
    return hasattr(step, "fit_resample")


def transform(steps: Sequence[Any], X: Any) -> Any:
    """Pass rows that are not trained on through fitted steps, as `Pipeline.predict` does."""
    for step in steps:
        X = X if resamples(step) else step.transform(X)
    return X
