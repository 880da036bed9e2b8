"""Add inferred variables to the user's space, and find the user's own values in it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import keras
from sklearn.base import is_classifier

from skhpo._keras import inference, routing
from skhpo._keras.compiling import inner_optimizer, learning_rate
from skhpo._keras.probe import Probe
from skhpo._keras.trainer import DEFAULT_BATCH_SIZE
from skhpo._sklearn.evaluation import Problem
from skhpo.strategies.lattice import Lattice, as_union
from skhpo.trial import Candidate

# Parameters of the wrapper that leave the built model as it is.
_TRAINING_ONLY = {"batch_size", "epochs", "class_weight", "shuffle", "validation_split"}
_UNSET = object()


class Suggestions:
    """Knows what the user has named (`named`) and fixed in `fit` (`fixed`)."""

    def __init__(self, probe: Probe, named: Lattice, prefix: str, fixed: Collection[str]) -> None:
        self._probe, self._prefix, self._fixed = probe, prefix, fixed
        self._keys = sorted({key for grid in named.grids for key in grid})
        self._wrapper = probe.base[1]

    def models(self, keys: Collection[str] | None = None) -> list[keras.Model]:
        """Give the user's model, and what each of `keys` can turn it into."""
        varied = [self._variations[key] for key in keys or self._keys if key in self._variations]
        return [self._wrapper.model_, *(model for models in varied for model in models)]

    def extend(self, space: Any, problem: Problem, metric: str) -> Any:
        """Give `space` with the inferred variables added to each of its grids."""
        grids = [self._extend(grid, problem, metric) for grid in as_union(space)]
        return grids[0] if isinstance(space, Mapping) else grids

    def own_candidate(self, lattice: Lattice) -> Candidate | None:
        """Give the user's own settings, with the nearest value where the space lacks one."""
        for grid in lattice.grids:
            params, any_own = {}, False
            for key, axis in grid.items():
                own = self._own(key)
                any_own |= own in axis
                nearest = axis.nearest(own)
                node = axis.values[axis.n_ordered // 2 if nearest is None else nearest]
                params[key] = type(node)(own) if axis.is_range and own in axis else node
            if any_own and (candidate := lattice.locate(params)) is not None:
                return candidate
        return None

    @cached_property
    def _variations(self) -> dict[str, list[keras.Model]]:
        own_arguments = routing.builder_arguments(self._wrapper)
        return {
            key: [wrapper.model_ for wrapper in self._probe.variations(key)]
            for key in self._keys
            if key.startswith(self._prefix)
            and (self._name(key) not in _TRAINING_ONLY or self._name(key) in own_arguments)
        }

    def _extend(self, grid: Mapping[str, Any], problem: Problem, metric: str) -> dict[str, Any]:
        wrapper = self._wrapper
        taken = {self._name(key) for key in (*grid, *self._fixed) if key.startswith(self._prefix)}
        callbacks = keras.tree.flatten(wrapper._fit_callbacks)
        is_scheduled = any(isinstance(c, keras.callbacks.LearningRateScheduler) for c in callbacks)
        batch_size = self._own(f"{self._prefix}batch_size")
        inferred: dict[str, Any] = {}
        choices = grid.get(f"{self._prefix}optimizer", ())
        has_own_rates = any(
            isinstance(c, keras.Optimizer) for c in getattr(choices, "choices", choices)
        )
        if not (any("learning_rate" in name for name in taken) or is_scheduled or has_own_rates):
            inferred["learning_rate"] = inference.rate_range(self.models(grid.keys() or [""]))
        is_free = batch_size != -1 and "batch_size" not in routing.builder_arguments(wrapper)
        if "batch_size" not in taken and is_free:
            n_rows = min(len(train) for train, _ in problem.splits)
            inferred["batch_size"] = inference.batch_range(wrapper.model_, n_rows, batch_size)
        if "class_weight" not in taken and is_classifier(wrapper):
            measure = getattr(getattr(problem.scorer, "criterion", None), "measure", None)
            function = getattr(problem.scorer, "_score_func", type(measure))
            names = [metric, getattr(function, "__name__", "")]
            inferred["class_weight"] = inference.class_weights(
                problem.y, names, wrapper.class_weight
            )
        added = {self._prefix + name: span for name, span in inferred.items() if span is not None}
        return {**grid, **added}

    def _own(self, key: str) -> Any:
        """Give the value that `key` has when it is not searched."""
        if key in self._probe.base[0]:
            return _UNSET
        if not key.startswith(self._prefix):
            return self._probe.configure({}).get_params().get(key, _UNSET)
        name, wrapper = self._name(key), self._wrapper
        given = wrapper.get_params(deep=False)
        # A routed spelling wins over a plain one.
        params = given | {routing.plain_name(k): v for k, v in given.items() if "__" in k}
        argument = routing.builder_arguments(wrapper).get(name)
        is_passed = name in getattr(wrapper, "_user_params", ()) or any(
            "__" in k and routing.plain_name(k) == name for k in given
        )
        if name == "learning_rate" and not isinstance(getattr(argument, "default", None), float):
            return learning_rate(wrapper.model_) or _UNSET
        if argument is not None and not is_passed and argument.default is not argument.empty:
            return argument.default
        if name == "batch_size":
            return params[name] or DEFAULT_BATCH_SIZE
        if name == "optimizer" and not is_passed:
            return type(inner_optimizer(wrapper.model_)).__name__.lower()
        return params.get(name, _UNSET)

    def _name(self, key: str) -> str:
        return routing.plain_name(key.removeprefix(self._prefix))
