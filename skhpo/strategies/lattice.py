"""A search space as a union of grids that are never materialised."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from skhpo.domains import Space, check_resolution
from skhpo.nesting import is_estimator
from skhpo.strategies.axis import Axis, make_axis, same
from skhpo.strategies.conditions import Conditions, check_values, unwrap
from skhpo.trial import Candidate, Node, Trial

MAX_VARIABLES = 500
_MISSING = object()

Params = dict[str, Any]
Grid = dict[str, Axis]


class Lattice:
    """The nodes of a space, and the parameters that each stands for.

    `constraint` says whether parameters may be tried. A variable is inactive where its
    `space.When` fails or where `unused` names it: it is left out of the parameters, and nodes
    that differ only in it are one node, which has the index 0 there.
    """

    def __init__(
        self,
        space: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        max_resolution: int = 10,
        constraint: Callable[[Params], bool] | None = None,
        unused: Callable[[Params], Collection[str]] | None = None,
    ) -> None:
        check_resolution(max_resolution, "max_resolution")
        self.grids, self.conditions = _make_grids(as_union(space), max_resolution)
        self.constraint = constraint
        self.unused = unused
        self.sizes = [
            math.prod(map(len, grid.values())) if conditions is None else conditions.count()
            for grid, conditions in zip(self.grids, self.conditions, strict=True)
        ]
        """The number of distinct nodes of each grid, before `constraint` and `unused` thin them."""

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def continuous(self) -> list[str]:
        """The variables that have no natural number of nodes."""
        return [name for grid in self.grids for name, axis in grid.items() if axis.continuous]

    @property
    def is_conditional(self) -> bool:
        """Whether some variable can be inactive."""
        return self.unused is not None or any(self.conditions)

    def values(self, node: Node) -> Params:
        """Give every variable's value at `node`, be it active or not."""
        axes = self.grids[node.grid].items()
        return {name: axis.values[i] for (name, axis), i in zip(axes, node.indices, strict=True)}

    def params(self, node: Node) -> Params:
        """Give the active variables' values at `node`."""
        inactive = self.inactive(node, values := self.values(node))
        return {name: value for name, value in values.items() if name not in inactive}

    def corners(self) -> list[Params]:
        """Give the parameters at the first node of each grid."""
        return [self.params(Node(n, (0,) * len(grid))) for n, grid in enumerate(self.grids)]

    def inactive(self, node: Node, params: Params) -> set[str]:
        """Name the inactive variables, given a value at or near `node` for every variable."""
        conditions = self.conditions[node.grid]
        found = set() if conditions is None else conditions.inactive(node.indices, params)
        if self.unused is not None:
            found.update(self.unused({n: value for n, value in params.items() if n not in found}))
        return found

    def candidate(self, node: Node) -> Candidate | None:
        """Give the parameters at `node`, or `None` if the constraint rules them out."""
        return self.admit(node, self.values(node))

    def admit(self, node: Node, params: Params) -> Candidate | None:
        """Drop inactive variables from the `params` at or near `node`, and apply the constraint."""
        if inactive := self.inactive(node, params):
            pairs = zip(self.grids[node.grid], node.indices, strict=True)
            node = Node(node.grid, tuple(0 if name in inactive else int(i) for name, i in pairs))
            params = {name: value for name, value in params.items() if name not in inactive}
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

    def candidate_for(self, given: Params, own: Mapping[str, Any]) -> Candidate:
        """Place the `given` settings, or raise a `ValueError` that says why they are outside.

        A given number may lie between two listed ones. A missing key takes its value from `own`,
        such as an estimator's ``get_params()``, even if the space lacks that value.
        """
        fitting, faults = [], []
        for number, grid in enumerate(self.grids):
            try:
                fitting.append(self._place(number, given, own))
            except _OutsideError as error:
                faults.append((len(given.keys() - grid.keys()), str(error)))
        if not fitting:
            raise ValueError(f"The settings {given!r} cannot be tried: {min(faults)[1]}")
        return min(fitting, key=lambda pair: pair[0])[1]

    def own_candidate(self, own: Mapping[str, Any]) -> Candidate | None:
        """Place an estimator's `own` settings, or give `None` if the space does not hold them."""
        for number in range(len(self.grids)):
            with contextlib.suppress(_OutsideError):
                n_outside, candidate = self._place(number, {}, own)
                if not n_outside:
                    return candidate
        return None

    def key(self, found: Candidate | Trial) -> tuple[Node, str]:
        """Give what tells candidates apart, even those that share their nearest node."""
        return found.node, repr(self._off_node(found))

    def covers_node(self, found: Candidate | Trial) -> bool:
        """Say whether a candidate is so near its node that a visit to that is needless."""
        grid = self.grids[found.node.grid]
        return all(grid[name].is_as_node(value) for name, value in self._off_node(found).items())

    def rows(self) -> Iterator[Node]:
        """Yield every node in `GridSearchCV`'s order."""
        for number, (grid, conditions) in enumerate(zip(self.grids, self.conditions, strict=True)):
            if conditions is not None:
                yield from sorted((Node(number, at) for at in conditions.nodes()), key=self.row_key)
                continue
            orders = [sorted(range(len(a)), key=a.listed.__getitem__) for a in grid.values()]
            yield from (Node(number, indices) for indices in itertools.product(*orders))

    def row_key(self, node: Node) -> tuple[int, ...]:
        """Give a key that sorts nodes into `GridSearchCV`'s order."""
        axes = self.grids[node.grid].values()
        return node.grid, *(axis.listed[i] for axis, i in zip(axes, node.indices, strict=True))

    def _off_node(self, found: Candidate | Trial) -> Params:
        at = self.values(found.node)
        return {n: v for n, v in found.params.items() if n in at and not same(at[n], v)}

    def _place(self, number: int, given: Params, own: Mapping[str, Any]) -> tuple[int, Candidate]:
        """Place settings in one grid, and count the own values that it does not hold."""
        grid, own = self.grids[number], dict(own)
        if unknown := [name for name in given if name not in grid]:
            raise _OutsideError(f"{unknown[0]!r} is not a variable. Use some of {list(grid)}.")
        params, outside, missing = {}, set(), []
        for name, axis in grid.items():  # sorted, so an estimator comes before its parameters
            value = given.get(name, own.get(name, _MISSING))
            if value is _MISSING or isinstance(value, Space):
                missing += [name] * (len(axis) > 1)
                value = axis.values[0]
            value = _as_listed(name, axis, value)
            if value not in axis:
                outside.add(name)
                if name in given and not axis.spans(value):
                    raise _OutsideError(
                        f"{name}={value!r} is outside its space, {axis.source!r}. Change the "
                        "value, or widen the space."
                    )
                if any(key.startswith(f"{name}__") for key in grid):
                    alike = (choice for choice in axis.values if type(choice) is type(value))
                    value = next(alike, axis.values[0])
            if is_estimator(value):
                own |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
            params[name] = value
        nearest = ((axis.nearest(params[name]), axis.at(0.5)) for name, axis in grid.items())
        node = Node(number, tuple(int(middle if i is None else i) for i, middle in nearest))
        inactive = self.inactive(node, params)
        if needed := [name for name in missing if name not in inactive]:
            raise _OutsideError(f"{needed[0]!r} has no value of its own. Give it one.")
        if needless := [name for name in given if name in inactive]:
            raise _OutsideError(f"{needless[0]!r} has no effect with the others. Leave it out.")
        if (candidate := self.admit(node, params)) is None:
            raise _OutsideError("the constraint rules them out. Change them, or relax it.")
        return len(outside - inactive), candidate


class _OutsideError(Exception):
    """Why settings have no place in one grid."""


def _as_listed(name: str, axis: Axis, value: Any) -> Any:
    """Give the axis's own object for `value`, so that C=1.0 finds a listed 1."""
    index = axis.nearest(value)
    if index is None or axis.find(value) is not None:
        return value if index is None else axis.values[index]
    # For max_features, min_df and their like, 1 is a count and 1.0 is a share.
    is_ambiguous = value == 1 and name.rpartition("__")[2].startswith(("max_", "min_"))
    return axis.values[index] if value == axis.values[index] and not is_ambiguous else value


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


def _make_grids(
    union: list[Mapping[str, Any]], max_resolution: int
) -> tuple[list[Grid], list[Conditions | None]]:
    """Build each grid's axes and conditions, without the variables that are never active in it."""
    written = [{name: unwrap(given)[1] for name, given in grid.items()} for grid in union]
    whole = [_make_grid(grid, max_resolution) for grid in union]
    grids, conditions = [], []
    for grid, own in zip(whole, written, strict=True):
        never = Conditions(grid, own).never_active()
        check_values(whole, own)
        grids.append({name: axis for name, axis in grid.items() if name not in never})
        kept = {name: own[name] for name in grids[-1]}
        conditions.append(Conditions(grids[-1], kept) if any(kept.values()) else None)
    if lost := sorted(set().union(*whole).difference(*grids)):
        raise ValueError(
            f"{lost[0]!r} would never be searched: its conditions and those of its parents "
            "cannot all hold. Correct them."
        )
    return grids, conditions


def _make_grid(grid: Mapping[str, Any], max_resolution: int) -> Grid:
    if len(grid) > MAX_VARIABLES:
        raise ValueError(
            f"The space has {len(grid)} variables; the limit is {MAX_VARIABLES}. Fix some of them."
        )
    if odd := [name for name in grid if not isinstance(name, str)]:
        raise TypeError(f"Parameter names must be strings, got {odd[0]!r}.")
    return {name: make_axis(name, unwrap(grid[name])[0], max_resolution) for name in sorted(grid)}
