"""One search as the history holds it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from skhpo.history.values import SCALARS, Plain
from skhpo.trial import FoldResult

TRIAL_COLUMNS = ("key", "number", "params", "raced_out")
RESULT_COLUMNS = (
    *("score", "fit_time", "score_time", "test", "train", "epochs", "error", "reused", "details"),
)
FIT_COLUMNS = ("trial", "fold", *RESULT_COLUMNS)
_TYPES: dict[str, Any] = {"str": str, "int": int, "dict": dict, "list": list}
_NOT_STORED = ("artifact", "shared")
_USUAL_DETAILS = {
    spec.name: getattr(FoldResult(0.0), spec.name)
    for spec in fields(FoldResult)
    if spec.name not in (*RESULT_COLUMNS, *_NOT_STORED)
}


class Record(NamedTuple):
    """Some or all of the results of one candidate."""

    key: str
    number: int
    params: dict[str, Plain]
    raced_out: bool
    folds: Mapping[int, FoldResult]

    @property
    def settings(self) -> str:
        """The part of the key that the parameters alone decide."""
        return self.key.partition("-")[0]

    @property
    def uncut(self) -> dict[int, FoldResult]:
        return {fold: result for fold, result in self.folds.items() if not result.cut}

    @property
    def score(self) -> float:
        return sum(result.score for result in self.uncut.values()) / len(self.uncut)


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
    setup: str
    origin: str
    unsure: str
    search: str
    lineage: list[str]
    plan: dict[str, Any]
    trials: dict[str, list[Any]] = field(default_factory=lambda: {c: [] for c in TRIAL_COLUMNS})
    fits: dict[str, list[Any]] = field(default_factory=lambda: {c: [] for c in FIT_COLUMNS})

    @classmethod
    def from_plain(cls, stored: Any, version: int) -> Self:
        """Raise `TypeError`, `KeyError` or `ValueError` unless `stored` has the right form."""
        stored = _from_version_1(stored) if version == 1 else stored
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

    def extended(self, records: Iterable[Record]) -> Self:
        """Add results. Adding them twice changes nothing."""
        merged = merge([*self.records(), *records])
        for key, record in merged.items():
            if record.raced_out and len(record.uncut) == self.n_folds:
                merged[key] = record._replace(raced_out=False)
        fits = [
            (place, fold, *result_values(result))
            for place, record in enumerate(merged.values())
            for fold, result in sorted(record.folds.items())
        ]
        return replace(
            self,
            trials={c: [getattr(record, c) for record in merged.values()] for c in TRIAL_COLUMNS},
            fits={c: [fit[i] for fit in fits] for i, c in enumerate(FIT_COLUMNS)},
        )

    def joined(self, other: Experiment) -> Self:
        """Add what another copy of this experiment holds."""
        both, unsure = self.extended(other.records()), self.unsure or other.unsure
        setup = self.setup if self.setup == other.setup else "several"
        plan = self.plan | other.plan
        return replace(both, lineage=other.lineage, unsure=unsure, setup=setup, plan=plan)

    def scores(self) -> np.ndarray:
        """Give a row for each trial, with NaN for the folds that failed or did not run."""
        table = np.full((self.n_trials, self.n_folds), np.nan)
        table[self.fits["trial"], self.fits["fold"]] = self.fits["score"]
        return table

    def failed(self) -> np.ndarray:
        """Say for each trial whether one of its fits failed."""
        trials = np.array(self.fits["trial"], dtype=int)
        return np.bincount(trials[np.isnan(self.fits["score"])], minlength=self.n_trials) > 0

    def complete(self) -> np.ndarray:
        """Say for each trial whether every fold has the score of a whole fit."""
        found: np.ndarray = ~np.isnan(self.scores()).any(axis=1)
        rows = zip(self.fits["trial"], self.fits["details"], strict=True)
        found[[trial for trial, details in rows if details and details.get("cut")]] = False
        return found

    def regrets(self) -> np.ndarray:
        """Give each trial's gap to the best complete one on shared folds; infinite if it failed."""
        scores = self.scores()
        ran = np.isfinite(scores)
        if not (complete := ran.all(axis=1) & self.complete()).any():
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
    found = {name: getattr(result, name) for name in _USUAL_DETAILS}
    details = {name: _encode(v) for name, v in found.items() if v != _USUAL_DETAILS[name]}
    return [*numbers, test, train, epochs, result.error, result.reused, details or None]


def result_from(values: list[Any]) -> FoldResult:
    stored = dict(zip(RESULT_COLUMNS, values, strict=False))  # version 1 has no details
    details = stored.pop("details", None) or {}
    known = {name: _decode(value) for name, value in details.items() if name in _USUAL_DETAILS}
    stored |= {side: stored[side] or {} for side in ("test", "train")}
    return FoldResult(**stored, **known)


def is_whole(result: FoldResult) -> bool:
    """Say whether a fit gave every score that it was asked for."""
    scores = [*result.test.values(), *result.train.values()]
    return not result.failed and all(score == score for score in scores)


def merge(records: Iterable[Record]) -> dict[str, Record]:
    """Join the records that share a key. A later fit replaces only one that tells less."""
    merged: dict[str, Record] = {}
    for record in records:
        old = merged.get(record.key, record)
        folds = dict(old.folds)
        for fold, result in record.folds.items():
            if fold not in folds or _merit(result) > _merit(folds[fold]):
                folds[fold] = result
        merged[record.key] = old._replace(raced_out=old.raced_out or record.raced_out, folds=folds)
    return merged


def _merit(result: FoldResult) -> tuple[bool, bool, bool, int]:
    return is_whole(result), not result.cut, bool(result.train), len(result.progress)


def _encode(value: Any) -> Any:
    """Give plain data that survives JSON, whose objects have only strings as keys."""
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, Mapping):
        return {"keys": _encode(list(value)), "values": _encode(list(value.values()))}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    return value if type(value) in SCALARS else float(value)


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(zip(value["keys"], map(_decode, value["values"]), strict=True))
    return value


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """A rerun would now propose other candidates, so it starts from these trials instead."""
    new = old | {"setup": "", "origin": old["id"], "search": ""}
    del new["files"]
    new["identity"] = {name: part for name, part in old["identity"].items() if name != "libraries"}
    new["fits"] = old["fits"] | {"details": [None] * len(old["fits"]["fold"])}
    return new
