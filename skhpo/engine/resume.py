"""Give a search its history: record its fits, stand in for those it has, and warm-start it."""

from __future__ import annotations

import json
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from skhpo.engine.carry_over import carry_over, choose_carried
from skhpo.engine.job import Evaluator
from skhpo.engine.options import SearchOptions
from skhpo.engine.state import Observer, SearchState
from skhpo.fingerprint import fingerprint
from skhpo.history import store
from skhpo.history.experiment import Experiment, Record, is_whole
from skhpo.history.history import History, as_history
from skhpo.history.identity import Identity
from skhpo.history.inputs import CHANGED, OTHER_CODE, Inputs, Watch, combine
from skhpo.history.recorder import HistoryWarning, Recorder
from skhpo.history.subject import Lineage, Subject
from skhpo.history.values import plain
from skhpo.trial import Candidate, FoldResult, Trial, without_frames
from skhpo.warm_start.placement import Placement
from skhpo.warm_start.profile import profile
from skhpo.warm_start.resemblance import variables
from skhpo.warm_start.review import Review, WarmStartReport

_CONFINING_SAMPLERS = ("GridSampler", "PartialFixedSampler")
_OVERRIDE = "If it changes no score, pass History(path, assume_unchanged=True)."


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
    subject = evaluator.subject(state.strategy.lattice)
    resume = Resume(as_history(options.history), subject, state, sampler not in _CONFINING_SAMPLERS)
    state.warm_start_report = resume.open(options)
    evaluator.watch = resume.watch


class Resume(Observer):
    """One search's use of a history."""

    def __init__(
        self, history: History, subject: Subject, state: SearchState, may_carry: bool
    ) -> None:
        self._history, self._subject, self._state = history, subject, state
        self._may_carry = may_carry and not self._visits_all()
        self._past = store.load(history.path)
        self._identity = Identity(subject, state.strategy.lattice)
        self.watch: Callable[..., FoldResult] = Watch(self._identity.code)
        self._known: dict[str, Record] = {}
        self._known_settings: set[str] = set()
        self._held: dict[str, Record] = {}
        """What this very experiment has stored already."""
        self._has_explained = False

    def open(self, options: SearchOptions) -> WarmStartReport | None:
        """Find the experiment to continue or start one, and set the search on its course."""
        subject, state = self._subject, self._state
        warm, seed, lineage = options.warm_start, options.seed, options.lineage
        # These decide which candidates come up. A budget only decides how many do.
        course = [seed, *map(plain, (options.strategy, options.sampler, warm))]
        data = profile(subject.X, subject.y, subject.task)
        new = self._describe(course, lineage, data.stored)
        same = self._gather(new)
        resumed = next((past for past in reversed(same) if past.search == new.search), None)
        others = [past for past in self._past.values() if past is not resumed]
        review = Review(new, data, others) if warm else None
        if resumed is not None:
            new = replace(new, id=resumed.id, started=resumed.started, plan=resumed.plan)
            self._held = {record.key: record for record in resumed.records()}
        else:
            if self._may_carry and any(past.space != new.space for past in same):
                new.plan["carried"] = choose_carried(self._known.values(), self._identity, state)
            if review is not None:
                placement = Placement(state.strategy.lattice, self._identity.store)
                new.plan["prior"] = review.plan(warm, placement, seed)
        if not same:
            self._explain_miss(new, is_expected=bool(warm or lineage.member))
        self._past = {}
        self._recorder = Recorder(self._history.path, new)
        state.observers.append(self)
        report = None
        if review is not None:
            # Results reach a search of every node in any order, so they must not steer it.
            state.strategy, report = review.follow(
                new.plan["prior"], state.strategy, seed, adapts=not self._visits_all()
            )
        carried = [self._known[key] for key in new.plan.get("carried", ()) if key in self._known]
        carry_over(carried, self._identity, state)
        return report

    def recall(self, candidate: Candidate) -> Mapping[int, FoldResult]:
        key = self._identity.key(candidate.params)
        if key not in self._known:
            if key.partition("-")[0] in self._known_settings:
                self._explain("the model that is built, or its starting weights, have changed.")
            return {}
        if key in self._identity.doubts and not self._history.assume_unchanged:
            self._explain(f"{self._identity.doubts[key]}. {_OVERRIDE}")
            return {}
        return self._known[key].folds

    def on_folds(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        record = self._record(number, candidate)
        held = self._held[record.key].folds if record.key in self._held else {}
        news = {f: _discreet(r) for f, r in folds.items() if not (r.reused and f in held)}
        inputs: Inputs = {}
        for result in folds.values():
            combine(inputs, result.inputs)
        if news:
            self._recorder.add(record._replace(folds=news), inputs)
        if inputs.get(OTHER_CODE) == CHANGED:
            self._warn(
                "The workers hold another version of your modules than this process does, so "
                "these scores will not be reused. Restart Python after editing a module."
            )

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        if trial.status == "raced_out":
            record = self._record(trial.number, Candidate(trial.node, trial.params))
            if not self._held.get(record.key, record).raced_out:
                self._recorder.add(record._replace(raced_out=True), {})

    def close(self) -> None:
        self._recorder.close()

    def _describe(self, course: list[Any], lineage: Lineage, data: dict[str, Any]) -> Experiment:
        identity, subject, tags = self._identity, self._subject, self._history.tags
        return Experiment(
            id=uuid.uuid4().hex[:12],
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
            files=dict(identity.files),
            unsure=identity.unsure or "",
            search=fingerprint(json.dumps([identity.space, course, tags], sort_keys=True)),
            lineage=[lineage.family, lineage.member],
            plan={},
        )

    def _gather(self, new: Experiment) -> list[Experiment]:
        """Find the experiments on the very same problem, and take in their results."""
        is_trusted = self._history.assume_unchanged
        if new.unsure and not is_trusted:
            self._warn(f"No score can be reused, now or later: {new.unsure}. {_OVERRIDE}")
            return []
        same = [
            past
            for past in self._past.values()
            if past.identity == new.identity
            and (is_trusted or not past.unsure)
            and self._identity.difference(past) is None
        ]
        for past in same:
            combine(new.files, past.files)
            for record in past.records():
                usable = {
                    fold: replace(result, reused=True)
                    for fold, result in record.folds.items()
                    if is_whole(result) and (result.train or not self._subject.needs_train_scores)
                }
                if usable:
                    earlier = self._known.get(record.key, record._replace(folds={}))
                    self._known[record.key] = earlier._replace(folds={**usable, **earlier.folds})
        self._known_settings = {key.partition("-")[0] for key in self._known}
        return same

    def _visits_all(self) -> bool:
        return self._state.budget.covers(self._state.strategy.lattice.size)

    def _record(self, number: int, candidate: Candidate) -> Record:
        params = {name: self._identity.store(value) for name, value in candidate.params.items()}
        return Record(self._identity.key(candidate.params), number, params, False, {})

    def _explain_miss(self, new: Experiment, is_expected: bool) -> None:
        """Speak up if the user may well have expected to resume."""
        nearly = _most_alike(new, self._past.values())
        if nearly is None:
            return
        changed = {name for name, part in new.identity.items() if nearly.identity.get(name) != part}
        if "data" not in changed or (changed <= {"data", "splits"} and not is_expected):
            self._explain(self._identity.difference(nearly) or f"{nearly.unsure}. {_OVERRIDE}")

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
