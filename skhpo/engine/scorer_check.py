"""End a search whose scorer raises, or gives NaN, for every candidate."""

from __future__ import annotations

from skhpo.strategies.base import Strategy
from skhpo.strategies.uniform import Uniform
from skhpo.trial import Candidate, Trial, without_frames

_TRIALS_BEFORE_PROBING = 3
_ENOUGH_FITS, _ENOUGH_TRIALS = 15, 5
_MOST_TRIALS = 50  # if a variable has many unordered choices


class ScorerCheck:
    """Tells a wrong scorer from a region that fails, by trying the far corners of the space.

    Until some candidate has a score, each runs only up to its first fold without one.
    """

    def __init__(self, strategy: Strategy, seed: int, may_probe: bool) -> None:
        self.is_open = True
        """Whether no candidate has had a score yet."""
        self.hardest_fold = 0
        self._strategy, self._seed, self._may_probe = strategy, seed, may_probe
        self._unscored: list[Trial] = []
        self._corners: Uniform | None = None

    def probe(self) -> Candidate | None:
        """Give a candidate far from those that failed, once there is reason to doubt."""
        if not (self.is_open and self._may_probe) or len(self._unscored) < _TRIALS_BEFORE_PROBING:
            return None
        self._corners = self._corners or Uniform(self._strategy.lattice, self._seed)
        return next(filter(self._strategy.claim, iter(self._corners.ask, None)), None)

    def tell(self, trial: Trial) -> None:
        """Take a finished trial, and raise once it is clear that none will have a score."""
        self.is_open &= trial.status == "failed"
        folds = [
            fold for fold, result in trial.folds.items() if result.unscored and not result.shared
        ]
        if self.is_open and folds:
            self.hardest_fold = folds[0]
            self._unscored.append(trial)
            if self._has_seen_enough():
                self.conclude()

    def conclude(self) -> None:
        """Raise if the scorer has left the search without a winner."""
        if not (self.is_open and self._unscored):
            return
        error = next(r.error for r in self._unscored[0].folds.values() if r.unscored)
        cause = without_frames(error or "") or (
            "the score is NaN. Some metrics are undefined on a test fold of one row or one class."
        )
        raise ValueError(
            f"None of the {len(self._unscored)} candidates that were fitted could be scored, so "
            f"there is no winner. Check the scoring and the splits. The first cause: {cause}"
            + (f"\n\n{error}" if error and error != cause else "")
        )

    def _has_seen_enough(self) -> bool:
        trials, lattice = self._unscored, self._strategy.lattice
        if len(trials) < _ENOUGH_TRIALS or sum(len(t.folds) for t in trials) < _ENOUGH_FITS:
            return False
        # One unordered choice says nothing about another.
        for number, grid in enumerate(lattice.grids):
            tried = [trial.node.indices for trial in trials if trial.node.grid == number]
            has_untried = not tried or any(
                index not in column
                for axis, column in zip(grid.values(), zip(*tried, strict=True), strict=True)
                for index in range(axis.n_ordered, len(axis))
            )
            if has_untried:
                return len(trials) >= _MOST_TRIALS
        return True
