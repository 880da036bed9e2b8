"""Choose the strategy of a progressive search, and check that it can end."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from skhpo.search.tally import Budget
from skhpo.strategies.base import Strategy
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.rows import Rows
from skhpo.strategies.uniform import Uniform

SMALL_GRID = 32
MAX_FULL_GRID = 10_000_000
_MOST_NODES_TO_COUNT = 10_000


class Course(NamedTuple):
    """How a search will go."""

    strategy: Strategy
    budget: Budget
    visits_all: bool = False


def plan_course(lattice: Lattice, strategy: str, budget: Budget, seed: int, racing: bool) -> Course:
    """`racing` says whether the user insists on it, which makes the order matter."""
    check_finite(lattice, budget)
    if budget.converges and _is_small(lattice):
        budget = replace(budget, stop=None)
    visits_all = budget.covers(lattice.size)
    if strategy == "uniform":
        order: Strategy = Uniform(lattice, seed)
    else:
        order = Rows(lattice) if visits_all and not racing else Guided(lattice, seed)
    return Course(order, budget, visits_all)


def draw_seed(random_state: Any) -> int:
    """Give one seed for the whole search; without a `random_state`, always the same."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, int | np.integer):
        return int(random_state or 0)
    return int(check_random_state(random_state).randint(2**31 - 1))


def _is_small(lattice: Lattice) -> bool:
    if lattice.size <= SMALL_GRID or lattice.size > _MOST_NODES_TO_COUNT:
        return lattice.size <= SMALL_GRID
    allowed = iter(Rows(lattice).ask, None)
    return not lattice.continuous and not any(itertools.islice(allowed, SMALL_GRID, None))


def check_finite(lattice: Lattice, budget: Budget) -> None:
    """Raise if nothing would end the search."""
    if budget.n_trials is not None or not budget.covers(lattice.size):
        return
    remedy = "Set n_trials, timeout or a stop rule, or leave stop='auto'"
    if lattice.continuous:
        raise ValueError(
            f"With stop=None the search would never end, as {lattice.continuous[0]!r} is a "
            f"continuous range. {remedy}, or give the range a step or a resolution."
        )
    if lattice.size > MAX_FULL_GRID:
        raise ValueError(
            f"With stop=None the search would visit all {lattice.size:,} nodes; the limit is "
            f"{MAX_FULL_GRID:,}. {remedy}."
        )
