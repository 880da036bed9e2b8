"""Give up on a candidate whose first folds show that it will not win."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from skhpo.trial import Trial


@dataclass(frozen=True)
class Race:
    """The bar that a candidate has to clear. Small, so that it travels to a worker."""

    order: tuple[int, ...]
    """Every fold, in the order in which to run them."""
    leader: Mapping[int, float]

    def is_lost(self, scores: Mapping[int, float]) -> bool:
        """Say whether to skip the rest. Never true unless the mean is below the leader's."""
        gap = np.mean([self.leader[fold] - score for fold, score in scores.items()])
        noise = np.std(list(self.leader.values())) / np.sqrt(len(scores))
        below = np.mean(list(scores.values())) < np.mean(list(self.leader.values()))
        return bool(below and gap > noise)


class Racer:
    """Follows the finished trials and sets the bar for the running ones."""

    def __init__(self) -> None:
        self._leader: Trial | None = None

    def tell(self, trial: Trial) -> None:
        if trial.status == "complete" and (not self._leader or trial.score > self._leader.score):
            self._leader = trial

    def race(self) -> Race | None:
        """Give the current bar, or `None` while there is no leader."""
        if self._leader is None:
            return None
        scores = self._leader.scores
        return Race(tuple(sorted(scores, key=scores.__getitem__)), scores)
