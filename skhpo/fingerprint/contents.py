"""What arrays, tables and sparse matrices hold, however they are laid out in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def _array(array: np.ndarray) -> Sequence[Any]:
    """Read an array whose bytes do not tell: a subclass, objects, or records with padding."""
    if array.dtype.names:
        return [array.shape, {name: np.asarray(array[name]) for name in array.dtype.names}]
    if array.dtype.hasobject:
        return [str(array.dtype), array.shape, np.asarray(array).ravel().tolist()]
    return [np.asarray(array), dict(getattr(array, "__dict__", {}))]


def _sparse(matrix: Any) -> Sequence[Any]:
    # Estimators sort the indices of their input in place, which must not change its digest.
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    places = (index.astype(np.int64) for index in (rows.indptr, rows.indices))
    return [matrix.shape, rows.data, *places]


def _column(column: Any) -> Sequence[Any]:
    """Read the values of a pandas series or index."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return [column.to_numpy()]
    if dtype.name == "category":
        return [dtype.categories, dtype.ordered, column.array.codes]
    if dtype.kind == "M":
        return [str(dtype), column.array.asi8]
    return [str(dtype), column.to_numpy(dtype=object, na_value=None)]


def _frame(frame: Any) -> Sequence[Any]:
    columns = [_column(column) for _, column in frame.items()]
    return [frame.columns, frame.index, columns, dict(frame.attrs)]


# By name, so that none of these libraries has to be imported.
DATA_READERS: dict[tuple[str, str], Callable[[Any], Sequence[Any]]] = {
    ("numpy", "ndarray"): _array,
    ("numpy", "memmap"): lambda mapped: [np.asarray(mapped)],
    ("numpy", "MaskedArray"): lambda masked: [masked.data, np.ma.getmaskarray(masked)],
    ("scipy", "_spbase"): _sparse,
    ("pandas", "DataFrame"): _frame,
    ("pandas", "Series"): lambda series: [series.name, series.index, _column(series)],
    ("pandas", "Index"): lambda index: [list(index.names), _column(index)],
}
