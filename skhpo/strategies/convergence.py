"""Judge when more trials are unlikely to pay."""

from __future__ import annotations

import math

import numpy as np

from skhpo.strategies.evidence import Evidence
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Trial

_PATIENCE_PER_VARIABLE = 20
_PATIENCE_LIMITS = 30, 100
_PATIENCE_ON_A_LINE = 12  # a model's score along one range is mapped by far fewer trials
_LEAST_ROUNDS = 3
_SHARE_OF_GRID = 0.1
_LEAST_GRID = 250  # smaller grids may spend as much as one of this size
_LEAST_FITS = 125  # and a search on fewer folds as much as one on five
_TIE_WEIGHT = 0.5  # a tie is cheap, and says little about the rest of the space
_CLIMB = 1 / 3  # the share of the patience that a large gain buys, whatever has been spent


class Convergence:
    """Waits for a long run of trials without a real gain, or for a tenth of the grid's fits."""

    def __init__(self, lattice: Lattice, evidence: Evidence) -> None:
        axes = [axis for grid in lattice.grids for axis in grid.values() if len(axis) > 1]
        n_choices = len(lattice.grids) + sum(len(axis) - axis.n_ordered for axis in axes)
        patience = np.clip(_PATIENCE_PER_VARIABLE * len(axes), *_PATIENCE_LIMITS)
        # One unordered choice says nothing about another, so each deserves a trial.
        self._usual_patience = max(int(patience), n_choices)
        self._is_line = len(axes) == 1 == n_choices and axes[0].continuous
        self._n_nodes = max(lattice.size, _LEAST_GRID, int(n_choices / _SHARE_OF_GRID))
        self._evidence = evidence
        self._mark = -math.inf
        self._since_gain = 0.0
        self._since_large_gain = 0
        self._n_fits = 0
        self._is_racing = False

    def tell(self, trial: Trial) -> None:
        """Take a trial that the evidence has already."""
        standings = self._evidence.standings
        self._n_fits += len(trial.folds)
        self._is_racing |= trial.status == "raced_out"
        self._since_gain += _TIE_WEIGHT if standings.n_ties and standings.is_tie(trial) else 1
        self._since_large_gain += 1
        if trial.status == "complete" and trial.score > self._mark:
            if trial.score - self._mark > self._large():
                self._since_large_gain = 0
            if trial.score - self._mark > self._negligible():
                self._mark, self._since_gain = trial.score, 0

    def is_reached(self, n_running: int) -> bool:
        # Running candidates were chosen blind to each other, so many workers need more trials.
        if len(self._evidence) < _LEAST_ROUNDS * n_running:
            return False
        if self._since_gain >= self._patience + n_running:
            return True
        is_climbing = self._since_large_gain < _CLIMB * self._patience + n_running
        return not is_climbing and self._spent(n_running) > 1

    def nearness(self) -> float:
        """Say how near the search is to converging, from 0 to 1."""
        return min(max(self._since_gain / self._patience, self._spent(0)), 1)

    @property
    def _patience(self) -> int:
        # A plain function, which has one fold, may be as rugged as it likes.
        is_model = len(self._evidence.standings.leader) > 1
        return _PATIENCE_ON_A_LINE if self._is_line and is_model else self._usual_patience

    def _spent(self, n_running: int) -> float:
        """Give the share of the allowed fits that is spent once one more trial has run."""
        n_folds = len(self._evidence.standings.leader)
        # Without racing, a tenth of the fits would buy too few trials.
        if not (self._is_racing and n_folds > 1):
            return 0
        n_fits = math.ceil(self._n_fits * (1 + n_running / len(self._evidence))) + n_folds
        return min(n_fits / _LEAST_FITS, n_fits / (self._n_nodes * n_folds) / _SHARE_OF_GRID)

    def _large(self) -> float:
        """Give the standard error of the leader's mean."""
        leader = self._evidence.standings.leader
        return float(leader.std(ddof=1)) / math.sqrt(len(leader)) if len(leader) > 1 else 0

    def _negligible(self) -> float:
        """Give a tenth of a standard error, or with one fold a hundredth of the usual gap."""
        standings = self._evidence.standings
        if (n_folds := len(standings.leader)) > 1:
            # Near copies of a smooth model differ by next to no noise, and by next to nothing.
            return max(0.1 * standings.noise() / math.sqrt(n_folds), 0.01 * self._large())
        scores = self._evidence.scores()
        scores = scores[np.isfinite(scores)][-self._patience :]
        return 0.01 * float(scores.max() - np.median(scores)) if len(scores) else 0
