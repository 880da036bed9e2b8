"""Hand a finished search to Optuna, for its plots and its dashboard."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import TrialState

from skhpo.engine.ranking import ranking
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.sampler import distribution, encode
from skhpo.trial import Trial

_STATES = {
    "complete": TrialState.COMPLETE,
    "raced_out": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def to_study(
    lattice: Lattice,
    trials: Sequence[Trial],
    metric: str,
    sign: int,
    storage: Any,
    study_name: str | None,
) -> optuna.Study:
    """Make a study whose values are `metric` in its natural sign."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        direction: Any = "maximize" if sign > 0 else "minimize"
        study = optuna.create_study(storage=storage, study_name=study_name, direction=direction)
    finally:
        optuna.logging.set_verbosity(verbosity)
    study.set_user_attr("metric", metric)
    spaces = [{name: distribution(axis) for name, axis in grid.items()} for grid in lattice.grids]
    clock = datetime.datetime.now()
    winner = trials[ranking(trials, lattice)[0]] if trials else None
    for trial in trials:
        grid, space = lattice.grids[trial.node.grid], spaces[trial.node.grid]
        # Optuna allows a name one distribution, so grids of a union that disagree get their own.
        labels = {
            name: name
            if all(other.get(name, space[name]) == space[name] for other in spaces)
            else f"{name} (grid {trial.node.grid})"
            for name in trial.params
        }
        scored = trial.status != "failed"
        score = trial.score
        # Optuna calls the earliest of equal trials the best, so those give way by the last digit.
        if winner is not None and trial.number < winner.number and score == winner.score:
            score = math.nextafter(score, -math.inf)
        frozen = optuna.trial.create_trial(
            state=_STATES[trial.status],
            value=sign * score if scored else None,
            params={labels[n]: encode(grid[n], value) for n, value in trial.params.items()},
            distributions={labels[name]: space[name] for name in trial.params},
            intermediate_values={f: sign * s for f, s in trial.scores.items()} if scored else {},
        )
        frozen.datetime_start = clock
        clock += datetime.timedelta(seconds=trial.seconds)
        frozen.datetime_complete = clock
        study.add_trial(frozen)
    return study
