"""Run a stored fit again, to learn whether the stored scores are still the problem's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from skhpo.engine.job import Evaluator, Job, Pool
from skhpo.engine.pool import open_pool
from skhpo.engine.stored import StoredTrial
from skhpo.history.agreement import Tolerance
from skhpo.history.subject import Subject
from skhpo.trial import FoldResult

_ROUNDING = 1e-9
_ROUNDING_IN_ANOTHER_SETUP = 1e-4  # threads add single-precision numbers in another order


class Recheck(ExitStack):
    """Reruns stored fits where the search's own will run, so that they round alike."""

    def __init__(self, evaluator: Evaluator, subject: Subject, n_jobs: int | None) -> None:
        super().__init__()
        self._evaluator, self._subject, self._n_jobs = evaluator, subject, n_jobs
        self._pool: Pool | None = None
        self._runs: dict[tuple[str, int], list[FoldResult]] = {}
        self.disagreement = ""
        """What the first check that failed found."""

    def has_rerun(self, trial: StoredTrial) -> bool:
        return (trial.record.key, trial.first_fold) in self._runs

    def confirms(self, ranked: Sequence[StoredTrial], is_same_setup: bool) -> bool:
        """Check trials that were scored alike, given best first."""
        scores = [t.score for t in ranked if math.isfinite(t.score)]
        tolerance = Tolerance(
            rounding=_ROUNDING if is_same_setup else _ROUNDING_IN_ANOTHER_SETUP,
            spread=max(scores, default=0) - min(scores, default=0) or math.inf,
            step=1 / self._subject.n_scored_rows,
            n_rivals=len(ranked),
            is_unseeded=self._subject.is_unseeded,
        )
        # A perfect score survives many a change, so it needs a second trial beside it.
        telling = (t for t in ranked if abs(t.result.score) not in (0, 1, math.inf))
        chosen = [*filter(self.has_rerun, ranked), ranked[0], *itertools.islice(telling, 1)]
        return all(self._agrees(trial, tolerance) for trial in chosen)

    def _agrees(self, trial: StoredTrial, tolerance: Tolerance) -> bool:
        runs = self._runs.setdefault((trial.record.key, trial.first_fold), [])
        if tolerance.agrees(trial.result, self._reruns(trial, runs)):
            return True
        self.disagreement = self.disagreement or self._describe(trial.result, runs[0])
        return False

    def _reruns(self, trial: StoredTrial, runs: list[FoldResult]) -> Iterator[FoldResult]:
        yield from list(runs)
        self._pool = self._pool or self.enter_context(open_pool(self._evaluator, self._n_jobs))
        while True:
            self._pool.submit(Job(trial.record.number, trial.candidate, (trial.first_fold,)))
            runs.append(self._pool.collect()[1][trial.first_fold])
            yield runs[-1]

    def _describe(self, stored: FoldResult, again: FoldResult) -> str:
        if again.failed:
            return "it failed"
        name, sign = self._evaluator.metric[:2]
        pairs = [(name, sign * stored.score + 0.0, sign * again.score + 0.0)]
        pairs += [
            (name, score, again.test.get(name, math.nan)) for name, score in stored.test.items()
        ]
        changes = (
            f"its {name} went from {old:.12g} to {new:.12g}"
            for name, old, new in pairs
            if old != new
        )
        return next(changes, "its predictions differ")
