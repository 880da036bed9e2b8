"""Add inferred variables to the user's space, and find the user's own values in it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import keras
from sklearn.base import is_classifier

from skhpo._keras import inference, routing
from skhpo._keras.backends.base import DEFAULT_BATCH_SIZE, overrides
from skhpo._keras.compiling import inner_optimizer, learning_rate
from skhpo._keras.planning import KerasPlan
from skhpo._keras.problem import comes_in_batches
from skhpo._keras.sources import InlineSource, TunerSource
from skhpo._sklearn.internals import describe_scorer
from skhpo._sklearn.problem import Problem
from skhpo.nesting import Nesting
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Candidate, Node

_UNSET = object()


class Suggestions:
    def __init__(self, plan: KerasPlan) -> None:
        self._plan, self._prefix, self._wrapper = plan, plan.prefix, plan.wrapper

    def models(self, keys: Collection[str]) -> list[keras.Model]:
        """Give the user's model, and what each of `keys` can turn its optimizer or loss into."""
        varied = [
            self._plan.probe.variations(key) for key in sorted(keys) if self._may_compile(key)
        ]
        return [
            self._wrapper.model_,
            *(wrapper.model_ for wrappers in varied for wrapper in wrappers),
        ]

    def extend(self, grid: Mapping[str, Any], problem: Problem) -> dict[str, Any]:
        """Give `grid` with the inferred variables added."""
        wrapper, model = self._wrapper, self._wrapper.model_
        taken = {self._name(key) for key in grid if key.startswith(self._prefix)} | self._plan.fixed
        taken |= routing.tuner_arguments(wrapper).keys()
        inferred: dict[str, Any] = {}
        choices = grid.get(f"{self._prefix}optimizer", ())
        choices = getattr(choices, "choices", choices)
        has_own_rates = (
            any("learning_rate" in name for name in taken)
            or any(
                isinstance(c, keras.callbacks.LearningRateScheduler)
                for c in wrapper._fit_arguments({})["callbacks"]
            )
            or (
                isinstance(choices, Collection)
                and any(isinstance(c, keras.Optimizer) for c in choices)
            )
            # A model that compiles and steps in its own way may never use `model.optimizer`.
            or (overrides(model, "compile") and overrides(model, "train_step"))
        )
        if not has_own_rates:
            inferred["learning_rate"] = inference.rate_range(self.models(grid))
        size = self._own(f"{self._prefix}batch_size")
        is_set = size == -1 or "batch_size" in taken | routing.builder_arguments(wrapper).keys()
        if not (is_set or comes_in_batches(problem.X)):
            n_rows = min(len(train) for train, _ in problem.splits)
            inferred["batch_size"] = inference.batch_range(model, n_rows, size)
        if "class_weight" not in taken and is_classifier(wrapper):
            measure = getattr(getattr(problem.scorer, "criterion", None), "measure", None)
            names = (
                problem.metric.name,
                describe_scorer(problem.scorer).name,
                type(measure).__name__,
            )
            inferred["class_weight"] = inference.class_weights(
                self._plan.labels(), names, wrapper.class_weight
            )
        added = {self._prefix + name: span for name, span in inferred.items() if span is not None}
        return {**grid, **added}

    def own_values(self, lattice: Lattice) -> Params:
        """Give each variable's value when it is not searched, or else the middle of its values."""
        found = {key: self._own(key) for grid in lattice.grids for key in grid}
        middles = {
            k: a.values[a.n_ordered // 2] for g in reversed(lattice.grids) for k, a in g.items()
        }
        return middles | {key: value for key, value in found.items() if value is not _UNSET}

    def own_candidate(self, lattice: Lattice) -> Candidate | None:
        """Give the user's own settings, with the nearest value where the space lacks one."""
        own = self.own_values(lattice)
        for number, grid in enumerate(lattice.grids):
            if not any(self._own(key) in axis for key, axis in grid.items()):
                continue
            nearest = {key: axis.nearest(own[key]) for key, axis in grid.items()}
            indices = [grid[key].n_ordered // 2 if i is None else i for key, i in nearest.items()]
            params = lattice.values(node := Node(number, tuple(indices)))
            exact = (k for k, axis in grid.items() if axis.is_range and own[k] in axis)
            if found := lattice.admit(
                node,
                params
                | {k: type(params[k])(own[k]) for k in exact if isinstance(params[k], int | float)},
            ):
                return found
        return None

    def _may_compile(self, key: str) -> bool:
        if not key.startswith(self._prefix):
            return False
        name, source = self._name(key), self._plan.source
        if isinstance(source, InlineSource) and name in source.space():
            return next(v for v in source.blueprint.variables.all if v.name == name).may_compile
        is_argument = name in routing.builder_arguments(self._wrapper) or routing.takes_any(
            self._wrapper
        )
        return is_argument or name.startswith(("optimizer", "loss", "model"))

    def _own(self, key: str) -> Any:
        """Give the value that `key` has when it is not searched."""
        source, base = self._plan.source, self._plan.probe.base[0]
        if isinstance(source, TunerSource) and self._name(key) in source.variables:
            return source.variables[self._name(key)].default
        if isinstance(source, InlineSource) and self._name(key) in source.space():
            return base.get(key, _UNSET)
        if not key.startswith(self._prefix):
            return self._plan.estimator.get_params().get(key, _UNSET)
        name, wrapper = self._name(key), Nesting.of(self._plan.estimator).model
        given, model = wrapper.get_params(deep=False), self._wrapper.model_
        # A routed spelling wins over a plain one.
        params = given | {routing.plain_name(k): v for k, v in given.items() if "__" in k}
        argument = routing.builder_arguments(wrapper).get(name)
        is_passed = name in getattr(wrapper, "_user_params", ()) or any(
            "__" in k and routing.plain_name(k) == name for k in given
        )
        if name == "learning_rate" and not isinstance(getattr(argument, "default", None), float):
            return _UNSET if key in base else learning_rate(model) or _UNSET
        if argument is not None and not is_passed and argument.default is not argument.empty:
            return argument.default
        if name == "batch_size":
            return params[name] or DEFAULT_BATCH_SIZE
        if name == "optimizer" and not is_passed and key not in base:
            return type(inner_optimizer(model)).__name__.lower()
        return params.get(name, _UNSET)

    def _name(self, key: str) -> str:
        return routing.plain_name(key.removeprefix(self._prefix))
