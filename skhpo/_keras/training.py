"""One fit: which rows it trains on and watches, for how long, and on which back end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

import keras
import numpy as np

from skhpo._keras import callbacks as hooks
from skhpo._keras.backends import selection
from skhpo._keras.backends.base import FitOptions, overrides
from skhpo._keras.compiling import compiled_loss, stock_loss_name
from skhpo._keras.rows import Data, Rows, is_text
from skhpo._sklearn.holdout import WATCHED_SHARE, RowLayout
from skhpo.strategies.pacing import Pruner


@dataclass
class FitContext:
    """What a search tells a wrapper about its next fit. Outside a search, all is at its default."""

    is_fold: bool = False
    classes: Any = None
    """Every label, as a training fold may lack some; for several outputs, by their keys."""
    layout: Callable[[], RowLayout] = field(default=RowLayout)
    watched: Callable[[], Any] | None = None
    """Gives the validation data, where the search has set it aside."""
    refit_epochs: int | None = None
    """For a refit, how long the winner's folds trained."""
    log: Callable[[keras.Model], tuple[str, int] | None] = field(default=lambda model: None)
    """Names the log that follows the search's score, and its sign."""
    pruner: Pruner | None = None
    keeps: Sequence[int] = ()
    """Fewer epochs, for which the model is to be scored too."""
    place: Callable[[keras.callbacks.Callback], None] = field(default=lambda callback: None)
    """Points a callback at this fit's files."""
    options: dict[str, Any] = field(default_factory=dict)
    """More fields of `FitOptions`."""


class Trained(NamedTuple):
    history: dict[str, list[Any]]
    n_epochs: int
    """The epochs behind the weights that the model ended with."""
    recorder: hooks.Recorder
    is_traceable: bool


def watched_share(arguments: dict[str, Any]) -> tuple[float, bool]:
    """Give the share of its rows that a fit holds out, and whether `validation_split` set it."""
    if arguments.get("validation_data") is not None:
        return 0, False
    if share := arguments.get("validation_split"):
        return share, True
    callbacks = arguments["callbacks"]
    stops_itself = arguments["epochs"] == "auto" and not hooks.stopper(callbacks)
    return WATCHED_SHARE * (stops_itself or any(map(hooks.watches_validation, callbacks))), False


def hold_out(
    n_rows: int, arguments: dict[str, Any], layout: RowLayout, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows to train on and those to watch. `validation_split` takes the last, as Keras."""
    share, is_explicit = watched_share(arguments)
    is_ordered = is_explicit or arguments.get("shuffle") is False
    return (replace(layout, order="time") if is_ordered else layout).hold_out(n_rows, share, seed)


def for_refit(model: keras.Model, arguments: dict[str, Any], n_epochs: int) -> dict[str, Any]:
    """Turn a fit that holds rows out into one on all rows, as long as the winner's folds were."""
    if arguments["epochs"] != "auto" and not watched_share(arguments)[0]:
        return arguments
    is_stopped = arguments["epochs"] == "auto" or hooks.stopper(arguments["callbacks"])
    return arguments | {
        "epochs": n_epochs if is_stopped else arguments["epochs"],
        "callbacks": hooks.for_refit(model, arguments["callbacks"]),
        "validation_split": 0,
        "validation_data": None,
    }


def train(
    model: keras.Model, data: Data, arguments: dict[str, Any], context: FitContext
) -> Trained:
    """Train for ``epochs`` more epochs. A loss or weights that are not finite raise."""
    given = {name: value for name, value in arguments.items() if value is not None}
    callbacks, log = given.pop("callbacks"), context.log(model)
    for callback in callbacks:
        context.place(callback)
    if given["epochs"] == "auto":
        given["epochs"] = hooks.MAX_EPOCHS
        callbacks = [*callbacks, *hooks.early_stopping(model, callbacks, log)]
    for name in given.keys() & {"batch_size", "validation_batch_size"}:
        given[name] = batch_size(given[name], data)
    first = given.get("initial_epoch", 0)
    given["epochs"] = first + _count("epochs", given["epochs"], least=0)
    recorder = hooks.Recorder(log, context.pruner, context.keeps)
    options = FitOptions(
        callbacks=[hooks.LossWatch(), *callbacks, recorder], **given | context.options
    )
    backend, is_traceable = selection.for_fit(model, data, options)
    backend.fit(model, data, options)
    # The last step can ruin the weights after the last loss was measured.
    if not all(np.isfinite(weight.numpy()).all() for weight in model.trainable_weights):
        raise FloatingPointError("The weights became NaN or infinite. Lower the learning rate.")
    history = getattr(getattr(model, "history", None), "history", {})
    n_epochs = hooks.chosen_epochs(callbacks, recorder.n_epochs, first)
    return Trained(history, n_epochs, recorder, is_traceable)


def batch_size(size: Any, data: Data) -> int | None:
    if size is None or not isinstance(data, Rows):
        return None
    return len(data) if size == -1 else _count("batch_size", size, least=1)


def check_rows(model: keras.Model, rows: Rows, name: str, only_gaps: bool) -> None:
    """Find data that could not be trained on, by computing the loss of a few telling rows."""
    # The user's own loss may need a whole batch, or may handle text and missing values.
    has_own_logic = overrides(model, "train_step", "test_step", "compute_loss")
    if len(rows.parts) < 2 or has_own_logic or stock_loss_name(model.loss) is None:
        return
    if not len(gaps := rows.with_gaps()) and only_gaps:
        return
    targets = [y for y in keras.tree.flatten(rows.parts[1]) if isinstance(y, np.ndarray)]
    if any(map(is_text, targets)):
        raise ValueError(f"The targets in the {name} are text, which only a classifier takes.")
    # A label that the model has no output for is the least or the greatest.
    ends = [np.unravel_index(i, y.shape)[0] for y in targets for i in (y.argmin(), y.argmax())]
    x, y, *_ = rows.only(np.array([0, *ends, *gaps])).tensors()
    with keras.StatelessScope():
        try:
            outputs = model(x)
        except Exception:  # it may need a fixed batch size; if not, the fits will say what is wrong
            return
        try:
            loss = keras.ops.convert_to_numpy(compiled_loss(model)(y, outputs))
        except Exception as error:
            raise ValueError(
                f"The targets in the {name} do not suit the model's outputs and loss. Check the "
                "size of the last layer. Labels counted from 0 take "
                "'sparse_categorical_crossentropy', and one-hot rows take "
                f"'categorical_crossentropy'. The loss said: {error}"
            ) from error
    if len(gaps) and not np.isfinite(loss).all():
        raise ValueError(
            f"The {name} has NaN or infinity, first in row {gaps.min()}, and so does the loss. "
            "Fill or drop the missing values."
        )


def _count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)
