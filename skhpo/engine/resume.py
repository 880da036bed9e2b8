"""Give a search its history: record its fits, stand in for those it has, and warm-start it."""

from __future__ import annotations

import json
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from skhpo.engine.job import Evaluator
from skhpo.engine.options import SearchOptions
from skhpo.engine.pool import on_driver
from skhpo.engine.recheck import Recheck
from skhpo.engine.state import Observer, SearchState
from skhpo.engine.stored import StoredTrials, carry_over, choose_carried, keep_winner
from skhpo.fingerprint import fingerprint
from skhpo.history import store
from skhpo.history.experiment import Experiment, Record
from skhpo.history.history import History, as_history
from skhpo.history.identity import OVERRIDE, Identity
from skhpo.history.recorder import HistoryWarning, Recorder
from skhpo.history.values import plain
from skhpo.trial import Candidate, FoldResult, Trial, without_frames
from skhpo.warm_start.placement import Placement
from skhpo.warm_start.profile import profile
from skhpo.warm_start.resemblance import variables
from skhpo.warm_start.review import Review

_CONFINING_SAMPLERS = ("GridSampler", "PartialFixedSampler")


def attach_history(state: SearchState, evaluator: Evaluator, options: SearchOptions) -> None:
    """Give a search that is about to run its history, and follow `options.warm_start`."""
    if options.history is None:
        if options.warm_start:
            raise ValueError("warm_start needs past searches. Pass history='runs.joblib' too.")
        return
    sampler = type(options.sampler).__name__
    if sampler in _CONFINING_SAMPLERS and options.warm_start:
        raise ValueError(
            f"warm_start would try settings that the {sampler} excludes. Put those limits in the "
            "search space and use another sampler, or set warm_start=False."
        )
    resume = Resume(as_history(options.history), evaluator, state, options)
    resume.open(may_add_trials=sampler not in _CONFINING_SAMPLERS)


class Resume(Observer):
    """One search's use of a history."""

    def __init__(
        self, history: History, evaluator: Evaluator, state: SearchState, options: SearchOptions
    ) -> None:
        self._history, self._evaluator = history, evaluator
        self._state, self._options = state, options
        self._lattice = state.strategy.lattice
        self._subject = evaluator.subject(self._lattice)
        self._identity = Identity(
            self._subject, self._lattice, options.n_jobs, history.assume_unchanged
        )
        self._held: dict[str, Record] = {}
        """What this very experiment has stored already."""
        self._is_recording = True
        self._has_explained = False
        evaluator.samples_outputs = True

    def open(self, may_add_trials: bool) -> None:
        """Find the experiment to continue or start one, and set the search on its course."""
        subject, state = self._subject, self._state
        past = list(store.load(self._history.path).values())
        data = profile(subject.X, subject.y, subject.task)
        new = self._describe(data.stored)
        same = self._checked([e for e in past[::-1] if not self._identity.difference(e)], new)
        if not same:
            self._explain_miss(new, past)
        self._stored = self._gather(same)
        resumed = next((each for each in same if each.search == new.search), None)
        self._earlier = same if may_add_trials and not self._visits_all() else []
        """The experiments whose trials this search may take as its own."""
        if resumed is not None:
            kept = {name: getattr(resumed, name) for name in ("id", "started", "origin", "plan")}
            new = replace(new, **kept)
            self._held = {record.key: record for record in resumed.records()}
        elif same:
            new = replace(new, origin=same[0].origin)
            is_new_space = any(each.space != new.space for each in self._earlier)
            if is_new_space or any(not each.search for each in self._earlier):
                new.plan["carried"] = choose_carried(self._stored, state, is_new_space)
        if self._options.warm_start:
            self._warm_start(Review(new, data, [e for e in past if e is not resumed]), new.plan)
        self._recorder, self._search = Recorder(self._history.path, new), new.search
        self._plan = new.plan
        state.observers.append(self)
        carried = new.plan.get("carried", ())
        # Measured time steers a search under a timeout, so its course cannot be taken again.
        if resumed and self._earlier and (state.budget.timeout or new.plan.get("timed")):
            carried = choose_carried(self._stored, state, is_new_space=False)
        carry_over(self._stored, carried, state)

    def recall(self, candidate: Candidate) -> Mapping[int, FoldResult]:
        folds = self._stored.recall(candidate)
        if not folds and self._stored.obstacle:
            self._explain(self._stored.obstacle)
        return folds

    def on_folds(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        record = self._record(number, candidate)
        held = self._held[record.key].folds if record.key in self._held else {}
        news = {f: _discreet(r) for f, r in folds.items() if not (r.reused and f in held)}
        if news and self._is_recording:
            self._recorder.add(record._replace(folds=news))

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        if leader is trial and self._is_recording:
            self._plan["leader"] = self._identity.key(trial.params)
        if trial.status == "raced_out":
            record = self._record(trial.number, Candidate(trial.node, trial.params))
            if not self._held.get(record.key, record).raced_out:
                self._recorder.add(record._replace(raced_out=True))

    def close(self) -> None:
        self._recorder.close()
        self.on_end()  # a search that is driven by ask and tell has no other end

    def on_end(self) -> None:
        state = self._state
        if self._earlier and state.stop_reason not in (None, "interrupted"):
            # Another seed with no smaller budget is a search of its own, and stays one.
            n_trials = len(state.trials)
            longer = (e for e in self._earlier if e.search == self._search or e.n_trials > n_trials)
            self._is_recording = False  # the winner stays on the record of its own experiment
            keep_winner(self._stored, (key for e in longer for key in e.trials["key"]), state)
            self._is_recording = True

    def _checked(self, same: Sequence[Experiment], new: Experiment) -> list[Experiment]:
        """Keep the experiments that a rerun agrees with, and note the others in `new`."""
        if self._history.assume_unchanged:
            outdated = {origin for each in same for origin in each.plan.get("refuted", ())}
            return [each for each in same if each.origin not in outdated]
        if new.unsure:
            self._warn(f"No score can be reused, now or later: {new.unsure}. {OVERRIDE}")
            return []
        confirmed: list[Experiment] = []
        obstacle = None
        with Recheck(self._evaluator, self._subject, self._options.n_jobs) as recheck:
            for origin in dict.fromkeys(each.origin for each in same):
                group = [each for each in same if each.origin == origin]
                stored = self._gather(group)
                verdict = recheck.confirms(stored, all(each.setup == new.setup for each in group))
                obstacle = obstacle or stored.obstacle
                if verdict:
                    confirmed += group
                elif verdict is not None:
                    new.plan.setdefault("refuted", []).append(origin)
        if not confirmed and (reason := recheck.disagreement or obstacle):
            self._explain(reason)
        return confirmed

    def _gather(self, experiments: Iterable[Experiment]) -> StoredTrials:
        return StoredTrials(experiments, self._identity, self._lattice, self._options.first)

    @on_driver()
    def _warm_start(self, review: Review, plan: dict[str, Any]) -> None:
        state, warm, seed = self._state, self._options.warm_start, self._options.seed
        if "prior" not in plan:
            plan["prior"] = review.plan(warm, Placement(self._lattice, self._identity.store), seed)
        # Results reach a search of every node in any order, so they must not steer it.
        state.strategy, state.warm_start_report = review.follow(
            plan["prior"], state.strategy, seed, adapts=not self._visits_all()
        )

    def _visits_all(self) -> bool:
        return self._state.budget.covers(self._lattice.size)

    def _describe(self, data: dict[str, Any]) -> Experiment:
        identity, subject, tags = self._identity, self._subject, self._history.tags
        options, lineage = self._options, self._options.lineage
        # These decide which candidates come up. A budget only decides how many do.
        course = [
            *map(plain, (options.seed, options.strategy, options.sampler, options.warm_start))
        ]
        course += [identity.settings(candidate.params) for candidate in options.first]
        return Experiment(
            id=(id := uuid.uuid4().hex[:12]),
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            tags=dict(tags),
            task=subject.task,
            family=subject.family,
            model={name: plain(value) for name, value in subject.model.items()},
            data=data,
            metric=str(self._state.metric.name),
            sign=int(self._state.metric.sign),
            n_folds=self._state.n_folds,
            space=identity.space,
            identity=identity.parts,
            libraries=identity.libraries,
            setup=identity.setup,
            origin=id,
            unsure=subject.unsure or "",
            search=fingerprint(json.dumps([identity.space, course, tags], sort_keys=True)),
            lineage=[lineage.family, lineage.member],
            plan={"timed": options.budget.timeout is not None},
        )

    def _record(self, number: int, candidate: Candidate) -> Record:
        params = {name: self._identity.store(value) for name, value in candidate.params.items()}
        return Record(self._identity.key(candidate.params), number, params, False, {})

    def _explain_miss(self, new: Experiment, past: Iterable[Experiment]) -> None:
        """Speak up if the user may well have expected to resume."""
        nearly = _most_alike(new, past)
        if nearly is None or not (reason := self._identity.difference(nearly)):
            return
        is_expected = self._options.warm_start or self._options.lineage.member
        changed = {name for name, part in new.identity.items() if nearly.identity.get(name) != part}
        if "data" not in changed or (changed <= {"data", "splits"} and not is_expected):
            self._explain(reason)

    def _explain(self, reason: str) -> None:
        self._warn(f"Stored scores in {self._history.path.name} are not reused: {reason}")

    def _warn(self, message: str) -> None:
        if not self._has_explained:
            self._has_explained = True
            warnings.warn(message, HistoryWarning, stacklevel=2)


def _most_alike(new: Experiment, past: Iterable[Experiment]) -> Experiment | None:
    def agreement(other: Experiment) -> tuple[bool, int]:
        same = [name for name, part in new.identity.items() if other.identity.get(name) == part]
        return "data" in same, len(same)

    names = set(variables(new))
    kin = [e for e in past if e.family == new.family and not names.isdisjoint(variables(e))]
    return max(reversed(kin), key=agreement, default=None)


def _discreet(result: FoldResult) -> FoldResult:
    """Keep only the kind of an error, since its message may quote the data."""
    if result.error is None:
        return result
    line = without_frames(result.error).partition("\n")[0]
    return replace(result, error=line.partition(":")[0][:100] or "Error")
