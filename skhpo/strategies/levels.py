"""Draw a lattice's nodes level by level, without listing them."""

from __future__ import annotations

import itertools
import math
import random
import warnings
from collections import deque
from collections.abc import Iterator

import numpy as np

from skhpo.strategies.axis import Axis
from skhpo.strategies.lattice import Grid, Lattice
from skhpo.trial import Candidate, Node

BATCH = 1024
"""Nodes looked at together. A level that is no larger comes as one batch."""
_BARREN_BATCHES = 4
"""A level that gives nothing this many times in a row waits until the finer ones had a turn."""
MAX_BARREN_NODES = 100_000
"""After this many nodes in a row were ruled out, a larger lattice counts as exhausted."""
_ALWAYS_FINISHED = 300_000


class Levels:
    """Gives every admitted node once: coarse levels first, and shuffled within a level."""

    def __init__(self, lattice: Lattice, seed: int) -> None:
        self._lattice = lattice
        rng = random.Random(int(seed))
        axes = [axis for grid in lattice.grids for axis in grid.values()]
        depth = max((int(axis.levels.max()) for axis in axes), default=0)
        self._queue = deque(_union_level(lattice, level, rng) for level in range(depth + 1))
        self._patience = math.inf if lattice.size <= _ALWAYS_FINISHED else MAX_BARREN_NODES
        self._seen: set[Node] = set()
        self._barren = 0
        self._ruled_out = False

    def next_batch(self) -> list[Candidate]:
        """Give more nodes, or none when there are no more to be found."""
        while self._queue and self._barren * BATCH < self._patience:
            nodes = list(itertools.islice(self._queue[0], BATCH))
            if len(nodes) < BATCH:
                self._queue.popleft()
            admitted = list(filter(None, map(self._lattice.candidate, nodes)))
            if new := {c.node: c for c in admitted if c.node not in self._seen}:
                self._barren, self._ruled_out = 0, False
                self._seen.update(new)
                return list(new.values())
            self._barren += 1
            self._ruled_out |= len(admitted) < len(nodes)
            if self._barren % _BARREN_BATCHES == 0 and self._patience < math.inf:
                self._queue.rotate(-1)
        return []

    def report(self, found_any: bool) -> None:
        """Tell the user if the batches ran out because the constraint is too tight to search."""
        if self._queue and self._ruled_out:
            message = (
                f"The constraint allowed no new node among {MAX_BARREN_NODES:,} drawn from the "
                "space. Loosen it, or narrow the ranges to the region that it allows."
            )
            if not found_any:
                raise ValueError(message)
            warnings.warn(f"The search ends early. {message}", stacklevel=2)


def _union_level(lattice: Lattice, level: int, rng: random.Random) -> Iterator[Node]:
    """Take turns between the grids, so that a large one doesn't hold up a small one."""
    walks = [
        _listed_level(lattice, number, level, rng)
        if lattice.conditions[number] and lattice.sizes[number] <= _ALWAYS_FINISHED
        else _level(number, grid, level, rng)
        for number, grid in enumerate(lattice.grids)
    ]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*walks)))


def _listed_level(lattice: Lattice, number: int, level: int, rng: random.Random) -> Iterator[Node]:
    """Yield one level from a list, as conditions can make a few nodes of a huge product."""
    axes, conditions = lattice.grids[number].values(), lattice.conditions[number]
    assert conditions is not None
    nodes = [at for at in conditions.nodes() if max(map(Axis.level, axes, at)) == level]
    rng.shuffle(nodes)
    yield from (Node(number, at) for at in nodes)


def _level(number: int, grid: Grid, level: int, rng: random.Random) -> Iterator[Node]:
    """Yield the nodes that one halving adds to a grid."""
    axes = list(grid.values())
    if level and not any((axis.levels == level).any() for axis in axes):
        return
    # With each axis's coarser nodes listed first, a digit tells whether its node is new.
    members = [np.argsort(axis.levels, kind="stable").tolist() for axis in axes]
    sizes = [int((axis.levels <= level).sum()) for axis in axes]
    coarser = [int((axis.levels < level).sum()) for axis in axes]
    for code in _shuffled_range(math.prod(sizes), rng):
        indices, is_new = [], not level
        for own, size, n_coarser in zip(members, sizes, coarser, strict=True):
            code, digit = divmod(code, size)
            indices.append(own[digit])
            is_new = is_new or digit >= n_coarser
        if is_new:
            yield Node(number, tuple(indices))


def _shuffled_range(size: int, rng: random.Random) -> Iterator[int]:
    """Shuffle as Fisher and Yates do, but store only the places that were swapped."""
    swapped: dict[int, int] = {}
    for place in range(size):
        other = rng.randrange(place, size)
        yield swapped.get(other, other)
        swapped[other] = swapped.get(place, place)
        swapped.pop(place, None)
