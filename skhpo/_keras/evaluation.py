"""Fit and score one candidate on one split, where the estimator holds Keras models."""

from __future__ import annotations

import copy
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import psutil
from sklearn.pipeline import Pipeline

from skhpo._keras import callbacks as hooks
from skhpo._keras import checkpoints, epochs, training
from skhpo._keras.backends import runtime, selection
from skhpo._keras.conversion import wrappers_in
from skhpo._keras.cost import FitCost
from skhpo._keras.description import keras_subject
from skhpo._keras.files import CallbackFiles
from skhpo._keras.notes import notes
from skhpo._keras.planning import KerasPlan
from skhpo._keras.problem import CANDIDATE, KerasProblem, comes_in_batches, resolved
from skhpo._keras.rows import is_batched, unbundled
from skhpo._keras.scoring import KerasScorer
from skhpo._keras.seeding import overlapped
from skhpo._keras.training import FitContext
from skhpo._keras.wrappers import KerasClassifier, KerasRegressor, KerasWrapper
from skhpo._sklearn.evaluation import CrossValidation, Hooks, only_predicts
from skhpo._sklearn.holdout import RowLayout
from skhpo._sklearn.problem import Problem, Split
from skhpo.engine.job import Counted, Counts, Job, Report
from skhpo.history.subject import Subject
from skhpo.nesting import Nesting, resamples
from skhpo.strategies.lattice import Lattice, Params
from skhpo.strategies.pacing import Pace
from skhpo.trial import Candidate, FoldResult, Trial

_MOST_WEIGHTS_TO_OVERLAP = 10_000_000
_MOST_MEMORY_SHARE_TO_OVERLAP = 0.1


class KerasCrossValidation(CrossValidation):
    """Adds seeds, honest early stopping, each fit's own files, and overlapping fits."""

    costly_start = needs_scores = reports_progress = True
    survives_fork = False
    watches_scored_rows = False
    """Whether callbacks see the scored rows as their validation data, as they would in Keras."""
    keeps_weights = False
    """Whether the first fold's weights go to the observers."""
    problem: KerasProblem

    def __init__(self, plan: KerasPlan, problem: Problem, lattice: Lattice, is_refitted: bool):
        self._factory, self._config, self._classes = plan.configure, plan.config, plan.classes()
        self.plan = plan
        groups = None if problem.groups is None else np.asarray(problem.groups)
        self._layout, self._layouts = RowLayout(plan.labels(), groups), dict[int, RowLayout]()
        self.files = CallbackFiles(is_refitted)
        self.observers = [self.files]
        given = {"validation": plan.validation, "fit_spaces": plan.configure.fit_spaces}
        super().__init__(KerasProblem(**vars(problem) | given), lattice)
        is_plain = _is_direct(plan.estimator) and only_predicts(problem.scorer)
        self._epochs_key = epochs.shared_key(plan, lattice) if is_plain else None
        self._cost = FitCost.of(plan, problem)
        if plan.is_ours and self._can_overlap(plan.wrapper, lattice):
            self.overlap = 2

    def __getstate__(self) -> dict[str, Any]:
        """Workers need neither the models that were built to plan the search, nor its observers."""
        return vars(self) | {"plan": None, "observers": ()}

    def configure(self, params: Params) -> Any:
        return self._factory(params)

    def evaluate(self, job: Job, fold: int) -> FoldResult:
        self._config.adopt()
        return super().evaluate(job, fold)

    def cost(self, params: Params, picks_count: bool = False) -> float | None:
        return self._cost(params) if self._cost else None

    def counted(self, params: Params) -> Counted | None:
        is_shared = self._epochs_key in params and not (self.keeps_weights or self.hooks)
        return Counted(str(self._epochs_key)) if is_shared else None

    def evaluate_counts(self, job: Job, fold: int, counts: Sequence[int], report: Report) -> None:
        def fit(*wanted: int) -> FoldResult:
            params = job.candidate.params | {str(self._epochs_key): wanted[-1]}
            candidate, shorter = (
                job.candidate._replace(params=params),
                Counts(wanted[:-1], {}, "all"),
            )
            return self.evaluate(replace(job, candidate=candidate, counts=shorter, pace=None), fold)

        longest = fit(*counts)
        found = {**longest.sub_models, counts[-1]: replace(longest, sub_models={})}
        for count in counts:
            if not report(count, found.get(count) or fit(count)):
                return

    def scored(
        self,
        estimator: Any,
        job: Job,
        fold: int,
        train: Any,
        test: Any,
        fit_time: float,
        *args: Any,
    ) -> FoldResult:
        score = partial(super().scored, estimator, job, fold, train, test)
        result, shorter = score(fit_time, *args), {}
        if job.counts and result.epochs:
            for count in epochs.shorter_fits(Nesting.fitted(estimator).model):
                shorter[count] = replace(
                    score(fit_time * count / result.epochs, *args), shared=True
                )
        return replace(result, sub_models=shorter)

    def prepare(self, estimator: Any, job: Job, fold: int) -> Split:
        (train, test), final = self.problem.splits[fold], Nesting.of(estimator)
        common = FitContext(
            is_fold=True, place=partial(self.files.place, trial=job.number, fold=fold)
        )
        for wrapper in wrappers_in(estimator):
            if wrapper is not final.model:  # it gets other rows than the fold's
                wrapper._context = replace(
                    common, layout=partial(RowLayout, order=self._layout_of(fold).order)
                )
        if not isinstance(final.model, KerasWrapper):
            return train, test
        context = final.model._context = replace(
            common, classes=self._classes, layout=partial(self._layout_of, fold)
        )
        context.keeps = job.counts.values if job.counts else ()
        context.options = {"check": partial(job.check_time, self)}
        if _is_direct(estimator) and self.hooks is None:
            context.options["wait_for"] = partial(overlapped, self)
        if isinstance(scorer := self.problem.scorer, KerasScorer) and not final.rescalers:
            context.log = scorer.log
            # A fit that runs in full still sets the bar for later ones.
            context.pruner = (job.pace or Pace({})).on(fold)
        if self.watches_scored_rows:
            context.watched = partial(self._watched, estimator, test, train)
        elif any(map(resamples, final.before)):
            # Rows are held out before the sampler runs, so that none is made from a watched one.
            arguments = final.model._fit_arguments({"epochs": final.model._epochs()})
            if training.watched_share(arguments)[0]:
                kept, held = training.hold_out(
                    len(train), arguments, context.layout(), self._factory.seed
                )
                context.watched = partial(self._watched, estimator, train[held], train[kept])
                train = train[kept]
        return train, test

    def conclude(self, result: FoldResult, fitted: Any, job: Job, fold: int) -> FoldResult:
        if not isinstance(wrapper := Nesting.fitted(fitted).model, KerasWrapper):
            return result
        recorder, is_kept = wrapper._recorder, self.keeps_weights and fold == 0
        return replace(
            result,
            epochs=wrapper.n_epochs_,
            cut=recorder.has_given_up,
            progress=recorder.progress,
            curves=dict(recorder.curves),
            artifact=checkpoints.capture(wrapper.model_, wrapper._adapted_on) if is_kept else None,
        )

    def subject(self, lattice: Lattice) -> Subject:
        return keras_subject(self.plan, self.problem)

    def refit(self, winner: Trial, hooks: Hooks | None) -> Any:
        estimator, n_epochs = self.configure(winner.params), best_epochs(winner)
        is_in_time_order = all(train.max() < test.min() for train, test in self.problem.splits)
        context = FitContext(
            place=partial(self.files.place, trial=winner.number, fold="refit"),
            layout=partial(RowLayout, order="time" if is_in_time_order else "unknown"),
        )
        last = Nesting.of(estimator).model
        for wrapper in wrappers_in(estimator):
            wrapper._context = (
                replace(context, classes=self._classes, refit_epochs=n_epochs)
                if wrapper is last
                else context
            )
        whole = copy.copy(self)
        X = resolved(self.problem.fit_spaces, self.problem.X, estimator)
        whole.problem = replace(self.problem, X=X, y=unbundled(self.problem.y))
        whole.fit_all(estimator, self.problem.fit_params, hooks)
        vars(estimator).pop(CANDIDATE, None)
        for wrapper in wrappers_in(estimator):
            vars(wrapper).pop("_context", None)
        if isinstance(last, KerasWrapper) and last._epochs() == "auto":
            Nesting.fitted(estimator).model.set_params(epochs=n_epochs)
        return estimator

    def deliver(self, winner: Trial, needs_weights: bool = False) -> checkpoints.Weights | None:
        """Put the winner's files where the user asked for them, and give its weights if needed.

        A winner from a history or from another machine is trained once more for that.
        """
        last = Nesting.of(self.configure(winner.params)).model
        is_ours = isinstance(last, KerasWrapper)
        needs_files = is_ours and self.files.is_wanted(last._fit_arguments({})["callbacks"])
        result = None
        if needs_weights or (needs_files and not self.files.has(winner.number)):
            result = self.evaluate(
                Job(winner.number, Candidate(winner.node, winner.params), (0,)), 0
            )
        self.files.publish(winner.number)
        return (
            result.artifact if result and isinstance(result.artifact, checkpoints.Weights) else None
        )

    def notes(self, winner: Trial) -> list[str]:
        return list(notes(self.plan, self.problem, winner))

    def close(self) -> None:
        self.files.clear()
        selection.release()

    def _layout_of(self, fold: int) -> RowLayout:
        if fold not in self._layouts:
            self._layouts[fold] = self._layout.of_fold(*self.problem.splits[fold])
        return self._layouts[fold]

    def _watched(self, estimator: Any, rows: np.ndarray, train: np.ndarray) -> Any:
        """Give rows as validation data. It is called once the steps before the model are fitted."""
        X, y = self.problem.take(estimator, rows, train)
        if is_batched(X):
            return X
        weights = self.problem.take_params(self.problem.score_params, rows).get("sample_weight")
        return *Nesting.fitted(estimator).rows_for_model(X, y), weights

    def _can_overlap(self, wrapper: KerasWrapper, lattice: Lattice) -> bool:
        """Say whether a second fit at a time is of use, and harmless to memory."""
        may_swap = any(
            key.endswith(("callbacks", "model")) for grid in lattice.grids for key in grid
        )
        n_weights = sum(math.prod(weight.shape) for weight in wrapper.model_.weights)
        n_bytes = 8 * int(getattr(self.problem.X, "size", 0))
        return (
            runtime.NAME == "tensorflow"
            and not (may_swap or runtime.has_accelerator() or comes_in_batches(self.problem.X))
            and all(map(hooks.is_self_contained, wrapper._fit_arguments({})["callbacks"]))
            and n_weights < _MOST_WEIGHTS_TO_OVERLAP
            and n_bytes < _MOST_MEMORY_SHARE_TO_OVERLAP * psutil.virtual_memory().total
        )


def best_epochs(winner: Trial) -> int | None:
    """Give the median of the epochs that the winner's folds ended on."""
    counts = [result.epochs for result in winner.folds.values() if result.epochs is not None]
    return statistics.median_high(counts) if counts else None


def _is_direct(estimator: Any) -> bool:
    """Say whether a fit reaches its training through none of the user's code."""
    model, wrappers, *_ = Nesting.of(estimator)
    return {type(model), *map(type, wrappers)} <= {Pipeline, KerasClassifier, KerasRegressor}
