"""Everything that a Keras search settles and checks before it trains, for every front end."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from sklearn.base import clone, is_classifier

from skhpo._keras import callbacks as hooks
from skhpo._keras import leaks, routing, targets, training, unused
from skhpo._keras.config import KerasConfig
from skhpo._keras.conversion import convert, holds_wrapper, wrappers_in
from skhpo._keras.inline.blueprint import refuse_hidden_spaces
from skhpo._keras.inline.fit_spaces import FitSpaces
from skhpo._keras.probe import Probe
from skhpo._keras.problem import CANDIDATE, check_batches, comes_in_batches, resolved
from skhpo._keras.rows import Rows, first_rows, is_batched, sorted_out
from skhpo._keras.sources import InlineSource, ModelSource, TunerSource
from skhpo._keras.wrappers import KerasWrapper
from skhpo._sklearn.keys import check_keys
from skhpo.nesting import Nesting
from skhpo.strategies.lattice import Lattice, Params, as_union

SETTINGS = (
    "epochs",
    "batch_size",
    "class_weight",
    "shuffle",
    "validation_split",
    "learning_rate",
    "validation_batch_size",
)
"""What a search's `fit` takes, and is a parameter of the wrapper too."""


@dataclass
class EstimatorFactory:
    """Makes a fresh estimator for any parameters, whose Keras fits are seeded and quiet."""

    estimator: Any
    seed: int
    prefix: str
    fit_spaces: FitSpaces
    fallback: Params
    """Values for arguments that a builder needs even where it has no use for them."""

    def __call__(self, params: Params) -> Any:
        own = {key.removeprefix(self.prefix): value for key, value in params.items()}
        elsewhere = {self.prefix + name for name in self.fit_spaces.space()}
        # Keras objects among the values are shared: a fit trains only copies of them.
        values = {
            key: clone(convert(value), safe=False) if _is_estimator(value) else value
            for key, value in (self.fallback | params).items()
            if key not in elsewhere
        }
        if (callbacks := self.fit_spaces.open.get("callbacks")) is not None:
            values[f"{self.prefix}fit__callbacks"] = hooks.as_list(
                self.fit_spaces.resolve(callbacks, own)
            )
        fresh = clone(clone(self.estimator).set_params(**values))
        for wrapper in wrappers_in(fresh):
            wrapper.random_state = (
                self.seed if wrapper.random_state is None else wrapper.random_state
            )
            wrapper.verbose = (
                0 if wrapper.verbose == 1 else wrapper.verbose
            )  # 1 is scikeras's default
        if self.fit_spaces.open:
            vars(fresh)[CANDIDATE] = own, self.seed
        return fresh


class KerasPlan:
    """An estimator that holds Keras models, with all its variables, ready to be split and scored.

    `validation` is data to score on, given apart from `X` and `y`.
    """

    def __init__(
        self,
        estimator: Any,
        space: Any,
        X: Any,
        y: Any,
        params: Params,
        seed: int,
        validation: Any = None,
        is_parallel: bool = False,
    ) -> None:
        self.X, self.y, self.validation, self.seed = X, y, validation, seed
        self.config = KerasConfig.capture()
        self.estimator, self.params = clone(estimator), dict(params)
        self.grids = [dict(grid) for grid in as_union(space)]
        final = Nesting.of(self.estimator)
        self.prefix, self.is_ours = final.prefix, isinstance(final.model, KerasWrapper)
        """`is_ours` says whether the innermost model is the Keras one."""
        self.fixed = self._check_spellings(final)
        self.source: ModelSource | None = None
        self._cases: list[Any] = []
        fit_spaces = self._absorb(final) if self.is_ours else FitSpaces({})
        self.configure = EstimatorFactory(self.estimator, seed, self.prefix, fit_spaces, {})
        named = self.lattice(self.grids)
        _refuse_trained([self.estimator, *(a.values for g in named.grids for a in g.values())])
        check_keys(self.estimator, named, self.configure)
        self.probe = Probe(self.configure, named, self.data)
        if self.is_ours:
            self._check_data_sets(is_parallel)
            self._check_model(named)
            self._find_unused(named)

    @property
    def wrapper(self) -> KerasWrapper:
        """The user's own model, built and untrained."""
        return self.probe.base[1]

    def lattice(self, grids: Any, max_resolution: int = 10, constraint: Any = None) -> Lattice:
        cases = _Unused(self.prefix, list(self._cases)) if self._cases else None
        return Lattice(grids, max_resolution, constraint, cases)

    def data(self, estimator: Any) -> tuple[Any, Any]:
        X = resolved(self.configure.fit_spaces, self.X, estimator)
        return (X, None) if is_batched(X) else (X, sorted_out(None, self.y)[1])

    def labels(self) -> np.ndarray | None:
        """Give the classes by which rows are stratified."""
        if not self.is_ours:
            return None
        y = sorted_out(None, self.y)[1]
        return targets.class_labels(self.wrapper.model_, y, is_classifier(self.wrapper))

    def classes(self) -> Any:
        """Give every label, as a fold may lack some; for several outputs, by their keys."""
        given = [
            self.y,
            *([] if comes_in_batches(self.validation) else (self.validation or ())[1:2]),
        ]
        parts = [sorted_out(None, y)[1] for y in given if y is not None]
        if not (self.is_ours and parts):
            return None
        if keras.tree.is_nested(parts[0]) or targets.are_several(self.wrapper.model_, parts[0]):
            keyed = list(map(targets.by_key, parts))
            return {
                k: np.unique(np.concatenate([np.ravel(y[k]) for y in keyed if k in y]))
                for k in keyed[0]
            }
        if is_classifier(self.wrapper) and np.ndim(parts[0]):
            return np.unique(np.concatenate([np.ravel(y) for y in parts]))
        return None

    def _check_spellings(self, final: Nesting) -> set[str]:
        """Refuse two settings of one parameter, since one of them would be ignored."""
        fixed = {
            key.removeprefix(final.prefix).removeprefix(final.fit_prefix) for key in self.params
        }
        for grid in self.grids:
            seen = dict.fromkeys(fixed - {"callbacks"}, "an argument of fit")
            for key in (key for key in grid if key.startswith(final.prefix)):
                name = routing.plain_name(key.removeprefix(final.prefix))
                if name in seen:
                    raise ValueError(f"{key!r} is also set by {seen[name]}. Keep one of the two.")
                seen[name] = repr(key)
        if (final.before or final.rescalers) and "validation_data" in fixed:
            raise ValueError(
                "validation_data would reach the model without passing through the transformers. "
                "Use validation_split or epochs='auto', which hold out rows of each fold."
            )
        return fixed

    def _absorb(self, final: Nesting) -> FitSpaces:
        """Move arguments such as `epochs` onto the wrapper, and add its variables to the grids."""
        wrapper = final.model

        def given(name: str) -> Any:
            found = [
                self.params.pop(prefix + name, None)
                for prefix in (final.prefix, final.fit_prefix, "")
            ]
            return next((value for value in found if value is not None), None)

        wrapper.set_params(**{name: v for name in SETTINGS if (v := given(name)) is not None})
        callbacks = hooks.as_list([getattr(wrapper, "fit__callbacks", None), given("callbacks")])
        if type(wrapper).fit is KerasWrapper.fit:
            routing.check_fit_arguments(final.fit_prefix, self.params.keys() - {"groups"})
        if wrapper.model is not None and isinstance(
            source := routing.builder_of(wrapper), ModelSource
        ):
            wrapper.model = self.source = source = copy.copy(source)
            if isinstance(source, TunerSource):
                axes = {
                    k.removeprefix(self.prefix): a
                    for g in Lattice(self.grids).grids
                    for k, a in g.items()
                }
                source.variables = {}
                self._cases.append(unused.explore(source, axes))
            elif isinstance(source, InlineSource) and source.blueprint.is_conditional:
                self._cases.append(source.unused)
        if FitSpaces({"callbacks": wrapper.callbacks}).open:
            callbacks, wrapper.callbacks = [*hooks.as_list(wrapper.callbacks), *callbacks], None
        X = getattr(self.X, "parts", None) if comes_in_batches(self.X) else None
        validation = self.validation if comes_in_batches(self.validation) else None
        of_model = (
            self.source.blueprint.variables.all if isinstance(self.source, InlineSource) else ()
        )
        fit_spaces = FitSpaces(
            {"callbacks": callbacks, "x": X, "validation_data": validation}, of_model
        )
        if callbacks:
            wrapper.fit__callbacks = None if "callbacks" in fit_spaces.open else callbacks
        own = (self.source.space() if self.source else {}) | fit_spaces.space()
        self.grids = [
            {self.prefix + name: span for name, span in own.items() if name not in self.fixed}
            | grid
            for grid in self.grids
        ]
        return fit_spaces

    def _check_data_sets(self, is_parallel: bool) -> None:
        estimator = self.configure({})
        wrapper = Nesting.of(estimator).model
        for name, data, steps in (
            ("x", self.X, "steps_per_epoch"),
            ("validation_data", self.validation, "validation_steps"),
        ):
            limit = self.params.get(steps, getattr(wrapper, f"fit__{steps}", None))
            check_batches(
                name,
                resolved(self.configure.fit_spaces, data, estimator),
                (steps, limit),
                is_parallel,
            )
        if not comes_in_batches(self.X):
            return
        if self.validation is None:
            raise TypeError(
                "X comes in batches, which cannot be split. Use AutoKerasSearchCV with "
                "validation_data."
            )
        named = self.fixed | {routing.plain_name(key) for grid in self.grids for key in grid}
        if "batch_size" in named - routing.builder_arguments(wrapper).keys():
            raise ValueError(
                "A data set is already batched, so there is no batch size to set or search. Drop "
                "batch_size, or make the data set in a function that is marked @keras.searchable."
            )
        if "sample_weight" in named:
            raise ValueError("A data set brings its own targets and weights. Drop sample_weight.")

    def _check_model(self, named: Lattice) -> None:
        try:
            wrapper = self.wrapper
        except ValueError as error:
            if is_batched(X := self.data(self.configure({}))[0]) and "shape" in str(error):
                error.add_note(
                    f"A batch has shape {_shapes(first_rows(X))}. Is .batch(32) missing?"
                )
            raise
        refuse_hidden_spaces(wrapper.model_)
        X, y = self.data(wrapper if CANDIDATE in vars(wrapper) else self.configure({}))
        leaks.refuse_trained_layers(wrapper.model_, X, y)
        for key in sorted({key for grid in named.grids for key in grid}):
            if key.removeprefix(self.prefix).startswith(("optimizer__", "loss__")):
                self.probe.check_applies(key)
        if Nesting.of(self.estimator).before or is_batched(X):
            return
        training.check_rows(
            wrapper.model_, wrapper._data(*sorted_out(X, y)), "data", only_gaps=False
        )
        if self.validation is not None and not comes_in_batches(self.validation):
            if (
                is_classifier(wrapper)
                and np.ndim(y) == 1
                and len(known := self.classes()) > len(wrapper.classes_)
            ):
                wrapper._forget(known)
                wrapper.initialize(X, y)
            training.check_rows(
                wrapper.model_,
                wrapper._validation(self.validation),
                "validation_data",
                only_gaps=False,
            )

    def _find_unused(self, named: Lattice) -> None:
        if len(named.grids) > 1 or isinstance(self.source, TunerSource):
            return
        names = routing.builder_arguments(self.wrapper).keys() - routing.own_parameters()
        if isinstance(self.source, InlineSource):
            names = {v.name for v in self.source.blueprint.variables.all if v.reaches_own_code}
        keys = {routing.plain_name(key.removeprefix(self.prefix)): key for key in named.grids[0]}
        axes = {
            keys[n].removeprefix(self.prefix): named.grids[0][keys[n]]
            for n in sorted(names & keys.keys())
        }
        base = self.probe.base[0]

        def build(params: Params) -> keras.Model:
            return self.probe.build(base | {self.prefix + k: v for k, v in params.items()}).model_

        if (cases := unused.compare_builds(axes, build)).ever:
            self._cases.append(cases)
            self.configure.fallback = {
                k: v for k, v in base.items() if k.removeprefix(self.prefix) in cases.ever
            }


@dataclass
class _Unused:
    """Names the variables that any of `cases` leaves unused. Those know no step's prefix."""

    prefix: str
    cases: Sequence[Any]

    def __call__(self, params: Params) -> Collection[str]:
        own = {
            k.removeprefix(self.prefix): v for k, v in params.items() if k.startswith(self.prefix)
        }
        return {self.prefix + name for unused in self.cases for name in unused(own)}


def _refuse_trained(obj: Any) -> None:
    models = [wrapper.model for wrapper in wrappers_in(obj)]
    if any(isinstance(model, keras.Model) and leaks.shows_training(model) for model in models):
        raise ValueError(
            "This Keras model has been trained, so it may have seen the test rows and its scores "
            "could not be trusted. Pass a function that builds it afresh, or one that loads it if "
            "it was trained on other data."
        )


def _shapes(rows: Rows) -> Any:
    return keras.tree.map_structure(lambda array: str(array.shape), rows.parts[0])


def _is_estimator(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return holds_wrapper(value) or any(hasattr(i, "get_params") for i in keras.tree.flatten(items))
