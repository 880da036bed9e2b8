"""From a trial's parameters to its model, with the learning rate and batch size that go with it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import keras

from skhpo._keras import compiling
from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.data import Sample
from skhpo._keras.inline.resolution import Adopt
from skhpo.strategies.lattice import Params


@dataclass
class Maker:
    blueprint: Blueprint
    sample: Sample
    fixed: Params = field(default_factory=dict)
    """The learning rate and the batch size, where they were given as one value."""

    def for_trial(self, params: Params) -> keras.Model:
        return self._tuned(self.blueprint.build(params, self.sample.shape), params)

    def for_good(self, params: Params, adopt: Adopt) -> keras.Model:
        return self._tuned(self.blueprint.assemble(params, self.sample.shape, adopt), params)

    def batch_size(self, params: Params) -> int | None:
        size = (self.fixed | params).get("batch_size")
        return None if size is None else int(size)

    def _tuned(self, model: Any, params: Params) -> keras.Model:
        if not model.compiled:
            raise ValueError(
                "The model is not compiled, so it has no loss to train on. Call "
                "model.compile(optimizer=..., loss=..., metrics=...) before model.search()."
            )
        is_own = any(variable.name == "learning_rate" for variable in self.blueprint.variables.all)
        if (rate := (self.fixed | params).get("learning_rate")) is not None and not is_own:
            compiling.tune_optimizer(model, {"learning_rate": rate})
        return model
