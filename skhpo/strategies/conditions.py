"""Which variables of a grid count at a node, as `space.When` says."""

from __future__ import annotations

import copy
import graphlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from skhpo.domains import Categorical, Int, Real, When
from skhpo.strategies.axis import Axis, is_number

Written = list[tuple[str, Any]]
"""A variable's conditions as the user wrote them: each parent, and what it has to be."""


class Condition(NamedTuple):
    parent: str
    nodes: frozenset[int]
    """The parent's nodes that meet it."""
    ranges: list[Real | Int]
    """What a value between the parent's nodes has to lie in."""


def unwrap(given: Any) -> tuple[Any, Written]:
    """Split a variable into its values and its conditions."""
    written: Written = []
    while isinstance(given, When):
        written += given.conditions.items()
        given = given.values
    return given, written


class Conditions:
    """The conditions of one grid. A variable is active if its parents are, and meet them."""

    def __init__(self, grid: Mapping[str, Axis], written: Mapping[str, Written]) -> None:
        self._grid = grid
        self.of = {
            name: [_resolve(name, parent, wanted, grid) for parent, wanted in own]
            for name, own in written.items()
        }
        self._order = self._parents_first()

    def on(self, grid: Mapping[str, Axis]) -> Conditions:
        """Give the same conditions for a grid that differs only in variables without children."""
        twin = copy.copy(self)
        twin._grid = grid
        return twin

    def inactive(self, indices: Sequence[int], params: Mapping[str, Any]) -> set[str]:
        """Name the inactive variables for `params`, which lie at or near `indices`."""
        at, found = dict(zip(self._grid, indices, strict=True)), set[str]()

        def is_met(parent: str, nodes: frozenset[int], ranges: list[Real | Int]) -> bool:
            value, node = params[parent], self._grid[parent].values[at[parent]]
            if value is node or (is_number(value) and value == node):
                return at[parent] in nodes
            return _lies_in(value, ranges)

        for name in self._order:
            if not all(c.parent not in found and is_met(*c) for c in self.of[name]):
                found.add(name)
        return found

    def never_active(self) -> set[str]:
        """Name the variables whose conditions, with those of their parents, cannot all hold."""
        needs: dict[str, list[Condition]] = {}
        for name in self._order:
            above = {id(c): c for own in self.of[name] for c in (own, *needs[own.parent])}
            needs[name] = list(above.values())
        return {
            name
            for name, own in needs.items()
            for parent in {c.parent for c in own}
            if not frozenset.intersection(*(c.nodes for c in own if c.parent == parent))
        }

    def count(self) -> int:
        """Count the distinct nodes, by tracking only which later variables are switched off."""
        ways = Counter({frozenset[str](): 1})
        for name in self._order:
            effects, before, ways = Counter(self._switched_off(name)), ways, Counter()
            for off, number in before.items():
                if name in off:
                    ways[off - {name} | self._children(name)] += number
                    continue
                for more, n_nodes in effects.items():
                    ways[off | more] += number * n_nodes
        return ways.total()

    def nodes(self) -> Iterator[tuple[int, ...]]:
        """Yield the indices of each distinct node. An inactive variable is at 0."""
        found: list[tuple[dict[str, int], frozenset[str]]] = [({}, frozenset())]
        for name in self._order:
            active, inactive = [*enumerate(self._switched_off(name))], [(0, self._children(name))]
            found = [
                (at | {name: index}, off | more)
                for at, off in found
                for index, more in (inactive if name in off else active)
            ]
        return (tuple(at[name] for name in self._grid) for at, _ in found)

    def _children(self, parent: str) -> frozenset[str]:
        return frozenset(name for name, own in self.of.items() for c in own if c.parent == parent)

    def _switched_off(self, parent: str) -> list[frozenset[str]]:
        """Give, for each node of `parent`, the variables whose condition it fails."""
        tests = [
            (name, c.nodes) for name, own in self.of.items() for c in own if c.parent == parent
        ]
        indices = range(len(self._grid[parent]))
        if not tests:
            return [frozenset()] * len(indices)
        return [frozenset(name for name, nodes in tests if i not in nodes) for i in indices]

    def _parents_first(self) -> list[str]:
        """Put each variable soon after its parents, which keeps `count` cheap."""
        sorter = graphlib.TopologicalSorter({n: [c.parent for c in self.of[n]] for n in self.of})
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            raise ValueError(
                f"The conditions form a cycle: {' -> '.join(error.args[1])}. "
                "Take the When off one of these variables."
            ) from None
        order, ready = list[str](), list[str]()
        while ready := ready + list(sorter.get_ready()):
            order.append(ready.pop())
            sorter.done(order[-1])
        return order


def check_values(grids: Sequence[Mapping[str, Axis]], written: Mapping[str, Written]) -> None:
    """Raise if a condition asks for a value that its parent has in no grid of the union."""
    for name, own in written.items():
        for parent, wanted in own:
            axes = [grid[parent] for grid in grids if parent in grid]
            if any(_matches(axis, wanted) for axis in axes):
                continue
            for value in _alternatives(wanted):
                if not any(_matches(axis, value) for axis in axes):
                    raise ValueError(
                        f"{name!r} is searched when {parent}={value!r}, which is not among the "
                        f"values of {parent!r}: {axes[0].source!r}. Correct the condition, or add "
                        "the value."
                    )


def _resolve(name: str, parent: str, wanted: Any, grid: Mapping[str, Axis]) -> Condition:
    if parent not in grid:
        prefixed = [other for other in grid if other.endswith(f"__{parent}")]
        raise ValueError(
            f"{name!r} has a condition on {parent!r}, which is not a variable of its grid. "
            + (f"Did you mean {prefixed[0]!r}?" if prefixed else f"Use one of {list(grid)}.")
        )
    # A tuple or a list may itself be one of the values, as for hidden_layer_sizes.
    values = [wanted] if _matches(grid[parent], wanted) else _alternatives(wanted)
    nodes = frozenset(index for value in values for index in _matches(grid[parent], value))
    return Condition(parent, nodes, [value for value in values if isinstance(value, Real | Int)])


def _alternatives(wanted: Any) -> list[Any]:
    if isinstance(wanted, Categorical):
        return list(wanted.choices)
    return list(wanted) if isinstance(wanted, list | tuple | range | Set | np.ndarray) else [wanted]


def _matches(axis: Axis, wanted: Any) -> list[int]:
    """Find the nodes that one value of a condition stands for."""
    if (index := axis.find(wanted)) is not None:
        return [index]
    if isinstance(wanted, type):
        return [i for i, value in enumerate(axis.values) if isinstance(value, wanted)]
    if isinstance(wanted, Real | Int):
        return [i for i, value in enumerate(axis.values) if _lies_in(value, [wanted])]
    numbers = enumerate(axis.values) if is_number(wanted) else ()
    return [i for i, value in numbers if is_number(value) and value == wanted]


def _lies_in(value: Any, ranges: list[Real | Int]) -> bool:
    return is_number(value) and any(span.low <= value <= span.high for span in ranges)
