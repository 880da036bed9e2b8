import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skhpo import ProgressiveGridSearchCV
from skhpo.choose import Best, Simplest
from skhpo.space import Int, Real

X, y = (part[:300] for part in load_breast_cancer(return_X_y=True))
X = X[:, :6]
TREE = DecisionTreeClassifier(random_state=0)
WIDE = {"max_leaf_nodes": Int(2, 128, log=True), "min_samples_leaf": Int(1, 50, log=True)}


def table(depths, rows):
    splits = np.array(rows, dtype=float)
    columns = {f"split{k}_test_score": column for k, column in enumerate(splits.T)}
    return columns | {
        "params": [{"max_depth": d} for d in depths],
        "mean_test_score": splits.mean(1),
    }


def test_simplest_takes_the_least_value_within_one_standard_error():
    # The best row has a mean of 0.9 and a standard error of 0.1.
    results = table(
        [9, 1, 3, 2, None, -1], [[0.8, 1.0], *([m, m] for m in (0.79, 0.85, 0.81, 0.89, 0.89))]
    )
    assert Simplest("max_depth")(results) == 3
    assert Simplest("max_depth", standard_errors=2)(results) == 1
    assert Simplest("max_depth", standard_errors=0.2)(results) == 0
    assert Simplest(lambda params: params["max_depth"] != 3)(results) == 2


@pytest.mark.parametrize("rule", [Simplest("max_depth"), Best("precision", {"recall": 0.88})])
def test_a_rule_chooses_as_it_does_in_gridsearchcv(rule):
    options = {"refit": rule, "scoring": ["precision", "recall"]}
    ours, theirs = (
        kind(TREE, {"max_depth": [None, 4, 3, 2, 1]}, **options).fit(X, y)
        for kind in (ProgressiveGridSearchCV, GridSearchCV)
    )
    assert ours.best_index_ == theirs.best_index_
    for key in ("mean_test_precision", "rank_test_precision", "rank_test_recall"):
        np.testing.assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])


def least_leaves(results):
    close = np.flatnonzero(results["mean_test_score"] >= results["mean_test_score"].max() - 0.1)
    return int(min(close, key=lambda row: results["params"][row]["max_leaf_nodes"]))


@pytest.mark.parametrize(
    "options",
    [
        {"refit": Simplest(lambda params: params["max_leaf_nodes"], standard_errors=3)},
        {"refit": least_leaves, "racing": True},
    ],
)
def test_under_racing_the_chosen_row_is_finished_and_every_view_names_it(options):
    search = ProgressiveGridSearchCV(TREE, WIDE, n_trials=30, **options).fit(X, y)
    search = pickle.loads(pickle.dumps(search))
    results = pd.DataFrame(search.cv_results_)
    row = results.loc[search.best_index_]
    assert "raced_out" in set(results.status)
    assert (row.status, search.best_index_) == ("complete", search.refit(search.cv_results_))
    assert row.mean_test_score == cross_validate(search.best_estimator_, X, y)["test_score"].mean()
    summary = search.search_summary()
    assert summary.trial[summary.refitted].tolist() == [row.trial] != [summary.trial.iloc[0]]
    assert "gives up" in summary.note[summary.refitted].item()
    assert [t.number for t in search.to_study().trials if t.user_attrs["winner"]] == [row.trial]
    assert repr(search.best_estimators(X, y, k=1)) == repr([search.best_estimator_])


def test_simplest_in_the_number_of_trees_sees_more_than_each_settings_best_count():
    booster = GradientBoostingClassifier(n_estimators=Int(1, 60), max_depth=1, random_state=0)
    search = ProgressiveGridSearchCV(booster, refit=Simplest("n_estimators"), n_trials=10, cv=3)
    assert len(set(search.fit(X, y).cv_results_["param_n_estimators"])) == 10


class Dial(BaseEstimator):
    """Precision rises with `a`, and recall falls with it and with the distance of `b` from 0.3."""

    def __init__(self, a=-1, b=-1):
        self.a, self.b = a, b

    def fit(self, X, y):
        return self


def read_dial(dial, X, y):
    return {"precision": dial.a + X.mean() / 1e4, "recall": 1 - dial.a - abs(dial.b - 0.3)}


def test_best_guides_the_search_to_the_edge_of_its_bound():
    rule, grid = Best("precision", at_least={"recall": 0.8}), {"a": Real(0, 1), "b": Real(0, 1)}
    search = ProgressiveGridSearchCV(Dial(), grid, scoring=read_dial, refit=rule, n_trials=50)
    results = pd.DataFrame(search.fit(X, y).cv_results_)
    assert results.mean_test_recall[search.best_index_] >= 0.8
    assert search.best_params_["a"] > 0.12  # at best 0.2
    assert results.param_a[results.trial >= 25].median() < 0.3  # precision alone leads to 1
    assert search.n_fits_ < 50 * 5
    # The table shows what was measured, whatever steered the search.
    np.testing.assert_allclose(results.mean_test_precision - results.param_a, 0.015, atol=0.005)
    top = search.search_summary().iloc[0]
    assert (top.precision, top.refitted) == (search.best_score_, True)
    assert search.to_study().best_params == search.best_params_
    assert search.score(X, y) == read_dial(search.best_estimator_, X, y)["precision"]


def test_best_adds_the_scorers_that_it_names():
    rule = Best("precision", at_least={"neg_brier_score": -0.2})
    search = clone(ProgressiveGridSearchCV(TREE, {"max_depth": [1, 2]}, refit=rule)).fit(X, y)
    expected = cross_validate(search.best_estimator_, X, y, scoring=rule.metrics)
    top = search.search_summary().iloc[0]
    assert top.precision == expected["test_precision"].mean()
    assert top.brier_score == -expected["test_neg_brier_score"].mean()
    assert search.scoring is None and 0.5 < search.score(X, y) <= 1


def test_a_bound_that_nothing_meets_gives_no_model_and_keeps_the_table():
    search = ProgressiveGridSearchCV(TREE, WIDE, refit=Best("f1", {"recall": 1.1}), n_trials=5)
    with pytest.raises(ValueError, match=r"No candidate meets .* has recall 0\.\d"):
        search.fit(X, y)
    assert len(search.cv_results_["params"]) == len(search.search_summary()) == 5
    assert not hasattr(search, "best_params_")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Simplest("c"), "Invalid parameter 'c'"),
        (lambda: Simplest("kernel"), "needs numbers"),
        (lambda: Simplest("C", standard_errors=-1), "0 or more"),
        (lambda: Simplest, "instance"),
        (lambda: Best("precison"), "Did you mean 'precision'"),
        (lambda: Best("precision", 0.8), "dict of bounds"),
        (lambda: Best("precision", {"neg_log_loss": 0.3}), "write -0.3"),
    ],
)
def test_mistakes_are_named_before_any_training(make, message, monkeypatch):
    monkeypatch.setattr(SVC, "fit", lambda *arguments: pytest.fail("it trained"))
    with pytest.raises((ValueError, TypeError), match=message):
        ProgressiveGridSearchCV(SVC(), {"C": [1], "kernel": ["rbf"]}, refit=make()).fit(X, y)
