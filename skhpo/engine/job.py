"""The unit of work that is handed to a worker."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from skhpo.history.subject import Subject
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.pacing import Pace, Pruner, Trend
from skhpo.trial import Candidate, FoldResult, Metric, OutOfTime

Folds = dict[int, FoldResult]
Report = Callable[[int, FoldResult], bool]
"""Takes a count and its result, and says whether to go on to the next count."""

_COUNTS_KEPT = 6, 4, 3  # the most counts that stay in a race after 1, 2 and more folds
_SPARE_TIME = 1.5  # a fit is stopped only at a count, and the next one takes longer


class Counted(NamedTuple):
    """A parameter, such as the number of trees, whose smaller values a fit scores on its way."""

    key: str
    earliest_stop: float = math.inf
    """The count from which scores so far foretell later ones, so that a fit may be given up."""
    overfits: bool = False
    """Whether a greater count can be worse, other than by chance."""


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
    n_sample_rows: int = 0
    """The rows that a fit gets under `Job.on_sample`; 0 if candidates are not to be screened."""
    overlap: int = 1
    """How many jobs to overlap in this process when `n_jobs` asks for no workers."""
    costly_start: bool = False
    """Whether a candidate's first fold in a process costs much more than its others."""
    survives_fork: bool = True
    samples_outputs: bool = False
    """Set by a history, to get `FoldResult.outputs` for the first fold."""
    cancelled: bool = False
    """Set when the search is interrupted, for fits that are running in threads."""

    @abstractmethod
    def evaluate(self, job: Job, fold: int) -> FoldResult:
        """Fit and score once."""

    def counted(self, params: Params) -> Counted | None:
        """Name the count, if `evaluate_counts` serves these parameters."""
        return None

    def evaluate_counts(self, job: Job, fold: int, counts: Sequence[int], report: Report) -> None:
        """Fit once, and `report` each of the rising `counts` until told to stop.

        Each result is what `evaluate` would give with that count, and all but one of those that
        come from one fit are `shared`.
        """
        raise NotImplementedError

    def ignored(self, params: Params) -> set[str]:
        """Name the parameters that cannot change a score, given the others."""
        return set()

    def cost(self, params: Params, picks_count: bool = False) -> float | None:
        """Model the milliseconds of a fit, with the count at which it is likely to be stopped."""
        return None

    def surcharge(self, params: Params) -> float:
        """Give a factor on the cost of a fit that picks its count, if a quicker one would do."""
        return 1

    def subject(self, lattice: Lattice) -> Subject:
        """Describe the problem to a history."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Free what was kept to speed up the next fit."""

    def failure(self, message: str) -> FoldResult:
        """Record a fit that took its worker down."""
        return FoldResult(math.nan, error=message)


@dataclass(frozen=True)
class Counts:
    """The sub-models that a job scores."""

    values: tuple[int, ...]
    known: Mapping[int, Mapping[int, FoldResult]]
    """By fold and count, results that need not be computed again."""
    keeps: Literal["all", "best", "largest"]
    """Unless all become trials, a fit may stop before the greatest."""
    prunes: bool = False
    """Whether only the promising ones are followed."""
    rivals: Pruner | None = None
    """Judges a score by fold, also where there is only one fold."""
    due: float = math.inf
    """The time by which every fold should have run, with fewer trees if need be."""

    @property
    def may_stop(self) -> bool:
        return self.prunes or self.due < math.inf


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
    race: Pruner | None = None
    deadline: float = math.inf
    """In seconds since the epoch, which workers share."""
    pace: Pace | None = None
    needs_score: bool = False
    """Whether to end at a fold that cannot be scored."""
    counts: Counts | None = None
    on_sample: bool = False
    """Whether to fit and score on a sample of the fold's rows."""

    def run(
        self, evaluator: Evaluator, on_fold: Callable[[Folds], None] = lambda done: None
    ) -> Folds:
        """Run the folds. `on_fold` gets the results so far after each."""
        done: Folds = {}
        for fold in self.folds:
            try:
                if fold not in self.stored:
                    self.check_time(evaluator)
                done[fold] = self.stored.get(fold) or self._fit(
                    evaluator, fold, {**self.earlier, **done}
                )
            except OutOfTime:
                break
            on_fold(done)
            if self.is_decided({**self.earlier, **done}):
                break
        return done

    def is_decided(self, folds: Mapping[int, FoldResult]) -> bool:
        """Say whether a candidate with these results need not run its other folds."""
        # A stored trial's count was picked on all its folds, so they are raced together.
        if any(result.picked_from and f not in folds for f, result in self.stored.items()):
            return False
        return not self._undecided(folds)

    def _undecided(self, folds: Mapping[int, FoldResult]) -> list[int]:
        """Give the counts that are still in the race, or [0] for a job without sub-models."""
        means = {}
        for count in self.counts.values if self.counts else (0,):
            own = of_count(folds, count)
            is_unscored = self.needs_score and any(result.unscored for result in own.values())
            if len(own) == len(folds) and not (is_unscored or is_beaten(self.race, own)):
                total = sum(result.score for result in own.values())
                means[count] = -math.inf if math.isnan(total) else total
        if folds and self.counts and self.counts.keeps == "largest":
            return list(means)[-1:]
        if not (folds and self.counts and self.counts.prunes):
            return list(means)
        n_kept = _COUNTS_KEPT[min(len(folds), len(_COUNTS_KEPT)) - 1]
        return sorted(sorted(means, key=lambda count: -means[count])[:n_kept])

    def _fit(self, evaluator: Evaluator, fold: int, done: Folds) -> FoldResult:
        if done:  # from here on, the folds judge it
            return replace(self, pace=None)._fit_rows(evaluator, fold, done)
        if self.pace is None or not evaluator.n_sample_rows:
            return self._fit_rows(evaluator, fold, done)
        counts = self.counts and replace(self.counts, rivals=None)
        sample = replace(self, on_sample=True, counts=counts)._fit_rows(evaluator, 0, {})
        scored = {n: r for n, r in (sample.sub_models or {0: sample}).items() if not r.failed}
        progress = {}
        if scored:  # a sample may lack a class, which says nothing about the candidate
            count, best = max(scored.items(), key=lambda item: item[1].score)
            progress = {evaluator.n_sample_rows: best.score}
            if self.pace.on(fold).is_lost(progress):
                estimate = best.score + self.pace.gains[fold]
                cut = replace(best, score=estimate, cut=True, progress=progress, shared=False)
                return FoldResult(0, sub_models={count: cut}) if count else cut
        whole = self._fit_rows(evaluator, fold, done)
        mark = partial(replace, was_screened=True, progress=progress)
        return mark(whole, sub_models={n: mark(r) for n, r in whole.sub_models.items()})

    def _fit_rows(self, evaluator: Evaluator, fold: int, done: Folds) -> FoldResult:
        if self.counts is None:
            return evaluator.evaluate(self, fold)
        return self._fit_counts(self.counts, evaluator, fold, done)

    def _fit_counts(
        self, counts: Counts, evaluator: Evaluator, fold: int, done: Folds
    ) -> FoldResult:
        wanted, known = self._undecided(done), counts.known.get(fold, {})
        found = {count: known[count] for count in wanted if count in known}
        trend: Pruner | None = None
        due = math.inf
        # The first fold finds how far to go, and the others follow it.
        if not done and (counted := evaluator.counted(self.candidate.params)):
            if counts.prunes:
                trend = Trend(
                    fold, counts.rivals, counted.earliest_stop, wanted[-1], counted.overfits
                )
            if counts.prunes and counted.overfits:
                # Scoring takes time too, and a booster is never at its best so early.
                wanted = [n for n in wanted if n >= min(counted.earliest_stop / 2, wanted[-1] / 2)]
            if counted.earliest_stop < math.inf:
                due = time.time() + (counts.due - time.time()) / evaluator.n_folds / _SPARE_TIME

        def report(count: int, result: FoldResult) -> bool:
            found[count] = result
            is_lost = trend is not None and trend.is_lost({n: r.score for n, r in found.items()})
            return not is_lost and time.time() <= due

        if missing := [count for count in wanted if count not in found]:
            evaluator.evaluate_counts(replace(self, earlier=done), fold, missing, report)
        return FoldResult(0, sub_models=found)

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


def of_count(folds: Mapping[int, FoldResult], count: int) -> Folds:
    """Give one sub-model's results. A result without sub-models stands for all of them."""
    found = ((f, r.sub_models.get(count) if r.sub_models else r) for f, r in folds.items())
    return {fold: result for fold, result in found if result is not None}


def is_beaten(race: Pruner | None, folds: Mapping[int, FoldResult]) -> bool:
    """Say whether a candidate with these results need not run its other folds."""
    if any(result.cut for result in folds.values()):
        return True
    if race is None or not folds:
        return False
    if any(result.failed for result in folds.values()):
        return True
    return race.is_lost({fold: result.score for fold, result in folds.items()})
