import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from multiprocessing.pool import ThreadPool
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import threadpoolctl
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

from skhpo import AutoKerasSearchCV, ProgressiveGridSearch, ProgressiveGridSearchCV, space
from skhpo.engine.job import Evaluator, Job
from skhpo.engine.pool import open_pool
from skhpo.trial import Candidate, FoldResult, Node

X = np.arange(40.0).reshape(20, 2)


def fragile(folder):
    """Make an estimator whose worker dies once at x=2, and every time at x=-1."""

    class Fragile(BaseEstimator):
        def __init__(self, x=0):
            self.x = x

        def fit(self, X, y=None):
            marks = Path(folder)
            is_first = not list(marks.glob(f"{self.x} *"))
            (marks / f"{self.x} {uuid.uuid4().hex}").touch()
            if self.x == -1 or (self.x == 2 and is_first):
                os.kill(os.getpid(), signal.SIGKILL)
            return self

        def score(self, X, y=None):
            return -abs(self.x - 2.0)

    return Fragile()


def statuses(search):
    return dict(zip(search.cv_results_["param_x"], search.cv_results_["status"], strict=True))


@pytest.mark.filterwarnings("ignore:One or more")
def test_a_dead_worker_costs_a_retry_and_only_a_repeat_offender_fails(tmp_path):
    cv = [(np.arange(10), np.arange(10, 20))]
    search = ProgressiveGridSearchCV(fragile(tmp_path), {"x": range(-1, 9)}, n_jobs=2, cv=cv)
    with pytest.warns(FitFailedWarning, match="WorkerDied"):
        search.fit(X)
    assert statuses(search) == {-1: "failed"} | dict.fromkeys(range(9), "complete")
    assert (search.best_params_, len(list(tmp_path.glob("-1 *")))) == ({"x": 2}, 2)


class WithoutCallbacks(joblib.parallel.ParallelBackendBase):
    """A back end with joblib's defaults, as Spark's is. It takes all work unless told not to."""

    default_n_jobs = -1

    def __init__(self):
        super().__init__(nesting_level=0)
        self.functions = set()

    def effective_n_jobs(self, n_jobs):
        return 1 if n_jobs == 1 else 2

    def configure(self, n_jobs=1, parallel=None, **unused):
        self.pool = ThreadPool(2)
        return super().configure(n_jobs, parallel)

    def submit(self, func, callback=None):
        self.functions.update(function.__module__ for function, _, _ in func.items)
        return self.pool.apply_async(func, callback=callback)

    def terminate(self):
        self.pool.close()


def test_an_error_comes_back_from_a_back_end_without_callbacks():
    search = ProgressiveGridSearchCV(Ridge(), {"alpha": [1, -1]}, error_score="raise")
    with joblib.parallel_config(WithoutCallbacks()), pytest.raises(ValueError, match="alpha"):
        search.fit(X, X[:, 0])


def test_only_fits_reach_the_users_back_end(path):
    def parallel_work(unused):
        return joblib.Parallel()(joblib.delayed(abs)(k) for k in (0, 1))

    options = {"constraint": parallel_work, "stop": lambda trials: not parallel_work(trials)}
    options |= {"n_trials": 9, "cv": 2, "history": path, "warm_start": "learned"}
    with joblib.parallel_config(backend := WithoutCallbacks()):
        for scale in (1, 2, 2):
            search = ProgressiveGridSearchCV(Ridge(), {"alpha": space.Real(0.1, 9)}, **options)
            search.fit(X * scale, np.sin(X[:, 0]))
    assert backend.functions == {"skhpo.engine.worker"}


def test_an_evaluator_that_does_not_survive_a_fork_gets_fresh_workers():
    class Unforkable(Evaluator):
        survives_fork = False

        def evaluate(self, job, fold):
            return FoldResult("pytest" in sys.modules)

    with joblib.parallel_config("multiprocessing"), open_pool(Unforkable(), 2) as pool:
        pool.submit(Job(0, Candidate(Node(0, ()), {}), (0,)))
        assert pool.collect()[1][0].score is False


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_a_deadline_ends_running_fits_and_keeps_the_finished_folds(backend):
    def job(folds, **deadline):
        return Job(0, Candidate(Node(0, ()), {}), folds, **deadline)

    class Stuck(Evaluator):
        def evaluate(self, job, fold):
            time.sleep(600 * (fold == 2))
            return FoldResult(os.getpid())

    with joblib.parallel_config(backend), open_pool(Stuck(), 2) as pool:
        pids = set()
        while len(pids) < 2:  # both workers have started
            pool.submit(job((0,)))
            pool.submit(job((0,)))
            pids |= {pool.collect()[1][0].score for _ in range(2)}
        pool.submit(job((0, 1, 2, 3), deadline=time.time() + 1))
        folds = pool.collect()[1]
        assert list(folds) == [0, 1]
        assert not psutil.pid_exists(folds[0].score)
        pool.submit(job((2,), deadline=time.time()))
        assert pool.collect()[1] == {}


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", WithoutCallbacks()])
def test_other_backends_give_the_same_search(backend):
    def run():
        search = ProgressiveGridSearchCV(
            Ridge(), {"alpha": space.Real(0.1, 9)}, n_trials=9, n_jobs=2
        )
        return pd.DataFrame(search.fit(X, np.sin(X[:, 0])).cv_results_).filter(regex="score$|param")

    with joblib.parallel_config(backend=backend):
        other = run()
    pd.testing.assert_frame_equal(other, run())


def test_what_cannot_be_sent_to_workers_is_named():
    import threading

    lock = threading.Lock()
    search = ProgressiveGridSearchCV(fragile(""), {}, n_jobs=2, scoring=lambda *_: lock.locked())
    with pytest.raises(TypeError, match="cannot be sent to worker processes"):
        search.fit(X)


SLOW_FITS = """
class Slow(sklearn.base.BaseEstimator):
    def __init__(self, seconds=0): self.seconds = seconds
    def fit(self, X, y=None):
        if self.seconds > 1: pathlib.Path("waiting").touch()
        time.sleep(self.seconds)
        return self
    def score(self, X, y=None): return 0.0

search = skhpo.ProgressiveGridSearchCV(Slow(), {"seconds": [0, 600]}, n_jobs=2, pre_dispatch=1)
"""
ENDLESS_KERAS = """
import keras
def build():
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model

def note(trials):
    pathlib.Path("waiting").touch()

grid = {"epochs": [2, *range(10**9, 10**9 + 9)]}
wrapper = skhpo.KerasRegressor(build, epochs=2)
search = skhpo.AutoKerasSearchCV(wrapper, grid, infer_space=False, stop=note, cv=2)
"""


@pytest.mark.parametrize("setup", [SLOW_FITS, ENDLESS_KERAS], ids=["workers", "keras threads"])
def test_ctrl_c_keeps_finished_trials_and_leaves_nothing_behind(setup, tmp_path):
    script = "import pathlib, signal, time, numpy, psutil, sklearn, skhpo\n" + setup
    script += textwrap.dedent("""
        # A process that a shell starts in the background would ignore the signal.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            search.fit(numpy.ones((2000, 100)), numpy.ones(2000))
        except KeyboardInterrupt:
            alive = [p for p in psutil.Process().children() if "popen_loky" in str(p.cmdline())]
            files = list(pathlib.Path().glob("*/*/*"))
            print(len(search.cv_results_["params"]), len(alive), files)
    """)
    env = os.environ | {"JOBLIB_TEMP_FOLDER": str(tmp_path / "shared")}
    command = [sys.executable, "-B", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as child:
        try:
            while not (tmp_path / "waiting").exists() and child.poll() is None:
                time.sleep(0.05)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=120)[0].split() == [b"1", b"0", b"[]"]
        finally:
            child.kill()


@pytest.fixture(scope="module")
def cluster():
    import dask
    from distributed import Client, LocalCluster

    eager_to_drop = {"distributed.scheduler.active-memory-manager.interval": "5ms"}
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set(eager_to_drop),
        LocalCluster(host="127.0.0.1", **options) as workers,
        Client(workers) as client,
    ):
        yield client


def test_dask_runs_keras_on_the_fast_trainer_with_the_data_sent_once(cluster, tmp_path):
    import keras

    def build():
        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("adam", "mse")
        return model

    def where(estimator, X, y):
        assert estimator.model_.train_function is None, "it went through keras.fit"
        return os.getpid()

    def graphs_and_transfers(dask_worker):
        from skhpo._keras.backends import graphs

        return len(graphs._cache), sum(t["total"] for t in dask_worker.transfer_incoming_log)

    data = np.random.default_rng(0).random((4000, 100))
    search = AutoKerasSearchCV(build, n_trials=6, epochs=1, cv=2, n_jobs=-1, racing=False)
    search.set_params(scoring={"pid": where, "r2": "r2"}, refit="r2", history=tmp_path / "runs")
    with joblib.parallel_config(backend="dask"):
        search.fit(data, data[:, 0])
    pids = {*search.cv_results_["split0_test_pid"], *search.cv_results_["split1_test_pid"]}
    assert pids == set(cluster.run(os.getpid).values())
    for n_graphs, n_bytes in cluster.run(graphs_and_transfers).values():
        assert n_graphs == 2
        assert n_bytes < 1.5 * data.nbytes
    assert cluster.amm.running()


@pytest.mark.parametrize(
    "alone", [False, True], ids=["mid-search", "with the only copy of the data"]
)
def test_a_search_on_dask_outlives_a_worker(alone, cluster, tmp_path):
    cluster.wait_for_workers(2)
    before = set(cluster.run(os.getpid).values())
    grid = {"x": sorted(range(12), key=lambda x: alone and x != 2)}
    window = 1 if alone else "2*n_jobs"
    search = ProgressiveGridSearchCV(fragile(tmp_path), grid, n_jobs=-1, pre_dispatch=window)
    with joblib.parallel_config(backend="dask"):
        search.fit(np.random.default_rng(0).random((4000, 100)))
    assert (statuses(search), search.best_params_) == (
        dict.fromkeys(range(12), "complete"),
        {"x": 2},
    )
    assert not all(map(psutil.pid_exists, before))


def test_nested_cross_validation_on_dask_finishes(cluster):
    def scores(search):
        return cross_val_score(search(Ridge(), {"alpha": [1, 2]}, cv=2), X, np.sin(X[:, 0]), cv=3)

    expected = scores(GridSearchCV)
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(scores(ProgressiveGridSearchCV), expected)


def test_a_cluster_gets_the_variables_that_the_program_sets(cluster, monkeypatch):
    def value():
        with joblib.parallel_config(backend="dask"):
            search = ProgressiveGridSearch(lambda x: x + len(os.getenv("SKHPO_K", "")), {"x": [0]})
            return search.optimize().best_value_

    monkeypatch.setenv("SKHPO_K", "abc")
    assert value() == 3
    monkeypatch.delenv("SKHPO_K")
    assert value() == 0


def test_workers_divide_the_cores_and_let_a_gpu_be_shared():
    def limits(*unused):
        pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
        threads = max(*pools, int(os.environ["TF_NUM_INTRAOP_THREADS"]))
        return {"threads": threads, "growth": os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"}

    search = ProgressiveGridSearchCV(DummyRegressor(), {}, n_jobs=2, scoring=limits, refit=False)
    results = search.fit(X, X[:, 0]).cv_results_
    assert results["mean_test_threads"] <= max(1, joblib.cpu_count() // 2)
    assert results["mean_test_growth"] == 1
