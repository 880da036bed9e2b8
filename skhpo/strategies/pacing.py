"""Give up on a fit between its steps, such as epochs.

A fit is scored after steps 1, 2, 4, 8, ... It is dropped once it is behind both the median trial
and each of the three best, as they stood after as many steps on the same fold. The bars are set
from the trials that had finished when it was dispatched, so timing has no say.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from skhpo.trial import Trial

_LEADERS = 3
_FIRST_LOOK = 0.1  # the share of the leader's steps before which no trial is dropped


@dataclass(frozen=True)
class Pace:
    """For each fold, the score to have reached after each checked step."""

    bars: Mapping[int, Mapping[int, float]]

    def lags(self, fold: int, step: int, best_so_far: float) -> bool:
        return best_so_far < self.bars.get(fold, {}).get(step, -math.inf)


def set_pace(trials: Sequence[Trial], n_folds: int) -> Pace:
    return Pace({fold: _bars(trials, fold) for fold in range(n_folds)})


def _bars(trials: Sequence[Trial], fold: int) -> dict[int, float]:
    watched = [t for t in trials if fold in t.folds and t.folds[fold].progress]
    complete = (trial for trial in watched if trial.status == "complete")
    leaders = [t.folds[fold] for t in sorted(complete, key=lambda t: -t.score)[:_LEADERS]]
    if len(leaders) < 2:
        return {}
    curves, bars = [trial.folds[fold].progress for trial in watched], {}
    for step in leaders[0].progress:
        if step >= _FIRST_LOOK * (leaders[0].epochs or 0):
            median = statistics.median(curve[step] for curve in curves if step in curve)
            slowest = min(leader.progress.get(step, leader.score) for leader in leaders)
            bars[step] = min(median, slowest, leaders[0].score)
    return bars
