"""Run a search: choose its strategy, attach its history, and drive the loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from skhpo.engine.job import Evaluator
from skhpo.engine.loop import Loop
from skhpo.engine.options import Budget, SearchOptions
from skhpo.engine.outcome import Outcome
from skhpo.engine.pool import on_driver, open_pool
from skhpo.engine.progress import progress
from skhpo.engine.resume import attach_history
from skhpo.engine.schedule import Schedule
from skhpo.engine.state import Observer, SearchState
from skhpo.stop import targets
from skhpo.strategies.base import Strategy
from skhpo.strategies.first import First
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.rows import Rows
from skhpo.strategies.sampler import Sampled
from skhpo.strategies.uniform import Uniform
from skhpo.trial import Metric, Trial
from skhpo.warm_start.prior import with_openings

SMALL_GRID = 32
MAX_FULL_GRID = 10_000_000
_MOST_NODES_TO_COUNT = 10_000


def run(
    evaluator: Evaluator,
    lattice: Lattice,
    options: SearchOptions,
    keep: Callable[[Outcome], None] = lambda outcome: None,
    observers: Sequence[Observer] = (),
    choose: Callable[[Outcome], Trial] | None = None,
) -> Outcome:
    """Search. `keep` gets the finished trials however it ends, Ctrl-C included.

    If `choose` picks a raced-out trial at the end, that runs its other folds and it is asked again.
    """
    state = start(evaluator, lattice, options)
    state.observers += [*observers, *progress(state, options.verbose)]
    try:
        for observer in state.observers:
            observer.on_start(state)
        with open_pool(evaluator, options.n_jobs) as pool:
            keep_together = evaluator.costly_start and not pool.shares_memory
            schedule = Schedule.plan(pool.workers, options.pre_dispatch, keep_together)
            loop = Loop(state, evaluator, pool, schedule)
            loop.run()
            while choose and any(trial.status == "raced_out" for trial in state.trials):
                if (chosen := choose(Outcome.of(state))).status != "raced_out":
                    break
                loop.finish(chosen)
    except KeyboardInterrupt:
        state.stop_reason = "interrupted"
        raise
    finally:
        state.close()
        outcome = Outcome.of(state)
        keep(outcome)
    if not outcome.trials:
        raise ValueError("No fits were performed: constraint rules out every node. Relax it.")
    return outcome


def start(evaluator: Evaluator, lattice: Lattice, options: SearchOptions) -> SearchState:
    """Give a search that is ready to be asked for candidates."""
    budget = options.budget
    _check_finite(lattice, budget)
    _check_targets(budget, evaluator.metric)
    if options.is_drop_in and budget.converges and _is_small(lattice):
        budget = replace(budget, stop=None)
    n_extra = First(options.first, Rows(lattice)).n_extra
    visits_all = options.is_drop_in and budget.covers(lattice.size + n_extra)
    racing = options.racing
    is_unguided = evaluator.has_several_metrics and options.guide is None
    if racing == "auto" and (visits_all or is_unguided):
        racing = False
    evaluator.is_drop_in = visits_all
    strategy = _strategy(lattice, options, in_row_order=visits_all and not racing)
    given = options.first
    if isinstance(strategy, Guided) and not visits_all:
        given = given or ([options.own] if options.own else [])
        strategy = with_openings(options.openings, strategy, options.seed)
    opening = First(given, strategy)
    # A history holds only whole fits, so a trial that was cut could not be resumed from it.
    may_cut = evaluator.reports_progress and evaluator.n_folds == 1 and options.history is None
    state = SearchState(
        opening if given else strategy,
        budget,
        n_folds=evaluator.n_folds,
        racing=racing,
        metric=evaluator.metric,
        visits_all=visits_all,
        paces=bool(racing) and may_cut,
        options=options,
        first=opening.candidates,
        n_extra=opening.n_extra,
    )
    for trial in options.earlier:
        state.replay(trial)
    attach_history(state, evaluator, options)
    return state


def _strategy(lattice: Lattice, options: SearchOptions, in_row_order: bool) -> Strategy:
    if options.sampler is not None:
        if options.budget.converges:
            raise ValueError("An Optuna sampler never converges. Set n_trials, timeout or a rule.")
        return Sampled(lattice, options.sampler, options.seed)
    if options.strategy == "uniform":
        return Uniform(lattice, options.seed)
    return Rows(lattice) if in_row_order else Guided(lattice, options.seed)


def _check_targets(budget: Budget, metric: Metric) -> None:
    for target in targets(budget.stop):
        if metric.never_positive and target > 0:
            raise ValueError(
                f"TargetReached({target}) can never be met: {metric.name} is an error, and scores "
                f"are its negative so that greater is better. Use TargetReached({-target})."
            )


@on_driver()
def _is_small(lattice: Lattice) -> bool:
    if lattice.size <= SMALL_GRID or lattice.size > _MOST_NODES_TO_COUNT:
        return lattice.size <= SMALL_GRID
    allowed = iter(Rows(lattice).ask, None)
    return not lattice.continuous and not any(itertools.islice(allowed, SMALL_GRID, None))


def _check_finite(lattice: Lattice, budget: Budget) -> None:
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
