"""Experiments and trials as dataframes whose every column has one type."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skhpo.history.experiment import Experiment
from skhpo.history.values import shown

_EXPERIMENT_COLUMNS = ["id", "started", "family", "task", "metric", "best", "best_params"]
_TRIAL_COLUMNS = ["experiment", "trial", "status", "score", "value", "n_splits_run"]


def experiments_frame(experiments: Sequence[Experiment]) -> pd.DataFrame:
    frame = _frame([_experiment_row(e) for e in experiments], _EXPERIMENT_COLUMNS)
    return frame.assign(started=pd.to_datetime(frame["started"], utc=True))


def trials_frame(experiments: Sequence[Experiment]) -> pd.DataFrame:
    if not any(experiment.n_trials for experiment in experiments):
        return _frame([], _TRIAL_COLUMNS)
    results = pd.concat([_results(e) for e in experiments if e.n_trials], ignore_index=True)
    params = [
        {f"param_{name}": shown(value) for name, value in stored.items()}
        for experiment in experiments
        for stored in experiment.trials["params"]
    ]
    return pd.concat([results, _frame(params, [])], axis=1)


def _experiment_row(experiment: Experiment) -> dict[str, Any]:
    means = np.where(experiment.complete(), experiment.scores().mean(axis=1), np.nan)
    best = None if np.isnan(means).all() else int(np.nanargmax(means))
    # Of equal trials, name the one that the search itself picked.
    for place, key in enumerate(experiment.trials["key"]):
        if (
            key == experiment.plan.get("leader")
            and best is not None
            and means[place] >= means[best]
        ):
            best = place
    return {
        **{name: getattr(experiment, name) for name in _EXPERIMENT_COLUMNS[:5]},
        "best": np.nan if best is None else float(experiment.sign * means[best]) + 0.0,
        "best_params": None if best is None else _json(experiment.trials["params"][best]),
        "n_trials": experiment.n_trials,
        "n_fits": len(experiment.fits["fold"]),
        "n_splits": experiment.n_folds,
        **{f"tag_{name}": value for name, value in experiment.tags.items()},
        "data_kind": experiment.data["kind"],
        "n_rows": experiment.data["n_rows"],
        "n_features": experiment.data["n_features"],
        "data_fingerprint": experiment.identity.get("data"),
        **{f"meta_{name}": value for name, value in experiment.data["features"].items()},
        "model": _json(experiment.model),
        "space": json.dumps(experiment.space),
        "libraries": json.dumps(experiment.libraries),
    }


def _results(experiment: Experiment) -> pd.DataFrame:
    fits, scores, failed = experiment.fits, experiment.scores(), experiment.failed()
    trials = np.array(fits["trial"], dtype=int)
    n_run = np.bincount(trials, minlength=len(scores))

    def mean(values: Any) -> np.ndarray:
        weights = np.array(values, dtype=float)
        return np.bincount(trials, weights, len(scores)) / np.where(n_run, n_run, np.nan)

    causes: list[Any] = [failed, experiment.complete(), experiment.trials["raced_out"]]
    errors = {trial: error for trial, error in zip(trials, fits["error"], strict=True) if error}
    columns = {
        "experiment": experiment.id,
        "trial": experiment.trials["number"],
        "status": np.select(causes, ["failed", "complete", "raced_out"], "unfinished"),
        "score": mean(fits["score"]),
        "value": experiment.sign * mean(fits["score"]) + 0.0,  # never -0.0
        "n_splits_run": n_run,
        "fit_time": mean(fits["fit_time"]),
        "score_time": mean(fits["score_time"]),
        "error": pd.array([errors.get(trial) for trial in range(len(scores))], dtype="string"),
        **{f"split{fold}_score": column for fold, column in enumerate(scores.T)},
    }
    for side in ("test", "train"):
        for name in dict.fromkeys(name for found in fits[side] if found for name in found):
            columns[f"mean_{side}_{name}"] = mean([(found or {}).get(name) for found in fits[side]])
    if any(fits["epochs"]):
        columns["epochs"] = mean(fits["epochs"])
    return pd.DataFrame(columns)


def _json(stored: dict[str, Any]) -> str:
    return json.dumps({name: shown(value) for name, value in stored.items()})


def _frame(rows: list[dict[str, Any]], first: list[str]) -> pd.DataFrame:
    names = dict.fromkeys([*first, *(name for row in rows for name in row)])
    absent = object()

    def column(name: str) -> Any:
        values = [row.get(name, absent) for row in rows]
        kinds = set(map(type, values)) - {object}
        # As a parameter, None is a setting like any other, and not a missing value.
        if not name.startswith("param_"):
            kinds.discard(type(None))
        if kinds in ({int}, {bool}, {float}, {int, float}):
            numbers = [None if value is absent else value for value in values]
            if kinds == {bool}:
                return pd.array(numbers, dtype="boolean")
            is_whole = kinds == {int} and all(abs(number or 0) < 2**63 for number in numbers)
            return pd.array(numbers, dtype="Int64") if is_whole else np.array(numbers, dtype=float)
        return pd.array([str(v) if type(v) in kinds else None for v in values], dtype="string")

    return pd.DataFrame({name: column(name) for name in names}, index=pd.RangeIndex(len(rows)))
