"""Let several Keras fits overlap in one process, each with its own random state.

Only the thread whose turn it is runs Python code of a fit. It steps aside while TensorFlow runs
a graph, which is where the time goes. So builders and layers need not be thread-safe.
"""

from __future__ import annotations

import random
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.random import seed_generator
from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED
from tensorflow.python.eager import context

from skhpo.fingerprint.libraries import is_library

_lock = threading.Lock()


class _Thread(threading.local):
    has_turn = False
    outer_state: Any = None
    """The process's own random state, while a seeded fit has replaced it."""
    checkpoint: Callable[[], None] | None = None
    keras_seeds: random.Random | None = None


_thread = _Thread()


class _KerasSeeds:
    """Stands in for the module `random`, from which Keras seeds initializers and dropout.

    Any thread may draw from that module, and those of a Dask worker do, which would shift a
    seeded fit's weights. Outside a seeded fit, nothing changes.
    """

    def randint(self, low: int, high: int) -> int:
        if _thread.keras_seeds is None:
            return random.randint(low, high)
        if (chosen := global_state.get_global_attribute(GLOBAL_RANDOM_SEED)) is not None:
            _thread.keras_seeds.seed(chosen)  # the builder has called set_random_seed
            global_state.set_global_attribute(GLOBAL_RANDOM_SEED, None)
        return _thread.keras_seeds.randint(low, high)


seed_generator.python_random = _KerasSeeds()
draw_seed = seed_generator.make_default_seed


@contextmanager
def turn(checkpoint: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold the turn. `checkpoint` is called between training steps, and may raise."""
    if _thread.has_turn:
        yield
        return
    _take()
    outer = _thread.checkpoint  # set if this thread has stepped aside
    _thread.checkpoint = checkpoint or outer
    try:
        yield
    finally:
        _thread.checkpoint = outer
        _give()


def check_in() -> None:
    if _thread.checkpoint is not None:
        _thread.checkpoint()


@contextmanager
def aside() -> Iterator[None]:
    """Let another fit have the turn meanwhile."""
    if not _thread.has_turn:
        yield
        return
    own = None if _thread.outer_state is None else _swap_state(_thread.outer_state)
    _give()
    try:
        yield
    finally:
        _take()
        if own is not None:
            _thread.outer_state = _swap_state(own)


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seed Python, NumPy, TensorFlow and Keras for a while, and then put their states back."""
    with turn():
        if seed is None or _thread.outer_state is not None:
            yield
            return
        # Not tf.random.set_seed, which throws away every compiled graph in the process.
        op_seeds = random.Random(seed)
        fresh = op_seeds.getstate()
        _thread.outer_state = _swap_state((fresh, (np.random.MT19937(seed), {}), seed, op_seeds))
        _thread.keras_seeds = random.Random(seed)
        names = seed_generator.GLOBAL_SEED_GENERATOR, GLOBAL_RANDOM_SEED
        outer = _swap_attributes(dict.fromkeys(names))
        try:
            yield
        finally:
            _swap_state(_thread.outer_state)
            _thread.outer_state = _thread.keras_seeds = None
            _swap_attributes(outer)
            if op_seeds.getstate() != fresh:
                context.context().clear_kernel_cache()  # eager random ops keep counters there


def _take() -> None:
    _lock.acquire()
    _thread.has_turn = True


def _give() -> None:
    if _thread.has_turn:
        _thread.has_turn = False
        _lock.release()


def _swap_attributes(new: dict[str, Any]) -> dict[str, Any]:
    """Set what Keras keeps for each thread, and give what it held."""
    old = {name: global_state.get_global_attribute(name) for name in new}
    for name, value in new.items():
        global_state.set_global_attribute(name, value)
    return old


def _swap_state(state: tuple[Any, ...]) -> tuple[Any, ...]:
    eager = context.context()
    legacy: Any = np.random
    old_numpy = legacy.get_bit_generator(), legacy.get_state(legacy=False)
    old = random.getstate(), old_numpy, eager._seed, getattr(eager, "_rng", None)
    python, (bits, numpy), eager._seed, eager._rng = state
    random.setstate(python)
    legacy.set_bit_generator(bits)
    if numpy.get("has_gauss"):  # a spare normal value, which the bit generator does not hold
        legacy.set_state(numpy)
    return old


@dataclass(frozen=True)
class Settings:
    """What the user has set in Keras, which other threads and processes would not see."""

    floatx: str
    epsilon: float
    image_data_format: str
    per_thread: dict[str, Any]
    name_counts: dict[str, int]
    custom_objects: dict[str, Any]

    @classmethod
    def capture(cls) -> Settings:
        names = "dtype_policy", "custom_objects_scope_dict", "safe_mode_saving"
        registered = keras.saving.get_custom_objects().items()
        return cls(
            keras.config.floatx(),
            keras.config.epsilon(),
            keras.config.image_data_format(),
            {name: global_state.get_global_attribute(name) for name in names},
            dict(name_counts()),
            {k: v for k, v in registered if not is_library(getattr(v, "__module__", None))},
        )

    def in_effect(self) -> tuple[Any, ...]:
        """Give what can change a score, leaving out the traces of what Keras has done so far."""
        policy = self.per_thread["dtype_policy"] or keras.DTypePolicy(self.floatx)
        objects = self.custom_objects, self.per_thread["custom_objects_scope_dict"] or {}
        return self.floatx, self.epsilon, self.image_data_format, policy.get_config(), *objects

    def adopt(self) -> None:
        keras.config.set_floatx(self.floatx)
        keras.config.set_epsilon(self.epsilon)
        keras.config.set_image_data_format(self.image_data_format)
        _swap_attributes(self.per_thread)
        # New layers must not take the automatic names of those that a builder closes over.
        counts = name_counts()
        counts.update({name: max(n, counts[name]) for name, n in self.name_counts.items()})
        keras.saving.get_custom_objects().update(self.custom_objects)


def name_counts() -> dict[str, int]:
    """Give this thread's counters behind names such as ``dense_3``."""
    counts: dict[str, int] = global_state.get_global_attribute(
        "object_name_uids", default=defaultdict(int), set_to_default=True
    )
    return counts
