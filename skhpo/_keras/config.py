"""What the user has set in Keras, which other threads and processes would not see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import keras

from skhpo._keras.backends import keras_internals
from skhpo.fingerprint.libraries import is_library

_GLOBAL_SETTINGS = "floatx", "epsilon", "image_data_format", "max_epochs", "max_steps_per_epoch"


@dataclass(frozen=True)
class KerasConfig:
    settings: dict[str, Any]
    per_thread: dict[str, Any]
    name_counts: dict[str, int]
    custom_objects: dict[str, Any]

    @classmethod
    def capture(cls) -> KerasConfig:
        registered = keras.saving.get_custom_objects().items()
        return cls(
            {name: getattr(keras.config, name)() for name in _GLOBAL_SETTINGS},
            {n: keras_internals.thread_attribute(n) for n in keras_internals.THREAD_SETTINGS},
            dict(keras_internals.name_counts()),
            {k: v for k, v in registered if not is_library(getattr(v, "__module__", None))},
        )

    def numerics(self) -> str:
        """Give what can change a built model's results."""
        policy = self.per_thread["dtype_policy"] or keras.DTypePolicy(self.settings["floatx"])
        return repr((self.settings, policy.get_config(), self.per_thread["flash_attention"]))

    def in_effect(self) -> tuple[Any, ...]:
        """Give what can change a score, leaving out the traces of what Keras has done so far."""
        scoped = self.per_thread["custom_objects_scope_dict"] or {}
        return keras.backend.backend(), self.numerics(), self.custom_objects, scoped

    def adopt(self) -> None:
        for name, value in self.settings.items():
            getattr(keras.config, f"set_{name}")(value)
        for name, value in self.per_thread.items():
            keras_internals.set_thread_attribute(name, value)
        # New layers must not take the automatic names of those that a builder closes over.
        counts = keras_internals.name_counts()
        counts.update({name: max(n, counts[name]) for name, n in self.name_counts.items()})
        keras.saving.get_custom_objects().update(self.custom_objects)
