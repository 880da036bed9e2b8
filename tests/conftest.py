import gc
import os
import subprocess
import sys
import textwrap

# Idle OpenMP threads otherwise spin, on the cores that the other test processes need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from skhpo import ProgressiveGridSearchCV, space


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that TensorFlow has imported


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.joblib"


@pytest.fixture(scope="session")
def data():
    return make_classification(150, 6, flip_y=0.1, random_state=0)


@pytest.fixture
def make_search(path):
    """Give a maker of quick tree searches on one history."""

    def make(estimator=None, grid=None, **options):
        return ProgressiveGridSearchCV(
            DecisionTreeClassifier(random_state=0) if estimator is None else estimator,
            grid or {"max_depth": space.Int(1, 12), "min_samples_leaf": space.Int(1, 30)},
            **{"cv": 3, "n_trials": 4, "refit": False, "history": path} | options,
        )

    return make


@pytest.fixture
def cell():
    """Give a function that runs source as a notebook cell would, and returns its globals."""

    def run(source, **scope):
        scope |= {"__name__": "__main__", "np": np}
        exec(textwrap.dedent(source), scope)
        return scope

    return run


@pytest.fixture
def run_script(tmp_path):
    """Give a function that runs source in a new process, and returns what it printed."""

    def run(source):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, "-B", "script.py"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        print(done.stderr)  # pytest shows it if the test fails
        return done.stdout

    return run


@pytest.fixture
def assert_same_results():
    def check(one, other):
        assert repr(one.cv_results_["params"]) == repr(other.cv_results_["params"])
        for key, column in one.cv_results_.items():
            if "time" not in key and not key.startswith("param"):
                np.testing.assert_array_equal(column, other.cv_results_[key], err_msg=key)
        assert (one.best_index_, one.stop_reason_) == (other.best_index_, other.stop_reason_)

    return check
