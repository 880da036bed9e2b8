"""After a search: any trial's model, and the arguments of `fit` that go with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from skhpo._keras import checkpoints, targets
from skhpo._keras.adapting import Adaptation
from skhpo._keras.building import output_shapes
from skhpo._keras.compiling import tune_optimizer
from skhpo._keras.inline.blueprint import Blueprint
from skhpo._keras.inline.deferred import is_open
from skhpo._keras.inline.fit_spaces import FitSpaces
from skhpo._keras.inline.resolution import Adopt
from skhpo._keras.inputs import Inputs
from skhpo._keras.rows import Rows, is_batched, sorted_out
from skhpo.strategies.lattice import Params


@dataclass
class ModelFactory:
    blueprint: Blueprint
    fit_spaces: FitSpaces
    fixed: Params
    """The settings that the search was given as one value, and a value for unused variables."""
    inputs: Inputs
    targets: Any
    is_autoencoder: bool
    """Whether the search, having no `y`, took `x` as the target."""
    head: Rows
    """Enough of the inputs to create a model's weights."""
    shape: tuple[int | None, ...] | None
    """That of a data set's batches, in which some lengths may vary."""
    adapt_on: Any
    """The search's `x`, if the model has layers to adapt."""
    steps: int | None
    """How many batches of it to read."""

    def __getstate__(self) -> dict[str, Any]:
        """A `tf.data.Dataset` cannot be stored."""
        is_storable = not (is_batched(self.adapt_on) or self.fit_spaces.open.keys() - {"callbacks"})
        return (
            vars(self)
            if is_storable
            else vars(self) | {"adapt_on": None, "fit_spaces": FitSpaces({})}
        )

    @property
    def translates(self) -> bool:
        """Whether the search took data in a form that Keras does not."""
        parts = getattr(self.targets, "encoders_", {None: self.targets}).values()
        is_encoded = any(getattr(e, "encodes_", False) or getattr(e, "shape_", None) for e in parts)
        is_table = not issubclass(getattr(self.targets, "form_", dict), dict | list | tuple)
        has_text = any(dtype is object for dtype in self.head.dtypes)
        return (
            is_encoded
            or is_table
            or bool(getattr(self.targets, "order_", None))
            or has_text
            or self.is_autoencoder
            or self.inputs.by_name_ is not None
        )

    def make(
        self,
        params: Params,
        weights: checkpoints.Weights | None,
        x: Any = None,
        adopt: Adopt | None = None,
    ) -> keras.Model:
        """Build a trial's model: with `adopt` from the user's own objects, and else from copies."""
        params, adaptation = self.fixed | params, Adaptation()

        def private() -> keras.Model:
            return self.blueprint.build(params)

        data = getattr(weights, "adapted_on", None)
        if data is None and self.adapt_on is not None:
            given = self.fit_spaces.resolve(self.adapt_on if x is None else x, params)
            data = given if is_batched(given) else Rows(self.inputs.transform(given))
        if data is not None:  # this finds the vocabularies, which the shapes depend on
            adaptation.adapt(adaptation.build(private), data, self.steps, private)
        model = adaptation.build(
            private if adopt is None else lambda: self.blueprint.assemble(params, None, adopt)
        )
        if data is not None:
            adaptation.adapt(model, data, self.steps, private)
        output_shapes(model, self.head, self.shape)
        if "learning_rate" in params and "learning_rate" not in self.blueprint.variables.space():
            tune_optimizer(model, {"learning_rate": params["learning_rate"]})
        if weights is not None:
            checkpoints.restore(model, weights)
        return model

    def resolved(self, arguments: dict[str, Any], params: Params) -> dict[str, Any]:
        """Give the arguments of `fit` with a trial's values in the place of their spaces."""
        is_searched = {
            name
            for name, value in arguments.items()
            if name in ("x", "validation_data", "callbacks") and is_open(value)
        }
        return arguments | {
            n: self.fit_spaces.resolve(arguments[n], self.fixed | params) for n in is_searched
        }

    def tuned(
        self, arguments: dict[str, Any], params: Params, epochs: int | None
    ) -> dict[str, Any]:
        """Add what a trial has chosen to the arguments of `fit`, and translate their data."""
        x, y, params = arguments.get("x"), arguments.get("y"), self.fixed | params
        found = {"epochs": arguments.get("initial_epoch", 0) + (epochs or 1)} | arguments
        if is_batched(x):
            return found
        if found.get("batch_size") is None and "batch_size" in params:
            found["batch_size"] = int(params["batch_size"])
        class_weight = found.get("class_weight") or params.get("class_weight")
        if class_weight is not None and (self.translates or isinstance(class_weight, str)):
            by_class = targets.class_weights(targets.single_labels(y), class_weight, None)
            given = found.get("sample_weight")
            found |= {
                "class_weight": None,
                "sample_weight": by_class * (1 if given is None else np.asarray(given)),
            }
        if self.translates:
            found["x"], found["y"] = self.translated(x, y, is_fit=True)
            found["sample_weight"] = self.arranged(found.get("sample_weight"))
            if isinstance(watched := found.get("validation_data"), list | tuple):
                x, y, weights = watched[0], (*watched, None)[1], watched[2:]
                found["validation_data"] = (
                    *self.translated(x, y, is_fit=True),
                    *map(self.arranged, weights),
                )
        return found

    def arranged(self, weights: Any) -> Any:
        """Give the weights of several outputs in the form of their translated targets."""
        is_several = isinstance(self.targets, targets.Several)
        return self.targets.arranged(weights) if is_several else weights

    def translated(self, x: Any, y: Any, is_fit: bool = False) -> tuple[Any, Any]:
        if is_batched(x):
            return x, y
        x, y = sorted_out(x, y)
        x = self.inputs.transform(x)
        if y is not None:
            y = targets.encode(self.targets, y)
        elif is_fit and self.is_autoencoder:
            y = x
        x, y, *_ = *Rows(x, y, keeps_sparse=self.inputs.keeps_sparse_).whole(), None
        return x, y
