"""Start a search from a given candidate."""

from __future__ import annotations

from skhpo.strategies.base import Strategy
from skhpo.trial import Candidate, Trial


class First(Strategy):
    """Propose `candidate`, and leave the rest to `strategy`."""

    def __init__(self, candidate: Candidate, strategy: Strategy) -> None:
        super().__init__(strategy.lattice)
        self.visited = strategy.visited
        self._candidate: Candidate | None = candidate
        self._strategy = strategy

    def ask(self) -> Candidate | None:
        candidate, self._candidate = self._candidate, None
        if candidate is not None and self.claim(candidate):
            return candidate
        return self._strategy.ask()

    def claim(self, candidate: Candidate) -> bool:
        return self._strategy.claim(candidate)

    def tell(self, trial: Trial) -> None:
        self._strategy.tell(trial)

    def converged(self) -> bool:
        return self._strategy.converged()
