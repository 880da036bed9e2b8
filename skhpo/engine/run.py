"""Run a search: choose its strategy, attach its history, and drive the loop."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

from skhpo.engine.job import Evaluator
from skhpo.engine.loop import Loop
from skhpo.engine.options import Budget, SearchOptions
from skhpo.engine.outcome import Outcome
from skhpo.engine.pool import on_driver, open_pool
from skhpo.engine.progress import progress
from skhpo.engine.proposals import plan_proposals
from skhpo.engine.resume import attach_history
from skhpo.engine.schedule import Schedule
from skhpo.engine.state import Observer, SearchState
from skhpo.stop import targets
from skhpo.strategies.first import First
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.pacing import set_pace, set_screen
from skhpo.strategies.rows import Rows
from skhpo.trial import Metric, Trial

SMALL_GRID = 32
MAX_FULL_GRID = 10_000_000
_MOST_NODES_TO_COUNT = 10_000
_FEWEST_TRIALS = 4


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
            for observer in state.observers:
                observer.on_end()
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
    _warn_if_out_of_time(state)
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
    proposals = plan_proposals(evaluator, lattice, options, visits_all, bool(racing))
    paces = set_pace if evaluator.reports_progress else None
    if evaluator.n_sample_rows and not visits_all:
        paces = set_screen
    state = SearchState(
        proposals.strategy,
        budget,
        n_folds=evaluator.n_folds,
        racing=racing,
        metric=evaluator.metric,
        visits_all=visits_all,
        paces=paces,
        options=options,
        proposals=proposals,
    )
    for trial in options.earlier:
        state.replay(trial)
    attach_history(state, evaluator, options)
    return state


def _warn_if_out_of_time(state: SearchState) -> None:
    n_trials = len(state.trials)
    if state.budget.timeout is None:
        return
    if state.stop_reason == "timeout" and n_trials < min(_FEWEST_TRIALS, state.most_trials):
        each = sum(trial.seconds for trial in state.trials) / n_trials
        lack = (
            f"time for only {n_trials} trial{'s' * (n_trials > 1)} of about {each:.2g} s each, "
            "which is no real search"
        )
    elif _lacks_own_settings(state):
        lack = "no time for the model's own settings, which may be better than the winner"
    else:
        return
    warnings.warn(
        f"timeout={state.budget.timeout:g} left {lack}. Allow more time, or use fewer folds, fewer "
        "rows or n_jobs.",
        stacklevel=4,
    )


def _lacks_own_settings(state: SearchState) -> bool:
    """Say whether they were to open the search, and cheaper ones did."""
    options, key = state.options, state.strategy.lattice.key
    if options.own is None or not (options.is_guided and state.trials):
        return False
    return key(options.own) not in map(key, state.trials)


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
