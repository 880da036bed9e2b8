"""The size and scale of the data that a model will be given."""

from __future__ import annotations

import copy
import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.utils import check_array, resample

from skhpo.nesting import Nesting, Placeholder

TYPICAL_ROWS = 2000
_SAMPLE_ROWS = 1000


class Scale(NamedTuple):
    """Variances of the columns. The defaults stand for standardised data."""

    total: float = 20.0
    mean: float = 1.0
    small: float = 1.0
    large: float = 1.0
    target: float = 1.0
    """The variance of a regression target."""


class TrainingData:
    """What default ranges depend on. Without `X`, it stands for a typical table."""

    def __init__(
        self, estimator: BaseEstimator, X: Any = None, y: Any = None, n_train: int | None = None
    ) -> None:
        self._estimator, self._X, self._y = estimator, X, y
        self.n_rows = TYPICAL_ROWS if X is None else X.shape[0] if hasattr(X, "shape") else len(X)
        self.n_train = self.n_rows // 2 if n_train is None else n_train
        """The rows of the smallest training fold."""

    @cached_property
    def scale(self) -> Scale:
        """The scale behind a pipeline's steps and a target's transformer, from a sample."""
        if self._X is None or self._y is None:
            return Scale()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return self._measure(*self._model_input())
            except Exception:
                # A step may need fit parameters or more rows, and a booster takes text columns.
                # If the data itself is at fault, the first fit says so.
                return Scale()

    @property
    def class_ratio(self) -> float:
        """The rows of the rarest class over those of the commonest."""
        if self._y is None:
            return 1.0
        counts = np.unique(np.asarray(self._y), return_counts=True)[1]
        return float(counts.min() / counts.max())

    def _model_input(self) -> tuple[Any, Any]:
        X, y = self._X, self._y
        if self.n_rows > _SAMPLE_ROWS:
            X, y = resample(X, y, n_samples=_SAMPLE_ROWS, replace=False, random_state=0)
        nesting = Nesting.of(clone(self._estimator))
        probe = nesting.around(Placeholder(nesting.model))
        probe.fit(*copy.deepcopy((X, y)))  # a step may edit its input in place
        X, y, _ = Nesting.fitted(probe).model.arguments_
        return X, y

    def _measure(self, X: Any, y: Any) -> Scale:
        scale = Scale()
        if is_regressor(Nesting.of(self._estimator).model):
            target = np.nanvar(np.asarray(y, dtype=float), axis=0).mean()
            scale = scale._replace(target=float(target) if 0 < target < np.inf else 1.0)
        try:
            X = check_array(X, accept_sparse="csr", dtype=float, ensure_all_finite="allow-nan")
        except (TypeError, ValueError):
            return scale
        if sparse.issparse(X):
            variances = np.ravel(X.multiply(X).mean(axis=0)) - np.ravel(X.mean(axis=0)) ** 2
        else:
            variances = np.nanvar(X, axis=0)
        variances = variances[variances > 1e-12 * np.nanmax(variances)]
        if not len(variances):
            return scale
        found = variances.sum(), variances.mean(), np.quantile(variances, 0.1), variances.max()
        return Scale(*map(float, found), target=scale.target)  # type: ignore[misc]
