"""Seed one fit without disturbing the rest of the process.

Keras's own seeds come from a stream that belongs to the fit. The global generators of Python,
NumPy and the back end are shared by all threads, so they are seeded, and put back afterwards, only
while no other thread runs the user's code.
"""

from __future__ import annotations

import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import keras
import numpy as np

from skhpo._keras.backends import keras_internals, runtime
from skhpo._keras.backends.keras_internals import set_thread_attribute, thread_attribute
from skhpo.engine.job import Evaluator
from skhpo.engine.overlap import in_background, is_background
from skhpo.fingerprint.libraries import is_library

T = TypeVar("T")


class _Thread(threading.local):
    state: _RandomState | None = None


_thread = _Thread()


class _RandomState:
    """One fit's generators. Each `swap` exchanges them with those that are in force."""

    def __init__(self, seed: int) -> None:
        self.seed, self.keras_seeds = seed, random.Random(seed)
        self._outer: _RandomState | None = self
        self._attributes = dict.fromkeys(keras_internals.SEED_ATTRIBUTES)
        self._python = random.Random(seed).getstate()
        self._numpy: tuple[Any, dict[str, Any]] = np.random.MT19937(seed), {}
        self._swappers = [self._swap_globals, *runtime.seed_swappers(seed)] if _is_alone() else []

    @property
    def has_globals(self) -> bool:
        return bool(self._swappers)

    def swap(self) -> None:
        _thread.state, self._outer = self._outer, _thread.state
        for name, value in self._attributes.items():
            self._attributes[name] = thread_attribute(name)
            set_thread_attribute(name, value)
        for swap in self._swappers:
            swap()

    def _swap_globals(self) -> None:
        legacy: Any = np.random
        python, (bits, numpy) = self._python, self._numpy
        self._python = random.getstate()
        self._numpy = legacy.get_bit_generator(), legacy.get_state(legacy=False)
        random.setstate(python)
        legacy.set_bit_generator(bits)
        if numpy.get("has_gauss"):  # a spare normal value, which the bit generator does not hold
            legacy.set_state(numpy)


class _KerasSeeds:
    """Stands in for the module `random` within Keras. Outside a seeded fit, nothing changes."""

    def randint(self, low: int, high: int) -> int:
        if _thread.state is None:
            return random.randint(low, high)
        if (chosen := thread_attribute(keras_internals.GLOBAL_RANDOM_SEED)) is not None:
            _thread.state.keras_seeds.seed(chosen)  # the builder has called set_random_seed
            set_thread_attribute(keras_internals.GLOBAL_RANDOM_SEED, None)
        return _thread.state.keras_seeds.randint(low, high)


keras_internals.draw_seeds_from(_KerasSeeds())


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    if seed is None:
        yield
        return
    state = _RandomState(seed)
    state.swap()
    try:
        yield
    finally:
        state.swap()


def seeded_dropout(model: keras.Model) -> AbstractContextManager[None]:
    """Keep PyTorch's dropout off the global generator, where this fit could not seed that."""
    state = _thread.state
    if runtime.NAME != "torch" or state is None:
        return nullcontext()
    is_seeded = state.has_globals and not runtime.has_accelerator()
    return nullcontext() if is_seeded else keras_internals.counted_as_seeded(model)


def overlapped(evaluator: Evaluator, work: Callable[[], T]) -> T:
    """Let other fits run, with their own random state, while `work` does in the background."""
    if (state := _thread.state) is None:
        return in_background(evaluator, work)
    state.swap()
    try:
        return in_background(evaluator, work)
    finally:
        state.swap()


def _is_alone() -> bool:
    """Say whether every other thread is a library's own, and neither the user's nor a search's."""
    ours = {threading.get_ident(), *(t.ident for t in threading.enumerate() if is_background(t))}
    frames = (frame for ident, frame in sys._current_frames().items() if ident not in ours)
    modules = {
        str(f.f_globals.get("__name__")) for top in frames for f, _ in traceback.walk_stack(top)
    }
    return all(is_library(name) and not name.startswith("skhpo.") for name in modules)
