"""Every private name of Optuna's that is used."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np


def without_fixed(sampler: Any) -> tuple[dict[str, Any], Any]:
    """Give what any `PartialFixedSampler`s fix, and the sampler inside them."""
    from optuna.samplers import PartialFixedSampler

    fixed: dict[str, Any] = {}
    while isinstance(sampler, PartialFixedSampler):
        fixed, sampler = sampler._fixed_params | fixed, sampler._base_sampler
    return fixed, sampler


def grid_rows(sampler: Any) -> list[dict[str, Any]]:
    return [dict(zip(sampler._param_names, row, strict=True)) for row in sampler._all_grids]


def suggest(trial: Any, name: str, distribution: Any) -> Any:
    return trial._suggest(name, distribution)


def seeded_copy(sampler: Any, seed: int) -> Any:
    """Copy `sampler`, and seed whatever in it the user left unseeded."""
    from optuna.samplers import QMCSampler
    from optuna.samplers._lazy_random_state import LazyRandomState

    lock = type(threading.Lock())
    locks = {id(part): threading.Lock() for part in _parts(sampler) if isinstance(part, lock)}
    sampler, rng = copy.deepcopy(sampler, locks), np.random.default_rng(seed)
    for part in _parts(sampler):
        if isinstance(part, LazyRandomState) and part._rng is None:
            part.rng.seed(int(rng.integers(2**32)))
        elif isinstance(part, QMCSampler) and part._seed >= 2**32:  # it drew 64 random bits
            part._seed = int(rng.integers(2**32))
    return sampler


def _parts(whole: Any, depth: int = 4) -> Iterator[Any]:
    yield whole
    if depth and any(cls.__module__.startswith("optuna.") for cls in type(whole).__mro__):
        for part in getattr(whole, "__dict__", {}).values():
            yield from _parts(part, depth - 1)
