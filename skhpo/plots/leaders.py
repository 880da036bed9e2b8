"""How the best score was reached, and how sure its lead is."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from skhpo.plots.canvas import FAINT, INK, WINNER, axes, mark_failures, plain, read


def best_score(
    search: Any, against: Literal["fits", "time"] = "fits", ax: Axes | None = None
) -> Axes:
    """Draw each trial, and the best score so far, against the work done.

    Parameters
    ----------
    search : finished search
    against : {"fits", "time"}, default="fits"
        "time" is the seconds of fitting and scoring, summed over all workers.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from skhpo import ProgressiveGridSearch, plots
    >>> search = ProgressiveGridSearch(lambda x: x * x, {"x": range(-4, 5)}).optimize()
    >>> plots.best_score(search).get_xlabel()
    'fits'
    """
    if against not in ("fits", "time"):
        raise ValueError(f"against must be 'fits' or 'time', got {against!r}.")
    (outcome, winner), ax = read(search), axes(ax)
    trials = outcome.trials
    work = np.cumsum([len(t.folds) if against == "fits" else t.seconds for t in trials])
    scores = np.array([trial.score_beside(winner) for trial in trials])
    status = np.array([trial.status for trial in trials])
    complete, raced, failed = (status == name for name in ("complete", "raced_out", "failed"))
    best = np.fmax.accumulate(np.where(complete, scores, np.nan))
    ax.step(work, outcome.sign * best, where="post", color=INK, label="best so far")
    ax.plot(work[complete], outcome.sign * scores[complete], ".", color=INK, label="complete")
    if raced.any():
        hollow = {"ms": 4, "mfc": "none", "color": FAINT, "label": "raced out (estimate)"}
        ax.plot(work[raced], outcome.sign * scores[raced], "o", **hollow)  # type: ignore[arg-type]
    if failed.any():
        mark_failures(ax, work[failed], outcome.sign)
    # A few dreadful trials would flatten the part that matters.
    finite = scores[np.isfinite(scores)]
    if finite.size and (span := finite.max() - np.quantile(finite, 0.25)) > 0:
        floor = max(finite.min(), finite.max() - 3 * span)
        ends = np.array([floor - 0.1 * span, finite.max() + 0.1 * span])
        ax.set_ylim(*sorted(outcome.sign * ends))
    ax.set(
        xlabel="fits" if against == "fits" else "seconds of fitting", ylabel=plain(outcome.metric)
    )
    ax.legend(fontsize="small")
    return ax


def fold_scores(search: Any, top: int = 8, ax: Axes | None = None) -> Axes:
    """Draw the leaders' scores on each fold, and say whether the winner's lead is more than noise.

    A bar is the 95% interval of a trial's gap to the winner, from the folds' paired differences
    with Nadeau and Bengio's correction for overlapping training sets. Where it reaches the
    winner's line, the folds cannot tell the two apart.

    Parameters
    ----------
    search : finished search
    top : int, default=8
        The number of trials to show.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.svm import SVC
    >>> from skhpo import ProgressiveGridSearchCV, plots
    >>> search = ProgressiveGridSearchCV(SVC(), {"C": [0.01, 1e4]}).fit(*load_wine(return_X_y=True))
    >>> plots.fold_scores(search).get_title()
    "The winner's lead is more than noise"
    """
    (outcome, winner), ax = read(search), axes(ax)
    shown = [entry for entry in outcome.ranked() if entry[1].status != "failed"][: max(top, 1)]
    sign, n_folds, n_tied = outcome.sign, outcome.n_folds, 0
    for fold in range(n_folds):
        values = [sign * trial.scores.get(fold, np.nan) for _, trial in shown]
        name = None if fold else "one fold"
        ax.plot(values, range(len(shown)), ".-", color=FAINT, lw=0.5, alpha=0.6, label=name)
    for row, (_, trial) in enumerate(shown):
        mean, margin = sign * trial.score_beside(winner), None
        if row and trial.status == "complete" and n_folds > 1:
            gaps = np.array([winner.scores[fold] - s for fold, s in trial.scores.items()])
            error = gaps.std(ddof=1) * np.sqrt(1 / n_folds + 1 / (n_folds - 1))
            margin = stats.t.ppf(0.975, n_folds - 1) * error
            n_tied += gaps.mean() <= margin
        fill = "white" if trial.status == "raced_out" else None
        name = "mean, and 95% interval of the gap" if row == 1 else None
        colour = INK if row else WINNER
        ax.errorbar(mean, row, xerr=margin, fmt="D", color=colour, mfc=fill, capsize=3, label=name)
    ax.axvline(sign * winner.score, color=WINNER, lw=1)
    names = [f"trial {n}" + " (raced out)" * (t.status == "raced_out") for n, t in shown]
    ax.set_yticks(range(len(shown)), names)
    ax.set(ylim=(len(shown) + 0.4, -0.5), xlabel=plain(outcome.metric))
    if n_folds == 1 or sum(trial.status == "complete" for _, trial in shown) < 2:
        ax.set_title("Too few complete scores to tell a lead from noise")
    elif n_tied:
        ax.set_title(f"{n_tied} of these {len(shown) - 1} rivals are within noise of the winner")
    else:
        ax.set_title("The winner's lead is more than noise")
    ax.legend(frameon=False, ncols=2, loc="lower center")
    return ax
