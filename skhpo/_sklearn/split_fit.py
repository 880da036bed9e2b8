"""One fit on one split, with the model's own fit left to the caller."""

from __future__ import annotations

import time
from collections.abc import Hashable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import sklearn

from skhpo._sklearn.evaluation import CrossValidation, fit, only_predicts
from skhpo._sklearn.prefixes import Rows, Shortcut, global_draws
from skhpo._sklearn.snapshots import state_of
from skhpo.engine.job import Job
from skhpo.nesting import Nesting, Placeholder
from skhpo.trial import FoldResult


class SplitFit(ExitStack):
    """Fits all that comes before `model`, and scores what the caller makes of that."""

    arguments: tuple[Any, Any, dict[str, Any]]
    """The rows, the targets and the fit parameters that reach the model."""
    has_drawn = False
    """Whether a step drew from NumPy's global generator."""

    def __init__(
        self,
        evaluator: CrossValidation,
        job: Job,
        fold: int,
        rows: np.ndarray | None = None,
    ) -> None:
        """`rows` are those to fit, if some of the training rows are held out."""
        super().__init__()
        self._evaluator, self._job, self._fold = evaluator, job, fold
        self._estimator = evaluator.configure(job.candidate.params)
        self._train, self._test = evaluator.prepare(self._estimator, job, fold)
        self._rows = self._train if rows is None else rows
        nesting = Nesting.of(self._estimator)
        self.model = nesting.model
        self._is_bare = self.model is self._estimator
        self._wrappers = nesting.around(Placeholder(self.model))
        self._shortcut: Shortcut | None = None
        self._scored: dict[str, Rows] = {}
        self._keys: dict[int, Hashable] = {}
        self._was_exposed = self._has_scored = False
        self._digest: bytes | None = None
        problem = evaluator.problem
        is_routed = problem.score_params and sklearn.get_config()["enable_metadata_routing"]
        self._may_skip_steps = only_predicts(problem.scorer) and (
            self._is_bare or not (is_routed or nesting.rescalers)
        )
        # With several metrics a pipeline transforms the rows more than once.
        self._skips_steps = self._may_skip_steps and (
            self._is_bare or not evaluator.has_several_metrics
        )
        self._started = time.perf_counter()

    def open(self) -> Self:
        """Fit the steps."""
        evaluator, problem, draws = self._evaluator, self._evaluator.problem, global_draws()
        take = partial(problem.take, self._estimator, self._rows)
        params = problem.take_params(problem.fit_params, self._rows)
        self._shortcut = evaluator.shortcut(self._wrappers, self._job, params)
        if self._shortcut is not None:
            name = self._fold, len(self._rows)
            self._started -= self._shortcut.fit(name, take, not evaluator.is_drop_in)
        else:
            X, y = take()
            self.enter_context(
                evaluator.task(self._estimator, X, y, self._job, self._fold, self._rows)
            )
            fit(self._wrappers, X, y, params)
        self._fitted = Nesting.fitted(self._wrappers)
        self.arguments = self._fitted.model.arguments_
        self.has_drawn = global_draws() != draws
        return self

    def score(self, model: Any, share: float = 1.0, may_round: bool = False) -> FoldResult:
        """Score a fitted model that accounts for `share` of the time spent on fitting so far."""
        paused = time.perf_counter()
        if not (self._skips_steps or self._has_scored):
            self._was_exposed, self._digest = True, self._digest_of_steps()
        result = self._evaluator.scored(
            model,
            self._job,
            self._fold,
            self._train,
            self._test,
            share * (paused - self._started),
            partial(self._view, model),
            partial(self._quick_scorer, may_round),
        )
        self._started += time.perf_counter() - paused
        self._has_scored = True
        return result

    def transforms_alike(self) -> bool:
        """Say whether scoring has left the steps as they were, so that they can serve again."""
        if self._skips_steps:
            return True
        is_alike = self._is_bare or self._digest_of_steps() == (self._digest or b"")
        self._skips_steps = is_alike and self._may_skip_steps
        return is_alike

    def rows_for_model(self, rows: np.ndarray) -> Rows:
        self._was_exposed = True
        return self._fitted.rows_for_model(*self._take(rows))

    @cached_property
    def rows_key(self) -> Hashable:
        """Identifies what the model is fitted on."""
        if self._is_bare:
            return self._fold, len(self._rows)
        return state_of(self.arguments).digest()

    def scored_key(self, X: Any) -> Hashable | None:
        """Identify `X`, if it holds rows that every sub-model is scored on."""
        for side, (rows, _) in self._scored.items():
            if rows is X and id(X) not in self._keys:
                n_rows = len(self._test)
                self._keys[id(X)] = (side, n_rows) if self._is_bare else state_of(X).digest()
        return self._keys.get(id(X))

    def __exit__(self, *error: Any) -> Any:
        if self._shortcut is not None and self._has_scored:
            self._shortcut.share(self._was_exposed)
        return super().__exit__(*error)

    def _view(self, model: Any, rows: np.ndarray, side: str) -> tuple[Any, Any, Any]:
        if not self._skips_steps:
            return self._fitted.around(model), *self._take(rows)
        if side not in self._scored:
            if self._shortcut is None:
                self._scored[side] = self._fitted.rows_for_model(*self._take(rows))
            else:
                partly = self._shortcut.transformed(side, partial(self._take, rows))
                self._scored[side] = Nesting.fitted(self._shortcut.rest).rows_for_model(*partly)
        return model, *self._scored[side]

    def _quick_scorer(self, may_round: bool, side: str) -> Any:
        problem = self._evaluator.problem
        if not self._skips_steps or problem.score_params or problem.y is None:
            return None
        rows = self._fold, side, len(self._rows), len(self._test)
        return partial(self._evaluator.quick_scores.score, rows, may_round)

    def _take(self, rows: np.ndarray) -> Rows:
        return self._evaluator.problem.take(self._estimator, rows, self._rows)

    def _digest_of_steps(self) -> bytes | None:
        draws = global_draws() if self._evaluator.is_drop_in else None
        try:
            return None if self._is_bare else state_of((self._fitted.around(None), draws)).digest()
        except Exception:  # what cannot be pickled cannot be looked into
            return None
