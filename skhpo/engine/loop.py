"""The one search loop: propose, run, race, record."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field, replace

from skhpo.engine.groups import Group, Member, gather
from skhpo.engine.job import Counts, Evaluator, Folds, Job
from skhpo.engine.pool import Pool
from skhpo.engine.schedule import Schedule
from skhpo.engine.scorer_check import ScorerCheck
from skhpo.engine.state import SearchState
from skhpo.trial import Candidate, Trial

_FIRST_SHARE = 1 / 3  # of a timeout, for a first trial that can make do with fewer trees


@dataclass
class _Running:
    """A candidate that has folds left."""

    asked: Member
    group: Group
    stored: Folds
    counts: Counts | None = None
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
        state.workers = schedule.workers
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
        asked = Member(trial.number, Candidate(trial.node, trial.params))
        done = {fold: result for fold, result in trial.folds.items() if not result.cut}
        stored, _ = Group([asked]).recall(self._state, None)
        running = _Running(asked, Group([asked]), stored, in_full=True, revises=trial, done=done)
        self._running[trial.number] = running
        self._deal(running)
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
        state, number = self._state, self._state.n_asked
        if (candidate := state.ask(self._check.probe)) is None:
            return False
        in_full = any(candidate is given for given in state.first)
        group = gather(state, self._evaluator, asked := Member(number, candidate), in_full)
        known = group.recall(state, None if in_full else state.pace())
        running = self._running[number] = _Running(asked, group, *known, in_full)
        self._deal(running)
        return True

    def _deal(self, running: _Running) -> None:
        state, check, number = self._state, self._check, running.asked.number
        race, pace = (None, None) if running.in_full else (state.race(), state.pace())
        order = list(range(state.n_folds) if race is None else race.order)
        if check.is_open:
            order.sort(key=lambda fold: fold != check.hardest_fold)
        # The first trial runs in full whatever the time: races and the winner both need one.
        is_first = number == 0 or running.revises is not None
        left = [fold for fold in order if fold not in running.done]
        trials_left = 0 if state.stop_reason else state.most_trials - state.n_asked
        keeps_all = running.group.keeps == "all"
        dealt = self._schedule.deal(
            left,
            n_done=len(running.done),
            racing=bool(state.racing) and not (is_first or running.in_full),
            trials_left=trials_left / len(running.group.members) if keeps_all else trials_left,
        )
        if self._evaluator.n_sample_rows and pace and not running.done:
            dealt = dealt[:1]  # the others wait for its screening
        job = Job(
            number,
            running.group.fitted.candidate,
            (),
            earlier=dict(running.done),
            stored=running.stored,
            race=race,
            deadline=math.inf if is_first else state.deadline,
            pace=pace,
            needs_score=check.is_open,
            counts=running.counts if keeps_all else self._limited(running.counts, is_first),
        )
        running.jobs_out = len(dealt)
        self._waiting.extend(replace(job, folds=folds) for folds in dealt)

    def _limited(self, counts: Counts | None, is_first: bool) -> Counts | None:
        """Add the reasons to stop before the greatest count."""
        state = self._state
        share = _FIRST_SHARE if is_first else 1
        return counts and replace(
            counts,
            prunes=counts.keeps == "best" and state.gives_up,
            rivals=state.rivals(),
            due=state.started + share * (state.deadline - state.started),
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
        group = self._running[job.number].group
        for member, own in group.split(folds):
            if group.keeps != "all":
                self._state.count(own.values())
            elif own:
                self._state.note(member.number, member.candidate, own)

    def _take(self, job: Job, folds: Folds) -> None:
        running = self._running[job.number]
        running.done.update(folds)
        running.jobs_out -= 1
        if len(folds) < len(job.folds) and not job.is_decided({**job.earlier, **folds}):
            running.cut_short = True
        if running.jobs_out:
            return
        state, done = self._state, running.done
        now = replace(job, race=None if running.in_full else state.race())
        if len(done) == state.n_folds or job.is_decided(done) or now.is_decided(done):
            self._close(running)
        elif running.cut_short:
            # Neither complete nor beaten, so its partial mean would only mislead.
            state.stop_reason = "timeout"
        else:
            self._deal(running)
            return
        del self._running[job.number]

    def _close(self, running: _Running) -> None:
        state, group, asked = self._state, running.group, running.asked.candidate.node
        if running.revises is not None:
            state.revise(running.revises, running.done)
        elif group.keeps != "all":
            (number, candidate, _), folds = group.pick(running.done)
            state.show(number, candidate, folds)
            self._check.tell(state.tell(number, candidate, folds, asked))
        else:
            for (number, candidate, _), folds in group.split(running.done):
                node = asked if group.was_picked else None
                self._check.tell(state.tell(number, candidate, folds, node))
