"""A strategy that starts from where past searches ended, and then gives way to another."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skhpo.strategies.base import Strategy
from skhpo.strategies.first import First
from skhpo.trial import Candidate, Node, Trial

MOST_ANCHORS = 12

_FADING = 2.5  # times the width: the halvings of the prior's share with each of its trials
_NARROWEST, _WIDEST = 0.03, 0.5
_OPENINGS_WIDTH = 0.4  # they come from unrelated data, so their share halves with each trial
_DRAWS = 40


class Belief(NamedTuple):
    """Where good settings are expected. Warm starts and built-in openings come down to this."""

    anchors: Sequence[Node] = ()
    """The settings to try first, in order."""
    width: float = 0.0
    """How far from them the best may lie, as a share of each variable's range."""
    n_trusted: int = 1
    """How many anchors to try before the first trial that owes nothing to the past."""


class Prior(Strategy):
    """Propose the anchors and then nodes around them, in a share of the trials that fades.

    The other trials are the inner strategy's, which learns from all and can reach every node.
    """

    def __init__(self, belief: Belief, inner: Strategy, seed: int, adapts: bool = True) -> None:
        super().__init__(inner.lattice)
        self.visited = inner.visited
        self.width = belief.width
        self.share = 1.0
        """The share of the coming trials that the prior will propose."""
        self._inner = inner
        self._adapts = adapts
        self._anchors = list(belief.anchors)
        self._untried = deque(belief.anchors)
        self._rng = np.random.default_rng(seed)
        self._credit = float(belief.n_trusted)
        # The user's own settings stay first. Without any, an early trial of the inner strategy
        # shows up a wrong prior before it has cost much.
        n_given = len(inner.candidates) if isinstance(inner, First) else 0
        self._inner_turns = range(n_given) or [belief.n_trusted]
        self._n_asked = 0
        self._own: set[Node] = set()
        self._leader: Trial | None = None
        self._best_own: Trial | None = None

    def ask(self) -> Candidate | None:
        self._n_asked += 1
        if self._n_asked - 1 in self._inner_turns:
            return self._inner.ask()
        self._credit += self.share
        if self._credit >= 1 and (candidate := self._propose()) is not None:
            self._credit -= 1
            self._own.add(candidate.node)
            self.share *= 0.5 ** (_FADING * self.width)
            return candidate
        return self._inner.ask()

    def claim(self, candidate: Candidate) -> bool:
        return self._inner.claim(candidate)

    def tell(self, trial: Trial) -> None:
        self._inner.tell(trial)
        if not self._adapts:
            return
        is_own = trial.node in self._own
        if is_own and _beats(trial, self._best_own):
            self._best_own = trial
        if _beats(trial, self._leader):
            if self._leader is not None and is_own:
                self._rescale(share=1.3, width=0.8)
            elif self._best_own is not None and not is_own:
                self._rescale(share=_doubt(trial, self._best_own), width=1.5)
            self._leader = trial
        elif is_own and self._leader is not self._best_own:
            self._rescale(share=0.7, width=1.2)

    def converged(self) -> bool:
        return self._inner.converged()

    def _rescale(self, share: float, width: float) -> None:
        self.share = min(1, self.share * share)
        self.width = min(max(self.width * width, _NARROWEST), _WIDEST)

    def _propose(self) -> Candidate | None:
        while self._untried:
            if (candidate := self.take(self._untried.popleft())) is not None:
                return candidate
        for draw in range(_DRAWS if self._adapts and self._anchors else 0):
            # Where the near nodes are used up, look further.
            node = self._around(self._pick(), self.width * (1 + draw / 10))
            if (candidate := self.take(node)) is not None:
                return candidate
        self.share = self._credit = 0
        return None

    def _pick(self) -> Node:
        if self._best_own is not None and self._rng.random() < 0.6:
            return self._best_own.node
        return self._anchors[int(len(self._anchors) * self._rng.random() ** 2)]

    def _around(self, node: Node, width: float) -> Node:
        indices = []
        for index, axis in zip(node.indices, self.lattice.grids[node.grid].values(), strict=True):
            if index < axis.n_ordered:
                index = axis.at(axis.positions[index] + self._rng.normal(0, width))
            if axis.n_ordered < len(axis) and self._rng.random() < width:
                index = int(self._rng.integers(len(axis)))
            indices.append(int(index))
        return Node(node.grid, tuple(indices))


def with_openings(openings: Sequence[Node], strategy: Strategy, seed: int) -> Strategy:
    """Put a family's built-in openings before `strategy`. A warm start goes before the result."""
    if not openings:
        return strategy
    n_families = len({node.grid for node in openings})
    return Prior(Belief(openings, _OPENINGS_WIDTH, n_families + 1), strategy, seed)


def _doubt(winner: Trial, loser: Trial) -> float:
    """Give a factor near 1 if the gap is within the folds' noise, and near 0 if far beyond."""
    gaps = np.array([score - loser.scores[fold] for fold, score in winner.scores.items()])
    if len(gaps) < 2 or not np.isfinite(gaps).all():
        return 0.3
    noise = gaps.var(ddof=1) / len(gaps)
    return float(noise / (noise + gaps.mean() ** 2))


def _beats(trial: Trial, other: Trial | None) -> bool:
    return trial.status == "complete" and (other is None or trial.score > other.score)
