"""The records that pass through every part of a search."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

Status = Literal["complete", "raced_out", "failed"]


class OutOfTime(BaseException):
    """Ends a fit at the deadline. Not an `Exception`, so that nothing records it as a failure."""


class Node(NamedTuple):
    """A place in the lattice: one grid of the union, and an index along each of its axes."""

    grid: int
    indices: tuple[int, ...]


class Candidate(NamedTuple):
    """Parameters to evaluate. Where they lie between nodes, `node` is the nearest."""

    node: Node
    params: dict[str, Any]


class Metric(NamedTuple):
    """What the guiding score measures."""

    name: str = "score"
    sign: int = 1
    """Times a score, it gives the metric as people read it."""
    never_positive: bool = False
    """Whether the scores are known to be the negatives of an error."""
    targets_are_values: bool = False
    """Whether stop rules speak of the metric as people read it, and not of the score."""


@dataclass(frozen=True, slots=True)
class FoldResult:
    """What one fit on one split gave."""

    score: float
    """The score that guides the search; greater is better. NaN if the fit failed."""
    fit_time: float = 0.0
    score_time: float = 0.0
    test: Mapping[str, float] = field(default_factory=dict)
    """Every metric by name, where there are several."""
    train: Mapping[str, float] = field(default_factory=dict)
    epochs: int | None = None
    """The epoch that early stopping picked."""
    error: str | None = None
    scoring_failed: bool = False
    """Whether `error` came from the scorer, after a good fit."""
    reused: bool = False
    """Whether it was read from a history instead of being run."""
    shared: bool = False
    """Whether it came from a fit that another result already accounts for."""
    was_screened: bool = False
    """Whether a fit on a sample of the rows came before this one."""
    outputs: float | None = None
    """A checksum of some predictions, by which a resume sees a change that the score hides."""
    cut: bool = False
    """Whether the fit was given up, between steps or on a sample, so that its score is partial."""
    progress: Mapping[int, float] = field(default_factory=dict)
    """The best score so far, after each step at which the fit could have been given up."""
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """What training logged, such as ``val_loss``, with one value for each epoch."""
    sub_models: Mapping[int, FoldResult] = field(default_factory=dict)
    """On the way from a job to the loop: by count, the results that this one stands for."""
    picked_from: Sequence[int] = ()
    """If the trial's count was picked as the best: the least, greatest and number of counts."""
    artifact: object = None
    """What the fit hands to observers, such as its weights. A trial does not keep it."""

    @property
    def failed(self) -> bool:
        return self.error is not None or math.isnan(self.score)

    @property
    def unscored(self) -> bool:
        """Whether the fit worked, but the scorer raised or gave NaN."""
        return self.scoring_failed or (self.error is None and math.isnan(self.score))


@dataclass(frozen=True)
class Trial:
    """One evaluated candidate. Stop rules receive a sequence of these.

    Attributes
    ----------
    number : int
        Its place in the order of evaluation, from 0.
    params : dict
        The parameters that were tried.
    status : {"complete", "raced_out", "failed"}
        Only a complete trial has a score on every fold.
    score : float
        The mean over the folds that ran; greater is better. NaN if it failed.
    value : float
        The same as the user reads it: for a minimised function, what it returned.
    """

    number: int
    node: Node
    params: dict[str, Any]
    status: Status
    folds: Mapping[int, FoldResult]
    sign: int = 1

    @cached_property
    def scores(self) -> dict[int, float]:
        """The guiding score of each fold that ran, by fold number."""
        return {fold: self.folds[fold].score for fold in sorted(self.folds)}

    @cached_property
    def score(self) -> float:
        return math.nan if self.status == "failed" else float(np.mean(list(self.scores.values())))

    @property
    def value(self) -> float:
        return self.sign * self.score

    @property
    def seconds(self) -> float:
        """The time spent on fitting and scoring, over all folds."""
        return sum(result.fit_time + result.score_time for result in self.folds.values())

    def seconds_per_fold(self, name: str) -> float:
        """Give the mean of the folds' ``"fit_time"`` or ``"score_time"``."""
        return float(np.mean([getattr(result, name) for result in self.folds.values()]))

    def score_beside(self, leader: Trial) -> float:
        """Estimate the mean over all folds from the gap to a complete trial on shared folds."""
        if self.status != "raced_out":
            return self.score
        gaps = [score - leader.scores[fold] for fold, score in self.scores.items()]
        return leader.score + sum(gaps) / len(gaps)


def without_frames(error: str) -> str:
    """Cut the frames from a `FoldResult.error`, which leaves the exception."""
    last = error.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return "\n".join(itertools.dropwhile(lambda line: line.startswith(" "), last))
