"""Model the time of a Keras fit from its batch size and epochs, so that searches still repeat."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from skhpo._keras import routing
from skhpo._keras.backends.base import DEFAULT_BATCH_SIZE
from skhpo._keras.planning import KerasPlan
from skhpo._keras.problem import comes_in_batches
from skhpo._sklearn.problem import Problem
from skhpo.strategies.lattice import Params

_USUAL_EPOCHS = 30  # where a fit stops early
# In milliseconds. Only their ratios steer the search.
_PER_FIT, _PER_STEP, _PER_WEIGHT_AND_ROW = 50, 0.15, 3e-7


@dataclass(frozen=True)
class FitCost:
    prefix: str
    n_rows: int
    n_weights: int
    settings: Params
    """The wrapper's own batch size and epochs."""

    @classmethod
    def of(cls, plan: KerasPlan, problem: Problem) -> Self | None:
        if not plan.is_ours or comes_in_batches(problem.X):
            return None
        wrapper, n_rows = plan.wrapper, len(problem.splits[0][0])
        # Each row reads only a little of an embedding.
        shapes = (w.shape for w in wrapper.model_.weights if "embeddings" not in w.name)
        settings = {"batch_size": wrapper.batch_size, "epochs": wrapper._epochs()}
        return cls(plan.prefix, n_rows, sum(map(math.prod, shapes)), settings)

    def __call__(self, params: Params) -> float:
        own = {routing.plain_name(key.removeprefix(self.prefix)): v for key, v in params.items()}
        size, epochs = (
            int(value) if isinstance(value := (self.settings | own)[name], Integral) else usual
            for name, usual in (("batch_size", DEFAULT_BATCH_SIZE), ("epochs", _USUAL_EPOCHS))
        )
        n_steps = math.ceil(self.n_rows / size) if size > 0 else 1
        per_epoch = n_steps * _PER_STEP + self.n_rows * self.n_weights * _PER_WEIGHT_AND_ROW
        return _PER_FIT + max(epochs, 0) * per_epoch
