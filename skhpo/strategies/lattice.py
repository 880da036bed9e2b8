"""A search space as a union of grids that are never materialised."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from skhpo.space import check_resolution
from skhpo.strategies.axis import Axis, make_axis
from skhpo.trial import Candidate, Node

MAX_VARIABLES = 500

Params = dict[str, Any]
Grid = dict[str, Axis]


class Lattice:
    """The nodes of a space, and the parameters that each stands for.

    `constraint` says whether parameters may be tried. `unused` names the variables that the
    other values make irrelevant: they are left out of the parameters, and nodes that differ
    only in them are one node.
    """

    def __init__(
        self,
        space: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        max_resolution: int = 10,
        constraint: Callable[[Params], bool] | None = None,
        unused: Callable[[Params], Collection[str]] | None = None,
    ) -> None:
        check_resolution(max_resolution, "max_resolution")
        self.grids = [_make_grid(grid, max_resolution) for grid in as_union(space)]
        self.constraint = constraint
        self.unused = unused

    @property
    def size(self) -> int:
        """The number of nodes, before `constraint` and `unused` thin them."""
        return sum(math.prod(map(len, grid.values())) for grid in self.grids)

    @property
    def continuous(self) -> list[str]:
        """The variables that have no natural number of nodes."""
        return [name for grid in self.grids for name, axis in grid.items() if axis.continuous]

    def candidate(self, node: Node) -> Candidate | None:
        """Give the parameters at `node`, or `None` if the constraint rules them out."""
        axes = self.grids[node.grid].items()
        params = {name: axis.values[i] for (name, axis), i in zip(axes, node.indices, strict=True)}
        return self.admit(node, params)

    def admit(self, node: Node, params: Params) -> Candidate | None:
        """Drop unused variables from the `params` at or near `node`, and apply the constraint."""
        if self.unused is not None and (unused := self.unused(params)):
            pairs = zip(self.grids[node.grid], node.indices, strict=True)
            node = Node(node.grid, tuple(0 if name in unused else int(i) for name, i in pairs))
            params = {name: value for name, value in params.items() if name not in unused}
        if self.constraint is not None and not self.constraint(dict(params)):
            return None
        return Candidate(node, params)

    def locate(self, params: Params) -> Candidate | None:
        """Place exact `params` at their nearest node, or give `None` if they are outside."""
        for number, grid in enumerate(self.grids):
            filled = {name: axis.values[0] for name, axis in grid.items()} | params
            if filled.keys() == grid.keys() and all(filled[n] in grid[n] for n in grid):
                indices = tuple(axis.nearest(filled[name]) or 0 for name, axis in grid.items())
                found = self.admit(Node(number, indices), filled)
                if found is not None and found.params.keys() == params.keys():
                    return found
        return None

    def rows(self) -> Iterator[Node]:
        """Yield every node in `GridSearchCV`'s order."""
        for number, grid in enumerate(self.grids):
            orders = [sorted(range(len(a)), key=a.listed.__getitem__) for a in grid.values()]
            yield from (Node(number, indices) for indices in itertools.product(*orders))

    def row_key(self, node: Node) -> tuple[int, ...]:
        """Give a key that sorts nodes into `GridSearchCV`'s order."""
        axes = self.grids[node.grid].values()
        return node.grid, *(axis.listed[i] for axis, i in zip(axes, node.indices, strict=True))


def as_union(space: Any) -> list[Mapping[str, Any]]:
    """Read a dict or a list of dicts as a list of dicts."""
    grids = [space] if isinstance(space, Mapping) else space
    if not isinstance(grids, Sequence) or not all(isinstance(grid, Mapping) for grid in grids):
        raise TypeError(
            "A search space is a dict from parameter names to their values, or a list of such "
            f"dicts. Got {space!r}."
        )
    if not grids:
        raise ValueError("No fits were performed: the list of grids is empty. Add a dict to it.")
    return list(grids)


def _make_grid(grid: Mapping[str, Any], max_resolution: int) -> Grid:
    if len(grid) > MAX_VARIABLES:
        raise ValueError(
            f"The space has {len(grid)} variables; the limit is {MAX_VARIABLES}. Fix some of them."
        )
    if odd := [name for name in grid if not isinstance(name, str)]:
        raise TypeError(f"Parameter names must be strings, got {odd[0]!r}.")
    return {name: make_axis(name, grid[name], max_resolution) for name in sorted(grid)}
