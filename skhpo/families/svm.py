"""Support vector machines."""

from __future__ import annotations

from skhpo.domains import Int, Real
from skhpo.families.base import FRACTION, FROM_ZERO, Family, Settings, Values, log_range
from skhpo.families.data import TrainingData

_UNUSED_BY_KERNEL = {
    "linear": {"gamma", "degree", "coef0"},
    "precomputed": {"gamma", "degree", "coef0"},
    "rbf": {"degree", "coef0"},
    "sigmoid": {"degree"},
}


class KernelSVM(Family):
    types = ("sklearn.SVC", "sklearn.SVR", "sklearn.NuSVC", "sklearn.NuSVR")
    bounds = {"degree": FROM_ZERO, "epsilon": FROM_ZERO, "gamma": FROM_ZERO, "nu": FRACTION}

    def units(self, data: TrainingData) -> dict[str, float]:
        deviation = data.scale.target**0.5
        columns = data.scale.mean if self.own["kernel"] == "linear" else 1
        return {"C": deviation / columns, "gamma": 1 / data.scale.total, "epsilon": deviation}

    def _needs(self) -> set[str]:
        return {"kernel", "gamma"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        kernel, units = self.own["kernel"], self.units(data)
        space: dict[str, Values] = {}
        if "C" in self.own:
            # The solver slows down sharply as C grows, and soonest where the kernel is unbounded.
            low, high = (1e-3, 10) if kernel == "linear" else (0.03, 100)
            space["C"] = log_range(low, 1000 if kernel == "rbf" else high, units["C"])
        if kernel in ("rbf", "sigmoid"):
            space["gamma"] = log_range(0.003, 30 if kernel == "rbf" else 3, units["gamma"])
        if kernel == "poly":
            # Here gamma would only repeat what C and coef0 do.
            space |= {"degree": Int(2, 4), "coef0": Real(0, 2)}
        if "epsilon" in self.own:
            space["epsilon"] = log_range(0.01, 1, units["epsilon"])
        if "nu" in self.own:
            space["nu"] = self._nu(data)
        return space

    def _nu(self, data: TrainingData) -> Values:
        # NuSVC needs nu <= 2 * min(a, b) / (a + b) for the sizes of any two classes in a fold.
        ratio = 1.0 if "C" in self.own else data.class_ratio
        span = log_range(0.05, 0.7, 2 * ratio / (1 + ratio))
        return span if self.own["nu"] <= span.high else [span, self.own["nu"]]

    def _inactive(self, settings: Settings) -> set[str]:
        kernel = settings["kernel"]
        return _UNUSED_BY_KERNEL.get(kernel, set()) if isinstance(kernel, str) else set()

    def _draws(self, settings: Settings, n_rows: int) -> bool:
        return settings.get("probability") is True

    def _cost(self, settings: Settings, n_rows: int) -> float:
        growth = 0.7 if settings["kernel"] == "linear" else 0.2
        return 1.2e-5 * n_rows**2 * (1 + settings.get("C", 1) ** growth)


class LinearSVM(Family):
    types = ("sklearn.LinearSVC", "sklearn.LinearSVR")
    bounds = {"epsilon": FROM_ZERO}

    def units(self, data: TrainingData) -> dict[str, float]:
        deviation = data.scale.target**0.5
        # A squared loss grows with the target as the penalty does.
        loss = deviation if self.own["loss"] == "epsilon_insensitive" else 1
        return {"C": loss / data.scale.mean, "epsilon": deviation}

    def _needs(self) -> set[str]:
        return {"C", "loss"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        units = self.units(data)
        space: dict[str, Values] = {"C": log_range(1e-4, 30, units["C"])}
        if "epsilon" in self.own:
            space["epsilon"] = log_range(0.01, 1, units["epsilon"])
        return space

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return 0.003 * n_rows
