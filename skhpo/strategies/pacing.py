"""Give up on a candidate between steps: folds, epochs, trees or ever more rows.

Each policy is a `Pruner`. Its bar is set from the trials that had finished when the candidate was
dispatched, so timing has no say.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from skhpo.trial import FoldResult, Trial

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
    gains: Mapping[int, float] = field(default_factory=dict)
    """For each fold, how much better the leader did there than on the sample of rows."""

    def on(self, fold: int) -> Pruner:
        return Bars(self.bars.get(fold, {}))


def set_pace(trials: Sequence[Trial], n_folds: int) -> Pace:
    """Set bars for the steps of a fit, such as its epochs."""
    return Pace({fold: _bars(_watched(trials, [fold])) for fold in range(n_folds)})


def set_screen(trials: Sequence[Trial], n_folds: int) -> Pace:
    """Set the bar for a fit on the sample of rows, which is the same whichever fold follows."""
    watched = _watched(trials, range(n_folds))
    if not (bars := _bars(watched)):
        return Pace({})
    leader, result = watched[0]
    gains = {fold: score - max(result.progress.values()) for fold, score in leader.scores.items()}
    return Pace(dict.fromkeys(range(n_folds), bars), gains)


def _watched(trials: Sequence[Trial], folds: Sequence[int]) -> list[tuple[Trial, FoldResult]]:
    """Give the results that show their progress, the best complete trials' first."""
    found = [(t, t.folds[f]) for t in trials for f in folds if f in t.folds and t.folds[f].progress]
    return sorted(
        found, key=lambda pair: -pair[0].score if pair[0].status == "complete" else math.inf
    )


def _bars(watched: list[tuple[Trial, FoldResult]]) -> dict[int, float]:
    leaders = [result for trial, result in watched[:_LEADERS] if trial.status == "complete"]
    if len(leaders) < 2:
        return {}
    curves, bars = [result.progress for _, result in watched], {}
    for step in leaders[0].progress:
        if step >= _FIRST_LOOK * (leaders[0].epochs or 0) or leaders[0].was_screened:
            median = statistics.median(curve[step] for curve in curves if step in curve)
            slowest = min(leader.progress.get(step, leader.score) for leader in leaders)
            bars[step] = min(median, slowest, leaders[0].score)
    return bars
