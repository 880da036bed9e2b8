import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler, scale
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skhpo import ProgressiveGridSearchCV, space
from skhpo.space import Categorical, Int, Real, When

X, y = load_wine(return_X_y=True)
X = scale(X)
C = Real(0.01, 100, log=True)
KERNELS = SVC(kernel=Categorical(["rbf", "poly"]), degree=When([2, 4], kernel="poly"))
FAMILIES = [SVC(C=C), DecisionTreeClassifier(max_depth=Int(1, 9), random_state=0), GaussianNB()]


def pipeline(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def first_trial(search):
    return search.cv_results_["params"][list(search.cv_results_["trial"]).index(0)]


CASES = {
    "estimator": (SVC(C=C), "auto", [{"C"}]),
    "steps": (
        make_pipeline(PCA(Int(2, 9)), SVC(C=C)),
        "auto",
        [{"pca__n_components", "svc__C"}],
    ),
    "beside a grid": (SVC(C=C), {"gamma": [0.1, 1]}, [{"C", "gamma"}]),
    "mixed list": (SVC(gamma=["scale", C]), "auto", [{"gamma"}]),
    "number beside a range": (SVC(coef0=[0.0, C], kernel="poly"), "auto", [{"coef0"}]),
    "union of families": (pipeline(None), [{"model": [SVC(C=C)]}], [{"model", "model__C"}]),
    "condition": (pipeline(KERNELS), "auto", [{"model__kernel", "model__degree"}]),
    "tuple": (
        make_pipeline(PolynomialFeatures((1, Int(1, 2))), GaussianNB()),
        "auto",
        [{"polynomialfeatures__degree"}],
    ),
    "dict": (SVC(class_weight={0: C, 1: 1}), "auto", [{"class_weight"}]),
    "families": (
        pipeline("passthrough"),
        {"model": FAMILIES},
        [{"model", "model__C"}, {"model", "model__max_depth"}, {"model"}],
    ),
    "step as a space": (
        pipeline(Categorical([KERNELS, KNeighborsClassifier(Int(1, 9))])),
        "auto",
        [{"model", "model__kernel", "model__degree"}, {"model", "model__n_neighbors"}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_only_inline_spaces_are_searched_and_best_params_rebuild_the_winner(case):
    estimator, grid, keys = CASES[case]
    before = repr((estimator, grid))
    search = clone(ProgressiveGridSearchCV(estimator, grid, n_trials=8, cv=3, error_score="raise"))
    assert is_classifier(search) and hasattr(search, "predict")
    search = pickle.loads(pickle.dumps(search.fit(X, y)))
    found = search.search_space_
    assert [set(own) for own in (found if isinstance(found, list) else [found])] == keys
    listed = repr(search.cv_results_["params"])
    rebuilt = clone(estimator).set_params(**search.best_params_)
    assert cross_val_score(rebuilt, X, y, cv=3).mean() == search.best_score_
    assert repr(rebuilt) == repr(search.best_estimator_)
    assert (repr((estimator, grid)), repr(search.cv_results_["params"])) == (before, listed)
    assert len(search.to_study().trials) == len(search.search_summary())
    again = clone(search).set_params(initial=[search.best_params_], n_trials=1).fit(X, y)
    assert again.best_score_ == search.best_score_


def test_an_inactive_variable_is_absent_and_masked_and_costs_no_fit():
    search = ProgressiveGridSearchCV(KERNELS, cv=3).fit(X, y)
    theirs = GridSearchCV(
        SVC(), [{"kernel": ["rbf"]}, {"kernel": ["poly"], "degree": [2, 4]}], cv=3
    )
    ours, expected = (
        {repr(sorted(p.items())): m for p, m in zip(r["params"], r["mean_test_score"], strict=True)}
        for r in (search.cv_results_, theirs.fit(X, y).cv_results_)
    )
    assert (ours, search.n_fits_) == (expected, 9)
    is_rbf = search.cv_results_["param_kernel"] == "rbf"
    assert search.cv_results_["param_degree"].mask.tolist() == is_rbf.tolist()


def test_families_give_the_same_scores_in_workers():
    grid = {"model": [SVC(C=Categorical([0.1, 1])), KNeighborsClassifier(Int(1, 3))]}
    one, two = (
        pd.DataFrame(
            ProgressiveGridSearchCV(pipeline(SVC()), grid, n_jobs=n).fit(X, y).cv_results_
        ).filter(regex="test_score")
        for n in (None, 2)
    )
    assert len(one) == 5
    pd.testing.assert_frame_equal(one, two)


def test_a_search_inside_the_estimator_keeps_its_own_spaces():
    inner = ProgressiveGridSearchCV(SVC(C=C), n_trials=2, cv=2)
    search = ProgressiveGridSearchCV(make_pipeline(PCA(Int(2, 3)), inner), cv=2).fit(X, y)
    assert list(search.search_space_) == ["pca__n_components"]


@pytest.mark.parametrize(
    ("estimator", "data", "key"),
    [
        (LogisticRegression(C=0.37), (X, y), "C"),
        (pipeline(SVC(C=0.37)), (X, y), "model__C"),
        (
            TransformedTargetRegressor(Ridge(0.37)),
            load_diabetes(return_X_y=True),
            "regressor__alpha",
        ),
    ],
)
def test_without_a_space_the_default_one_opens_at_the_estimators_settings(estimator, data, key):
    search = ProgressiveGridSearchCV(estimator, n_trials=4).fit(*data)
    assert search.search_space_.keys() == space.default(estimator).keys()
    assert first_trial(search)[key] == 0.37
    own = search.cv_results_["mean_test_score"][search.cv_results_["trial"] == 0]
    np.testing.assert_allclose(own, cross_val_score(estimator, *data).mean())


@pytest.mark.parametrize(
    ("estimator", "grid", "message"),
    [
        (GaussianNB(), "auto", "no default space for GaussianNB"),
        (SVC(), "automatic", "'param_grid' parameter"),
        (SVC(C=C), {"C": [1]}, "Keep one of the two"),
        (pipeline(SVC(C=C)), {"model": [GaussianNB()]}, "replaces the step"),
        (pipeline(SVC()), {"model": [SVC(C=C)], "model__C": [1]}, "Keep one of the two"),
        (SVC(C=C, kernel=["rbf", "poly"], degree=[2, 3]), "auto", r"=skhpo.space.Categorical\(\["),
        (pipeline(None), {"model": [GaussianNB(), SVC(C=C, kernel=["rbf"])]}, "takes no list"),
        (SVC(degree=When([2, 3], kernal="poly")), "auto", "condition on 'kernal'"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused(estimator, grid, message):
    with pytest.raises(ValueError, match=message):
        ProgressiveGridSearchCV(estimator, grid).fit(X, y)
