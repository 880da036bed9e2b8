"""Give up on a trial between epochs, when there is one split and so no folds to race.

A trial is scored after epochs 1, 2, 4, 8, ... It is dropped once it is behind both the median
trial and each of the three best, as they stood after as many epochs. The bar is set from the trials
that had finished when it was dispatched, so timing has no say.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import keras

from skhpo.strategies.pacing import Pace


class Pacer(keras.callbacks.Callback):
    """Records the best score so far at each checked epoch, and stops a trial that lags."""

    touches_only_its_model = True

    def __init__(self, pace: Pace, score: Callable[[Any], float], n_epochs: int) -> None:
        super().__init__()
        self._pace, self._score, self._n_epochs = pace, score, n_epochs
        self.curve: dict[int, float] = {}
        self.has_given_up = False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        done = epoch + 1
        if done & epoch or done > 0.7 * self._n_epochs or self.model.stop_training:
            return
        self.curve[done] = max([*self.curve.values(), -math.inf, self._score(logs)])
        if self._pace.lags(0, done, self.curve[done]):
            self.model.stop_training = self.has_given_up = True
