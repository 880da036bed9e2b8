"""The candidates that one fit on each fold scores."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from skhpo.engine.job import Counts, Evaluator, Folds, of_count
from skhpo.engine.state import SearchState
from skhpo.strategies.collapsed import is_count
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.pacing import Pace
from skhpo.trial import Candidate, FoldResult, Node

_LEAST_COUNT = 120  # of trees, that any candidate may grow


class Member(NamedTuple):
    number: int
    candidate: Candidate
    sub_model: int = 0
    """The count of the sub-model that stands for it, or 0 for the whole fit."""


@dataclass
class Group:
    """A candidate that was asked for, and those that share its fits."""

    members: list[Member]
    keeps: Literal["all", "best", "largest"] = "all"
    """Which of the members become trials."""
    picked_from: tuple[int, ...] = ()

    @property
    def was_picked(self) -> bool:
        """Whether a history had the trial, with its best count."""
        return self.keeps == "all" and bool(self.picked_from)

    @property
    def fitted(self) -> Member:
        return max(self.members, key=lambda member: member.sub_model)

    def recall(self, state: SearchState, pace: Pace | None) -> tuple[Folds, Counts | None]:
        """Give the folds that need no fit, and the sub-models to score on the others."""
        known: dict[int, Folds] = {}
        for member in self.members:
            stored = {
                f: r for f, r in state.recall(member.candidate).items() if _stands(r, pace, f)
            }
            if self._is_settled_by(member, stored):
                self.members, self.keeps = [member._replace(sub_model=0)], "all"
                return stored, None
            for fold, result in stored.items():
                known.setdefault(fold, {}).setdefault(member.sub_model, result)
        values = tuple(sorted({member.sub_model for member in self.members}))
        whole = {fold: found for fold, found in known.items() if len(found) == len(values)}
        if values == (0,):
            return {fold: found[0] for fold, found in whole.items()}, None
        stored = {fold: FoldResult(0, sub_models=found) for fold, found in whole.items()}
        return stored, Counts(values, known if self.keeps == "all" else {}, self.keeps)

    def _is_settled_by(self, member: Member, stored: Folds) -> bool:
        """Say whether the trial would stand for this stored member."""
        if self.keeps == "best":
            return any(tuple(r.picked_from) == self.picked_from for r in stored.values())
        return self.keeps == "largest" and member is self.fitted and bool(stored)

    def split(self, folds: Mapping[int, FoldResult]) -> Iterator[tuple[Member, Folds]]:
        """Give each member's results. Of those that share a fit, one accounts for it."""
        seen: set[tuple[int, int]] = set()
        for member in self.members:
            own = of_count(folds, member.sub_model)
            for fold, result in own.items():
                is_whole = result.reused or not folds[fold].sub_models
                source = fold, -result.reused if is_whole else member.sub_model
                own[fold] = replace(result, shared=True) if source in seen else result
                seen.add(source)
            yield member, own

    def pick(self, folds: Mapping[int, FoldResult]) -> tuple[Member, Folds]:
        """Give the one member that the trial stands for, with its results."""

        def merit(member: Member) -> tuple[bool, int, float]:
            results = of_count(folds, member.sub_model).values()
            if not results or any(result.failed for result in results):
                return False, len(results), 0
            mean = statistics.fmean(result.score for result in results)
            return True, len(results), mean if self.keeps == "best" else member.sub_model

        scored = [m for m in self.members if len(of_count(folds, m.sub_model)) == len(folds)]
        member = max(scored or self.members, key=merit)
        return member, {
            fold: replace(result, shared=False, picked_from=self.picked_from)
            for fold, result in of_count(folds, member.sub_model).items()
        }


def gather(state: SearchState, evaluator: Evaluator, asked: Member, is_given: bool) -> Group:
    """Find what shares the fits of a candidate. Further trials get the next numbers."""
    number, candidate, _ = asked
    collapsed = state.collapsed
    if collapsed is not None and (counts := collapsed.counts(candidate)):
        members = [Member(number, other, count) for count, other in counts.items()]
        if not is_given:
            picked_from = tuple(collapsed.range_of(candidate))
            return Group(_affordable(members, state, evaluator), "best", picked_from)
        own = _count(evaluator, candidate)
        if state.budget.timeout is not None and not state.options.first and own:
            # If time is short, the estimator's own settings run with fewer trees.
            fewer = [member for member in members if member.sub_model < own]
            return Group([asked._replace(sub_model=own), *fewer], "largest")
    if is_given or not state.visits_all:
        return Group([asked])
    members = [asked._replace(sub_model=_count(evaluator, candidate))]
    for other in _alike(state.strategy.lattice, evaluator, candidate):
        if state.strategy.claim(other):
            members.append(Member(state.n_asked, other, _count(evaluator, other)))
            state.n_asked += 1
    if len({member.sub_model for member in members}) == 1:
        members = [member._replace(sub_model=0) for member in members]
    return Group(members)


def _affordable(members: list[Member], state: SearchState, evaluator: Evaluator) -> list[Member]:
    """Keep the counts at which a trial costs no more than all before it, by the model of cost.

    So an early slow learner cannot hold up the search. A list of settings gets no such limit,
    as no setting near it could make up for it later.
    """
    candidate = members[-1].candidate
    counted = evaluator.counted(candidate.params)
    grid = state.strategy.lattice.grids[candidate.node.grid]
    has_neighbours = counted and any(a.continuous for key, a in grid.items() if key != counted.key)
    if not (counted and counted.overfits and has_neighbours and state.gives_up):
        return members
    costs = (len(t.folds) * (evaluator.cost(t.params) or math.inf) for t in state.trials)
    allowed = sum(costs) / state.n_folds
    least = max(_LEAST_COUNT, 2 * counted.earliest_stop, members[0].sub_model)
    return [
        member
        for member in members
        if member.sub_model <= least or (evaluator.cost(member.candidate.params) or 0) <= allowed
    ]


def _count(evaluator: Evaluator, candidate: Candidate) -> int:
    counted = evaluator.counted(candidate.params)
    count = candidate.params.get(counted.key) if counted else None
    return int(count or 0) if is_count(count) else 0


def _alike(lattice: Lattice, evaluator: Evaluator, candidate: Candidate) -> Iterator[Candidate]:
    """Yield the candidates that differ from one only in the count and in ignored parameters."""

    def free_keys(some: Candidate) -> set[str]:
        counted = evaluator.counted(some.params)
        keys = {counted.key} if counted and _count(evaluator, some) else set()
        return keys | evaluator.ignored(some.params)

    node = candidate.node
    if not (free := free_keys(candidate)) or not lattice.covers_node(candidate):
        return
    pairs = zip(lattice.grids[node.grid].items(), node.indices, strict=True)
    choices = [range(len(axis)) if name in free else [index] for (name, axis), index in pairs]
    for indices in itertools.product(*choices):
        other = lattice.candidate(Node(node.grid, indices))
        if other and other.params.keys() == candidate.params.keys() and free_keys(other) == free:
            yield other


def _stands(stored: FoldResult, pace: Pace | None, fold: int) -> bool:
    """A fit that was given up stands in for a new one only if that would be given up too."""
    return not stored.cut or bool(
        pace and stored.progress and pace.on(fold).is_lost(stored.progress)
    )
