"""Start a search of a changed space from the stored trials that still lie inside it."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator

from skhpo.engine.state import SearchState
from skhpo.history.experiment import Record
from skhpo.history.identity import Identity
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate, Node
from skhpo.warm_start.placement import Finder

_MOST_OF_THE_BUDGET = 0.75


def choose_carried(records: Iterable[Record], identity: Identity, state: SearchState) -> list[str]:
    """Give the keys of the trials to carry over, in the order in which to tell them."""
    ranked = sorted(records, key=lambda r: (len(r.folds) == state.n_folds, _mean(r)), reverse=True)
    # A wider range has coarser nodes, and each node takes one trial.
    by_node: dict[Node, Record] = {}
    for record, candidate in _located(ranked, identity, state.strategy.lattice):
        by_node.setdefault(candidate.node, record)
    inside = list(by_node.values())
    complete = [record for record in inside if len(record.folds) == state.n_folds]
    if not complete:
        return []
    # As in any race, a trial may lack folds only while its mean is below the leader's.
    partial = [r for r in inside if r.raced_out and len(r.folds) < state.n_folds and state.racing]
    chosen = complete + [record for record in partial if _mean(record) < _mean(complete[0])]
    if (n_trials := state.budget.n_trials) and len(chosen) > _MOST_OF_THE_BUDGET * n_trials:
        chosen = chosen[: max(1, n_trials // 2)]
    # The best comes last, so that a stop rule's patience starts with the new trials.
    return [record.key for record in (*chosen[1:], chosen[0])]


def carry_over(records: Iterable[Record], identity: Identity, state: SearchState) -> None:
    """Enter stored trials in `state` as if they had just run."""
    for record, candidate in _located(records, identity, state.strategy.lattice):
        has_room = state.n_asked < state.most_trials
        folds = state.recall(candidate) if has_room else {}
        is_enough = len(folds) == state.n_folds or (state.racing and folds == record.folds)
        if is_enough and state.strategy.claim(candidate):
            state.note(state.n_asked, candidate, folds)
            state.tell(state.n_asked, candidate, folds)
            state.n_asked += 1
            state.stop_reason = None


def _located(
    records: Iterable[Record], identity: Identity, lattice: Lattice
) -> Iterator[tuple[Record, Candidate]]:
    """Yield the records that lie in `lattice`. A variable that they lack is at its default."""
    grids = [{n: (a, Finder(a, identity.store)) for n, a in g.items()} for g in lattice.grids]
    for record in records:
        for grid in grids:
            params = {}
            for name, (axis, finder) in grid.items():
                value = record.params[name] if name in record.params else identity.default(name)
                if axis.is_range and value in axis:
                    params[name] = value
                elif (index := finder.exact(value)) is not None:
                    params[name] = axis.values[index]
            candidate = lattice.locate(params)
            if candidate is not None and identity.key(candidate.params) == record.key:
                yield record, candidate
                break


def _mean(record: Record) -> float:
    return statistics.fmean(result.score for result in record.folds.values())
