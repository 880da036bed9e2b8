"""What differs between TensorFlow, JAX and PyTorch outside of training."""

from __future__ import annotations

import functools
import gc
import math
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from skhpo._keras.backends import keras_internals

NAME: str = keras.backend.backend()
# Keras loads TensorFlow on any back end if it is installed, for tf.data and the text layers.
HAS_TENSORFLOW = "tensorflow" in sys.modules
TENSOR_TYPES: tuple[type, ...] = ()

if HAS_TENSORFLOW:
    import tensorflow as tf

    from skhpo._keras.backends import tensorflow_internals

    TENSOR_TYPES = tensorflow_internals.LEAVES

if NAME == "jax":
    import jax
    from jax.experimental.compilation_cache import compilation_cache

_MOST_GARBAGE_BYTES = 2**26
_JAX_CACHE_SETTINGS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_jax_settings_lock = threading.Lock()


def is_dataset(data: Any) -> bool:
    return HAS_TENSORFLOW and isinstance(data, tf.data.Dataset)


def as_dataset(arrays: Any) -> Any:
    return tf.data.Dataset.from_tensor_slices(arrays).batch(4096)


def is_endless(data: Any) -> bool:
    if is_dataset(data):
        return bool(data.cardinality() == tf.data.INFINITE_CARDINALITY)
    return isinstance(data, keras.utils.PyDataset) and data.num_batches is None


def text_tensor(text: Any) -> Any:
    return tf.constant(text, tf.string)


def sparse_tensor(matrix: Any) -> Any:
    """Convert a SciPy matrix in coordinate form."""
    if NAME != "tensorflow":
        return keras.ops.convert_to_tensor(matrix.toarray())
    places = np.column_stack([matrix.row, matrix.col])
    return tf.sparse.reorder(tf.SparseTensor(places, matrix.data, matrix.shape))


def has_accelerator() -> bool:
    if NAME == "torch":
        return bool(keras.ops.zeros(()).device.type != "cpu")
    if NAME != "tensorflow":
        return False
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())


def seed_swappers(seed: int) -> list[Callable[[], None]]:
    """Give functions that each exchange a global generator with a seeded one, at every call."""
    swappers = [tensorflow_internals.seed_swapper(seed)] if HAS_TENSORFLOW else []
    if NAME == "torch":
        torch = sys.modules["torch"]
        held = [torch.Generator().manual_seed(seed).get_state()]

        def swap() -> None:
            held.append(torch.get_rng_state())
            torch.set_rng_state(held.pop(0))

        swappers.append(swap)
    return swappers


def keep_value(variable: keras.Variable) -> Callable[[], None]:
    """Give a function that puts back the value that `variable` has now."""
    if (value := keras_internals.value_of(variable)) is None:
        return lambda: None
    if NAME == "tensorflow":
        return tensorflow_internals.keep_variable(value)
    kept, needs_gradient = variable.numpy().copy(), getattr(value, "requires_grad", None)

    def restore() -> None:
        variable.assign(kept)
        if needs_gradient is not None:
            value.requires_grad = needs_gradient

    return restore


@contextmanager
def sharing_compiled_code() -> Iterator[None]:
    """Have JAX compile each program once, though Keras traces it anew for every model.

    This is JAX's own cache, whose key is the whole program. One that the user has set up is kept.
    """
    with _jax_settings_lock:
        is_ours = NAME == "jax" and jax.config.values[_JAX_CACHE_SETTINGS[0]] is None
        earlier = _set_jax_cache(_cache_folder().name, 0.0) if is_ours else None
    try:
        yield
    finally:
        if earlier:
            with _jax_settings_lock:
                _set_jax_cache(*earlier)


@functools.cache
def _cache_folder() -> tempfile.TemporaryDirectory[str]:
    """Only this user can open it, and it is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="skhpo-jax-", ignore_cleanup_errors=True)


def _set_jax_cache(folder: str | None, least_seconds: float) -> tuple[Any, ...]:
    """Set where JAX keeps programs and from what compile time on; give the earlier settings."""
    earlier = tuple(jax.config.values[name] for name in _JAX_CACHE_SETTINGS)
    for name, value in zip(_JAX_CACHE_SETTINGS, (folder, least_seconds), strict=True):
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    return earlier


class _Garbage:
    """Models and graphs are reference cycles, and Python's collector cannot see their size."""

    def __init__(self) -> None:
        self._n_bytes = 0

    def add(self, n_bytes: int, model: keras.Model | None = None) -> None:
        """Note something that will soon be dropped, with the weights and slots of `model`."""
        self._n_bytes += n_bytes + 12 * sum(
            math.prod(w.shape) for w in getattr(model, "weights", ())
        )
        if self._n_bytes > _MOST_GARBAGE_BYTES:
            self._n_bytes = 0
            gc.collect()
            if NAME == "tensorflow":
                tensorflow_internals.clear_kernels()


garbage = _Garbage()
