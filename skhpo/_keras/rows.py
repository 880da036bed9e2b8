"""Data as Keras takes it: arrays in memory, or a data set that comes in batches."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any, Self

import keras
import numpy as np
import scipy.sparse

from skhpo._keras.backends import runtime

Data = Any
"""`Rows`, a `tf.data.Dataset`, a `keras.utils.PyDataset` or a PyTorch `DataLoader`."""

_MOST_BYTES_TO_DENSIFY = 2**28
_BYTES_PER_CHUNK = 2**24


class Rows:
    """Nested arrays of equal length: ``x``, and perhaps ``y`` and sample weights.

    Rows are gathered, cast and densified only as they are taken, so nothing is held twice.
    """

    def __init__(self, x: Any, y: Any = None, weights: Any = None, keeps_sparse: bool = False):
        parts = [keras.tree.map_structure(as_array, joined(part)) for part in (x, y, weights)]
        if keras.tree.is_nested(parts[1]) and isinstance(parts[2], np.ndarray):
            parts[2] = keras.tree.map_structure(lambda _: parts[2], parts[1])
        while parts[-1] is None:
            parts.pop()
        self.parts, self._keeps_sparse = tuple(parts), keeps_sparse
        self.arrays = [array for array in keras.tree.flatten(self.parts) if array is not None]
        self.dtypes = list(map(_dtype, self.arrays))
        self._subset: np.ndarray | None = None
        if len(lengths := {array.shape[0] for array in self.arrays}) > 1:
            raise ValueError(
                f"The inputs, targets and weights have different lengths: {sorted(lengths)}. "
                "Give each one entry per row."
            )

    def __len__(self) -> int:
        return self.arrays[0].shape[0] if self._subset is None else len(self._subset)

    @property
    def is_plain(self) -> bool:
        """Whether every batch is a dense array."""
        return all(isinstance(a, np.ndarray) or self._densifies(a) for a in self.arrays)

    @property
    def bytes_per_row(self) -> int:
        return sum(4 * math.prod(n or 1 for n in array.shape[1:]) for array in self.arrays)

    def only(self, rows: np.ndarray) -> Self:
        twin = copy.copy(self)
        twin._subset = rows if self._subset is None else self._subset[rows]
        return twin

    def weighted(self, weights: Any) -> Rows:
        x, y, *_ = *self.parts, None
        return Rows(x, y, weights, self._keeps_sparse)

    def without_targets(self) -> Rows:
        inputs = Rows(self.parts[0], keeps_sparse=self._keeps_sparse)
        return inputs if self._subset is None else inputs.only(self._subset)

    def targets(self) -> tuple[Any, Any]:
        """Give `y` and the weights."""
        rest = (
            Rows(*self.parts[1:])
            if self._subset is None
            else Rows(*self.parts[1:]).only(self._subset)
        )
        y, weights = (*rest.as_arrays(), None)[:2]
        return y, weights

    def head(self, n_rows: int) -> Self:
        return self.only(np.arange(min(n_rows, len(self))))

    def batches(self, size: int) -> Iterator[Self]:
        return (
            self.only(np.arange(i, min(i + size, len(self)))) for i in range(0, len(self), size)
        )

    def take(self, rows: np.ndarray | None = None, densify: bool = True) -> list[Any]:
        """Give those rows of each array, or all of them, as a flat list."""
        if self._subset is not None:
            rows = self._subset if rows is None else self._subset[rows]
        taken = []
        for array, dtype in zip(self.arrays, self.dtypes, strict=True):
            part = array if rows is None else take(array, rows)
            part = part.toarray() if densify and self._densifies(part) else part
            taken.append(part.astype(dtype, copy=False) if hasattr(part, "astype") else part)
        return taken

    def nest(self, flat: Sequence[Any]) -> Any:
        """Put what `take` gave together as Keras does for a step."""
        return keras.utils.pack_x_y_sample_weight(*keras.tree.lists_to_tuples(self._packed(flat)))

    def as_arrays(self) -> tuple[Any, ...]:
        return self._packed(self.take())

    def whole(self) -> tuple[Any, ...]:
        """Give the parts as `keras.fit` takes them."""
        is_small = self.bytes_per_row * len(self) <= _MOST_BYTES_TO_DENSIFY
        flat = self.take(densify=is_small)
        return self._packed([runtime.text_tensor(a) if is_text(a) else a for a in flat])

    def tensors(self) -> tuple[Any, ...]:
        """Give the parts as a layer or a loss takes them."""
        return keras.tree.lists_to_tuples(self._packed(list(map(_tensor, self.take()))))

    def inputs(self) -> Any:
        return self.without_targets().tensors()[0]

    def with_gaps(self) -> np.ndarray:
        """Give, for each array that holds NaN or infinity, the first row that does."""
        floats = (a for a in self.arrays if getattr(a.dtype, "kind", None) == "f")
        with np.errstate(invalid="ignore"):
            sums = [np.ravel(array.sum(_row_axes(array), dtype=float)) for array in floats]
        gaps = (~np.isfinite(s if self._subset is None else s[self._subset]) for s in sums)
        return np.array([found.argmax() for found in gaps if found.any()], dtype=int)

    def _packed(self, flat: Sequence[Any]) -> tuple[Any, ...]:
        values = iter(flat)
        leaves = [None if a is None else next(values) for a in keras.tree.flatten(self.parts)]
        return keras.tree.pack_sequence_as(self.parts, leaves)

    def _densifies(self, array: Any) -> bool:
        return scipy.sparse.issparse(array) and not self._keeps_sparse


class Bundle:
    """Several arrays, or batches, as one thing whose rows scikit-learn can count and pick."""

    def __init__(self, parts: Any, is_divisible: bool) -> None:
        self.parts, self._is_divisible = parts, is_divisible
        self.shape = (len(Rows(parts)) if is_divisible else 1,)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        rows = key[0] if isinstance(key, tuple) else key
        if not self._is_divisible:
            return self.parts
        return keras.tree.map_structure(
            lambda array: take(array, rows), self.parts, none_is_leaf=False
        )


def unbundled(data: Any) -> Any:
    return data.parts if isinstance(data, Bundle) else data


def sorted_out(X: Any, y: Any) -> tuple[Any, Any]:
    """Give `X` and `y` as a list or a dict only where they are several arrays.

    A list of arrays that has an entry for each row of the other is one array.
    """
    X, y = (joined(unbundled(part)) for part in (X, y))
    lengths = [part.shape[0] for part in (X, y) if getattr(part, "shape", None)]

    def read(part: Any) -> Any:
        return (
            np.asarray(part) if isinstance(part, list | tuple) and [len(part)] == lengths else part
        )

    return read(X), read(y)


def validation_parts(given: Any) -> tuple[Any, Any, Any]:
    """Give `x`, `y` and the weights of validation data that does not come in batches."""
    if not isinstance(given, list | tuple) or not 1 <= len(given) <= 3:
        raise ValueError(
            "validation_data must be (x, y), (x, y, sample_weight) or a data set in batches, "
            f"got {type(given).__name__}."
        )
    x, y, weights = [*given, None, None][:3]
    return x, y, weights


def is_batched(x: Any) -> bool:
    is_loader = any(cls.__name__ == "DataLoader" for cls in type(x).__mro__)
    return is_loader or runtime.is_dataset(x) or isinstance(x, keras.utils.PyDataset | Iterator)


def batches(data: Data) -> Iterator[Rows]:
    """Yield each batch of a data set."""
    if isinstance(data, keras.utils.PyDataset):
        data = map(data.__getitem__, range(data.num_batches or 2**62))
    return (Rows(*keras.utils.unpack_x_y_sample_weight(batch)) for batch in data)


def first_rows(data: Data, n_rows: int = 2) -> Rows:
    """Give some rows to build things from: the first few, or a data set's first batch."""
    return data.head(n_rows) if isinstance(data, Rows) else next(batches(data))


def batch_shape(data: Data) -> tuple[int | None, ...] | None:
    """Give the shape of a data set's single input, with `None` for the lengths that may vary."""
    if runtime.is_dataset(data):
        x = keras.utils.unpack_x_y_sample_weight(data.element_spec)[0]
        if not keras.tree.is_nested(x) and x.shape.rank:
            return None, *x.shape[1:]
    x = first_rows(data).parts[0]
    return None if keras.tree.is_nested(x) else (None, *x.shape[1:])


def chunks(data: Data, steps: int | None) -> Iterator[Rows]:
    """Yield the rows of any data in a few large pieces."""
    if isinstance(data, Rows):
        yield data
        return
    limited = itertools.islice(batches(data), steps)
    by_shape = itertools.groupby(limited, lambda rows: [a.shape[1:] for a in rows.arrays])
    for alike in (group for _, group in by_shape):
        for first in alike:
            more = itertools.islice(alike, _BYTES_PER_CHUNK // (first.bytes_per_row * len(first)))
            yield Rows(*concatenate([rows.parts for rows in (first, *more)]))


def concatenate(pieces: Sequence[Any]) -> Any:
    """Join structures of arrays, row after row."""

    def join(*arrays: Any) -> Any:
        return arrays[0] if len(arrays) == 1 or arrays[0] is None else np.concatenate(arrays)

    return keras.tree.map_structure(join, *pieces)


def joined(part: Any) -> Any:
    """A list of numbers or strings is one array, whereas a list of arrays is several."""
    if isinstance(part, dict):
        return {name: joined(value) for name, value in part.items()}
    first = part
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if first is part or not isinstance(first, Number | str | np.generic):
        return part
    return np.asarray(part, dtype=object if isinstance(first, str) else None)


def take(array: Any, rows: np.ndarray) -> Any:
    if hasattr(array, "iloc"):
        return array.iloc[rows]
    if type(array) is np.ndarray and array.flags.c_contiguous:
        return array.take(rows, axis=0)  # twice as fast as indexing, for short rows
    return array[rows] if hasattr(array, "astype") else keras.ops.take(array, rows, axis=0)


def is_text(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind in "OUST"


def as_array(part: Any) -> Any:
    """Read one array as Keras does. Ragged and sparse tensors stay as they are."""
    if part is None or scipy.sparse.issparse(part):
        return part if part is None else part.tocsr()
    if type(part).__name__ in ("RaggedTensor", "SparseTensor"):
        return part
    array = np.asarray(part)
    if array.dtype.kind == "O" and not any(isinstance(v, str | bytes) for v in array.flat):
        import pandas as pd

        array = np.where(pd.isna(array), np.nan, array).astype(keras.config.floatx())
    return array[:, None] if hasattr(part, "iloc") and array.ndim == 1 else array


def _tensor(array: Any) -> Any:
    if is_text(array):
        return runtime.text_tensor(array)
    if scipy.sparse.issparse(array):
        return runtime.sparse_tensor(array.tocoo())
    return keras.ops.convert_to_tensor(array)


def _row_axes(array: Any) -> Any:
    return 1 if scipy.sparse.issparse(array) else tuple(range(1, array.ndim))


def _dtype(array: Any) -> Any:
    if is_text(array):
        return object
    return keras.config.floatx() if getattr(array.dtype, "kind", None) == "f" else array.dtype
