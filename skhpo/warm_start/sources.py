"""What a past experiment says of the present space, on a scale that all experiments share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skhpo.history.experiment import Experiment


class Source(NamedTuple):
    """An experiment that may inform this one."""

    experiment: Experiment
    distance: float
    regrets: np.ndarray

    def merits(self) -> np.ndarray:
        """Give each trial 1 if it was the best, 1/2 if it was poor and 0 if it failed."""
        behind = self.regrets[np.isfinite(self.regrets) & (self.regrets > 0)]
        return 1 / (1 + self.regrets / (np.quantile(behind, 0.9) if len(behind) else 1))

    def relative_regrets(self) -> np.ndarray:
        """Give each regret as a share of the best score, up to 1 for the worst and for failures.

        An experiment in which the settings hardly mattered thus has little say.
        """
        finite = np.isfinite(self.regrets)
        best = np.nanmean(self.experiment.scores()[self.regrets.argmin()])
        # A best score near 0 is no yardstick.
        unit = max(abs(best), np.median(self.regrets[finite])) or 1
        regrets = np.minimum(self.regrets / unit, 1)
        return np.where(finite, regrets, min(1, 2 * regrets[finite].max() or 1))


def weights(sources: list[Source]) -> np.ndarray:
    """Weigh sources by closeness. One that is far closer than the rest takes nearly all."""
    closeness = (np.array([source.distance for source in sources]) + 0.1) ** -1.5
    return closeness / closeness.sum()


def width(sources: list[Source]) -> float:
    """Give how far the best settings may have moved, as a share of each variable's range."""
    return min(0.3, 0.05 + 0.12 * float(weights(sources) @ [s.distance for s in sources]))
