"""Start coarse, and spend the finer levels where scores are good."""

from __future__ import annotations

from skhpo.stop import NoImprovement
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.uniform import Uniform
from skhpo.trial import Trial


class Guided(Uniform):
    def __init__(self, lattice: Lattice, seed: int) -> None:
        super().__init__(lattice, seed)
        self._trials: list[Trial] = []

    def tell(self, trial: Trial) -> None:
        self._trials.append(trial)

    def converged(self) -> bool:
        return NoImprovement(30)(self._trials)
