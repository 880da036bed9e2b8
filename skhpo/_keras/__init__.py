"""Everything that needs TensorFlow."""

import keras
import scikeras  # noqa: F401

from skhpo._keras import objects  # noqa: F401

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"skhpo trains Keras models on TensorFlow, but Keras uses {keras.backend.backend()!r}. "
        "Set the environment variable KERAS_BACKEND=tensorflow before importing Keras."
    )

# Importing scikeras makes every model pickle in a way that cannot restore Lambda layers.
for _method in ("__reduce__", "__deepcopy__"):
    if getattr(vars(keras.Model).get(_method), "__module__", "").startswith("scikeras"):
        delattr(keras.Model, _method)
