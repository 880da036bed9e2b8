"""Let any Optuna sampler propose the candidates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from skhpo.strategies.axis import Axis
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.uniform import Uniform

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution


def distribution(axis: Axis) -> BaseDistribution:
    """Describe `axis` to Optuna."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if not axis.is_range:
        return CategoricalDistribution(_labels(axis))
    low, high = axis.values[0], axis.values[-1]
    log = getattr(axis.source, "log", False)
    if isinstance(low, int):
        return IntDistribution(low, high, log=log)
    return FloatDistribution(low, high, log=log)


def encode(axis: Axis, value: Any) -> Any:
    """Give `value` as Optuna stores it under `distribution(axis)`."""
    return value if axis.is_range else _labels(axis)[axis.nearest(value) or 0]


def _labels(axis: Axis) -> list[Any]:
    return [v if isinstance(v, str | int | float | None) else repr(v) for v in axis.values]


class Sampled(Uniform):
    def __init__(self, lattice: Lattice, sampler: Any, seed: int) -> None:
        super().__init__(lattice, seed)
