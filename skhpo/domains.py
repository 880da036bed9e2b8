"""The values that one hyperparameter may take. Users get these from `skhpo.space`."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Set
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Number
from types import FrameType
from typing import Any, NoReturn, Self

MAX_RESOLUTION = 20
_PLAIN = (type(None), Number, str, bytes, tuple, list, dict)
# These compare a parameter with its default or with "passthrough", to show or to copy it.
_MAY_COMPARE = ("sklearn.", "imblearn.", "skhpo.domains")


class Space:
    """Base class of `Real`, `Int`, `Categorical`, `Bool` and `When`.

    A space has no single value, so using it as a condition or a number raises a `TypeError`.
    """

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Space):
            return type(self) is type(other) and vars(self) == vars(other)
        is_value = isinstance(other, _PLAIN) or id(other) in map(id, getattr(self, "choices", ()))
        if is_value and not _module_of(sys._getframe(1)).startswith(_MAY_COMPARE):
            self._compared(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __deepcopy__(self, memo: object) -> Self:
        # It cannot change, and `clone` fails on CatBoost unless a copy is the same object.
        return self

    def __bool__(self) -> NoReturn:
        self._refuse("used as a condition")

    def _compared(self, other: object) -> NoReturn:
        self._refuse(f"compared with {other!r}")

    def _converted(self) -> NoReturn:
        self._refuse("used as a number")

    __lt__ = __le__ = __gt__ = __ge__ = _compared
    __index__ = __int__ = __float__ = _converted

    def _refuse(self, use: str) -> NoReturn:
        raise TypeError(
            f"{self!r} cannot be {use}: it has no value until a trial picks one. Make it an "
            "argument of the code that needs the value: a parameter of the estimator or the "
            "builder, or of a function under @skhpo.keras.searchable. For a variable that "
            "counts only with some values of another, use space.When."
        )


@dataclass(frozen=True, eq=False, repr=False)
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


@dataclass(frozen=True, eq=False, repr=False)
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


@dataclass(frozen=True, eq=False, repr=False)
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


@dataclass(frozen=True, init=False, eq=False, repr=False)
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


@dataclass(frozen=True, init=False, eq=False, repr=False)
class When(Space):
    """A variable that is searched only where other variables have given values.

    Elsewhere it is not set and is absent from the trial's parameters.

    Parameters
    ----------
    values : list, space or distribution
        The variable's values. Another `When` adds its conditions.
    **conditions
        Names of other variables, each with a value, a list of allowed values, or a `Real` or
        `Int` range. A class stands for its instances. All the conditions must hold.

    Examples
    --------
    >>> When([2, 3, 4], kernel="poly")
    When([2, 3, 4], kernel='poly')
    """

    values: Any
    conditions: dict[str, Any]

    def __init__(self, values: Any, /, **conditions: Any) -> None:
        if not conditions:
            raise TypeError(f"When needs a condition, as in When({values!r}, kernel='poly').")
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "conditions", conditions)

    def __hash__(self) -> int:
        return hash(frozenset(self.conditions))

    def __repr__(self) -> str:
        conditions = ", ".join(f"{name}={value!r}" for name, value in self.conditions.items())
        return f"When({self.values!r}, {conditions})"


def _module_of(frame: FrameType | None) -> str:
    """Name the module that runs `frame`, or the one that called NumPy."""
    while frame and frame.f_globals.get("__name__", "").startswith("numpy."):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""


def check_resolution(resolution: object, name: str) -> None:
    """Raise unless `resolution` is a number of halvings that an axis can hold."""
    if not isinstance(resolution, Integral) or not 0 <= int(resolution) <= MAX_RESOLUTION:
        raise ValueError(
            f"{name} must be an integer from 0 to {MAX_RESOLUTION}, got {resolution!r}. "
            f"It counts halvings, so a range gets up to 2**{name} + 1 values."
        )
