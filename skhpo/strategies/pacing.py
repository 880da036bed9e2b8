"""Give up on a candidate between steps: folds, epochs, trees or ever more rows.

Each policy is a `Pruner`. Its bar is set from the trials that had finished when the candidate was
dispatched, so timing has no say.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from skhpo.trial import Trial

_LEADERS = 3
_FIRST_LOOK = 0.1  # the share of the leader's steps before which no trial is dropped
_PATIENCE, _PATIENCE_IF_NOISY = 1.45, 2.4  # times the best count
_MOST_WITHOUT_A_SCORE = 4
_HORIZON = 2  # times the count so far
_LEAST_TO_JUDGE = 50  # a score from fewer trees would teach the strategy little


class Pruner(Protocol):
    """`racing.Race` is the one for folds."""

    def is_lost(self, scores: Mapping[int, float]) -> bool:
        """Say whether to go no further, given the score after each step so far."""


@dataclass(frozen=True)
class Bars:
    """Drops a fit that is behind the median trial and each of the three best, at the same step."""

    by_step: Mapping[int, float]

    def is_lost(self, scores: Mapping[int, float]) -> bool:
        return max(scores.values()) < self.by_step.get(max(scores), -math.inf)


@dataclass(frozen=True)
class Trend:
    """Stops adding trees once the score has passed its best, or cannot catch up."""

    fold: int
    rivals: Pruner | None
    """Judges a score on this fold."""
    earliest: float
    """The count before which scores say little of later ones."""
    most: int
    overfits: bool

    def is_lost(self, scores: Mapping[int, float]) -> bool:
        counts = sorted(count for count, score in scores.items() if math.isfinite(score))
        if not counts:
            return len(scores) >= _MOST_WITHOUT_A_SCORE
        if len(counts) < 2 or (now := counts[-1]) < self.earliest:
            return False
        peak = max(counts, key=scores.__getitem__)
        rise = [scores[count] for count in counts if count <= peak]
        fall = [scores[count] for count in counts if count >= peak]
        is_smooth = rise == sorted(set(rise)) and fall == sorted(set(fall), reverse=True)
        if self.overfits and now >= peak * (_PATIENCE if is_smooth else _PATIENCE_IF_NOISY):
            return True
        if self.rivals is None or now < _LEAST_TO_JUDGE:
            return False
        # Gains shrink as trees are added, so the latest rate is a hopeful guess.
        then = max((count for count in counts if count <= now * 2 / 3), default=counts[0])
        rate = (scores[peak] - max(scores[c] for c in counts if c <= then)) / (now - then)
        hope = scores[peak] + rate * min(_HORIZON * now, self.most - now)
        return self.rivals.is_lost({self.fold: hope})


@dataclass(frozen=True)
class Pace:
    """For each fold, the score to have reached after each checked step."""

    bars: Mapping[int, Mapping[int, float]]

    def on(self, fold: int) -> Pruner:
        return Bars(self.bars.get(fold, {}))

    def lags(self, fold: int, step: int, best_so_far: float) -> bool:
        return self.on(fold).is_lost({step: best_so_far})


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
