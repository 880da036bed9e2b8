"""Estimate the score at nodes that were not evaluated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Node, Trial


def estimate(lattice: Lattice, trials: Sequence[Trial], nodes: Sequence[Node]) -> np.ndarray:
    """Give a score for each of `nodes`; greater is better."""
    estimates = np.full(len(nodes), np.nan)
    for number, grid in enumerate(lattice.grids):
        place = Coordinates(grid)
        own = [t for t in trials if t.node.grid == number and np.isfinite(t.score)]
        rows = [row for row, node in enumerate(nodes) if node.grid == number]
        if own and rows:
            gaps = cdist(place([nodes[r].indices for r in rows]), place([t.node[1] for t in own]))
            weights = (gaps + 1e-9) ** -4
            estimates[rows] = weights @ [t.score for t in own] / weights.sum(axis=1)
    return estimates
