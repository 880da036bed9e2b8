import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from skhpo import History, ProgressiveGridSearch, space
from skhpo.warm_start.blocks import blocks
from skhpo.warm_start.profile import profile
from skhpo.warm_start.sketch import hash_rows, share_within, sketch

pytestmark = pytest.mark.filterwarnings("ignore::skhpo.HistoryWarning")

CUBE = {name: space.Real(0, 1) for name in "abc"}


def bowl_at(centre):
    return lambda **params: sum((value - centre) ** 2 for value in params.values())


def optimize(centre, history, space=CUBE, n_trials=25, **options):
    options |= {"n_trials": n_trials, "history": history}
    return ProgressiveGridSearch(bowl_at(centre), space, **options).optimize()


def tried(search):
    return search.search_summary().sort_values("trial")


def reasons(search):
    return search.warm_start_report_.experiments.reason.tolist()


@pytest.mark.parametrize("method", ["nearest", "learned"])
def test_a_similar_problem_starts_near_its_best(path, method):
    optimize(0.85, path)
    warm, cold = (
        optimize(0.83, path, n_trials=3, warm_start=method),
        optimize(0.83, None, n_trials=3),
    )
    assert warm.warm_start_report_.method == method
    assert warm.n_reused_ == 0
    assert warm.best_value_ < 0.02 < cold.best_value_
    assert cold.warm_start_report_ is None


def test_nearest_tries_the_past_best_first(make_search, data):
    X, y = data
    past = make_search(n_trials=10).fit(X[:120], y[:120])
    search = make_search(warm_start="nearest").fit(X, y)
    first = search.cv_results_["params"][search.cv_results_["trial"].argmin()]
    assert first == search.warm_start_report_.first_params[0]
    assert past.cv_results_["rank_test_score"][past.cv_results_["params"].index(first)] == 1


def test_learned_follows_the_meta_features(make_search, path):
    def score(model, X, y):
        return -abs(model.max_depth - (11 if X.shape[1] > 10 else 2))

    def fit(n_features, seed, **options):
        grid = {"max_depth": range(1, 13)}
        search = make_search(grid=grid, scoring=score, cv=2, **{"n_trials": None} | options)
        return search.fit(*make_classification(40 + seed, n_features, random_state=seed))

    for seed in range(4):
        fit([4, 40][seed % 2] + seed, seed)
    for n_features, best in [(50, 11), (5, 2)]:
        assert (
            fit(n_features, 9, warm_start="learned", n_trials=1).best_params_["max_depth"] == best
        )


def test_true_starts_from_the_nearest_however_many_experiments_there_are(make_search):
    def method(n_rows, n_features, seed):
        X, y = make_classification(n_rows, n_features, random_state=seed)
        return make_search(warm_start=True, n_trials=2).fit(X, y).warm_start_report_.method

    sizes = [(40, 4), (400, 4), (40, 30)]
    assert [method(*size, seed) for seed, size in enumerate(sizes)] == [None, "nearest", "nearest"]


def test_learned_passes_over_winners_that_hardly_won(path):
    def search(func, **options):
        return ProgressiveGridSearch(func, {"a": space.Real(0, 1)}, history=path, **options)

    search(lambda a: 1 + (a - 0.2) ** 2, n_trials=12).optimize()
    for slope in (1e-4, 2e-4):
        search(lambda a, slope=slope: 1 - slope * a, n_trials=12).optimize()
    warm = search(lambda a: 2 + (a - 0.25) ** 2, n_trials=1, warm_start="learned").optimize()
    assert len(warm.warm_start_report_.used) == 3
    assert warm.best_params_["a"] == pytest.approx(0.2, abs=0.1)


@pytest.mark.parametrize("method", ["nearest", "learned"])
def test_a_choice_beside_a_range_is_remembered_and_follows_the_initial_settings(path, method):
    def search(low, **options):
        grid = {"a": ["auto", space.Real(0, 1)]}
        func = lambda a: low if a == "auto" else 1 + a  # noqa: E731
        return ProgressiveGridSearch(func, grid, history=path, **options).optimize()

    search(0.1, n_trials=8, initial=[{"a": "auto"}])
    warm = search(0.2, n_trials=3, warm_start=method, initial=[{"a": 0.9}, {"a": 0.7}])
    assert tried(warm).a.tolist() == [0.9, 0.7, "auto"]


def test_a_misleading_prior_fades_and_the_optimum_is_found(path):
    optimize(0.95, path)
    table = tried(optimize(0.1, path, n_trials=40, warm_start=True))
    assert table.value.iloc[0] > 1.5 and table.value.min() < 0.01
    assert (table.value.iloc[10:] > 1).sum() <= 2


@pytest.mark.parametrize("method", ["nearest", "learned"])
def test_a_prior_never_shrinks_the_space_or_breaks_its_constraint(path, method):
    grid = {"a": range(6), "b": range(6)}
    optimize(5, path, grid)
    options = {"stop": lambda _: False, "constraint": lambda params: params["a"] < 5}
    table = tried(optimize(4, path, grid, None, warm_start=method, **options))
    assert sorted(zip(table.a, table.b, strict=True)) == [
        (a, b) for a in range(5) for b in range(6)
    ]


@pytest.mark.parametrize("method", ["nearest", "learned"])
@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (CUBE | {"a": space.Real(-5, 5)}, 0.8),
        (CUBE | {"a": space.Real(0, 0.5)}, 0.5),
        (CUBE | {"a": [0.1, 0.75, 3]}, 0.75),
        (CUBE | {"d": space.Int(0, 3)}, 0.8),
        ({"a": space.Real(0, 1)}, 0.8),
        ([{"z": [1, 2]}, CUBE], 0.8),
    ],
    ids=["wider", "narrower", "a list", "gained", "lost", "a union"],
)
def test_a_prior_copes_with_a_changed_space(path, changed, expected, method):
    optimize(0.8, path, n_trials=20)
    search = optimize(0.79, path, changed, 1, warm_start=method)
    assert search.best_params_["a"] == pytest.approx(expected, abs=0.15)


def test_a_pipeline_learns_from_the_bare_estimator(make_search, data):
    X, y = data
    past = make_search(LogisticRegression(), {"C": [1e-9, 1]}, scoring="neg_log_loss")
    past.fit(X[:99], y[:99])
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    grid = {"logisticregression__C": space.Real(1e-9, 1, log=True)}
    search = make_search(pipeline, grid, warm_start=True, n_trials=1).fit(X, y)
    assert search.best_params_ == {"logisticregression__C": 1}


def test_dealbreakers_rule_out_and_the_rest_is_ranked(make_search, data, path):
    X, y = data
    ours = History(path, tags={"team": "a"})
    make_search(DecisionTreeRegressor()).fit(X[:50], y[:50])
    make_search().fit(sp.csr_array(X[:50]), y[:50])
    make_search(LogisticRegression(), {"C": [1]}).fit(X[:50], y[:50])
    make_search(history=History(path, tags={"team": "b"})).fit(X[:50], y[:50])
    make_search(grid={"ccp_alpha": [0]}).fit(X[:50], y[:50])
    make_search(history=ours).fit(*make_classification(60, 40, n_informative=30, random_state=1))
    make_search(DecisionTreeClassifier(splitter="random"), history=ours).fit(X[:140], y[:140])
    make_search(history=ours).fit(X[:140], y[:140])
    ids = ours.experiments().id.tolist()
    search = make_search(history=ours, warm_start=True).fit(X, y)
    assert search.warm_start_report_.used == ids[:4:-1]
    for reason, cause in zip(
        reasons(search)[3:], ["task", "kind of data", "family", "tag", "no variable"], strict=True
    ):
        assert cause in reason and reason in repr(search.warm_start_report_)


def outer_folds(model, data, **options):
    fitted = cross_validate(model, *data, return_estimator=True, **{"cv": 3} | options)["estimator"]
    return [found[-1] if hasattr(found, "steps") else found for found in fitted]


@pytest.mark.parametrize("before", [[], [StandardScaler()], [PCA(2)]], ids=str)
def test_nested_cv_uses_nothing_that_saw_its_test_rows(make_search, data, before):
    def model():
        search = make_search(warm_start=True, refit=True, n_trials=2)
        return make_pipeline(*map(clone, before), search) if before else search

    make_search().fit(*data)
    model().fit(*data)
    # The second round meets the folds of the first, which no lineage ties to it.
    for cv in (3, KFold(2, shuffle=True, random_state=0)):
        for search in outer_folds(model(), data, cv=cv):
            assert search.warm_start_report_.used == []


def test_clones_never_inform_each_other_whatever_they_are_given(make_search, data):
    search = make_search(warm_start=True)
    clone(search).fit(*data)
    unrelated = make_classification(90, 9, n_informative=4, n_classes=3, random_state=1)
    assert reasons(clone(search).fit(*unrelated)) == ["it was run by another clone of this search"]


def test_nested_cv_does_use_unrelated_data_and_resumes(make_search, data):
    make_search().fit(*make_classification(90, 9, n_informative=4, n_classes=3, random_state=1))
    first, second = (outer_folds(make_search(warm_start=True, refit=True), data) for _ in range(2))
    assert [len(search.warm_start_report_.used) for search in first + second] == [1] * 6
    assert [search.n_fits_ for search in second] == [0] * 3


def test_a_subset_of_rows_is_recognised_in_another_form(make_search, data):
    X, y = data
    make_search().fit(pd.DataFrame(X), y)
    rows = np.random.default_rng(0).permutation(150)[:60]
    search = make_search(warm_start=True).fit(X[rows].astype("float32"), y[rows])
    assert reasons(search) == ["it saw these rows and more"]


@pytest.mark.parametrize("prepare", [lambda search: search, clone], ids=["constructed", "cloned"])
def test_refitting_one_object_on_new_data_warm_starts(make_search, data, prepare):
    X, y = data
    search = prepare(make_search(warm_start=True))
    assert search.fit(X[:100], y[:100]).warm_start_report_.used == []
    assert len(search.fit(X[50:], y[50:]).warm_start_report_.used) == 1
    assert len(search.fit(X, y).warm_start_report_.used) == 2


@pytest.mark.parametrize("seed", range(3))
def test_a_small_sketch_tells_the_overlap_of_large_sets(seed):
    X = np.random.default_rng(seed).poisson(1, (30_000, 20))
    stored = sketch(hash_rows(blocks(X[:20_000])), 256)
    assert share_within(hash_rows(blocks(sp.csc_array(X[5000:15_000]))), stored) == 1
    assert share_within(hash_rows(blocks(X[10_000:])), stored) == pytest.approx(0.5, abs=0.12)
    assert share_within(hash_rows(blocks(X[20_000:])), stored) == 0


ODD_INPUTS = {
    "text": ["a b", "c"] * 10,
    "table": pd.DataFrame(
        {
            "text": ["a", None] * 10,
            "gaps": pd.array([1, None] * 10, dtype="Int64"),
            "day": pd.date_range("2020", periods=20),
            "moment": pd.date_range("2020", periods=20, tz="Asia/Tokyo"),
            "kind": pd.Categorical(["x", "y"] * 10),
            "huge": [np.inf, 1e300] * 10,
        }
    ),
    "image": np.zeros((20, 4, 4, 3), dtype=np.uint8),
    "objects": [{"a": i} for i in range(10)] + [[0] * i for i in range(10)],
    "sparse": sp.coo_matrix((20, 5000)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ODD_INPUTS)
def test_any_input_has_a_profile(kind):
    for y in (None, ["u", "v"] * 10, np.eye(20)):
        stored = profile(ODD_INPUTS[kind], y, "classification").stored
        assert (stored["kind"], stored["n_rows"]) == (kind, 20)
        assert np.isfinite(list(stored["features"].values())).all()
