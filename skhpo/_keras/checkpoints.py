"""The weights of the best trials, held in memory within a fixed budget."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np

from skhpo._keras.rows import Data
from skhpo.engine.state import Observer
from skhpo.trial import Candidate, FoldResult, Trial

MOST_BYTES = 2**28


class Weights(NamedTuple):
    model: list[np.ndarray]
    optimizer: list[np.ndarray]
    adapted_on: Data | None
    """The rows that its preprocessing layers were adapted on, if it has such."""

    @property
    def n_bytes(self) -> int:
        return sum(np.asarray(array).nbytes for array in (*self.model, *self.optimizer))


class Checkpoints(Observer):
    """Keeps the best trial's weights, and the next best for as long as they fit."""

    def __init__(self) -> None:
        self.most: float = 0
        self._kept: dict[int, tuple[float, Weights]] = {}
        self._arrived: dict[int, object] = {}
        self._leader: int | None = None

    @property
    def is_on(self) -> bool:
        return self.most > 0

    def __contains__(self, number: int) -> bool:
        return number in self._kept

    def allow(self, keep: bool | int) -> None:
        self.most = max(self.most, math.inf if keep is True else keep)

    def on_folds(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        if 0 in folds:
            self._arrived[number] = folds[0].artifact

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        self._leader = None if leader is None else leader.number
        weights = self._arrived.pop(trial.number, None)
        if isinstance(weights, Weights) and trial.status == "complete":
            self.offer(trial.number, trial.score, weights)

    def offer(self, number: int, score: float, weights: Weights) -> None:
        self._kept[number] = score, weights
        while len(self._kept) > 1 and self._is_over():
            del self._kept[min(self._kept, key=lambda n: (self._kept[n][0], n == self._leader, -n))]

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

    def _is_over(self) -> bool:
        if math.isfinite(self.most):
            return len(self._kept) > self.most
        return sum(weights.n_bytes for _, weights in self._kept.values()) > MOST_BYTES


def capture(model: keras.Model, adapted_on: Data | None) -> Weights:
    slots = [] if model.optimizer is None else model.optimizer.variables
    return Weights(model.get_weights(), [variable.numpy() for variable in slots], adapted_on)


def restore(model: keras.Model, weights: Weights) -> None:
    """The optimizer is restored too, so that a later `fit` goes on from where the trial stopped."""
    model.set_weights(weights.model)
    if model.optimizer is not None:
        if len(model.optimizer.variables) < len(weights.optimizer):
            model.optimizer.build(model.trainable_variables)
        for variable, value in zip(model.optimizer.variables, weights.optimizer, strict=True):
            variable.assign(value)
