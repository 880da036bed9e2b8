"""Run a stored fit again, to learn whether the stored scores are still the problem's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from skhpo.engine.job import Evaluator, Job, Pool
from skhpo.engine.pool import open_pool
from skhpo.engine.stored import StoredTrials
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
        self._runs: dict[str, dict[int, list[FoldResult]]] = {}
        self.disagreement: str | None = None
        """What the first check that failed found."""

    def confirms(self, stored: StoredTrials, is_same_setup: bool) -> bool | None:
        """Check trials that were scored alike. Give `None` if none of them lies in the space."""
        ranked = stored.ranked()
        rerun = [record for record in ranked if record.key in self._runs]
        # Once there is a change, older scores are worth a fit only if it may have been undone.
        if self.disagreement and not rerun:
            return False
        # A perfect score survives many a change, so it needs a second trial beside it.
        telling = (r for r in ranked if abs(r.uncut[min(r.uncut)].score) not in (0, 1, math.inf))
        chosen = [
            pair
            for each in (rerun, ranked, telling)
            for pair in itertools.islice(stored.located(each), 1)
        ]
        scores = [record.score for record in ranked if math.isfinite(record.score)]
        tolerance = Tolerance(
            rounding=_ROUNDING if is_same_setup else _ROUNDING_IN_ANOTHER_SETUP,
            spread=max(scores, default=0) - min(scores, default=0) or math.inf,
            step=1 / self._subject.n_scored_rows,
            n_rivals=len(ranked),
            patience=math.inf if self._subject.is_unseeded else sum(len(r.folds) for r in ranked),
        )
        for record, candidate in chosen:
            job = Job(record.number, candidate, (fold := min(record.uncut),))
            runs = self._runs.setdefault(record.key, {}).setdefault(fold, [])
            if not tolerance.agrees(record.folds[fold], self._reruns(job, runs)):
                self.disagreement = self.disagreement or self._describe(record.folds[fold], runs[0])
                return False
        return True if chosen else None

    def _reruns(self, job: Job, runs: list[FoldResult]) -> Iterator[FoldResult]:
        yield from list(runs)
        self._pool = self._pool or self.enter_context(open_pool(self._evaluator, self._n_jobs))
        while True:
            self._pool.submit(replace(job))  # a pool tells jobs apart by identity
            runs += self._pool.collect()[1].values()
            yield runs[-1]

    def _describe(self, stored: FoldResult, again: FoldResult) -> str:
        name, sign = self._evaluator.metric[:2]
        pairs = [(name, sign * stored.score + 0.0, sign * again.score + 0.0)]
        pairs += [(name, old, again.test.get(name, math.nan)) for name, old in stored.test.items()]
        changes = (f"its {n} went from {a:.12g} to {b:.12g}" for n, a, b in pairs if a != b)
        found = "it failed" if again.failed else next(changes, "its predictions differ")
        return (
            f"a stored fit was run again, and {found}. Something that the fits read may have "
            "changed, such as a file, the environment or the date."
        )
