"""Place the trials of a past experiment in the present space, however the two differ."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from skhpo.history.experiment import Experiment
from skhpo.history.values import Plain
from skhpo.strategies.axis import Axis, is_number
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Node
from skhpo.warm_start.resemblance import match_names, variables

UNKNOWN = -1
_ABSENT = object()


class Place(NamedTuple):
    node: Node
    """The nearest node, with `UNKNOWN` for the variables that the trial says nothing of."""
    misfit: float
    """How far the trial lies outside the space: up to 1 for each variable."""


class Placement:
    def __init__(self, lattice: Lattice, store: Callable[[Any], Plain]) -> None:
        self.lattice = lattice
        self._grids = [{n: Finder(axis, store) for n, axis in g.items()} for g in lattice.grids]
        self._names = list(dict.fromkeys(name for grid in lattice.grids for name in grid))

    def places(self, past: Experiment, rows: Iterable[int]) -> list[Place]:
        """Place some trials, each in the grid that it fits best."""
        searched = match_names(self._names, variables(past))
        # What was not searched then had a fixed value.
        fixed = {n: past.model[o] for n, o in match_names(self._names, past.model).items()}
        places = []
        for row in rows:
            params = past.trials["params"][row]
            given = {name: params[old] for name, old in searched.items() if old in params}
            places.append(self._place(given, fixed))
        return places

    def _place(self, given: Mapping[str, Plain], fixed: Mapping[str, Plain]) -> Place:
        options = []
        for number, grid in enumerate(self._grids):
            indices, misfit = [], 0.0
            for name, finder in grid.items():
                index, outside = finder.nearest(given.get(name, fixed.get(name, _ABSENT)))
                indices.append(index)
                misfit += outside if name in given else 0
            unmatched = len(grid.keys() ^ given.keys())
            options.append((misfit + unmatched / 2, Place(Node(number, tuple(indices)), misfit)))
        return min(options)[1]


class Finder:
    """Finds stored values on one axis."""

    def __init__(self, axis: Axis, store: Callable[[Any], Plain]) -> None:
        self._numbers = [float(value) for value in axis.values[: axis.n_ordered]]
        self._named: dict[Any, int] = {}
        for index in range(axis.n_ordered if axis.is_range else 0, len(axis)):
            for name in _names(store(axis.values[index])):
                self._named.setdefault(name, index)

    def exact(self, value: Plain) -> int | None:
        """Find the entry of a list that is the very same."""
        return self._named.get(_names(value)[0])

    def nearest(self, value: Plain) -> tuple[int, float]:
        """Give the nearest index, and how far outside the axis `value` lies."""
        numbers = self._numbers
        for name in _names(value) if self._named else ():
            if name in self._named:
                return self._named[name], 0
        if not (numbers and is_number(value)):
            return UNKNOWN, 1
        above = bisect.bisect_left(numbers, value)
        if 0 < above < len(numbers):
            return above - (value - numbers[above - 1] < numbers[above] - value), 0
        index, low, high = min(above, len(numbers) - 1), numbers[0], numbers[-1]
        if low == high or not math.isfinite(value):
            return index, float(value != numbers[index])
        if min(low, value) > 0 and high > 10 * low:
            return index, min(1, abs(math.log(value / numbers[index])) / math.log(high / low))
        return index, min(1, abs(value - numbers[index]) / (high - low))


def centre(lattice: Lattice, node: Node, rng: np.random.Generator) -> Node:
    """Fill the unknown variables of `node`: the middle of a range, or any choice."""
    axes = lattice.grids[node.grid].values()
    filled = (
        i if i != UNKNOWN else int(axis.at(0.5) if axis.n_ordered else rng.integers(len(axis)))
        for i, axis in zip(node.indices, axes, strict=True)
    )
    return Node(node.grid, tuple(filled))


def _names(value: Plain) -> list[Any]:
    """Give what a value is known by, the surest first. An edited function keeps its label."""
    if isinstance(value, dict):
        return [(kind, value[kind]) for kind in ("digest", "label") if kind in value]
    return [repr(value)]
