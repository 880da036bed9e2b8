"""The finished trials, as the arrays that a surrogate learns from."""

from __future__ import annotations

import numpy as np

from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.standings import LARGEST, Standings
from skhpo.trial import Trial


class Evidence:
    """Where each trial lies, and what it says about the mean over all folds."""

    def __init__(self, coordinates: Coordinates) -> None:
        self.standings = Standings()
        self.block = coordinates.block([])
        self._coordinates = coordinates
        self._scores = np.empty(0)
        self._raced: list[int] = []
        self._rows = np.empty((0, 0))

    def __len__(self) -> int:
        return len(self.block)

    def tell(self, trial: Trial) -> None:
        self.standings.tell(trial)
        n_folds = len(self.standings.leader)
        if trial.status == "raced_out" and n_folds and abs(trial.score) < LARGEST:
            self._raced.append(len(self))
            self._rows = np.vstack([self._rows.reshape(-1, n_folds), self.standings.row(trial)])
        self.block = np.vstack([self.block, self._coordinates.block([trial.node])])
        self._scores = np.append(self._scores, trial.score)

    def scores(self) -> np.ndarray:
        """Estimate each trial's full mean. It is NaN or infinite where the trial's score is."""
        scores = self._scores.copy()
        if self._raced:
            scores[self._raced] = self.standings.means(self._rows)
        return scores

    def doubts(self) -> np.ndarray:
        """Give the variance of each of `scores`, relative to that of one fold."""
        doubts = np.zeros(len(self))
        if self._raced:
            doubts[self._raced] = 1 / (~np.isnan(self._rows)).sum(axis=1) - 1 / self._rows.shape[1]
        return doubts


class Warp:
    """Stretches the differences between good scores, and squeezes those between bad ones.

    The result has no unit, so any metric gives the same search. Failures count as the worst.
    """

    def __init__(self, scores: np.ndarray, softness: float = 1) -> None:
        finite = scores[np.isfinite(scores)].clip(-LARGEST, LARGEST)
        self._best = finite.max()
        gaps = self._best - finite
        self._scale = softness * np.median(gaps[gaps > 0]) if gaps.any() else 1
        # With one score only, a failure must still look worse than it.
        self._widest = min(gaps.max(), 1e6 * self._scale) or self._scale
        logs = self._logs(scores)
        self._mean, self._deviation = logs.mean(), logs.std() or 1

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (self._mean - self._logs(scores)) / self._deviation

    def undo(self, warped: np.ndarray) -> np.ndarray:
        return self._best - self._scale * np.expm1(self._mean - warped * self._deviation)

    def _logs(self, scores: np.ndarray) -> np.ndarray:
        gaps = np.where(np.isnan(scores), np.inf, self._best - scores.clip(max=LARGEST))
        return np.log1p(gaps.clip(0, self._widest) / self._scale)


def thin(scores: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Choose at most `size` trials: the best, the latest, and some of the others."""
    if len(scores) <= size:
        return np.arange(len(scores))
    priority = rng.random(len(scores))
    priority[np.argsort(-scores, kind="stable")[: size // 3]] = -1
    priority[-(size // 6) :] = -1
    return np.sort(np.argsort(priority)[:size])
