"""The questions that a search may ask about a kind of model."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Container, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar

from sklearn.base import BaseEstimator

from skhpo.domains import Int, Real
from skhpo.families.data import TYPICAL_ROWS, TrainingData
from skhpo.families.growth import Growth
from skhpo.strategies.axis import is_number

Settings = Mapping[str, Any]
Values = Real | Int | list[Any]

FRACTION = (0, 1)
FROM_ZERO, FROM_ONE, FROM_TWO = (0, math.inf), (1, math.inf), (2, math.inf)

# For these, 1 and 1.0 are different settings.
_COUNT_OR_FRACTION = {"max_features", "max_samples", "min_samples_leaf", "min_samples_split"}


class Family:
    """One model, and what is known about its kind. This base class knows nothing.

    Public methods take and give keys as the search has them, with `prefix` and in any of the
    library's spellings. A subclass fills in the private ones, which use plain usual names.
    """

    types: ClassVar[tuple[str, ...]] = ()
    """The classes of this kind, each as ``"package.Class"``, so that none has to be imported."""
    bounds: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """The least and the greatest value that the library allows."""
    count_name: ClassVar[str | None] = None
    """The parameter, such as the number of trees, whose smaller values `grow` visits."""
    overfits: ClassVar[bool] = False
    """Whether a greater count can be worse, other than by chance."""
    shares_bins: ClassVar[bool] = False
    """Whether `grow` saves work even for a single count."""
    brisk_rate: ClassVar[float] = 0
    """The learning rate below which a model of this kind was measured to gain little."""
    growth_fit_params: ClassVar[Collection[str]] = ("sample_weight",)
    """The fit parameters that `grow` is proven with."""

    def __init__(self, model: BaseEstimator, prefix: str = "", exact: bool = False) -> None:
        self.model = model
        self.prefix = prefix
        self.exact = exact
        """Whether the model and its wrappers are the very types that shortcuts are proven on."""
        self._names: dict[str, str | None] = {}

    @cached_property
    def given(self) -> dict[str, Any]:
        """The model's parameters as the user spelt them."""
        return self.model.get_params(deep=False) if hasattr(self.model, "get_params") else {}

    @cached_property
    def own(self) -> dict[str, Any]:
        """The model's effective settings, with the library's defaults for those left open."""
        names = {self._usual_name(name) for name in self.given}
        own = {name: self.given.get(self._spelling(name)) for name in names}
        return own | {name: v for name, v in self._defaults(own).items() if own.get(name) is None}

    def name(self, key: str) -> str | None:
        """Give the usual name of a key, or `None` if it belongs to another step."""
        if key not in self._names:
            name = key.removeprefix(self.prefix)
            is_ours = key.startswith(self.prefix) and "__" not in name
            self._names[key] = self._usual_name(name) if is_ours else None
        return self._names[key]

    def key(self, name: str) -> str:
        """Give the key through which a search sets the parameter with this usual name."""
        return self.prefix + self._spelling(name)

    def settings(self, params: Settings) -> dict[str, Any]:
        """Give the effective settings once `params` are set."""
        changed = {name: value for key, value in params.items() if (name := self.name(key))}
        settings = self.own | changed
        if unset := [name for name, value in changed.items() if value is None]:
            defaults = self._defaults(settings)
            settings |= {name: defaults.get(name) for name in unset}
        return settings

    def own_settings(self, grid: Mapping[str, Container[Any]]) -> dict[str, Any]:
        """Give values for the keys of `grid` that leave the model as it is.

        Each is written as its axis has it, such as 1 for 1.0. Other steps' keys are left out.
        """
        settings = {}
        for key, axis in grid.items():
            if (name := self.name(key)) in self.own:
                own = self.own[name]
                forms = [own, self.given.get(self._spelling(name), own)]
                if is_number(own) and float(own).is_integer() and name not in _COUNT_OR_FRACTION:
                    forms += [int(own), float(own)]
                settings[key] = next((form for form in forms if form in axis), own)
        return settings

    def default_space(self, data: TrainingData) -> dict[str, Values]:
        """Give ranges that suit `data` and hold the model's own settings."""
        # A subclass may have dropped some of its parent's parameters.
        space = self._space(data) if self.own.keys() >= self._needs() else {}
        return {self.key(name): self._holding_own(name, values) for name, values in space.items()}

    def hurried_space(self, n_rows: int, limit: float) -> dict[str, Values]:
        """Give what `default_space` needs besides, if a fit may cost no more than `limit`."""
        return {}

    def units(self, data: TrainingData) -> dict[str, float]:
        """Give the factor by which the best value of a parameter follows the scale of `data`."""
        return {}

    def inactive(self, params: Settings) -> set[str]:
        """Give the keys of `params` that cannot change the predictions, given the others."""
        if not self.exact:
            return set()
        names = self._inactive(self.settings(params))
        # A value that the library refuses does have an effect: the fit fails.
        return {
            key
            for key, value in params.items()
            if (name := self.name(key)) in names and self._allows(name, value)
        }

    def cost(self, params: Settings, n_rows: int = TYPICAL_ROWS) -> float:
        """Estimate the work of a fit. The unit is about a millisecond on 20 columns."""
        try:
            return 1 + max(0.0, float(self._cost(self.settings(params), n_rows)))
        except (TypeError, ValueError, KeyError, ArithmeticError):
            return 1.0  # the library refuses such settings at once

    def surcharge(self, params: Settings) -> float:
        """Give a factor on `cost` that keeps slow learners for late in a search."""
        rate = self.settings(params).get("learning_rate") if self.brisk_rate else None
        return (
            (self.brisk_rate / rate) ** 3
            if rate and is_number(rate) and 0 < rate < self.brisk_rate
            else 1
        )

    def count_key(self, params: Settings, fit_params: Collection[str], n_rows: int) -> str | None:
        """Give the key of the count, if sub-models equal separate fits with these arguments."""
        if not (self.exact and self.count_name and {*fit_params} <= {*self.growth_fit_params}):
            return None
        keys = [key for key in params if self.name(key) == self.count_name]
        settings = self.settings(params)
        try:
            is_proven = len(keys) < 2 and self._has_sub_models(settings, n_rows)
        except TypeError:  # the library refuses such settings
            return None
        has_plain_seed = isinstance(settings.get("random_state"), Integral | None)
        return (*keys, self.key(self.count_name))[0] if is_proven and has_plain_seed else None

    def grow(self, growth: Growth) -> None:
        """Fit once, and visit the sub-model of each count."""
        raise NotImplementedError

    def earliest_stop(self, params: Settings) -> float:
        """Give the count from which the scores so far foretell later ones."""
        try:
            return self._earliest_stop(self.settings(params))
        except (TypeError, ZeroDivisionError):
            return math.inf

    def is_repeatable(self, params: Settings, n_rows: int) -> bool:
        """Say whether fitting twice gives the same model."""
        settings = self.settings(params)
        return settings.get("random_state", 0) is not None or not self._draws(settings, n_rows)

    def is_hard_bound(self, key: str, value: object) -> bool:
        """Say whether a range that ends at `value` cannot be widened."""
        return is_number(value) and value in self.bounds.get(self.name(key) or "", ())

    def known_keys(self) -> set[str]:
        """Give the keys to suggest in place of a misspelt one."""
        return {self.prefix + name for name in (*self.given, *self._library_names())}

    def is_misspelt(self, key: str) -> bool:
        """Say whether `set_params` would take a key that the library does not know."""
        is_ours = self.name(key) is not None
        return is_ours and bool(self._library_names()) and key not in self.known_keys()

    def overriding_key(self, key: str) -> str | None:
        """Give another spelling that the model holds, and that keeps `key` from taking effect."""
        if (name := self.name(key)) is None:
            return None
        for spelling in self._spellings(name):
            if self.prefix + spelling == key:
                break
            if self.given.get(spelling) is not None:
                return self.prefix + spelling
        return None

    def _space(self, data: TrainingData) -> dict[str, Values]:
        return {}

    def _needs(self) -> set[str]:
        """Give the parameters without which a subclass is no longer of this kind."""
        return set()

    def _inactive(self, settings: Settings) -> set[str]:
        return set()

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        return False

    def _earliest_stop(self, settings: Settings) -> float:
        # After 2 / rate rounds, a booster has taken most of the way to its target.
        return max(2 / settings["learning_rate"], 10) if self.overfits else math.inf

    def _draws(self, settings: Settings, n_rows: int) -> bool:
        """Say whether a fit without a seed uses random numbers."""
        return True

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return 0

    def _defaults(self, settings: Settings) -> Settings:
        """Give what the library uses where a parameter is missing or `None`."""
        return {}

    def _library_names(self) -> frozenset[str]:
        """Give every name that the library knows, if `set_params` does not check them."""
        return frozenset()

    def _spellings(self, name: str) -> Sequence[str]:
        """Give all names of a parameter. Of two that are set, the earlier one takes effect."""
        return (name,)

    def _usual_name(self, name: str) -> str:
        return name

    def _spelling(self, name: str) -> str:
        return next((s for s in self._spellings(name) if self.given.get(s) is not None), name)

    def _allows(self, name: str, value: Any) -> bool:
        low, high = self.bounds.get(name, (-math.inf, math.inf))
        return not is_number(value) or low <= value <= high

    def _holding_own(self, name: str, values: Values) -> Values:
        """Widen a range to the model's own value, or else list that value beside it."""
        own: Any = self.own.get(name)
        if own is None and name not in self.given:
            return values  # CatBoost picks a value if none is set, but cannot clone a None
        entries = list(values) if isinstance(values, list) else [values]
        if any(type(entry) is type(own) and entry == own for entry in entries):
            return values
        for place, entry in enumerate(entries):
            if isinstance(entry, Real | Int) and self._allows(name, own) and _can_hold(entry, own):
                ends: Settings = {"low": min(entry.low, own), "high": max(entry.high, own)}
                entries[place] = dataclasses.replace(entry, **ends)
                return entries if len(entries) > 1 else entries[0]
        return [own, *entries]


def log_range(low: float, high: float, unit: float = 1.0) -> Real:
    """Give a log-scale range in multiples of `unit`, with ends that are easy to read."""
    return Real(float(f"{low * unit:.1g}"), float(f"{high * unit:.1g}"), log=True)


def count_range(low: int, high: float, at_most: int) -> Int:
    """Give a log-scale range of counts whose upper end follows the data, within limits."""
    return Int(low, int(min(max(high, 2 * low + 1), at_most)), log=True)


def _can_hold(span: Real | Int, value: Any) -> bool:
    if not (is_number(value) and math.isfinite(value)) or (span.log and value <= 0):
        return False
    return isinstance(span, Real) or (value > 0 and not isinstance(value, float))
