"""Decide how long a fit trains, and on which rows it is watched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from skhpo.pickling import deep_copy

MAX_EPOCHS = 100
PATIENCE = 10
HELD_OUT_SHARE = 0.15
_LEAST_GAIN = 1e-3  # of the first epoch's loss, so that it suits any scale of targets


@dataclass(frozen=True)
class Layout:
    """What a search knows of a fit's rows that `X` and `y` do not tell."""

    classes: np.ndarray | None = None
    """Every label, as a training fold may lack some."""
    groups: np.ndarray | None = None
    in_time_order: bool = False


def hold_out(
    n_rows: int, share: float, labels: np.ndarray | None, layout: Layout, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows to train on and those to watch: the latest, whole groups, or stratified."""
    if not 0 < share < 1 or n_rows < 2:
        raise ValueError(
            f"Cannot hold out a share of {share} of {n_rows} rows. validation_split must lie "
            "between 0 and 1, and there must be at least 2 rows."
        )
    n_held = min(max(1, n_rows - math.floor(n_rows * (1 - share))), n_rows - 1)
    held = np.zeros(n_rows, dtype=bool)
    rng = np.random.default_rng(seed)
    codes = None if layout.groups is None else np.unique(layout.groups, return_inverse=True)[1]
    if layout.in_time_order:
        held[-n_held:] = True
    elif codes is not None and codes.max() > 0:
        groups = rng.permutation(codes.max() + 1)
        totals = np.cumsum(np.bincount(codes)[groups])[:-1]
        held = np.isin(codes, groups[: np.abs(totals - n_held).argmin() + 1])
    else:
        order = rng.permutation(n_rows)
        if labels is not None:
            order = order[np.argsort(labels[order], kind="stable")]
        # Evenly spaced picks from rows sorted by class give each class its share.
        held[order[((np.arange(n_held) + 0.5) * n_rows / n_held).astype(int)]] = True
        if labels is not None:
            kept = held & ~np.isin(labels, labels[~held])  # a class's only row must be trained on
            held = held & ~kept if (held & ~kept).any() else held
    return np.flatnonzero(~held), np.flatnonzero(held)


class Patience(keras.callbacks.EarlyStopping):
    """Our early stopping: the tolerance follows the scale of the loss."""

    def __init__(self) -> None:
        super().__init__(patience=PATIENCE, mode="min", restore_best_weights=True)
        self._first: float | None = None

    def _is_improvement(self, value: float, best: float | None) -> bool:
        self._first = abs(value) if self._first is None else self._first
        return best is None or value < best - _LEAST_GAIN * min(self._first, 10 * abs(best))


def schedule(callbacks: Sequence[Any], epochs: Any) -> tuple[list[Any], Any]:
    """Give the callbacks and the most epochs to run, with "auto" spelt out."""
    if epochs != "auto":
        return list(callbacks), epochs
    return [*callbacks, *([] if stopper(callbacks) else [Patience()])], MAX_EPOCHS


def stopper(callbacks: Sequence[Any]) -> keras.callbacks.EarlyStopping | None:
    return next((c for c in callbacks if isinstance(c, keras.callbacks.EarlyStopping)), None)


def watches_validation(callback: Any) -> bool:
    return str(getattr(callback, "monitor", "")).startswith("val_")


def chosen_epochs(callbacks: Sequence[Any], n_run: int) -> int:
    """Give the number of epochs behind the weights that the model ended with."""
    early = stopper(callbacks)
    if early is not None and early.restore_best_weights and early.best_weights is not None:
        return int(early.best_epoch) + 1
    return n_run


def without_validation(callbacks: Sequence[Any]) -> list[Any]:
    """Adapt callbacks to a refit that has a set length and holds no rows out."""
    kept = [deep_copy(c) for c in callbacks if not isinstance(c, keras.callbacks.EarlyStopping)]
    for callback in filter(watches_validation, kept):
        callback.monitor = callback.monitor.removeprefix("val_")
    return kept
