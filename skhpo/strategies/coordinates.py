"""Nodes as points, so that distances between them mean something."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

import numpy as np

from skhpo.strategies.axis import Axis, is_number
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Node

INACTIVE = -1
_MAX_CHOICE_COLUMNS = 32


class Coordinates:
    """Places a lattice's nodes in a space where each variable spans a distance of about 1.

    Many nodes travel as a *block*: an integer array whose rows hold a grid's number, then the
    node's indices, padded with zeros. In a union, the grid is one more unordered variable.
    An inactive variable has the index `INACTIVE`, and lies in the middle.
    """

    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self.axes = [list(grid.values()) for grid in lattice.grids]
        self.width = 1 + max(map(len, self.axes))
        # A variable that several grids share has one place, so that they learn from each other.
        slots: dict[object, int] = {}
        self._tables = [_place(np.empty(0), len(self.axes))] if len(self.axes) > 1 else []
        self.is_ordered = [False] * len(self._tables)
        """For each variable that varies, whether it has nodes between its ends."""
        self.variables: list[dict[int, int]] = []
        """For each grid, the variable behind each column of a block that varies."""
        for grid in lattice.grids:
            self.variables.append({})
            for column, (name, axis) in enumerate(grid.items(), start=1):
                if len(axis) > 1:
                    key = name, _signature(axis)
                    if key not in slots:
                        slots[key] = len(self._tables)
                        self._tables.append(_place_axis(axis))
                        self.is_ordered.append(axis.n_ordered > 2)
                    self.variables[-1][column] = slots[key]
        widths = [table.shape[1] for table in self._tables]
        self._starts = np.cumsum([0, *widths]).tolist()
        self.owners = np.repeat(np.arange(len(widths)), widths)
        """The variable that each column of a point belongs to."""
        self.middle = np.concatenate([np.empty(0), *(t.mean(axis=0) for t in self._tables)])
        self._tables = [np.vstack([table, table.mean(axis=0)]) for table in self._tables]

    def block(self, nodes: Sequence[Node]) -> np.ndarray:
        rows = [(grid, *indices, *[0] * (self.width - 1 - len(indices))) for grid, indices in nodes]
        return self.marked(np.array(rows, dtype=int).reshape(len(rows), self.width))

    def marked(self, block: np.ndarray) -> np.ndarray:
        """Give `block` with its inactive variables marked, so that a node has only one row."""
        lattice = self._lattice
        if not lattice.is_conditional:
            return block
        rows = block.tolist()
        for row in rows:
            node = self.node(row)
            if inactive := lattice.inactive(node, lattice.values(node)):
                for column, name in enumerate(lattice.grids[node.grid], start=1):
                    row[column] = INACTIVE if name in inactive else row[column]
        return np.array(rows, dtype=int).reshape(block.shape)

    def without(self, block: np.ndarray, nodes: Set[Node]) -> np.ndarray:
        """Keep one row of each node of a marked block, unless the node is among `nodes`."""
        ends = [1 + len(axes) for axes in self.axes]
        rows = enumerate(np.maximum(block, 0).tolist())
        places = {(row[0], tuple(row[1 : ends[row[0]]])): place for place, row in rows}
        return block[[place for node, place in places.items() if node not in nodes]]

    def node(self, row: Sequence[int]) -> Node:
        indices = row[1 : 1 + len(self.axes[row[0]])]
        return Node(
            row[0], tuple(max(i, 0) for i in indices) if INACTIVE in row else tuple(indices)
        )

    def points(self, block: np.ndarray) -> np.ndarray:
        points = np.tile(self.middle, (len(block), 1))
        for grid, rows in self.by_grid(block):
            variables = self.variables[grid] | ({0: 0} if len(self.axes) > 1 else {})
            for column, variable in variables.items():
                columns = slice(self._starts[variable], self._starts[variable + 1])
                points[rows, columns] = self._tables[variable][block[rows, column]]
        return points

    def by_grid(self, block: np.ndarray) -> list[tuple[int, np.ndarray | slice]]:
        """Give each grid that occurs in `block`, with its rows."""
        if len(self.axes) == 1:
            return [(0, slice(None))]
        return [(g, np.flatnonzero(block[:, 0] == g)) for g in np.unique(block[:, 0]).tolist()]


def _signature(axis: Axis) -> tuple[object, ...]:
    ends = [axis.values[i] for i in (0, axis.n_ordered // 2, axis.n_ordered - 1)]
    return len(axis), axis.n_ordered, *(ends if axis.n_ordered else ())


def _place_axis(axis: Axis) -> np.ndarray:
    """Put a number beside a range, such as a penalty of 0, near the end that it lies beyond."""
    table = _place(axis.positions, len(axis))
    for index in range(axis.n_ordered, len(axis)) if axis.is_range else ():
        value, (low, high) = axis.values[index], axis.ends
        # -1 means "no limit", and a float beside integers means a share.
        if is_number(value) and (
            value in (0, math.inf) or (value > 0 and type(value) is type(low))
        ):
            table[index] /= 4
            table[index, 0] = 1 if value > high else 0 if value < low else 0.5
    return table


def _place(positions: np.ndarray, size: int) -> np.ndarray:
    """Put ordered nodes on a line, and choices equally far from each other and from the line."""
    n_choices = size - len(positions)
    if not n_choices:
        return positions[:, None]
    if size == 2:
        return np.array([[0.0], [1.0]])
    if n_choices <= _MAX_CHOICE_COLUMNS:
        choices = np.eye(n_choices)
    else:  # random directions are nearly at right angles, and take less room
        choices = np.random.default_rng(0).choice([-1, 1], (n_choices, _MAX_CHOICE_COLUMNS))
        choices = choices / np.sqrt(_MAX_CHOICE_COLUMNS)
    if not len(positions):
        return choices / np.sqrt(2)
    table = np.zeros((size, 1 + choices.shape[1]))
    table[:, 0] = 0.5
    table[: len(positions), 0] = positions
    table[len(positions) :, 1:] = choices / np.sqrt(2)
    return table
