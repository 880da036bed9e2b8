"""Whatever can change a score must retrain, and say so once."""

import h5py
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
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


def test_a_file_that_changes_with_each_fit_is_not_taken_for_noise(n_reused, cell, tmp_path):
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
    assert retrains(lambda: n_reused(cell(source)), "run again")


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
    assert retrains(lambda: n_reused(cell(source)), "went from 1 to 2")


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
    assert (tmp_path / "log.txt").read_text().split() == ["1", "2", "1", "2"] * 2


def test_an_environment_variable_that_the_code_reads_counts(n_reused, cell, monkeypatch):
    scope = cell("import os\ndef f(x): return float(os.environ['SKHPO_TEST_K'])")
    monkeypatch.setenv("SKHPO_TEST_K", "1")
    n_reused(scope)
    monkeypatch.setenv("SKHPO_TEST_UNREAD", "1")
    assert n_reused(scope) == 2
    monkeypatch.setenv("SKHPO_TEST_K", "2")
    assert retrains(lambda: n_reused(scope), "environment")


UNSEEN = {
    "a global named in a string": (
        "import pandas as pd\nK = {k}\n"
        "def f(x): return pd.DataFrame(dict(a=[x])).eval('a + @K').sum()"
    ),
    "eval": "K = {k}\ndef f(x): return eval('x + K')",
    "a computed variable": (
        "import os\nos.environ['SKHPO_K'] = '{k}'\n"
        "def f(x): return x + int(os.environ['skhpo_k'.upper()])"
    ),
    "a large constant beside it": "K = {k}\ndef f(x): return eval('x + K') + 1e10",
    "a small change": "K = {k}e-7\ndef f(x): return eval('x + K')",
    "a best value of zero": "K = {k}\ndef f(x): return eval('(x - 1) * K * 3')",
}


@pytest.mark.parametrize("source", UNSEEN.values(), ids=UNSEEN)
def test_a_change_that_no_digest_sees_is_found_by_running(n_reused, cell, monkeypatch, source):
    def run(k):
        return n_reused(cell(source.format(k=k)))

    monkeypatch.setenv("SKHPO_K", "")
    assert (run(1), run(1)) == (0, 2)
    assert retrains(lambda: run(2), "run again, and its value went from")
    assert (run(2), run(1)) == (2, 2)  # undoing the edit finds the first scores again


def test_the_clock_is_not_taken_for_noise(n_reused, cell):
    scope = cell("import time\ndef f(x): return time.perf_counter()")
    n_reused(scope)
    assert retrains(lambda: n_reused(scope), "run again")


def test_a_change_that_leaves_the_accuracy_the_same_is_found(make_search, data, cell):
    source = """
        from sklearn.linear_model import LogisticRegression
        K = {}
        class Mine(LogisticRegression):
            def fit(self, X, y): return super().fit(X * eval("K"), y)
    """

    def run(k):
        return make_search(cell(source.format(k))["Mine"](), {"C": [1, 2]}).fit(*data)

    first = run(1)
    with pytest.warns(HistoryWarning, match="predictions differ"):
        second = run(1.001)
    assert (second.n_reused_, second.best_score_) == (0, first.best_score_)


def test_an_edit_to_a_file_that_a_losing_candidate_names_retrains_it(path, tmp_path):
    def run():
        return ProgressiveGridSearch(lambda f: np.load(f), {"f": files}, history=path).optimize()

    for value, name in enumerate(files := [str(tmp_path / "a.npy"), tmp_path / "b.npy"], start=5):
        np.save(name, value)
    run()
    np.save(files[1], 3)
    with pytest.warns(HistoryWarning, match="a file that a parameter names"):
        found = run()
    assert (found.n_reused_, found.best_value_, run().n_reused_) == (1, 3, 2)


def test_values_that_cannot_be_told_apart_are_never_reused(path):
    def run(k):
        grid = {"g": [np.frompyfunc(lambda x: x + k, 1, 1)]}
        return ProgressiveGridSearch(lambda g: g(2), grid, history=path).optimize()

    run(1)
    assert retrains(lambda: run(2), "frompyfunc.*assume_unchanged")


def test_the_check_is_one_uncounted_fit_that_the_user_can_waive(n_reused, cell, path):
    source = """
        K = {}
        def f(x):
            with open("calls", "a") as calls: print(x, file=calls)
            return eval("x + K")"""
    calls, trusting = path.with_name("calls"), History(path, assume_unchanged=True)
    assert (n_reused(cell(source.format(1))), n_reused(cell(source.format(1)))) == (0, 2)
    assert n_reused(cell(source.format(5)), trusting) == 2
    assert calls.read_text().split() == ["1", "2", "1"]
    assert retrains(lambda: n_reused(cell(source.format(1) + " + 0"), trusting), "function")


def test_scores_that_were_found_outdated_are_not_trusted_later(path, cell):
    def run(k, xs, history=path):
        f = cell(f"K = {k}\ndef f(x): return eval('x + K')")["f"]
        return ProgressiveGridSearch(f, {"x": xs}, "maximize", history=history).optimize()

    run(1, [1, 2])
    assert retrains(lambda: run(10, [1]), "run again")
    assert run(10, [1, 2], History(path, assume_unchanged=True)).best_value_ == 12


def test_settings_that_change_no_score_do_not_stop_reuse_and_the_others_are_named(
    make_search, data
):
    def run(**settings):
        forest = RandomForestClassifier(3, random_state=0, **settings)
        model = make_pipeline(StandardScaler(), forest, verbose="verbose" in settings)
        grid = {"randomforestclassifier__max_depth": [1, 2]}
        return make_search(model, grid, scoring="neg_log_loss", verbose=len(settings)).fit(*data)

    run()
    assert run(n_jobs=2, verbose=1).n_fits_ == 0
    assert retrains(lambda: run(n_jobs=2, min_samples_leaf=4), "min_samples_leaf was 1 and is 4")


def test_workers_follow_the_drivers_modules_environment_and_folder(run_script, tmp_path):
    source = "import os\ndef f(x): return {} * x + len(open('w').read())"
    source += " + int(os.getenv('k'.upper(), 0))"
    (tmp_path / "model.py").write_text(source.format(1))
    (tmp_path / "w").write_text("1")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "w").write_text("333")
    found = run_script(f"""
        import importlib, os, pathlib
        import model
        from skhpo import History, ProgressiveGridSearch

        def run(n_jobs=2, history=History("runs.joblib")):
            options = dict(history=history, n_jobs=n_jobs)
            search = ProgressiveGridSearch(model.f, dict(x=range(1, 7)), **options).optimize()
            print(search.n_reused_, int(search.best_value_))

        run(); run(); run(1)
        os.environ["K"] = "100"; run()
        del os.environ["K"]; run()
        pathlib.Path("model.py").write_text({source.format(10)!r})
        importlib.reload(model); run(); run(1)
        os.chdir("other"); run()
    """)
    assert found.splitlines() == ["0 2", "6 2", "6 2", "0 102", "6 2", "0 11", "6 11", "0 13"]
