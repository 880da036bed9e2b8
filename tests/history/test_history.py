import json
import os
import pickle
import random
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skhpo import History, HistoryWarning, ProgressiveGridSearch, space
from skhpo.history import file, store
from skhpo.warm_start.profile import profile

FORMAT_1 = Path(__file__).with_name("format-1.joblib")
FORMAT_2 = Path(__file__).with_name("format-2.joblib")


def search_line(history, n_trials=3, **options):
    line = {"x": space.Real(0, 1)}
    return ProgressiveGridSearch(
        lambda x: x, line, n_trials=n_trials, history=history, **options
    ).optimize()


def test_an_experiment_holds_its_space_model_data_and_every_fold(make_search, data, path):
    grid = {"C": loguniform(0.1, 10), "gamma": space.Real(0.01, 1, log=True), "degree": [2, 3]}
    history = History(path, tags={"project": "a", "year": np.int64(3)})
    search = make_search(SVC(tol=0.01), grid, history=history, n_trials=8).fit(*data)
    (found,) = history.experiments().to_dict("records")
    assert (found["family"], found["task"], found["n_rows"]) == ("SVC", "classification", 150)
    assert (found["tag_project"], found["tag_year"]) == ("a", 3)
    assert (found["best"], found["n_fits"]) == (search.best_score_, search.n_fits_)
    assert json.loads(found["best_params"]) == search.best_params_
    assert json.loads(found["model"])["tol"] == 0.01
    assert json.loads(found["libraries"])["numpy"] == np.__version__
    (stored,) = json.loads(found["space"])
    assert (stored["C"]["kind"], stored["C"]["args"]) == ("loguniform", [0.1, 10])
    assert (stored["gamma"]["log"], stored["degree"]["values"]) == (True, [2, 3])
    trials, results = history.trials(found["id"]), pd.DataFrame(search.cv_results_)
    results = results.sort_values("trial")
    assert trials.status.tolist() == results.status.tolist()
    for ours, theirs in [("split1_score", "split1_test_score"), ("fit_time", "mean_fit_time")]:
        np.testing.assert_allclose(trials[ours], results[theirs])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_tables_go_to_parquet_whatever_the_values(make_search, data, path, tmp_path):
    history = History(path)
    assert history.experiments().empty and history.trials().empty and not path.exists()
    mixed = {"max_features": [None, "sqrt", 1, 0.5], "max_depth": [None, 2]}
    make_search(grid=mixed, n_trials=None, history=History(path, {"a": 1, "b": True})).fit(*data)
    sizes = {"hidden_layer_sizes": [(2,), (2, 2)]}
    options = {"history": History(path, {"a": "x"}), "scoring": ["f1", "recall"]}
    make_search(MLPClassifier(max_iter=2), sizes, **options).fit(*data)
    ProgressiveGridSearch(lambda x: 1.0, {"x": [2**70, 3]}, history=path).optimize()
    for table in (history.experiments(), history.trials()):
        table.to_parquet(tmp_path / "table.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "table.parquet"), table)
    assert set(table.param_max_depth.dropna()) == {"None", "2"}
    assert set(table.param_hidden_layer_sizes.dropna()) == {"(2,)", "(2, 2)"}
    assert table.mean_test_f1.notna().sum() == 2


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::sklearn.exceptions.FitFailedWarning")
def test_no_training_row_is_stored(make_search, path):
    texts = np.array([f"confidential{i % 7} word{i}" for i in range(30)], dtype=object)
    model = make_pipeline(CountVectorizer(), DecisionTreeClassifier())
    grid = {"countvectorizer": [CountVectorizer(vocabulary=set(texts)), "passthrough"]}
    make_search(model, grid).fit(texts, np.array(["secret", "hidden"] * 15))
    assert History(path).trials().error.dropna().tolist() == ["ValueError"]
    X = np.full((30, 2), 0.123456789) + np.arange(30)[:, None]
    make_search(KMeans(2, init=X[:2]), {"init": [X[:2], X[2:4]]}).fit(X)
    for trace in (b"confidential", b"secret", b"12345678", X[0, 0].tobytes()):
        assert trace not in path.read_bytes()


def test_merging_twice_adds_nothing_and_lets_a_search_resume(path, tmp_path):
    other = tmp_path / "other.joblib"
    search_line(path, 3)
    shutil.copy(path, other)
    search_line(other, 6)
    search_line(other, 2, random_state=1)
    before = other.read_bytes()
    history = History(path).merge(other).merge(History(other)).merge(path)
    assert history.experiments().n_trials.tolist() == [6, 2]
    assert other.read_bytes() == before
    assert search_line(path, 6).n_fits_ == 0
    with pytest.raises(FileNotFoundError, match="no history"):
        history.merge(tmp_path / "typo.joblib")


def test_of_equal_trials_the_history_names_the_searchs_winner(path):
    options = {"n_trials": 6, "history": path}
    search = ProgressiveGridSearch(lambda x: 1, {"x": space.Int(1, 99)}, **options).optimize()
    assert History(path).trials().param_x[0] != search.best_params_["x"]
    assert json.loads(History(path).experiments().best_params[0]) == search.best_params_


def test_a_forgotten_experiment_is_gone(path):
    search_line(path)
    (id,) = (history := History(path)).experiments().id
    assert history.forget(id).trials().empty
    with pytest.raises(KeyError, match="no experiment"):
        history.forget(id)
    assert search_line(path).n_reused_ == 0


def test_a_running_search_shows_in_the_history_and_cannot_be_forgotten(path):
    def look(trials):
        history = History(path)
        assert len(history.trials()) == len(trials)
        with pytest.raises(ValueError, match="still running"):
            history.forget(history.experiments().id[0])
        seen.append(len(joblib.load(path)["experiments"]))

    seen = []
    search_line(path, stop=look)
    assert seen == [0, 0, 0]


class RunsCode:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


BAD_FILES = {
    "truncated": (lambda good, _: good[: len(good) // 2], "truncated"),
    "cut in its checksum": (lambda good, _: good[:-5], "truncated"),
    "a flipped bit": (lambda good, _: good[:99] + bytes([good[99] ^ 1]) + good[100:], "damaged"),
    "empty": (lambda good, _: b"", "empty"),
    "text": (lambda good, _: b"a,b\n1,2\n", "not a skhpo history"),
    "other data": (lambda good, _: pickle.dumps({"version": 1}), "not a skhpo history"),
    "a model": (lambda good, _: pickle.dumps(SVC()), "not a skhpo history"),
    "newer": (lambda good, _: pickle.dumps(pickle.loads(good) | {"version": 3}), "newer.*Upgrade"),
    "malformed": (lambda good, _: pickle.dumps(pickle.loads(good) | {"experiments": [1]}), "damag"),
    "code": (
        lambda good, folder: pickle.dumps(pickle.loads(good) | {"x": RunsCode(folder)}),
        "holds no code",
    ),
}


@pytest.mark.parametrize(("spoil", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_refused_before_any_fit_and_left_as_it_is(path, tmp_path, spoil, cause):
    bad = spoil(FORMAT_1.read_bytes(), tmp_path / "ran")
    path.write_bytes(bad)
    calls, history = [], History(path)
    search = ProgressiveGridSearch(lambda x: calls.append(x) or 0, {"x": [1]}, history=path)
    for use in (search.optimize, history.trials, lambda: history.merge(FORMAT_1)):
        with pytest.raises(ValueError, match=cause):
            use()
    assert (calls, path.read_bytes(), (tmp_path / "ran").exists()) == ([], bad, False)


def test_a_file_that_is_spoilt_during_a_search_costs_no_result(path):
    search_line(path, 1)
    good = path.read_bytes()
    with pytest.warns(HistoryWarning, match="not a skhpo history"):
        search = search_line(path, 4, stop=lambda _: path.write_text("mine") < 0)
    assert (len(search.search_summary()), path.read_text()) == (4, "mine")
    path.write_bytes(good)
    assert search_line(path, 4).n_fits_ == 0


def test_a_journal_cut_anywhere_gives_its_whole_lines(path):
    journals = []
    search_line(
        path, stop=lambda _: journals.extend(p.read_bytes() for p in path.parent.glob("*.journal"))
    )
    path.unlink()
    content = journals[-1]
    for cut in [0, *random.Random(0).sample(range(len(content)), 25), len(content)]:
        path.with_name(f"{path.name}.0123456789ab.journal").write_bytes(content[:cut])
        whole = content[: cut + 1].count(b"\n")
        assert len(History(path).trials()) == max(whole - 1, 0)


def test_a_file_past_the_limit_is_refused_unread_and_never_written(path, monkeypatch):
    with path.open("wb") as sparse:
        sparse.truncate(file.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="the limit for a history is 512 MiB"):
        search_line(path)
    path.unlink()
    search_line(path)
    monkeypatch.setattr(file, "MAX_BYTES", path.stat().st_size + 100)
    with pytest.warns(HistoryWarning, match="the limit"):
        search_line(path, 6)
    assert History(path).experiments().n_trials.tolist() == [6]


def test_saving_keeps_a_link_and_the_files_permissions(path, tmp_path):
    search_line(real := tmp_path / "new folder" / "real[1].joblib")
    real.chmod(0o640)
    path.symlink_to(real)
    search_line(path, 5)
    assert path.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert len(History(real).trials()) == 5


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda path: search_line(None, warm_start=True), "needs past searches"),
        (lambda path: search_line(path, warm_start="near"), "'warm_start' parameter"),
        (lambda path: search_line(True), "'history' parameter"),
        (lambda path: search_line(path.parent), "not a file"),
        (lambda path: History(path, tags={"a": [1]}), "tag 'a'"),
        (lambda path: search_line("sqlite:///runs.db"), "sqlite://.*to_study"),
        (
            lambda path: History(Path("postgresql+psycopg2://me:secret@db/x")),
            "^(?!.*secret).*to_study",
        ),
        (lambda path: History(path, tags=["a"]), "must be a dict"),
    ],
)
def test_bad_arguments_name_their_remedy(path, use, message):
    with pytest.raises((ValueError, TypeError), match=message):
        use(path)


def format_1_rows():
    X = np.array([[i % 7, i * i % 11, i / 8] for i in range(90)])
    return X, (X[:, 0] + X[:, 1] > 7).astype(int)


def test_a_file_of_format_1_opens_and_informs_for_ever(make_search, path):
    shutil.copy(FORMAT_1, path)
    assert joblib.load(path)["version"] == 1
    experiments, trials = History(path).experiments(), History(path).trials()
    assert experiments.family.tolist() == ["DecisionTreeClassifier", "function"]
    assert experiments.n_trials.tolist() == [10, 3]
    assert set(trials.status) == {"complete", "raced_out", "failed"}
    assert trials.value.tolist()[-3:-1] == [1.0, 0.25]
    X, y = format_1_rows()
    # Its rows are still recognised, or a later search could leak through it.
    stored = joblib.load(path)["experiments"][0]["data"]
    assert profile(X, y, "classification").stored["rows"] == stored["rows"]
    report = make_search(warm_start=True).fit(X * 2, y).warm_start_report_
    assert report.used == [experiments.id[0]]
    assert len(History(path).experiments()) == 3


def test_migrating_format_1_keeps_every_trial_and_its_journals(path):
    shutil.copy(FORMAT_1, path)
    before, old = History(path).trials(), joblib.load(path)["experiments"][1]
    header = old | {
        "id": "crashed",
        "trials": {c: [] for c in old["trials"]},
        "fits": {c: [] for c in old["fits"]},
    }
    lines = [
        {"format": file.FORMAT, "version": 1, "experiment": header},
        {
            "trial": ["key", 0, {"x": 3}, False],
            "fits": [[0, -9.0, 1, 0, None, None, None, None, False]],
            "files": {},
        },
    ]
    journal = path.with_name(f"{path.name}.0123456789ab.journal")
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))
    History(path).merge(path)
    after = History(path).trials()
    assert (joblib.load(path)["version"], journal.exists()) == (2, False)
    pd.testing.assert_frame_equal(after[: len(before)], before, check_dtype=False)
    assert after[after.experiment == "crashed"].score.tolist() == [-9.0]


def test_a_file_of_format_2_opens_for_ever():
    assert joblib.load(FORMAT_2)["version"] == 2
    trials = History(FORMAT_2).trials()
    assert trials.status.tolist() == ["complete", "raced_out"]
    assert History(FORMAT_2).experiments().best.tolist() == [0.5]
    (experiment,) = store.load(FORMAT_2).values()
    whole, cut = (record.folds[0] for record in experiment.records())
    assert (whole.curves, whole.outputs, whole.cut) == ({"val_loss": [2.0, 0.5]}, 7.25, False)
    assert (cut.progress, cut.epochs, cut.cut) == ({1: -0.25}, 1, True)
