"""Settings that did well on other data sets, with which a search opens.

`benchmarks/openings.py` learns them. For each family, `openings.json` holds some settings in the
family's units, and the order in which to try them for each task and size of data.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, TypedDict

from sklearn.base import BaseEstimator, is_regressor

from skhpo.domains import Int
from skhpo.families.base import Family, Settings
from skhpo.families.data import TrainingData
from skhpo.families.lookup import family_of
from skhpo.strategies.axis import is_number
from skhpo.strategies.lattice import Grid, Lattice
from skhpo.trial import Node

SMALL_DATA = 1200
MOST_OPENINGS = 5

_MANY_ROWS = 10_000
# These are not learned. The learning sets are small, and far more rows call for larger trees.
_FOR_MANY_ROWS: dict[str, list[Settings]] = {
    "LightGBM": [
        {"learning_rate": 0.3, "num_leaves": 255, "min_child_samples": 50, "reg_lambda": 1.0},
        {"learning_rate": 0.15, "num_leaves": 700, "colsample_bytree": 0.8, "reg_lambda": 1.0},
    ],
    "HistGradientBoosting": [
        {
            "learning_rate": 0.3,
            "max_leaf_nodes": 255,
            "min_samples_leaf": 50,
            "l2_regularization": 1.0,
        },
        {
            "learning_rate": 0.15,
            "max_leaf_nodes": 700,
            "max_features": 0.8,
            "l2_regularization": 1.0,
        },
    ],
    "XGBoost": [
        {"learning_rate": 0.3, "max_depth": 9, "min_child_weight": 5.0},
        {"learning_rate": 0.15, "max_depth": 12},
    ],
    "CatBoost": [{"learning_rate": 0.3, "depth": 8, "l2_leaf_reg": 3.0}],
}


class Portfolio(TypedDict):
    requires: Settings
    """The choices, such as the kernel, under which the settings were learned."""
    names: list[str]
    settings: list[list[Any]]
    """Each holds a value for every name."""
    orders: Mapping[str, list[int]]


def opening_nodes(
    estimator: BaseEstimator, lattice: Lattice, X: Any, y: Any, is_default_space: bool
) -> list[Node]:
    """Give the nodes to try first. The families of a union of grids take turns."""
    by_grid = []
    for number, grid in enumerate(lattice.grids):
        fixed = {key: axis.values[0] for key, axis in grid.items() if len(axis) == 1}
        family = family_of(estimator, fixed)
        portfolio = _portfolios().get(type(family).__name__)
        if portfolio and _applies(portfolio, family, grid, fixed, is_default_space):
            # A user's steps are fitted on the side only for a default space, which needs that.
            is_measured = is_default_space or not family.prefix
            data = TrainingData(estimator, X, y if is_measured else None)
            chosen = _in_order(portfolio, family, grid, data.n_rows)
            if family.overfits and not is_default_space:
                # A booster's own settings are a good start, even if the space only comes near them.
                chosen.insert(0, {})
            by_grid.append([Node(number, nearest(s, family, grid, data)) for s in chosen])
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*by_grid))
    return list(dict.fromkeys(filter(None, in_turns)))


def context(model: BaseEstimator, n_rows: int) -> str:
    task = "regression" if is_regressor(model) else "classification"
    return f"{'small' if n_rows < SMALL_DATA else 'large'} {task}"


def nearest(opening: Settings, family: Family, grid: Grid, data: TrainingData) -> tuple[int, ...]:
    """Give the indices nearest to `opening`, or to the model's own value where it has none."""
    units, own, indices = family.units(data), family.own_settings(grid), []
    usual = family.default_space(data)
    for key, axis in grid.items():
        name = family.name(key) or ""
        wanted = [own[key]] if key in own else []
        if name in opening:
            value = opening[name]
            if is_number(value) and name in units:
                value *= units[name]
            # Counts were learned within the default ranges, which follow the number of rows.
            if isinstance(span := usual.get(family.key(name)), Int) and is_number(value):
                value = min(value, span.high)
            wanted.insert(0, tuple(value) if isinstance(value, list) else value)
        found = (index for index in map(axis.nearest, wanted) if index is not None)
        indices.append(next(found, int(axis.at(0.5))))
    return tuple(indices)


def _in_order(portfolio: Portfolio, family: Family, grid: Grid, n_rows: int) -> list[Settings]:
    searched = {family.name(key) for key in grid}
    fixed = {name: value for name, value in family.own.items() if name not in searched}
    rows = (portfolio["settings"][i] for i in portfolio["orders"][context(family.model, n_rows)])
    learned: list[Settings] = [dict(zip(portfolio["names"], row, strict=True)) for row in rows]
    # Settings that were learned with a switch such as extra_trees are poor without it.
    learned = [
        opening
        for opening in learned
        if all(fixed.get(n, v) == v for n, v in opening.items() if isinstance(v, bool))
    ]
    roomy = _FOR_MANY_ROWS.get(type(family).__name__, [])
    if roomy and n_rows >= _MANY_ROWS:
        learned = roomy
    return learned[:MOST_OPENINGS]


def _applies(
    portfolio: Portfolio, family: Family, grid: Grid, fixed: Settings, is_default_space: bool
) -> bool:
    settings = family.settings(fixed)
    searched = {family.name(key) for key in grid if key not in fixed}
    for name, value in portfolio["requires"].items():
        if name in searched or settings.get(name) != value:
            return False
    if family.prefix.removesuffix("__") in grid.keys() - fixed.keys():
        return False  # the model itself varies within this grid
    # The values of an opening suit each other, so a few of them alone say little.
    names = set(portfolio["names"])
    return is_default_space or len(searched & names) >= max(2, len(names) / 2)


@functools.cache
def _portfolios() -> dict[str, Portfolio]:
    return json.loads(files("skhpo.families").joinpath("openings.json").read_text("utf-8"))
