"""Overlap jobs in one process while all their Python code stays on the caller's thread.

Each job is a greenlet. It runs until it hands work to `in_background`, and only there can another
job take over, so builders, scorers and pipeline steps need be neither thread-safe nor re-entrant.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from threading import Thread
from typing import Any, TypeVar

import sklearn
from greenlet import getcurrent, greenlet

from skhpo.engine.job import Evaluator, Folds, Job, Pool

T = TypeVar("T")

_THREAD_NAME = "skhpo-background"


def in_background(evaluator: Evaluator, work: Callable[[], T]) -> T:
    """Run `work`, which must hold none of the user's code, and let other jobs go on meanwhile."""
    task = getcurrent()
    # A search within another's job must not suspend that job, whose own code is running.
    if not (isinstance(task, _Task) and task.evaluator is evaluator):
        return work()
    future = task.executor.submit(work)
    _switch(task.parent, future)
    return future.result()


def is_background(thread: Thread) -> bool:
    return thread.name.startswith(_THREAD_NAME)


class Overlap(Pool):
    """Keeps up to `workers` jobs under way."""

    def __init__(self, evaluator: Evaluator, workers: int) -> None:
        self.workers = workers
        self._evaluator = evaluator
        self._executor = ThreadPoolExecutor(workers, _THREAD_NAME)
        self._queued: deque[Job] = deque()
        self._waiting: dict[Future[Any], tuple[Job, _Task]] = {}

    def submit(self, job: Job) -> None:
        self._queued.append(job)

    def collect(self) -> tuple[Job, Folds]:
        while True:
            if self._queued and len(self._waiting) < self.workers:
                job = self._queued.popleft()
                task = _Task(job, self._evaluator, self._executor)
            else:
                done = wait(self._waiting, return_when=FIRST_COMPLETED).done
                job, task = self._waiting.pop(next(f for f in self._waiting if f in done))
            result = _switch(task)
            if task.dead:
                return job, result
            self._waiting[result] = job, task

    def close(self, abort: bool) -> None:
        self._evaluator.cancelled = abort
        self._executor.shutdown()
        for _, task in self._waiting.values():
            with sklearn.config_context():
                task.throw()


class _Task(greenlet):
    def __init__(self, job: Job, evaluator: Evaluator, executor: ThreadPoolExecutor) -> None:
        super().__init__(partial(job.run, evaluator))
        self.evaluator, self.executor = evaluator, executor


def _switch(target: Any, *values: Any) -> Any:
    # Greenlets share the thread's scikit-learn configuration, which a running fit changes.
    with sklearn.config_context():
        return target.switch(*values)
