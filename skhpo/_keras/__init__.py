"""The one path on which every front end builds, splits, trains and scores Keras models."""

import os

# Otherwise the driver takes a whole GPU as it builds its first model, before any worker starts.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

try:
    import keras
    import scikeras  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"skhpo's Keras features need {error.name}, which is not installed. Install skhpo again "
        "without --no-deps to get Keras and TensorFlow. For JAX or PyTorch, install it with keras "
        "and scikeras, and set KERAS_BACKEND to 'jax' or 'torch' before Keras is imported.",
        name=error.name,
    ) from error

# Importing scikeras makes every model pickle in a way that cannot restore Lambda layers.
for _method in ("__reduce__", "__deepcopy__"):
    if getattr(vars(keras.Model).get(_method), "__module__", "").startswith("scikeras"):
        delattr(keras.Model, _method)
