"""Put together the strategy that proposes a search's candidates."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from skhpo.engine.job import Evaluator
from skhpo.engine.options import SearchOptions
from skhpo.engine.pool import on_driver
from skhpo.strategies.base import Strategy
from skhpo.strategies.collapsed import Collapse, Collapsed
from skhpo.strategies.costs import Cost, nearest_affordable
from skhpo.strategies.first import First
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.rows import Rows
from skhpo.strategies.sampler import Sampled
from skhpo.strategies.uniform import Uniform
from skhpo.trial import Candidate
from skhpo.warm_start.prior import with_openings


@dataclass(frozen=True)
class Proposals:
    """A strategy, and what the loop has to know of it."""

    strategy: Strategy
    size: int
    """The most candidates that it can propose."""
    first: Sequence[Candidate] = ()
    """Those that run as given and on every fold."""
    collapsed: Collapsed | None = None
    """Its part that knows among which counts a trial picks."""
    seconds: Callable[[Candidate], float | None] = lambda candidate: None
    """Forecasts one fit from the measured times, under a timeout."""


@on_driver()
def plan_proposals(
    evaluator: Evaluator, lattice: Lattice, options: SearchOptions, visits_all: bool, racing: bool
) -> Proposals:
    is_guided = options.is_guided
    collapse = None if visits_all or options.sampler else _collapse(evaluator, lattice, options)
    searched = collapse.inner if collapse else lattice
    picks_count = bool(collapse and collapse.keys)
    given = options.first
    if is_guided and not (given or visits_all):
        given = _own_in_time(evaluator, lattice, options, picks_count)

    inner: Strategy
    if not is_guided:
        inner = _unguided(searched, options)
    elif visits_all and not racing:
        inner = Rows(lattice)
    else:
        cost = _cost(evaluator, searched, picks_count)
        openings = () if visits_all else options.openings
        inner = Guided(searched, options.seed, cost, _countdown(options.budget.timeout), openings)
    collapsed = Collapsed(collapse, inner, given) if collapse else None
    strategy = collapsed or inner
    if is_guided and not visits_all:
        strategy = with_openings(options.openings, strategy, options.seed)
    opening = First(given, strategy)

    def seconds(candidate: Candidate) -> float | None:
        # A fit that picks its count makes do with the time that is left.
        if not isinstance(inner, Guided) or (collapse and candidate.node.grid in collapse.keys):
            return None
        return inner.seconds(candidate)

    size = searched.size + (len(given) if picks_count else opening.n_extra)
    return Proposals(opening if given else strategy, size, opening.candidates, collapsed, seconds)


def _own_in_time(
    evaluator: Evaluator, lattice: Lattice, options: SearchOptions, picks_count: bool
) -> list[Candidate]:
    """Give the estimator's own settings, or the nearest that a short timeout has room for."""
    if (own := options.own) is None:
        return []
    limit = options.budget.first_fit_limit(evaluator.n_folds)
    can_be_cut = picks_count and evaluator.counted(own.params)
    if can_be_cut or (evaluator.cost(own.params) or 0) <= limit:
        return [own]
    if picks_count:
        return []  # any other first trial makes do with the time
    return [nearest_affordable(lattice, own, evaluator.cost, limit, options.seed)]


def _unguided(lattice: Lattice, options: SearchOptions) -> Strategy:
    if options.sampler is None:
        return Uniform(lattice, options.seed)
    if options.budget.converges:
        raise ValueError("An Optuna sampler never converges. Set n_trials, timeout or a rule.")
    return Sampled(lattice, options.sampler, options.seed)


def _collapse(evaluator: Evaluator, lattice: Lattice, options: SearchOptions) -> Collapse | None:
    """Find the variables that need no fit of their own, if there are any."""

    def count_key(params: Params) -> str | None:
        counted = evaluator.counted(params) if options.picks_count else None
        return counted.key if counted else None

    collapse = Collapse(lattice, count_key, evaluator.ignored)
    return None if collapse.inner is lattice else collapse


def _cost(
    evaluator: Evaluator, lattice: Lattice, picks_count: bool
) -> Callable[[Params], Cost] | None:
    """Give the model of a fit's cost, if the evaluator has one for each grid."""
    if any(evaluator.cost(params) is None for params in lattice.corners()):
        return None

    def cost(params: Params) -> Cost:
        surcharge = evaluator.surcharge(params) if picks_count else 1
        return Cost(evaluator.cost(params, picks_count) or 1.0, surcharge)

    return cost


def _countdown(timeout: float | None) -> Callable[[], float] | None:
    started = time.time()
    return None if timeout is None else lambda: started + timeout - time.time()
