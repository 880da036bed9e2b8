"""The score over one or two variables, and the order in which the search explored them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from skhpo._sklearn.keys import UnknownKeyError
from skhpo.plots.canvas import (
    FAILED,
    FAINT,
    INK,
    WINNER,
    axes,
    label,
    mark_failures,
    means,
    plain,
    read,
)
from skhpo.plots.variables import effects
from skhpo.strategies.axis import Axis
from skhpo.strategies.estimate import estimate
from skhpo.trial import Node, Trial

_MESH = 65
_SWEEP = 17
_MOST_TICKS = 13
_MOST_FRAMES = 120
_FINEST_LEVEL = 4
_RANGE_SLOTS = 6  # the width of a range that is drawn beside choices
_HALO = [withStroke(linewidth=2, foreground="white")]  # shows on light and dark alike


def landscape(
    search: Any, variables: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the estimated score over one or two variables, with the evaluated nodes on top.

    The estimate holds any other variables at the winner's values, while the markers show every
    trial. Coarser levels have larger markers.

    Parameters
    ----------
    search : finished search
    variables : str or list of one or two str, optional
        By default, the two that matter most.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from skhpo import ProgressiveGridSearch, plots, space
    >>> search = ProgressiveGridSearch(lambda x: abs(x - 1), {"x": space.Real(0.1, 10, log=True)})
    >>> plots.landscape(search.optimize()).get_xscale()
    'log'
    """
    view, ax = _View(search, variables), axes(ax)
    mesh = view.draw_estimate(ax)
    view.draw_trials(ax, view.trials)
    if mesh is not None:
        extend = "min" if view.outcome.sign > 0 else "max"
        ax.figure.colorbar(mesh, ax=ax, label=plain(view.outcome.metric), extend=extend)
    legend = {"frameon": False, "fontsize": "small", "columnspacing": 0.8, "handletextpad": 0.1}
    ax.legend(handles=view.key(), loc="lower left", bbox_to_anchor=(0, 1), ncols=4, **legend)
    return ax


def animate(
    search: Any, variables: Sequence[str] | None = None, ax: Sequence[Axes] | None = None
) -> FuncAnimation:
    """Replay the search beside a sweep that walks a grid row by row, one node for each trial.

    Parameters
    ----------
    search : finished search
    variables : list of one or two str, optional
        As in `landscape`.
    ax : pair of matplotlib Axes, optional

    Returns
    -------
    matplotlib.animation.FuncAnimation
        Keep it with ``.save("search.gif")``, or show ``.to_jshtml()`` in a notebook.

    Examples
    --------
    >>> from skhpo import ProgressiveGridSearch, plots
    >>> search = ProgressiveGridSearch(lambda x, y: x * y, {"x": [1, 2], "y": [1, 2]})
    >>> "<script" in plots.animate(search.optimize()).to_jshtml()
    True
    """
    view = _View(search, variables)
    own_figure = None
    if ax is None:
        own_figure, ax = plt.subplots(1, 2, figsize=(9, 4.2), sharey=True, layout="constrained")
    if np.size(ax) != 2:  # type: ignore[arg-type]
        raise ValueError("animate draws two panels. Pass a pair of axes, from plt.subplots(1, 2).")
    ours, theirs = ax
    for panel in (ours, theirs):
        view.draw_estimate(panel)
        panel.label_outer()
        panel.minorticks_off()  # on a log scale, they would take most of a frame's time
    lines = [_sample(axis, _SWEEP) for axis in view.axes]
    sweep = [row[::-1] for row in itertools.product(*reversed(lines))]
    places = view.places(sweep, view.estimate_at(sweep))
    drawn: list[Any] = []

    def draw(count: int) -> list[Any]:
        while drawn:
            drawn.pop().remove()
        drawn.extend(view.draw_trials(ours, view.trials[:count]))
        x, y = places[:, :count]
        drawn.append(theirs.scatter(x, y, s=30, c="white", edgecolors="black", linewidths=0.6))
        ours.set_title(f"Coarse to fine: {count} trials")
        theirs.set_title(f"Row by row: {len(x)} of {len(sweep)} nodes")
        return drawn

    if own_figure:  # one layout serves every frame
        draw(len(view.trials))
        own_figure.draw_without_rendering()
        own_figure.set_layout_engine(None)
    counts = np.unique(np.linspace(1, len(view.trials), _MOST_FRAMES).round().astype(int)).tolist()
    pause = counts[-1:] * min(len(counts) // 4, 12)
    return FuncAnimation(ours.figure, draw, counts + pause, interval=150)  # type: ignore[arg-type]


class _View:
    """A search seen along one or two of its variables."""

    def __init__(self, search: Any, variables: str | Sequence[str] | None) -> None:
        self.outcome, winner = read(search)
        self.names = self._choose([variables] if isinstance(variables, str) else variables)
        grids = self.outcome.lattice.grids
        # The best trial that has these variables: it need not be the winner.
        holders = (
            trial
            for _, trial in self.outcome.leaders() + self.outcome.ranked()
            if self._has_place(trial)
        )
        if (anchor := next(holders, None)) is None:
            raise ValueError(f"No trial has all of {self.names}. Choose variables of one grid.")
        self.winner, self.anchor, self.grid = winner, anchor, grids[anchor.node.grid]
        self.axes = [self.grid[name] for name in self.names]
        self.trials = [
            trial
            for trial in self.outcome.trials
            if trial.node.grid == anchor.node.grid and self._has_place(trial)
        ]
        numbers = (trial.number for trial in self.outcome.trials)
        self.scores = dict(zip(numbers, means(self.outcome), strict=True))
        scores = np.array([self.scores[trial.number] for trial in self.trials])
        scores = scores[np.isfinite(scores)] if np.isfinite(scores).any() else np.zeros(1)
        # Colours are spent on the better trials, where the differences matter.
        self.norm = Normalize(*sorted(self.outcome.sign * np.quantile(scores, [0.15, 1])))
        self.colours = "viridis" if self.outcome.sign > 0 else "viridis_r"

    def estimate_at(self, rows: Sequence[Sequence[int]]) -> np.ndarray:
        fixed = dict(zip(self.grid, self.anchor.node.indices, strict=True))
        moved = (fixed | dict(zip(self.names, row, strict=True)) for row in rows)
        nodes = [Node(self.anchor.node.grid, tuple(indices.values())) for indices in moved]
        return self.outcome.sign * estimate(self.outcome.lattice, self.outcome.trials, nodes)

    def places(self, rows: Sequence[Sequence[int]], values: Any) -> np.ndarray:
        """Give the x and y of nodes. With one variable, y is the score."""
        columns = np.array(rows, dtype=int).reshape(len(rows), len(self.axes)).T
        found = [_place(axis, column) for axis, column in zip(self.axes, columns, strict=True)]
        return np.array([*found, values][:2], dtype=float)

    def draw_estimate(self, ax: Axes) -> Any:
        lines = [_sample(axis, _MESH) for axis in self.axes]
        values = self.estimate_at(list(itertools.product(*lines)))
        places = [_place(axis, line) for axis, line in zip(self.axes, lines, strict=True)]
        for name, axis, side in zip(self.names, self.axes, "xy", strict=False):
            _dress(ax, side, name, axis)
        if len(self.axes) == 1:
            n_joined = int((lines[0] < self.axes[0].n_ordered).sum())
            ax.plot(places[0][:n_joined], values[:n_joined], color=INK, zorder=0)
            ax.plot(places[0][n_joined:], values[n_joined:], "_", ms=30, color=INK, zorder=0)
            ax.set_ylabel(plain(self.outcome.metric))
            return None
        edges = [_edges(axis, place) for axis, place in zip(self.axes, places, strict=True)]
        table = values.reshape(len(lines[0]), -1).T
        return ax.pcolormesh(edges[0], edges[1], table, norm=self.norm, cmap=self.colours)

    def draw_trials(self, ax: Axes, trials: Sequence[Trial]) -> list[Any]:
        values = self.outcome.sign * np.array([self.scores[t.number] for t in trials])
        x, y = self.places([self._row(trial) for trial in trials], values)
        sizes = np.array([_size(self._level(trial)) for trial in trials])
        drawn: list[Any] = []
        for status, marker in (("raced_out", "s"), ("complete", "o")):
            chosen = np.array([trial.status == status for trial in trials], dtype=bool)
            style: dict[str, Any] = {"c": values[chosen], "norm": self.norm, "cmap": self.colours}
            style |= {
                "marker": marker,
                "edgecolors": "black",
                "linewidths": 0.6,
                "path_effects": _HALO,
            }
            drawn.append(ax.scatter(x[chosen], y[chosen], sizes[chosen], clip_on=False, **style))
        failed = np.array([trial.status == "failed" for trial in trials], dtype=bool)
        if len(self.axes) == 1:
            drawn += mark_failures(ax, x[failed], self.outcome.sign)
        else:
            drawn += ax.plot(x[failed], y[failed], "x", color=FAILED, mew=2, clip_on=False)
        won = [trial is self.winner for trial in trials]
        drawn += ax.plot(x[won], y[won], "*", ms=15, color=WINNER, mec="black", clip_on=False)
        for artist in drawn:
            artist.set_in_layout(False)  # unclipped and empty, it would claim the whole figure
        return drawn

    def key(self) -> list[Line2D]:
        def entry(name: str, marker: str, size: float, colour: str = FAINT) -> Line2D:
            return Line2D([], [], ls="", marker=marker, ms=size, color=colour, label=name)

        entries = [
            entry(f"level {level}" + "+" * (level == _FINEST_LEVEL), "o", _size(level) ** 0.5)
            for level in sorted({self._level(trial) for trial in self.trials})
        ]
        statuses = {trial.status for trial in self.trials}
        entries += [entry("raced out", "s", 6)] * ("raced_out" in statuses)
        entries += [entry("failed", "x", 6, FAILED)] * ("failed" in statuses)
        return entries + [entry("winner", "*", 11, WINNER)] * any(
            t is self.winner for t in self.trials
        )

    def _has_place(self, trial: Trial) -> bool:
        """An initial trial may keep a value that lies outside its axis."""
        grid = self.outcome.lattice.grids[trial.node.grid]
        return all(
            name in trial.params
            and (trial.params[name] in grid[name] or grid[name].spans(trial.params[name]))
            for name in self.names
        )

    def _row(self, trial: Trial) -> list[int]:
        indices = dict(zip(self.grid, trial.node.indices, strict=True))
        return [indices[name] for name in self.names]

    def _level(self, trial: Trial) -> int:
        return min(max(map(Axis.level, self.axes, self._row(trial))), _FINEST_LEVEL)

    def _choose(self, variables: Sequence[str] | None) -> list[str]:
        known = {name for grid in self.outcome.lattice.grids for name in grid}
        if variables is None:
            # The winner's grid of a union may be a single node.
            sizes, leaders = self.outcome.lattice.sizes, self.outcome.leaders()
            best = next((t for _, t in leaders if sizes[t.node.grid] > 1), self.outcome.winner)
            ranked = [
                name for name in effects(self.outcome, [best.node.grid]) if name in best.params
            ]
            variables = sorted(ranked[:2])
        if unknown := [name for name in variables if name not in known]:
            raise UnknownKeyError(unknown[0], "this search", known)
        if len(set(variables)) != len(variables) or len(variables) not in (1, 2):
            raise ValueError(f"A landscape needs one or two variables that vary, got {variables}.")
        return list(variables)


def _size(level: int) -> float:
    return float(130 * 0.6**level)


def _sample(axis: Axis, most: int) -> np.ndarray:
    """Pick evenly spread ordered nodes, and every unordered one."""
    ordered = np.arange(axis.n_ordered)
    if axis.n_ordered > most:
        ordered = np.unique(axis.at(np.linspace(0, 1, most)))
    return np.concatenate([ordered, np.arange(axis.n_ordered, len(axis))])


def _place(axis: Axis, indices: np.ndarray) -> np.ndarray:
    """A range is drawn to scale; a list gets one slot for each entry."""
    if axis.is_range and axis.choices:
        slots = np.r_[
            _RANGE_SLOTS * axis.positions, _RANGE_SLOTS + 1 + np.arange(len(axis.choices))
        ]
        return np.array(slots[indices])
    return np.array([axis.values[i] for i in indices] if axis.is_range else indices, dtype=float)


def _is_log(axis: Axis) -> bool:
    if axis.choices:
        return False
    family = getattr(getattr(axis.source, "dist", None), "name", None)
    return getattr(axis.source, "log", None) is True or family in ("loguniform", "reciprocal")


def _edges(axis: Axis, places: np.ndarray) -> np.ndarray:
    scaled = np.log(places) if _is_log(axis) else places
    halves = np.diff(scaled) / 2 if len(scaled) > 1 else np.array([0.5])
    edges = np.r_[scaled[0] - halves[0], (scaled[1:] + scaled[:-1]) / 2, scaled[-1] + halves[-1]]
    return np.exp(edges) if _is_log(axis) else edges


def _dress(ax: Axes, side: str, name: str, axis: Axis) -> None:
    ax.set(**{f"{side}label": plain(name), f"{side}scale": "log" if _is_log(axis) else "linear"})
    if axis.choices or not axis.is_range:
        ticks = _sample(axis, 5 if axis.is_range else _MOST_TICKS)
        labels = [label(axis.values[i]) for i in ticks]
        getattr(ax, f"set_{side}ticks")(_place(axis, ticks), labels)
