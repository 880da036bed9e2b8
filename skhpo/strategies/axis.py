"""Turn any way of writing one variable's values into numbered nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real as Number
from typing import Any

import numpy as np

from skhpo.space import MAX_RESOLUTION, Categorical, Int, Real

MAX_LIST_LENGTH = 2**MAX_RESOLUTION + 1
_TAIL = 1e-3  # probability left out at each unbounded end of a SciPy distribution


@dataclass(frozen=True, eq=False)
class Axis:
    """One variable's nodes: its numbers in rising order, then its unordered choices."""

    values: Sequence[Any]
    positions: np.ndarray
    """Where each ordered node lies between 0 and 1, on the variable's own scale."""
    source: Any
    """A `Real`, `Int` or `Categorical`, a frozen SciPy distribution, or the user's list."""
    listed: Sequence[int]
    """Each node's place in the user's list."""
    is_range: bool = False
    """Whether values between the nodes belong to the variable too."""
    continuous: bool = False
    """Whether only `max_resolution` makes the number of nodes finite."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_ordered(self) -> int:
        return len(self.positions)

    @cached_property
    def levels(self) -> np.ndarray:
        """The `level` of every node."""
        levels = np.zeros(len(self), dtype=int)
        low, high, level = np.array([0]), np.array([self.n_ordered - 1]), 0
        while (has_room := high - low > 1).any():
            low, high, level = low[has_room], high[has_room], level + 1
            middle = self.at((self.positions[low] + self.positions[high]) / 2)
            middle = np.clip(middle, low + 1, high - 1)
            levels[middle] = level
            low, high = np.concatenate([low, middle]), np.concatenate([middle, high])
        return levels

    def level(self, index: int) -> int:
        """Say which halving adds a node: 0 for the ends and for unordered choices."""
        return int(self.levels[index])

    def at(self, position: Any) -> Any:
        """Find the ordered node nearest to each position."""
        return np.searchsorted((self.positions[1:] + self.positions[:-1]) / 2, position)

    def nearest(self, value: Any) -> int | None:
        """Find the node that holds `value`, else for a number the nearest, else `None`."""
        if not self.is_range and (index := self._find(value)) is not None:
            return index
        if not (is_number(value) and self.n_ordered):
            return None
        return int(np.abs(np.asarray(self.values[: self.n_ordered], dtype=float) - value).argmin())

    def __contains__(self, value: Any) -> bool:
        if not self.is_range:
            return self._find(value) is not None
        if not (is_number(value) and self.values[0] <= value <= self.values[-1]):
            return False
        if isinstance(self.values[0], int) and not isinstance(value, int | np.integer):
            return False
        step = getattr(self.source, "step", None)
        return step is None or abs(math.remainder(value - self.values[0], step)) < step * 1e-9

    def _find(self, value: Any) -> int | None:
        return next((i for i, own in enumerate(self.values) if _same(own, value)), None)


def is_number(value: Any) -> bool:
    """Say whether `value` has a place on an ordered axis."""
    return isinstance(value, Number) and not isinstance(value, bool) and not math.isnan(value)


def make_axis(name: str, given: Any, max_resolution: int) -> Axis:
    """Build the axis for whatever the user gave as the values of `name`."""
    if any(cls.__module__.startswith("optuna.") for cls in type(given).__mro__):
        given = _from_optuna(given)
    if isinstance(given, Real | Int):
        return _range_axis(given, max_resolution)
    if isinstance(given, Categorical):
        return Axis(given.choices, np.empty(0), given, range(len(given.choices)))
    if hasattr(given, "ppf"):
        return _quantile_axis(name, given, max_resolution)
    return _list_axis(name, given)


def _same(one: Any, other: Any) -> bool:
    one, other = (v.item() if isinstance(v, np.generic) else v for v in (one, other))
    # The types must agree: max_features=1 and max_features=1.0 are different settings.
    plain = str | int | float | tuple | list | dict
    return one is other or (
        type(one) is type(other) and isinstance(one, plain) and repr(one) == repr(other)
    )


def _from_optuna(given: Any) -> Real | Int | Categorical | list[Any]:
    if hasattr(given, "choices"):
        return Categorical(given.choices)
    if given.single():
        return [given.low]
    kind = Int if isinstance(given.step, int) and isinstance(given.low, int) else Real
    return kind(given.low, given.high, log=given.log, step=given.step)


def _range_axis(span: Real | Int, max_resolution: int) -> Axis:
    size = 2 ** min(max_resolution if span.resolution is None else span.resolution, max_resolution)
    spread = np.geomspace if span.log else np.linspace
    values: list[Any]
    if span.step is None:
        values = _tidy(spread(span.low, span.high, size + 1), span)
    else:
        n_steps = math.floor((span.high - span.low) / span.step + 1e-9)
        steps = np.arange(min(n_steps, size) + 1)
        if n_steps > size:
            wanted = spread(float(span.low), float(span.low + n_steps * span.step), size + 1)
            steps = np.unique(np.round((wanted - span.low) / span.step))
        if isinstance(span, Int):
            values = [min(span.low + int(k) * span.step, span.high) for k in steps]
        else:
            values = _tidy(span.low + steps * span.step, span)
    scaled = np.asarray(values, dtype=float)
    scaled = np.log(scaled) if span.log else scaled
    positions = (scaled - scaled[0]) / (scaled[-1] - scaled[0])
    continuous = span.step is None and span.resolution is None
    return Axis(values, positions, span, range(len(values)), is_range=True, continuous=continuous)


def _tidy(values: np.ndarray, span: Real | Int) -> list[float]:
    """Round away float noise, so that users read 0.3 and not 0.30000000000000004."""
    scale = values if span.log else np.full(len(values), max(abs(span.low), abs(span.high)))
    digits = 14 - np.ceil(np.log10(scale)).astype(int)
    tidy = [round(v, d) + 0.0 for v, d in zip(values.tolist(), digits.tolist(), strict=True)]
    tidy[0] = span.low
    if math.isclose(tidy[-1], span.high, rel_tol=1e-12):
        tidy[-1] = span.high
    return list(dict.fromkeys(tidy))


def _quantile_axis(name: str, distribution: Any, max_resolution: int) -> Axis:
    if not hasattr(distribution, "dist") and getattr(distribution, "numargs", None):
        raise TypeError(f"The distribution for {name!r} needs its arguments, as in uniform(0, 1).")
    low, high = distribution.support()
    if math.isnan(low):
        raise ValueError(f"The distribution for {name!r} is empty. Check its arguments.")
    quantiles = np.linspace(
        0 if math.isfinite(low) else _TAIL,
        1 if math.isfinite(high) else 1 - _TAIL,
        2**max_resolution + 1,
    )
    discrete = hasattr(distribution, "pmf")
    values = np.unique(np.clip(distribution.ppf(quantiles), low, high))
    mass = distribution.cdf(values)
    positions = (mass - mass[0]) / ((mass[-1] - mass[0]) or 1)
    nodes = (values.astype(int) if discrete else values).tolist()
    return Axis(
        nodes, positions, distribution, range(len(nodes)), is_range=True, continuous=not discrete
    )


def _list_axis(name: str, given: Any) -> Axis:
    if getattr(given, "ndim", 1) > 1:
        raise ValueError(
            f"Parameter array for {name!r} should be one-dimensional, got: {given!r} with shape "
            f"{given.shape}. To try its rows, pass list(array)."
        )
    if isinstance(given, str) or not (isinstance(given, Sequence) or getattr(given, "ndim", None)):
        raise TypeError(
            f"Parameter grid for parameter {name!r} needs to be a list or a numpy array, but got "
            f"{given!r} (of type {type(given).__name__}) instead. Single values need to be wrapped "
            "in a list with one element. For a range, use skhpo.space or a distribution."
        )
    if len(given) == 0:
        raise ValueError(
            f"Parameter grid for parameter {name!r} need to be a non-empty sequence, got: {given!r}"
        )
    if len(given) > MAX_LIST_LENGTH:
        raise ValueError(
            f"The list for {name!r} has {len(given):,} values; the limit is {MAX_LIST_LENGTH:,}. "
            "Use skhpo.space.Int or skhpo.space.Real."
        )
    entries = list(given)
    numbers = sorted((i for i, v in enumerate(entries) if is_number(v)), key=entries.__getitem__)
    listed = numbers + [i for i, v in enumerate(entries) if not is_number(v)]
    return Axis([entries[i] for i in listed], np.linspace(0, 1, len(numbers)), entries, listed)
