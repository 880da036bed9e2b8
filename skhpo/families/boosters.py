"""What the three boosting libraries have in common: they stop early on rows that are held out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from skhpo.families.base import Family, Settings

FitParams = dict[str, Any]


class HeldOut(NamedTuple):
    """Rows to stop a fit by, as the model sees them, with their own fit parameters."""

    X: Any
    y: Any
    fit_params: FitParams


class Booster(Family, ABC):
    """Methods that take a `model` may change it, and give the fit parameters to use with it."""

    overfits = True

    def stops_early(self, params: Settings, fit_params: FitParams) -> bool:
        """Say whether the model asks for early stopping, but has no rows to watch."""
        has_rows = any(fit_params.get(name) is not None for name in ("eval_set", "eval_X"))
        return not has_rows and self._asks_to_stop(self.settings(params), fit_params)

    @abstractmethod
    def fit_watching(self, model: Any, X: Any, y: Any, params: FitParams, held: HeldOut) -> int:
        """Fit with early stopping, and give the number of rounds that it picked."""

    @abstractmethod
    def without_stopping(self, model: Any, params: FitParams, n_rounds: int) -> FitParams:
        """Make the model train for exactly `n_rounds`."""

    @abstractmethod
    def with_time_check(
        self, model: Any, params: FitParams, check: Callable[[], None]
    ) -> FitParams:
        """Have `check`, which may raise, called between rounds."""

    def inferred(self, fitted: Any) -> Mapping[str, float]:
        """Give the settings that the library chose from the limit on rounds, for a refit."""
        return {}

    @abstractmethod
    def _asks_to_stop(self, settings: Settings, fit_params: FitParams) -> bool: ...

    def _draws(self, settings: Settings, n_rows: int) -> bool:
        return False  # without a seed, each has a fixed one
