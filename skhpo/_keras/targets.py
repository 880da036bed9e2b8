"""Translate between the user's `y` and what the model's losses and outputs hold.

Targets that Keras can train on reach it exactly as they were given. Only others are encoded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import keras
import numpy as np
import scipy.sparse
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator
from sklearn.utils.class_weight import compute_sample_weight

from skhpo._keras.backends.base import Outputs, overrides
from skhpo._keras.compiling import as_loss, for_output, is_class_loss, stock_loss_name, takes_logits

Sample = Callable[[], tuple[Any, Outputs]]
"""Gives the encoded targets of some rows, and the model's outputs for them."""


class Values(BaseEstimator):
    """Targets that are not classes, or that the user has encoded."""

    def fit(self, y: Any) -> Self:
        self.y_shape_ = None if y is None else y.shape[1:]
        self.shape_: tuple[int, ...] | None = None
        return self

    def adapt(self, model: keras.Model, loss: Any, output: Any) -> None:
        """Learn from an output and its loss which form is needed."""
        if self.y_shape_ is None or output is None or stock_loss_name(loss) is None:
            return
        ours, shape = self.y_shape_, tuple(_only(output).shape[1:])
        if (
            None in shape
            or is_class_loss(loss)
            or ours in (shape, (*shape, 1))
            or (*ours, 1) == shape
        ):
            return
        if np.prod(shape) == np.prod(ours):
            self.shape_ = shape
        elif stock_loss_name(loss) not in ("ctc", "circle"):
            raise ValueError(
                f"The model gives an output of shape {shape} for each row, but a row of y has "
                f"shape {ours or (1,)}. Give the last layer one unit per target."
            )

    def calibrate(self, sample: Sample) -> None:
        """Learn from real outputs what they mean."""

    def transform(self, y: Any) -> Any:
        return y if self.shape_ is None else np.reshape(y, (len(y), *self.shape_))

    def inverse_transform(self, outputs: Any, return_proba: bool = False) -> Any:
        if self.y_shape_ is None or len(flat := keras.tree.flatten(outputs)) > 1:
            return outputs
        fits = np.prod(flat[0].shape[1:]) == np.prod(self.y_shape_)
        return np.reshape(flat[0], (-1, *self.y_shape_)) if fits else flat[0]

    def get_metadata(self) -> dict[str, Any]:
        return {"n_outputs_": int(np.prod(self.y_shape_ or 1)), "n_outputs_expected_": 1}


class Labels(BaseEstimator):
    """Encodes classes as the loss wants them, and decodes the outputs.

    `y` holds a label, or a column for each class, for each row or for each step of a sequence.
    """

    def __init__(self, classes: Any = None) -> None:
        self.classes = classes

    def fit(self, y: np.ndarray) -> Self:
        self.y_shape_ = y.shape[1:]
        self.is_matrix_ = y.ndim > 1 and y.shape[-1] > 1 and _is_between_0_and_1(y)
        if not self.is_matrix_ and y.dtype.kind == "f" and (y != np.round(y)).any():
            raise ValueError(
                "Unknown label type: continuous. A classifier needs class labels; to predict "
                "numbers, use task='regression' or KerasRegressor."
            )
        given = y if self.classes is None else self.classes
        self.classes_ = np.arange(y.shape[-1]) if self.is_matrix_ else np.unique(given)
        self.is_multilabel_ = self.is_matrix_ and not np.allclose(y.sum(axis=-1), 1)
        return self

    def adapt(self, model: keras.Model, loss: Any, output: Any) -> None:
        if output is None:
            raise ValueError("A classifier needs a model that can be called. Give it a `call`.")
        self.loss_, name, shape = loss, stock_loss_name(loss), tuple(_only(output).shape[1:])
        self.width_ = shape[-1] if shape else 1
        if self.is_matrix_ and len(self.y_shape_) < len(shape):  # a binary label for each step
            self.is_matrix_, self.is_multilabel_, self.classes_ = False, False, np.arange(2)
        if not self.is_matrix_ and len(shape) < 2 and np.prod(self.y_shape_) > 1:
            raise ValueError(
                f"Unknown label type: a row of y has shape {self.y_shape_}. A classifier takes one "
                "label per row, or a matrix of zeros and ones with a column per class."
            )
        self.columns_ = self._columns(max(self.width_, 2))
        if self.width_ == 1 and "categorical" in str(name):
            raise ValueError(
                f"{name} needs one output per class, but the model has a single output. Use "
                "binary_crossentropy."
            )
        is_dense = self.is_matrix_ if name in (None, "crossentropy") else "sparse" not in str(name)
        self.wants_matrix_ = self.width_ > 1 and is_dense
        is_signed = self.classes_.tolist() == [-1, 1] and "crossentropy" not in str(name)
        are_columns = self.classes_.tolist() == self.columns_.tolist()
        self.encodes_ = self.wants_matrix_ != self.is_matrix_ or not (
            self.is_matrix_ or are_columns or (is_signed and self.width_ == 1)
        )
        self.gives_logits_ = False

    def calibrate(self, sample: Sample) -> None:
        name = str(stock_loss_name(self.loss_))
        may_be_multilabel = self.is_matrix_ and self.width_ > 1 and name.startswith("binary")
        if "crossentropy" in name and not (takes_logits(self.loss_) or may_be_multilabel):
            return
        y, outputs = sample()
        self.gives_logits_ = are_logits(self.loss_, y, outputs)
        if may_be_multilabel:
            sums = _only(outputs.values).sum(axis=-1)
            self.is_multilabel_ = self.gives_logits_ or not np.allclose(sums, 1, atol=1e-3)

    def transform(self, y: np.ndarray) -> np.ndarray:
        codes = self.codes(y)
        if not self.encodes_:
            return y
        columns = self.columns_[codes]
        if not self.wants_matrix_:
            return columns
        columns = columns[..., 0] if columns.ndim > 1 and columns.shape[-1] == 1 else columns
        return (columns[..., None] == np.arange(self.width_)).astype(keras.config.floatx())

    def codes(self, y: np.ndarray) -> np.ndarray:
        """Give each label's place in `classes_`."""
        if self.is_matrix_:
            return y.argmax(axis=-1)
        codes = np.searchsorted(self.classes_, y).clip(max=len(self.classes_) - 1)
        if (unseen := self.classes_[codes] != y).any():
            raise ValueError(
                f"y holds the label {y[unseen].tolist()[0]!r}, which the model was not trained "
                f"on. It knows {self.classes_.tolist()}."
            )
        return codes

    def inverse_transform(self, outputs: Any, return_proba: bool = False) -> np.ndarray:
        proba = np.asarray(_only(outputs))
        proba = proba[:, None] if proba.ndim == 1 else proba
        if self.gives_logits_:
            proba = expit(proba) if self.width_ == 1 or self.is_multilabel_ else softmax(proba, -1)
        if self.width_ == 1:
            proba = np.concatenate([1 - proba, proba], axis=-1)
        if proba.shape[-1] != len(self.classes_):
            proba = proba[..., self.columns_] + np.finfo(np.float32).tiny
            proba /= proba.sum(axis=-1, keepdims=True)
        if return_proba:
            return proba.clip(0, 1)
        if self.is_multilabel_:
            return (proba > 0.5).astype(int)
        if self.is_matrix_:
            return (proba.argmax(axis=-1)[..., None] == self.classes_).astype(int)
        labels = self.classes_[proba.argmax(axis=-1)]
        return labels[..., None] if labels.ndim == len(self.y_shape_) else labels

    def get_metadata(self) -> dict[str, Any]:
        sizes = {"n_classes_": len(self.classes_), "n_outputs_": 1, "n_outputs_expected_": 1}
        return {"classes_": self.classes_, **sizes}

    def _columns(self, n_columns: int) -> np.ndarray:
        """Keras reads the label 7 as the eighth output, whichever other labels occur."""
        classes = self.classes_
        are_indices = classes.dtype.kind in "biuf" and classes[0] >= 0 and classes[-1] < n_columns
        if len(classes) < n_columns and are_indices and not self.is_matrix_:
            return classes.astype(int)
        if len(classes) != n_columns and not (self.width_ == len(classes) == 1):
            raise ValueError(
                f"The model has {self.width_} outputs, but y has {len(classes)} classes. Give the "
                f"last layer {len(classes)} units; a builder that takes `meta` finds the number in "
                "meta['n_classes_']."
            )
        return np.arange(len(classes))


class Several(BaseEstimator):
    """A dict or a list of targets, or a dataframe's columns, each for the output that it names."""

    def __init__(self, classes: dict[Any, np.ndarray] | None = None) -> None:
        self.classes = classes

    def fit(self, y: Any) -> Self:
        self._y, self.form_ = by_key(y), type(y)
        self.n_outputs_ = len(self._y)
        return self

    def adapt(self, model: keras.Model, loss: Any, output: Any) -> None:
        self.encoders_: dict[Any, Labels | Values] = {}
        self.places_: dict[Any, int] = {}
        numbers = keras.tree.pack_sequence_as(output, range(len(keras.tree.flatten(output))))
        for key, given in self.__dict__.pop("_y").items():
            own, y = for_output(model, loss, key), np.asarray(given)
            place = for_output(model, numbers, key) if keras.tree.is_nested(output) else None
            if not isinstance(place, int):  # only the user's own code knows what it is for
                continue
            kind = Labels((self.classes or {}).get(key)) if holds_classes(own, y) else Values()
            self.encoders_[key], self.places_[key] = kind.fit(y), place
            kind.adapt(model, own, keras.tree.flatten(output)[place])
        # Keras finds the weights for a list of outputs by place, even where `y` has names.
        is_listed = isinstance(output, list | tuple) and len(output) == self.n_outputs_
        is_stock = not overrides(model, "train_step", "test_step", "compute_loss")
        in_order = sorted(self.places_, key=self.places_.__getitem__)
        self.order_ = in_order if is_listed and is_stock and len(in_order) == len(output) else None

    def arranged(self, parts: Any) -> Any:
        """Give a dict with an entry for each output in the form that Keras can match to them."""
        if isinstance(parts, dict) and self.order_ and parts.keys() == set(self.order_):
            return [parts[key] for key in self.order_]
        return parts

    def calibrate(self, sample: Sample) -> None:
        y, outputs = sample()
        y = dict(zip(self.order_, y, strict=True)) if self.order_ else y
        for key, encoder in self.encoders_.items():
            own = outputs.only(self.places_[key])
            encoder.calibrate(lambda key=key, own=own: (y[key], own))  # type: ignore[misc]

    def transform(self, y: Any) -> Any:
        encoded = {
            key: encode(self.encoders_[key], part) if key in self.encoders_ else part
            for key, part in by_key(y).items()
        }
        return list(encoded.values()) if isinstance(y, list | tuple) else self.arranged(encoded)

    def inverse_transform(self, outputs: Any, return_proba: bool = False) -> Any:
        if len(self.encoders_) < self.n_outputs_:
            return outputs
        flat = keras.tree.flatten(outputs)
        found = {
            k: e.inverse_transform(flat[self.places_[k]], return_proba)
            for k, e in self.encoders_.items()
        }
        if issubclass(self.form_, list | tuple):
            return list(found.values())
        return found if return_proba or issubclass(self.form_, dict) else self.form_(found)

    def get_metadata(self) -> dict[str, Any]:
        return dict.fromkeys(("n_outputs_", "n_outputs_expected_"), self.n_outputs_)


def encode(encoder: Any, y: Any) -> Any:
    """Encode one target. A series that needs no encoding stays one, as Keras reads those apart."""
    if isinstance(encoder, Several):
        return encoder.transform(y)
    array = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
    encoded = encoder.transform(array)
    return y if encoded is array and hasattr(y, "iloc") else encoded


def by_key(y: Any) -> dict[Any, Any]:
    return dict(enumerate(y) if isinstance(y, list | tuple) else y.items())


def are_several(model: keras.Model, y: Any) -> bool:
    """Say whether `y` is a dataframe with a column for each of the model's outputs."""
    names = getattr(model, "output_names", None) or ()
    return len(names) > 1 and set(getattr(y, "columns", ())) == set(names)


def holds_classes(loss: Any, y: np.ndarray) -> bool:
    is_whole = y.dtype.kind != "f" or bool((y % 1 == 0).all())
    return y.dtype.kind in "OUST" or (is_class_loss(loss) and is_whole)


def single_labels(y: Any) -> np.ndarray | None:
    """Give one label per row, read from a one-hot matrix if need be; `None` if multi-label."""
    y = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
    if y.ndim == 1 or y.shape[1:] == (1,):
        return y.reshape(-1)
    is_one_hot = y.ndim == 2 and _is_between_0_and_1(y) and np.allclose(y.sum(axis=1), 1)
    return y.argmax(axis=1) if is_one_hot else None


def class_labels(model: keras.Model, y: Any, is_classifier: bool) -> np.ndarray | None:
    """Give the classes by which to stratify: a classifier's, or its first output's with some."""
    if isinstance(y, dict | list | tuple) or are_several(model, y):
        parts = ((for_output(model, model.loss, k), np.asarray(v)) for k, v in by_key(y).items())
        return next((single_labels(v) for loss, v in parts if holds_classes(loss, v)), None)
    return single_labels(y) if is_classifier and y is not None else None


def class_weights(labels: np.ndarray | None, class_weight: Any, known: Any) -> np.ndarray:
    """Give the weight of each row's class. `known` lists every class, if a fold may lack some."""
    if labels is None:
        raise ValueError(
            "class_weight is for classifiers with one class per row. Use sample_weight instead."
        )
    if not isinstance(class_weight, dict):
        return compute_sample_weight(class_weight, labels)
    present, codes = np.unique(labels, return_inverse=True)
    known = (present if known is None else known).tolist()
    if unknown := [label for label in class_weight if label not in known]:
        raise ValueError(
            f"class_weight names {unknown[0]!r}, which is not among the classes {known}."
        )
    return np.array([class_weight.get(label, 1) for label in present.tolist()], float)[codes]


def are_logits(loss: Any, y: np.ndarray, outputs: Outputs) -> bool:
    """Tell scores that turn at 0 from probabilities, by real outputs and by what the loss wants."""
    values, name = np.asarray(_only(outputs.values), dtype="float32"), str(stock_loss_name(loss))
    if "logits" in outputs.attachments[0]:  # a sigmoid or a softmax has made them
        return False
    if takes_logits(loss) or "crossentropy" in name:
        return takes_logits(loss)
    if _is_between_0_and_1(values) or (measure := as_loss(loss)) is None:
        return False
    is_sparse = np.size(y) < values.size
    hot = (
        np.reshape(y, (*values.shape[:-1], 1)) == np.arange(values.shape[-1])
        if is_sparse
        else y > 0.5
    )
    ideal = np.reshape(hot, values.shape).astype("float32")
    at_zero, below_zero = (
        np.mean(keras.ops.convert_to_numpy(measure(y, v))) for v in (ideal, 2 * ideal - 1)
    )
    return bool(below_zero < at_zero) or "hinge" in name


def _only(outputs: Any) -> Any:
    if len(flat := keras.tree.flatten(outputs)) != 1:
        raise ValueError(
            f"The model has {len(flat)} outputs, but y is one array. Pass a dict or a list with a "
            "target for each output, or a dataframe whose columns have the outputs' names."
        )
    return flat[0]


def _is_between_0_and_1(y: np.ndarray) -> bool:
    return y.dtype.kind in "biuf" and bool(y.min() >= 0 and y.max() <= 1)
