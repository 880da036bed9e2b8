"""Pictures of any finished search. Each takes the search and an optional ``ax``."""

from skhpo.plots.curves import learning_curves
from skhpo.plots.landscapes import animate, landscape
from skhpo.plots.leaders import best_score, fold_scores, trade_off
from skhpo.plots.variables import importance

__all__ = [
    "animate",
    "best_score",
    "fold_scores",
    "importance",
    "landscape",
    "learning_curves",
    "trade_off",
]
