"""Any input that an estimator takes, as blocks of columns that can be hashed and measured."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp


def blocks(X: Any) -> list[Any]:
    """Split `X` into sparse matrices, numeric arrays with rows first, and object columns."""
    if sp.issparse(X):
        return [sp.csr_array(X.reshape(X.shape[0], -1))]
    if isinstance(X, Mapping):
        return [block for part in X.values() for block in blocks(part)]
    if hasattr(X, "column_names"):  # an Arrow table
        return [block for column in X.columns for block in blocks(column)]
    if hasattr(X, "iloc") and X.ndim == 2:
        return [block for _, column in X.items() for block in blocks(column)]
    if getattr(getattr(X, "dtype", None), "kind", None) in ("m", "M"):
        return blocks(np.asarray(X, dtype=f"{X.dtype.kind}8[s]").view(np.int64))
    try:
        is_text = isinstance(X, list | tuple) and isinstance(X[0], str)
        array = np.asarray(X, dtype=object if is_text else None)
    except (ValueError, TypeError):  # rows of unequal length
        array = np.empty(0)
    if not array.ndim or not array.size:
        array = np.fromiter((X[i] for i in range(len(X))), dtype=object)
    if array.dtype.kind in "biuf":
        return [array if array.ndim > 1 else array[:, None]]
    return [_column(column) for column in array.reshape(len(array), -1).T]


def is_numeric(block: Any) -> bool:
    return block.dtype.kind not in "OU"


def width(block: Any) -> int:
    return int(np.prod(block.shape[1:]))


def _column(values: np.ndarray) -> np.ndarray:
    if values.dtype == object and not isinstance(values[0], str):
        with suppress(ValueError, TypeError, OverflowError):
            return values.astype(float)[:, None]
    # Fixed-width strings stay as they are: an object for each would take 60 bytes a row.
    return values if values.dtype.kind == "U" else values.astype(object)
