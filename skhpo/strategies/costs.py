"""Forecast what a candidate costs, from its parameters and from measured time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.moves import Moves
from skhpo.trial import Candidate, Trial

_PENALTY = 0.05  # on the slopes: a variable may well change the time tenfold across its range
_LEAST_SECONDS = 1e-3  # choosing a candidate takes this long too
_STAND_INS = 300
_WORTH_A_STAND_IN = 2  # for a smaller saving than this factor, the model of cost is too rough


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


def nearest_affordable(
    lattice: Lattice,
    wanted: Candidate,
    cost: Callable[[Params], float | None],
    limit: float,
    seed: int,
) -> Candidate:
    """Give the candidate nearest to `wanted` that costs at most `limit`, or close to the least."""
    coordinates, rng = Coordinates(lattice), np.random.default_rng(seed)
    origin = coordinates.block([wanted.node])
    drawn = Moves(coordinates, rng).anywhere(_STAND_INS, level=4, grid=wanted.node.grid)
    is_kept = rng.random(drawn.shape) < rng.random((len(drawn), 1))
    block = coordinates.marked(np.where(is_kept, np.maximum(origin, 0), drawn))
    distances = np.linalg.norm(coordinates.points(block) - coordinates.points(origin), axis=1)
    nodes = map(coordinates.node, block[np.argsort(distances)].tolist())
    candidates = [wanted, *filter(None, map(lattice.candidate, nodes))]
    costs = np.array([cost(candidate.params) or math.inf for candidate in candidates])
    return candidates[int(np.argmax(costs <= max(limit, _WORTH_A_STAND_IN * costs.min())))]
