"""Adapt the preprocessing layers that the user has left unadapted, on one fit's training rows.

The size of a vocabulary decides the shapes of later layers. So once it is known, the model is
built again, and each lookup layer that the builder makes gets its vocabulary as it is made.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from skhpo._keras.backends import keras_internals, runtime
from skhpo._keras.backends.keras_internals import IndexLookup
from skhpo._keras.rows import Data, chunks, concatenate

_ROWS_AT_ONCE = 2048
_NUMBER = "_place_in_build"
_OPEN_WIDTH = (
    "If this follows an unadapted lookup or TextVectorization layer, give that max_tokens and "
    "pad_to_max_tokens=True, or pass a function that builds the model to AutoKerasSearchCV."
)
_building = threading.local()


class Adaptation:
    """The vocabularies found so far, by the order in which the builder makes their layers."""

    def __init__(self) -> None:
        self._vocabularies: dict[int, tuple[Any, Any]] = {}

    def build(self, make: Callable[[], keras.Model]) -> keras.Model:
        outer = getattr(_building, "state", None)
        _building.state = self._vocabularies, itertools.count()
        try:
            return make()
        except ValueError as error:
            if "must be fully-defined" in str(error):
                error.add_note(_OPEN_WIDTH)
            raise
        finally:
            _building.state = outer

    def adapt(
        self, model: keras.Model, data: Data, steps: int | None, make: Callable[[], keras.Model]
    ) -> keras.Model:
        """Give `model` with its layers adapted to `data`, or another from `make` if need be."""
        n_built_with, done = len(self._vocabularies), []
        while True:
            is_outdated = len(self._vocabularies) > n_built_with
            waiting = [layer for layer in unadapted(model) if layer not in done]
            try:
                reached = _first_reached(model, waiting, data, steps) if waiting else None
            except Exception:
                if not is_outdated:
                    raise
                reached = None
            if reached is not None:
                self._adapt(*reached)
                done += keras_internals.all_layers(reached[0])
            elif is_outdated:
                n_built_with, model = len(self._vocabularies), self.build(make)
            else:
                return model

    def _adapt(self, layer: keras.Layer, values: Any) -> None:
        with contextlib.redirect_stdout(io.StringIO()):  # it shows progress bars
            layer.adapt(runtime.as_dataset(values) if isinstance(values, dict) else values)
        if _NUMBER in getattr(lookup := keras_internals.lookup_of(layer), "__dict__", ()):
            words = lookup.get_vocabulary()
            weights = (
                lookup.idf_weights.numpy()[: len(words)] if lookup.output_mode == "tf_idf" else None
            )
            self._vocabularies.setdefault(vars(lookup)[_NUMBER], (words, weights))


def unadapted(model: keras.Model) -> list[keras.Layer]:
    return [layer for layer in keras_internals.all_layers(model) if _is_unadapted(layer)]


def _is_unadapted(layer: keras.Layer) -> bool:
    if (lookup := keras_internals.lookup_of(layer)) is not None:
        return keras_internals.lacks_vocabulary(lookup)
    if isinstance(layer, keras.layers.Normalization) and layer.input_mean is None:
        mean, variance = layer.get_weights()[:2] if layer.built else (0, 1)
        return bool(np.all(mean == 0) and np.all(variance == 1))
    if isinstance(layer, keras.layers.Discretization):
        return layer.bin_boundaries is None
    return isinstance(layer, keras.utils.FeatureSpace) and not keras_internals.is_adapted(layer)


class _Reached(BaseException):
    """Ends a call of the model at a layer, with that layer and its input."""


def _first_reached(
    model: keras.Model, layers: list[keras.Layer], data: Data, steps: int | None
) -> tuple[keras.Layer, Any] | None:
    """Run the model up to the first of `layers` that it calls, and give all that gets there."""
    pieces = []
    with _stopping_at(layers), keras.StatelessScope():
        for rows in (
            part for chunk in chunks(data, steps) for part in chunk.batches(_ROWS_AT_ONCE)
        ):
            try:
                model.call(rows.inputs())  # `__call__` would build the layers further on
            except _Reached as reached:
                layer, values = reached.args
                pieces.append(keras.tree.map_structure(keras.ops.convert_to_numpy, values))
            else:
                return None
    return layer, concatenate(pieces)


@contextlib.contextmanager
def _stopping_at(layers: list[keras.Layer]) -> Iterator[None]:
    def stop(layer: keras.Layer, *args: Any, **kwargs: Any) -> None:
        raise _Reached(layer, [*args, *kwargs.values()][0])

    with contextlib.ExitStack() as undo:
        for layer in layers:
            cls = type(layer)
            undo.callback(object.__setattr__, layer, "__class__", cls)
            object.__setattr__(layer, "__class__", type(cls.__name__, (cls,), {"__call__": stop}))
        yield


def _enrol(lookup: Any) -> None:
    """Number a lookup in the build that is under way, and give it its vocabulary if that is known.

    One from outside the builder is put back as it was after each build.
    """
    state = getattr(_building, "state", None)
    if state and _NUMBER not in vars(lookup) and keras_internals.lacks_vocabulary(lookup):
        vocabularies, numbers = state
        vars(lookup)[_NUMBER] = number = next(numbers)
        if number in vocabularies:
            lookup.set_vocabulary(*vocabularies[number])


def _patch_keras() -> None:
    """Let a builder use layers that are adapted later. Outside a build, nothing changes."""
    initialise, output_shape = IndexLookup.__init__, IndexLookup.compute_output_shape
    vocabulary_size, features = IndexLookup.vocabulary_size, keras.utils.FeatureSpace

    @functools.wraps(initialise)
    def numbered(lookup: Any, *args: Any, **kwargs: Any) -> None:
        vars(lookup)[_NUMBER] = None  # it asks for its own size before it is complete
        initialise(lookup, *args, **kwargs)
        del vars(lookup)[_NUMBER]
        _enrol(lookup)

    @functools.wraps(vocabulary_size)
    def known_size(lookup: Any) -> Any:
        _enrol(lookup)
        return vocabulary_size(lookup)

    @functools.wraps(output_shape)
    def of_some_width(lookup: Any, input_shape: Any) -> Any:
        _enrol(lookup)
        shape = output_shape(lookup, input_shape)
        is_open = _NUMBER in vars(lookup) and lookup.output_mode != "int" and shape[-1] is None
        return (*shape[:-1], 2) if is_open else shape

    def before_adapting(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(method)
        def call(own: keras.utils.FeatureSpace) -> Any:
            if getattr(_building, "state", None):
                keras_internals.mark_adapted(own)
            return method(own)

        return call

    IndexLookup.__init__, IndexLookup.compute_output_shape = numbered, of_some_width
    IndexLookup.vocabulary_size = known_size
    features.get_inputs = before_adapting(features.get_inputs)
    features.get_encoded_features = before_adapting(features.get_encoded_features)


_patch_keras()
