"""Give up on a candidate whose first folds show that it is unlikely to win."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from skhpo.strategies.standings import Standings
from skhpo.trial import Trial

_FIRST_LOOK = 0.2  # the share of the folds at which dropping a candidate is easiest
_RISK_PER_TIE = 0.02  # each tie makes a plateau more likely, and a coincidence less so
_MOST_RISK = 0.3
_LEAST_CAUTION = 0.5


@dataclass(frozen=True)
class Race:
    """The bar that a candidate has to clear. Small, so that it travels to a worker."""

    order: tuple[int, ...]
    """Every fold, in the order in which to run them."""
    leader: tuple[float, ...]
    """The leader's score on each fold."""
    ease: tuple[float, ...]
    """How far above their mean good candidates score on each fold."""
    noise: tuple[float, ...]
    """The standard deviation of each fold's score, once its ease is taken out."""
    caution: float
    """The least number of standard errors by which a dropped candidate trails."""
    folds_to_tie: float
    """On how many folds a candidate has to score exactly as the leader to be taken for its twin."""

    def is_lost(self, scores: Mapping[int, float]) -> bool:
        """Say whether to skip the rest. Never true if it beats the leader on the same folds."""
        n_run, n_folds = len(scores), len(self.order)
        if all(score == self.leader[fold] for fold, score in scores.items()):
            return n_run >= self.folds_to_tie
        if not sum(score - self.leader[fold] for fold, score in scores.items()) < 0:
            return False
        mean = sum(score - self.ease[fold] for fold, score in scores.items()) / n_run
        gap = sum(self.leader) / n_folds - mean
        variance = sum(self.noise[fold] ** 2 for fold in scores) / n_run
        error = math.sqrt(variance * (1 / n_run - 1 / n_folds))
        # Before the first look little is known; after it, ever less is left to save.
        lateness = math.log(n_run / n_folds / _FIRST_LOOK)
        return gap > (self.caution + max(-lateness, lateness / 2)) * error


class Racer:
    """Follows the finished trials and sets the bar for the running ones."""

    def __init__(self) -> None:
        self._standings = Standings()
        self._n_trials = 0
        self._race: Race | None = None

    def tell(self, trial: Trial) -> None:
        self._standings.tell(trial)
        self._n_trials += 1
        self._race = None

    def race(self) -> Race | None:
        """Give the current bar, or `None` while there is no leader."""
        standings, n_folds = self._standings, len(self._standings.leader)
        if self._race is None and n_folds > 1:
            self._race = Race(
                # If one fold always came first, the search would tune to that fold.
                order=tuple((self._n_trials + step) % n_folds for step in range(n_folds)),
                leader=tuple(standings.leader.tolist()),
                ease=tuple(standings.ease.tolist()),
                noise=tuple(standings.noise_by_fold().tolist()),
                caution=_caution(self._n_trials, n_folds),
                folds_to_tie=_folds_to_tie(standings),
            )
        return self._race


def _caution(n_trials: int, n_folds: int) -> float:
    """Grow with the trials, as rivals get closer, and with the folds, as each is another chance."""
    return _LEAST_CAUTION + max(0.25 * math.log(n_trials / 3 * max(n_folds * _FIRST_LOOK, 1)), 0)


def _folds_to_tie(standings: Standings) -> float:
    """Give the folds after which a different model is unlikely to have tied by chance."""
    if not (risk := min(_RISK_PER_TIE * standings.n_ties, _MOST_RISK)):
        return math.inf
    # Many folds are small ones, on which most models agree.
    return max(math.log(risk) / math.log(standings.chance_of_tie()), len(standings.leader) // 3)
