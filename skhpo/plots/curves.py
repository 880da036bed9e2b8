"""What happened inside the fits."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from skhpo._sklearn.keys import UnknownKeyError
from skhpo.plots.canvas import FAINT, WINNER, axes, plain, read
from skhpo.trial import Trial

_COLOURS = ("#1f5fa8", "#2b9348", "#8e44ad", "#17a2b8", "#8c564b", "#e377c2", "#9a9a1e")
_MOST_IN_BACKGROUND = 100


def learning_curves(
    search: Any, top: int = 5, metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a logged value by epoch for each fit of the leading trials.

    The fits of raced-out trials are dashed, and grey unless they are among the leaders. A cross
    ends each fit that was cut short.

    Parameters
    ----------
    search : finished search of a Keras model
    top : int, default=5
        The number of trials that get a colour and a name.
    metric : str, optional
        A column of ``curves_``. By default the search's metric on the held-out rows, or else
        the loss.
    ax : matplotlib Axes, optional
    """
    outcome, winner = read(search)
    if not (names := outcome.curve_names()):
        raise ValueError(
            "This search has no learning curves: only Keras fits log values by epoch. For the "
            "score by trial, use plots.best_score."
        )
    if metric is not None and metric not in names:
        raise UnknownKeyError(metric, "the curves of this search", names)
    name, ax, leaders = metric or names[0], axes(ax), outcome.leaders()
    shown, handles = leaders[: max(top, 1)], []
    for row, (place, trial) in enumerate(shown):
        colour = WINNER if trial is winner else _COLOURS[(row - 1) % len(_COLOURS)]
        is_raced = trial.status == "raced_out"
        label = f"trial {place}" + " (winner)" * (trial is winner) + " (raced out)" * is_raced
        width, order = (2, 4) if trial is winner else (1, 3)
        handles += _draw(ax, trial, name, color=colour, label=label, lw=width, zorder=order)[:1]
    # The leaders set the scale, which a fit that diverged would flatten.
    ax.set_ylim(ax.get_ylim())
    raced = [trial for _, trial in leaders[len(shown) :] if trial.status == "raced_out"]
    style: dict[str, Any] = {"color": FAINT, "label": "raced out", "lw": 0.7, "zorder": 2}
    others = [_draw(ax, trial, name, **style) for trial in raced[:_MOST_IN_BACKGROUND]]
    handles += [line for lines in others for line in lines][:1]
    if any(line.get_marker() == "x" for line in ax.lines):
        handles.append(Line2D([], [], ls="", marker="x", color=FAINT, label="cut short"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="epoch", ylabel=plain(name))
    ax.legend(handles=handles, fontsize="small")
    return ax


def _draw(ax: Axes, trial: Trial, name: str, **style: Any) -> list[Line2D]:
    lines = []
    for result in trial.folds.values():
        values = np.array(result.curves.get(name, ()), dtype=float)
        if (logged := np.flatnonzero(~np.isnan(values))).size:
            end = "x" if result.cut else "." if logged.size == 1 else "None"
            dashes = "--" if trial.status == "raced_out" else "-"
            lines += ax.plot(
                logged + 1, values[logged], ls=dashes, marker=end, markevery=[-1], **style
            )
    return lines
