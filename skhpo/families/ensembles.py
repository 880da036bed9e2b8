"""Bagging and AdaBoost, and how bagged ensembles grow."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, ClassVar

import joblib
from sklearn.base import clone
from sklearn.utils import check_random_state

from skhpo.families.base import Family, Settings
from skhpo.families.growth import Growth, altered
from skhpo.families.internals import bagged_parts

_SECONDS_BETWEEN_CHECKS = 0.25


class Bagging(Family):
    types: ClassVar[tuple[str, ...]] = ("sklearn.BaggingClassifier", "sklearn.BaggingRegressor")
    count_name = "n_estimators"

    def grow(self, growth: Growth) -> None:
        """Fit the members in batches. One generator seeds them all, as in a single fit."""
        model, serve = growth.model, self._predictions(growth)
        generator = check_random_state(model.random_state)
        parts: dict[str, list[Any]] = {}
        workers, grown = joblib.effective_n_jobs(model.n_jobs), 0
        step = workers if growth.check_time else math.inf
        for count in growth.counts:
            goal = min(n for n in growth.counts if n >= count and self._may_end(growth, n))
            while grown < count:
                size, started = int(min(step, goal - grown)), time.perf_counter()
                batch = altered(model, n_estimators=size, random_state=generator)
                batch.fit(growth.X, growth.y, **growth.fit_params)
                parts = {name: [*parts.get(name, ()), *new] for name, new in bagged_parts(batch)}
                grown += size
                if growth.check_time:
                    growth.check_time()
                    in_time = size * _SECONDS_BETWEEN_CHECKS / (time.perf_counter() - started)
                    step = workers * math.ceil(in_time / workers)
            first = {name: members[:count] for name, members in parts.items()}
            sub_model = altered(batch, n_estimators=count, random_state=model.random_state, **first)
            if not growth.visit(count, serve(sub_model), grown=grown):
                return

    def _may_end(self, growth: Growth, count: int) -> bool:
        return count >= min(growth.earliest_stop, growth.counts[-1])

    def _predictions(self, growth: Growth) -> Callable[[Any], Any]:
        """Give what provides a sub-model with a quicker way to its predictions."""
        return lambda model: model

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        return not settings["oob_score"]

    def _earliest_stop(self, settings: Settings) -> float:
        return 30

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return settings["n_estimators"] * (1 + 0.01 * n_rows)


class AdaBoost(Family):
    types = ("sklearn.AdaBoostClassifier", "sklearn.AdaBoostRegressor")
    count_name = "n_estimators"

    def grow(self, growth: Growth) -> None:
        def fit(n_estimators: int) -> Callable[[int], Any]:
            model = clone(growth.model).set_params(n_estimators=n_estimators)
            model.fit(growth.X, growth.y, **growth.fit_params)
            names = "estimators_", "estimator_weights_", "estimator_errors_"
            return lambda n: altered(
                model, n_estimators=n, **{name: getattr(model, name)[:n] for name in names}
            )

        growth.by_refitting(fit)

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        return True

    def _earliest_stop(self, settings: Settings) -> float:
        return 30 / min(settings["learning_rate"], 1)

    def _cost(self, settings: Settings, n_rows: int) -> float:
        return settings["n_estimators"] * (1.5 + 0.002 * n_rows)
