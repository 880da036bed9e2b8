"""How far the loop looks ahead, and how a candidate's folds are dealt into jobs.

Nothing here may depend on measured time: the same arguments must give the same search.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from skhpo.engine.joblib_internals import eval_expr

_JOBS_PER_WORKER_AT_MOST = 16
_MANY_WORKERS = 8


@dataclass(frozen=True)
class Schedule:
    workers: int
    window: int
    """The number of jobs that may be out at once."""
    keep_together: bool
    """Whether a candidate's folds are much cheaper in one worker than in several."""

    @classmethod
    def plan(cls, workers: int, pre_dispatch: int | str, keep_together: bool) -> Schedule:
        return cls(workers, _window(workers, pre_dispatch), keep_together)

    def deal(
        self, folds: Sequence[int], n_done: int, racing: bool, trials_left: float
    ) -> list[tuple[int, ...]]:
        """Group the `folds` that a candidate has left. It is dealt again if some remain.

        `racing` says whether it may yet be dropped, and `trials_left` how many candidates can
        follow it.
        """
        plenty_follow = trials_left >= 2 * self.workers
        if self.workers == 1 or (plenty_follow and (self.keep_together or not racing)):
            return [tuple(folds)]
        return [(fold,) for fold in folds[: self._stride(n_done, trials_left) if racing else None]]

    def _stride(self, n_done: int, trials_left: float) -> int:
        """Give the number of folds to run side by side before the race is looked at again."""
        # Each look waits for a whole window, and the strategy would hear last of the best.
        for_survivor = n_done + 1 if self.workers >= _MANY_WORKERS else 1
        for_idle_workers = math.ceil(self.workers / (min(trials_left, self.workers) + 1))
        return max(for_survivor, for_idle_workers)


def _window(workers: int, pre_dispatch: int | str) -> int:
    if pre_dispatch == "all":
        return 1 if workers == 1 else _JOBS_PER_WORKER_AT_MOST * workers
    try:
        window = int(eval_expr(str(pre_dispatch).replace("n_jobs", str(workers))))
    except ValueError:
        window = 0
    if window < 1:
        raise ValueError(
            "pre_dispatch must be 'all', a positive integer or an expression such as "
            f"'2*n_jobs', got {pre_dispatch!r}."
        )
    return 1 if workers == 1 else window
