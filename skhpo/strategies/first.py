"""Start a search from given candidates."""

from __future__ import annotations

from collections.abc import Sequence

from skhpo.strategies.base import Strategy
from skhpo.trial import Candidate, Trial


class First(Strategy):
    """Propose `candidates` exactly as given, each once, and leave the rest to `strategy`."""

    def __init__(self, candidates: Sequence[Candidate], strategy: Strategy) -> None:
        super().__init__(strategy.lattice)
        self.visited = strategy.visited
        self._strategy = strategy
        self._left = {self.lattice.key(candidate): candidate for candidate in candidates}
        self.candidates = list(self._left.values())
        covered = {c.node for c in self.candidates if self.lattice.covers_node(c)}
        self.n_extra = len(self.candidates) - len(covered)
        """How many trials they add to those of a visit to every node."""

    def ask(self) -> Candidate | None:
        if not self._left:
            return self._strategy.ask()
        self.claim(candidate := next(iter(self._left.values())))
        return candidate

    def claim(self, candidate: Candidate) -> bool:
        is_given = (
            bool(self._left) and self._left.pop(self.lattice.key(candidate), None) is not None
        )
        return self._strategy.claim(candidate) or is_given

    def tell(self, trial: Trial) -> None:
        self._strategy.tell(trial)

    def converged(self) -> bool:
        return not self._left and self._strategy.converged()
