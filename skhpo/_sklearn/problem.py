"""The data, the splits and the scorer of a cross-validation."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from skhpo._sklearn.internals import (
    take_param_rows,
    take_rows,
)
from skhpo.strategies.lattice import Params
from skhpo.trial import Metric

Split = tuple[np.ndarray, np.ndarray]


@dataclass
class Problem:
    """Everything besides a candidate's parameters that its scores depend on."""

    estimator: Any
    X: Any
    y: Any
    splits: list[Split]
    fit_params: dict[str, Any]
    scorer: Any
    score_params: dict[str, Any]
    guide: str | None = None
    """Of several metrics, the one that guides the search; the first if `None`."""
    error_score: float | str = math.nan
    return_train_score: bool = False
    callback_metadata: dict[str, Params] = field(default_factory=dict)
    metric: Metric = field(default_factory=Metric)
    groups: Any = None

    def take(self, estimator: Any, rows: np.ndarray, train: np.ndarray | None = None) -> Any:
        """Give `X` and `y` at `rows`. Rows that are scored need `train`, for a kernel matrix."""
        return take_rows(estimator, self.X, self.y, rows, train)

    def take_params(self, params: Params, rows: np.ndarray) -> Params:
        """Give `params`, with those that have an entry for each row cut to `rows`."""
        return take_param_rows(self.X, params, rows)

    def notify(self, context: Any, hook: str, rows: np.ndarray | None = None, **facts: Any) -> None:
        """Call one hook of scikit-learn's callbacks, with the metadata of `rows` or of all rows."""
        metadata = take_param_rows(self.X, self.callback_metadata[hook], rows)
        getattr(context, f"call_{hook}")(metadata=metadata or None, **facts)
