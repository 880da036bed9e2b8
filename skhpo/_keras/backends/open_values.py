"""Trace a dense network with the values that people search left open, so that one graph serves all.

Keras's layers take sizes from their tensors and variables. While those say "unknown", a trace
cannot depend on them: it either holds for any width or raises. Dropout rates and penalties go in
as variables.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers, regularizers

from skhpo._keras.backends import keras_internals, tensorflow_internals
from skhpo.fingerprint import Reader

PROVEN_LAYERS = (
    *(layers.InputLayer, layers.Dense, layers.Activation, layers.ReLU, layers.LeakyReLU),
    *(layers.Dropout, layers.GaussianNoise, layers.BatchNormalization, layers.LayerNormalization),
    *(layers.Flatten, layers.Normalization, layers.Add, layers.Concatenate),
)
_FRACTIONS = {layers.Dropout: "rate", regularizers.L1: "l1", regularizers.L2: "l2"}


class OpenValues:
    """What the graphs of one model leave open."""

    def __init__(self, model: keras.Model) -> None:
        # Losses and metrics branch on the shapes of outputs, and a size of 1 broadcasts.
        ends = keras.tree.flatten(keras_internals.graph_of(model))
        known = {1, *(size for end in ends for size in end.shape)}
        parts = keras_internals.all_layers(model)
        self.widths = {part.units for part in parts if type(part) is layers.Dense} - known
        self._fractions: list[tuple[Any, str, tf.Variable]] = []

    @staticmethod
    def is_proven(model: keras.Model) -> bool:
        parts = (p for p in keras_internals.all_layers(model) if not isinstance(p, keras.Model))
        has_graph = keras_internals.graph_of(model) is not None
        return has_graph and all(type(part) in PROVEN_LAYERS for part in parts)

    def readers(self) -> dict[type, Reader]:
        """Give readers for a fingerprint that leaves these values out."""
        own = {kind: partial(self._read, name) for kind, name in _FRACTIONS.items()}
        return {**keras_internals.WITHOUT_WIDTHS, **own}

    def shape(self, whole: Iterable[int]) -> tuple[int | None, ...]:
        return tuple(None if size in self.widths else size for size in whole)

    @contextmanager
    def hidden(self, variables: Iterable[keras.Variable]) -> Iterator[None]:
        """Hide the widths in the shapes of `variables`, and the fractions that have been read."""
        with ExitStack() as undo:
            for variable in variables:
                if None in (shape := self.shape(variable.shape)):
                    undo.enter_context(tensorflow_internals.declared_as(variable.value, shape))
                    undo.enter_context(keras_internals.declared_as(variable, shape))
            for owner, name, variable in self._fractions:
                undo.callback(vars(owner).update, {name: getattr(owner, name)})
                vars(owner)[name] = _Fraction(variable)
            yield

    def _read(self, name: str, owner: Any) -> list[Any]:
        if not (isinstance(value := getattr(owner, name), float) and 0 < value < 1):
            return keras_internals.read_without(owner)
        variable = tf.Variable(value, trainable=False, dtype=keras.config.floatx())
        self._fractions.append((owner, name, variable))
        return [*keras_internals.read_without(owner, name), variable]


class _Fraction(tensorflow_internals.TensorLike):
    """Stands for any number between 0 and 1. Whatever would tell two of them apart raises."""

    def __mul__(self, other: Any) -> Any:
        return self.variable * other

    def __gt__(self, other: object) -> bool:
        return self._end(other) == 0

    def __eq__(self, other: object) -> bool:
        self._end(other)
        return False

    def _end(self, other: object) -> object:
        if other not in (0, 1):
            raise TypeError(f"An open fraction cannot be compared with {other!r}.")
        return other
