"""Give up on a trial between epochs, when there is one split and so no folds to race.

A trial is scored after epochs 1, 2, 4, 8, ... It is dropped once it is behind both the median
trial and each of the three best, as they stood after as many epochs. The bar is set from the trials
that had finished when it was dispatched, so timing has no say.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from skhpo.trial import Trial

_LEADERS = 3
_FIRST_LOOK = 0.1  # the share of the leader's epochs before which no trial is dropped


@dataclass(frozen=True)
class Pace:
    """The score to reach after each checked epoch. The loop takes it for a race of one fold."""

    bars: Mapping[int, float]
    order: tuple[int, ...] = (0,)

    def is_lost(self, scores: Mapping[int, float]) -> bool:
        return False


def set_pace(trials: Sequence[Trial]) -> Pace:
    curves = {trial.number: getattr(trial.folds[0], "curve", {}) for trial in trials}
    complete = [trial for trial in trials if trial.status == "complete" and curves[trial.number]]
    leaders = sorted(complete, key=lambda trial: -trial.score)[:_LEADERS]
    if len(leaders) < 2:
        return Pace({})
    bars = {}
    for epoch in curves[leaders[0].number]:
        if epoch >= _FIRST_LOOK * (leaders[0].folds[0].epochs or 0):
            median = statistics.median(c[epoch] for c in curves.values() if epoch in c)
            slowest = min(curves[trial.number].get(epoch, trial.score) for trial in leaders)
            bars[epoch] = min(median, slowest, leaders[0].score)
    return Pace(bars)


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
        if self.curve[done] < self._pace.bars.get(done, -math.inf):
            self.model.stop_training = self.has_given_up = True
