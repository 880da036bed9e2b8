"""Fit the steps that open a pipeline once per fold, for all candidates that share them."""

from __future__ import annotations

import copy
import io
import math
import pickle
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import psutil
import sklearn
from sklearn.pipeline import Pipeline

from skhpo._sklearn.internals import fit_transform_one, has_callbacks, step_params
from skhpo.strategies.lattice import Params

Rows = tuple[Any, Any]

_USUAL_TRANSFORM_INPUT = Pipeline([]).transform_input
_MEMORY_SHARE = 0.25  # of one core's share of the machine, as each worker has its own cache


@dataclass
class _Prefix:
    """The first steps of a pipeline, fitted on one fold, and what they made of its rows."""

    steps: list[tuple[str, Any]]
    fitted_rows: Rows
    seconds: float
    scored_rows: dict[str, Rows] = field(default_factory=dict)
    n_bytes: int = 0


class PrefixCache:
    """The most recently used prefixes, within a fixed share of the machine's memory."""

    def __init__(self, searched: Collection[str]) -> None:
        self.searched = searched
        self.limit = _MEMORY_SHARE * psutil.virtual_memory().total / (psutil.cpu_count() or 1)
        self._prefixes: OrderedDict[Hashable, _Prefix] = OrderedDict()
        self._n_bytes = 0
        self._lock = threading.Lock()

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
        except (pickle.PicklingError, TypeError, AttributeError):
            return None
        return Shortcut(self, estimator, keys, fit_params)

    def get(self, key: Hashable) -> _Prefix | None:
        with self._lock:
            if key in self._prefixes:
                self._prefixes.move_to_end(key)
            return self._prefixes.get(key)

    def keep(self, key: Hashable, prefix: _Prefix, n_bytes: float) -> None:
        """Add `prefix`, or note that it has grown by `n_bytes`."""
        with self._lock:
            if (old := self._prefixes.pop(key, None)) is not None:
                self._n_bytes -= old.n_bytes
            if prefix.n_bytes + n_bytes > self.limit:
                return
            prefix.n_bytes += int(n_bytes)
            self._prefixes[key] = prefix
            self._n_bytes += prefix.n_bytes
            while self._n_bytes > self.limit:
                self._n_bytes -= self._prefixes.popitem(last=False)[1].n_bytes


class Shortcut:
    """One fit of one pipeline that starts from the longest prefix in the cache.

    Kept rows are only ever handed out as copies, since steps may write to their input.
    """

    def __init__(
        self, cache: PrefixCache, pipeline: Pipeline, keys: list[tuple[int, bytes]], params: Params
    ) -> None:
        self._cache = cache
        self._pipeline = pipeline
        self._keys = keys
        self._params = params
        self._end = keys[-1][0]
        self.rest = pipeline[self._end :]
        self._kept: tuple[Hashable, _Prefix] | None = None

    def fit(self, fold: int, take: Callable[[], Rows]) -> float:
        """Fit the pipeline on `take()`, and give the seconds of fitting that were saved."""
        steps = self._pipeline.steps = list(self._pipeline.steps)
        routed = step_params(self._pipeline, self._params)
        hits = (self._cache.get((fold, key)) for key in reversed(self._keys))
        prefix = next(filter(None, hits), None)
        done, saved = (len(prefix.steps), prefix.seconds) if prefix else (0, 0.0)
        steps[:done] = prefix.steps if prefix else []
        X, y = copy.deepcopy(prefix.fitted_rows) if prefix else take()
        started = time.perf_counter() - saved
        for key in (key for key in self._keys if key[0] > done):
            for name, step in steps[done : key[0]]:
                if step is not None and step != "passthrough":
                    X, _ = fit_transform_one(step, X, y, None, params=routed[name])
            done, seconds = key[0], time.perf_counter() - started
            prefix = self._keep((fold, key), _Prefix(steps[:done], (X, y), seconds))
        self._kept = ((fold, self._keys[-1]), prefix) if prefix else None
        later = {name for name, _ in self.rest.steps}
        params = {k: v for k, v in self._params.items() if k.partition("__")[0] in later}
        self.rest.fit(X, y, **params)
        return saved

    def transformed(self, side: str, take: Callable[[], Rows]) -> Rows:
        """Give the rows of `take()` as `rest` receives them."""
        if self._kept and side in self._kept[1].scored_rows:
            return copy.deepcopy(self._kept[1].scored_rows[side])
        X, y = take()
        for _, step in self._pipeline.steps[: self._end]:
            if step is not None and step != "passthrough":
                X = step.transform(X)
        if self._kept and (n_bytes := _weigh((X, y))[0]) < self._cache.limit:
            self._kept[1].scored_rows[side] = copy.deepcopy((X, y))
            self._cache.keep(*self._kept, n_bytes)
        return X, y

    def _keep(self, key: Hashable, prefix: _Prefix) -> _Prefix | None:
        (in_rows, rows), (in_steps, held) = _weigh(prefix.fitted_rows), _weigh(prefix.steps)
        n_bytes = in_rows + in_steps
        # A step that holds the array that it returned would see what later steps write to it.
        if n_bytes > self._cache.limit or any(
            np.may_share_memory(a, b) for a in rows for b in held
        ):
            return None
        prefix.steps, prefix.fitted_rows = copy.deepcopy((prefix.steps, prefix.fitted_rows))
        self._cache.keep(key, prefix, n_bytes)
        return prefix


def _settings(params: Params, steps: list[str]) -> bytes:
    return pickle.dumps([item for item in params.items() if item[0].partition("__")[0] in steps])


def _weigh(obj: Any) -> tuple[float, list[np.ndarray]]:
    """Give the bytes that `obj` holds, infinite if it can't be copied, and its arrays' memory."""
    buffers: list[pickle.PickleBuffer] = []
    stream = io.BytesIO()
    try:
        cloudpickle.dump(obj, stream, protocol=5, buffer_callback=buffers.append)
    except (pickle.PicklingError, TypeError):
        return math.inf, []
    arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    return stream.tell() + sum(array.nbytes for array in arrays), arrays
