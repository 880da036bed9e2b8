"""What a back end does, and what it is told."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import keras

from skhpo._keras.backends import keras_internals
from skhpo._keras.rows import Data, Rows

DEFAULT_BATCH_SIZE = 32


@dataclass
class FitOptions:
    """Fields without a comment are the arguments of `keras.fit`."""

    epochs: int = 1
    initial_epoch: int = 0
    batch_size: int | None = None
    shuffle: bool | str = True
    callbacks: Sequence[keras.callbacks.Callback] = ()
    validation_data: Data | None = None
    validation_batch_size: int | None = None
    validation_freq: int | list[int] = 1
    steps_per_epoch: int | None = None
    validation_steps: int | None = None
    class_weight: dict[int, float] | None = None
    verbose: int | str = 0
    check: Callable[[], None] = field(default=lambda: None)
    """Called between steps; it raises to end the fit."""
    wait_for: Callable[[Callable[[], Any]], Any] = field(default=lambda work: work())
    """Runs work that holds none of the user's code, perhaps on another thread."""


class Outputs(NamedTuple):
    """What a model gives for some rows."""

    values: Any
    """Nested as the model returns them."""
    attachments: list[dict[str, Any]]
    """For each of the flattened values, any mask and logits that Keras passes on to a loss."""

    @classmethod
    def of(cls, model: keras.Model, x: Any) -> Outputs:
        values = keras_internals.call_for_inference(model, x)
        return cls(values, list(map(keras_internals.attachments, keras.tree.flatten(values))))

    def only(self, place: int) -> Outputs:
        """Give one of several outputs."""
        return Outputs(keras.tree.flatten(self.values)[place], [self.attachments[place]])

    def without_logits(self) -> Outputs:
        kept = [{k: v for k, v in each.items() if k != "logits"} for each in self.attachments]
        return Outputs(self.values, kept)

    def tensors(self) -> Any:
        """Give the values as a loss or a metric would get them within Keras."""
        pairs = zip(keras.tree.flatten(self.values), self.attachments, strict=True)
        flat = [keras_internals.attach(values, **attached) for values, attached in pairs]
        return keras.tree.pack_sequence_as(self.values, flat)


class Backend(Protocol):
    """A module that trains and runs models exactly as `keras.fit` and its siblings do."""

    def fit(self, model: keras.Model, data: Data, options: FitOptions) -> None: ...

    def evaluate(
        self, model: keras.Model, data: Data, batch_size: int | None, steps: int | None
    ) -> dict[str, Any]: ...

    def forward(
        self, model: keras.Model, rows: Rows, batch_size: int, needs_logits: bool
    ) -> Outputs: ...

    def predict(self, model: keras.Model, rows: Rows, batch_size: int) -> Any: ...


def overrides(model: keras.Model, *methods: str) -> bool:
    """Say whether the user has replaced any of these methods of `keras.Model`."""
    homes = [str(getattr(getattr(model, name), "__module__", None)) for name in methods]
    return not all(home.startswith(("keras.", "skhpo.")) for home in homes)
