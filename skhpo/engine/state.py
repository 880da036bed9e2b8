"""The state of one search: what was tried, what leads, and whether to go on."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from skhpo.engine.options import Budget, SearchOptions
from skhpo.engine.pool import on_driver
from skhpo.engine.proposals import Proposals
from skhpo.engine.ranking import standing
from skhpo.strategies.base import Strategy
from skhpo.strategies.pacing import Bars, Pace, Pruner
from skhpo.strategies.racing import Race, Racer
from skhpo.trial import Candidate, FoldResult, Metric, Node, Status, Trial
from skhpo.warm_start.review import WarmStartReport

StopReason = Literal["exhausted", "converged", "n_trials", "timeout", "stop_rule", "interrupted"]

_MOST_TO_PASS_OVER = 5  # in a row, as too slow for the time that is left
_HOPEFUL = 0.7  # the forecasts of time are rough


class Observer:
    """Follows a search from the driver: a progress bar, a history."""

    def on_start(self, state: SearchState) -> None:
        """Take the search just before it runs."""

    def recall(self, candidate: Candidate) -> Mapping[int, FoldResult]:
        """Give the results that are already known for `candidate`, by fold."""
        return {}

    def on_folds(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        """Take results as soon as they arrive, in any order."""

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        """Take each finished trial."""

    def on_end(self) -> None:
        """Act once the search has run its course, before a winner is chosen."""

    def close(self) -> None:
        """Let go of everything. It is called however the search ends."""


class SearchState:
    """Hands out candidates while the budget lasts, and keeps their trials."""

    def __init__(
        self,
        strategy: Strategy,
        budget: Budget,
        *,
        n_folds: int = 1,
        racing: bool | Literal["auto"] = False,
        metric: Metric = Metric(),  # noqa: B008
        visits_all: bool = False,
        paces: Callable[[Sequence[Trial], int], Pace] | None = None,
        options: SearchOptions | None = None,
        proposals: Proposals | None = None,
    ) -> None:
        proposals = proposals or Proposals(strategy, strategy.lattice.size)
        self.collapsed = proposals.collapsed
        self.options = options or SearchOptions()
        self.first = proposals.first
        self.strategy = strategy
        self.budget = budget
        self.n_folds = n_folds
        self.racing = racing if n_folds > 1 else False
        self.metric = metric
        self.visits_all = visits_all
        self.paces = paces
        self.observers: list[Observer] = []
        self.warm_start_report: WarmStartReport | None = None
        self.trials: list[Trial] = []
        self.leader: Trial | None = None
        self.stop_reason: StopReason | None = None
        self.workers = 1
        self.n_asked = 0
        self.n_fits = 0
        self.n_reused = 0
        self.started = time.time()
        self.deadline = self.started + (math.inf if budget.timeout is None else budget.timeout)
        self._has_passed_over = False
        self._racer = Racer()
        self._size = proposals.size
        self._seconds = proposals.seconds
        self._gives_up = bool(racing)

    @property
    def most_trials(self) -> int:
        """The number of trials that the search cannot exceed."""
        return min(self._size, self.budget.n_trials or self._size)

    @on_driver()
    def ask(self, probe: Callable[[], Candidate | None] = lambda: None) -> Candidate | None:
        """Give trial number `n_asked` its candidate, or `None` once the search is over.

        `probe` may give one in the strategy's place.
        """
        self.stop_reason = self.stop_reason or self._reason_to_stop()
        if self.stop_reason is not None:
            return None
        is_given = self.n_asked < len(self.first)
        for _ in range(_MOST_TO_PASS_OVER):
            if (candidate := (None if is_given else probe()) or self.strategy.ask()) is None:
                self.stop_reason = "timeout" if self._has_passed_over else "exhausted"
                return None
            if is_given or self._can_finish(candidate):
                self.n_asked += 1
                return candidate
            self._has_passed_over = True
        self.stop_reason = "timeout"
        return None

    def race(self) -> Race | None:
        return self._racer.race() if self.racing else None

    @property
    def gives_up(self) -> bool:
        """Whether a fit may be stopped when it looks hopeless."""
        return bool(self.racing) if self.n_folds > 1 else self._gives_up

    def rivals(self) -> Pruner | None:
        """Give what judges a score by fold, also where one fold leaves nothing to race."""
        return Bars({0: self.leader.score}) if self.n_folds == 1 and self.leader else self.race()

    def pace(self) -> Pace | None:
        return self.paces(self.trials, self.n_folds) if self.paces and self.gives_up else None

    def recall(self, candidate: Candidate) -> dict[int, FoldResult]:
        found = (item for observer in self.observers for item in observer.recall(candidate).items())
        return {fold: replace(r, shared=False) if r.shared else r for fold, r in found}

    def note(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        """Count results that have just arrived, and show them to the observers."""
        self.count(folds.values())
        self.show(number, candidate, folds)

    def count(self, results: Iterable[FoldResult]) -> None:
        for result in results:
            n_fits = 0 if result.shared else 1 + result.was_screened
            self.n_reused += n_fits * result.reused
            self.n_fits += n_fits * (not result.reused)

    def show(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        for observer in self.observers:
            observer.on_folds(number, candidate, folds)

    @on_driver()
    def tell(
        self,
        number: int,
        candidate: Candidate,
        folds: Mapping[int, FoldResult],
        asked: Node | None = None,
    ) -> Trial:
        """Close a trial with all the results that it will have.

        `asked` is the node that the strategy proposed, if the trial has another count.
        """
        trial = self._enter(number, candidate, folds)
        # A callable scorer shows only in its results that it has several metrics.
        has_several = any(result.test for result in folds.values())
        if self.racing == "auto" and has_several and self.options.guide is None:
            self.racing = False
        if self.racing:
            self._racer.tell(trial)
        self.strategy.tell(trial if asked is None else replace(trial, node=asked))
        for observer in self.observers:
            observer.on_trial(trial, self.leader)
        rule = self.budget.stop
        if self.stop_reason is None and callable(rule) and rule(self.trials):
            self.stop_reason = "stop_rule"
        return trial

    def revise(self, trial: Trial, folds: Mapping[int, FoldResult]) -> None:
        """Put a trial's results on every fold in its place, after the search."""
        self.trials = [other for other in self.trials if other.number != trial.number]
        trial = self._enter(trial.number, Candidate(trial.node, trial.params), folds)
        for observer in self.observers:
            observer.on_trial(trial, self.leader)

    def replay(self, trial: Trial) -> None:
        """Enter a trial of an earlier run as the next one."""
        candidate = Candidate(trial.node, trial.params)
        self.strategy.claim(candidate)
        self.note(self.n_asked, candidate, trial.folds)
        self.tell(self.n_asked, candidate, trial.folds)
        self.n_asked += 1

    def close(self) -> None:
        for observer in self.observers:
            observer.close()

    def _enter(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> Trial:
        if self.options.guide is not None:
            folds = self.options.guide(folds)
        n_whole = sum(not result.cut for result in folds.values())
        status: Status = "complete" if n_whole == self.n_folds else "raced_out"
        if any(result.failed for result in folds.values()):
            status = "failed"
        kept = {f: r if r.artifact is None else replace(r, artifact=None) for f, r in folds.items()}
        sign = self.metric.sign if self.metric.targets_are_values else 1
        trial = Trial(number, candidate.node, candidate.params, status, kept, sign)
        self.trials.append(trial)
        if status == "complete":
            rivals = trial, self.leader or trial
            self.leader = min(rivals, key=lambda t: standing(t, self.strategy.lattice))
        return trial

    def _can_finish(self, candidate: Candidate) -> bool:
        seconds = self._seconds(candidate) if self.leader else None
        rounds = math.ceil(self.n_folds / self.workers)
        return seconds is None or time.time() + _HOPEFUL * rounds * seconds <= self.deadline

    def _reason_to_stop(self) -> StopReason | None:
        if self.n_asked >= self._size and len(self.strategy.visited) >= self.strategy.lattice.size:
            return "exhausted"
        if self.budget.n_trials is not None and self.n_asked >= self.budget.n_trials:
            return "n_trials"
        if self.n_asked and time.time() > self.deadline:
            return "timeout"
        if self.budget.converges and self.strategy.converged():
            return "converged"
        return None
