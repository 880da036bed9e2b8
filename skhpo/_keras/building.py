"""Get from a builder or a model instance a model that shares no state with the user's objects."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras.src.utils.naming import to_snake_case

from skhpo._keras.objects import STATEFUL, TABLES
from skhpo._keras.turns import name_counts
from skhpo.fingerprint import Reader, walk
from skhpo.pickling import deep_copy

_METRIC_NAMES = [to_snake_case(name) for name in dir(keras.metrics) if name[0].isupper()]
_HOLDERS: dict[type, Reader] = {
    type(functools.cache(len)): gc.get_referents,  # what a cached loader has returned
    **dict.fromkeys((tf.Variable, tf.Tensor, *TABLES), lambda leaf: []),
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
            return deep_copy(model)
        return model
    finally:
        restore()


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


def shows_training(model: keras.Model) -> bool:
    optimizer = getattr(model, "optimizer", None)
    stepped = optimizer is not None and int(optimizer.iterations.numpy()) > 0
    return stepped or bool(getattr(getattr(model, "history", None), "epoch", None))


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
        held = list(self._attributes.values())
        self._tracker = self._attributes.get("_tracker")
        self._was_locked = getattr(self._tracker, "locked", None)
        held += getattr(self._tracker, "stored_ids", {}).values()
        held += [store for _, store in getattr(self._tracker, "config", {}).values()]
        self._contents: list[tuple[Any, Any, Any]] = [
            (container, kind, kind(container))
            for container in held
            for kind in (list, set, dict)
            if issubclass(type(container), kind)
        ]
        variable = self._attributes.get("_value")
        self._value = variable.read_value() if isinstance(variable, tf.Variable) else None
        # Not Keras's flag: TensorFlow's stays on in a frozen layer, so that it can be thawed.
        self._gets_gradients = getattr(variable, "trainable", None)

    def restore(self) -> None:
        vars(self._obj).clear()
        vars(self._obj).update(self._attributes)
        for container, kind, contents in self._contents:
            kind.clear(container)
            (list.extend if kind is list else kind.update)(container, contents)
        if self._tracker is not None:
            self._tracker.locked = self._was_locked
        if self._value is not None:
            self._obj._value.assign(self._value)
            self._obj._value._trainable = self._gets_gradients
