"""Turn trials into `cv_results_`, and report those that failed."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from skhpo._sklearn.internals import param_columns
from skhpo.engine.outcome import Outcome
from skhpo.engine.ranking import Scores, tabulate
from skhpo.trial import FoldResult, Trial, without_frames

_NAN_CAUSE = "The scorer returned NaN. It may be undefined on these rows, as R² is on one row."
_MOST_CAUSES_SHOWN = 5


def metric_names(trials: Sequence[Trial]) -> list[str]:
    """List the metrics, or nothing where the scorer has only one."""
    return next((list(r.test) for t in trials for r in t.folds.values() if r.test), [])


def cv_results(outcome: Outcome, rows: Sequence[Trial], train_too: bool) -> dict[str, Any]:
    """Build `GridSearchCV`'s table for the trials in the order of `rows`, with our three keys."""
    trials, fill = outcome.trials, outcome.error_score
    places = {trial.number: place for place, trial in enumerate(trials)}
    order = np.array([places[trial.number] for trial in rows], dtype=int)
    table: dict[str, Any] = {}

    def add(key: str, scores: Scores) -> None:
        table.update({f"split{k}_{key}": column for k, column in enumerate(scores.splits[order].T)})
        table[f"mean_{key}"], table[f"std_{key}"] = scores.mean[order], scores.std[order]

    def train_score(name: str) -> Callable[[FoldResult], float]:
        return lambda result: result.train.get(name, fill)

    for key in ("fit_time", "score_time"):
        times = [[getattr(result, key) for result in trial.folds.values()] for trial in rows]
        table[f"mean_{key}"] = np.array([np.mean(own) for own in times])
        table[f"std_{key}"] = np.array([np.std(own) for own in times])
    params = [dict(trial.params) for trial in rows]
    table.update(param_columns(params), params=params)
    for name in metric_names(trials) or ["score"]:
        add(f"test_{name}", scores := outcome.scores(name))
        table[f"rank_test_{name}"] = scores.ranks()[order]
        if train_too:
            failed = scores.failed.tolist()
            add(f"train_{name}", tabulate(trials, outcome.n_folds, train_score(name), failed))
    status = np.array([trial.status for trial in rows], dtype=object)
    return table | {"trial": order, "status": status, "n_splits_run": outcome.n_splits_run()[order]}


def warn_of_non_finite(results: dict[str, Any]) -> None:
    for key, means in results.items():
        if key.startswith(("mean_test_", "mean_train_")) and not np.isfinite(means).all():
            side = key.split("_")[1]
            warnings.warn(f"One or more of the {side} scores are non-finite: {means}", stacklevel=5)


def report_failures(trials: Sequence[Trial], error_score: float | str, scoring_too: bool) -> None:
    """Warn of failed fits; raise if they leave nothing to choose from.

    `GridSearchCV` only ever warns of a failing scorer; `scoring_too` counts it as a failed fit.
    """
    results = [r for t in sorted(trials, key=lambda t: t.number) for r in t.folds.values()]
    causes = Counter(r.error for r in results if r.error and (scoring_too or not r.scoring_failed))
    n_nan = sum(result.failed and not result.error for result in results)
    if scoring_too and n_nan and all(trial.status == "failed" for trial in trials):
        raise ValueError(
            f"None of the {len(trials)} candidates has a score on every fold, so there is no "
            f"winner. {_NAN_CAUSE} Choose another scoring, or larger test folds."
        )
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
