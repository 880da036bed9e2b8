"""Rules that end a search early. Combine them with ``|`` and ``&``.

Any callable from the finished trials (a sequence of `skhpo.Trial`) to a bool is a rule too.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from skhpo.trial import Trial

__all__ = ["ImprovementBelow", "NoImprovement", "StopRule", "TargetReached"]

Rule = Callable[[Sequence[Trial]], bool]


class StopRule(ABC):
    """Base class of the rules here. Subclass it to give your own ``|`` and ``&``."""

    @abstractmethod
    def __call__(self, trials: Sequence[Trial]) -> bool:
        """Say whether the search should end, given the trials finished so far."""

    def __or__(self, other: Rule) -> StopRule:
        return _Combined(self, "|", other)

    def __ror__(self, other: Rule) -> StopRule:
        return _Combined(other, "|", self)

    def __and__(self, other: Rule) -> StopRule:
        return _Combined(self, "&", other)

    def __rand__(self, other: Rule) -> StopRule:
        return _Combined(other, "&", self)


@dataclass(frozen=True)
class NoImprovement(StopRule):
    """Stop when `n_trials` trials in a row have not beaten the best by more than `tol`.

    Failed and raced-out trials count.

    Examples
    --------
    >>> NoImprovement(20) | TargetReached(0.99)
    (NoImprovement(n_trials=20, tol=0) | TargetReached(score=0.99))
    """

    n_trials: int
    tol: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.n_trials, Integral) or self.n_trials < 1:
            raise ValueError(f"NoImprovement needs n_trials of 1 or more, got {self.n_trials!r}.")
        if not isinstance(self.tol, Real) or not self.tol >= 0:
            raise ValueError(f"NoImprovement needs a tol of 0 or more, got {self.tol!r}.")

    def __call__(self, trials: Sequence[Trial]) -> bool:
        bests = _bests(trials, self.tol)
        return len(trials) - (bests[-1] + 1 if bests else 0) >= self.n_trials


@dataclass(frozen=True)
class ImprovementBelow(StopRule):
    """Stop when the best score beat the best before it by less than `tol`.

    Examples
    --------
    >>> ImprovementBelow(1e-3)
    ImprovementBelow(tol=0.001)
    """

    tol: float

    def __post_init__(self) -> None:
        if not isinstance(self.tol, Real) or not self.tol > 0:
            raise ValueError(f"ImprovementBelow needs a tol above 0, got {self.tol!r}.")

    def __call__(self, trials: Sequence[Trial]) -> bool:
        bests = _bests(trials, 0)
        return len(bests) > 1 and trials[bests[-1]].score - trials[bests[-2]].score < self.tol


@dataclass(frozen=True)
class TargetReached(StopRule):
    """Stop when a complete trial is at least as good as `score`.

    The target is in the scorer's sign, so it is negative for an error such as
    ``"neg_mean_squared_error"``. For a plain function it is a value of that function.

    Examples
    --------
    >>> TargetReached(0.95)
    TargetReached(score=0.95)
    """

    score: float

    def __post_init__(self) -> None:
        if not isinstance(self.score, Real) or math.isnan(self.score):
            raise ValueError(f"TargetReached needs a number, got {self.score!r}.")

    def __call__(self, trials: Sequence[Trial]) -> bool:
        return any(t.status == "complete" and t.score >= t.sign * self.score for t in trials)


@dataclass(frozen=True, repr=False)
class _Combined(StopRule):
    left: Rule
    operator: str
    right: Rule

    def __post_init__(self) -> None:
        if not (callable(self.left) and callable(self.right)):
            raise TypeError(f"Both sides of {self!r} must be stop rules or callables.")

    def __call__(self, trials: Sequence[Trial]) -> bool:
        combine = any if self.operator == "|" else all
        return combine(rule(trials) for rule in (self.left, self.right))

    def __repr__(self) -> str:
        return f"({self.left!r} {self.operator} {self.right!r})"


def targets(rule: object) -> Iterator[float]:
    """Yield the score of every `TargetReached` inside `rule`."""
    if isinstance(rule, TargetReached):
        yield rule.score
    elif isinstance(rule, _Combined):
        yield from targets(rule.left)
        yield from targets(rule.right)


def _bests(trials: Sequence[Trial], tol: float) -> list[int]:
    """Find the places of the complete trials that beat the best so far by more than `tol`."""
    places, best = [], -math.inf
    for place, trial in enumerate(trials):
        if trial.status == "complete" and trial.score > best + tol:
            places.append(place)
            best = trial.score
    return places
