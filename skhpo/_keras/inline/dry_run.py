"""Find data that no trial could train on, by computing the loss of a few telling rows."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf

from skhpo._keras import graphs
from skhpo._keras.compiling import stock_loss_name
from skhpo._keras.inline.data import Data
from skhpo._keras.inline.scoring import OWN_LOGIC
from skhpo._keras.rows import Rows


def check_data(model: keras.Model, data: Data) -> None:
    # The user's own loss may need a whole batch, or may handle text and missing values.
    if stock_loss_name(model) is None or graphs.overrides(model, "train_step", *OWN_LOGIC):
        return
    for name, rows in {"data": data.given, "validation_data": data.validation}.items():
        if isinstance(rows, Rows) and len(rows.parts) > 1:
            _check_rows(model, rows, name)


def _check_rows(model: keras.Model, rows: Rows, name: str) -> None:
    gaps = rows.with_gaps()
    targets = [y for y in keras.tree.flatten(rows.parts[1]) if isinstance(y, np.ndarray)]
    if any(y.dtype.kind in "OUST" for y in targets):
        raise ValueError(
            f"The targets in the {name} are text, but Keras trains on numbers. Encode them with "
            "sklearn.preprocessing.LabelEncoder, or use AutoKerasSearchCV, which does it for you."
        )
    # A label that the model has no output for is the least or the greatest.
    ends = [np.unravel_index(i, y.shape)[0] for y in targets for i in (y.argmin(), y.argmax())]
    x, y, *_ = rows.tensors(np.array([0, *ends, *gaps]))
    try:
        outputs = model(x)
    except Exception:  # it may need a fixed batch size; if not, the trials will say what is wrong
        return
    try:
        loss = model.compute_loss(x, y, outputs, training=False)
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        raise ValueError(
            f"The targets in the {name} do not suit the model's outputs and loss. Check the size "
            "of the last layer. Labels counted from 0 take 'sparse_categorical_crossentropy', and "
            f"one-hot rows take 'categorical_crossentropy'. The loss said: {error}"
        ) from error
    if len(gaps) and not np.isfinite(loss):
        raise ValueError(
            f"The {name} has NaN or infinity, first in row {gaps.min()}, and so does the loss. "
            "Fill or drop the missing values."
        )
