"""Whatever can change a score must retrain, and say so once."""

import h5py
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

from skhpo import History, HistoryWarning, ProgressiveGridSearch

pytestmark = pytest.mark.filterwarnings("error::skhpo.HistoryWarning")


@pytest.fixture
def n_reused(path, monkeypatch):
    """Give a function that searches the `f` of a cell, from the history's folder."""
    monkeypatch.chdir(path.parent)

    def run(scope, history=path):
        return (
            ProgressiveGridSearch(scope["f"], {"x": [1, 2]}, history=history).optimize().n_reused_
        )

    return run


def retrains(run, cause):
    with pytest.warns(HistoryWarning, match=cause) as caught:
        found = run()
    return len(caught) == 1 and getattr(found, "n_reused_", found) == 0


@pytest.mark.parametrize(
    ("options", "fit_params", "cause"),
    [
        ({"cv": KFold(3, shuffle=True)}, {}, "splits.*random_state"),
        ({"scoring": "f1"}, {}, "scorer"),
        ({"estimator": DecisionTreeClassifier(random_state=1)}, {}, "estimator"),
        ({"error_score": 0}, {}, "error_score"),
        ({}, {"sample_weight": np.arange(150.0)}, "fit parameters"),
    ],
)
def test_another_problem_retrains(make_search, data, options, fit_params, cause):
    make_search().fit(*data)
    assert retrains(lambda: make_search(**options).fit(*data, **fit_params), cause)


@pytest.mark.parametrize("form", [np.asfortranarray, pd.DataFrame, sp.csr_array])
def test_one_changed_cell_retrains_and_a_copy_of_the_data_does_not(make_search, data, form):
    X, y = data
    make_search(n_trials=2).fit(form(X), y)
    assert make_search(n_trials=2).fit(form(X.copy()), y.copy()).n_fits_ == 0
    (changed := X.copy())[77, 3] += 1e-9
    assert retrains(lambda: make_search(n_trials=2).fit(form(changed), y), "data")


def test_another_configuration_of_scikit_learn_retrains(make_search, data):
    make_search().fit(*data)
    with sklearn.config_context(display="text"):
        assert make_search().fit(*data).n_fits_ == 0
    with sklearn.config_context(transform_output="pandas"):
        assert retrains(lambda: make_search().fit(*data), "configuration")


def test_another_version_of_a_library_retrains(make_search, data, path):
    make_search().fit(*data)
    stored = joblib.load(path)
    stored["experiments"][0]["libraries"]["numpy"] = "1.0"
    stored["experiments"][0]["identity"]["libraries"] = "as it was under 1.0"
    joblib.dump(stored, path)
    assert retrains(lambda: make_search().fit(*data), f"numpy was at version 1.0.*{np.__version__}")


ESTIMATOR = """
    from sklearn.tree import DecisionTreeClassifier
    SCALE = {scale}
    def helper(X):
        return np.round(X * SCALE + {shift})
    class Mine(DecisionTreeClassifier):
        def fit(self, X, y):
            return super().fit(helper(X), y)
    def scorer(model, X, y, k={k}):
        return k * model.score(X, y)
"""


@pytest.mark.parametrize("edit", ["scale", "shift", "k"])
def test_editing_a_global_a_helper_or_a_default_retrains(make_search, data, cell, edit):
    def run(**edits):
        scope = cell(ESTIMATOR.format_map({"scale": 1, "shift": 1, "k": 1} | edits))
        return make_search(scope["Mine"](), n_trials=2, scoring=scope["scorer"]).fit(*data)

    run()
    assert run().n_fits_ == 0
    assert retrains(lambda: run(**{edit: 2}), "scorer" if edit == "k" else "code")
    assert run().n_fits_ == 0  # undoing the edit finds the first scores again


def write_hdf5(folder, k):
    with h5py.File(folder / "w.h5", "w") as file:
        file["w"] = k


READERS = {
    "a computed path": (
        "def f(x): return np.load(''.join(['w', '.', 'n', 'p', 'y'])).sum()",
        lambda folder, k: np.save(folder / "w.npy", [k]),
    ),
    "compiled code": ("import h5py\ndef f(x): return h5py.File('w.h5')['w'][()]", write_hdf5),
    "compiled code and a folder": (
        "import h5py\ndef f(x): return h5py.File(FOLDER / 'w.h5')['w'][()]",
        lambda folder, k: write_hdf5(folder / "sub", k),
    ),
    "a listing": (
        "import os\ndef f(x): return len(os.listdir('sub'))",
        lambda folder, k: (folder / "sub" / str(k)).touch(),
    ),
    "a file that appears": (
        "import os\ndef f(x): return os.path.exists('2.flag')",
        lambda folder, k: (folder / f"{k}.flag").touch(),
    ),
}


@pytest.mark.parametrize(("source", "write"), READERS.values(), ids=READERS)
def test_editing_a_file_that_the_code_reads_retrains(n_reused, cell, tmp_path, source, write):
    (tmp_path / "sub").mkdir()
    scope = cell(source, FOLDER=tmp_path / "sub")
    write(tmp_path, 1)
    assert (n_reused(scope), n_reused(scope)) == (0, 2)
    write(tmp_path, 2)
    assert retrains(lambda: n_reused(scope), "may have changed")
    assert n_reused(scope) == 2


def test_a_file_that_changes_during_the_search_spoils_all_its_scores(n_reused, cell, tmp_path):
    source = """
        from pathlib import Path
        def f(x):
            count = int(Path("count.txt").read_text())
            Path("count.txt").write_text(str(count + 1))
            return count
    """
    (tmp_path / "count.txt").write_text("0")
    n_reused(cell(source))
    (tmp_path / "count.txt").write_text("1")
    assert retrains(lambda: n_reused(cell(source)), "count.txt")


@pytest.mark.parametrize("cache", ["cache", "lru_cache(2)"])
def test_scores_from_an_outdated_cache_do_not_outlive_it(n_reused, cell, tmp_path, cache):
    source = f"""
        import functools
        @functools.{cache}
        def load(): return {{"w": np.load("w.npy")}}
        def f(x): return load()["w"]
    """
    np.save(tmp_path / "w.npy", 1)
    n_reused(session := cell(source))
    assert n_reused(cell(source)) == 2
    np.save(tmp_path / "w.npy", 2)
    assert retrains(lambda: n_reused(session), "function")
    assert n_reused(session) == 2
    assert retrains(lambda: n_reused(cell(source)), "w.npy")


def test_logs_and_temporary_files_do_not_prevent_reuse(n_reused, cell, tmp_path):
    source = """
        import tempfile
        def f(x):
            with open("log.txt", "a") as log, tempfile.TemporaryDirectory() as folder:
                print(x, file=log)
                np.save(f"{folder}/scratch.npy", x)
                return np.load(f"{folder}/scratch.npy")
    """
    for earlier in (False, True):
        history = tmp_path / f"{earlier}.joblib"
        assert (n_reused(cell(source), history), n_reused(cell(source), history)) == (0, 2)
    assert (tmp_path / "log.txt").read_text().split() == ["1", "2", "1", "2"]


def test_an_environment_variable_that_the_code_reads_counts(n_reused, cell, monkeypatch):
    scope = cell("import os\ndef f(x): return float(os.environ['SKHPO_TEST_K'])")
    monkeypatch.setenv("SKHPO_TEST_K", "1")
    n_reused(scope)
    monkeypatch.setenv("SKHPO_TEST_UNREAD", "1")
    assert n_reused(scope) == 2
    monkeypatch.setenv("SKHPO_TEST_K", "2")
    assert retrains(lambda: n_reused(scope), "environment")


def test_what_cannot_be_checked_retrains_unless_the_user_vouches_for_it(n_reused, cell, path):
    source = "K = {}\ndef f(x): return eval('x') + K"
    for _ in range(2):
        assert retrains(lambda: n_reused(cell(source.format(1))), "f uses eval.*assume_unchanged")
    trusting = History(path, assume_unchanged=True)
    assert n_reused(cell(source.format(1)), trusting) == 2
    assert retrains(lambda: n_reused(cell(source.format(2)), trusting), "function")


def test_a_new_process_reuses_but_never_what_workers_with_old_code_computed(run_script, tmp_path):
    (tmp_path / "model.py").write_text("def f(x): return 1 * x + len(open('w').read())")
    (tmp_path / "w").write_text("1")
    search = """
        import importlib, pathlib, warnings
        import model
        from skhpo import ProgressiveGridSearch

        def run(n_jobs):
            with warnings.catch_warnings(record=True) as caught:
                options = {"history": "runs.joblib", "n_jobs": n_jobs}
                search = ProgressiveGridSearch(model.f, {"x": range(1, 7)}, **options).optimize()
            print(search.n_reused_, search.best_value_, any("workers" in str(w) for w in caught))

        def edit(k):
            pathlib.Path("model.py").write_text(f"def f(x): return {k} * x + len(open('w').read())")
            importlib.reload(model)
    """
    first = run_script(search + "\n        run(2); run(2); edit(10); run(2); run(1); edit(1)")
    ran, rerun, with_old_workers, alone = first.splitlines()
    assert (ran, rerun, alone) == ("0 2.0 False", "6 2.0 False", "0 11.0 True")
    assert with_old_workers.startswith("0 ")
    second = run_script(search + "\n        run(1); pathlib.Path('w').write_text('22'); run(1)")
    assert second.splitlines() == ["6 2.0 False", "0 3.0 False"]
