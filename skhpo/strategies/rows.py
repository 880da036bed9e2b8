"""The order for a search that will visit every node anyway."""

from __future__ import annotations

from skhpo.strategies.base import Strategy
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Candidate


class Rows(Strategy):
    """Walk the lattice as `GridSearchCV` does, at no cost per candidate."""

    def __init__(self, lattice: Lattice) -> None:
        super().__init__(lattice)
        self._nodes = lattice.rows()

    def ask(self) -> Candidate | None:
        return next(filter(None, map(self.take, self._nodes)), None)
