"""The weights of the best trials, held in memory within a fixed budget."""

from __future__ import annotations

import math
from typing import NamedTuple

import keras
import numpy as np

MOST_BYTES = 2**28


class Weights(NamedTuple):
    model: list[np.ndarray]
    optimizer: list[np.ndarray]

    @property
    def n_bytes(self) -> int:
        return sum(np.asarray(array).nbytes for array in (*self.model, *self.optimizer))


class Checkpoints:
    """Keeps the best trial's weights, and the next best for as long as they fit."""

    def __init__(self) -> None:
        self.most: float = 0
        self._kept: dict[int, tuple[float, Weights]] = {}

    @property
    def is_on(self) -> bool:
        return self.most > 0

    def __contains__(self, number: int) -> bool:
        return number in self._kept

    def allow(self, keep: bool | int) -> None:
        self.most = max(self.most, math.inf if keep is True else keep)

    def offer(self, number: int, score: float, weights: Weights) -> None:
        self._kept[number] = score, weights
        while len(self._kept) > 1 and self._is_over():
            del self._kept[min(self._kept, key=lambda n: (self._kept[n][0], -n))]

    def renumber(self, places: dict[int, int]) -> None:
        self._kept = {places[number]: kept for number, kept in self._kept.items()}

    def get(self, number: int) -> Weights:
        if number not in self._kept:
            reason = f"only those of trials {sorted(self._kept)} were"
            raise ValueError(
                f"The weights of trial {number} were not kept: "
                f"{reason if self._kept else 'search with keep_checkpoints=True for that'}. "
                f"end_search({number}, trained=False) builds it afresh."
            )
        return self._kept[number][1]

    def clear(self) -> None:
        self._kept.clear()

    def _is_over(self) -> bool:
        if math.isfinite(self.most):
            return len(self._kept) > self.most
        return sum(weights.n_bytes for _, weights in self._kept.values()) > MOST_BYTES


def capture(model: keras.Model) -> Weights:
    slots = [] if model.optimizer is None else model.optimizer.variables
    return Weights(model.get_weights(), [variable.numpy() for variable in slots])


def restore(model: keras.Model, weights: Weights) -> None:
    """The optimizer is restored too, so that a later `fit` goes on from where the trial stopped."""
    model.set_weights(weights.model)
    if model.optimizer is not None:
        if len(model.optimizer.variables) < len(weights.optimizer):
            model.optimizer.build(model.trainable_variables)
        for variable, value in zip(model.optimizer.variables, weights.optimizer, strict=True):
            variable.assign(value)
