"""Fit the steps that open a pipeline once per fold, for all candidates that share them.

Fitted steps are never copied: they are shared once a whole fit has shown that using them leaves
them unchanged. Their rows are handed out only as copies, since later steps may write to them.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
import sklearn
from sklearn.pipeline import Pipeline

from skhpo._sklearn.internals import fit_transform_one, has_callbacks, step_params
from skhpo._sklearn.snapshots import Contents, Snapshot, state_of
from skhpo.families.growth import Store
from skhpo.strategies.lattice import Params

Rows = tuple[Any, Any]
Key = tuple[int, bytes]
"""The number of steps, and their settings."""

_USUAL_TRANSFORM_INPUT = Pipeline([]).transform_input
_MEMORY_SHARE = 0.25  # of one core's share of the machine, as each worker has its own cache
# Rows are kept if they are few, or slow to make. Scaling makes hundreds of megabytes a second.
_FEW_BYTES, _MOST_BYTES_PER_SECOND = 32e6, 20e6


@dataclass
class _Prefix:
    """The first steps of a pipeline, fitted on one fold, and what they made of its rows."""

    steps: list[tuple[str, Any]]
    digest: bytes
    fitted_rows: Snapshot
    seconds: float
    n_bytes: int
    scored_rows: dict[str, Snapshot] = field(default_factory=dict)

    def is_unchanged(self) -> bool:
        with suppress(Exception):
            return state_of(self.steps).digest() == self.digest
        return False


class PrefixCache(Store):
    """The most recently used prefixes, within a fixed share of the machine's memory."""

    def __init__(self, searched: Collection[str]) -> None:
        super().__init__(_MEMORY_SHARE * psutil.virtual_memory().total / (psutil.cpu_count() or 1))
        self.searched = searched
        self.refused: set[Key] = set()
        """The prefixes that cannot be shared, or are not worth their memory."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PrefixCache, (self.searched,)

    def shortcut(self, estimator: Any, params: Params, fit_params: Params) -> Shortcut | None:
        """Plan the fit of a configured estimator, or give `None` if it needs the plain path."""
        if type(estimator) is not Pipeline or estimator.memory or estimator.verbose:
            return None
        names = [name for name, _ in estimator.steps]
        owners = {key.partition("__")[0] for key in self.searched}
        if fit_params and sklearn.get_config()["enable_metadata_routing"]:
            return None
        if not owners <= set(names) or estimator.transform_input != _USUAL_TRANSFORM_INPUT:
            return None
        if any(key.partition("__")[0] not in names for key in fit_params):
            return None
        ends = [end for end, name in enumerate(names) if end and name in owners]
        if not ends or has_callbacks(estimator):
            return None
        try:
            keys = [(end, _settings(params, names[:end])) for end in ends]
        except Exception:  # whatever a value raises when it is pickled
            return None
        keys = [key for key in keys if key not in self.refused]
        return Shortcut(self, estimator, keys, fit_params) if keys else None


class Shortcut:
    """One fit of one pipeline that starts from the longest prefix in the cache."""

    def __init__(
        self, cache: PrefixCache, pipeline: Pipeline, keys: list[Key], params: Params
    ) -> None:
        self._cache = cache
        self._pipeline = pipeline
        self._keys = keys
        self._params = params
        self._end = keys[-1][0]
        self.rest = pipeline[self._end :]
        self.is_proven = False
        """Whether the steps before `rest` are known to transform alike each time."""
        self._used: dict[Key, _Prefix] = {}
        self._has_run_steps = False
        self._fold: Hashable = None
        self._may_draw = True

    def fit(self, fold: Hashable, take: Callable[[], Rows], may_draw: bool) -> float:
        """Fit the pipeline on `take()`, and give the seconds of fitting that were saved.

        `may_draw` says whether steps that draw from NumPy's global generator may be shared.
        """
        self._fold, self._may_draw = fold, may_draw
        steps = self._pipeline.steps = list(self._pipeline.steps)
        routed = step_params(self._pipeline, self._params)
        done, saved, prefix = 0, 0.0, None
        for key in reversed(self._keys):
            if prefix := self._cache.get((fold, key)):
                done, saved, self._used[key] = key[0], prefix.seconds, prefix
                steps[:done] = prefix.steps
                break
        self.is_proven = done == self._end
        X, y = prefix.fitted_rows.load() if prefix else take()
        seconds, draws = saved, global_draws()
        for key in (key for key in self._keys if key[0] > done):
            started = time.perf_counter(), time.process_time()
            for name, step in steps[done : key[0]]:
                if step is not None and step != "passthrough":
                    X, _ = fit_transform_one(step, X, y, None, params=routed[name])
            # Neither a busy machine nor many threads should make a step look slow.
            seconds += min(time.perf_counter() - started[0], time.process_time() - started[1])
            done, is_shareable = key[0], may_draw or global_draws() == draws
            if is_shareable and (prefix := self._freeze(steps[:done], (X, y), seconds)):
                self._used[key] = prefix
            else:
                self._cache.refused.add(key)
        later = {name for name, _ in self.rest.steps}
        params = {k: v for k, v in self._params.items() if k.partition("__")[0] in later}
        self.rest.fit(X, y, **params)
        return saved

    def transformed(self, side: str, take: Callable[[], Rows]) -> Rows:
        """Give the rows of `take()` as `rest` receives them."""
        prefix = self._used.get(self._keys[-1])
        if prefix and side in prefix.scored_rows:
            return prefix.scored_rows[side].load()
        (X, y), draws, self._has_run_steps = take(), global_draws(), True
        for _, step in self._pipeline.steps[: self._end]:
            if step is not None and step != "passthrough":
                X = step.transform(X)
        if prefix and (self._may_draw or global_draws() == draws):
            with suppress(Exception):
                prefix.scored_rows[side] = Snapshot(Contents((X, y)))
        return X, y

    def share(self, was_exposed: bool) -> None:
        """Offer the steps to later fits. `was_exposed` says whether the scorer had them."""
        if was_exposed or self._has_run_steps:
            for key, prefix in self._used.items():
                if prefix.is_unchanged():
                    n_scored = sum(rows.n_bytes for rows in [*prefix.scored_rows.values()])
                    self._cache.put((self._fold, key), prefix, prefix.n_bytes + n_scored)
                else:
                    self._cache.refused.add(key)
                    self._cache.pop((self._fold, key))

    def _freeze(self, steps: list[tuple[str, Any]], rows: Rows, seconds: float) -> _Prefix | None:
        with suppress(Exception):  # whatever steps or rows raise when they are pickled
            most = min(self._cache.limit, max(_FEW_BYTES, _MOST_BYTES_PER_SECOND * seconds))
            if getattr(rows[0], "nbytes", 0) > most:
                return None
            contents, state = Contents(rows), state_of(steps)
            n_bytes = contents.n_bytes + state.n_bytes
            # A step that holds what it returned would see what later steps write to it.
            if n_bytes <= most and not contents.overlaps(state):
                return _Prefix(steps, state.digest(), Snapshot(contents), seconds, n_bytes)
        return None


def _settings(params: Params, steps: list[str]) -> bytes:
    return pickle.dumps([item for item in params.items() if item[0].partition("__")[0] in steps])


def global_draws() -> tuple[bytes, int]:
    """Give what changes with each draw from NumPy's global generator."""
    state: Any = np.random.get_state()
    return state[1].tobytes(), state[2]
