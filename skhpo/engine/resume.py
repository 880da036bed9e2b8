"""Give a search its history: record its fits, stand in for those it has, and warm-start it."""

from __future__ import annotations

import json
import math
import uuid
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from skhpo.engine.job import Evaluator
from skhpo.engine.options import SearchOptions
from skhpo.engine.pool import on_driver
from skhpo.engine.recheck import Recheck
from skhpo.engine.state import Observer, SearchState
from skhpo.engine.stored import Locator, StoredTrial, carry_over, choose_carried, enter_winner
from skhpo.fingerprint import fingerprint
from skhpo.history import store
from skhpo.history.experiment import Experiment, Record, is_whole, merge
from skhpo.history.history import History, as_history
from skhpo.history.identity import Identity
from skhpo.history.recorder import HistoryWarning, Recorder
from skhpo.history.values import plain
from skhpo.trial import Candidate, FoldResult, Trial, without_frames
from skhpo.warm_start.placement import Placement
from skhpo.warm_start.profile import profile
from skhpo.warm_start.resemblance import variables
from skhpo.warm_start.review import Review, WarmStartReport

_CONFINING_SAMPLERS = ("GridSampler", "PartialFixedSampler")
_OVERRIDE = "If it changes no score, pass History(path, assume_unchanged=True)."
_OTHER_MODEL = (
    "the model that is built, its starting weights, or a file that a parameter names has changed."
)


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
    state.warm_start_report = resume.open(may_add_trials=sampler not in _CONFINING_SAMPLERS)


class Resume(Observer):
    """One search's use of a history."""

    def __init__(
        self, history: History, evaluator: Evaluator, state: SearchState, options: SearchOptions
    ) -> None:
        self._history, self._evaluator = history, evaluator
        self._state, self._options = state, options
        lattice = state.strategy.lattice
        self._subject = evaluator.subject(lattice)
        self._identity = Identity(self._subject, lattice, options.n_jobs)
        self._locator = Locator(self._identity, lattice, options.first)
        self._known: dict[str, Record] = {}
        self._known_settings: set[str] = set()
        self._held: dict[str, Record] = {}
        """What this very experiment has stored already."""
        self._winners: list[tuple[float, StoredTrial]] = []
        """For each earlier run, its number of trials and the best of them."""
        self._borrowed: str | None = None
        """The key of the one that was entered. It stays on the record of its own experiment."""
        self._has_explained = False
        evaluator.samples_outputs = True

    def open(self, may_add_trials: bool) -> WarmStartReport | None:
        """Find the experiment to continue or start one, and set the search on its course."""
        subject, state, options = self._subject, self._state, self._options
        warm, seed, lattice = options.warm_start, options.seed, state.strategy.lattice
        visits_all = state.budget.covers(lattice.size)
        past = list(store.load(self._history.path).values())
        data = profile(subject.X, subject.y, subject.task)
        new = self._describe(data.stored)
        same = self._checked(self._same_problem(past), new)
        if not same:
            self._explain_miss(new, past, is_expected=bool(warm or options.lineage.member))
        self._known = self._usable(same)
        self._known_settings = {record.settings for record in self._known.values()}
        resumed = next((each for each in same if each.search == new.search), None)
        if resumed is not None:
            kept = {name: getattr(resumed, name) for name in ("id", "started", "origin", "plan")}
            new = replace(new, **kept)
            self._held = {record.key: record for record in resumed.records()}
        elif same:
            new = replace(new, origin=same[0].origin)
        ranked = self._ranked(self._known) if may_add_trials and not visits_all else []
        self._note_winners(ranked, same, resumed)
        is_new_space = any(each.space != new.space for each in same)
        if resumed is None and (is_new_space or any(not each.search for each in same)):
            new.plan["carried"] = choose_carried(ranked, state, is_new_space)
        report = None
        if warm:
            with on_driver():
                review = Review(new, data, [each for each in past if each is not resumed])
                if resumed is None:
                    placement = Placement(lattice, self._identity.store)
                    new.plan["prior"] = review.plan(warm, placement, seed)
                # Results reach a search of every node in any order, so they must not steer it.
                state.strategy, report = review.follow(
                    new.plan["prior"], state.strategy, seed, adapts=not visits_all
                )
        self._recorder = Recorder(self._history.path, new)
        state.observers.append(self)
        by_key = {trial.record.key: trial for trial in ranked}
        carried = (by_key[key] for key in new.plan.get("carried", ()) if key in by_key)
        carry_over((trial for trial in carried if self.recall(trial.candidate)), state)
        return report

    def recall(self, candidate: Candidate) -> Mapping[int, FoldResult]:
        if not self._known or self._identity.settings(candidate.params) not in self._known_settings:
            return {}
        if obstacle := self._obstacle(candidate, self._known):
            self._explain(obstacle)
            return {}
        return self._known[self._identity.key(candidate.params)].folds

    def on_folds(self, number: int, candidate: Candidate, folds: Mapping[int, FoldResult]) -> None:
        record = self._record(number, candidate)
        held = self._held[record.key].folds if record.key in self._held else {}
        news = {f: _discreet(r) for f, r in folds.items() if not (r.reused and f in held)}
        if news and record.key != self._borrowed:
            self._recorder.add(record._replace(folds=news))

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        if trial.status == "raced_out":
            record = self._record(trial.number, Candidate(trial.node, trial.params))
            if not self._held.get(record.key, record).raced_out:
                self._recorder.add(record._replace(raced_out=True))

    def close(self) -> None:
        self._recorder.close()
        if self._state.stop_reason not in (None, "interrupted"):
            self._keep_stored_winner()

    def _same_problem(self, past: Sequence[Experiment]) -> list[Experiment]:
        """Find the experiments whose digests are this problem's, newest first."""
        is_trusted = self._history.assume_unchanged
        if self._subject.unsure and not is_trusted:
            self._warn(f"No score can be reused, now or later: {self._subject.unsure}. {_OVERRIDE}")
            return []
        checkable = (each for each in reversed(past) if is_trusted or not each.unsure)
        return [each for each in checkable if self._identity.difference(each) is None]

    def _checked(self, same: Sequence[Experiment], new: Experiment) -> list[Experiment]:
        """Keep the experiments that a rerun agrees with, and note the others in `new`."""
        if self._history.assume_unchanged:
            outdated = {origin for each in same for origin in each.plan.get("refuted", ())}
            return [each for each in same if each.origin not in outdated]
        confirmed: list[Experiment] = []
        obstacle = None
        with Recheck(self._evaluator, self._subject, self._options.n_jobs) as recheck:
            for origin in dict.fromkeys(each.origin for each in same):
                group = [each for each in same if each.origin == origin]
                ranked = self._ranked(self._usable(group))
                # A trial whose own model or file has changed says nothing of the others.
                while ranked and (
                    obstacle := self._obstacle(ranked[0].candidate, [ranked[0].record.key])
                ):
                    del ranked[0]
                if not ranked:
                    continue
                # Once there is a change, older scores are worth a fit only if it has been undone.
                is_hopeless = recheck.disagreement and not any(map(recheck.has_rerun, ranked))
                is_same_setup = all(each.setup == new.setup for each in group)
                if not is_hopeless and recheck.confirms(ranked, is_same_setup):
                    confirmed += group
                else:
                    new.plan.setdefault("refuted", []).append(origin)
            if recheck.disagreement and not confirmed:
                self._explain(
                    f"a stored fit was run again, and {recheck.disagreement}. Something that the "
                    "fits read may have changed, such as a file, the environment or the date."
                )
        if obstacle and not confirmed:
            self._explain(obstacle)
        return confirmed

    def _obstacle(self, candidate: Candidate, keys: Container[str]) -> str | None:
        """Say why a candidate cannot take the scores that are stored for its settings."""
        key = self._identity.key(candidate.params)
        if key in self._identity.doubts and not self._history.assume_unchanged:
            return f"{self._identity.doubts[key]}. {_OVERRIDE}"
        return None if key in keys else _OTHER_MODEL

    def _usable(self, experiments: Iterable[Experiment]) -> dict[str, Record]:
        """Give the stored fits that can stand in for this search's."""
        records = []
        for record in (record for each in experiments for record in each.records()):
            folds = {
                fold: replace(result, reused=True)
                for fold, result in record.folds.items()
                if is_whole(result)
                and (result.train or result.cut or not self._subject.needs_train_scores)
            }
            records += [record._replace(folds=folds)] if folds else []
        return merge(records, self._state.n_folds)

    def _ranked(self, records: Mapping[str, Record]) -> list[StoredTrial]:
        with on_driver():
            return self._locator.ranked(records.values())

    def _note_winners(
        self, ranked: Sequence[StoredTrial], same: Sequence[Experiment], resumed: Experiment | None
    ) -> None:
        complete = [trial for trial in ranked if len(trial.whole) == self._state.n_folds]
        for each in same:
            keys = set(each.trials["key"])
            best = next((trial for trial in complete if trial.record.key in keys), None)
            if best is not None:
                self._winners.append((math.inf if each is resumed else each.n_trials, best))

    def _keep_stored_winner(self) -> None:
        """Never end worse than an earlier run of this search, or a longer one on this problem."""
        state = self._state
        rivals = [trial for n_trials, trial in self._winners if n_trials > len(state.trials)]
        best = max(rivals, key=lambda trial: trial.score, default=None)
        lead = state.leader.score if state.leader else -math.inf
        if best and best.score > lead and self.recall(best.candidate):
            twins = (
                t for t in state.trials if self._identity.settings(t.params) == best.record.settings
            )
            twin = next(twins, None)
            if twin is None or twin.status != "complete":
                self._borrowed = best.record.key
                enter_winner(best, twin.number if twin else None, state)

    def _describe(self, data: dict[str, Any]) -> Experiment:
        identity, subject, tags = self._identity, self._subject, self._history.tags
        options, lineage = self._options, self._options.lineage
        # These decide which candidates come up. A budget only decides how many do.
        course = [
            options.seed,
            *map(plain, (options.strategy, options.sampler, options.warm_start)),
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
            plan={},
        )

    def _record(self, number: int, candidate: Candidate) -> Record:
        params = {name: self._identity.store(value) for name, value in candidate.params.items()}
        return Record(self._identity.key(candidate.params), number, params, False, {})

    def _explain_miss(self, new: Experiment, past: Iterable[Experiment], is_expected: bool) -> None:
        """Speak up if the user may well have expected to resume."""
        nearly = _most_alike(new, past)
        if nearly is None:
            return
        changed = {name for name, part in new.identity.items() if nearly.identity.get(name) != part}
        if "data" not in changed or (changed <= {"data", "splits"} and not is_expected):
            if reason := self._identity.difference(nearly):
                self._explain(reason)
            elif nearly.unsure:
                self._explain(f"{nearly.unsure}. {_OVERRIDE}")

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
