"""The unit of work that is handed to a worker."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from skhpo.history.subject import Subject
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.pacing import Pace
from skhpo.strategies.racing import Race
from skhpo.trial import Candidate, FoldResult, Metric

Folds = dict[int, FoldResult]


class OutOfTime(BaseException):
    """Ends a fit at the deadline. Not an `Exception`, so that nothing records it as a failure."""


class Evaluator(ABC):
    """Scores parameters on one fold. It is sent once to each worker."""

    n_folds: int = 1
    metric: Metric = Metric()
    has_several_metrics: bool = False
    needs_scores: bool = False
    """Whether a scorer that always fails is an error even where `GridSearchCV` only warns."""
    is_drop_in: bool = False
    """Set when scores must be `GridSearchCV`'s even for steps that use NumPy's global seed."""
    reports_progress: bool = False
    """Whether a fit follows `Job.pace`, and so can be given up between steps."""
    overlap: int = 1
    """How many jobs to overlap in this process when `n_jobs` asks for no workers."""
    costly_start: bool = False
    """Whether a candidate's first fold in a process costs much more than its others."""
    survives_fork: bool = True
    samples_outputs: bool = False
    """Set by a history, to get `FoldResult.outputs` for the first fold."""
    cancelled: bool = False
    """Set when the search is interrupted, for fits that are running in threads."""
    watch: Callable[[Callable[[], FoldResult]], FoldResult] | None = None
    """Set by a history, to run each fit and follow the files that it reads."""

    @abstractmethod
    def evaluate(self, job: Job, fold: int) -> FoldResult:
        """Fit and score once."""

    def subject(self, lattice: Lattice) -> Subject:
        """Describe the problem to a history."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Free what was kept to speed up the next fit."""

    def failure(self, message: str) -> FoldResult:
        """Record a fit that took its worker down."""
        return FoldResult(math.nan, error=message)


@dataclass(frozen=True, eq=False)
class Job:
    """Some folds of one candidate, to run in order until its race is lost."""

    number: int
    candidate: Candidate
    folds: tuple[int, ...]
    earlier: Mapping[int, FoldResult] = field(default_factory=dict)
    """The candidate's results from earlier jobs."""
    stored: Mapping[int, FoldResult] = field(default_factory=dict)
    """Results that stand in for fits."""
    race: Race | None = None
    deadline: float = math.inf
    """In seconds since the epoch, which workers share."""
    pace: Pace | None = None
    needs_score: bool = False
    """Whether to end at a fold that cannot be scored."""

    def run(
        self, evaluator: Evaluator, on_fold: Callable[[Folds], None] = lambda done: None
    ) -> Folds:
        """Run the folds. `on_fold` gets the results so far after each."""
        done: Folds = {}
        for fold in self.folds:
            try:
                if fold not in self.stored:
                    self.check_time(evaluator)
                done[fold] = self.stored.get(fold) or self._fit(evaluator, fold)
            except OutOfTime:
                break
            on_fold(done)
            if self.is_decided({**self.earlier, **done}):
                break
        return done

    def is_decided(self, folds: Mapping[int, FoldResult]) -> bool:
        """Say whether a candidate with these results need not run its other folds."""
        is_unscored = self.needs_score and any(result.unscored for result in folds.values())
        return is_unscored or is_beaten(self.race, folds)

    def _fit(self, evaluator: Evaluator, fold: int) -> FoldResult:
        fit = partial(evaluator.evaluate, self, fold)
        return evaluator.watch(fit) if evaluator.watch else fit()

    def check_time(self, evaluator: Evaluator) -> None:
        if evaluator.cancelled or time.time() > self.deadline:
            raise OutOfTime


class Pool(ABC):
    """Runs jobs and hands back their results as they finish."""

    workers = 1
    shares_memory = True

    @abstractmethod
    def submit(self, job: Job) -> None: ...

    @abstractmethod
    def collect(self) -> tuple[Job, Folds]:
        """Wait for any submitted job."""

    def close(self, abort: bool) -> None:  # noqa: B027
        """Release the workers; with `abort`, without waiting for their jobs."""


def is_beaten(race: Race | None, folds: Mapping[int, FoldResult]) -> bool:
    """Say whether a candidate with these results need not run its other folds."""
    if race is None or not folds:
        return False
    if any(result.failed for result in folds.values()):
        return True
    return race.is_lost({fold: result.score for fold, result in folds.items()})
