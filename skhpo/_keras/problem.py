"""The data of a Keras search, in every form that Keras takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from skhpo._keras.backends import runtime
from skhpo._keras.inline.deferred import Deferred
from skhpo._keras.inline.fit_spaces import FitSpaces
from skhpo._keras.rows import Bundle, is_batched, sorted_out, unbundled, validation_parts
from skhpo._keras.seeding import seeded
from skhpo._sklearn.internals import count_rows
from skhpo._sklearn.problem import Problem, Split
from skhpo.strategies.lattice import Params

CANDIDATE = "_candidate"
"""The attribute in which a configured estimator keeps its parameters and its seed."""


@dataclass
class KerasProblem(Problem):
    validation: Any = None
    """The data to score on, where it is given apart. Its rows are numbered after those of `X`."""
    fit_spaces: FitSpaces = field(default_factory=lambda: FitSpaces({}))

    def take(self, estimator: Any, rows: np.ndarray, train: np.ndarray | None = None) -> Any:
        if self._is_given(rows):
            given = resolved(self.fit_spaces, self.validation, estimator)
            return (given, None) if is_batched(given) else validation_parts(given)[:2]
        if comes_in_batches(self.X):
            return resolved(self.fit_spaces, self.X, estimator), None
        return super().take(estimator, rows, train)

    def take_params(self, params: Params, rows: np.ndarray) -> Params:
        if self._is_given(rows):
            weights = (
                None if comes_in_batches(self.validation) else validation_parts(self.validation)[2]
            )
            return {} if weights is None else {"sample_weight": weights}
        return params if comes_in_batches(self.X) else super().take_params(params, rows)

    def _is_given(self, rows: np.ndarray) -> bool:
        return self.validation is not None and bool(rows[0] >= count_rows(self.X))


def resolved(fit_spaces: FitSpaces, data: Any, estimator: Any) -> Any:
    """Give data as it is for a configured estimator, whose parameters may shape a data set."""
    if not isinstance(data := unbundled(data), Deferred):
        return data
    params, seed = vars(estimator)[CANDIDATE]
    with seeded(seed):
        return fit_spaces.resolve(data, params)


def comes_in_batches(data: Any) -> bool:
    return isinstance(data := unbundled(data), Deferred) or is_batched(data)


def readable(X: Any, y: Any) -> tuple[Any, Any]:
    """Give the data in a form whose rows scikit-learn can count and pick."""
    if comes_in_batches(X):
        if y is not None:
            raise ValueError("A data set in batches brings its own targets and weights. Drop y.")
        return Bundle(unbundled(X), is_divisible=False), None

    def read(given: Any, sorted_part: Any) -> Any:
        is_sparse_tensor = type(given).__name__ in ("RaggedTensor", "SparseTensor")
        if is_sparse_tensor or (keras.tree.is_nested(sorted_part) and _holds_arrays(sorted_part)):
            return Bundle(sorted_part, is_divisible=True)
        return keras.ops.convert_to_numpy(given) if keras.ops.is_tensor(given) else given

    try:
        x_parts, y_parts = sorted_out(X, y)
    except ValueError:  # rows of unequal length, for a step of a pipeline to read
        return X, y
    return read(X, x_parts), read(y, y_parts)


def given_split(X: Any, validation: Any) -> Split:
    """Number the rows of `X` and then those of the validation data, or raise if it is none."""
    n_rows, n_given = count_rows(X), 1
    if not comes_in_batches(validation):
        n_given = count_rows(readable(*validation_parts(validation)[:2])[0])
    return np.arange(n_rows), np.arange(n_rows, n_rows + n_given)


def check_batches(name: str, data: Any, steps: tuple[str, Any], is_parallel: bool) -> None:
    """Refuse a data set that no trial could read. `steps` is the argument that limits it."""
    if not is_batched(data):
        return
    if iter(data) is data:
        raise TypeError(
            f"{name} is a {type(data).__name__}, but each trial must read the data from its "
            "start. Use arrays, a keras.utils.PyDataset or tf.data.Dataset.from_generator."
        )
    if runtime.is_endless(data) and steps[1] is None:
        raise ValueError(f"The data set repeats for ever. Pass {steps[0]}.")
    if runtime.is_dataset(data):
        if is_parallel:
            raise ValueError(
                "A tf.data.Dataset cannot be sent to other processes. Leave n_jobs unset, or use "
                "arrays or a keras.utils.PyDataset."
            )
        shapes = [
            spec.shape
            for spec in keras.tree.flatten(data.element_spec)
            if spec.shape.rank is not None
        ]
        if (
            any(not shape.rank for shape in shapes)
            or len({shape[0] for shape in shapes} - {None}) > 1
        ):
            raise ValueError(f"{name} yields single rows, but Keras takes batches. Add .batch(32).")


def _holds_arrays(parts: Any) -> bool:
    return all(part is None or hasattr(part, "shape") for part in keras.tree.flatten(parts))
