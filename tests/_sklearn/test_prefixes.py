import collections
import ctypes

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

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
        cache.put(key, "rows", 40)
    assert [cache.get(key) is not None for key in range(5)] == [False] * 3 + [True] * 2


class Native(StandardScaler):
    def fit(self, X, y=None):
        self.handle_ = ctypes.pointer(ctypes.c_int(1))
        return super().fit(X, y)


class Forgetful(StandardScaler):
    """Cannot be used after pickling or copying."""

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "mean_"}


class Drifting(StandardScaler):
    def transform(self, X):
        self.calls_ = getattr(self, "calls_", 0) + 1
        return super().transform(X) * self.calls_


class Unseeded(StandardScaler):
    def transform(self, X):
        return super().transform(X) + np.random.normal(size=X.shape)


class ToLists(TransformerMixin, BaseEstimator):
    def __init__(self, keeps=False):
        self.keeps = keeps

    def fit_transform(self, X, y=None):
        cells = self.transform(X)
        self.first_ = cells[0] if self.keeps else [0]
        return cells

    def fit(self, X, y=None):
        raise NotImplementedError

    def transform(self, X):
        return pd.Series((X + getattr(self, "first_", [0])[0]).tolist())


def edit_cells(cells, power=1.0):
    for cell in cells:
        cell[0] = abs(cell[0]) ** power
    return np.array(cells.tolist())


def spoiling_score(pipeline, X, y):
    score = pipeline.decision_function(X).std()
    pipeline[0].scale_ *= 2
    return score


@pytest.mark.parametrize(
    "scoring", [None, ["accuracy", "f1_macro"], whole_pipeline_score, spoiling_score]
)
@pytest.mark.parametrize("step", [Native(), Forgetful(), Drifting(), Unseeded(), StandardScaler()])
def test_no_score_changes_whatever_a_step_holds(step, scoring):
    pipeline = Pipeline([("step", step), STEPS[-1]])
    assert_same_scores(pipeline, {"model__alpha": [0.1, 100, 1000]}, scoring)


@pytest.mark.parametrize("keeps", [False, True])
def test_no_score_changes_when_a_step_edits_the_cells_of_a_series(keeps):
    steps = [("lists", ToLists(keeps)), ("edit", FunctionTransformer(edit_cells)), STEPS[-1]]
    grid = {"edit__kw_args": [{"power": power} for power in (0.1, 2, 1)]}
    assert_same_scores(Pipeline(steps), grid, whole_pipeline_score)


def assert_same_scores(pipeline, grid, scoring):
    tables = []
    for kind in (ProgressiveGridSearchCV, GridSearchCV):
        np.random.seed(0)
        search = kind(pipeline, grid, scoring=scoring, cv=2, refit=False, error_score="raise")
        table = search.fit(X, y).cv_results_
        tables.append([table[key] for key in sorted(table) if key.startswith("split")])
    np.testing.assert_array_equal(*tables)


def test_rows_that_are_many_and_quick_to_make_are_not_kept(monkeypatch):
    monkeypatch.setattr(prefixes, "_FEW_BYTES", 0)
    monkeypatch.setattr(prefixes, "_MOST_BYTES_PER_SECOND", 1)
    fits.clear()
    ProgressiveGridSearchCV(Pipeline(STEPS), GRID, cv=3, refit=False).fit(X, y)
    assert fits["first"] == 18
