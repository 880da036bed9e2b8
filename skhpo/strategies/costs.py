"""Forecast what a candidate costs, from its parameters and from measured time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Trial

_PENALTY = 0.05  # on the slopes: a variable may well change the time tenfold across its range
_LEAST_SECONDS = 1e-3  # choosing a candidate takes this long too


class Cost(NamedTuple):
    milliseconds: float
    surcharge: float = 1
    """A factor for settings that are known to gain little for their time."""


class Costs:
    """The logarithm of one fit's cost. With `timed`, it is corrected to the seconds seen so far."""

    def __init__(
        self,
        lattice: Lattice,
        coordinates: Coordinates,
        model: Callable[[Params], Cost] | None,
        timed: bool,
    ) -> None:
        self._lattice, self._coordinates = lattice, coordinates
        self._model, self._timed = model, timed
        # The normal equations of a ridge regression, whose intercept is free.
        self._gram = np.diag([0.0, *[_PENALTY] * len(coordinates.middle)])
        self._moments = np.zeros(len(self._gram))
        self.in_seconds = False

    @property
    def are_known(self) -> bool:
        return self._model is not None or self.in_seconds

    def tell(self, trial: Trial) -> None:
        whole = [r for r in trial.folds.values() if not (r.failed or r.cut)]
        if not (self._timed and whole):
            return
        seconds = sum(result.fit_time + result.score_time for result in whole) / len(whole)
        (row,) = self._rows(self._coordinates.block([trial.node]))
        self._gram += np.outer(row, row)
        self._moments += row * (math.log(seconds + _LEAST_SECONDS) - self._modelled(trial.params))
        self.in_seconds = True

    def logs(self, block: np.ndarray) -> np.ndarray:
        return self._forecast(block)[:, 0]

    def prices(self, block: np.ndarray) -> np.ndarray:
        """Give `logs` with the surcharges."""
        return np.asarray(self._forecast(block).sum(axis=1))

    def _forecast(self, block: np.ndarray) -> np.ndarray:
        logs = np.zeros((len(block), len(Cost._fields)))
        if self._model is not None and len(block):
            nodes = map(self._coordinates.node, block.tolist())
            logs += np.log([self._model(self._lattice.params(node)) for node in nodes])
        if self.in_seconds:
            logs[:, 0] += self._rows(block) @ np.linalg.solve(self._gram, self._moments)
        return logs

    def _modelled(self, params: Params) -> float:
        return 0 if self._model is None else math.log(self._model(params).milliseconds)

    def _rows(self, block: np.ndarray) -> np.ndarray:
        offsets = self._coordinates.points(block) - self._coordinates.middle
        return np.column_stack([np.ones(len(block)), offsets])
