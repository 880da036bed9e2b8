import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearch, ProgressiveGridSearchCV
from skhpo.space import Real

X, y = load_wine(return_X_y=True)
X = scale(X)
WIDE = {"C": Real(1e-3, 1e3, log=True), "gamma": Real(1e-5, 10, log=True)}


def in_order(search):
    results = search.cv_results_
    return [results["params"][row] for row in results["trial"].argsort()]


def test_initial_settings_run_first_as_given_and_on_every_fold():
    initial = [{"C": 3.7, "gamma": 0.0213}, {"C": 0.001, "gamma": 9.99}, {"C": 0.5}]
    search = ProgressiveGridSearchCV(SVC(), WIDE, initial=initial, n_trials=6).fit(X, y)
    assert in_order(search)[:3] == [*initial[:2], {"C": 0.5, "gamma": "scale"}]
    table = search.search_summary().set_index("trial")
    for trial, params in enumerate(initial):
        assert table["score"][trial] == cross_val_score(SVC(**params), X, y).mean()
    assert search.to_study().trials[0].params == initial[0]


def test_settings_between_listed_values_add_a_row_to_a_full_grid():
    search = ProgressiveGridSearchCV(SVC(), {"C": [1, 10]}, initial=[{"C": 3.7}, {"C": 10}])
    assert in_order(search.fit(X, y)) == [{"C": 3.7}, {"C": 10}, {"C": 1}]


def test_the_estimators_own_settings_open_only_a_guided_search():
    own = SVC(C=3.7, gamma=0.0213)
    search = ProgressiveGridSearchCV(own, WIDE, n_trials=2)
    assert in_order(search.fit(X, y))[0] == {"C": 3.7, "gamma": 0.0213}
    assert in_order(search.set_params(estimator=SVC(C=3.7)).fit(X, y))[0]["C"] != 3.7
    assert in_order(ProgressiveGridSearchCV(own, {"C": [1, 3.7]}).fit(X, y))[0] == {"C": 1}


def test_a_family_may_be_given_as_a_configured_estimator():
    grid = {"model": [GaussianNB(), SVC(C=WIDE["C"])]}
    search = ProgressiveGridSearchCV(
        Pipeline([("model", GaussianNB())]), grid, initial={"model": SVC(C=3.7)}, n_trials=1
    )
    assert repr(search.fit(X, y).best_params_) == "{'model': SVC(), 'model__C': 3.7}"


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_function_starts_at_initial_with_its_own_defaults(by_hand):
    def bowl(x, n=3):
        return x**2 + n

    grid = {"x": Real(-1, 1), "n": range(9)}
    search = ProgressiveGridSearch(bowl, grid, initial=[{"x": 0.123}], n_trials=9)
    for params in search if by_hand else ():
        search.tell(params, bowl(**params))
    table = search.optimize().search_summary()
    assert table.set_index("trial").loc[0, ["x", "n"]].tolist() == [0.123, 3]
    assert "over the initial settings (trial 0)" in table["note"].iloc[0]


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        ([{"C": 1e9}], "outside its space"),
        ([{"c": 1}], "'c' is not a variable"),
        ([{"C": 1}, {"C": 2}, {"C": 3}], "n_trials is 2"),
        ([1, 2], "list of dicts"),
    ],
)
def test_bad_initial_settings_are_refused_before_any_fit(initial, message, monkeypatch):
    monkeypatch.setattr(SVC, "fit", lambda *arguments: pytest.fail("it trained"))
    with pytest.raises((ValueError, TypeError), match=message):
        ProgressiveGridSearchCV(SVC(), WIDE, initial=initial, n_trials=2).fit(X, y)
