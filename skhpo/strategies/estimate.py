"""Estimate the score at nodes that were not evaluated."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.evidence import Evidence, Warp, thin
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.surrogate import Surrogate
from skhpo.trial import Node, Trial

_MOST_TO_TUNE = 200
_MOST_TO_FIT = 1000
_CHUNK = 2000
_SOFTNESS = 30  # nearly linear, as bad scores matter here too; only wild ones are squeezed


def estimate(lattice: Lattice, trials: Sequence[Trial], nodes: Sequence[Node]) -> np.ndarray:
    """Give a score for each of `nodes`; greater is better.

    A node with a finite trial gets that trial's score. All are NaN if there is no such trial.
    """
    coordinates = Coordinates(lattice)
    evidence = Evidence(coordinates)
    scored = [trial for trial in trials if math.isfinite(trial.score)]
    scored.sort(key=lambda trial: trial.status != "complete")
    for trial in scored:
        evidence.tell(trial)
    if not (scored and len(nodes)):
        return np.full(len(nodes), np.nan)
    scores, doubts, points = (
        evidence.scores(),
        evidence.doubts(),
        coordinates.points(evidence.block),
    )
    rng = np.random.default_rng(0)
    few, many = thin(scores, _MOST_TO_TUNE, rng), thin(scores, _MOST_TO_FIT, rng)

    warp = Warp(scores, _SOFTNESS)
    surrogate = Surrogate(coordinates)
    for chosen, tune in [(few, True), (few, True), (many, False)]:
        surrogate.fit(points[chosen], doubts[chosen], warp(scores[chosen]), tune)
    # The surrogate takes a cliff for noise, so what it misses is spread back around each trial.
    tried, scale = points[many], surrogate.lengths[coordinates.owners]
    misses = scores[many] - warp.undo(surrogate.predict(tried))

    def guess(some: np.ndarray) -> np.ndarray:
        places = coordinates.points(some)
        weights = (cdist(places / scale, tried / scale) + 1e-9) ** -4
        return warp.undo(surrogate.predict(places)) + weights @ misses / (weights.sum(axis=1) + 1)

    block = coordinates.block(nodes)
    guesses = np.concatenate([guess(block[i : i + _CHUNK]) for i in range(0, len(nodes), _CHUNK)])
    known = {t.node: s for t, s in zip(scored, scores, strict=True) if lattice.covers_node(t)}
    distinct = map(coordinates.node, block.tolist())
    return np.array([known.get(node, other) for node, other in zip(distinct, guesses, strict=True)])
