"""Judge when more trials are unlikely to pay."""

from __future__ import annotations

import math

import numpy as np

from skhpo.strategies.evidence import Evidence
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Trial

_PATIENCE_PER_VARIABLE = 20
_PATIENCE_LIMITS = 30, 100
_LEAST_ROUNDS = 3
_SHARE_OF_GRID = 0.1
_LEAST_GRID = 250  # smaller grids may spend as much as one of this size


class Convergence:
    """Waits for a long run of trials without a real gain, or for a tenth of the grid's fits."""

    def __init__(self, lattice: Lattice, evidence: Evidence) -> None:
        axes = [axis for grid in lattice.grids for axis in grid.values() if len(axis) > 1]
        n_choices = len(lattice.grids) + sum(len(axis) - axis.n_ordered for axis in axes)
        patience = np.clip(_PATIENCE_PER_VARIABLE * len(axes), *_PATIENCE_LIMITS)
        # One unordered choice says nothing about another, so each deserves a trial.
        self._patience = max(int(patience), n_choices)
        self._n_nodes = max(lattice.size, _LEAST_GRID, int(n_choices / _SHARE_OF_GRID))
        self._evidence = evidence
        self._mark = -math.inf
        self._since_gain = 0
        self._n_fits = 0
        self._is_racing = False

    def tell(self, trial: Trial) -> None:
        """Take a trial that the evidence has already."""
        self._n_fits += len(trial.folds)
        self._is_racing |= trial.status == "raced_out"
        self._since_gain += 1
        is_ahead = trial.status == "complete" and trial.score > self._mark
        if is_ahead and trial.score - self._mark > self._negligible():
            self._mark, self._since_gain = trial.score, 0

    def is_reached(self, n_running: int) -> bool:
        # Running candidates were chosen blind to each other, so many workers need more trials.
        if len(self._evidence) < _LEAST_ROUNDS * n_running:
            return False
        if self._since_gain >= self._patience + n_running:
            return True
        # Without racing, a tenth of the fits would buy too few trials.
        n_folds = len(self._evidence.standings.leader)
        if not (self._is_racing and n_folds > 1):
            return False
        running = n_running * self._n_fits / len(self._evidence)
        return ((self._n_fits + running) / n_folds + 1) / _SHARE_OF_GRID > self._n_nodes

    def _negligible(self) -> float:
        """Give a tenth of a standard error, or with one fold a hundredth of the usual gap."""
        standings = self._evidence.standings
        if (n_folds := len(standings.leader)) > 1:
            return 0.1 * standings.noise() / math.sqrt(n_folds)
        scores = self._evidence.scores()
        scores = scores[np.isfinite(scores)][-self._patience :]
        return 0.01 * float(scores.max() - np.median(scores)) if len(scores) else 0
