"""One search as the history holds it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from skhpo.history.inputs import combine
from skhpo.history.values import Plain
from skhpo.trial import FoldResult

TRIAL_COLUMNS = ("key", "number", "params", "raced_out")
RESULT_COLUMNS = ("score", "fit_time", "score_time", "test", "train", "epochs", "error", "reused")
FIT_COLUMNS = ("trial", "fold", *RESULT_COLUMNS)
_TYPES: dict[str, Any] = {"str": str, "int": int, "dict": dict, "list": list}


class Record(NamedTuple):
    """Some or all of the results of one candidate."""

    key: str
    number: int
    params: dict[str, Plain]
    raced_out: bool
    folds: Mapping[int, FoldResult]


@dataclass(frozen=True)
class Experiment:
    """Every field is plain data, described in docs/history.md.

    Trials and fits are kept by column, which loads ten times faster than a dict for each.
    """

    id: str
    started: str
    tags: dict[str, Any]
    task: str
    family: str
    model: dict[str, Plain]
    data: dict[str, Any]
    metric: str
    sign: int
    n_folds: int
    space: list[dict[str, Any]]
    identity: dict[str, str]
    libraries: dict[str, str]
    files: dict[str, str]
    unsure: str
    search: str
    lineage: list[str]
    plan: dict[str, Any]
    trials: dict[str, list[Any]] = field(default_factory=lambda: {c: [] for c in TRIAL_COLUMNS})
    fits: dict[str, list[Any]] = field(default_factory=lambda: {c: [] for c in FIT_COLUMNS})

    @classmethod
    def from_plain(cls, stored: Any) -> Self:
        """Raise `TypeError`, `KeyError` or `ValueError` unless `stored` has the right form."""
        experiment = cls(**stored)
        for spec in fields(cls):
            if type(stored[spec.name]) is not _TYPES[str(spec.type).partition("[")[0]]:
                raise TypeError(f"{spec.name} is a {type(stored[spec.name]).__name__}")
        for table, columns in ((experiment.trials, TRIAL_COLUMNS), (experiment.fits, FIT_COLUMNS)):
            if len({len(table[column]) for column in columns}) > 1:
                raise ValueError("its columns differ in length")
        return experiment

    @property
    def n_trials(self) -> int:
        return len(self.trials["key"])

    def records(self) -> list[Record]:
        rows = zip(*(self.trials[column] for column in TRIAL_COLUMNS), strict=True)
        records = [Record(key, number, params, raced, {}) for key, number, params, raced in rows]
        for trial, fold, *values in zip(*(self.fits[c] for c in FIT_COLUMNS), strict=True):
            records[trial].folds[fold] = result_from(values)
        return records

    def extended(self, records: Iterable[Record], files: Mapping[str, str]) -> Self:
        """Add results. Adding them twice changes nothing, and only a failure is replaced."""
        merged: dict[str, Record] = {}
        for record in (*self.records(), *records):
            old = merged.get(record.key, record)
            kept = {f: r for f, r in old.folds.items() if not _gives_way(r, record.folds.get(f))}
            folds = {**record.folds, **kept}
            raced_out = (old.raced_out or record.raced_out) and len(folds) < self.n_folds
            merged[record.key] = old._replace(raced_out=raced_out, folds=folds)
        fits = [
            (place, fold, *result_values(result))
            for place, record in enumerate(merged.values())
            for fold, result in sorted(record.folds.items())
        ]
        combine(all_files := dict(self.files), files)
        return replace(
            self,
            files=all_files,
            trials={c: [getattr(record, c) for record in merged.values()] for c in TRIAL_COLUMNS},
            fits={c: [fit[i] for fit in fits] for i, c in enumerate(FIT_COLUMNS)},
        )

    def joined(self, other: Experiment) -> Self:
        """Add what another copy of this experiment holds."""
        both = self.extended(other.records(), other.files)
        return replace(both, lineage=other.lineage, unsure=self.unsure or other.unsure)

    def scores(self) -> np.ndarray:
        """Give a row for each trial, with NaN for the folds that failed or did not run."""
        table = np.full((self.n_trials, self.n_folds), np.nan)
        table[self.fits["trial"], self.fits["fold"]] = self.fits["score"]
        return table

    def failed(self) -> np.ndarray:
        """Say for each trial whether one of its fits failed."""
        trials = np.array(self.fits["trial"], dtype=int)
        return np.bincount(trials[np.isnan(self.fits["score"])], minlength=self.n_trials) > 0

    def regrets(self) -> np.ndarray:
        """Give each trial's gap to the best complete one on shared folds; infinite if it failed."""
        scores = self.scores()
        ran = np.isfinite(scores)
        if not (complete := ran.all(axis=1)).any():
            return np.full(self.n_trials, np.inf)
        leader = scores[complete][scores[complete].sum(axis=1).argmax()]
        gaps = np.where(ran, leader - scores, 0).sum(axis=1) / np.maximum(ran.sum(axis=1), 1)
        return np.where(self.failed() | ~ran.any(axis=1), np.inf, np.maximum(gaps, 0))


def result_values(result: FoldResult) -> list[Any]:
    """Give a result's `RESULT_COLUMNS`."""
    test, train = (
        {str(name): float(score) for name, score in scores.items()} or None
        for scores in (result.test, result.train)
    )
    epochs = None if result.epochs is None else int(result.epochs)
    numbers = map(float, (result.score, result.fit_time, result.score_time))
    return [*numbers, test, train, epochs, result.error, result.reused]


def result_from(values: list[Any]) -> FoldResult:
    score, fit_time, score_time, test, train, epochs, error, reused = values
    return FoldResult(
        score, fit_time, score_time, test or {}, train or {}, epochs, error, reused=reused
    )


def is_whole(result: FoldResult) -> bool:
    """Say whether a fit gave every score that it was asked for."""
    scores = [*result.test.values(), *result.train.values()]
    return not result.failed and all(score == score for score in scores)


def _gives_way(old: FoldResult, new: FoldResult | None) -> bool:
    return new is not None and (is_whole(new), bool(new.train)) > (is_whole(old), bool(old.train))
