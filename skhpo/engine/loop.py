"""The one search loop: propose, run, race, record."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field

from skhpo.engine.job import Evaluator, Folds, Job, is_beaten
from skhpo.engine.pool import Pool
from skhpo.engine.schedule import Schedule
from skhpo.engine.scorer_check import ScorerCheck
from skhpo.engine.state import SearchState
from skhpo.trial import Candidate, Trial


@dataclass
class _Running:
    """A candidate that has folds left."""

    number: int
    candidate: Candidate
    stored: Folds
    in_full: bool = False
    """Whether it runs every fold whatever its scores."""
    revises: Trial | None = None
    done: Folds = field(default_factory=dict)
    jobs_out: int = 0
    cut_short: bool = False


class Loop:
    """Keeps a fixed number of jobs out, and takes their results in the order of dispatch.

    That order is what makes a parallel search reproducible. A search that no
    result can steer takes them as they come.
    """

    def __init__(
        self,
        state: SearchState,
        evaluator: Evaluator,
        pool: Pool,
        schedule: Schedule,
    ) -> None:
        self._state = state
        self._evaluator = evaluator
        self._pool = pool
        self._schedule = schedule
        self._score_blind = state.visits_all and not state.racing
        self._check = ScorerCheck(state.strategy, state.options.seed, not state.options.sampler)
        # `GridSearchCV` only warns of a scorer that always fails.
        self._check.is_open = state.leader is None and (
            evaluator.needs_scores or not self._score_blind
        )
        self._running: dict[int, _Running] = {}
        self._waiting: deque[Job] = deque()
        self._out: dict[Job, Folds | None] = {}

    def run(self) -> None:
        self._work()
        self._check.conclude()

    def finish(self, trial: Trial) -> None:
        """Run the folds that a raced-out trial lacks."""
        candidate = Candidate(trial.node, trial.params)
        done = {fold: result for fold, result in trial.folds.items() if not result.cut}
        stored = self._state.recall(candidate)
        self._running[trial.number] = _Running(trial.number, candidate, stored, True, trial, done)
        self._deal(self._running[trial.number])
        self._work()

    def _work(self) -> None:
        try:
            while self._dispatch():
                job = self._next_to_take()
                self._take(job, self._out.pop(job) or {})
        except KeyboardInterrupt:
            for job, folds in self._out.items():
                if folds is not None:
                    self._take(job, folds)
            raise

    def _dispatch(self) -> bool:
        """Fill the window, and say whether anything is out."""
        while len(self._out) < self._schedule.window and (self._waiting or self._start()):
            job = self._waiting.popleft()
            self._out[job] = None
            if all(fold in job.stored for fold in job.folds):
                self._arrive(job, job.run(self._evaluator))
            else:
                self._pool.submit(job)
        return bool(self._out)

    def _start(self) -> bool:
        number = self._state.n_asked
        candidate = self._state.ask(self._check.probe)
        if candidate is not None:
            in_full = any(candidate is given for given in self._state.first)
            stored = self._state.recall(candidate)
            self._running[number] = _Running(number, candidate, stored, in_full)
            self._deal(self._running[number])
        return candidate is not None

    def _deal(self, running: _Running) -> None:
        state, check = self._state, self._check
        race, pace = (None, None) if running.in_full else (state.race(), state.pace())
        order = list(range(state.n_folds) if race is None else race.order)
        if check.is_open:
            order.sort(key=lambda fold: fold != check.hardest_fold)
        # The first trial runs in full whatever the time: races and the winner both need one.
        is_first = running.number == 0 or running.revises is not None
        groups = self._schedule.deal(
            [fold for fold in order if fold not in running.done],
            n_done=len(running.done),
            racing=bool(state.racing) and not (is_first or running.in_full),
            trials_left=0 if state.stop_reason else state.most_trials - state.n_asked,
        )
        running.jobs_out = len(groups)
        known = dict(running.done), running.stored
        deadline = math.inf if is_first else state.deadline
        self._waiting.extend(
            Job(
                running.number,
                running.candidate,
                folds,
                *known,
                race,
                deadline,
                pace,
                check.is_open,
            )
            for folds in groups
        )

    def _next_to_take(self) -> Job:
        while True:
            for job, folds in self._out.items():
                if folds is not None:
                    return job
                if not self._score_blind:
                    break
            self._arrive(*self._pool.collect())

    def _arrive(self, job: Job, folds: Folds) -> None:
        self._out[job] = folds
        self._state.note(job.number, job.candidate, folds)

    def _take(self, job: Job, folds: Folds) -> None:
        running = self._running[job.number]
        running.done.update(folds)
        running.jobs_out -= 1
        if len(folds) < len(job.folds) and not job.is_decided({**job.earlier, **folds}):
            running.cut_short = True
        if running.jobs_out:
            return
        state, done = self._state, running.done
        race = None if running.in_full else state.race()
        if len(done) == state.n_folds or job.is_decided(done) or is_beaten(race, done):
            if running.revises is not None:
                state.revise(running.revises, done)
            else:
                self._check.tell(state.tell(running.number, running.candidate, done))
        elif running.cut_short:
            # Neither complete nor beaten, so its partial mean would only mislead.
            state.stop_reason = "timeout"
        else:
            self._deal(running)
            return
        del self._running[job.number]
