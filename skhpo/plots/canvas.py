"""What all the pictures share."""

from __future__ import annotations

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from skhpo.engine.outcome import Outcome, outcome_of
from skhpo.trial import Trial

INK, FAINT, WINNER, FAILED = "#1f5fa8", "#8a8f98", "#f08c00", "#d6283b"
_LONGEST_LABEL = 24


def read(search: Any) -> tuple[Outcome, Trial]:
    """Give a search's outcome and its winner."""
    outcome = outcome_of(search)
    if not any(trial.status == "complete" for trial in outcome.trials):
        raise ValueError("There is nothing to draw: no trial of this search is complete.")
    return outcome, outcome.winner


def means(outcome: Outcome) -> np.ndarray:
    """Give each trial's score or its estimate, and NaN for a failed one."""
    scores = outcome.scores()
    return np.where(scores.failed, np.nan, scores.mean)


def axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def mark_failures(ax: Axes, x: np.ndarray, sign: int) -> list[Line2D]:
    """Put crosses along the edge where scores are worst."""
    edge = np.full(len(x), 0.02 if sign > 0 else 0.98)
    return ax.plot(x, edge, "x", color=FAILED, transform=ax.get_xaxis_transform(), label="failed")


def label(value: Any) -> str:
    """Write a value briefly, and so that matplotlib does not read it as a formula."""
    text = (
        repr(float(f"{value:.3g}"))
        if isinstance(value, float)
        else str(getattr(value, "__name__", value))
    )
    text = text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
    return plain(text)


def plain(text: str) -> str:
    return text.replace("$", r"\$")
