import json
from importlib.resources import files

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearchCV, space
from skhpo.families import default_space
from skhpo.families.lookup import FAMILIES
from skhpo.families.openings import opening_nodes
from skhpo.strategies.lattice import Lattice

X, y = make_classification(150, 6, flip_y=0.1, random_state=0)
SVM = {"C": space.Real(1e-3, 1e4, log=True), "gamma": space.Real(1e-9, 10, log=True)}


def openings(model, grid=None, X=X):
    lattice = Lattice(grid or default_space(model, X, y))
    nodes = opening_nodes(model, lattice, X, y, is_default_space=grid is None)
    return [lattice.values(node) for node in nodes]


def in_order(search):
    results = search.cv_results_
    return [results["params"][row] for row in np.argsort(results["trial"])]


def test_every_family_ships_a_few_settings():
    others = {"XGBoostForest", "AdaBoost", "Bagging"}
    text = files("skhpo.families").joinpath("openings.json").read_text()
    assert json.loads(text).keys() == {f.__name__ for f in FAMILIES} - others
    assert len(text) < 10_000


def test_openings_follow_the_scale_of_the_data():
    plain, large = openings(SVC(), SVM), openings(SVC(), SVM, 100 * X)
    assert len(plain) > 1
    for one, other in zip(plain, large, strict=True):
        assert other == {"C": one["C"], "gamma": pytest.approx(one["gamma"] / 1e4, rel=0.05)}


def test_openings_use_the_spelling_of_the_space():
    usual, aliased = openings(LGBMClassifier()), openings(LGBMClassifier(min_data_in_leaf=20))
    assert usual
    assert [p["min_data_in_leaf"] for p in aliased] == [p["min_child_samples"] for p in usual]


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (GaussianNB(), {"var_smoothing": space.Real(1e-9, 1)}),
        (SVC(kernel="sigmoid"), None),
        (SVC(), SVM | {"kernel": ["rbf", "poly"]}),
        (LGBMClassifier(), {"num_leaves": space.Int(2, 99), "learning_rate": space.Real(0.1, 1)}),
        (
            Pipeline([("m", SVC())]),
            {"m": [SVC(), SVC(kernel="poly")], "m__C": [1], "m__gamma": [1]},
        ),
    ],
)
def test_openings_are_not_used_where_they_say_little(model, grid):
    assert openings(model, grid) == []


BOOSTING = {
    "learning_rate": space.Real(0.01, 0.5, log=True),
    "num_leaves": space.Int(4, 1024, log=True),
    "min_child_samples": space.Int(2, 200, log=True),
    "reg_lambda": space.Real(1e-3, 10, log=True),
}


def test_a_booster_opens_near_its_own_settings_and_skips_those_that_need_a_switch():
    plain = openings(LGBMClassifier(), BOOSTING)
    own = {"learning_rate": 0.1, "num_leaves": 31, "min_child_samples": 20, "reg_lambda": 1e-3}
    assert plain[0] == pytest.approx(own, rel=0.01)
    switched = openings(LGBMClassifier(extra_trees=True), BOOSTING)
    assert min(len(plain), len(switched)) > 3
    assert not [params for params in plain[1:] if params in switched]


def test_many_rows_open_with_large_trees():
    many = openings(LGBMClassifier(), BOOSTING, np.zeros((60_000, 1)))
    assert min(params["num_leaves"] for params in many[1:]) > 200


def test_the_families_of_a_union_take_turns():
    forest = {"m__max_features": space.Real(0.1, 1), "m__min_samples_leaf": space.Int(1, 30)}
    svm = {f"m__{name}": values for name, values in SVM.items()}
    union = [{"m": [SVC()], **svm}, {"m": [RandomForestClassifier()], **forest}]
    kinds = [type(params["m"]) for params in openings(Pipeline([("m", GaussianNB())]), union)]
    assert kinds[:4] == [SVC, RandomForestClassifier] * 2


def test_a_users_own_space_fits_no_step_on_the_side():
    seen = []
    model = make_pipeline(FunctionTransformer(lambda X: seen.append(len(X)) or X), SVC())
    assert openings(model, {f"svc__{name}": values for name, values in SVM.items()})
    assert not seen


def test_a_search_tries_the_own_settings_and_then_the_openings():
    expected = openings(SVC())
    tried = in_order(ProgressiveGridSearchCV(SVC(), n_trials=6).fit(X, y))
    assert tried[:3] == [{"C": 1.0, "gamma": "scale"}, *expected[:2]]


def test_a_users_own_history_comes_before_the_openings(tmp_path):
    options = {"history": tmp_path / "runs.joblib", "warm_start": True}
    corner = {"C": [0.05], "gamma": [1.5]}
    ProgressiveGridSearchCV(SVC(), corner, **options).fit(X[:130], y[:130])
    search = ProgressiveGridSearchCV(SVC(), n_trials=8, **options).fit(X, y)
    own, first, *rest = in_order(search)
    assert own == {"C": 1.0, "gamma": "scale"}
    assert first == pytest.approx({"C": 0.05, "gamma": 1.5}, rel=0.05)
    assert openings(SVC())[0] in rest


def test_misleading_openings_fade():
    def score(model, X, y):
        return -(np.log10(model.C / 2e-3) ** 2) - np.log10(model.gamma / 1e-8) ** 2

    search = ProgressiveGridSearchCV(SVC(), SVM, scoring=score, cv=2, n_trials=30).fit(X, y)
    assert search.best_score_ > -0.1
    assert sum(params["gamma"] > 1e-4 for params in in_order(search)[15:]) <= 2
