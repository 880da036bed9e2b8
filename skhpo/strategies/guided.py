"""Start coarse, and spend the finer levels where scores are good."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from skhpo.strategies.base import Strategy
from skhpo.strategies.convergence import Convergence
from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.costs import Cost, Costs
from skhpo.strategies.evidence import Evidence, Warp, thin
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.levels import Levels
from skhpo.strategies.moves import Moves
from skhpo.trial import Candidate, Node, Trial

if TYPE_CHECKING:
    from skhpo.strategies.surrogate import Surrogate

_NEAR, _FAR = 200, 150  # nodes to choose from: around the best trials, and anywhere
_MOST_TO_FIT = 300
_MOST_TO_TUNE = 120
_RETUNE_GROWTH = 1.25
_MOST_OPENING = 10
_SHORT_OPENING = 4
_NEAR_CENTRE = 0.25  # a trial within this distance, such as the model's own, stands in for it
_LEAST_TIES = 2  # fewer ties with the leader are no sign of a plateau
_RIVAL_TURN = 4  # in a union, every so many trials go to a grid that does not lead
_THRIFTY_TRIALS = 50  # after this many, a gain is divided only by the root of its cost
_CHEAP_ENOUGH = 4  # a node gets no credit for being more than this many times cheaper than the best
_PULL_TO_MIDDLE = 35  # it is divided by the number of trials
_PULL_AFTER_OPENINGS = 5  # they say more about where to look than the middle does
_CURIOSITY = 1.3  # widens the surrogate's error bars, as a poor guess is dropped cheaply


class Guided(Strategy):
    """Take the node where a surrogate of the scores expects the greatest improvement.

    With `cost`, which models a fit's cost, it is the improvement per cost.
    With `time_left`, which gives the seconds that remain, cost is also learned from the trials'
    measured times, and nodes that could not finish come last. In the grids of `openings`, which
    another strategy proposes, those take the place of the centre.
    """

    def __init__(
        self,
        lattice: Lattice,
        seed: int,
        cost: Callable[[Params], Cost] | None = None,
        time_left: Callable[[], float] | None = None,
        openings: Sequence[Node] = (),
    ) -> None:
        super().__init__(lattice)
        self._rng = np.random.default_rng(seed)
        self._coordinates = Coordinates(lattice)
        self._moves = Moves(self._coordinates, self._rng)
        self._evidence = Evidence(self._coordinates)
        self._convergence = Convergence(lattice, self._evidence)
        self._costs = Costs(lattice, self._coordinates, cost, timed=time_left is not None)
        self._time_left = time_left
        self._opened = [node.grid for node in openings]
        self._levels = Levels(lattice, seed)
        self._reserve: list[Node] = []
        self._pending: dict[Node, None] = {}
        self._asked: set[Node] = set()
        self._has_head_start = False
        self._has_just_tied = False
        self._next_tuning = 0.0
        self._n_variables = max(map(len, self._coordinates.variables))
        most = _MOST_OPENING if cost is None and time_left is None else _SHORT_OPENING
        self._n_opening = min(2 + 4 * self._n_variables, most) + len(lattice.grids) - 1

    def ask(self) -> Candidate | None:
        while len(self.visited) < self.lattice.size:
            nodes = map(self._coordinates.node, self._feasible_first(self._ranked()).tolist())
            if candidate := next(filter(None, map(self.take, nodes)), None):
                self._asked.add(candidate.node)
                return candidate
            if not self._refill():
                self._levels.report(found_any=bool(self.visited))
                break
        return None

    def claim(self, candidate: Candidate) -> bool:
        if is_new := super().claim(candidate):
            self._pending[candidate.node] = None
        return is_new

    def tell(self, trial: Trial) -> None:
        if self.lattice.covers_node(trial):
            self.visited.add(trial.node)
        self._pending.pop(trial.node, None)
        standings = self._evidence.standings
        self._has_just_tied = standings.n_ties >= _LEAST_TIES and standings.is_tie(trial)
        self._evidence.tell(trial)
        self._convergence.tell(trial)
        self._costs.tell(trial)
        leader = self._evidence.standings.leader
        if trial.status == "complete" and len(leader) and trial.score >= leader.mean():
            self._has_head_start = trial.node not in self._asked

    def converged(self) -> bool:
        return self._convergence.is_reached(n_running=len(self._pending))

    def seconds(self, candidate: Candidate) -> float | None:
        """Forecast the seconds of one fit, once there are measured times to go by."""
        if not self._costs.in_seconds:
            return None
        return math.exp(self._costs.logs(self._coordinates.block([candidate.node]))[0])

    @cached_property
    def _surrogate(self) -> Surrogate:
        from skhpo.strategies.surrogate import Surrogate  # slow to import

        return Surrogate(self._coordinates)

    def _ranked(self) -> np.ndarray:
        """Give a block of nodes to try, the best first."""
        scores, n_visited = self._evidence.scores(), len(self.visited)
        short = _SHORT_OPENING + len(self.lattice.grids) - 1
        if n_visited < (short if self._has_head_start else self._n_opening):
            return self._spread_out(to_the_ends=False)
        if len(scores) < 2 or not np.isfinite(scores).any():
            return self._spread_out(to_the_ends=n_visited >= 2 * self._n_opening)
        if not self._has_just_tied:
            return self._most_promising(scores)
        # On a plateau the surrogate has no slope to follow. A narrow one may have a peak beside it.
        self._has_just_tied, n_ties = False, self._evidence.standings.n_ties
        if n_ties % 2 or 2 * n_ties > len(scores):
            return self._spread_out(to_the_ends=True)
        anchors = self._evidence.block[[np.nanargmax(scores)] * 8]
        return self._admitted(self._moves.around(anchors, np.ones_like(self._surrogate.lengths)))

    def _spread_out(self, to_the_ends: bool) -> np.ndarray:
        """Rank the centres first, then nodes far from the visited ones.

        The ends of a range are seldom good, and an early good leader makes racing cheap.
        """
        drawn = self._moves.anywhere(32, self._coarse_level(), 0 if to_the_ends else 1 / 8)
        if to_the_ends:
            drawn = np.vstack([drawn, self._moves.to_ends(drawn)])
        block, centres = self._admitted(drawn), self._coordinates.marked(self._moves.centres())
        known = np.vstack([self._evidence.block[-_MOST_TO_FIT:], self._pending_block()])
        if len(known):
            points = self._coordinates.points
            room = cdist(points(block), points(known)).min(axis=1)
            if not to_the_ends:
                room = self._per_cost(room**2, block, centres)
            block = block[np.argsort(-room)]
            centres = centres[cdist(points(centres), points(known)).min(axis=1) > _NEAR_CENTRE]
        centres = centres[~np.isin(centres[:, 0], self._opened)]
        return np.vstack([centres[np.argsort(self._costs.logs(centres), kind="stable")], block])

    def _most_promising(self, scores: np.ndarray) -> np.ndarray:
        warped = Warp(scores)(scores)
        self._learn(warped)
        # Complete trials win ties: a raced-out one is never estimated above the leader.
        order = np.lexsort([self._evidence.doubts(), -warped])
        grids = self._evidence.block[order, 0]
        if (rival := self._rival(grids)) is not None:
            order = order[grids == rival]
        leaders = self._evidence.block[order]

        def worth(some: np.ndarray) -> np.ndarray:
            gains = self._gains(some, warped[order[0]]) * self._chances(some, scores)
            return self._per_cost(gains, some, leaders[:1])

        anchors = leaders[np.minimum(self._rng.geometric(0.6, _NEAR), len(leaders)) - 1]
        near = self._moves.around(anchors, self._surrogate.lengths)
        far = self._moves.anywhere(_FAR, self._coarse_level(), grid=rival)
        block = self._admitted(np.vstack([near, far]))
        gains = worth(block)
        if len(block) and self.lattice.size > 10 * (_NEAR + _FAR):
            anchors = np.repeat(block[np.argsort(-gains)[:4]], _FAR // 4, axis=0)
            finer = self._admitted(self._moves.around(anchors, self._surrogate.lengths))
            block, gains = np.vstack([block, finer]), np.r_[gains, worth(finer)]
        return block[np.argsort(-gains, kind="stable")]

    def _rival(self, grids: np.ndarray) -> int | None:
        """Say which trailing grid's turn it is, given the grid of each trial from the best down.

        A family whose first trials were poor may still hold the winner, so it gets to improve on
        its own best, with a share of the turns that falls with its rank.
        """
        if len(self.lattice.grids) == 1 or len(self.visited) % _RIVAL_TURN:
            return None
        counts = Counter(node.grid for node in self.visited)
        _, *trailing = dict.fromkeys(grids.tolist())
        shares = [
            (counts[grid] * math.sqrt(rank), grid)
            for rank, grid in enumerate(trailing, start=1)
            if counts[grid] < self.lattice.sizes[grid]
        ]
        return min(shares)[1] if shares else None

    def _learn(self, warped: np.ndarray) -> None:
        evidence, surrogate, doubts = self._evidence, self._surrogate, self._evidence.doubts()

        def subset(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            rows = thin(warped, size, self._rng)
            return self._coordinates.points(evidence.block[rows]), doubts[rows], warped[rows]

        if len(evidence) >= self._next_tuning:
            self._next_tuning = len(evidence) * _RETUNE_GROWTH
            surrogate.fit(*subset(_MOST_TO_TUNE), tune=True)
        points, doubts, known = subset(_MOST_TO_FIT)
        surrogate.fit(points, doubts, known)
        if self._pending:
            # Believing the forecast for running candidates keeps the next one away from them.
            running = self._coordinates.points(self._pending_block())
            believed = np.minimum(surrogate.predict(running), warped.max())
            surrogate.fit(
                np.vstack([points, running]), np.r_[doubts, 0 * believed], np.r_[known, believed]
            )

    def _gains(self, block: np.ndarray, best: float) -> np.ndarray:
        """Give the expected improvement, with a preference for the middle that fades."""
        if not len(block):
            return np.empty(0)
        points = self._coordinates.points(block)
        mean, deviation = self._surrogate.predict(points, return_std=True)
        deviation = _CURIOSITY * np.maximum(deviation, 1e-9)
        lead = (mean - best) / deviation
        gains = deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi))
        ordered = np.array(self._coordinates.is_ordered)[self._coordinates.owners]
        offsets = ((points - self._coordinates.middle)[:, ordered] ** 2).sum(axis=1)
        pulls = np.where(np.isin(block[:, 0], self._opened), _PULL_AFTER_OPENINGS, _PULL_TO_MIDDLE)
        return gains * np.exp(-pulls * offsets / len(self._evidence))

    def _chances(self, block: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Guess from the nearest trials how likely each node is not to fail."""
        works = scores[-_MOST_TO_FIT:] > -np.inf
        if works.all():
            return np.ones(len(block))
        points, scale = self._coordinates.points, self._surrogate.lengths[self._coordinates.owners]
        tried = points(self._evidence.block[-_MOST_TO_FIT:])
        weights = (cdist(points(block) / scale, tried / scale) + 1e-9) ** -6
        return (weights @ works / weights.sum(axis=1)) ** 2

    def _per_cost(self, gains: np.ndarray, block: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Divide each node's gain by a power of its cost, relative to the cheapest of `usual`.

        The power fades with the trials and is gone halfway to convergence, so that a costly best
        node is still found. Costs are modelled only for the nodes that could come first.
        """
        if not (self._costs.are_known and len(block)):
            return gains
        power = _THRIFTY_TRIALS / (_THRIFTY_TRIALS + len(self._evidence))
        power *= max(1 - 2 * self._convergence.nearness(), 0)
        bar, worths = self._costs.prices(usual).min(), gains * 1e-9
        order = np.argsort(-gains)
        for start in range(0, len(order), 16):
            rows = order[start : start + 16]
            if gains[rows[0]] * _CHEAP_ENOUGH**power <= worths.max():
                break
            ratios = np.exp(self._costs.prices(block[rows]) - bar)
            worths[rows] = gains[rows] / np.maximum(ratios, 1 / _CHEAP_ENOUGH) ** power
        return worths

    def _feasible_first(self, ranked: np.ndarray) -> np.ndarray:
        """Put the nodes that cannot run every fold in the time left last, the quickest first."""
        if self._time_left is None or not self._costs.in_seconds:
            return ranked
        each = self._time_left() / max(len(self._evidence.standings.leader), 1)
        new = self._coordinates.without(ranked, self.visited)
        if (np.exp(self._costs.logs(new[:4])) <= each).all():
            return new
        return new[np.argsort(np.maximum(np.exp(self._costs.logs(new)), each), kind="stable")]

    def _admitted(self, block: np.ndarray) -> np.ndarray:
        """Add the reserve to `block`, and keep the nodes that are new."""
        block = self._coordinates.marked(block)
        self._reserve = [node for node in self._reserve if node not in self.visited]
        if self._reserve:
            picks = self._rng.permutation(len(self._reserve))[:_FAR]
            block = np.vstack([block, self._coordinates.block([self._reserve[i] for i in picks])])
        return self._coordinates.without(block, self.visited)

    def _refill(self) -> bool:
        """Find new nodes by walking the levels, for when random draws miss those that are left."""
        self._reserve = []
        while not self._reserve and (batch := self._levels.next_batch()):
            self._reserve = [c.node for c in batch if c.node not in self.visited]
        return bool(self._reserve)

    def _pending_block(self) -> np.ndarray:
        return self._coordinates.block(list(self._pending)[-_MOST_TO_FIT:])

    def _coarse_level(self) -> int:
        """Halve the step everywhere once the trials could have filled the level before."""
        return max(4, 2 + int(math.log2(len(self.visited) + 1) / max(self._n_variables, 1)))
