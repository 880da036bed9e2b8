"""Turn any way of writing one variable's values into numbered nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real as Number
from typing import Any

import numpy as np

from skhpo.domains import MAX_RESOLUTION, Categorical, Int, Real, Space, When
from skhpo.nesting import is_estimator

MAX_LIST_LENGTH = 2**MAX_RESOLUTION + 1
_USUAL_RESOLUTION = 10
_LEAST_DIGITS, _SHORT_ENOUGH = 3, 5
_ROUNDING = 5 * 10.0**-_LEAST_DIGITS  # the greatest share by which rounding moves a node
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
    """Whether values between the ordered nodes belong to the variable too."""
    continuous: bool = False
    """Whether only `max_resolution` makes the number of nodes finite."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_ordered(self) -> int:
        return len(self.positions)

    @property
    def choices(self) -> Sequence[Any]:
        """The values that have no order. A range has some if it stood in a list."""
        return self.values[self.n_ordered :]

    @property
    def ends(self) -> tuple[Any, Any]:
        """The least and the greatest ordered value."""
        return self.values[0], self.values[self.n_ordered - 1]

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
        if (index := self.find(value)) is not None:
            return index
        if not (is_number(value) and self.n_ordered):
            return None
        return int(np.abs(np.asarray(self.values[: self.n_ordered], dtype=float) - value).argmin())

    def __contains__(self, value: Any) -> bool:
        if self.find(value) is not None:
            return True
        if not (self.is_range and self.spans(value)):
            return False
        step = getattr(self.source, "step", None)
        return step is None or abs(math.remainder(value - self.values[0], step)) < step * 1e-9

    def is_as_node(self, value: Any) -> bool:
        """Say whether `value` is a node but for rounding, or lies among nodes nobody asked for."""
        if not (self.is_range and self.spans(value) and isinstance(self.values[0], float)):
            return False
        node = self.values[self.nearest(value) or 0]
        return self.continuous or math.isclose(value, node, rel_tol=_ROUNDING)

    def spans(self, value: Any) -> bool:
        """Say whether `value` is a number between the ends, and whole if the range's are."""
        if not (self.n_ordered and is_number(value) and self.ends[0] <= value <= self.ends[1]):
            return False
        is_whole = self.is_range and isinstance(self.values[0], int)
        return not is_whole or isinstance(value, int | np.integer)

    def find(self, value: Any) -> int | None:
        """Find the listed value or the choice that is the same setting as `value`."""
        listed = range(self.n_ordered if self.is_range else 0, len(self))
        found = (i for i in listed if self.values[i] is value)
        return next(found, next((i for i in listed if same(self.values[i], value)), None))


def is_number(value: Any) -> bool:
    """Say whether `value` has a place on an ordered axis."""
    return isinstance(value, Number) and not isinstance(value, bool) and not math.isnan(value)


def make_axis(name: str, given: Any, max_resolution: int) -> Axis:
    """Build the axis for whatever the user gave as the values of `name`."""
    if any(cls.__module__.startswith("optuna.") for cls in type(given).__mro__):
        given = _from_optuna(given)
    if type(given) is tuple and len(given) == 3 and all(map(is_number, given[:2])):
        given = _from_skopt(given)
    if isinstance(given, Real | Int):
        return _range_axis(given, max_resolution)
    entries = given.choices if isinstance(given, Categorical) else given
    if isinstance(entries, list | tuple) and any(isinstance(entry, Space) for entry in entries):
        return _mixed_axis(name, entries, max_resolution)
    if isinstance(given, Categorical):
        return Axis(given.choices, np.empty(0), given, range(len(given.choices)))
    if hasattr(given, "ppf"):
        return _quantile_axis(name, given, max_resolution)
    return _list_axis(name, given)


def same(one: Any, other: Any) -> bool:
    """Say whether two values are one setting. An estimator and its clone are."""
    one, other = (v.item() if isinstance(v, np.generic) else v for v in (one, other))
    # The types must agree: max_features=1 and max_features=1.0 are different settings.
    if one is other or type(one) is not type(other):
        return one is other
    if is_estimator(one):
        return repr(one.get_params()) == repr(other.get_params())
    return isinstance(one, str | int | float | tuple | list | dict) and repr(one) == repr(other)


def _from_skopt(given: tuple[Any, ...]) -> Any:
    """Read ``(low, high, "log-uniform")`` as scikit-optimize does. Other tuples are lists."""
    low, high, prior = given
    if not (isinstance(prior, str) and prior in ("uniform", "log-uniform")):
        return given
    kind = Int if isinstance(low + high, int | np.integer) else Real
    return kind(low, high, log=prior == "log-uniform")


def _mixed_axis(name: str, entries: Sequence[Any], max_resolution: int) -> Axis:
    """Join a range and the choices beside it. A number there, such as -1, is a choice too."""
    if any(isinstance(entry, Categorical) for entry in entries):
        flat = [v for e in entries for v in (e.choices if isinstance(e, Categorical) else [e])]
        return make_axis(name, flat, max_resolution)
    spaces = [entry for entry in entries if isinstance(entry, Space)]
    if len(spaces) > 1 or isinstance(spaces[0], When):
        raise ValueError(
            f"The list for {name!r} may hold one range and no When, got {list(entries)!r}. "
            "Write a list of dicts with one of them in each, or put the list inside the When."
        )
    span = make_axis(name, spaces[0], max_resolution)
    others = (entry for entry in entries if entry is not spaces[0])
    values = [*span.values, *(v for v in others if not any(same(v, own) for own in span.values))]
    return replace(span, values=values, listed=range(len(values)))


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
        values = _tidy(spread(span.low, span.high, max(size, 2**_USUAL_RESOLUTION) + 1), span)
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
    if span.step is None:
        # A coarse axis takes nodes of the usual one, so that a finer search can reuse its trials.
        stride = max((len(values) - 1) // size, 1)
        kept = [*range(0, len(values) - 1, stride), -1]
        values, positions = np.array(_readable(values))[kept].tolist(), positions[kept]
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


def _readable(values: list[float]) -> list[float]:
    """Round the inner values to few digits, but by less than half a step, so that none merge."""
    inner, steps = np.array(values[1:-1]), np.diff(values)
    room = np.minimum(steps[:-1], steps[1:]) * 0.49
    magnitudes = np.floor(np.log10(np.where(inner == 0, 1, abs(inner)))).astype(int) + 1

    def error(digits: int) -> np.ndarray:
        mantissas = inner / 10.0**magnitudes
        return abs(mantissas.round(digits) - mantissas) * 10.0**magnitudes

    digits = np.full(len(inner), 17)
    for count in range(15, _LEAST_DIGITS - 1, -1):
        digits[error(count) < room] = count
    digits[error(_SHORT_ENOUGH) <= abs(inner) * 1e-13] = _SHORT_ENOUGH  # 1024 stays as it is
    return [values[0], *map(round, values[1:-1], (digits - magnitudes).tolist()), values[-1]]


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
    nodes = values.astype(int).tolist() if discrete else values.tolist()
    if not discrete and len(nodes) > 2:
        nodes = _readable(nodes)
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
            "in a list with one element. For a range, write skhpo.space.Real(low, high, log=True) "
            "or skhpo.space.Int(low, high)."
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
