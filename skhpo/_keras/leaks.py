"""Refuse weights that may have seen the rows on which they would be scored."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from skhpo._keras.rows import chunks, is_batched, joined
from skhpo.warm_start.blocks import blocks
from skhpo.warm_start.sketch import hash_rows, share_within, sketch

_MARK = "_trained_on"
_SKETCHED_ROWS = 128
_SHARED = 0.1


def steps_taken(model: keras.Model) -> int:
    optimizer = getattr(model, "optimizer", None)
    return 0 if optimizer is None else int(optimizer.iterations.numpy())


def shows_training(model: keras.Model) -> bool:
    return steps_taken(model) > 0 or bool(getattr(getattr(model, "history", None), "epoch", None))


def note_training(model: keras.Model, x: Any, y: Any) -> None:
    """Mark the weights with the rows that have trained them, as layers outlive their model."""
    if (hashes := _hashes(x, y)) is not None:
        mark = sketch(hashes, _SKETCHED_ROWS)
        for weight in model.trainable_weights:
            if mark not in (marks := vars(weight).get(_MARK, ())):
                vars(weight)[_MARK] = (*marks[-7:], mark)


def refuse_trained_layers(model: keras.Model, x: Any, y: Any) -> None:
    marked = [(w.path, mark) for w in model.weights for mark in vars(w).get(_MARK, ())]
    hashes = _hashes(x, y) if marked else None
    for path, mark in marked if hashes is not None else ():
        if (share_within(hashes, mark) or 0) > _SHARED:  # type: ignore[arg-type]
            raise ValueError(
                f"The weights {path!r} have been trained on these rows by an earlier fit, so "
                "scores could not be trusted. Create the layers anew: in a notebook, run the "
                "cell that makes them again."
            )


def _hashes(x: Any, y: Any) -> np.ndarray | None:
    try:
        parts = next(chunks(x, None)).parts[:2] if is_batched(x) else (joined(x), joined(y))
        found = [b for part in keras.tree.flatten(parts) if part is not None for b in blocks(part)]
        return hash_rows(found)
    except (TypeError, ValueError, StopIteration):  # ragged tensors have no rows to hash
        return None
