"""An open model as the builder function of a scikit-learn wrapper."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Mapping
from typing import Any

import keras

from skhpo._keras import turns
from skhpo._keras.building import shows_training
from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.deferred import Deferred, OpenChoicesError
from skhpo.strategies.lattice import Params, as_union


class Builder:
    """Takes each variable of the model as an argument, under its readable name."""

    def __init__(self, model: Any) -> None:
        self.blueprint = Blueprint(model)

    @property
    def arguments(self) -> dict[str, inspect.Parameter]:
        # A name such as "dense.units" cannot be in a signature.
        required = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY)
        return dict.fromkeys(["meta", *self.blueprint.variables.space()], required)

    def __call__(self, meta: Mapping[str, Any], **params: Any) -> keras.Model:
        variables = self.blueprint.variables
        if missing := sorted(variables.space().keys() - variables.unused(params) - params.keys()):
            raise OpenChoicesError(
                f"The model still has open choices ({', '.join(missing)}). Tune it with "
                "AutoKerasSearchCV, or give them values with set_params."
            )

        def shape(model: keras.Model) -> None:
            if isinstance(model, keras.Sequential) and not model.built and "X_shape_" in meta:
                model.build((None, *meta["X_shape_"][1:]))

        return self.blueprint.build(params, shape)

    def example(self) -> keras.Model:
        """Give some candidate, from which to read the loss."""
        with turns.seeded(0):
            return self.blueprint.first(self.blueprint.build)[1]

    def join(self, space: Any, prefix: str) -> Any:
        """Add the model's variables to each grid. One that the user names there wins."""
        own = {prefix + name: span for name, span in self.blueprint.variables.space().items()}
        grids = [own | dict(grid) for grid in as_union(space)]
        return grids[0] if isinstance(space, Mapping) else grids

    def unused(self, prefix: str, params: Params) -> Collection[str]:
        own = {key.removeprefix(prefix): v for key, v in params.items() if key.startswith(prefix)}
        return {prefix + name for name in self.blueprint.variables.unused(own)}


def as_builder(model: Any) -> Any:
    """Give a `Builder` for a model that has choices left, and anything else as it is."""
    if isinstance(model, keras.Model):
        own = vars(model)
        is_open = "_plan" in own or ("_search" in own and own["_search"].chosen is None)
        return Builder(model) if is_open and not shows_training(model) else model
    return Builder(model) if isinstance(model, Deferred) else model
