"""The score-blind order: the corners, then each halving of the step."""

from __future__ import annotations

from collections import deque

import numpy as np
from scipy.spatial.distance import cdist

from skhpo.strategies.base import Strategy
from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.levels import batches
from skhpo.trial import Candidate

_MEMORY = 4096  # visited nodes per grid to keep away from; it bounds the cost per candidate
_FAR = 1e9


class Uniform(Strategy):
    """Finish each level before the next, taking the node farthest from the visited ones first."""

    def __init__(self, lattice: Lattice, seed: int) -> None:
        super().__init__(lattice)
        self._batches = batches(lattice, seed)
        self._coordinates = [Coordinates(grid) for grid in lattice.grids]
        self._recent: list[deque[tuple[int, ...]]] = [deque(maxlen=_MEMORY) for _ in lattice.grids]
        self._load([])

    def ask(self) -> Candidate | None:
        while True:
            while self._room.max(initial=-1) >= 0:
                farthest = int(self._room.argmax())
                self._room[farthest] = -1
                if self.claim(self._batch[farthest]):
                    return self._batch[farthest]
            if (batch := next(self._batches, None)) is None:
                return None
            self._load(batch)

    def claim(self, candidate: Candidate) -> bool:
        if is_new := super().claim(candidate):
            grid, indices = candidate.node
            self._recent[grid].append(indices)
            self._keep_away(grid, [indices])
        return is_new

    def _load(self, batch: list[Candidate]) -> None:
        self._batch = batch
        self._room = np.full(len(batch), _FAR)
        self._points = {}
        grids = np.array([candidate.node.grid for candidate in batch])
        for grid in set(grids.tolist()):
            rows = np.flatnonzero(grids == grid)
            self._points[grid] = rows, self._coordinates[grid]([batch[r].node[1] for r in rows])
            self._keep_away(grid, list(self._recent[grid]))

    def _keep_away(self, grid: int, visited: list[tuple[int, ...]]) -> None:
        if visited and grid in self._points:
            rows, points = self._points[grid]
            distances = cdist(self._coordinates[grid](visited), points).min(axis=0)
            self._room[rows] = np.minimum(self._room[rows], distances.round(9))
