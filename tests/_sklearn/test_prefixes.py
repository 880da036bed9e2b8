import collections

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import ProgressiveGridSearchCV
from skhpo._sklearn import prefixes

X, y = load_wine(return_X_y=True)
fits = collections.Counter()


class Spoil(TransformerMixin, BaseEstimator):
    """Writes to its input, and may keep the array that it returns."""

    def __init__(self, name, power=1.0, keeps=False):
        self.name, self.power, self.keeps = name, power, keeps

    def fit_transform(self, X, y=None):
        fits[self.name] += 1
        X = self.transform(X)
        self.seen_ = X if self.keeps else X.copy()
        return X

    def fit(self, X, y=None):
        raise NotImplementedError

    def transform(self, X):
        X[:] = np.sign(X) * np.abs(X) ** self.power + 1
        return X - self.seen_.mean(axis=0) if hasattr(self, "seen_") else X


STEPS = [("scale", StandardScaler()), ("first", Spoil("first")), ("skip", "passthrough")]
STEPS += [("pca", PCA(5)), ("second", Spoil("second")), ("model", RidgeClassifier(copy_X=False))]
GRID = {"second__power": [0.5, 2], "model__alpha": [0.1, 100, 1000]}


def whole_pipeline_score(pipeline, X, y):
    return pipeline.decision_function(X).std() + len(pipeline.steps) + X.shape[1]


@pytest.mark.parametrize("memory_share", [0.25, 1e-6, 0], ids=["ample", "tight", "none"])
@pytest.mark.parametrize("scoring", [None, "f1_macro", whole_pipeline_score])
def test_shared_steps_give_identical_scores(scoring, memory_share, monkeypatch):
    monkeypatch.setattr(prefixes, "_MEMORY_SHARE", memory_share)
    options = {"scoring": scoring, "cv": 3, "return_train_score": True, "refit": False}
    weights = {"scale__sample_weight": y + 1.0, "model__sample_weight": 3.0 - y}
    theirs = GridSearchCV(Pipeline(STEPS), GRID, **options).fit(X, y, **weights).cv_results_
    fits.clear()
    ours = ProgressiveGridSearchCV(Pipeline(STEPS), GRID, **options).fit(X, y, **weights)
    for key in (key for key in theirs if key.startswith("split")):
        np.testing.assert_array_equal(ours.cv_results_[key], theirs[key])
    if memory_share != 1e-6:
        assert fits == ({"first": 3, "second": 6} if memory_share else {"first": 18, "second": 18})


def test_a_step_that_keeps_its_output_sees_later_writes_as_on_the_plain_path():
    steps = [("first", Spoil("first", keeps=True)), ("second", Spoil("second")), STEPS[-1]]
    ours, theirs = (
        kind(Pipeline(steps), GRID, scoring=whole_pipeline_score, cv=2, refit=False).fit(X, y)
        for kind in (ProgressiveGridSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)))


def test_the_cache_stays_within_its_limit():
    cache = prefixes.PrefixCache([])
    cache.limit = 100
    for key in range(5):
        cache.keep(key, prefixes._Prefix([], (None, None), 0), 40)
    assert [cache.get(key) is not None for key in range(5)] == [False] * 3 + [True] * 2
