"""Where jobs run: in this thread, overlapped, in threads, or on any joblib backend."""

from __future__ import annotations

import math
import queue
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import sklearn

from skhpo.engine.environment import Environment, was_module_reloaded
from skhpo.engine.job import Evaluator, Folds, Job, Pool
from skhpo.engine.joblib_internals import (
    BatchedCalls,
    LokyBackend,
    MultiprocessingBackend,
    backend_of,
    get_active_backend,
)
from skhpo.engine.overlap import Overlap
from skhpo.engine.worker import Payload, read_spool

_MOST_RESTARTS_IN_A_ROW = 5
_GRACE_SECONDS = 0.5  # past a deadline, for the fits that end by themselves
_DEATH = (
    "WorkerDied: the worker process that ran this fit died, and so did the one that retried it. "
    "The usual causes are a crash in compiled code and running out of memory."
)


@contextmanager
def open_pool(evaluator: Evaluator, n_jobs: int | None) -> Iterator[Pool]:
    """Open what `n_jobs` and the active `joblib.parallel_config` ask for."""
    workers = joblib.effective_n_jobs(n_jobs)
    pool: Pool
    if workers > 1 and not getattr(get_active_backend()[0], "uses_threads", False):
        pool = _Processes(evaluator, n_jobs, workers)
    elif workers > 1:
        pool = _Threads(evaluator, workers)
    elif n_jobs is None and evaluator.overlap > 1:
        pool = Overlap(evaluator, evaluator.overlap)
    else:
        pool = _Serial(evaluator)
    try:
        with nullcontext() if pool.shares_memory else _waiting_for_workers():
            yield pool
    except BaseException:
        pool.close(abort=True)
        raise
    pool.close(abort=False)


@contextmanager
def on_driver() -> Iterator[None]:
    """Keep what the search itself computes off the user's back end, which is for the fits."""
    with joblib.parallel_config(backend="sequential"):
        yield


def _dask_client() -> Any:
    return getattr(get_active_backend()[0], "client", None)


@contextmanager
def _waiting_for_workers() -> Iterator[None]:
    with ExitStack() as undo:
        # A search that runs in a Dask worker must give up its slot, or its jobs may find none.
        undo.enter_context(get_active_backend()[0].retrieval_context())
        # Dask would drop a worker's copy of the data each time that it falls idle.
        if (client := _dask_client()) and client.amm.running():
            client.amm.stop()
            undo.callback(client.amm.start)
        yield


class _Serial(Pool):
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._jobs: deque[Job] = deque()

    def submit(self, job: Job) -> None:
        self._jobs.append(job)

    def collect(self) -> tuple[Job, Folds]:
        job = self._jobs.popleft()
        return job, job.run(self._evaluator)


class _Threads(Pool):
    def __init__(self, evaluator: Evaluator, workers: int) -> None:
        self.workers = workers
        self._evaluator = evaluator
        self._finished: queue.SimpleQueue[tuple[Job, Future[Folds]]] = queue.SimpleQueue()
        adopt_config = partial(sklearn.set_config, **sklearn.get_config())
        self._executor = ThreadPoolExecutor(workers, "skhpo", initializer=adopt_config)

    def submit(self, job: Job) -> None:
        future = self._executor.submit(job.run, self._evaluator)
        future.add_done_callback(lambda done: self._finished.put((job, done)))

    def collect(self) -> tuple[Job, Folds]:
        job, future = self._finished.get()
        return job, future.result()

    def close(self, abort: bool) -> None:
        self._evaluator.cancelled = abort
        self._executor.shutdown(wait=False, cancel_futures=True)


class _Processes(Pool):
    """Drives a joblib backend job by job, and outlives the death of its workers.

    `joblib.Parallel` takes a fixed stream of tasks, whereas here each result decides the next.
    """

    shares_memory = False

    def __init__(self, evaluator: Evaluator, n_jobs: int | None, workers: int) -> None:
        self.workers = workers
        self._evaluator = evaluator
        self._n_jobs = n_jobs
        dask, active = _dask_client(), get_active_backend()[0]
        forks = type(active) is MultiprocessingBackend
        self._choice = "loky" if forks and not evaluator.survives_fork else None
        is_local = forks or type(active) is LokyBackend
        environment = Environment.for_local_workers() if is_local else Environment.for_cluster()
        slots = max(dask.nthreads().values(), default=1) if dask else 1
        self._payload = Payload(
            evaluator, environment, 1 if dask else max(1, joblib.cpu_count() // workers), slots
        )
        self._sent: list[Job] = []
        self._held: deque[Job] = deque()
        self._suspects: list[Job] = []
        self._restarts = 0
        self._ended: deque[Job] = deque()
        self._spools: dict[Job, Path] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._is_open = False
        self._open()
        # Workers that were kept from an earlier search hold the modules as they were then.
        if type(self._backend) is LokyBackend and was_module_reloaded():
            self._shut(abort=True)

    def submit(self, job: Job) -> None:
        self._held.append(job)
        self._send()

    def collect(self) -> tuple[Job, Folds]:
        while not self._ended:
            try:
                job, fetch = self._finished.get(timeout=self._patience())
            except queue.Empty:
                self._end_jobs()
                continue
            if job not in self._sent:
                continue
            try:
                (folds,) = fetch()
            except Exception as error:
                if (folds := self._recover(job, error)) is None:
                    continue
            self._restarts = 0
            for jobs in (self._sent, self._suspects):
                if job in jobs:
                    jobs.remove(job)
            self._send()
            if spool := self._spools.pop(job, None):
                spool.unlink(missing_ok=True)
            return job, folds
        job = self._ended.popleft()
        return job, read_spool(self._spools.pop(job)) if job in self._spools else {}

    def close(self, abort: bool) -> None:
        self._shut(abort)
        if self._folder is not None:
            self._folder.cleanup()

    def _open(self) -> None:
        self._finished: queue.SimpleQueue[tuple[Job, Callable[[], Any]]] = queue.SimpleQueue()
        self._parallel = joblib.Parallel(n_jobs=self._n_jobs, backend=self._choice).__enter__()
        self._backend = backend_of(self._parallel)
        self._backend.start_call()
        self._is_open = True

    def _shut(self, abort: bool) -> None:
        if self._is_open:
            self._is_open = False
            if abort:
                self._backend.abort_everything(ensure_ready=False)
            self._backend.stop_call()
            self._parallel.__exit__(None, None, None)

    def _patience(self) -> float | None:
        """Give the seconds until every job that is out is overdue."""
        deadline = max((job.deadline for job in self._sent), default=math.inf) + _GRACE_SECONDS
        return (
            None
            if deadline > time.time() + threading.TIMEOUT_MAX
            else max(deadline - time.time(), 0)
        )

    def _end_jobs(self) -> None:
        """Stop the workers. A back end that cannot stop them is no longer waited for."""
        self._shut(abort=True)
        self._ended += self._sent
        self._suspects = [job for job in self._suspects if job not in self._sent]
        self._sent = []
        self._send()

    def _spool(self, job: Job) -> Path | None:
        """Name the file in which a job that may be ended midway keeps its finished folds."""
        if job.deadline < math.inf and len(job.folds) > 1:
            self._folder = self._folder or tempfile.TemporaryDirectory(
                prefix="skhpo-", ignore_cleanup_errors=True
            )
            self._spools[job] = Path(self._folder.name, uuid.uuid4().hex)
        return self._spools.get(job)

    def _send(self) -> None:
        """Send what is held, or while there are suspects, one of those at a time."""
        while self._suspects and not self._sent:
            self._launch(self._suspects[0])
        while self._held and not self._suspects:
            self._launch(self._held.popleft())

    def _launch(self, job: Job) -> None:
        if not self._is_open:
            if job.deadline < time.time():
                self._suspects = [other for other in self._suspects if other is not job]
                self._ended.append(job)
                return
            self._open()
        backend, finished = self._backend, self._finished
        self._sent.append(job)

        def on_result(outcome: Any) -> None:
            lost = isinstance(outcome, CancelledError)
            finished.put(
                (job, partial(_raise if lost else backend.retrieve_result_callback, outcome))
            )

        def on_error(future: Future[Any]) -> None:
            if not future.cancelled() and future.exception() is not None:
                finished.put((job, future.result))

        def wait(future: Any) -> None:
            try:
                outcome = backend.retrieve_result(future)
                finished.put((job, lambda: outcome))
            except BaseException as error:
                finished.put((job, partial(_raise, error)))

        call = BatchedCalls(
            [self._payload.call(job, self._spool(job))], backend.get_nested_backend()
        )
        if not getattr(backend, "supports_retrieve_callback", False):
            # Such a back end, as Spark's, hands over results and errors only to one who waits.
            future = backend.submit(call, callback=lambda outcome: None)
            threading.Thread(target=wait, args=(future,), daemon=True).start()
            return
        try:
            future = backend.submit(call, callback=on_result)
        except BrokenExecutor as error:
            finished.put((job, partial(_raise, error)))
        else:
            # Dask calls back only for tasks that ran.
            if hasattr(backend, "client"):
                future.add_done_callback(on_error)

    def _recover(self, job: Job, error: Exception) -> Folds | None:
        """Replace lost workers and retry their jobs; give results if `job` is to blame."""
        # Dask has already retried such a job, and its other workers are unharmed.
        if type(error).__name__ != "KilledWorker":
            if not isinstance(error, BrokenExecutor | CancelledError):
                raise error
            self._restarts += 1
            if self._restarts > _MOST_RESTARTS_IN_A_ROW:
                raise error
            is_guilty = job in self._suspects and isinstance(error, BrokenExecutor)
            self._shut(abort=True)
            if not is_guilty:
                if isinstance(error, BrokenExecutor):
                    self._suspects += self._sent  # joblib does not say whose worker died
                else:
                    self._held.extendleft(j for j in self._sent if j not in self._suspects)
                self._sent = []
                self._send()
                return None
            # This job explains the first death, so the others have not used up their retry.
            self._held.extendleft(j for j in reversed(self._suspects) if j is not job)
            self._suspects = []
        failure = self._evaluator.failure(_DEATH)
        return {fold: job.stored.get(fold, failure) for fold in job.folds}


def _raise(error: BaseException) -> None:
    raise error
