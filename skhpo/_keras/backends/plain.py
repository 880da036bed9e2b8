"""Train through `keras.fit`, on any of Keras's back ends."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import keras

from skhpo._keras.backends.base import FitOptions, Outputs
from skhpo._keras.backends.runtime import garbage, sharing_compiled_code
from skhpo._keras.rows import Data, Rows, concatenate
from skhpo._keras.seeding import seeded_dropout

_BYTES_PER_FIT = 2**23  # what the functions that Keras compiles for a fit leave behind


def fit(model: keras.Model, data: Data, options: FitOptions) -> None:
    garbage.add(_BYTES_PER_FIT, model)
    given = {
        spec.name: value
        for spec in fields(options)
        if (value := getattr(options, spec.name)) is not spec.default and not callable(value)
    }
    check = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: options.check())
    given |= {"callbacks": [check, *options.callbacks], "verbose": options.verbose}
    if isinstance(options.validation_data, Rows):
        given["validation_data"] = options.validation_data.whole()
    arrays = data.whole() if isinstance(data, Rows) else (data,)
    if len(arrays) == 3:
        given["sample_weight"] = arrays[2]
    if not isinstance(data, Rows | keras.utils.PyDataset):
        given["shuffle"] = False  # Keras cannot shuffle it, and would warn
    with expecting_traces(), sharing_compiled_code(), seeded_dropout(model):
        model.fit(*arrays[:2], **given)


def evaluate(
    model: keras.Model, data: Data, batch_size: int | None, steps: int | None
) -> dict[str, Any]:
    x, y, weights = (
        (*data.whole(), None, None)[:3] if isinstance(data, Rows) else (data, None, None)
    )
    with expecting_traces(), sharing_compiled_code():
        return model.evaluate(x, y, batch_size, 0, weights, steps, return_dict=True)


def forward(model: keras.Model, rows: Rows, batch_size: int, needs_logits: bool = True) -> Outputs:
    """`keras.predict` would drop the masks and logits, and compile anew for each model."""
    batches = (Outputs.of(model, part.inputs()) for part in rows.batches(batch_size))
    kept = batches if needs_logits else map(Outputs.without_logits, batches)
    return concatenate([keras.tree.map_structure(keras.ops.convert_to_numpy, b) for b in kept])


def predict(model: keras.Model, rows: Data, batch_size: int | None, **others: Any) -> Any:
    x = rows.whole()[0] if isinstance(rows, Rows) else rows
    with expecting_traces(), sharing_compiled_code():
        return model.predict(x, batch_size, verbose=0, **others)


@contextmanager
def expecting_traces() -> Iterator[None]:
    """TensorFlow takes one trace for each of many models for a mistake, and would log that."""

    def is_news(record: logging.LogRecord) -> bool:
        return "triggered tf.function retracing" not in str(record.msg)

    logger = logging.getLogger("tensorflow")
    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)
