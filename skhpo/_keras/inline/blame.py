"""Say which of the user's layers a failed build is about."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from skhpo._keras.backends.keras_internals import all_layers, calls_of
from skhpo._keras.inline.deferred import OpenChoicesError, Plan, title

places: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
"""Where the user wrote each layer."""


class BuildError(ValueError):
    """One combination of values gives no model."""


@contextmanager
def pointing_at(plan: Plan | None) -> Iterator[None]:
    """Blame an error on the layer that was running, and failing that on `plan`."""
    try:
        yield
    except (BuildError, OpenChoicesError):
        raise
    except Exception as error:
        running = (f.f_locals.get("operation") for f, _ in traceback.walk_tb(error.__traceback__))
        layers = [layer for layer in running if isinstance(layer, keras.Layer)]
        written = [layer for layer in layers if layer in places] or layers[:1]
        if written:
            raise _error(describe(written[-1]), error) from error
        if plan is None:
            raise
        what = title(plan.function) + (f" {plan.name!r}" if plan.name else "")
        raise _error(what + (f" at {plan.place}" if plan.place else ""), error) from error


def check_sizes(model: keras.Model) -> None:
    """Keras lets a pooling layer shrink its input to nothing, and then trains on that."""
    for layer in all_layers(model)[1:]:
        for inputs, outputs in calls_of(layer):
            empty = [tensor.shape for tensor in outputs if 0 in tensor.shape]
            if empty and not any(0 in tensor.shape for tensor in inputs):
                raise _error(describe(layer), f"Its output is empty, with shape {empty[0]}.")


def describe(layer: keras.Layer) -> str:
    place = places.get(layer)
    return f"{title(layer)} {layer.name!r}" + (f" at {place}" if place else "")


def _error(culprit: str, cause: Any) -> BuildError:
    return BuildError(f"{culprit} cannot be built with these values. {cause}")
