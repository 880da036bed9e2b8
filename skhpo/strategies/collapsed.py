"""Hide from a strategy the variables that need no fit of their own.

One fit scores every count of trees or neighbours, and a model may ignore some parameters. The
inner strategy searches a lattice without them.
"""

from __future__ import annotations

import copy
import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from numbers import Integral

from skhpo.strategies.axis import Axis, make_axis
from skhpo.strategies.base import Strategy
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Candidate, Node, Trial

_FEW_COUNTS = 32
_STEP = 1.25  # the ratio between the counts that are scored, of many


class Collapse:
    """Maps between a lattice and its `inner` one, where each count is pinned at its greatest."""

    def __init__(
        self,
        lattice: Lattice,
        count_key: Callable[[Params], str | None],
        ignored: Callable[[Params], Collection[str]],
    ) -> None:
        self.outer, self._ignored = lattice, ignored
        self.keys: dict[int, str] = {}
        """For each grid that has one throughout, the key of the count."""
        self._counts: dict[int, list[int]] = {}
        self._has_ignored = False
        for number, grid in enumerate(lattice.grids):
            probes = list(_probes(lattice, number))
            key, *others = {count_key(params) for params in probes}
            if key and not others and key in grid and _is_free(lattice, number, key):
                self.keys[number], self._counts[number] = key, _thinned(grid[key])
            self._has_ignored |= any(len(grid[n]) > 1 for p in probes for n in ignored(p))
        self.inner = self._pinned() if self.keys or self._has_ignored else lattice

    def counts(self, candidate: Candidate) -> dict[int, Candidate]:
        """Give the candidates that differ from one only in their count, by rising count."""
        node, params = candidate
        if (key := self.keys.get(node.grid)) is None:
            return {}
        axis, values = self.outer.grids[node.grid][key], self.outer.values(node) | params
        found = (
            self.outer.admit(self._at(node, i), values | {key: axis.values[i]})
            for i in self._counts[node.grid]
        )
        return {int(c.params[key]): c for c in found if c is not None and key in c.params}

    def range_of(self, grid: int) -> list[int]:
        """Describe the counts of a grid by their least, their greatest and their number."""
        return [*map(int, self.outer.grids[grid][self.keys[grid]].ends), len(self._counts[grid])]

    def inward(self, found: Candidate | Trial) -> Candidate | None:
        node = self._at(found.node, 0)
        params = {k: v for k, v in found.params.items() if k != self.keys.get(node.grid)}
        return self.inner.admit(node, self.inner.values(node) | params)

    def outward(self, candidate: Candidate) -> Candidate | None:
        if counts := self.counts(candidate):
            return counts[max(counts)]
        node, params = candidate
        return self.outer.admit(node, self.outer.values(node) | params)

    def _at(self, node: Node, index: int) -> Node:
        pairs = zip(self.outer.grids[node.grid], node.indices, strict=True)
        key = self.keys.get(node.grid)
        return Node(node.grid, tuple(index if name == key else i for name, i in pairs))

    def _pinned(self) -> Lattice:
        inner = copy.copy(self.outer)
        inner.grids, inner.conditions, inner.sizes = [], [], []
        for number, grid in enumerate(self.outer.grids):
            if key := self.keys.get(number):
                grid = grid | {key: make_axis(key, [grid[key].ends[1]], 1)}
            own = self.outer.conditions[number]
            conditions = own.on(grid) if own else None
            inner.grids.append(grid)
            inner.conditions.append(conditions)
            size = conditions.count() if conditions else math.prod(map(len, grid.values()))
            inner.sizes.append(size)
        if self.outer.constraint is not None:
            inner.constraint = None
            inner.admit = self._admit  # type: ignore[method-assign]
        if self._has_ignored:
            inner.unused = self._unused
        return inner

    def _unused(self, params: Params) -> set[str]:
        return {*self._ignored(params), *(self.outer.unused(params) if self.outer.unused else ())}

    def _admit(self, node: Node, params: Params) -> Candidate | None:
        """Admit what the constraint allows with some count."""
        found = Lattice.admit(self.inner, node, params)
        return found if found and self.outward(found) else None


class Collapsed(Strategy):
    """Proposes each setting once, with its greatest count. Its trial may keep any count."""

    def __init__(self, collapse: Collapse, inner: Strategy, given: Sequence[Candidate]) -> None:
        """`given` are the candidates that will run with their own count only."""
        super().__init__(collapse.outer)
        self._collapse, self._inner = collapse, inner
        self._revisits: deque[Candidate] = deque()
        self._fixed: dict[Node, set[int]] = {}
        """By inner node, the counts that were tried alone."""
        for candidate in given:
            self._revisit(candidate)

    def ask(self) -> Candidate | None:
        if self._revisits:
            return self._revisits.popleft()
        found = next(filter(None, map(self._collapse.outward, iter(self._inner.ask, None))), None)
        if found is not None:
            self.visited.add(found.node)
        return found

    def counts(self, candidate: Candidate) -> dict[int, Candidate]:
        """Give the candidates among which the trial of `candidate` picks."""
        inner = self._collapse.inward(candidate)
        tried = self._fixed.get(inner.node, ()) if inner else ()
        return {n: c for n, c in self._collapse.counts(candidate).items() if n not in tried}

    def range_of(self, candidate: Candidate | Trial) -> list[int]:
        return self._collapse.range_of(candidate.node.grid)

    def claim(self, candidate: Candidate) -> bool:
        super().claim(candidate)
        inner = self._collapse.inward(candidate)
        return inner is None or self._inner.claim(inner)

    def tell(self, trial: Trial) -> None:
        if trial.node.grid in self._collapse.keys:
            is_best = any(list(r.picked_from) == self.range_of(trial) for r in trial.folds.values())
            if not is_best and self._revisit(Candidate(trial.node, trial.params)):
                return
        if inner := self._collapse.inward(trial):
            self._inner.tell(replace(trial, node=inner.node, params=inner.params))

    def converged(self) -> bool:
        return not self._revisits and self._inner.converged()

    def _revisit(self, candidate: Candidate) -> bool:
        """Plan to try the other counts of a setting, unless near settings can stand in for it."""
        grid, key = (
            self._inner.lattice.grids[candidate.node.grid],
            self._collapse.keys.get(candidate.node.grid),
        )
        inner = self._collapse.inward(candidate)
        if not inner or key not in candidate.params or any(a.continuous for a in grid.values()):
            return False
        is_planned = inner.node in self._fixed
        self._fixed.setdefault(inner.node, set()).add(candidate.params[key])
        if not is_planned and (counts := self.counts(candidate)):
            self._revisits.append(counts[max(counts)])
        return bool(self.counts(candidate))


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _is_free(lattice: Lattice, grid: int, key: str) -> bool:
    """Say whether a variable holds several counts and nothing else, and nothing depends on it."""
    axis, conditions = lattice.grids[grid][key], lattice.conditions[grid]
    if conditions and any(c.parent == key for own in conditions.of.values() for c in own):
        return False
    return len(axis) > 1 and all(map(is_count, axis.values))


def _thinned(axis: Axis) -> list[int]:
    """Give the indices of the counts to score: all of a few, else a geometric series."""
    if len(axis) <= _FEW_COUNTS:
        return list(range(len(axis)))
    kept = [0]
    for index, count in enumerate(axis.values[:-1]):
        if count >= _STEP * axis.values[kept[-1]]:
            kept.append(index)
    return [*kept, len(axis) - 1]


def _probes(lattice: Lattice, number: int) -> Iterator[Params]:
    """Yield one node's parameters, and theirs with each variable at its ends and its choices."""
    axes = list(lattice.grids[number].values())
    middle = [len(axis) // 2 for axis in axes]
    yield lattice.params(Node(number, tuple(middle)))
    for place, axis in enumerate(axes):
        for index in {0, *range(max(axis.n_ordered - 1, 0), len(axis))}:
            yield lattice.params(Node(number, (*middle[:place], index, *middle[place + 1 :])))
