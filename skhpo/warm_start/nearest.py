"""The "nearest" warm start: the best settings of the most similar experiments."""

from __future__ import annotations

import numpy as np

from skhpo.warm_start.placement import Placement, centre
from skhpo.warm_start.prior import MOST_ANCHORS, Belief
from skhpo.warm_start.sources import Source, weights, width

MOST_SOURCES = 5

_TRIALS_READ = 100


def nearest_belief(sources: list[Source], placement: Placement, seed: int) -> Belief:
    """Deal the anchors among `sources` by their weights, each giving its best trials first."""
    rng = np.random.default_rng(seed)
    offers = []
    for source, weight in zip(sources, weights(sources), strict=True):
        merits = source.merits()
        best = [row for row in np.argsort(-merits, kind="stable")[:_TRIALS_READ] if merits[row]]
        places = placement.places(source.experiment, best)
        # A trial that had to be moved into the space says less about where it landed.
        worth = merits[best] / (1 + 10 * np.array([place.misfit for place in places]))
        ranked = dict.fromkeys(places[i].node for i in np.argsort(-worth, kind="stable"))
        offers += [(weight / (1 + 2 * rank), node) for rank, node in enumerate(ranked)]
    offers.sort(key=lambda offer: -offer[0])
    anchors = dict.fromkeys(centre(placement.lattice, node, rng) for _, node in offers)
    return Belief(list(anchors)[:MOST_ANCHORS], width(sources))
