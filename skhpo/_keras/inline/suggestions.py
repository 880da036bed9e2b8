"""Add the learning rate and the batch size to a model's own variables."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import keras
import numpy as np

from skhpo._keras import graphs, inference
from skhpo._keras.compiling import learning_rate
from skhpo._keras.inline.blame import BuildError
from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.data import Data
from skhpo._keras.inline.deferred import is_space
from skhpo._keras.inline.maker import Maker
from skhpo._keras.inline.settings import Settings
from skhpo._keras.trainer import DEFAULT_BATCH_SIZE
from skhpo.strategies.axis import make_axis
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Candidate

_MOST_CHOICES = 8


def variations(maker: Maker, base: Params) -> list[keras.Model]:
    """Build the ends or choices of each variable that may change the optimizer or the loss."""
    models, grid = [], maker.blueprint.lattice().grids[0]
    for variable in maker.blueprint.variables.all:
        axis = grid[variable.name]
        values = [axis.values[0], axis.values[-1]] if axis.n_ordered else axis.values
        for value in values[:_MOST_CHOICES] if variable.may_compile else ():
            with contextlib.suppress(BuildError):
                models.append(maker.for_trial(base | {variable.name: value}))
    return models


def given(blueprint: Blueprint, settings: Settings) -> tuple[Params, Params]:
    """Sort the search's `learning_rate` and `batch_size` into spaces and fixed values."""
    spaces: Params = {}
    fixed: Params = {}
    for name in ("learning_rate", "batch_size"):
        if (value := getattr(settings, name)) is not None:
            is_searched = is_space(value) or isinstance(value, Sequence | np.ndarray)
            (spaces if is_searched else fixed)[name] = value
            _check(name, make_axis(name, value, 10).values if is_searched else [value])
    if settings.learning_rate is not None and (own := _own_rate(blueprint)):
        raise ValueError(f"learning_rate is also set by the space {own!r}. Keep one of the two.")
    if settings.learning_rate is not None and _is_scheduled(settings):
        raise ValueError("learning_rate is also set by a LearningRateScheduler. Keep one of them.")
    return spaces, fixed


def inferred(
    blueprint: Blueprint, models: Sequence[keras.Model], data: Data, settings: Settings
) -> Params:
    spaces: dict[str, Any] = {}
    # A model that compiles and steps in its own way may never use `model.optimizer`.
    has_own_optimizers = all(graphs.overrides(models[0], m) for m in ("compile", "train_step"))
    is_taken = settings.learning_rate is not None or _own_rate(blueprint) or _is_scheduled(settings)
    if not (is_taken or has_own_optimizers):
        spaces["learning_rate"] = inference.rate_range(models)
    if settings.batch_size is None and not data.is_batched:
        n_rows = min(len(fold.train) for fold in data.folds)
        spaces["batch_size"] = inference.batch_range(models[0], n_rows, DEFAULT_BATCH_SIZE)
    return {name: space for name, space in spaces.items() if space is not None}


def own_candidate(lattice: Lattice, base: Params, model: keras.Model) -> Candidate | None:
    """Give the model's own rate and Keras's batch size, with the middle of the other variables."""
    params, own = dict(base), {"learning_rate": learning_rate(model)}
    for name, axis in lattice.grids[0].items():
        if name not in params:
            value = own.get(name, DEFAULT_BATCH_SIZE)
            params[name] = value if value in axis else axis.values[axis.nearest(value) or 0]
    unused = lattice.unused(params) if lattice.unused else ()
    return lattice.locate({name: value for name, value in params.items() if name not in unused})


def _check(name: str, values: Sequence[Any]) -> None:
    for value in values:
        if name == "batch_size" and not (isinstance(value, Integral) and int(value) > 0):
            raise ValueError(f"batch_size must be a whole number of at least 1, got {value!r}.")
        if not (callable(value) or (isinstance(value, Real) and float(value) > 0)):
            raise ValueError(f"learning_rate must be above 0 or be a schedule, got {value!r}.")


def _own_rate(blueprint: Blueprint) -> str | None:
    return next((v.name for v in blueprint.variables.all if "learning_rate" in v.name), None)


def _is_scheduled(settings: Settings) -> bool:
    return any(isinstance(c, keras.callbacks.LearningRateScheduler) for c in settings.callbacks)
