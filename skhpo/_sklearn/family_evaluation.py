"""Cross-validation that uses what `families` knows: sub-models, costs and early stopping."""

from __future__ import annotations

import math
import statistics
import time
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from skhpo._sklearn.evaluation import CrossValidation, Hooks, only_predicts
from skhpo._sklearn.holdout import WATCHED_SHARE, RowLayout
from skhpo._sklearn.keys import check_keys
from skhpo._sklearn.problem import Problem, Split
from skhpo._sklearn.split_fit import SplitFit
from skhpo.engine.job import Counted, Job, Report
from skhpo.families import Families, Family
from skhpo.families.boosters import Booster, HeldOut
from skhpo.families.growth import Growth, NoSubModelsError, Store
from skhpo.families.internals import has_valid_params
from skhpo.nesting import Nesting
from skhpo.strategies.collapsed import is_count
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import FoldResult, Trial

_MOST_BYTES_SHARED = 256e6
_MILLISECONDS_TO_SCORE = 4
_LEAST_ROWS_TO_SCREEN, _SAMPLE_RATIO, _LEAST_ROWS_TO_SCORE = 40_000, 8, 10_000
_USUAL_TRAVEL = 10  # the learning rate times the number of trees at which a fit is stopped


class FamilyCrossValidation(CrossValidation):
    """Gives the scores of `CrossValidation` with less work, and stops boosters early."""

    def __init__(self, problem: Problem, lattice: Lattice) -> None:
        super().__init__(problem, lattice)
        check_keys(problem.estimator, lattice, self.configure)
        self._families = Families(problem.estimator)
        self._store = Store(_MOST_BYTES_SHARED)
        self._n_rows = min(len(train) for train, _ in problem.splits)
        self._only_predicts = only_predicts(problem.scorer)
        # Whichever step they are meant for, by their own names.
        self._fit_params = {k.rpartition("__")[2]: v for k, v in problem.fit_params.items()}
        is_screened = all(map(self._gains_from_screening, lattice.corners()))
        if is_screened and self._n_rows >= _LEAST_ROWS_TO_SCREEN and not self.has_several_metrics:
            self.n_sample_rows = len(problem.splits[0][0]) // _SAMPLE_RATIO

    def prepare(self, estimator: Any, job: Job, fold: int) -> Split:
        return self._sample if job.on_sample else self.problem.splits[fold]

    def task(self, estimator: Any, X: Any, y: Any, job: Job, fold: int, rows: np.ndarray) -> Any:
        # Each task has one place in the report, and that belongs to the fit on all rows.
        return nullcontext() if job.on_sample else super().task(estimator, X, y, job, fold, rows)

    def counted(self, params: Params) -> Counted | None:
        family = self._families.of(params)
        key = family.count_key(params, self._fit_params, self._n_rows)
        if key is None or not self._may_share(family, params):
            return None
        return Counted(key, family.earliest_stop(params), family.overfits)

    def ignored(self, params: Params) -> set[str]:
        family = self._families.of(params)
        # Any other scorer might read the parameter itself.
        keys = family.inactive(params) if self._only_predicts else set()
        if keys and self.is_drop_in:
            changes = {key.removeprefix(family.prefix): params[key] for key in keys}
            if not (self._may_share(family, params) and has_valid_params(family.model, changes)):
                return set()
        return keys

    def cost(self, params: Params, picks_count: bool = False) -> float | None:
        family = self._families.of(params)
        if type(family) is Family:
            return None
        if (
            picks_count
            and family.overfits
            and (key := family.key(family.count_name or "")) in params
        ):
            likely = _USUAL_TRAVEL / 2 * family.earliest_stop(params)
            params = params | {key: min(params[key], likely)}
        return _MILLISECONDS_TO_SCORE + family.cost(params, self._n_rows)

    def surcharge(self, params: Params) -> float:
        return self._families.of(params).surcharge(params)

    def evaluate(self, job: Job, fold: int) -> FoldResult:
        params = job.candidate.params
        family, is_timed = self._families.of(params), job.deadline < math.inf
        if self._stops_early(params):
            return self._boost(job, fold, stops_early=True)
        if (family.shares_bins or is_timed) and (counted := self.counted(params)):
            if is_count(count := family.settings(params)[family.count_name or ""]):
                found: dict[int, FoldResult] = {}
                self._grow(job, fold, counted, [count], lambda n, r: not found.setdefault(n, r))
                if found:
                    return found[count]
        elif is_timed and family.exact and isinstance(family, Booster):
            return self._boost(job, fold, stops_early=False)
        return super().evaluate(job, fold)

    def evaluate_counts(self, job: Job, fold: int, counts: Sequence[int], report: Report) -> None:
        counted, left = self.counted(job.candidate.params), list(counts)
        family = self._families.of(job.candidate.params)
        key = next(k for k in job.candidate.params if family.name(k) == family.count_name)

        def take(count: int, result: FoldResult) -> bool:
            left.remove(count)
            if not report(count, result):
                left.clear()
            return bool(left)

        if counted is not None:
            self._grow(job, fold, counted, counts, take)
        failure = None
        while left:
            job.check_time(self)
            candidate = job.candidate._replace(params=job.candidate.params | {key: left[0]})
            result = failure or super().evaluate(replace(job, candidate=candidate), fold)
            if result.error and not result.scoring_failed:
                failure = replace(result, shared=True)  # a longer fit would pass through this one
            take(left[0], result)

    def best_iteration(self, trial: Trial) -> int | None:
        rounds = [result.epochs for result in trial.folds.values() if result.epochs]
        return round(statistics.median(rounds)) if rounds else None

    def refit(self, winner: Trial, hooks: Hooks | None) -> Any:
        family, n_rounds = self._families.of(winner.params), self.best_iteration(winner)
        if not isinstance(family, Booster) or n_rounds is None:
            return super().refit(winner, hooks)
        model = Nesting.of(estimator := self.configure(winner.params)).model
        inferred = next(result.curves for result in winner.folds.values() if result.epochs)
        model.set_params(**{name: value for name, (value,) in inferred.items()})
        keys = {
            key.rpartition("__")[2]: key
            for key in self._models_own(self.problem.fit_params, family)
        }
        others = {k: v for k, v in self.problem.fit_params.items() if k not in keys.values()}
        own = {name: self.problem.fit_params[key] for name, key in keys.items()}
        own = family.without_stopping(model, own, n_rounds)
        return self.fit_all(estimator, others | {keys[n]: v for n, v in own.items()}, hooks)

    def _gains_from_screening(self, params: Params) -> bool:
        """A booster whose count is searched is given up between trees, which costs less."""
        counted = self.counted(params)
        is_cut = counted is not None and counted.overfits and counted.key in params
        return self.cost(params) is not None and not is_cut

    def _may_share(self, family: Family, params: Params) -> bool:
        """Where scores must be `GridSearchCV`'s, so must unseeded draws and reported tasks."""
        return not self.is_drop_in or (
            self.hooks is None and family.is_repeatable(params, self._n_rows)
        )

    def _stops_early(self, params: Params) -> bool:
        family = self._families.of(params)
        return isinstance(family, Booster) and family.stops_early(params, self._fit_params)

    def _grow(
        self, job: Job, fold: int, counted: Counted, counts: Sequence[int], report: Report
    ) -> None:
        """Report as many of `counts` as one fit can. A separate fit will show why it could not."""
        family = self._families.of(job.candidate.params)
        may_round = job.counts is not None and job.counts.keeps != "all"
        fit, n_visited = SplitFit(self, job, fold), 0

        def visit(count: int, model: Any, grown: int = 0, is_new: bool = False) -> bool:
            nonlocal n_visited
            result = fit.score(model, count / max(grown, count), may_round)
            n_visited += 1
            if not report(count, replace(result, shared=n_visited > 1 and not is_new)):
                return False
            if n_visited == 1 and not fit.transforms_alike():
                raise NoSubModelsError
            return True

        try:
            with fit:
                fit.open()
                if self.is_drop_in and len(counts) > 1 and fit.has_drawn:
                    raise NoSubModelsError
                may_stop = job.counts is not None and job.counts.may_stop and not job.earlier
                growth = Growth(
                    fit.model,
                    *fit.arguments,
                    counts=counts,
                    visit=visit,
                    only_predicts=self._only_predicts,
                    check_time=partial(job.check_time, self) if job.deadline < math.inf else None,
                    earliest_stop=counted.earliest_stop if may_stop else math.inf,
                    may_round=may_round,
                    store=self._store,
                    rows_key=lambda: fit.rows_key,
                    scored_key=fit.scored_key,
                )
                family.grow(growth)
        except Exception:
            return

    def _boost(self, job: Job, fold: int, stops_early: bool) -> FoldResult:
        """Fit a booster that is stopped by held-out rows, or by the time."""
        problem, (train, test) = self.problem, self.prepare(None, job, fold)
        family = self._families.of(job.candidate.params)
        assert isinstance(family, Booster)
        rows, held, n_rounds = train, train[:0], None
        if stops_early:
            places = self._layout.of_fold(train, test).hold_out(
                len(train), WATCHED_SHARE, seed=fold
            )
            rows, held = train[places[0]], train[places[1]]
        fit, started = SplitFit(self, job, fold, rows), time.perf_counter()
        with fit:
            try:
                fit.open()
                X, y, params = fit.arguments
                if job.deadline < math.inf:
                    params = family.with_time_check(
                        fit.model, params, partial(job.check_time, self)
                    )
                if stops_early:
                    own = problem.take_params(self._models_own(problem.fit_params, family), held)
                    own = {key.rpartition("__")[2]: value for key, value in own.items()}
                    watched = HeldOut(*fit.rows_for_model(held), own)
                    n_rounds = family.fit_watching(fit.model, X, y, params, watched)
                else:
                    fit.model.fit(X, y, **params)
            except Exception:
                if problem.error_score == "raise":
                    raise
                seconds = time.perf_counter() - started
                return FoldResult(math.nan, seconds, error=traceback.format_exc())
            job.check_time(self)
            inferred = family.inferred(fit.model) if stops_early else {}
            curves = {name: [value] for name, value in inferred.items()}
            return replace(fit.score(fit.model), epochs=n_rounds, curves=curves)

    @cached_property
    def _sample(self) -> Split:
        """Some rows of the first split, in their order."""
        (train, test), rng = self.problem.splits[0], np.random.default_rng(0)
        n_scored = max(len(test) // _SAMPLE_RATIO, _LEAST_ROWS_TO_SCORE)
        return (
            train[np.sort(rng.permutation(len(train))[: self.n_sample_rows])],
            test[np.sort(rng.permutation(len(test))[:n_scored])],
        )

    @cached_property
    def _layout(self) -> RowLayout:
        problem = self.problem
        has_classes = is_classifier(problem.estimator) and np.ndim(problem.y) == 1
        groups = None if problem.groups is None else np.asarray(problem.groups)
        return RowLayout(np.asarray(problem.y) if has_classes else None, groups)

    def _models_own(self, fit_params: Params, family: Family) -> Params:
        """Give the fit parameters that reach the model. A target transformer adds no prefix."""
        prefixes = {"", family.prefix, family.prefix.replace("regressor__", "", 1)}
        return {
            key: value
            for key, value in fit_params.items()
            if "".join(key.rpartition("__")[:2]) in prefixes
        }
