"""Judge whether reruns of a stored fit agree with it, telling rounding and noise from change."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from skhpo.trial import FoldResult

_MOST_RUNS = 8
_FEWEST_RUNS_TO_RULE_OUT_NOISE = 3
_LAST_BITS = 1e-13
_SHARE_OF_SPREAD = 0.01


@dataclass(frozen=True)
class Tolerance:
    """What is known of how far a score may move while nothing changes."""

    rounding: float
    """Relative to the score."""
    spread: float = math.inf
    """The range of the stored scores. A large constant in them must not hide a change."""
    step: float = 0.0
    """What one scored row adds to an accuracy. Noise below it shows only now and then."""
    n_rivals: int = 1
    """The number of trials that the stored one beat, partly by luck if there is noise."""
    patience: float = 0
    """How many equal runs are worth their cost. A model that draws only to break ties repeats
    itself by chance."""

    def agrees(self, stored: FoldResult, reruns: Iterable[FoldResult]) -> bool:
        """Take as few of `reruns` as it needs: one if nothing changed and nothing is random."""
        runs: list[FoldResult] = []
        for count, run in enumerate(itertools.islice(reruns, _MOST_RUNS), start=1):
            runs += [] if run.failed else [run]
            outputs = [run.outputs for run in runs if run.outputs is not None]
            outputs_vary = self._varies(outputs)
            outputs_agree = (
                stored.outputs is None
                or outputs_vary
                or all(self._is_same(stored.outputs, each) for each in outputs)
            )
            metrics = [(stored.score, [run.score for run in runs], self.spread)] + [
                (score, [run.test.get(name, math.nan) for run in runs], math.inf)
                for name, score in stored.test.items()
            ]
            if outputs_agree and all(self._explains(*each, outputs_vary) for each in metrics):
                return True
            is_noisy = outputs_vary or any(self._varies(*each[1:]) for each in metrics)
            if not is_noisy and count >= max(self.patience, _FEWEST_RUNS_TO_RULE_OUT_NOISE):
                break
        return False

    def _explains(
        self, stored: float, again: Sequence[float], spread: float, outputs_vary: bool
    ) -> bool:
        if any(self._is_same(stored, score, spread) for score in again):
            return True
        if not (outputs_vary or self._varies(again, spread)):
            return False
        # Scores that move the same way with each run follow a clock or a counter.
        moves = [after - before for before, after in itertools.pairwise([stored, *again])]
        if min(moves) > 0 or max(moves) < 0 or not all(map(math.isfinite, moves)):
            return False
        gap, deviation = stored - statistics.fmean(again), statistics.stdev(again)
        if len(set(again)) < len(again):
            deviation = max(deviation, self.step / 2)
        # The bar starts strict, since few runs can overstate the noise and more runs may follow.
        luck = math.sqrt(2 * math.log(self.n_rivals)) if gap > 0 else 0
        return abs(gap) <= deviation * (5 + luck) * len(again) / _MOST_RUNS

    def _varies(self, values: Sequence[float], spread: float = math.inf) -> bool:
        return not all(self._is_same(values[0], value, spread) for value in values[1:])

    def _is_same(self, one: float, other: float, spread: float = math.inf) -> bool:
        slack = min(self.rounding * abs(one), _SHARE_OF_SPREAD * spread)
        return math.isclose(
            one, other, rel_tol=_LAST_BITS, abs_tol=slack if slack < math.inf else 0
        )
