"""Pictures of any finished search. Each takes the search and an optional ``ax``."""

from skhpo.plots.landscapes import animate, landscape
from skhpo.plots.leaders import best_score, fold_scores
from skhpo.plots.variables import importance

__all__ = ["animate", "best_score", "fold_scores", "importance", "landscape"]
