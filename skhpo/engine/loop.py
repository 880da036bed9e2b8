"""The one search loop: propose, run, race, record."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field

from skhpo.engine.job import Evaluator, Folds, Job, is_beaten
from skhpo.engine.pool import Pool
from skhpo.engine.schedule import Schedule
from skhpo.engine.state import SearchState
from skhpo.trial import Candidate


@dataclass
class _Running:
    """A candidate that has folds left."""

    number: int
    candidate: Candidate
    stored: Folds
    done: Folds = field(default_factory=dict)
    jobs_out: int = 0
    cut_short: bool = False


class Loop:
    """Keeps a fixed number of jobs out, and takes their results in the order of dispatch.

    That order is what makes a parallel search reproducible. A `score_blind` search, which no
    result can steer, takes them as they come.
    """

    def __init__(
        self,
        state: SearchState,
        evaluator: Evaluator,
        pool: Pool,
        schedule: Schedule,
        score_blind: bool,
    ) -> None:
        self._state = state
        self._evaluator = evaluator
        self._pool = pool
        self._schedule = schedule
        self._score_blind = score_blind
        self._running: dict[int, _Running] = {}
        self._waiting: deque[Job] = deque()
        self._out: dict[Job, Folds | None] = {}

    def run(self) -> None:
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
        candidate = self._state.ask()
        if candidate is not None:
            self._running[number] = _Running(number, candidate, self._state.recall(candidate))
            self._deal(self._running[number])
        return candidate is not None

    def _deal(self, running: _Running) -> None:
        state, race = self._state, self._state.race()
        order = range(state.n_folds) if race is None else race.order
        # The first trial runs in full whatever the time: races and the winner both need one.
        is_first = running.number == 0
        groups = self._schedule.deal(
            [fold for fold in order if fold not in running.done],
            n_done=len(running.done),
            racing=bool(state.racing) and not is_first,
            trials_left=0 if state.stop_reason else state.most_trials - state.n_asked,
        )
        running.jobs_out = len(groups)
        known = dict(running.done), running.stored
        deadline, pace = math.inf if is_first else state.deadline, state.pace()
        self._waiting.extend(
            Job(running.number, running.candidate, folds, *known, race, deadline, pace)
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
        if len(folds) < len(job.folds) and not is_beaten(job.race, {**job.earlier, **folds}):
            running.cut_short = True
        if running.jobs_out:
            return
        races = job.race, self._state.race()
        if len(running.done) == self._state.n_folds or any(
            is_beaten(race, running.done) for race in races
        ):
            self._state.tell(running.number, running.candidate, running.done)
        elif running.cut_short:
            # Neither complete nor beaten, so its partial mean would only mislead.
            self._state.stop_reason = "timeout"
        else:
            self._deal(running)
            return
        del self._running[job.number]
