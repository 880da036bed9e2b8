import re

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from skhpo import ProgressiveGridSearch, ProgressiveGridSearchCV
from skhpo.space import Real

X, y = load_diabetes(return_X_y=True)


def note(estimator, grid, target=y, **options):
    summary = ProgressiveGridSearchCV(estimator, grid, **options).fit(X, target).search_summary()
    return summary["note"].iloc[0] if "note" in summary else ""


def test_the_gain_over_the_own_settings_has_the_standard_error_of_paired_folds():
    scoring = "neg_mean_absolute_error"
    text = note(Ridge(5), {"alpha": [0.1, 5]}, scoring=scoring)
    one, other = (cross_val_score(Ridge(alpha), X, y, scoring=scoring) for alpha in (0.1, 5))
    gain, error = re.search(r"gain of (\S+) ± (\S+) .* own settings \(trial 1\)", text).groups()
    assert float(gain) == pytest.approx((one - other).mean(), rel=0.01)
    assert float(error) == pytest.approx((one - other).std(ddof=1) * np.sqrt(0.45), rel=0.05)
    assert "no gain" in note(Ridge(0.1), {"alpha": [0.1, 5]})


def test_only_a_lead_within_noise_is_called_so():
    assert "lead over 1 other trial is within noise" in note(Ridge(), {"alpha": [0.01, 0.02, 99]})
    assert "noise" not in note(Ridge(), {"alpha": [0.01, 99]})


def test_a_variable_without_effect_is_named_and_never_to_be_widened():
    text = note(Ridge(), {"alpha": [0.1, 99], "max_iter": [5, 50, 500]})
    assert text == "max_iter changed no score"
    wide = {"C": Real(1, 1e3, log=True), "gamma": Real(0.01, 1, log=True)}
    text = note(SVR(kernel="linear"), wide, n_trials=5, cv=2)
    assert "gamma changed no score" in text and "C changed" not in text
    assert "gamma is at" not in text
    grid = {"kernel": ["rbf", "linear"], "gamma": wide["gamma"], "C": [1e4]}
    text = note(SVR(), grid, target=X[:, 2] * 100, n_trials=6, cv=2)
    assert "gamma" not in text


def test_a_variable_that_matters_somewhere_is_not_called_idle():
    search = ProgressiveGridSearch(lambda a, b: a * b, {"a": [0, 1], "b": [1, 2]}).optimize()
    assert "note" not in search.search_summary()


@pytest.mark.parametrize(
    ("estimator", "grid", "expected"),
    [
        (Ridge(), {"alpha": [1, 10, 100]}, "alpha is at the bottom"),
        (SVR(), {"C": [0.01, 0.1, 1.0]}, "C is at the top"),
        (DecisionTreeRegressor(), {"min_samples_leaf": [2, 50, 99]}, "leaf is at the bottom"),
        (DecisionTreeRegressor(), {"min_samples_leaf": [1, 50, 99]}, None),
        (DecisionTreeRegressor(), {"min_samples_split": [2, 150, 300]}, None),
        (DecisionTreeRegressor(random_state=0), {"max_features": [1, 2, 10]}, None),
        (DecisionTreeRegressor(random_state=0), {"max_depth": [90, 95, 99]}, None),
        (ElasticNet(1e-3), {"l1_ratio": [0.1, 0.5, 1.0]}, None),
        (
            GradientBoostingRegressor(n_estimators=3, random_state=0),
            {"subsample": [0.01, 0.02, 1.0]},
            None,
        ),
        (Ridge(), [{"alpha": [1, 10, 100]}, {"alpha": [1e4]}], "alpha is at the bottom"),
    ],
)
def test_a_range_is_to_be_widened_only_where_it_can_be(estimator, grid, expected):
    text = note(estimator, grid, target=100 * X[:, 2])
    assert expected in text if expected else "range" not in text


def test_a_winner_next_to_the_end_of_a_fine_range_counts_as_at_it():
    def note_at(x):
        search = ProgressiveGridSearch(
            lambda x: -x, {"x": Real(1, 2)}, initial={"x": x}, n_trials=1
        )
        return search.optimize().search_summary().get("note")

    assert note_at(1.99).item() == "x is at the top of its range: widen it"
    assert note_at(1.9) is None


def test_notes_print_in_full_below_the_table():
    search = ProgressiveGridSearchCV(Ridge(), {"alpha": [1, 10, 100]}).fit(X, y)
    assert repr(search.search_summary().head(1)).endswith(
        "Rank 1: alpha is at the bottom of its range: widen it"
    )
