"""Model the time of a Keras fit from its parameters, so that searches still repeat."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from skhpo._keras import routing
from skhpo._keras.backends.base import DEFAULT_BATCH_SIZE
from skhpo._keras.callbacks import MAX_EPOCHS
from skhpo._keras.compiling import learning_rate
from skhpo._keras.inference import rate_range
from skhpo._keras.planning import KerasPlan
from skhpo._keras.problem import comes_in_batches
from skhpo._sklearn.problem import Problem
from skhpo.strategies.lattice import Params

# A fit stops early after about so many epochs at the top of its optimizer's usual rates, and
# after this power of the rate more at lower ones.
_FEWEST_EPOCHS, _POWER_OF_RATE = 25, -0.45
# In milliseconds. Only their ratios steer the search.
_PER_FIT, _PER_STEP, _PER_WEIGHT_AND_ROW = 50, 0.15, 3e-7


@dataclass(frozen=True)
class FitCost:
    prefix: str
    n_rows: int
    n_weights: int
    settings: Params
    """The wrapper's own batch size, epochs and learning rate."""
    top_rate: float | None

    @classmethod
    def of(cls, plan: KerasPlan, problem: Problem) -> Self | None:
        if not plan.is_ours or comes_in_batches(problem.X):
            return None
        wrapper, n_rows = plan.wrapper, len(problem.splits[0][0])
        # Each row reads only a little of an embedding.
        shapes = (w.shape for w in wrapper.model_.weights if "embeddings" not in w.name)
        rates = rate_range([wrapper.model_])
        settings = {
            "batch_size": wrapper.batch_size,
            "epochs": wrapper._epochs(),
            "learning_rate": learning_rate(wrapper.model_),
        }
        size = sum(map(math.prod, shapes))
        return cls(plan.prefix, n_rows, size, settings, None if rates is None else rates.high)

    def __call__(self, params: Params) -> float:
        own = {routing.plain_name(key.removeprefix(self.prefix)): v for key, v in params.items()}
        size, epochs, rate = map((self.settings | own).get, self.settings)
        size = int(size) if isinstance(size, Integral) else DEFAULT_BATCH_SIZE
        epochs = int(epochs) if isinstance(epochs, Integral) else self._until_stopped(rate)
        n_steps = math.ceil(self.n_rows / size) if size > 0 else 1
        per_epoch = n_steps * _PER_STEP + self.n_rows * self.n_weights * _PER_WEIGHT_AND_ROW
        return _PER_FIT + max(epochs, 0) * per_epoch

    def _until_stopped(self, rate: object) -> float:
        if not (self.top_rate and isinstance(rate, float) and rate > 0):
            return MAX_EPOCHS / 2
        return float(
            min(_FEWEST_EPOCHS * min(rate / self.top_rate, 1) ** _POWER_OF_RATE, MAX_EPOCHS)
        )
