"""Turn trials into `cv_results_`, and report those that failed."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from skhpo._sklearn.evaluation import Problem
from skhpo._sklearn.internals import param_columns
from skhpo.trial import FoldResult, Trial, without_frames

_MOST_CAUSES_SHOWN = 5


def metric_names(trials: Sequence[Trial]) -> list[str]:
    """List the metrics, or nothing where the scorer has only one."""
    return next((list(r.test) for t in trials for r in t.folds.values() if r.test), [])


def cv_results(trials: Sequence[Trial], problem: Problem) -> dict[str, Any]:
    """Build `GridSearchCV`'s table, one row for each of `trials`, with our three extra keys."""
    shape = len(trials), len(problem.splits)
    ran = np.zeros(shape, dtype=bool)
    for row, trial in enumerate(trials):
        ran[row, list(trial.folds)] = True
    n_run = ran.sum(axis=1)
    status = np.array([trial.status for trial in trials], dtype=object)
    fill = np.nan if isinstance(problem.error_score, str) else problem.error_score
    table: dict[str, Any] = {}

    def add(key: str, read: Callable[[FoldResult], float], is_score: bool = True) -> np.ndarray:
        values = np.full(shape, np.nan)
        values[ran] = [read(t.folds[fold]) for t in trials for fold in sorted(t.folds)]
        if is_score:
            table.update({f"split{fold}_{key}": column for fold, column in enumerate(values.T)})
        with np.errstate(invalid="ignore"):
            mean = np.where(ran, values, 0).sum(axis=1) / n_run
            spread = np.where(ran, (values - mean[:, None]) ** 2, 0).sum(axis=1) / n_run
        table[f"mean_{key}"], table[f"std_{key}"] = mean, np.sqrt(spread)
        if is_score and not np.isfinite(mean).all():
            side = key.partition("_")[0]
            warnings.warn(f"One or more of the {side} scores are non-finite: {mean}", stacklevel=5)
        return values

    def add_metric(name: str, read_test: Callable[[FoldResult], float]) -> None:
        values = add(f"test_{name}", read_test)
        table[f"rank_test_{name}"] = rank(values, table[f"mean_test_{name}"], status)
        if problem.return_train_score:
            add(f"train_{name}", lambda result: result.train.get(name, fill))

    add("fit_time", lambda result: result.fit_time, is_score=False)
    add("score_time", lambda result: result.score_time, is_score=False)
    params = [dict(trial.params) for trial in trials]
    table.update(param_columns(params), params=params)
    for name in (names := metric_names(trials)):
        add_metric(name, lambda result, name=name: result.test.get(name, fill))  # type: ignore[misc]
    if not names:
        add_metric("score", lambda result: fill if result.error else result.score)
    order = rankdata([trial.number for trial in trials], method="ordinal").astype(int) - 1
    return table | {"trial": order, "status": status, "n_splits_run": n_run}


def rank(splits: np.ndarray, mean: np.ndarray, status: np.ndarray) -> np.ndarray:
    """Rank complete trials, then raced-out ones by their gap on shared folds, then failed."""
    scored = (status == "complete") & ~np.isnan(mean)
    raced = (status == "raced_out") & ~np.isnan(mean)
    merit = np.where(np.isnan(mean), 0, mean)
    if raced.any() and scored.any():
        leader = splits[np.flatnonzero(scored)[mean[scored].argmax()]]
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(splits[raced] - leader)
        merit[raced] = gaps.sum(axis=1) / (~np.isnan(splits[raced])).sum(axis=1)
    ranks = np.empty(len(mean), dtype=np.int32)
    tier = np.select([scored, raced, ~np.isnan(mean)], [0, 1, 2], default=3)
    for level in range(4):
        ranks[tier == level] = rankdata(-merit[tier == level], method="min") + (tier < level).sum()
    return ranks


def report_failures(trials: Sequence[Trial], error_score: float | str, scoring_too: bool) -> None:
    """Warn of failed fits; raise if they leave nothing to choose from.

    `GridSearchCV` only ever warns of a failing scorer; `scoring_too` counts it as a failed fit.
    """
    results = [r for t in sorted(trials, key=lambda t: t.number) for r in t.folds.values()]
    causes = Counter(r.error for r in results if r.error and (scoring_too or not r.scoring_failed))
    if not causes:
        return
    details = "".join(
        f"\n{'-' * 80}\n{count} fits failed with the following error:\n{cause}"
        for cause, count in list(causes.items())[:_MOST_CAUSES_SHOWN]
    )
    advice = f"Set error_score='raise' to stop at the first failure.\n{details}"
    first_cause = without_frames(next(iter(causes)))
    if causes.total() == len(results):
        raise ValueError(
            f"All the {len(results)} fits failed, so it is likely that your model is "
            f"misconfigured. The first cause: {first_cause}\n{advice}"
        )
    if error_score != error_score and all(trial.status == "failed" for trial in trials):
        raise ValueError(
            f"All the {len(trials)} candidates failed on some fold, so none has a score. "
            f"The first cause: {first_cause}\n{advice}"
        )
    warnings.warn(
        f"\n{causes.total()} fits failed out of a total of {len(results)}.\nThe score on these "
        f"train-test partitions for these parameters will be set to {error_score}.\n{advice}",
        FitFailedWarning,
        stacklevel=5,
    )
