"""What a reader should know about a winner before trusting it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from skhpo.strategies.axis import Axis, is_number, same
from skhpo.strategies.lattice import Lattice
from skhpo.trial import Trial

_NEAR_END = 0.02  # of a range


class Gap(NamedTuple):
    """By how much one complete trial scores above another, from their paired folds."""

    mean: float
    error: float
    """The standard error; NaN with one fold."""
    margin: float
    """Half of the 95% interval."""

    @classmethod
    def between(cls, one: Trial, other: Trial, test_ratio: float | None) -> Gap:
        """`test_ratio` is the test rows for each training row; by default as in k-fold."""
        gaps = np.array([score - other.scores[fold] for fold, score in one.scores.items()])
        if (n := len(gaps)) < 2 or not np.isfinite(gaps).all():
            return cls(one.score - other.score, math.nan, math.nan)
        # Nadeau and Bengio's correction, as the folds' training rows overlap.
        error = float(gaps.std(ddof=1)) * math.sqrt(1 / n + (test_ratio or 1 / (n - 1)))
        return cls(one.score - other.score, error, float(stdtrit(n - 1, 0.975)) * error)

    @property
    def is_noise(self) -> bool:
        return abs(self.mean) <= self.margin


def gain_note(winner: Trial, baseline: Trial, name: str, test_ratio: float | None) -> str:
    """Compare the winner with the settings that the search started from."""
    if winner is baseline:
        return f"no gain over {name}: they are the winner"
    if winner.scores == baseline.scores:
        return f"no gain over {name}: the scores are the same"
    if baseline.status != "complete":
        return f"the trial of {name} {'failed' if baseline.status == 'failed' else 'was raced out'}"
    gap = Gap.between(winner, baseline, test_ratio)
    return f"{'gain' if gap.mean >= 0 else 'loss'} of {_size(gap)} over {name}"


def noise_note(gaps: Sequence[Gap]) -> Iterator[str]:
    """Say how a winner stands, given its gaps to the other complete trials from the best down."""
    if gaps and gaps[0].mean < 0:
        yield f"the refit rule gives up {_size(gaps[0])} against rank 1"
    elif n_close := sum(gap.is_noise for gap in gaps):
        others = "1 other trial" if n_close == 1 else f"{n_close} other trials"
        yield f"its lead over {others} is within noise"


def without_effect(trials: Sequence[Trial], lattice: Lattice) -> list[str]:
    """Name the variables that changed no score, in trials that differ in nothing else.

    Two close values, or two hopeless trials, often tie by chance. So such trials must span half
    of the variable's range, and include a good one. `trials` come best first.
    """
    scored = [trial for trial in trials if trial.status != "failed"]
    settings = [_settings(trial, lattice) for trial in scored]
    found = []
    for name in dict.fromkeys(name for trial in scored for name in trial.params):
        groups = defaultdict(list)
        for place, (trial, own) in enumerate(zip(scored, settings, strict=True)):
            if name in own:
                groups[trial.node.grid, *(own | {name: None}).items()].append(place)
        sets = [[scored[place] for place in group] for group in groups.values() if len(group) > 1]
        good = {trial.number for trial in scored[: math.ceil(len(scored) / 2)]}
        if all(map(_score_alike, sets)) and any(
            alike[0].number in good and _spans_half(name, alike, lattice) for alike in sets
        ):
            found.append(name)
    return found


def edge_notes(
    winner: Trial, trials: Sequence[Trial], lattice: Lattice, exempt: Collection[str]
) -> Iterator[str]:
    """Say which ranges end at the winner, although a better value may lie beyond."""
    grid, own = lattice.grids[winner.node.grid], _settings(winner, lattice)
    alike = [trial for trial in trials if trial.params.keys() == winner.params.keys()]
    for name, end in ends_reached(winner, lattice).items():
        if name in exempt or _is_natural_end(grid[name], end):
            continue
        value, outward = winner.params[name], 1 if end == grid[name].ends[1] else -1
        others = [t for t in alike if is_number(t.params[name]) and t.params[name] != value]
        went_beyond = any(outward * (trial.params[name] - value) > 0 for trial in others)
        is_flat = any(
            trial.scores == winner.scores and _settings(trial, lattice) | {name: own[name]} == own
            for trial in others
        )
        if not (went_beyond or is_flat):
            yield f"{name} is at the {'top' if outward > 0 else 'bottom'} of its range: widen it"


def ends_reached(trial: Trial, lattice: Lattice) -> dict[str, float]:
    """Give the end of each variable's numbers that `trial` lies at, or next to in a fine range."""
    ends = {}
    for name, axis in lattice.grids[trial.node.grid].items():
        index = axis.nearest(value := trial.params.get(name))
        # Of two values, either is an end.
        if axis.n_ordered > 2 and index is not None and index < axis.n_ordered:
            position = axis.positions[index]
            is_within = axis.ends[0] <= value <= axis.ends[1]
            if is_within and min(position, 1 - position) <= _NEAR_END * axis.continuous:
                ends[name] = axis.ends[int(position > 0.5)]
    return ends


def _is_natural_end(axis: Axis, value: float) -> bool:
    """Zero, a count of 1, and a top beside `None` for "no limit" have nothing beyond them."""
    if value == axis.ends[1]:
        return math.isinf(value) or any(choice is None for choice in axis.choices)
    counts_from_one = isinstance(value, int | np.integer) and list(axis.values[:2]) == [1, 2]
    return value == 0 or counts_from_one


def _settings(trial: Trial, lattice: Lattice) -> dict[str, object]:
    """Identify each of a trial's values, which need not be hashable themselves."""
    at = lattice.values(trial.node)
    indices = zip(lattice.grids[trial.node.grid], trial.node.indices, strict=True)
    return {
        name: index if same(trial.params[name], at[name]) else repr(trial.params[name])
        for name, index in indices
        if name in trial.params
    }


def _score_alike(trials: Sequence[Trial]) -> bool:
    seen: dict[int, object] = {}
    results = ((fold, (r.score, dict(r.test))) for t in trials for fold, r in t.folds.items())
    return all(seen.setdefault(fold, scores) == scores for fold, scores in results)


def _spans_half(name: str, trials: Sequence[Trial], lattice: Lattice) -> bool:
    grid = lattice.grids[trials[0].node.grid]
    axis, column = grid[name], list(grid).index(name)
    indices = {trial.node.indices[column] for trial in trials if trial.status == "complete"}
    if len(indices) < 2 or max(indices) >= axis.n_ordered:
        return len(indices) > max(1, len(axis.choices) / 2)
    return bool(np.ptp(axis.positions[list(indices)]) >= 0.5)


def _size(gap: Gap) -> str:
    error = "" if math.isnan(gap.error) else f" ± {gap.error:.2g} (standard error)"
    return f"{abs(gap.mean):.3g}{error}"
