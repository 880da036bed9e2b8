import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import optuna
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_diabetes, load_wine
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from skhpo import ProgressiveGridSearchCV, space, stop

X, y = load_wine(return_X_y=True)
X = scale(X)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, len(y))
GROUPS = np.arange(len(y)) % 7
SMALL = {"C": [10, 0.01, 1], "gamma": np.array([0.1, 0.001])}
WIDE = {"C": space.Real(1e-3, 1e3, log=True), "gamma": space.Real(1e-5, 10, log=True)}
PIPELINE = Pipeline([("scale", StandardScaler()), ("model", SVC())])


def assert_same_results(ours, theirs):
    assert ours.cv_results_.keys() - theirs.cv_results_.keys() == {
        "trial",
        "status",
        "n_splits_run",
    }
    for key, expected in theirs.cv_results_.items():
        got = ours.cv_results_[key]
        assert (type(got), np.shape(got)) == (type(expected), np.shape(expected))
        if key == "params" or key.startswith("param_"):
            assert repr(got) == repr(expected)
        elif not key.endswith("_time"):
            np.testing.assert_array_equal(got, expected, err_msg=key, strict=True)
    for name in ("best_index_", "best_score_", "best_params_", "n_splits_", "multimetric_"):
        assert repr(getattr(ours, name, None)) == repr(getattr(theirs, name, None))


CASES = {
    "union": (SVC(), [SMALL, {"kernel": ["poly"], "degree": (3, 2)}, {}], {}, (X, y), {}),
    "train scores": (SVC(), SMALL, {"return_train_score": True}, (X, y), {}),
    "mixed list": (
        DecisionTreeClassifier(random_state=0),
        {"max_features": [1, None, 1.0, "sqrt"]},
        {},
        (X, y),
        {},
    ),
    "swapped steps": (
        PIPELINE,
        {"scale": ["passthrough", StandardScaler()], "model": [SVC(), LogisticRegression()]}
        | {"model__C": [0.1, 1]},
        {},
        (X, y),
        {"model__sample_weight": WEIGHTS},
    ),
    "groups": (SVC(), SMALL, {"cv": GroupKFold(3)}, (X, y), {"groups": GROUPS}),
    "weights": (SVC(), SMALL, {}, (X, y), {"sample_weight": list(WEIGHTS)}),
    "metrics": (
        SVC(),
        SMALL,
        {"scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"},
        (X, y),
        {},
    ),
    "callable refit": (SVC(), SMALL, {"refit": lambda results: 4}, (X, y), {}),
    "kernel": (SVC(kernel="precomputed"), {"C": [0.001, 1]}, {}, (X @ X.T, y), {}),
    "sparse": (SVC(), SMALL, {}, (scipy.sparse.coo_matrix(X), y), {}),
    "frame": (SVC(), SMALL, {}, (pd.DataFrame(X), pd.Series(y).astype(str)), {}),
    "no y": (KMeans(random_state=0), {"n_clusters": range(2, 5)}, {}, (X.tolist(),), {}),
    "failures": (SVC(), {"C": [-1, 1, -2, 0.01]}, {}, (X, y), {}),
    "error_score": (SVC(), {"C": [-1, 1]}, {"error_score": 0}, (X, y), {}),
    "workers": (SVC(), SMALL, {"n_jobs": 2}, (X, y), {}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_a_small_grid_gives_the_results_of_gridsearchcv(case):
    estimator, grid, options, data, params = CASES[case]
    ours = ProgressiveGridSearchCV(estimator, grid, **options).fit(*data, **params)
    assert_same_results(ours, GridSearchCV(estimator, grid, **options).fit(*data, **params))
    assert len(pd.DataFrame(ours.cv_results_)) == len(ours.search_summary())
    assert ours.stop_reason_ == "exhausted"


@pytest.mark.parametrize("strategy", ["guided", "uniform"])
def test_any_finite_grid_does_when_nothing_may_be_skipped(strategy):
    grid = {"C": [100, 1, 10, 0.1, 0.5, 3], "gamma": np.logspace(1, -4, 7)}
    ours = ProgressiveGridSearchCV(SVC(), grid, cv=2, stop=None, racing=False, strategy=strategy)
    assert_same_results(ours.fit(X, y), GridSearchCV(SVC(), grid, cv=2).fit(X, y))
    assert sorted(ours.cv_results_["trial"]) == list(range(42))


def test_metadata_is_routed_as_gridsearchcv_routes_it():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = Ridge().set_fit_request(sample_weight="a")
        scorer = make_scorer(mean_squared_error, greater_is_better=False)
        options = {"scoring": scorer.set_score_request(sample_weight="b"), "cv": GroupKFold(3)}
        ours, theirs = (
            kind(estimator, {"alpha": [1, 100]}, n_jobs=n_jobs, **options).fit(
                X, y, a=WEIGHTS, b=1 / WEIGHTS, groups=GROUPS
            )
            for kind, n_jobs in ((ProgressiveGridSearchCV, 2), (GridSearchCV, 1))
        )
    assert_same_results(ours, theirs)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        ProgressiveGridSearchCV(Ridge(), {"alpha": [0.1, 1.0]}, cv=2, error_score="raise"),
        ProgressiveGridSearchCV(LogisticRegression(), {"C": [0.1, 1.0]}, cv=2, error_score="raise"),
    ]
)
def test_it_passes_the_estimator_checks(estimator, check):
    try:
        check(estimator)
    except AssertionError:
        with pytest.raises(AssertionError):
            check(
                GridSearchCV(estimator.estimator, estimator.param_grid, cv=2, error_score="raise")
            )
        pytest.xfail("this version of scikit-learn fails it with GridSearchCV too")


@pytest.fixture(scope="module")
def wide():
    return ProgressiveGridSearchCV(SVC(), WIDE, n_trials=40).fit(X, y)


def test_racing_saves_fits_and_keeps_the_table_honest(wide):
    table = pd.DataFrame(wide.cv_results_)
    splits, raced = (
        table.filter(like="split").drop(columns="n_splits_run"),
        table.status == "raced_out",
    )
    assert wide.n_fits_ == table.n_splits_run.sum() == splits.count().sum() < 0.8 * 40 * 5
    np.testing.assert_allclose(table.mean_test_score[~raced], splits.mean(axis=1)[~raced])
    assert (raced == (table.n_splits_run < 5)).all()
    assert table.mean_test_score.idxmax() == wide.best_index_
    assert table.mean_test_score[raced].max() < wide.best_score_
    assert table.sort_values("rank_test_score").mean_test_score.is_monotonic_decreasing
    assert wide.best_score_ == cross_val_score(SVC(**wide.best_params_), X, y).mean()
    assert wide.search_summary().trial.iloc[0] == table.trial[wide.best_index_]


@pytest.mark.parametrize(
    "options",
    [
        {"racing": False},
        {"refit": lambda results: 0},
        {"scoring": ["accuracy", "f1_macro"], "refit": False},
        {"scoring": lambda model, X, y: {"a": model.score(X, y), "b": 0}, "refit": "a"},
    ],
)
def test_racing_is_off_where_it_could_change_the_choice(options):
    assert ProgressiveGridSearchCV(SVC(), WIDE, n_trials=12, **options).fit(X, y).n_fits_ == 60


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_one_seed_gives_one_result(n_jobs):
    search = ProgressiveGridSearchCV(SVC(), WIDE, n_trials=25, n_jobs=n_jobs, refit=False)
    first, second = (pd.DataFrame(clone(search).fit(X, y).cv_results_) for _ in range(2))
    pd.testing.assert_frame_equal(*(t.filter(regex="score$|param|trial") for t in (first, second)))


def test_splits_are_computed_once():
    search = ProgressiveGridSearchCV(SVC(), {"C": [0.05, 0.05]}, cv=ShuffleSplit(3)).fit(X, y)
    assert len(set(search.cv_results_["mean_test_score"])) == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "converged"),
        ({"n_trials": 3}, "n_trials"),
        ({"timeout": 1e-9}, "timeout"),
        ({"stop": stop.TargetReached(0.9)}, "stop_rule"),
        ({"stop": lambda trials: len(trials) == 4}, "stop_rule"),
        ({"max_resolution": 1}, "exhausted"),
    ],
)
def test_it_says_why_it_stopped_and_the_winner_ran_every_fold(options, reason):
    search = ProgressiveGridSearchCV(SVC(), WIDE, **options).fit(X, y)
    assert search.stop_reason_ == reason
    assert search.cv_results_["n_splits_run"][search.best_index_] == 5


def test_a_constraint_keeps_nodes_from_being_fitted_and_pickles():
    grid = {"C": range(-20, 21)}  # a fit with a C below 1 would raise
    search = ProgressiveGridSearchCV(
        SVC(), grid, constraint=lambda p: p["C"] > 0, error_score="raise"
    )
    restored = pickle.loads(pickle.dumps(search.fit(X, y)))
    assert restored.cv_results_["param_C"].tolist() == list(range(1, 21))
    assert restored.score(X, y) == search.score(X, y)


def test_it_can_be_cross_validated_itself():
    grid = {"model__C": WIDE["C"]}
    assert cross_val_score(ProgressiveGridSearchCV(PIPELINE, grid, n_trials=6), X, y).mean() > 0.95


class Anything(BaseEstimator):
    """Takes any parameter, and raises what it is told to."""

    def set_params(self, **params):
        self.given = params
        return self

    def fit(self, X, y=None):
        if isinstance(error := self.given.get("then"), BaseException):
            raise error
        return self

    def score(self, X, y=None):
        return -1.0


def test_twenty_fine_variables_start_in_little_memory():
    grid = {f"x{i}": space.Real(0, 1) for i in range(20)}
    ProgressiveGridSearchCV(Anything(), grid, n_trials=1).fit(X)  # leaves the imports out
    for strategy in ("guided", "uniform"):
        tracemalloc.start()
        ProgressiveGridSearchCV(Anything(), grid, n_trials=3, strategy=strategy).fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 50e6


def test_ctrl_c_keeps_the_finished_trials_and_drops_the_last_winner():
    search = ProgressiveGridSearchCV(Anything(), {"then": ["go"]}).fit(X)
    with pytest.raises(KeyboardInterrupt):
        search.set_params(param_grid={"then": ["go", "on", KeyboardInterrupt(), "no"]}).fit(X)
    assert (search.stop_reason_, list(search.cv_results_["param_then"])) == (
        "interrupted",
        ["go", "on"],
    )
    assert len(search.search_summary()) == 2
    with pytest.raises(NotFittedError):
        search.score(X)
    with pytest.raises(KeyboardInterrupt):
        search.set_params(param_grid={"then": [KeyboardInterrupt()]}).fit(X)
    assert len(pd.DataFrame(search.cv_results_)) == len(search.search_summary()) == 0


def test_a_failed_candidate_never_wins_whatever_its_error_score():
    search = ProgressiveGridSearchCV(Anything(), {"then": [OSError("no"), "go"]}, error_score=0)
    with pytest.warns(FitFailedWarning, match="OSError: no"):
        assert search.fit(X).best_params_ == {"then": "go"}


@pytest.mark.parametrize(
    ("estimator", "grid", "options", "message"),
    [
        (SVC(), {"gama": [1]}, {}, "Did you mean 'gamma'"),
        (PIPELINE, {"C": [1]}, {}, "Did you mean 'model__C'"),
        (PIPELINE, {"model": [SVC(), Ridge()], "model__C": [1]}, {}, "'model__C'"),
        (SVC(), WIDE, {"stop": None}, "never end"),
        (SVC(), {"C": range(1, 10**4), "tol": range(1, 10**4)}, {"stop": None}, "limit"),
        (SVC(), SMALL, {"constraint": lambda params: False}, "rules out every node"),
        (SVC(), SMALL, {"pre_dispatch": "lots"}, "pre_dispatch"),
        (SVC(), SMALL, {"strategy": "random"}, "'strategy' parameter"),
        (SVC(), SMALL, {"scoring": "neg_log_loss", "stop": stop.TargetReached(0.2)}, r"\(-0.2\)"),
    ],
)
def test_mistakes_are_named_before_any_training(estimator, grid, options, message, monkeypatch):
    monkeypatch.setattr(SVC, "fit", lambda *arguments: pytest.fail("it trained"))
    with pytest.raises(ValueError, match=message):
        ProgressiveGridSearchCV(estimator, grid, **options).fit(X, y)


def test_verbosity_gives_nothing_then_a_bar_then_a_line_per_fit(capsys):
    def output(verbose):
        ProgressiveGridSearchCV(SVC(), SMALL, cv=2, verbose=verbose).fit(X, y)
        return capsys.readouterr()

    assert output(0) == ("", "")
    assert re.search(r"6/6 .*best score 0\.9\d+", output(1).err)
    assert len(output(2).out.splitlines()) == 12


def test_scikit_learns_progress_bar_follows_a_raced_search(capsys):
    bar = pytest.importorskip("sklearn.callback").ProgressBar(max_propagation_depth=0)
    ProgressiveGridSearchCV(SVC(), WIDE, n_trials=8).set_callbacks(bar).fit(X, y)
    assert "100%" in capsys.readouterr().out


@pytest.fixture(scope="module")
def ridge():
    grid = [{"alpha": [1, 10, 100]}, {"alpha": space.Real(2, 3, step=1), "solver": ["<b>", "svd"]}]
    search = ProgressiveGridSearchCV(Ridge(), grid, scoring="neg_mean_absolute_error", cv=KFold(3))
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        return search.fit(*load_diabetes(return_X_y=True))


def test_the_summary_reads_naturally_and_flags_a_winner_on_the_edge(ridge):
    best = ridge.search_summary().loc[1]
    assert best["mean_absolute_error"] == -ridge.best_score_
    assert "alpha is at the bottom of its range" in best["note"]
    assert ridge.search_summary()["status"].tolist() == ["complete"] * 5 + ["failed"] * 2


def test_the_notebook_view_shows_the_outcome_and_escapes_text(ridge, wide):
    page = ridge._repr_mimebundle_()["text/html"]
    assert "every node was visited" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page.partition("</table>")[0]
    assert f"{200 - wide.n_fits_} fits fewer" in wide._repr_html_()


def test_a_study_in_sqlite_holds_every_trial(ridge, wide, tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    ridge.to_study(url, "ridge")
    study = optuna.load_study(study_name="ridge", storage=url)
    assert (len(study.trials), study.best_value) == (7, -ridge.best_score_)
    study = wide.to_study(url)
    assert study.best_value == wide.best_score_
    assert optuna.importance.get_param_importances(study).keys() == {"C", "gamma"}


def test_importing_skhpo_and_searching_load_nothing_heavy():
    script = (
        "import sys, skhpo, sklearn.linear_model as m;"
        "skhpo.ProgressiveGridSearchCV(m.Ridge(), {'alpha': [1]}, cv=2).fit([[1]] * 4, range(4));"
        "print([name for name in ('tensorflow', 'matplotlib', 'optuna') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.filterwarnings("ignore:Scoring failed")
def test_a_guided_search_whose_scorer_always_fails_raises_the_cause():
    search = ProgressiveGridSearchCV(SVC(), {"C": space.Real(1, 9)}, scoring="f1", n_trials=2)
    with pytest.raises(ValueError, match=r"first cause: ValueError: Target is multiclass"):
        search.fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"scoring": mean_squared_error}, "make_scorer"), ({"stop": stop.NoImprovement}, "instance")],
)
def test_a_metric_for_a_scorer_or_a_class_for_a_rule_is_refused(options, message, monkeypatch):
    monkeypatch.setattr(SVC, "fit", lambda *args: pytest.fail("it trained"))
    with pytest.raises((ValueError, TypeError), match=message):
        ProgressiveGridSearchCV(SVC(), {"C": [1]}, **options).fit(X, y)
