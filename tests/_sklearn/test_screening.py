"""On large data, a candidate is first tried on a sample of the rows."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_score
from sklearn.tree import DecisionTreeRegressor

from skhpo import ProgressiveGridSearchCV, space
from skhpo._sklearn import family_evaluation

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

rng = np.random.default_rng(0)
X = rng.normal(size=(2400, 3))
y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=len(X))
TREE = {"max_depth": space.Int(1, 14), "ccp_alpha": space.Real(1e-5, 0.3, log=True)}
BOOSTER = {"n_estimators": [5, 10, 20], "learning_rate": space.Real(0.005, 0.5, log=True)}
FOREST = TREE | {"n_estimators": [1, 2, 4]}
sizes = []


class Counted(DecisionTreeRegressor):
    def fit(self, X, y):
        sizes.append(len(X))
        return super().fit(X, y)


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(family_evaluation, "_LEAST_ROWS_TO_SCREEN", 1000)
    sizes.clear()


@pytest.mark.parametrize("cv", [KFold(3), ShuffleSplit(1, test_size=800, random_state=0)], ids=repr)
@pytest.mark.parametrize("has_count", [False, True])
def test_screened_out_trials_rank_below_a_winner_that_ran_on_all_rows(has_count, cv, tmp_path):
    model = (RandomForestRegressor if has_count else DecisionTreeRegressor)(random_state=0)
    options = {"n_trials": 20, "cv": cv, "history": tmp_path / "runs.joblib"}
    search, again = (
        ProgressiveGridSearchCV(model, FOREST if has_count else TREE, **options).fit(X, y)
        for _ in range(2)
    )
    table = search.cv_results_
    assert (screened_out := table["n_splits_run"] == 0).any()
    assert (table["mean_test_score"][screened_out] < search.best_score_).all()
    assert np.isnan(table["split0_test_score"][screened_out]).all()
    expected = cross_val_score(search.best_estimator_, X, y, cv=cv).mean()
    assert search.best_score_ == pytest.approx(expected, rel=1e-12)
    assert (again.n_fits_, again.cv_results_["params"]) == (0, table["params"])


@pytest.mark.parametrize(("racing", "expected"), [("auto", {200, 1600}), (False, {1600})])
def test_fits_on_the_sample_are_counted_and_belong_to_racing(racing, expected):
    search = ProgressiveGridSearchCV(Counted(), TREE, n_trials=8, cv=3, racing=racing, refit=False)
    assert search.fit(X, y).n_fits_ == len(sizes)
    assert set(sizes) == expected


def test_a_booster_whose_trees_are_searched_is_given_up_between_trees_instead():
    model = LGBMRegressor(verbose=-1, n_jobs=1)
    search = ProgressiveGridSearchCV(model, BOOSTER, n_trials=8, cv=3).fit(X, y)
    assert search.n_fits_ == search.cv_results_["n_splits_run"].sum()
