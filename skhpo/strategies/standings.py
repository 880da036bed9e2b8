"""Compare trials that ran different folds."""

from __future__ import annotations

import math

import numpy as np

from skhpo.trial import Trial

LARGEST = 1e150  # so that squares stay finite
_KEPT = 10
_DECAY = 0.88
_PRIOR_SHARE = 0.25  # of the variance between the leader's folds, taken as noise until it is seen
_PRIOR_WEIGHT = 2
_PRIOR_TIE = 0.25**5  # the chance that two different models score alike on every fold
_PRIOR_TIE_WEIGHT = 4


class Standings:
    """Learns from the best trials how easy each fold is, and how much good candidates vary on it.

    A fold's ease is common to all candidates, so taking it out leaves the differences on shared
    folds. Several trials tell it better than the leader alone, who was partly lucky.
    """

    def __init__(self) -> None:
        self.leader = np.empty(0)
        """The fold scores of the best complete trial."""
        self.ease = np.empty(0)
        """How far above their mean good candidates score on each fold."""
        self.n_ties = 0
        """How many other trials scored exactly as the leader did, on each fold that they ran."""
        self._complete: list[np.ndarray] = []
        self._partial: list[np.ndarray] = []

    def tell(self, trial: Trial) -> None:
        if not all(abs(score) < LARGEST for score in trial.scores.values()):
            return
        if self.is_tie(trial):  # it tells nothing new, and would hide the noise
            self.n_ties += 1
        elif trial.status == "complete":
            self._complete.append(np.array(list(trial.scores.values())))
            self._complete = sorted(self._complete, key=lambda row: -row.mean())[:_KEPT]
            rows = np.array(self._complete)
            self.n_ties *= np.array_equal(rows[0], self.leader)
            self.leader = rows[0]
            weights = self._likeness(rows) * _DECAY ** np.arange(len(rows))
            self.ease = weights @ (rows - rows.mean(axis=1, keepdims=True)) / weights.sum()
        elif len(trial.scores) > 1 and len(self.leader):
            self._partial.append(self.row(trial))
            self._partial = self._best(self._partial)

    def is_tie(self, trial: Trial) -> bool:
        """Say whether `trial` scored exactly as the leader did, on each fold that it ran."""
        scores = trial.scores.items()
        return bool(len(self.leader) and scores) and all(s == self.leader[f] for f, s in scores)

    def row(self, trial: Trial) -> np.ndarray:
        """Give a trial's score on every fold, with NaN for those that did not run."""
        row = np.full(len(self.leader), np.nan)
        row[list(trial.scores)] = list(trial.scores.values())
        return row

    def means(self, rows: np.ndarray) -> np.ndarray:
        """Estimate each row's mean over all folds. None is put above the leader."""
        ran = ~np.isnan(rows)
        means = np.where(ran, rows - self.ease, 0).sum(axis=1) / ran.sum(axis=1)
        return np.minimum(means, self.leader.mean())

    def noise(self) -> float:
        """Estimate how much a good candidate's gap to the leader varies from fold to fold."""
        prior = _PRIOR_SHARE * self.leader.var(ddof=1)
        if not len(rows := self._rivals()):
            return math.sqrt(prior)
        variances = np.nanvar(rows - self.leader, axis=1, ddof=1)
        freedom = self._likeness(rows) * ((~np.isnan(rows)).sum(axis=1) - 1)
        if freedom.sum() >= 2 * _PRIOR_WEIGHT:  # enough to tell unequal folds from noisy ones
            prior = min(prior, 4 * variances.max())
        squares = _PRIOR_WEIGHT * prior + freedom @ variances
        return math.sqrt(squares / (_PRIOR_WEIGHT + freedom.sum()))

    def noise_by_fold(self) -> np.ndarray:
        """Give `noise` for each fold, raised where the rivals' gaps vary more than elsewhere."""
        noise = self.noise()
        if not len(rows := self._rivals()):
            return np.full(len(self.leader), noise)
        gaps, likeness = rows - self.leader, self._likeness(rows)
        squares = (gaps - np.nanmean(gaps, axis=1, keepdims=True)) ** 2
        total = _PRIOR_WEIGHT * noise**2 + likeness @ np.nan_to_num(squares)
        return np.maximum(np.sqrt(total / (_PRIOR_WEIGHT + likeness @ ~np.isnan(rows))), noise)

    def chance_of_tie(self) -> float:
        """Estimate how often a good candidate that differs from the leader ties on one fold."""
        ties, n_folds = _PRIOR_TIE_WEIGHT * _PRIOR_TIE ** (1 / len(self.leader)), _PRIOR_TIE_WEIGHT
        if len(rows := self._rivals()):
            likeness = self._likeness(rows)
            ties += likeness @ (rows == self.leader).sum(axis=1)
            n_folds += likeness @ (~np.isnan(rows)).sum(axis=1)
        return float(ties / n_folds)

    def _rivals(self) -> np.ndarray:
        rows = [r for r in self._complete + self._partial if np.nanmax(abs(r - self.leader)) > 0]
        return np.array(self._best(rows) if rows else [])

    def _best(self, rows: list[np.ndarray]) -> list[np.ndarray]:
        return [rows[i] for i in np.argsort(-self.means(np.array(rows)), kind="stable")[:_KEPT]]

    def _likeness(self, rows: np.ndarray) -> np.ndarray:
        """Discount trials far below the leader: a model that diverged says little about folds."""
        gaps = abs(np.nanmean(rows - self.leader, axis=1))
        reach = 3 * self.leader.std() or gaps[gaps > 0].min(initial=math.inf)
        return 1 / (1 + np.minimum(gaps / reach, 1e50) ** 4)
