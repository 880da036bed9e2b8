"""The score-blind order: the corners, then each halving of the step."""

from __future__ import annotations

from collections import deque

import numpy as np
from scipy.spatial.distance import cdist

from skhpo.strategies.base import Strategy
from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.levels import Levels
from skhpo.trial import Candidate, Node

_MEMORY = 4096  # visited nodes to keep away from; it bounds the cost per candidate


class Uniform(Strategy):
    """Finish each level before the next, taking the node farthest from the visited ones first."""

    def __init__(self, lattice: Lattice, seed: int) -> None:
        super().__init__(lattice)
        self._levels = Levels(lattice, seed)
        self._coordinates = Coordinates(lattice)
        self._recent: deque[Node] = deque(maxlen=_MEMORY)
        self._load([])

    def ask(self) -> Candidate | None:
        while True:
            while self._room.max(initial=-1) >= 0:
                farthest = int(self._room.argmax())
                self._room[farthest] = -1
                if self.claim(self._batch[farthest]):
                    return self._batch[farthest]
            self._load(self._levels.next_batch())
            if not self._batch:
                self._levels.report(found_any=bool(self.visited))
                return None

    def claim(self, candidate: Candidate) -> bool:
        if is_new := super().claim(candidate):
            self._recent.append(candidate.node)
            self._keep_away([candidate.node])
        return is_new

    def _load(self, batch: list[Candidate]) -> None:
        self._batch = batch
        self._points = self._place([candidate.node for candidate in batch])
        self._room = np.full(len(batch), np.inf)
        self._keep_away(list(self._recent))

    def _keep_away(self, visited: list[Node]) -> None:
        distances = cdist(self._place(visited), self._points).min(axis=0, initial=np.inf)
        self._room = np.minimum(self._room, distances.round(9))

    def _place(self, nodes: list[Node]) -> np.ndarray:
        return self._coordinates.points(self._coordinates.block(nodes))
