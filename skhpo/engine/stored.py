"""Find stored trials in the present space, and enter them in a search without running them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from skhpo.engine.pool import on_driver
from skhpo.engine.state import SearchState
from skhpo.history.experiment import Experiment, Record, is_whole, merge
from skhpo.history.identity import Identity
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate, FoldResult, Node
from skhpo.warm_start.placement import Finder

_MOST_OF_THE_BUDGET = 0.75


class StoredTrials:
    """The fits of some experiments that can stand in for those of a search."""

    def __init__(
        self,
        experiments: Iterable[Experiment],
        identity: Identity,
        lattice: Lattice,
        given: Sequence[Candidate],
    ) -> None:
        """`given` are candidates that the search will try although they may lie off the lattice."""
        self._identity, self._lattice, self._given = identity, lattice, given
        records = (self._usable(record) for each in experiments for record in each.records())
        self.records = merge(record for record in records if record.folds)
        self._settings = {record.settings for record in self.records.values()}
        self.obstacle: str | None = None
        """Why some candidate could not take the scores that are stored for its settings."""

    def recall(self, candidate: Candidate) -> Mapping[int, FoldResult]:
        if not self.records or self._identity.settings(candidate.params) not in self._settings:
            return {}
        key = self._identity.key(candidate.params)
        if key in self.records and key not in self._identity.doubts:
            return self.records[key].folds
        self.obstacle = self._identity.doubts.get(key) or (
            "the model that is built, its starting weights, or a file that a parameter names has "
            "changed."
        )
        return {}

    def ranked(self) -> list[Record]:
        """Give the records with the most whole fits first, and among them the best."""
        found = (record for record in self.records.values() if record.uncut)
        return sorted(found, key=lambda record: (-len(record.uncut), -record.score))

    def located(self, records: Iterable[Record]) -> Iterator[tuple[Record, Candidate]]:
        """Yield the records that lie in the space and still hold, each with its candidate."""
        for record in records:
            with on_driver():
                options = [*self._given, *self._readings(record)]
            same = (c for c in options if self._identity.settings(c.params) == record.settings)
            if (candidate := next(same, None)) and self.recall(candidate) is record.folds:
                yield record, candidate

    @cached_property
    def _finders(self) -> list[dict[str, Finder]]:
        store = self._identity.store
        return [{name: Finder(a, store) for name, a in g.items()} for g in self._lattice.grids]

    def _readings(self, record: Record) -> Iterator[Candidate]:
        for grid, finders in zip(self._lattice.grids, self._finders, strict=True):
            params = {}
            for name, axis in grid.items():
                value = record.params.get(name, self._identity.default(name))
                if axis.is_range and value in axis:
                    params[name] = value
                elif (index := finders[name].exact(value)) is not None:
                    params[name] = axis.values[index]
            # A variable that the record lacks was at its default, or else inactive.
            active = {name: value for name, value in params.items() if name in record.params}
            if found := self._lattice.locate(params) or self._lattice.locate(active):
                yield found

    def _usable(self, record: Record) -> Record:
        needs_train = self._identity.subject.needs_train_scores
        folds = {
            fold: replace(result, reused=True)
            for fold, result in record.folds.items()
            if is_whole(result) and (result.train or result.cut or not needs_train)
        }
        return record._replace(folds=folds)


def choose_carried(stored: StoredTrials, state: SearchState, is_new_space: bool) -> list[str]:
    """Give the keys of the trials to start a search from, in the order in which to tell them."""
    # A wider range has coarser nodes, and each node takes one trial.
    by_node: dict[Node, Record] = {}
    for record, candidate in stored.located(stored.ranked()):
        by_node.setdefault(candidate.node, record)
    complete = [record for record in by_node.values() if len(record.uncut) == state.n_folds]
    if not complete:
        return []
    # As in any race, a trial may lack folds only if it does not lead on those that it has.
    leader = complete[0].folds
    chosen = complete + [
        record
        for record in by_node.values()
        if state.racing and record.raced_out and len(record.uncut) < state.n_folds
        if sum(result.score - leader[fold].score for fold, result in record.uncut.items()) <= 0
    ]
    n_trials = state.budget.n_trials
    if is_new_space and n_trials and len(chosen) > _MOST_OF_THE_BUDGET * n_trials:
        n_trials = max(1, n_trials // 2)
    # The best comes last, so that a stop rule's patience starts with the new trials.
    return [record.key for record in (*chosen[1:n_trials], chosen[0])]


def carry_over(stored: StoredTrials, keys: Iterable[str], state: SearchState) -> None:
    """Enter stored trials in `state` as if they had just run."""
    for record, candidate in stored.located(filter(None, map(stored.records.get, keys))):
        is_enough = len(record.uncut) == state.n_folds or (state.racing and record.uncut)
        if is_enough and state.n_asked < state.most_trials and state.strategy.claim(candidate):
            _enter(record, candidate, state.n_asked, state)
            state.stop_reason = None


def keep_winner(stored: StoredTrials, keys: Iterable[str], state: SearchState) -> None:
    """Enter the best of some stored trials, if a search has ended behind it.

    It takes the place of its own raced-out trial, or else of a last trial that cost no fit, so
    that the search stays within `n_trials`.
    """
    guide = state.options.guide or (lambda folds: folds)
    records = (stored.records[key] for key in keys if key in stored.records)
    complete = (record for record in records if len(record.uncut) == state.n_folds)
    scores = {record.key: record._replace(folds=guide(record.folds)).score for record in complete}
    better = [key for key in scores if state.leader is None or scores[key] > state.leader.score]
    ranked = (stored.records[key] for key in sorted(better, key=lambda key: -scores[key]))
    for record, candidate in itertools.islice(stored.located(ranked), 1):
        near = (trial for trial in state.trials if trial.node == candidate.node)
        old = next(
            (t for t in near if stored.recall(Candidate(t.node, t.params)) is record.folds), None
        )
        if old is not None and old.status == "complete":
            return
        if old is None and len(state.trials) == state.budget.n_trials:
            last = max(state.trials, key=lambda trial: trial.number)
            old = last if all(result.reused for result in last.folds.values()) else None
        if old is not None:
            state.trials[:] = [trial for trial in state.trials if trial is not old]
            state.n_reused -= sum(r.reused and not r.shared for r in old.folds.values())
        state.strategy.claim(candidate)
        _enter(record, candidate, state.n_asked if old is None else old.number, state)


def _enter(record: Record, candidate: Candidate, number: int, state: SearchState) -> None:
    state.note(number, candidate, record.uncut)
    state.tell(number, candidate, record.uncut)
    state.n_asked = max(state.n_asked, number + 1)
