"""The values that one hyperparameter may take."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Number
from typing import Any

__all__ = ["Bool", "Categorical", "Int", "Real", "Space"]

MAX_RESOLUTION = 20


class Space:
    """Base class of `Real`, `Int`, `Categorical` and `Bool`."""


@dataclass(frozen=True, repr=False)
class _Range(Space):
    low: float
    high: float
    _: KW_ONLY
    log: bool = False
    step: float | None = None
    resolution: int | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high") if self.step is None else ("low", "high", "step"):
            object.__setattr__(self, name, self._number(name, getattr(self, name)))
        if self.low >= self.high:
            raise ValueError(
                f"{self!r} is {'empty' if self.low == self.high else 'inverted'}: low must be "
                f"below high. For one fixed value, pass the list [{self.low!r}]."
            )
        if self.log and self.low <= 0:
            raise ValueError(f"{self!r} needs low > 0 on a log scale. Raise low or drop log=True.")
        if self.step is not None and not 0 < self.step <= (self.high - self.low) * (1 + 1e-9):
            raise ValueError(f"{self!r} needs a step above 0 and no larger than high - low.")
        if self.resolution is not None:
            check_resolution(self.resolution, "resolution")

    def _number(self, name: str, value: Any) -> float:
        if not isinstance(value, Number) or not math.isfinite(value):  # type: ignore[arg-type]
            raise ValueError(
                f"{type(self).__name__} needs a finite number for {name}, got {value!r}. "
                "To choose among given values, pass a list."
            )
        return float(value)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        options = "".join(
            f", {field.name}={getattr(self, field.name)!r}"
            for field in fields(self)
            if field.kw_only and getattr(self, field.name) != field.default
        )
        return f"{type(self).__name__}({self.low!r}, {self.high!r}{options})"


@dataclass(frozen=True, repr=False)
class Real(_Range):
    """Floats from `low` to `high`, both included.

    Parameters
    ----------
    low, high : float
        The ends of the range.
    log : bool, default=False
        Spread the values evenly by ratio. Use it for rates and penalties.
    step : float, optional
        Take only ``low``, ``low + step``, ... up to ``high``.
    resolution : int, optional
        Cap this variable at ``2**resolution + 1`` values.

    Examples
    --------
    >>> Real(1e-4, 1, log=True)
    Real(0.0001, 1.0, log=True)
    """


@dataclass(frozen=True, repr=False)
class Int(_Range):
    """Integers from `low` to `high`, both included.

    Parameters
    ----------
    low, high : int
        The ends of the range.
    log : bool, default=False
        Spread the values evenly by ratio. Use it for sizes and counts.
    step : int, default=1
        Take only ``low``, ``low + step``, ... up to ``high``.
    resolution : int, optional
        Cap this variable at ``2**resolution + 1`` values.

    Examples
    --------
    >>> Int(32, 256, step=32)
    Int(32, 256, step=32)
    """

    low: int
    high: int
    _: KW_ONLY
    step: int = 1

    def _number(self, name: str, value: Any) -> int:
        if not super()._number(name, value).is_integer():
            raise ValueError(f"Int needs a whole number for {name}, got {value!r}. Use Real.")
        return int(value)


@dataclass(frozen=True, init=False, repr=False)
class Categorical(Space):
    """One of several choices that have no order.

    Parameters
    ----------
    choices : iterable
        Any objects. A plain list does the same, except that its numbers count as ordered.

    Examples
    --------
    >>> Categorical(["relu", "tanh"])
    Categorical(['relu', 'tanh'])
    """

    choices: tuple[Any, ...]

    def __init__(self, choices: Iterable[Any]) -> None:
        if isinstance(choices, str | Set | Mapping) or not isinstance(choices, Iterable):
            raise TypeError(f"Categorical needs a list of choices, got {choices!r}.")
        object.__setattr__(self, "choices", tuple(choices))
        if not self.choices:
            raise ValueError("Categorical is empty: give it at least one choice.")

    def __repr__(self) -> str:
        return f"Categorical({list(self.choices)!r})"


class Bool(Categorical):
    """`False` or `True`.

    Examples
    --------
    >>> Bool().choices
    (False, True)
    """

    def __init__(self) -> None:
        super().__init__((False, True))

    def __repr__(self) -> str:
        return "Bool()"


def check_resolution(resolution: object, name: str) -> None:
    """Raise unless `resolution` is a number of halvings that an axis can hold."""
    if not isinstance(resolution, Integral) or not 0 <= int(resolution) <= MAX_RESOLUTION:
        raise ValueError(
            f"{name} must be an integer from 0 to {MAX_RESOLUTION}, got {resolution!r}. "
            f"It counts halvings, so a range gets up to 2**{name} + 1 values."
        )
