import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearchCV, space

X, y = load_iris(return_X_y=True)
BOOSTERS = {
    "lightgbm": ("LGBMClassifier", {"verbose": -1, "n_jobs": 1}, "min_data_in_leaf"),
    "xgboost": ("XGBClassifier", {"n_jobs": 1}, "eta"),
    "catboost": ("CatBoostClassifier", {"verbose": 0, "allow_writing_files": False}, "depth"),
}


def booster(library):
    name, settings, _ = BOOSTERS[library]
    return getattr(pytest.importorskip(library), name)(n_estimators=2, **settings)


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_misspelt_booster_key_raises_wherever_the_booster_is(library):
    model = booster(library)
    for estimator, prefix, swap in [
        (model, "", {}),
        (BaggingClassifier(model), "estimator__", {}),
        (Pipeline([("model", SVC())]), "model__", {"model": [model]}),
    ]:
        with pytest.raises(ValueError, match=f"Did you mean '{prefix}max_depth'"):
            ProgressiveGridSearchCV(estimator, swap | {f"{prefix}max_dept": [1, 2]}).fit(X, y)


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_boosters_alias_is_searched(library):
    grid = {BOOSTERS[library][2]: [0.01, 1] if library == "xgboost" else [1, 9]}
    search = ProgressiveGridSearchCV(booster(library), grid, cv=2, scoring="neg_log_loss")
    assert len(set(search.fit(X, y).cv_results_["mean_test_score"])) == 2


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_booster_takes_inline_spaces(library):
    model = booster(library).set_params(max_depth=space.Int(1, 2))
    search = clone(ProgressiveGridSearchCV(model, cv=2)).fit(X, y)
    assert search.cv_results_["params"] == [{"max_depth": 1}, {"max_depth": 2}]
    assert clone(model).set_params(**search.best_params_).fit(X, y).score(X, y) > 0.6


def test_an_alias_that_the_model_overrides_is_refused():
    with pytest.raises(ValueError, match="Search 'learning_rate'"):
        ProgressiveGridSearchCV(booster("lightgbm"), {"eta": [0.1, 1]}).fit(X, y)


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        ({"n_iter": 9}, "n_trials="),
        ({"param_distributions": {}, "n_iter": 9}, "param_grid=.*n_trials="),
        ({"search_spaces": {}}, "param_grid="),
        ({"time_budget": 9}, "timeout="),
        ({"factor": 3}, "racing"),
    ],
)
def test_another_searchs_argument_gets_our_spelling(habit, advice):
    with pytest.raises(TypeError, match=advice):
        ProgressiveGridSearchCV(SVC(), **habit)


def test_a_subclass_may_take_such_an_argument():
    class Randomized(ProgressiveGridSearchCV):
        def __init__(self, estimator, n_iter=3):
            super().__init__(estimator, n_trials=n_iter)

    assert Randomized(SVC(), n_iter=2).n_trials == 2
