"""Get an evaluator and its data to each worker process once."""

from __future__ import annotations

import os
import pickle
import threading
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn

from skhpo import pickling
from skhpo.engine.job import Evaluator, Folds, Job

_SHARED_BYTES = 2**20  # joblib memory-maps arrays from this size
_IDLE_SECONDS = 20


class Payload:
    """An evaluator pickled into byte arrays.

    joblib memory-maps each large array once and Dask scatters it once, whatever it holds, so
    text and mixed dataframes travel as cheaply as numbers.
    """

    def __init__(self, evaluator: Evaluator, cores: int, slots: int) -> None:
        """A job may use `cores`, and one worker process runs up to `slots` jobs at once."""
        self._token = uuid.uuid4().hex
        self._threads = cores, slots
        self._arrays: list[np.ndarray] = []
        contents = evaluator, sklearn.get_config(), list(warnings.filters)
        try:
            stream = pickling.dumps(contents, self._keep_inline)
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"The search cannot be sent to worker processes: {error}. Remove that object from "
                "the estimator, the scorer and what they refer to, or leave n_jobs unset."
            ) from error
        self._arrays.insert(0, np.frombuffer(stream, np.uint8))

    def call(self, job: Job) -> tuple[Callable[..., Folds], tuple[Any, ...], dict[str, Any]]:
        """Give the joblib task that runs `job`."""
        return _run, (self._token, self._threads, pickling.dumps(job), *self._arrays), {}

    def _keep_inline(self, buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes > _SHARED_BYTES:
            self._arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return not is_large


class _PayloadCache:
    """The last payload that this process opened. It is dropped when the worker falls idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._opened: dict[str, Any] = {}
        self._timer: threading.Timer | None = None

    def open(self, token: str, arrays: tuple[np.ndarray, ...]) -> Any:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            if (contents := self._opened.get(token)) is None:
                self._opened.clear()
                contents = self._opened[token] = pickling.loads(arrays[0].tobytes(), arrays[1:])
            return contents

    def clear_if_left(self) -> None:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = threading.Timer(_IDLE_SECONDS, self._opened.clear)
            self._timer.daemon = True
            self._timer.start()


_payloads = _PayloadCache()


def _run(token: str, threads: tuple[int, int], job: bytes, *arrays: np.ndarray) -> Folds:
    # TensorFlow reads these as it starts, and ignores the limits that joblib and Dask set.
    cores, slots = map(str, threads)
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ.get("OMP_NUM_THREADS", cores))
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", slots)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    evaluator, config, filters = _payloads.open(token, arrays)
    try:
        with sklearn.config_context(**config), warnings.catch_warnings():
            warnings.resetwarnings()
            warnings.filters.extend(filters)  # type: ignore[attr-defined]
            return pickling.loads(job).run(evaluator)
    finally:
        _payloads.clear_if_left()
