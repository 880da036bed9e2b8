"""Translate the user's `X` into what the model's inputs take."""

from __future__ import annotations

from typing import Any, Self

import keras
import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator

from skhpo._keras.backends.base import overrides
from skhpo._keras.backends.keras_internals import all_layers, is_stock, lookup_of, origin_of
from skhpo._keras.building import declared_inputs
from skhpo._keras.rows import as_array, is_text, joined


class Inputs(BaseEstimator):
    """Sends the columns of a dataframe to the inputs of the same names. All else passes."""

    by_name_: Any = None
    """Nested as the model takes them, its inputs or else the names of the columns."""
    keeps_sparse_ = False
    row_shape_: tuple[int, ...] | None = None
    """For one value to a row, whether the first data held it in a column, as a series does."""

    def fit(self, X: Any) -> Self:
        if _is_one_column(X):
            self.row_shape_ = as_array(X[:1]).shape[1:]
        return self

    def adapt(self, model: keras.Model, X: Any) -> None:
        """Learn from the model which form it needs."""
        declared = declared_inputs(model)
        inputs = [tensor for tensor in keras.tree.flatten(declared) if tensor is not None]
        self.keeps_sparse_ = any(t.sparse for t in inputs) or overrides(model, "train_step")
        if hasattr(X, "columns") and inputs:
            self._match(declared, inputs, X)
        elif hasattr(X, "columns"):
            has_features = any(isinstance(p, keras.utils.FeatureSpace) for p in all_layers(model))
            has_text = any(is_text(as_array(X[name][:100])) for name in X.columns)
            if has_features or (has_text and X.shape[1] > 1 and not is_stock(type(model))):
                self.by_name_ = {str(name): name for name in X.columns}
        elif isinstance(X, dict):  # so that a dataframe can stand for it later
            self.by_name_ = {name: name for name in X}
        has_text = any(map(is_text, keras.tree.flatten(self.transform(X))))
        if has_text and not _may_read_text(model, inputs):
            raise ValueError(
                "The model needs numbers, but X holds text. Encode those columns first, in a "
                "Pipeline with OneHotEncoder or TfidfVectorizer, or give each a keras.Input of "
                "its name with dtype='string', and a StringLookup or TextVectorization layer."
            )

    def transform(self, X: Any) -> Any:
        if self.by_name_ is not None and hasattr(X, "columns"):
            return keras.tree.map_structure(lambda wanted: _column(X, wanted), self.by_name_)
        arrays = keras.tree.map_structure(_array, joined(X))
        if self.row_shape_ is not None and _is_one_column(arrays):
            return arrays.reshape(-1, *self.row_shape_)
        return arrays

    def _match(self, declared: Any, inputs: list[Any], X: Any) -> None:
        named = [_name(tensor) for tensor in inputs]
        if isinstance(declared, dict) and all(key in X.columns for key in declared):
            named = sorted(declared)
        if all(name in X.columns for name in named) and all(
            t.shape[1:] in ((), (1,)) for t in inputs
        ):
            wanted = [_Column(name, t.ndim, t.dtype) for name, t in zip(named, inputs, strict=True)]
            self.by_name_ = keras.tree.pack_sequence_as(declared, wanted)
        elif len(inputs) > 1:
            missing = next((name for name in named if name not in X.columns), named[0])
            raise ValueError(
                f"The model has {len(inputs)} inputs, and {missing!r} is not one column of X, "
                f"which has {list(X.columns)}. Name each keras.Input after its column and give "
                "it the shape (1,), or pass a dict of arrays."
            )


class _Column:
    def __init__(self, name: str, ndim: int, dtype: str) -> None:
        self.name, self.ndim, self.dtype = name, ndim, dtype


def _is_one_column(X: Any) -> bool:
    is_dense = isinstance(X, np.ndarray) or hasattr(X, "iloc")
    return is_dense and X.ndim > 0 and X.shape[1:] in ((), (1,))


def _name(tensor: Any) -> str:
    origin = origin_of(tensor)
    return str(origin[0].name if origin else tensor.name)


def _column(X: Any, wanted: Any) -> np.ndarray:
    name = wanted.name if isinstance(wanted, _Column) else wanted
    if name not in X.columns:
        raise ValueError(f"X has no column {name!r}, which the model takes. Add it.")
    values = _array(X[name], f"The column {name!r}").reshape(len(X), 1)
    if not isinstance(wanted, _Column):
        return values
    if is_text(values) != (wanted.dtype == "string"):
        raise ValueError(
            f"The column {name!r} holds {'text' if is_text(values) else 'numbers'}, but its "
            f"keras.Input has dtype={wanted.dtype!r}. Change one to suit the other."
        )
    return values if wanted.ndim > 1 else values[:, 0]


def _array(part: Any, what: str = "X") -> Any:
    array = as_array(part)
    if is_text(array) and array.dtype.kind == "O":
        others = [value for value in array.flat if not isinstance(value, str | bytes)]
        if others and all(value is None or str(value) in ("nan", "<NA>") for value in others):
            raise ValueError(f"{what} has missing values among its text. Fill them, as with ''.")
    elif not scipy.sparse.issparse(array) and getattr(array, "ndim", 1) == 0:
        raise ValueError(f"Expected an array with one row for each sample, got {part!r}.")
    return array


def _may_read_text(model: keras.Model, inputs: list[Any]) -> bool:
    readers = keras.layers.Hashing, keras.layers.Lambda, keras.utils.FeatureSpace
    return any(tensor.dtype == "string" for tensor in inputs) or any(
        lookup_of(layer) or isinstance(layer, readers) or not is_stock(type(layer))
        for layer in all_layers(model)
    )
