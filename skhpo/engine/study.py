"""Hand a finished search to Optuna, for its plots and its dashboard."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from skhpo.strategies.lattice import Lattice
from skhpo.strategies.sampler import study_entries
from skhpo.trial import Trial

Entry = tuple[str, BaseDistribution, Any]

_STATES = {
    "complete": TrialState.COMPLETE,
    "raced_out": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def create_study(storage: Any, study_name: str | None, metric: str, sign: int) -> optuna.Study:
    """Make a study whose values are `metric` in its natural sign."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        direction: Any = "maximize" if sign > 0 else "minimize"
        study = optuna.create_study(storage=storage, study_name=study_name, direction=direction)
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.set_user_attr("metric", metric)
    return study


def add_trials(
    study: optuna.Study,
    lattice: Lattice,
    trials: Sequence[Trial],
    means: np.ndarray,
    winner: Trial,
    curve: str | None,
    misses: np.ndarray | None,
) -> None:
    """Add `trials`. Their intermediate values are `curve` by epoch, or else the folds' scores."""
    sign = 1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else -1
    study.set_user_attr("intermediate_values", f"{curve} by epoch" if curve else "score by fold")
    clock = datetime.datetime.now()
    for place, (trial, entries) in enumerate(zip(trials, _entries(lattice, trials), strict=True)):
        score, scored = float(means[place]), trial.status != "failed"
        # Optuna calls the earliest of equal trials the best, so those give way by the last digit.
        if trial.number < winner.number and score == winner.score:
            score = math.nextafter(score, -math.inf)
        by_fold = {fold: sign * own for fold, own in trial.scores.items() if scored}
        others = dict.fromkeys(name for result in trial.folds.values() for name in result.test)
        frozen = optuna.trial.create_trial(
            state=_STATES[trial.status],
            value=sign * score if scored else None,
            params={name: value for name, _, value in entries},
            distributions={name: distribution for name, distribution, _ in entries},
            intermediate_values=_mean_curve(trial, curve) if curve else by_fold,
            user_attrs={"winner": trial is winner}
            | {
                f"mean_test_{name}": float(np.mean([r.test[name] for r in trial.folds.values()]))
                for name in others
                if trial.status == "complete"
            },
            system_attrs={} if misses is None else {"constraints": [min(misses[place], 1e300)]},
        )
        frozen.datetime_start = clock
        clock += datetime.timedelta(seconds=trial.seconds)
        frozen.datetime_complete = clock
        study.add_trial(frozen)


def _entries(lattice: Lattice, trials: Sequence[Trial]) -> list[list[Entry]]:
    """Give each trial's parameters as a study holds them."""
    found: list[list[Entry]] = [[] for _ in trials]
    kinds: dict[str, list[Any]] = {}
    for number, grid in enumerate(lattice.grids):
        for name, axis in grid.items():
            places = [p for p, t in enumerate(trials) if t.node.grid == number and name in t.params]
            values = [trials[place].params[name] for place in places]
            for place, entry in zip(places, study_entries(name, axis, values), strict=True):
                found[place].append(entry)
                if entry[1] not in kinds.setdefault(entry[0], []):
                    kinds[entry[0]].append(entry[1])
    # Optuna allows a name one distribution. Lists of choices are joined; ranges get a name each.
    joined = {
        name: CategoricalDistribution(list(dict.fromkeys(c for d in own for c in d.choices)))
        for name, own in kinds.items()
        if len(own) > 1 and all(map(_holds_only_text, own))
    }
    return [
        [
            (name, joined.get(name, distribution), value)
            if name in joined or len(kinds[name]) == 1
            else (f"{name} (grid {trial.node.grid})", distribution, value)
            for name, distribution, value in entries
        ]
        for trial, entries in zip(trials, found, strict=True)
    ]


def _holds_only_text(distribution: Any) -> bool:
    is_list = isinstance(distribution, CategoricalDistribution)
    return is_list and all(isinstance(choice, str) for choice in distribution.choices)


def _mean_curve(trial: Trial, name: str) -> dict[int, float]:
    """Average each epoch over the folds that reached it."""
    by_epoch: dict[int, list[float]] = {}
    for result in trial.folds.values():
        for epoch, value in enumerate(result.curves.get(name, ()), start=1):
            if not math.isnan(value):
                by_epoch.setdefault(epoch, []).append(value)
    return {epoch: sum(values) / len(values) for epoch, values in sorted(by_epoch.items())}
