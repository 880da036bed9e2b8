"""Estimate the score at nodes that were not evaluated."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.evidence import Evidence, Warp, thin
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.surrogate import Surrogate
from skhpo.trial import Node, Trial

_MOST_TO_TUNE = 200
_MOST_TO_FIT = 1000
_CHUNK = 2000
_SOFTNESSES = (1, 1000)  # a log scale for the gaps to the best, and a nearly linear one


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

    def model(softness: float) -> tuple[float, Warp, Surrogate]:
        warp, surrogate = Warp(scores, softness), Surrogate(coordinates)
        for chosen, tune in [(few, True), (few, True), (many, False)]:
            surrogate.fit(points[chosen], doubts[chosen], warp(scores[chosen]), tune)
        return surrogate.likelihood + warp.log_slope(scores[many]), warp, surrogate

    _, warp, surrogate = max(map(model, _SOFTNESSES), key=lambda found: found[0])
    blocks = (coordinates.block(nodes[i : i + _CHUNK]) for i in range(0, len(nodes), _CHUNK))
    guesses = warp.undo(np.concatenate([surrogate.predict(coordinates.points(b)) for b in blocks]))
    known = {trial.node: score for trial, score in zip(scored, scores, strict=True)}
    return np.array([known.get(node, guess) for node, guess in zip(nodes, guesses, strict=True)])
