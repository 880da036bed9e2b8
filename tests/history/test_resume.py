import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, _classes

from skhpo import History, HistoryWarning, ProgressiveGridSearch, space
from skhpo.stop import NoImprovement

pytestmark = pytest.mark.filterwarnings("error::skhpo.HistoryWarning")

PLANE = {"x": space.Real(-2, 2), "y": space.Real(-2, 2)}


def bowl(x, y):
    return (x - 0.3) ** 2 + (y + 0.7) ** 2


def interrupt_after(n_trials):
    def stop(trials):
        if len(trials) == n_trials:
            raise KeyboardInterrupt
        return False

    return stop


def test_a_rerun_trains_nothing_and_gives_the_same_results(make_search, data, assert_same_results):
    first, second = (make_search(n_trials=10, refit=True).fit(*data) for _ in range(2))
    assert (first.n_reused_, second.n_fits_, second.n_reused_) == (0, 0, first.n_fits_)
    assert_same_results(first, second)
    assert_same_results(first, make_search(n_trials=10, history=None).fit(*data))
    np.testing.assert_array_equal(first.predict(data[0]), second.predict(data[0]))


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("warm_start", [False, True])
def test_an_interrupted_search_ends_where_an_uninterrupted_one_does(
    make_search, data, path, assert_same_results, n_jobs, warm_start
):
    X, y = data
    if warm_start:
        make_search().fit(X[:100], y[:100])
        History(twin := path.with_name("twin.joblib")).merge(path)
    search = make_search(n_trials=14, n_jobs=n_jobs, warm_start=warm_start)
    with joblib.parallel_config("threading"):
        whole = clone(search).set_params(history=twin if warm_start else None)
        vars(whole).pop("_lineage")
        whole.fit(X, y)
        with pytest.raises(KeyboardInterrupt):
            search.set_params(stop=interrupt_after(6)).fit(X, y)
        done = search.n_fits_
        if warm_start:  # what the history learns meanwhile must not divert it
            make_search(random_state=5, warm_start=True).fit(X[:140], y[:140])
        search.set_params(stop="auto").fit(X, y)
    assert_same_results(search, whole)
    assert (search.n_reused_, search.n_fits_) == (done, whole.n_fits_ - done)


def test_a_larger_budget_continues_the_same_experiment(
    make_search, data, path, assert_same_results
):
    short, long = (make_search(n_trials=n).fit(*data) for n in (5, 12))
    assert long.n_reused_ == short.n_fits_
    assert_same_results(long, make_search(n_trials=12, history=None).fit(*data))
    assert History(path).experiments().n_trials.tolist() == [12]


def test_a_wider_space_starts_from_every_stored_trial(path):
    narrow = ProgressiveGridSearch(bowl, PLANE, n_trials=12, history=path).optimize()
    wider = {"x": space.Real(-3, 7), "y": space.Real(-5, 2)}
    wide, again = (
        ProgressiveGridSearch(bowl, wider, n_trials=20, history=path).optimize() for _ in range(2)
    )
    assert (wide.n_reused_, wide.n_fits_) == (12, 8)
    assert wide.best_value_ <= narrow.best_value_
    assert (again.n_fits_, again.best_params_) == (0, wide.best_params_)


def test_stored_trials_leave_a_wider_space_room_for_new_ones(path):
    narrow = ProgressiveGridSearch(bowl, PLANE, n_trials=20, history=path).optimize()
    wider = PLANE | {"x": space.Real(-3, 7)}
    wide = ProgressiveGridSearch(bowl, wider, n_trials=20, history=path).optimize()
    assert (wide.n_reused_, wide.n_fits_) == (10, 10)
    assert wide.best_value_ <= narrow.best_value_
    widest = PLANE | {"x": space.Real(-9, 9)}
    patient = ProgressiveGridSearch(bowl, widest, stop=NoImprovement(3), history=path).optimize()
    assert patient.n_fits_ >= 3


def test_the_best_stored_trial_wins_a_node_that_a_wider_space_makes_it_share(path):
    narrow = ProgressiveGridSearch(bowl, PLANE, n_trials=12, history=path).optimize()
    coarse = {name: space.Real(-5000, 5000) for name in PLANE}
    wide = ProgressiveGridSearch(bowl, coarse, n_trials=20, history=path).optimize()
    assert (wide.n_reused_, wide.best_params_) == (1, narrow.best_params_)


def test_a_narrower_space_takes_only_the_trials_inside_it(path):
    ProgressiveGridSearch(bowl, PLANE, n_trials=20, history=path).optimize()
    narrower = PLANE | {"x": space.Real(-2, 0)}
    search = ProgressiveGridSearch(bowl, narrower, n_trials=30, history=path).optimize()
    assert search.n_reused_ > 0
    assert search.search_summary().x.max() <= 0


def test_carried_trials_keep_the_winner_first(make_search, data):
    first = make_search(n_trials=15).fit(*data)
    assert "raced_out" in first.cv_results_["status"]
    wider = first.param_grid | {"max_depth": space.Int(1, 20)}
    search = make_search(grid=wider, n_trials=22).fit(*data)
    assert search.n_reused_ == first.n_fits_
    assert search.cv_results_["mean_test_score"].max() == search.best_score_ >= first.best_score_
    unraced = make_search(grid=wider, n_trials=22, racing=False, random_state=1).fit(*data)
    assert set(unraced.cv_results_["status"]) == {"complete"}


def test_a_new_variable_reuses_the_trials_at_its_default(make_search, data):
    make_search(grid={"max_depth": [1, 2]}, n_trials=None).fit(*data)
    grid = {"max_depth": [1, 2], "criterion": ["gini", "entropy"]}
    search = make_search(grid=grid, n_trials=None).fit(*data)
    assert (search.n_reused_, search.n_fits_) == (6, 6)


def test_values_that_are_equal_but_not_the_same_are_not_confused(make_search, data):
    for value in (1, 1.0):
        assert make_search(grid={"max_features": [value]}).fit(*data).n_reused_ == 0


def test_estimators_and_functions_as_values_are_reused_by_what_they_are(make_search, data):
    def search(*steps):
        pipeline = Pipeline([("prepare", "passthrough"), ("model", LogisticRegression())])
        return make_search(pipeline, {"prepare": list(steps)}).fit(*data)

    search(StandardScaler(), FunctionTransformer(lambda X: X * 2))
    same = search(FunctionTransformer(lambda X: X * 2), StandardScaler().fit(data[0]))
    assert (same.n_reused_, same.n_fits_) == (6, 0)
    other = search(FunctionTransformer(lambda X: X * 3), StandardScaler(with_std=False))
    assert other.n_reused_ == search(MinMaxScaler()).n_reused_ == 0


def test_fitting_the_users_estimator_in_between_changes_nothing(make_search, data):
    estimator = SVC()
    make_search(estimator, {"C": [1, 2]}).fit(*data)
    assert make_search(estimator.fit(*data), {"C": [1, 2]}).fit(*data).n_fits_ == 0


def test_what_failed_is_retried_and_nothing_else(make_search, data, monkeypatch, path):
    # A failure whose cause lies outside the problem, where no digest can see it.
    unbroken = _classes.DepthFirstTreeBuilder

    def builder(*arguments):
        if arguments[4] == 2:
            raise MemoryError(f"no room for {data[0][0, 0]}")
        return unbroken(*arguments)

    with monkeypatch.context() as patch, pytest.warns(FitFailedWarning):
        patch.setattr(_classes, "DepthFirstTreeBuilder", builder)
        with pytest.warns(UserWarning, match="non-finite"):
            make_search(grid={"max_depth": [1, 2, 3]}).fit(*data)
    assert History(path).trials().error.dropna().tolist() == ["MemoryError"]
    retried = make_search(grid={"max_depth": [1, 2, 3]}, error_score="raise").fit(*data)
    assert (retried.n_reused_, retried.n_fits_) == (6, 3)
    assert set(History(path).trials().status) == {"complete"}


def test_several_metrics_and_train_scores_are_restored(make_search, data, assert_same_results):
    options = {"scoring": ["accuracy", "f1"], "refit": "f1"}
    make_search(**options).fit(*data)
    first, second = (make_search(return_train_score=True, **options).fit(*data) for _ in range(2))
    assert (first.n_reused_, second.n_fits_) == (0, 0)
    assert_same_results(first, second)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_brier_score"])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_an_unseeded_estimator_resumes_with_the_scores_that_it_drew(
    make_search, data, splitter, scoring
):
    np.random.seed(0)
    model = DecisionTreeClassifier(splitter=splitter)
    first, *reruns = (make_search(model, scoring=scoring).fit(*data) for _ in range(4))
    assert {(run.n_fits_, run.best_score_) for run in reruns} == {(0, first.best_score_)}


def test_a_noisy_function_resumes(path):
    def noisy(x, y):
        return bowl(x, y) + np.random.normal(0, 0.3)

    np.random.seed(0)
    runs = [
        ProgressiveGridSearch(noisy, PLANE, n_trials=15, history=path).optimize() for _ in range(4)
    ]
    assert [run.n_reused_ for run in runs] == [0, 15, 15, 15]


@pytest.mark.parametrize(
    "budget",
    [
        {"n_trials": 1},
        {"n_trials": 3},
        {"timeout": 1e-9},
        {"stop": NoImprovement(1)},
        {"n_trials": 3, "random_state": 7},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:timeout=")
def test_a_smaller_budget_keeps_the_stored_winner(make_search, data, budget):
    long = make_search(n_trials=30, strategy="uniform", scoring="neg_brier_score").fit(*data)
    short = clone(long).set_params(**{"n_trials": None, "refit": True} | budget)
    assert clone(short).set_params(history=None).fit(*data).best_score_ < long.best_score_
    short.fit(*data)
    assert (short.best_params_, short.best_score_) == (long.best_params_, long.best_score_)
    assert short.best_estimator_.get_params().items() >= long.best_params_.items()
    assert short.n_fits_ + short.n_reused_ == sum(short.cv_results_["n_splits_run"])
    if list(budget) == ["n_trials"]:
        assert (len(short.cv_results_["params"]), short.n_fits_) == (budget["n_trials"], 0)


@pytest.mark.parametrize("timeouts", [(None, 1e6), (1e6, 1e7), (1e6, None)], ids=str)
def test_a_search_that_time_steers_goes_on_from_all_its_trials(path, timeouts):
    first, second = (
        ProgressiveGridSearch(bowl, PLANE, n_trials=n, timeout=timeout, history=path).optimize()
        for n, timeout in zip((15, 18), timeouts, strict=True)
    )
    assert (second.n_reused_, second.n_fits_) == (first.n_fits_, 3)


def test_another_seed_with_the_same_budget_is_a_search_of_its_own(path):
    def best(seed, history):
        options = {"n_trials": 6, "random_state": seed, "history": history, "strategy": "uniform"}
        return ProgressiveGridSearch(bowl, PLANE, **options).optimize().best_value_

    assert [best(seed, path) for seed in range(4)] == [best(seed, None) for seed in range(4)]


def test_conditional_and_mixed_variables_are_carried_into_a_wider_space(path):
    def f(kind, a=0.5, b="auto"):
        return 2 + (a if kind == "a" else 0.3 if b == "auto" else b)

    def search(high, n_trials):
        a, b = space.Real(0, high), ["auto", space.Real(0, high)]
        grid = {"kind": ["a", "b"], "a": space.When(a, kind="a"), "b": space.When(b, kind="b")}
        options = {"n_trials": n_trials, "history": path, "strategy": "uniform"}
        return ProgressiveGridSearch(f, grid, **options).optimize()

    assert "auto" in search(1, 10).search_summary().b.tolist()
    assert (search(1, 10).n_reused_, search(2, 20).n_reused_) == (10, 10)


def test_trials_of_format_1_are_kept_though_they_lie_between_the_nodes(path):
    def search(n_trials):
        return ProgressiveGridSearch(bowl, PLANE, n_trials=n_trials, history=path).optimize()

    # The same space, with other nodes.
    shifted = {name: space.Real(-1.97, 1.93) for name in PLANE}
    old = ProgressiveGridSearch(bowl, shifted, n_trials=8, history=path).optimize()
    search(1)
    stored = joblib.load(path)
    first, second = stored["experiments"]
    first = {k: v for k, v in first.items() if k not in ("setup", "origin")}
    first |= {"space": second["space"], "files": {}}
    del first["fits"]["details"]
    joblib.dump(stored | {"version": 1, "experiments": [first]}, path)
    assert (search(8).n_fits_, search(8).best_params_) == (0, old.best_params_)
    assert search(10).n_fits_ == 2


def test_searches_with_a_history_can_be_pickled(make_search, data, path):
    search = pickle.loads(pickle.dumps(make_search(history=History(path)).fit(*data)))
    assert search.fit(*data).n_fits_ == 0
    function = ProgressiveGridSearch(bowl, PLANE, n_trials=3, history=path).optimize()
    assert pickle.loads(pickle.dumps(function)).best_value_ == function.best_value_


def test_told_values_are_recorded_but_reused_only_on_trust(path):
    def drive(history, n_trials):
        search = ProgressiveGridSearch(None, PLANE, n_trials=n_trials, history=history)
        for params in search:
            search.tell(params, bowl(**params))
        return search

    for _ in range(2):
        with pytest.warns(HistoryWarning, match="told.*assume_unchanged"):
            assert drive(path, 5).n_reused_ == 0
    assert len(joblib.load(path)["experiments"]) == 2
    trusting = drive(History(path, assume_unchanged=True), 8)
    assert (trusting.n_reused_, trusting.n_fits_) == (5, 3)


def test_a_told_value_never_passes_for_one_of_the_functions_own(path):
    search = ProgressiveGridSearch(bowl, {"x": [0, 1], "y": [0]}, history=path)
    with pytest.warns(HistoryWarning):
        search.tell({"x": 0, "y": 0}, -100)
        search.optimize()
    rerun = ProgressiveGridSearch(bowl, {"x": [0, 1], "y": [0]}, history=path).optimize()
    assert (rerun.n_reused_, rerun.best_value_) == (1, bowl(0, 0))
