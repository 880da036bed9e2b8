"""Find stored trials in the present space, and enter them in a search without running them."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from skhpo.engine.state import SearchState
from skhpo.history.experiment import Record
from skhpo.history.identity import Identity
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate, FoldResult, Node
from skhpo.warm_start.placement import Finder

_MOST_OF_THE_BUDGET = 0.75


@dataclass(frozen=True)
class StoredTrial:
    """A record with at least one whole fit, and the candidate that it stands for."""

    record: Record
    candidate: Candidate

    @cached_property
    def whole(self) -> dict[int, FoldResult]:
        return {fold: result for fold, result in self.record.folds.items() if not result.cut}

    @property
    def first_fold(self) -> int:
        return min(self.whole)

    @property
    def result(self) -> FoldResult:
        return self.whole[self.first_fold]

    @cached_property
    def score(self) -> float:
        return statistics.fmean(result.score for result in self.whole.values())


class Locator:
    """Turns records back into candidates. The history holds only the digests of objects."""

    def __init__(self, identity: Identity, lattice: Lattice, given: Sequence[Candidate]) -> None:
        self._identity, self._lattice, self._given = identity, lattice, given

    def ranked(self, records: Iterable[Record]) -> list[StoredTrial]:
        """Give the trials that lie in the space: those with most folds first, then the best."""
        found = ((record, self._locate(record)) for record in records)
        trials = (StoredTrial(record, candidate) for record, candidate in found if candidate)
        return sorted((t for t in trials if t.whole), key=lambda t: (-len(t.whole), -t.score))

    @cached_property
    def _finders(self) -> list[dict[str, Finder]]:
        store = self._identity.store
        return [{name: Finder(a, store) for name, a in g.items()} for g in self._lattice.grids]

    def _locate(self, record: Record) -> Candidate | None:
        identity, options = self._identity, list(self._given)
        for grid, finders in zip(self._lattice.grids, self._finders, strict=True):
            params = {}
            for name, axis in grid.items():
                value = record.params[name] if name in record.params else identity.default(name)
                if axis.is_range and value in axis:
                    params[name] = value
                elif (index := finders[name].exact(value)) is not None:
                    params[name] = axis.values[index]
            # A variable that the record lacks was at its default, or else inactive.
            active = {name: value for name, value in params.items() if name in record.params}
            if found := self._lattice.locate(params) or self._lattice.locate(active):
                options.append(found)
        return next((c for c in options if identity.settings(c.params) == record.settings), None)


def choose_carried(
    ranked: Sequence[StoredTrial], state: SearchState, is_new_space: bool
) -> list[str]:
    """Give the keys of the trials to start a search from, in the order in which to tell them."""
    # A wider range has coarser nodes, and each node takes one trial.
    by_node: dict[Node, StoredTrial] = {}
    for trial in ranked:
        by_node.setdefault(trial.candidate.node, trial)
    complete = [trial for trial in by_node.values() if len(trial.whole) == state.n_folds]
    if not complete:
        return []
    # As in any race, a trial may lack folds only while its mean is below the leader's.
    partial = [t for t in by_node.values() if t.record.raced_out and state.racing]
    chosen = complete + [trial for trial in partial if trial.score < complete[0].score]
    n_trials = state.budget.n_trials
    if is_new_space and n_trials and len(chosen) > _MOST_OF_THE_BUDGET * n_trials:
        n_trials = max(1, n_trials // 2)
    # The best comes last, so that a stop rule's patience starts with the new trials.
    return [trial.record.key for trial in (*chosen[1:n_trials], chosen[0])]


def carry_over(trials: Iterable[StoredTrial], state: SearchState) -> None:
    """Enter stored trials in `state` as if they had just run."""
    for trial in trials:
        is_enough = len(trial.whole) == state.n_folds or state.racing
        if (
            is_enough
            and state.n_asked < state.most_trials
            and state.strategy.claim(trial.candidate)
        ):
            _enter(trial, state.n_asked, state)
            state.stop_reason = None


def enter_winner(best: StoredTrial, twin: int | None, state: SearchState) -> None:
    """Add a stored trial to a search that has ended without it.

    It takes the place of `twin`, its own raced-out trial, or else of a last trial that cost no
    fit, so that the search stays within `n_trials`.
    """
    last = max(state.trials, key=lambda trial: trial.number, default=None)
    is_full = len(state.trials) == state.budget.n_trials
    if twin is None and is_full and last and all(r.reused for r in last.folds.values()):
        twin = last.number
    for trial in [trial for trial in state.trials if trial.number == twin]:
        state.trials.remove(trial)
        state.n_reused -= sum(result.reused for result in trial.folds.values())
    state.strategy.claim(best.candidate)
    _enter(best, state.n_asked if twin is None else twin, state)


def _enter(trial: StoredTrial, number: int, state: SearchState) -> None:
    state.note(number, trial.candidate, trial.whole)
    state.tell(number, trial.candidate, trial.whole)
    state.n_asked = max(state.n_asked, number + 1)
