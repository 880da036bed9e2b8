"""Choose the fast trainer where it is known to give what `keras.fit` would, and else Keras itself.

Models that are all Keras's own code are covered by the differential tests. Any other code is run
once on both back ends, on copies of the model and a few of its rows.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from typing import Any

import keras
import numpy as np

from skhpo._keras.backends import plain, runtime
from skhpo._keras.backends.base import DEFAULT_BATCH_SIZE, Backend, FitOptions
from skhpo._keras.backends.keras_internals import all_layers
from skhpo._keras.rows import Data, Rows, first_rows
from skhpo._keras.seeding import seeded
from skhpo.fingerprint import Opaque
from skhpo.pickling import deep_copy

if runtime.NAME == "tensorflow":
    from skhpo._keras.backends import fast, graphs, tensorflow_internals

_verdicts: dict[Hashable, bool] = {}


def for_fit(model: keras.Model, data: Data, options: FitOptions) -> tuple[Backend, bool]:
    """Give the back end for a fit, and whether the model's code may be traced by us afterwards."""
    if runtime.NAME != "tensorflow" or not _is_traceable(model, data, options):
        return plain, False
    return fast if fast.can_run(model, data, options) else plain, True


def for_inference(model: keras.Model, data: Data, is_traceable: bool) -> Backend:
    is_fast = (
        is_traceable and runtime.NAME == "tensorflow" and fast.can_run(model, data, FitOptions())
    )
    return fast if is_fast else plain


def release() -> None:
    """Free what was kept to speed up the next fit."""
    if runtime.NAME == "tensorflow":
        graphs.release()
        tensorflow_internals.forget_traces()


def _is_traceable(model: keras.Model, data: Data, options: FitOptions) -> bool:
    # A layer that only training calls has no weights yet, so they could not be handed to a graph.
    if not (fast.can_run(model, data, FitOptions()) and all(p.built for p in all_layers(model))):
        return False
    try:
        own_code = graphs.Structure(model, "train").own_code
    except Opaque:
        return False
    if own_code and own_code not in _verdicts:
        if not fast.can_run(model, data, options):
            return False
        _verdicts[own_code] = _both_agree(model, data, options.batch_size)
    return not own_code or _verdicts[own_code]


def _both_agree(model: keras.Model, data: Data, batch_size: int | None) -> bool:
    if isinstance(data, Rows):
        size = batch_size or DEFAULT_BATCH_SIZE
        rows = data.head(2 * size + len(data) % size)
    else:
        size = len(rows := first_rows(data))
    options = FitOptions(epochs=3, batch_size=size, validation_data=rows)

    def result(backend: Backend) -> list[Any]:
        with seeded(0):
            twin = deep_copy(model)
            if backend is fast:
                fast.Fit(twin, rows, options).bind()  # raises before anything has run
            backend.fit(twin, rows, options)
        logs = sorted(twin.history.history.items())
        return [[name for name, _ in logs], *twin.get_weights(), *(values for _, values in logs)]

    try:
        with warnings.catch_warnings(action="ignore"):
            (our_names, *ours), (their_names, *theirs) = result(fast), result(plain)
        pairs = zip(ours, theirs, strict=True)
        return our_names == their_names and all(
            np.allclose(a, b, 1e-3, 1e-4, True) for a, b in pairs
        )
    except Exception:  # the real fit will report it, if it is the model's own
        return False
