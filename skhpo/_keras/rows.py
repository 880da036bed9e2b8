"""Training data held in memory, handed to TensorFlow a few batches at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import scipy.sparse
import tensorflow as tf


class Rows:
    """Arrays of equal length, nested as a Keras step takes them: ``(x, y, sample_weight)``.

    Rows are gathered, cast and densified only as they are taken, so nothing is held twice.
    """

    def __init__(self, *parts: Any, subset: np.ndarray | None = None) -> None:
        while parts[-1] is None:
            parts = parts[:-1]
        self.parts = keras.tree.map_structure(_as_array, parts)
        self._arrays = [array for array in keras.tree.flatten(self.parts) if array is not None]
        self._dtypes = [_dtype(array) for array in self._arrays]
        self._subset = subset
        if len(lengths := {array.shape[0] for array in self._arrays}) > 1:
            raise ValueError(
                f"The inputs, targets and weights have different lengths: {sorted(lengths)}. "
                "Give each one entry per row."
            )

    def __len__(self) -> int:
        return self._arrays[0].shape[0] if self._subset is None else len(self._subset)

    def only(self, rows: np.ndarray) -> Rows:
        return Rows(*self.parts, subset=rows if self._subset is None else self._subset[rows])

    @property
    def specs(self) -> list[tf.TensorSpec]:
        return [
            tf.TensorSpec((None, *array.shape[1:]), tf.string if dtype is object else dtype)
            for array, dtype in zip(self._arrays, self._dtypes, strict=True)
        ]

    @property
    def bytes_per_row(self) -> int:
        return sum(4 * int(np.prod(array.shape[1:])) for array in self._arrays)

    def take(self, rows: np.ndarray) -> list[np.ndarray]:
        """Give those rows of each array, as a flat list."""
        rows = rows if self._subset is None else self._subset[rows]
        return [
            (array[rows].toarray() if scipy.sparse.issparse(array) else array[rows]).astype(
                dtype, copy=False
            )
            for array, dtype in zip(self._arrays, self._dtypes, strict=True)
        ]

    def nest(self, flat: list[Any]) -> Any:
        """Put what `take` gave back into ``(x, y, sample_weight)``."""
        values = iter(flat)
        leaves = [None if a is None else next(values) for a in keras.tree.flatten(self.parts)]
        return keras.tree.pack_sequence_as(self.parts, leaves)

    def tensors(self, rows: np.ndarray) -> Any:
        """Give those rows as a Keras step takes them."""
        return self.nest([tf.constant(array) for array in self.take(rows)])

    def head(self) -> Any:
        """Give the first two rows as tensors, from which to build things."""
        return self.tensors(np.arange(min(2, len(self))))

    def with_gaps(self) -> np.ndarray:
        """Give, for each array that holds NaN or infinity, the first row that does."""
        floats = (array for array in self._arrays if array.dtype.kind == "f")
        with np.errstate(invalid="ignore"):
            sums = [np.ravel(array.sum(_row_axes(array), dtype=float)) for array in floats]
        gaps = (~np.isfinite(s if self._subset is None else s[self._subset]) for s in sums)
        return np.array([found.argmax() for found in gaps if found.any()], dtype=int)

    def order(self, seed: int | None, epoch: int) -> np.ndarray:
        """Give the rows' order in one epoch; without a seed, as they stand."""
        if seed is None:
            return np.arange(len(self))
        return np.random.default_rng([seed, epoch]).permutation(len(self))


class Batches(keras.utils.PyDataset):
    """The same batches as the fast trainer sees, for `keras.fit` and `keras.predict`."""

    def __init__(self, rows: Rows, size: int, seed: int | None = None, epoch: int = 0) -> None:
        super().__init__()
        self._rows, self._size, self._seed = rows, size, seed
        self.start_epoch(epoch)

    def start_epoch(self, epoch: int) -> None:
        self._order = self._rows.order(self._seed, epoch)

    def __len__(self) -> int:
        return -(-len(self._rows) // self._size)

    def __getitem__(self, index: int) -> Any:
        rows = self._order[index * self._size : (index + 1) * self._size]
        return self._rows.nest(self._rows.take(rows))


def is_batched(x: Any) -> bool:
    is_loader = type(x).__name__ == "DataLoader"
    return is_loader or isinstance(x, tf.data.Dataset | keras.utils.PyDataset | Iterator)


def _as_array(part: Any) -> Any:
    if part is None or scipy.sparse.issparse(part):
        return part if part is None else part.tocsr()
    array = np.asarray(part)
    if array.dtype.kind == "O" and not isinstance(array.flat[0], str | bytes):
        return array.astype(keras.config.floatx())
    return array


def _row_axes(array: Any) -> Any:
    return 1 if scipy.sparse.issparse(array) else tuple(range(1, array.ndim))


def _dtype(array: Any) -> Any:
    if array.dtype.kind in "OUST":
        return object
    return keras.config.floatx() if array.dtype.kind == "f" else array.dtype
