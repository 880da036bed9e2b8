"""Which variables matter."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from skhpo.engine.outcome import Outcome
from skhpo.plots.canvas import INK, axes, plain, read
from skhpo.strategies.estimate import estimate
from skhpo.trial import Node

_SAMPLES = 512


def importance(search: Any, ax: Axes | None = None) -> Axes:
    """Draw each variable's share of the variation in the estimated score.

    The share is the variable's total effect, alone and together with others, over the whole
    space. Of a union, the winner's grid is used.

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
    (outcome, winner), ax = read(search), axes(ax)
    shares = effects(outcome, winner.node.grid)
    bars = ax.barh([plain(name) for name in shares], list(shares.values()), color=INK)
    ax.bar_label(bars, fmt="{:.0%}", padding=3)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=f"share of the variation in {plain(outcome.metric)}", xlim=(0, 1.08))
    ax.yaxis.set_inverted(True)
    return ax


def effects(outcome: Outcome, grid: int) -> dict[str, float]:
    """Give each variable's share, largest first, by redrawing it alone at random nodes."""
    varied = outcome.lattice.grids[grid]
    rng = np.random.default_rng(0)

    def draw() -> np.ndarray:
        columns = [
            axis.at(rng.random(_SAMPLES)) if axis.is_range else rng.integers(0, len(axis), _SAMPLES)
            for axis in varied.values()
        ]
        return np.array(columns, dtype=int).reshape(len(varied), _SAMPLES).T

    base, other = draw(), draw()
    tables = [base, *(np.where(column, other, base) for column in np.eye(len(varied), dtype=bool))]
    nodes = [Node(grid, tuple(row)) for table in tables for row in table.tolist()]
    scores = estimate(outcome.lattice, outcome.trials, nodes).reshape(len(tables), _SAMPLES)
    changes = ((scores[1:] - scores[0]) ** 2).mean(axis=1)
    shares = dict(zip(varied, (changes / (changes.sum() or 1)).tolist(), strict=True))
    order = sorted(shares, key=shares.__getitem__, reverse=True)
    return {name: shares[name] for name in order if len(varied[name]) > 1}
