"""Translate between the user's `y` and what the model's loss and outputs hold."""

from __future__ import annotations

from typing import Any, Self

import keras
import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator

from skhpo._keras.compiling import last_activation, stock_loss_name, takes_logits


class Labels(BaseEstimator):
    """Encodes labels as the compiled loss wants them, and decodes the outputs.

    `y` holds one label per row, or is a matrix with a column per class.
    """

    def __init__(self, classes: Any = None) -> None:
        self.classes = classes

    def fit(self, y: np.ndarray) -> Self:
        self.y_shape_, self.y_dtype_ = y.shape[1:], y.dtype
        self.is_matrix_ = y.ndim == 2 and y.shape[1] > 1
        if y.ndim > 2 or (self.is_matrix_ and not _is_between_0_and_1(y)):
            raise ValueError(
                f"Unknown label type: y has shape {y.shape}. A classifier takes one label per row, "
                "or a matrix of zeros and ones with a column per class."
            )
        if not self.is_matrix_ and y.dtype.kind == "f" and (y != np.round(y)).any():
            raise ValueError(
                "Unknown label type: continuous. A classifier needs class labels; to predict "
                "numbers, use task='regression' or KerasRegressor."
            )
        if self.is_matrix_:
            self.classes_ = np.arange(y.shape[1])
        else:
            self.classes_ = np.unique(y if self.classes is None else self.classes)
        self.is_multilabel_ = self.is_matrix_ and not np.allclose(y.sum(axis=1), 1)
        return self

    def adapt(self, model: keras.Model, outputs: Any) -> None:
        """Learn from the built model which encoding it needs."""
        loss, activation = stock_loss_name(model), last_activation(model)
        n_classes, shape = len(self.classes_), _only(outputs).shape
        self.width_ = shape[-1] if len(shape) > 1 else 1
        self.columns_ = np.arange(n_classes)
        if self.is_matrix_ and str(loss).startswith("binary") and activation != "softmax":
            self.is_multilabel_ = self.width_ > 1
        if self.width_ != n_classes and not (self.width_ == 1 and n_classes <= 2):
            # Keras reads the label 7 as the eighth output, whichever other labels occur.
            if self.is_matrix_ or not _are_indices(self.classes_, self.width_):
                raise ValueError(
                    f"The model has {self.width_} outputs, but y has {n_classes} classes. Give "
                    f"the last layer {n_classes} units; a builder that takes `meta` finds the "
                    "number in meta['n_classes_']."
                )
            self.columns_ = self.classes_.astype(int)
        if self.width_ == 1 and "categorical" in str(loss):
            raise ValueError(
                f"{loss} needs one output per class, but the model has a single output. Use "
                "binary_crossentropy."
            )
        keeps_form = loss in (None, "crossentropy")
        is_dense = self.is_matrix_ if keeps_form else not str(loss).startswith("sparse")
        self.wants_matrix_ = self.width_ > 1 and is_dense
        self.gives_logits_ = (takes_logits(model) and activation not in ("sigmoid", "softmax")) or (
            activation in ("linear", "tanh") and (loss is None or "hinge" in loss)
        )

    def transform(self, y: np.ndarray) -> np.ndarray:
        floatx = keras.config.floatx()
        if self.is_matrix_ and self.wants_matrix_:
            return y.astype(floatx)
        columns = self.columns_[self.codes(y)]
        if self.wants_matrix_:
            return (columns[:, None] == np.arange(self.width_)).astype(floatx)
        return columns.astype(floatx)[:, None]

    def codes(self, y: np.ndarray) -> np.ndarray:
        """Give each row's place in `classes_`."""
        if self.is_matrix_:
            return y.argmax(axis=1)
        labels = y.reshape(-1)
        codes = np.searchsorted(self.classes_, labels).clip(max=len(self.classes_) - 1)
        if (unseen := self.classes_[codes] != labels).any():
            raise ValueError(
                f"y holds the label {labels[unseen].tolist()[0]!r}, which the model was not "
                f"trained on. It knows {self.classes_.tolist()}."
            )
        return codes

    def inverse_transform(self, outputs: Any, return_proba: bool = False) -> np.ndarray:
        proba = np.asarray(_only(outputs)).reshape(-1, self.width_)
        if self.gives_logits_:
            proba = expit(proba) if self.width_ == 1 or self.is_multilabel_ else softmax(proba, 1)
        if self.width_ == 1:
            proba = np.column_stack([1 - proba, proba])[:, : len(self.classes_)]
        elif self.width_ != len(self.classes_):
            proba = proba[:, self.columns_] + np.finfo(np.float32).tiny
            proba /= proba.sum(axis=1, keepdims=True)
        if return_proba:
            return proba
        if self.is_multilabel_:
            return (proba > 0.5).astype(int)
        if self.is_matrix_:
            return (proba.argmax(axis=1)[:, None] == self.classes_).astype(int)
        return self.classes_[proba.argmax(axis=1)].reshape(-1, *self.y_shape_)

    def get_metadata(self) -> dict[str, Any]:
        sizes = {"n_classes_": len(self.classes_), "n_outputs_": 1, "n_outputs_expected_": 1}
        return {"classes_": self.classes_, **sizes}


class Values(BaseEstimator):
    """Shapes regression targets like the model's output, so that no loss broadcasts them."""

    def fit(self, y: np.ndarray) -> Self:
        self.y_shape_ = self.shape_ = y.shape[1:]
        return self

    def adapt(self, model: keras.Model, outputs: Any) -> None:
        shape = tuple(_only(outputs).shape[1:])
        if None not in shape and np.prod(shape) == np.prod(self.y_shape_):
            self.shape_ = shape
        elif None not in shape and stock_loss_name(model) is not None:
            raise ValueError(self._mismatch(shape))

    def transform(self, y: np.ndarray) -> np.ndarray:
        return y.reshape(len(y), *self.shape_).astype(keras.config.floatx(), copy=False)

    def inverse_transform(self, outputs: Any) -> np.ndarray:
        values = np.asarray(_only(outputs))
        if np.prod(values.shape[1:]) != np.prod(self.y_shape_):
            raise ValueError(self._mismatch(values.shape[1:]))
        return values.reshape(len(values), *self.y_shape_)

    def get_metadata(self) -> dict[str, Any]:
        return {"n_outputs_": int(np.prod(self.y_shape_)), "n_outputs_expected_": 1}

    def _mismatch(self, shape: tuple[int, ...]) -> str:
        return (
            f"The model gives an output of shape {shape} for each row, but a row of y has shape "
            f"{self.y_shape_ or (1,)}. Give the last layer one unit per target."
        )


def single_labels(y: Any) -> np.ndarray | None:
    """Give one label per row, read from a one-hot matrix if need be; `None` if multi-label."""
    y = np.asarray(y)
    if y.ndim == 1 or y.shape[1:] == (1,):
        return y.reshape(-1)
    is_one_hot = y.ndim == 2 and _is_between_0_and_1(y) and np.allclose(y.sum(axis=1), 1)
    return y.argmax(axis=1) if is_one_hot else None


def _only(outputs: Any) -> Any:
    if len(flat := keras.tree.flatten(outputs)) != 1:
        raise ValueError(
            f"The model has {len(flat)} outputs, but y is one array. Concatenate them into one "
            "output, use skhpo.keras, or subclass the wrapper with your own target_encoder."
        )
    return flat[0]


def _is_between_0_and_1(y: np.ndarray) -> bool:
    return y.dtype.kind in "biuf" and bool(y.min() >= 0 and y.max() <= 1)


def _are_indices(classes: np.ndarray, width: int) -> bool:
    return classes.dtype.kind in "iuf" and bool(classes[0] >= 0 and classes[-1] < width)
