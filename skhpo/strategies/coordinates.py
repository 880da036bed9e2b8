"""Nodes as points, so that distances between them mean something."""

from __future__ import annotations

from typing import Any

import numpy as np

from skhpo.strategies.lattice import Grid

_MAX_CHOICE_COLUMNS = 32


class Coordinates:
    """Places one grid's nodes in a space where each variable spans a distance of about 1."""

    def __init__(self, grid: Grid) -> None:
        self.axes = list(grid.values())
        self._tables = [_place(axis.positions, len(axis)) for axis in self.axes]
        self.owners = np.repeat(np.arange(len(grid)), [table.shape[1] for table in self._tables])
        """The variable that each column belongs to."""

    def __call__(self, indices: Any) -> np.ndarray:
        """Give a point for each row of node indices."""
        rows = np.asarray(indices, dtype=int).reshape(len(indices), len(self.axes))
        columns = [table[rows[:, i]] for i, table in enumerate(self._tables)]
        return np.hstack([np.empty((len(rows), 0)), *columns])


def _place(positions: np.ndarray, size: int) -> np.ndarray:
    """Put ordered nodes on a line, and choices equally far from each other and from the line."""
    n_choices = size - len(positions)
    if not n_choices:
        return positions[:, None]
    if size <= 2:
        return np.arange(size, dtype=float)[:, None]
    if n_choices <= _MAX_CHOICE_COLUMNS:
        choices = np.eye(n_choices)
    else:  # random directions are nearly at right angles, and take less room
        choices = np.random.default_rng(0).choice([-1, 1], (n_choices, _MAX_CHOICE_COLUMNS))
        choices = choices / np.sqrt(_MAX_CHOICE_COLUMNS)
    if not len(positions):
        return choices / np.sqrt(2)
    table = np.zeros((size, 1 + choices.shape[1]))
    table[: len(positions), 0] = positions - 0.5
    table[len(positions) :, 1:] = choices / np.sqrt(2)
    return table
