"""The "learned" warm start: model each past experiment, and pick settings that cover them all."""

from __future__ import annotations

import numpy as np

from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Node
from skhpo.warm_start.placement import UNKNOWN, Placement, centre
from skhpo.warm_start.prior import MOST_ANCHORS, Belief
from skhpo.warm_start.sources import Source, weights, width

MOST_MODELS = 16

_MOST_TRIALS = 120
_N_OPTIONS = 1000
_MOST_MISFIT = 0.15
_CAUTION = 0.3  # standard deviations that are added to a predicted regret
_N_TRUSTED = 4  # these anchors lie apart, so each is a check on those before it


def learned_belief(sources: list[Source], placement: Placement, seed: int) -> Belief:
    """Pick anchors of which one is likely to do well, whichever source the new problem is like."""
    rng, lattice = np.random.default_rng(seed), placement.lattice
    samples = [_sample(source, placement, rng) for source in sources]
    share = _N_OPTIONS // (2 * len(sources))
    options = [centre(lattice, node, rng) for nodes, _, _ in samples for node in nodes[:share]]
    options += _anywhere(lattice, _N_OPTIONS // 2, rng)
    options = list(dict.fromkeys(c.node for c in map(lattice.candidate, options) if c is not None))
    if not options:
        return Belief()
    points = _points(lattice, options, rng)
    regrets = np.array([_predict(lattice, *sample, points, rng) for sample in samples])
    # Among unrelated data sets, distance says only a little about which settings carry over.
    odds = np.sqrt(weights(sources))
    anchors = [options[i] for i in _portfolio(regrets, odds)]
    return Belief(anchors, width(sources), _N_TRUSTED)


def _sample(
    source: Source, placement: Placement, rng: np.random.Generator
) -> tuple[list[Node], np.ndarray, np.ndarray]:
    """Give the nodes, relative regrets and doubts of some trials in the space, the best first."""
    order, half = np.argsort(source.regrets, kind="stable"), _MOST_TRIALS // 2
    rows = np.r_[order[:half], rng.permutation(order[half:])[:half]]
    places = placement.places(source.experiment, rows.tolist())
    fits = np.array([place.misfit <= _MOST_MISFIT for place in places])
    fits[0] = True
    n_ran = np.isfinite(source.experiment.scores()[rows[fits]]).sum(axis=1)
    doubts = 1 / np.maximum(n_ran, 1) - 1 / source.experiment.n_folds
    nodes = [place.node for place, is_kept in zip(places, fits, strict=True) if is_kept]
    return nodes, source.relative_regrets()[rows[fits]], doubts


def _predict(
    lattice: Lattice,
    nodes: list[Node],
    regrets: np.ndarray,
    doubts: np.ndarray,
    points: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    from skhpo.strategies.surrogate import Surrogate  # slow to import

    middle, spread = regrets.mean(), regrets.std() or 0.01
    surrogate = Surrogate(Coordinates(lattice))
    surrogate.fit(_points(lattice, nodes, rng), doubts, (regrets - middle) / spread, tune=True)
    mean, deviation = surrogate.predict(points, return_std=True)
    return middle + spread * (mean + _CAUTION * deviation)


def _portfolio(regrets: np.ndarray, odds: np.ndarray) -> list[int]:
    """Pick, one at a time, the option that most lowers the expected least regret."""
    chosen: list[int] = []
    least = np.full((len(regrets), 1), np.inf)
    for _ in range(min(MOST_ANCHORS, regrets.shape[1])):
        # Once every source is served, the small second term prefers what is seldom bad.
        expected = odds @ (np.minimum(regrets, least) + 0.05 * regrets)
        expected[chosen] = np.inf
        chosen.append(int(expected.argmin()))
        least = np.minimum(least, regrets[:, chosen[-1:]])
    return chosen


def _points(lattice: Lattice, nodes: list[Node], rng: np.random.Generator) -> np.ndarray:
    """Give a point for each node. An unknown variable gets noise, which teaches nothing."""
    coordinates = Coordinates(lattice)
    block = coordinates.block(nodes)
    for row, column in np.argwhere(block == UNKNOWN).tolist():
        block[row, column] = rng.integers(len(coordinates.axes[block[row, 0]][column - 1]))
    return coordinates.points(block)


def _anywhere(lattice: Lattice, count: int, rng: np.random.Generator) -> list[Node]:
    return [
        Node(grid, tuple(int(rng.integers(len(axis))) for axis in lattice.grids[grid].values()))
        for grid in rng.integers(len(lattice.grids), size=count).tolist()
    ]
