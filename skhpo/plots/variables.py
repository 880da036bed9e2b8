"""Which variables matter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from skhpo.engine.outcome import Outcome
from skhpo.plots.canvas import INK, axes, plain, read
from skhpo.strategies.axis import Axis, same
from skhpo.strategies.estimate import estimate
from skhpo.strategies.lattice import Grid
from skhpo.trial import Node

_SAMPLES = 512


def importance(search: Any, ax: Axes | None = None) -> Axes:
    """Draw each variable's share of the variation in the estimated score.

    The share is the variable's total effect, alone and together with others, over the whole
    space. The grids of a union count alike, and the choice among them has a share of its own.

    Parameters
    ----------
    search : finished search
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from skhpo import ProgressiveGridSearch, plots
    >>> search = ProgressiveGridSearch(lambda a, b: a + 9 * b, {"a": range(4), "b": range(4)})
    >>> plots.importance(search.optimize()).get_yticklabels()[0].get_text()
    'b'
    """
    outcome, ax = read(search)[0], axes(ax)
    shares = effects(outcome, sorted({trial.node.grid for trial in outcome.trials}))
    bars = ax.barh([plain(name) for name in shares], list(shares.values()), color=INK)
    ax.bar_label(bars, fmt="{:.0%}", padding=3)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=f"share of the variation in {plain(outcome.metric)}", xlim=(0, 1.08))
    ax.yaxis.set_inverted(True)
    return ax


def effects(outcome: Outcome, grids: Sequence[int]) -> dict[str, float]:
    """Give each variable's share over some grids of the union, largest first."""
    totals: dict[str, float] = {}
    levels = []
    for grid in grids:
        level, changes = _changes(outcome, grid)
        levels.append(level)
        for name, change in changes.items():
            totals[name] = totals.get(name, 0) + change / len(grids)
    if len(grids) > 1:
        name = _tells_apart([outcome.lattice.grids[grid] for grid in grids])
        # The mean squared difference between two draws is twice the variance.
        totals[name] = totals.get(name, 0) + 2 * float(np.var(levels))
    order = sorted(totals, key=totals.__getitem__, reverse=True)
    return {name: totals[name] / (sum(totals.values()) or 1) for name in order}


def _tells_apart(grids: Sequence[Grid]) -> str:
    """Name a variable, such as the model, that has one value in each grid and not the same."""
    for name, axis in grids[0].items():
        values = [grid[name].values[0] for grid in grids if len(grid.get(name, ())) == 1]
        if len(values) == len(grids) and not all(same(axis.values[0], value) for value in values):
            return name
    return "choice of grid"


def _changes(outcome: Outcome, grid: int) -> tuple[float, dict[str, float]]:
    """Give a grid's mean score, and the squared change from redrawing each variable alone."""
    varied = outcome.lattice.grids[grid]
    rng = np.random.default_rng(0)

    def draw_from(axis: Axis) -> np.ndarray:
        if not axis.is_range:
            return rng.integers(0, len(axis), _SAMPLES)
        # A range counts as much as each choice beside it.
        picks = rng.integers(-1, len(axis.choices), _SAMPLES)
        return np.where(picks < 0, axis.at(rng.random(_SAMPLES)), axis.n_ordered + picks)

    def draw() -> np.ndarray:
        columns = [draw_from(axis) for axis in varied.values()]
        return np.array(columns, dtype=int).reshape(len(varied), _SAMPLES).T

    base, other = draw(), draw()
    tables = [base, *(np.where(column, other, base) for column in np.eye(len(varied), dtype=bool))]
    nodes = [Node(grid, tuple(row)) for table in tables for row in table.tolist()]
    scores = estimate(outcome.lattice, outcome.trials, nodes).reshape(len(tables), _SAMPLES)
    changes = ((scores[1:] - scores[0]) ** 2).mean(axis=1)
    found = dict(zip(varied, changes.tolist(), strict=True))
    return float(scores[0].mean()), {name: found[name] for name in varied if len(varied[name]) > 1}
