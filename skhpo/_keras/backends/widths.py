"""Trace a dense network with its hidden widths left open, so that one graph serves every width.

Keras's layers take sizes from their tensors and variables. While those say "unknown", a trace
cannot depend on them: it either holds for any width or raises.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from contextlib import ExitStack, contextmanager

import keras
from keras import layers

from skhpo._keras.backends import keras_internals, tensorflow_internals

PROVEN_LAYERS = (
    *(layers.InputLayer, layers.Dense, layers.Activation, layers.ReLU, layers.LeakyReLU),
    *(layers.Dropout, layers.GaussianNoise, layers.BatchNormalization, layers.LayerNormalization),
    *(layers.Flatten, layers.Normalization, layers.Add, layers.Concatenate),
)


def hidden_widths(model: keras.Model) -> frozenset[int]:
    """Give the widths that may be left open, if the model is made of proven layers only."""
    parts = [p for p in keras_internals.all_layers(model) if not isinstance(p, keras.Model)]
    graph = keras_internals.graph_of(model)
    if graph is None or not all(type(part) in PROVEN_LAYERS for part in parts):
        return frozenset()
    # Losses and metrics branch on the shapes of outputs, and a size of 1 broadcasts.
    known = {1, *(size for end in keras.tree.flatten(graph) for size in end.shape)}
    return frozenset(part.units for part in parts if type(part) is layers.Dense) - known


def open_shape(shape: Iterable[int], widths: Set[int]) -> tuple[int | None, ...]:
    return tuple(None if size in widths else size for size in shape)


@contextmanager
def left_open(variables: Iterable[keras.Variable], widths: Set[int]) -> Iterator[None]:
    with ExitStack() as stack:
        for variable in variables:
            if not widths.isdisjoint(variable.shape):
                shape = open_shape(variable.shape, widths)
                stack.enter_context(tensorflow_internals.declared_as(variable.value, shape))
                stack.enter_context(keras_internals.declared_as(variable, shape))
        yield
