"""What the search loop needs from a strategy."""

from __future__ import annotations

from abc import ABC, abstractmethod

from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate, Node, Trial


class Strategy(ABC):
    """Proposes candidates and learns from their trials.

    Several candidates may be out at once. Proposals depend on nothing but the seed and the
    sequence of calls, so that a search can be replayed.
    """

    def __init__(self, lattice: Lattice) -> None:
        self.lattice = lattice
        self.visited: set[Node] = set()

    @abstractmethod
    def ask(self) -> Candidate | None:
        """Propose a candidate not seen before, or `None` when none is left."""

    def tell(self, trial: Trial) -> None:  # noqa: B027
        """Learn from a finished candidate, whether it was asked for or claimed."""

    def claim(self, candidate: Candidate) -> bool:
        """Note that `candidate` is being evaluated; say `False` if its node was already."""
        if not self.lattice.covers_node(candidate):
            return True
        is_new = candidate.node not in self.visited
        self.visited.add(candidate.node)
        return is_new

    def converged(self) -> bool:
        """Say whether more trials are unlikely to pay."""
        return False

    def take(self, node: Node) -> Candidate | None:
        """Claim `node`, unless it was visited or is ruled out."""
        candidate = None if node in self.visited else self.lattice.candidate(node)
        return candidate if candidate is not None and self.claim(candidate) else None
