"""Fit a rule from `skhpo.choose` to a search's scoring and space, before any training."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Any

from sklearn.metrics import get_scorer_names

from skhpo._sklearn.internals import BaseScorer, describe_scorer
from skhpo._sklearn.keys import UnknownKeyError
from skhpo.choose import Best, Rule, Simplest
from skhpo.families import family_of
from skhpo.strategies.lattice import Lattice


def scoring_for(refit: Any, scoring: Any) -> Any:
    """Add to `scoring` the scorers that a rule names."""
    # Only its results show which metrics a plain function gives.
    is_function = callable(scoring) and not _is_one_scorer(scoring)
    if not (isinstance(refit, Rule) and refit.metrics) or is_function:
        return scoring
    if isinstance(scoring, Mapping):
        given = dict(scoring)
    elif callable(scoring):
        given = {describe_scorer(scoring).name: scoring}
    else:
        given = {name: name for name in ([scoring] if isinstance(scoring, str) else scoring or ())}
    known = [*given, *get_scorer_names()]
    if unknown := [name for name in refit.metrics if name not in known]:
        nearest = difflib.get_close_matches(unknown[0], known, n=1)
        raise ValueError(
            f"The refit rule names {unknown[0]!r}, which is neither a key of scoring nor one of "
            "scikit-learn's scorers. "
            + (f"Did you mean {nearest[0]!r}?" if nearest else "Add it to a dict of scorers.")
        )
    return given | {name: name for name in refit.metrics if name not in given}


def check_rule(refit: Any, lattice: Lattice) -> None:
    """Raise if the rule could not compare the candidates of `lattice`."""
    if isinstance(refit, type) and issubclass(refit, Rule):
        raise TypeError(f"refit is the class {refit.__name__}. Pass an instance of it.")
    if isinstance(refit, Simplest) and isinstance(key := refit.by, str):
        axes = [grid[key] for grid in lattice.grids if key in grid]
        if not axes:
            raise UnknownKeyError(key, "Simplest", {name for g in lattice.grids for name in g})
        for choice in (choice for axis in axes for choice in axis.choices):
            refit.complexity({key: choice})


def may_pick_count(refit: Any, estimator: Any, lattice: Lattice) -> bool:
    """Say whether the rule is content with each trial's best number of trees or epochs alone."""
    if isinstance(refit, Best):
        return not refit.at_least
    if not (isinstance(refit, Simplest) and isinstance(key := refit.by, str)):
        return not callable(refit)
    corners = ({name: axis.values[0] for name, axis in grid.items()} for grid in lattice.grids)
    families = (family_of(estimator, params) for params in corners)
    is_count = any(own.count_name and own.name(key) == own.count_name for own in families)
    return not (is_count or key.endswith("epochs"))


def _is_one_scorer(scorer: Any) -> bool:
    return isinstance(scorer, BaseScorer) or hasattr(scorer, "metric")
