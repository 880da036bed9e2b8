"""The "learned" warm start: a forest from settings, data and model to a trial's merit."""

from __future__ import annotations

import numpy as np

from skhpo.history.experiment import Experiment
from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Node
from skhpo.warm_start.placement import UNKNOWN, Placement, centre
from skhpo.warm_start.prior import MOST_ANCHORS, Belief
from skhpo.warm_start.profile import SPREADS
from skhpo.warm_start.resemblance import model_distance
from skhpo.warm_start.sources import Source, weights, width

_MOST_ROWS = 6000
_MOST_OPTIONS = 600
_MOST_SCENARIOS = 16
_TREES = 32
_MOST_MISFIT = 0.15
_N_TRUSTED = 2  # these anchors lie apart, so the second is a check on the first


def learned_belief(
    sources: list[Source], new: Experiment, placement: Placement, seed: int
) -> Belief:
    """Train on all `sources`, nearest first, and pick anchors that back each other up."""
    from sklearn.ensemble import ExtraTreesRegressor

    rng, lattice, shares = np.random.default_rng(seed), placement.lattice, weights(sources)
    nodes, owners, merits = [], [], []
    for number, (source, share) in enumerate(zip(sources, shares, strict=True)):
        # Half of the rows are dealt evenly, so that every experiment has its say.
        quota = int(_MOST_ROWS * (share + 1 / len(sources)) / 2) + 1
        found = source.merits()
        rows = rng.permutation(len(found))
        rows = np.unique([found.argmax(), *rows[:quota]])
        places = placement.places(source.experiment, rows.tolist())
        for place, merit in zip(places, found[rows].tolist(), strict=True):
            if place.misfit <= _MOST_MISFIT or merit == 1:
                nodes.append(place.node)
                owners.append(number)
                merits.append(merit)
    contexts = np.array([_context(new, e) for e in (*(s.experiment for s in sources), new)])
    forest = ExtraTreesRegressor(_TREES, max_features=0.5, min_samples_leaf=2, random_state=seed)
    forest.fit(np.hstack([_points(lattice, nodes, rng), contexts[owners]]), merits)

    by_merit = (centre(lattice, nodes[i], rng) for i in np.argsort(merits, kind="stable")[::-1])
    options = list(dict.fromkeys(by_merit))[: _MOST_OPTIONS // 2]
    options += _anywhere(lattice, _MOST_OPTIONS // 2, rng)
    options = [node for node in dict.fromkeys(options) if lattice.candidate(node) is not None]
    if not options:
        return Belief()
    # The new problem may behave as the forest predicts for it, or as any of its neighbours did.
    scenarios = [*range(min(len(sources), _MOST_SCENARIOS)), -1]
    odds = np.append(shares[scenarios[:-1]] / shares[scenarios[:-1]].sum(), 0.5)
    points = _points(lattice, options, rng)
    rows = np.vstack(
        [np.hstack([points, np.tile(contexts[s], (len(points), 1))]) for s in scenarios]
    )
    predicted = forest.predict(rows).reshape(len(scenarios), -1)
    anchors = [options[i] for i in _portfolio(predicted, odds)]
    return Belief(anchors, width(sources), n_trusted=_N_TRUSTED)


def _portfolio(predicted: np.ndarray, odds: np.ndarray) -> list[int]:
    """Pick, one at a time, the option that most raises the expected best merit."""
    chosen: list[int] = []
    reached = np.zeros((len(predicted), 1))
    for _ in range(min(MOST_ANCHORS, predicted.shape[1])):
        gains = odds @ (np.maximum(predicted - reached, 0) + 0.01 * predicted)
        gains[chosen] = -np.inf
        chosen.append(int(gains.argmax()))
        reached = np.maximum(reached, predicted[:, chosen[-1:]])
    return chosen


def _context(new: Experiment, past: Experiment) -> list[float]:
    ours, theirs = new.data["features"], past.data["features"]
    features = [theirs.get(name, ours[name]) for name in SPREADS if name in ours]
    return [*features, model_distance(new, past), past.metric != new.metric]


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
