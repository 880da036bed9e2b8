"""Ranges and choices to search, and the default space of a model."""

from typing import Any

from skhpo.domains import Bool, Categorical, Int, Real, Space, When
from skhpo.families import default_space

__all__ = ["Bool", "Categorical", "Int", "Real", "Space", "When", "default"]


def default(estimator: Any, X: Any = None, y: Any = None) -> dict[str, Any]:
    """Give the space that is searched when none is given, as a dict to edit.

    Parameters
    ----------
    estimator : estimator
        A model of a known family, alone or as the last step of a pipeline.
    X, y : array-like, optional
        The training data, so that the ranges suit its size and scale.
    """
    return default_space(estimator, X, y)
