"""The one order of merit and the one estimate of a mean, which every view of a search follows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from skhpo.strategies.lattice import Lattice
from skhpo.trial import FoldResult, Trial

_REACH = 2  # in standard deviations of the best trial's folds


class Scores(NamedTuple):
    """One metric, with an entry for each trial."""

    splits: np.ndarray
    """NaN for a fold that did not run to its end."""
    mean: np.ndarray
    """Over all folds; an estimate where some did not run."""
    std: np.ndarray
    failed: np.ndarray

    def ranks(self) -> np.ndarray:
        """Rank by the mean from 1, with ties, and with failed trials last."""
        tiers = np.where(np.isnan(self.mean), 2, self.failed)
        merit = rankdata(-np.where(tiers == 2, 0, self.mean), method="min")
        return rankdata(tiers * len(tiers) + merit, method="min").astype(np.int32)


def standing(trial: Trial, lattice: Lattice) -> tuple[float, ...]:
    """Give a key that sorts the best complete trial first. `GridSearchCV`'s earlier row wins."""
    return -trial.score, *lattice.row_key(trial.node), trial.number


def ranking(trials: Sequence[Trial], lattice: Lattice, *merits: np.ndarray) -> list[int]:
    """Give the places of `trials`, best first: by their guiding score, or by least `merits`."""
    if not merits:
        n_folds = 1 + max((fold for trial in trials for fold in trial.folds), default=0)
        merits = (guiding_scores(trials, n_folds).ranks(),)

    def key(place: int) -> tuple[float, ...]:
        trial = trials[place]
        tie_break = trial.status != "complete", *standing(trial, lattice)[1:]
        return *(merit[place] for merit in merits), *tie_break

    return sorted(range(len(trials)), key=key)


def guiding_scores(trials: Sequence[Trial], n_folds: int, error_score: float = math.nan) -> Scores:
    """Tabulate the score that guides the search. Only a complete trial can come first in it."""
    failed = [trial.status == "failed" for trial in trials]
    scores = tabulate(trials, n_folds, lambda r: error_score if r.error else r.score, failed)
    complete = np.array([trial.status == "complete" for trial in trials], dtype=bool)
    if complete.any():
        best = scores.mean[complete].max()
        below = np.nextafter(best * (1 - math.copysign(1e-9, best)), -math.inf)
        np.minimum(scores.mean, below, out=scores.mean, where=~complete & ~scores.failed)
    return scores


def tabulate(
    trials: Sequence[Trial],
    n_folds: int,
    read: Callable[[FoldResult], float],
    failed: Sequence[bool],
) -> Scores:
    """Read one number from each fit, and estimate the folds that were raced out."""
    splits = np.full((len(trials), n_folds), np.nan)
    known = np.zeros(splits.shape, dtype=bool)
    for row, trial in enumerate(trials):
        splits[row, list(trial.folds)] = [read(result) for result in trial.folds.values()]
        known[row, list(trial.folds)] = True
    filled, has_failed = splits.copy(), np.array(failed, dtype=bool)
    complete = np.array([trial.status == "complete" for trial in trials], dtype=bool)
    references = splits[complete & np.isfinite(splits).all(axis=1)]
    seen = np.nanmin(splits, initial=math.inf), np.nanmax(splits, initial=-math.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        raced = np.flatnonzero(~has_failed & ~known.all(axis=1)).tolist()
        for row in raced if len(references) else ():
            guess = _fill_in(splits[row], known[row], references)
            # Scores that were never seen may be impossible, such as an accuracy above 1.
            filled[row], known[row] = np.where(known[row], splits[row], guess.clip(*seen)), True
        mean = np.where(known, filled, 0).sum(axis=1) / known.sum(axis=1)
        squares = np.where(known, (filled - mean[:, None]) ** 2, 0).sum(axis=1)
    for row, trial in enumerate(trials):
        splits[row, [fold for fold, result in trial.folds.items() if result.cut]] = np.nan
    return Scores(splits, mean, np.sqrt(squares / known.sum(axis=1)), has_failed)


def shortfall(means: Mapping[str, Any], at_least: Mapping[str, float]) -> np.ndarray:
    """Add up the shares by which `means` miss their bounds. It is 0 where all are met."""
    misses = [
        # A mean that equals its bound may fall short of it by a rounding error.
        np.where(np.isclose(means[name], bound, rtol=1e-12, atol=0), 0, bound - means[name])
        / (abs(bound) or 1)
        for name, bound in at_least.items()
    ]
    return np.where(np.isnan(misses), np.inf, np.maximum(misses, 0)).sum(axis=0)


def _fill_in(scores: np.ndarray, ran: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Guess the other folds from the complete trials that scored alike on those that ran.

    A trial that is unlike them all, such as a model that learnt nothing, need not find the same
    folds hard, so its guess tends to its own mean.
    """
    profile = np.zeros(len(scores))
    if (spread := references[references.mean(axis=1).argmax()].std() or references.std()) > 0:
        gaps = (references[:, ran] - scores[ran]) / spread
        weights = 1 / ((gaps**2).mean(axis=1) + 1e-12)
        centred = references - references.mean(axis=1, keepdims=True)
        profile = np.nan_to_num(weights @ centred / (weights.sum() + _REACH**-2))
    return np.array(profile + (scores - profile)[ran].mean())
