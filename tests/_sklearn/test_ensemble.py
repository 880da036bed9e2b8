import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearchCV

X, y = load_wine(return_X_y=True)
X = scale(X)[:, :4]
NAMES = np.array(["white", "red", "rosé"])[y]


def test_best_estimators_are_the_leaders_fitted_on_the_given_rows():
    search = ProgressiveGridSearchCV(
        Ridge(), {"alpha": [1e4, 1, 100]}, cv=GroupKFold(3), refit=False
    )
    search.fit(X, y, groups=np.arange(len(y)) % 5)
    weights = np.linspace(1, 5, 100)
    fitted = search.best_estimators(X[:100], y[:100], k=5, sample_weight=weights)
    assert [model.alpha for model in fitted] == [1, 100, 1e4]
    for model in fitted:
        np.testing.assert_array_equal(
            model.coef_, clone(model).fit(X[:100], y[:100], weights).coef_
        )


@pytest.mark.parametrize(
    ("estimator", "labels", "voting"),
    [(LogisticRegression(), NAMES, "soft"), (SVC(), y, "hard"), (SVC(), NAMES, "hard")],
)
def test_the_ensemble_predicts_as_scikit_learns_own_fit_of_it(estimator, labels, voting):
    search = ProgressiveGridSearchCV(estimator, {"C": [0.1, 0.3, 1, 30]}).fit(X, labels)
    ensemble = pickle.loads(pickle.dumps(search.ensemble(X, labels)))
    assert (ensemble.voting, len(ensemble.estimators_)) == (voting, 3)
    assert search.best_params_["C"] == ensemble.estimators_[0].C
    plain = VotingClassifier(**ensemble.get_params(deep=False)).fit(X, labels)
    np.testing.assert_array_equal(ensemble.predict(X), plain.predict(X))
    np.testing.assert_array_equal(clone(ensemble).fit(X, labels).predict(X), plain.predict(X))


def test_members_keep_class_weights_that_name_the_labels():
    search = ProgressiveGridSearchCV(SVC(class_weight={1: 50}), {"C": [0.01]}).fit(X, y + 1)
    np.testing.assert_array_equal(search.ensemble(X, y + 1).predict(X), search.predict(X))


def test_a_repeat_is_passed_over_and_a_poor_member_has_no_vote():
    X, y = load_diabetes(return_X_y=True)
    search = ProgressiveGridSearchCV(Ridge(), {"alpha": [0.01, 1e4], "max_iter": [5, 9]}).fit(X, y)
    ensemble = search.ensemble(X, y, k=2)
    assert type(ensemble) is VotingRegressor
    assert [member.alpha for member in ensemble.estimators_] == [0.01, 1e4]
    np.testing.assert_array_equal(ensemble.predict(X), search.predict(X))


def test_a_column_of_targets_is_one_target_and_several_are_refused():
    search = ProgressiveGridSearchCV(Ridge(), {"alpha": [1, 2]}).fit(X, y)
    column, flat = (search.ensemble(X, target).predict(X) for target in (y[:, None], y))
    np.testing.assert_array_equal(column, flat)
    with pytest.raises(ValueError, match="one column of targets"):
        search.ensemble(X, np.c_[y, y])


def test_mistakes_are_named():
    search = ProgressiveGridSearchCV(KMeans(n_init=1), {"n_clusters": [2]}, cv=2)
    with pytest.raises(NotFittedError):
        search.best_estimators(X)
    with pytest.raises(TypeError, match="call best_estimators"):
        search.fit(X).ensemble(X, None)
    with pytest.raises(ValueError, match="k must be"):
        search.best_estimators(X, k=0)
