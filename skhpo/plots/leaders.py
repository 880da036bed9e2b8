"""How the best score was reached, how sure its lead is, and what it costs."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from skhpo._sklearn.keys import UnknownKeyError
from skhpo.engine.notes import Gap
from skhpo.engine.outcome import Outcome
from skhpo.plots.canvas import FAILED, FAINT, INK, WINNER, axes, mark_failures, means, plain, read
from skhpo.strategies.axis import is_number

_RACED: dict[str, Any] = {"ms": 4, "mfc": "none", "color": FAINT, "label": "raced out (estimate)"}
_LABEL: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "small"}
_LABEL_ROOM = 0.05  # of the axes
_LOG_SPAN = 30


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
    outcome, ax = read(search)[0], axes(ax)
    trials, scores = outcome.trials, means(outcome)
    own = [[result for result in trial.folds.values() if not result.shared] for trial in trials]
    work = np.cumsum(
        [sum(1 if against == "fits" else r.fit_time + r.score_time for r in fits) for fits in own]
    )
    status = np.array([trial.status for trial in trials])
    complete, raced, failed = (status == name for name in ("complete", "raced_out", "failed"))
    best = np.fmax.accumulate(np.where(complete & (outcome.misses_bounds() == 0), scores, np.nan))
    ax.step(work, outcome.sign * best, where="post", color=INK, label="best so far")
    ax.plot(work[complete], outcome.sign * scores[complete], ".", color=INK, label="complete")
    if (short := (outcome.misses_bounds() > 0) & ~failed).any():
        ax.plot(
            work[short], outcome.sign * scores[short], "_", color=FAILED, label="misses at_least"
        )
    if raced.any():
        ax.plot(work[raced], outcome.sign * scores[raced], "o", **_RACED)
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
    shown = outcome.leaders()[: max(top, 1)]
    sign, n_folds, scores = outcome.sign, outcome.n_folds, outcome.scores()
    gaps: list[Gap] = []
    for fold in range(n_folds):
        values = [sign * scores.splits[place, fold] for place, _ in shown]
        name = None if fold else "one fold"
        ax.plot(values, range(len(shown)), ".-", color=FAINT, lw=0.5, alpha=0.6, label=name)
    for row, (place, trial) in enumerate(shown):
        mean, margin = sign * scores.mean[place], None
        if row and trial.status == "complete" and n_folds > 1:
            gaps.append(Gap.between(winner, trial, outcome.test_ratio))
            margin = gaps[-1].margin
        fill = "white" if trial.status == "raced_out" else None
        name = "mean, 95% interval of the gap" if row == 1 else None
        colour = INK if row else WINNER
        ax.errorbar(mean, row, xerr=margin, fmt="D", color=colour, mfc=fill, capsize=3, label=name)
    ax.axvline(sign * winner.score, color=WINNER, lw=1)
    names = [f"trial {n}" + " (raced out)" * (t.status == "raced_out") for n, t in shown]
    ax.set_yticks(range(len(shown)), names)
    ax.set(ylim=(len(shown) + 0.4, -0.5), xlabel=plain(outcome.metric))
    if not gaps:
        ax.set_title("Too few complete scores to tell a lead from noise")
    elif n_tied := sum(gap.is_noise for gap in gaps):
        verb = "is" if n_tied == 1 else "are"
        ax.set_title(f"{n_tied} of {len(gaps)} rivals {verb} within noise of the winner")
    elif any(gap.mean < 0 for gap in gaps):
        ax.set_title("The refit rule passed over a clearly higher score")
    else:
        ax.set_title("The winner's lead is more than noise")
    ax.legend(frameon=False, ncols=2, loc="lower center", fontsize="small", columnspacing=1)
    return ax


def trade_off(search: Any, x: str = "score_time", ax: Axes | None = None) -> Axes:
    """Draw each trial's score against a cost or another metric, and join the Pareto front.

    The front holds the complete trials that no other beats in both, labelled with their number
    in the ``trial`` column of the summary. A dashed front includes raced-out trials' estimates.

    Parameters
    ----------
    search : finished search
    x : str, default="score_time"
        "score_time" or "fit_time" (seconds per fold), another metric, or a numeric variable, of
        which less counts as better.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> from skhpo import ProgressiveGridSearch, plots
    >>> search = ProgressiveGridSearch(lambda n: abs(n - 3), {"n": range(1, 6)}).optimize()
    >>> plots.trade_off(search, x="n").lines[0].get_xdata().tolist()
    [1.0, 2.0, 3.0]
    """
    outcome, winner = read(search)
    (name, xs, sign, bound), ax = _quantity(outcome, x), axes(ax)
    ys, status = outcome.sign * means(outcome), np.array([t.status for t in outcome.trials])
    known = np.isfinite(xs) & np.isfinite(ys)
    complete, raced = known & (status == "complete"), known & (status == "raced_out")
    front, with_raced = (_front(sign * xs, outcome.sign * ys, own) for own in (complete, known))
    ax.step(xs[front], ys[front], "o-", where="post", color=INK, label="Pareto front")
    ax.plot(xs[complete], ys[complete], ".", color=INK, alpha=0.5, label="complete")
    if raced.any():
        ax.plot(xs[raced], ys[raced], "o", zorder=1, **_RACED)
    if with_raced != front:
        dashed: dict[str, Any] = {"where": "post", "color": FAINT, "lw": 1, "zorder": 1}
        ax.step(xs[with_raced], ys[with_raced], "--", label="front with estimates", **dashed)
    won = [trial is winner for trial in outcome.trials]
    ax.plot(xs[won], ys[won], "*", ms=15, color=WINNER, mec="black", label="winner")
    if bound is not None:
        ax.axvline(bound, color=FAILED, ls="--", lw=1, label="at_least")
    if (
        x not in outcome.metrics
        and known.any()
        and xs[known].max() > _LOG_SPAN * xs[known].min() > 0
    ):
        ax.set_xscale("log")
    ax.margins(0.1)
    ax.autoscale_view()
    to_share, taken = ax.transData + ax.transAxes.inverted(), list[np.ndarray]()
    for place in dict.fromkeys(front[::-1] + with_raced):
        spot = to_share.transform((xs[place], ys[place]))
        if all(np.abs(spot - other).max() > _LABEL_ROOM for other in taken):
            taken.append(spot)
            offset, point = (9 * sign, 9 * outcome.sign), (xs[place], ys[place])
            ax.annotate(str(place), point, offset, textcoords="offset points", **_LABEL)
    ax.set(xlabel=plain(name), ylabel=plain(outcome.metric))
    ax.legend(fontsize="small")
    return ax


def _front(one: np.ndarray, other: np.ndarray, allowed: np.ndarray) -> list[int]:
    """Give the places that no other exceeds in one value without falling short in the other."""
    front: list[int] = []
    for place in np.lexsort([-other, -one]).tolist():
        if allowed[place] and (not front or other[place] > other[front[-1]]):
            front.append(place)
    return front


def _quantity(outcome: Outcome, name: str) -> tuple[str, np.ndarray, int, float | None]:
    """Give a label, each trial's value, 1 if more of it is better or else -1, and its bound."""
    if name in ("fit_time", "score_time"):
        times = [trial.seconds_per_fold(name) for trial in outcome.trials]
        if not any(times):
            raise ValueError(f"This search has no {name}. Pass x='fit_time', or a variable.")
        return f"{name} (seconds per fold)", np.array(times), -1, None
    for key, metric in outcome.metrics.items():
        if name in (key, metric.name):
            bound = metric.sign * outcome.at_least[key] if key in outcome.at_least else None
            return metric.name, metric.sign * outcome.scores(key).mean, metric.sign, bound
    variables = {name for grid in outcome.lattice.grids for name in grid}
    if name not in variables:
        known = {"fit_time", "score_time", *outcome.metrics, *variables}
        raise UnknownKeyError(name, "this search", known)
    values = [trial.params.get(name) for trial in outcome.trials]
    if not any(map(is_number, values)):
        raise ValueError(f"x must be a number for each trial, but {name!r} has none.")
    return name, np.array([v if is_number(v) else np.nan for v in values], dtype=float), -1, None
