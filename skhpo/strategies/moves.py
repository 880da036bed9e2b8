"""Draw blocks of nodes for the guided search to choose from."""

from __future__ import annotations

import numpy as np

from skhpo.strategies.axis import Axis
from skhpo.strategies.coordinates import INACTIVE, Coordinates

_SHORT_AXIS = 8


class Moves:
    """Coarse nodes anywhere, and finer ones the nearer they lie to a given node."""

    def __init__(self, coordinates: Coordinates, rng: np.random.Generator) -> None:
        self._coordinates = coordinates
        self._rng = rng
        longest = max((axis.n_ordered for axes in coordinates.axes for axis in axes), default=0)
        self._depth = max(np.log2(max(longest, 1)), 4)

    def centres(self) -> np.ndarray:
        """Give the middle of each grid, with the first of each variable's unordered choices."""
        block = np.zeros((len(self._coordinates.axes), self._coordinates.width), dtype=int)
        for grid, axes in enumerate(self._coordinates.axes):
            block[grid, : 1 + len(axes)] = grid, *(axis.at(0.5) for axis in axes)
        return block

    def anywhere(
        self, size: int, level: int, margin: float = 0, grid: int | None = None
    ) -> np.ndarray:
        """Draw from the nodes of `level` halvings that lie `margin` or more inside the ends."""
        grids = self._rng.integers(len(self._coordinates.axes), size=size)
        return self._drawn(grids if grid is None else np.full(size, grid), level, margin)

    def _drawn(self, grids: np.ndarray, level: int, margin: float) -> np.ndarray:
        block = np.zeros((len(grids), self._coordinates.width), dtype=int)
        block[:, 0] = grids
        steps = 2**level
        spots = self._rng.integers(margin * steps, (1 - margin) * steps + 1, block.shape) / steps
        for grid, rows in self._coordinates.by_grid(block):
            for column in self._coordinates.variables[grid]:
                axis = self._coordinates.axes[grid][column - 1]
                drawn = self._rng.integers(len(axis), size=len(spots[rows]))
                if axis.n_ordered > (2 if margin else _SHORT_AXIS):
                    drawn = self._or_choice(axis, axis.at(spots[rows, column]), 0.25)
                block[rows, column] = drawn
        return block

    def to_ends(self, block: np.ndarray) -> np.ndarray:
        """Move each node's numbers to the nearer end: all of them, or all but a few."""
        block = block.copy()
        moves = self._rng.random(block.shape) < self._rng.choice([0.7, 1], (len(block), 1))
        for grid, rows in self._coordinates.by_grid(block):
            for column in self._coordinates.variables[grid]:
                last, old = (
                    self._coordinates.axes[grid][column - 1].n_ordered - 1,
                    block[rows, column],
                )
                end = np.where(old > last / 2, last, 0)
                block[rows, column] = np.where(moves[rows, column] & (old <= last), end, old)
        return block

    def around(self, anchors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Move some variables of each anchor. One with a greater length takes coarser steps."""
        rng, block = self._rng, anchors.copy()
        if (inactive := block == INACTIVE).any():  # a move of its parent may wake it
            block[inactive] = self._drawn(block[:, 0], 3, 1 / 8)[inactive]
        levels = rng.uniform(1, self._depth, len(block))
        lots, noise = rng.random(block.shape), rng.normal(size=block.shape)
        for grid, rows in self._coordinates.by_grid(block):
            if not (variables := self._coordinates.variables[grid]):
                continue
            own = lots[rows][:, list(variables)]
            moves = own <= np.maximum(own.min(axis=1), rng.random(len(own)))[:, None]
            paces = lengths[list(variables.values())]
            lags = np.log2(paces / paces.min())
            for column, lag, moved in zip(variables, lags, moves.T, strict=True):
                axis, old = self._coordinates.axes[grid][column - 1], block[rows, column]
                new = self._step(axis, old, np.maximum(levels[rows] - lag, 1), noise[rows, column])
                block[rows, column] = np.where(moved, new, old)
        return block

    def _step(
        self, axis: Axis, old: np.ndarray, levels: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        if axis.n_ordered < 2:
            return (old + self._rng.integers(1, len(axis), len(old))) % len(axis)
        last = axis.n_ordered - 1
        spacing = 0.5 ** (np.ceil(levels) + 1)
        target = axis.positions[np.minimum(old, last)] + noise * 0.5**levels
        new = axis.at(np.round(target / spacing) * spacing)
        new = np.where(new == old, np.clip(old + np.where(noise > 0, 1, -1), 0, last), new)
        if len(axis) == axis.n_ordered:
            return new
        return self._or_choice(axis, np.where(old > last, axis.at(0.5 + noise / 2), new), 0.25)

    def _or_choice(self, axis: Axis, ordered: np.ndarray, chance: float) -> np.ndarray:
        """Swap some nodes for the unordered choices that sit among an axis's numbers."""
        if len(axis) == axis.n_ordered:
            return ordered
        choices = self._rng.integers(axis.n_ordered, len(axis), len(ordered))
        return np.where(self._rng.random(len(ordered)) < chance, choices, ordered)
