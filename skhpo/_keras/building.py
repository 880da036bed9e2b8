"""Get from a builder or a model instance a model that shares no state with the user's objects."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras

from skhpo._keras.backends import keras_internals, runtime
from skhpo._keras.backends.base import overrides
from skhpo._keras.backends.keras_internals import STATEFUL, name_counts, to_snake_case
from skhpo._keras.rows import Rows
from skhpo.fingerprint import Reader, walk
from skhpo.pickling import deep_copy

_METRIC_NAMES = [to_snake_case(name) for name in dir(keras.metrics) if name[0].isupper()]
_HOLDERS: dict[type, Reader] = {
    type(functools.cache(len)): gc.get_referents,  # what a cached loader has returned
    **dict.fromkeys(runtime.TENSOR_TYPES, lambda leaf: []),
}


def build_privately(builder: Callable[..., Any], arguments: dict[str, Any]) -> keras.Model:
    """Call `builder`. The Keras objects that it can reach are as they were afterwards."""
    forget_metric_names()
    restore = snapshot((builder, arguments))
    try:
        model = builder(**arguments)
        if not isinstance(model, keras.Model):
            raise TypeError(
                f"The function {getattr(builder, '__name__', builder)} returned {model!r}. "
                "It must return a Keras model: is its `return` missing?"
            )
        kept = {id(obj) for obj in _reached((builder, arguments)) if _is_trained_with(obj)}
        if kept and any(id(obj) in kept for obj in _reached(model)):
            return copy_model(model)
        return model
    finally:
        restore()


def copy_model(model: keras.Model) -> keras.Model:
    """Copy a model, under the distribution strategy that it was made under."""
    strategy = getattr(model, "distribute_strategy", None)
    with nullcontext() if strategy is None else strategy.scope():
        return deep_copy(model)


def output_shapes(model: keras.Model, rows: Rows, shape: tuple[Any, ...] | None = None) -> Any:
    """Create the weights that `model` lacks, and give its outputs for their shapes and types.

    A model that only its own `train_step` can run gives `None`. `shape` is that of all batches of
    a single input, where some lengths may vary.
    """
    given = [array.shape[1:] for array in keras.tree.flatten(rows.parts[0]) if array is not None]
    if isinstance(model, keras.Sequential) and not model.built and hasattr(rows.parts[0], "shape"):
        keras_internals.build_stack(model, shape or (None, *given[0]))
    graph = None if overrides(model, "call") else keras_internals.graph_of(model)
    # Keras adjusts some inputs that differ from the declared ones. A call tells, or says why not.
    if graph and [tensor.shape[1:] for tensor in keras.tree.flatten(graph[0])] == given:
        return graph[1]
    try:
        with keras.StatelessScope():  # a stateful layer must not remember these rows
            return keras_internals.call_for_inference(model, rows.inputs())
    except Exception:
        if overrides(model, "train_step"):
            return None
        raise


def declared_inputs(model: keras.Model) -> Any:
    """Give the model's symbolic inputs, nested as it takes them, or `None` if it has none."""
    graph = keras_internals.graph_of(model)
    return graph and graph[0]


def fixed_batch_size(model: keras.Model) -> int | None:
    inputs = keras.tree.flatten(declared_inputs(model))
    return next((tensor.shape[0] for tensor in inputs if tensor is not None), None)


def is_stateful(model: keras.Model) -> bool:
    return any(getattr(layer, "stateful", False) for layer in keras_internals.all_layers(model))


def forget_metric_names() -> None:
    """Otherwise the second build's AUC is "auc_1", and a callback finds no "val_auc"."""
    for name in _METRIC_NAMES:
        name_counts().pop(name, None)


def snapshot(root: Any) -> Callable[[], None]:
    """Give a function that puts the Keras objects which `root` reaches back as they are now."""
    before = [_Snapshot(obj) for obj in _reached(root)]

    def restore() -> None:
        for each in before:
            each.restore()

    return restore


def _reached(root: Any) -> list[Any]:
    found = walk(root, _HOLDERS, skip_opaque=True)
    return list({id(obj): obj for obj, _ in found if isinstance(obj, STATEFUL)}.values())


def _is_trained_with(obj: Any) -> bool:
    """A loose variable that is not trainable stays shared: callbacks steer models through it."""
    return obj.trainable if isinstance(obj, keras.Variable) else not isinstance(obj, keras.Loss)


class _Snapshot:
    """An object's attributes, one level deep: its flags, its links to other layers, its value."""

    def __init__(self, obj: Any) -> None:
        self._obj = obj
        self._attributes = dict(vars(obj))
        self._tracker, held = keras_internals.tracked_containers(obj)
        self._was_locked = getattr(self._tracker, "locked", None)
        held += self._attributes.values()
        self._contents: list[tuple[Any, Any, Any]] = [
            (container, kind, kind(container))
            for container in held
            for kind in (list, set, dict)
            if issubclass(type(container), kind)
        ]
        self._restore_value = runtime.keep_value(obj) if isinstance(obj, keras.Variable) else None

    def restore(self) -> None:
        vars(self._obj).clear()
        vars(self._obj).update(self._attributes)
        for container, kind, contents in self._contents:
            kind.clear(container)
            (list.extend if kind is list else kind.update)(container, contents)
        if self._tracker is not None:
            self._tracker.locked = self._was_locked
        if self._restore_value is not None:
            self._restore_value()
