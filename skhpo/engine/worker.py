"""Get an evaluator and its data to each worker process once."""

from __future__ import annotations

import os
import pickle
import platform
import threading
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sklearn

from skhpo import pickling
from skhpo.engine.environment import Environment
from skhpo.engine.job import Evaluator, Folds, Job

_SHARED_BYTES = 2**20  # joblib memory-maps arrays from this size
_IDLE_SECONDS = 20


class Payload:
    """An evaluator pickled into byte arrays.

    joblib memory-maps each large array once and Dask scatters it once, whatever it holds, so
    text and mixed dataframes travel as cheaply as numbers.
    """

    def __init__(
        self, evaluator: Evaluator, environment: Environment, cores: int, slots: int
    ) -> None:
        """A job may use `cores`, and one worker process runs up to `slots` jobs at once."""
        self._token = uuid.uuid4().hex
        self._process = pickle.dumps((_process_name(), environment, cores, slots))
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

    def call(
        self, job: Job, spool: Path | None
    ) -> tuple[Callable[..., Folds], tuple[Any, ...], dict[str, Any]]:
        """Give the joblib task that runs `job`, and writes its folds to `spool` as they finish."""
        return _run, (self._token, self._process, pickling.dumps((job, spool)), *self._arrays), {}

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

    def open(self, token: str, process: bytes, arrays: tuple[np.ndarray, ...]) -> Any:
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            if (contents := self._opened.get(token)) is None:
                self._opened.clear()
                _set_up(*pickle.loads(process))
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


def read_spool(spool: Path) -> Folds:
    """Give the folds that a job had finished when it was ended."""
    found: Folds = pickling.loads(spool.read_bytes()) if spool.exists() else {}
    return found


def _write_spool(spool: Path | None, done: Folds) -> None:
    if spool is not None:
        with suppress(OSError):  # a worker on another machine has no such folder
            spool.with_suffix(".part").write_bytes(pickling.dumps(done))
            spool.with_suffix(".part").replace(spool)


def _process_name() -> tuple[str, int]:
    return platform.node(), os.getpid()


def _set_up(driver: tuple[str, int], environment: Environment, cores: int, slots: int) -> None:
    if _process_name() != driver:
        environment.adopt()
        # TensorFlow reads these as it starts, and ignores the limits that joblib and Dask set.
        os.environ.setdefault(
            "TF_NUM_INTRAOP_THREADS", os.environ.get("OMP_NUM_THREADS", str(cores))
        )
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", str(slots))
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def _run(token: str, process: bytes, task: bytes, *arrays: np.ndarray) -> Folds:
    evaluator, config, filters = _payloads.open(token, process, arrays)
    try:
        with sklearn.config_context(**config), warnings.catch_warnings():
            warnings.resetwarnings()
            warnings.filters.extend(filters)  # type: ignore[attr-defined]
            job, spool = pickling.loads(task)
            return job.run(evaluator, partial(_write_spool, spool))
    finally:
        _payloads.clear_if_left()
