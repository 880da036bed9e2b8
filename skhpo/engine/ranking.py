"""The one order of merit, which every view of a search follows."""

from __future__ import annotations

from collections.abc import Sequence

from skhpo.strategies.lattice import Lattice
from skhpo.trial import Trial

_TIERS = {"complete": 0, "raced_out": 1, "failed": 2}


def standing(trial: Trial, lattice: Lattice, leader: Trial | None = None) -> tuple[float, ...]:
    """Give a key that sorts the best first. Of equal trials, `GridSearchCV`'s earlier row wins."""
    score = 0 if trial.status == "failed" else trial.score_beside(leader or trial)
    return _TIERS[trial.status], -score, *lattice.row_key(trial.node), trial.number


def ranking(trials: Sequence[Trial], lattice: Lattice) -> list[int]:
    """Give the places of `trials`, best first."""
    complete = (trial for trial in trials if trial.status == "complete")
    leader = min(complete, key=lambda trial: standing(trial, lattice), default=None)
    return sorted(range(len(trials)), key=lambda place: standing(trials[place], lattice, leader))
