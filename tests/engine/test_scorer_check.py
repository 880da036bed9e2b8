import math

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold, LeaveOneOut

from skhpo import ProgressiveGridSearchCV, space

X = np.arange(40.0)[:, None]
GRID = {"a": space.Real(0, 1), "b": space.Real(0, 1), "kind": list("wxyz")}
fits = []


class Model(BaseEstimator):
    def __init__(self, a=0.5, b=0.5, kind="w"):
        self.a, self.b, self.kind = a, b, kind

    def fit(self, X, y=None):
        fits.append(self)
        return self


def raises(model, X):
    raise KeyError("no such column")


@pytest.mark.filterwarnings("ignore:Scoring failed")
@pytest.mark.parametrize(
    ("scoring", "cv", "cause"),
    [
        (raises, 5, "no such column"),
        (lambda model, X: math.nan, LeaveOneOut(), "NaN"),
        (lambda model, X: math.nan if X[0, 0] == 24 else 1, KFold(5), "NaN"),
    ],
)
@pytest.mark.parametrize("racing", [True, False])
def test_a_scorer_that_never_works_ends_the_search_early(scoring, cv, cause, racing):
    fits.clear()
    search = ProgressiveGridSearchCV(Model(), GRID, scoring=scoring, cv=cv, racing=racing)
    with pytest.raises(ValueError, match=cause):
        search.fit(X)
    assert len(fits) <= 15
    assert not hasattr(search, "best_params_")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "works", [lambda m: m.a > 0.97, lambda m: m.a < 0.05 and m.b > 0.95, lambda m: m.kind == "y"]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_search_goes_on_if_a_small_region_has_scores(works, seed):
    def scoring(model, X):
        return model.a if works(model) else math.nan

    search = ProgressiveGridSearchCV(Model(), GRID, scoring=scoring, n_trials=20, random_state=seed)
    assert works(search.fit(X).best_estimator_)
