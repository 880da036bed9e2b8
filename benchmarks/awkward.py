"""How often the default search ends far below the best of an awkward grid.

    python -m benchmarks.awkward [HALF [SEEDS [live]]]

The grids alternate between the halves, and each runs on up to four data sets of its half.
A replay knows only the scores. With "live" the real models are fitted, so their own settings,
their built-in openings and their costs steer the search too.
"""

import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    ElasticNet,
    LogisticRegression,
    Ridge,
    SGDClassifier,
    SGDRegressor,
)
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, StratifiedKFold
from sklearn.neighbors import (
    KNeighborsClassifier,
    RadiusNeighborsClassifier,
)
from sklearn.svm import SVC, SVR, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks import lookup
from benchmarks.datasets import REGRESSION, load_split
from benchmarks.tables import CACHE, HALVES, Table
from skhpo import ProgressiveGridSearchCV


class Case(NamedTuple):
    kind: str
    model: Any
    grid: dict
    scoring: str | None = None


def steps(low, high, n):
    return np.linspace(low, high, n).round(6).tolist()


def powers(low, high, by=1):
    return (10.0 ** np.arange(low, high + by / 2, by)).tolist()


TREE, TREE_R = DecisionTreeClassifier(random_state=0), DecisionTreeRegressor(random_state=0)
SVM, SVM_R = SVC(max_iter=5000), SVR(max_iter=5000)
SGD, SGD_R = SGDClassifier(max_iter=30, random_state=0), SGDRegressor(max_iter=30, random_state=0)
LOGISTIC = LogisticRegression(max_iter=30, random_state=0)
BOOSTING = GradientBoostingRegressor(n_estimators=8, max_features=0.3, random_state=0)
KNN = KNeighborsClassifier()
DEPTHS, WEIGHTS, BALANCE = [2, 4, 8, None], ["uniform", "distance"], [None, "balanced"]
KERNELS = ["linear", "poly", "rbf", "sigmoid"]
MAE = "neg_mean_absolute_error"
# ruff: noqa: E501
# fmt: off
CASES = [
    Case("plateau", TREE, {"ccp_alpha": steps(0, 0.5, 6), "min_impurity_decrease": steps(0, 0.5, 6), "max_depth": DEPTHS}),
    Case("plateau", TREE_R, {"ccp_alpha": steps(0, 2, 9), "min_impurity_decrease": steps(0, 1, 5), "min_samples_leaf": [1, 5, 20]}),
    Case("plateau", SVM, {"C": powers(-8, 1), "gamma": powers(-3, 6)}),
    Case("plateau", SVM, {"C": powers(-6, 0), "gamma": powers(-9, -1), "shrinking": [True, False], "tol": [1e-3, 1e-2]}),
    Case("plateau", ElasticNet(), {"alpha": [0.01, 1, 2, 5, 10, 20, 50, 100], "l1_ratio": steps(0.1, 1, 10), "selection": ["cyclic"]}),
    Case("plateau", TREE, {"min_samples_split": [2, 100, 200, 300, 400, 500], "min_samples_leaf": [1, 50, 100, 150, 200], "max_depth": DEPTHS, "criterion": ["gini", "entropy"]}),
    Case("plateau", SVM_R, {"epsilon": [0.1, 1, 2, 3, 4, 5], "C": powers(-4, 1), "gamma": powers(-2, 2)}),
    Case("plateau", LinearSVC(penalty="l1", max_iter=100, random_state=0), {"C": powers(-9, -1, 0.5), "tol": [1e-3, 1e-2], "fit_intercept": [True, False]}),
    Case("good corner", TREE, {"min_weight_fraction_leaf": steps(0, 0.5, 5), "ccp_alpha": steps(0, 0.4, 5), "max_leaf_nodes": [2, 3, 4, 30], "max_features": [1, 2, 3, None]}),
    Case("good corner", BOOSTING, {"learning_rate": powers(-4, -0.5, 0.5), "min_impurity_decrease": [0, 50, 100, 200], "max_depth": [1, 2, 3]}),
    Case("good corner", SGD_R, {"eta0": powers(-9, -2), "alpha": [0.01, 1, 10, 100, 1000], "penalty": ["l1", "l2", "elasticnet"]}),
    Case("good corner", SVM, {"C": powers(-5, 1), "gamma": [0.03, 1, 3, 10, 30, 100], "class_weight": BALANCE}),
    Case("good corner", SVM, {"kernel": ["poly"], "degree": [2, 3, 4, 5, 6], "gamma": powers(-7, -1), "C": powers(-3, 1), "coef0": [0, 0.1]}),
    Case("good corner", SGD, {"alpha": [0.001, 1, 5, 10, 50, 100], "l1_ratio": steps(0.2, 1, 5), "penalty": ["elasticnet"], "loss": ["hinge", "log_loss", "modified_huber"]}),
    Case("linear steps", SVM, {"C": steps(0.1, 100, 12), "gamma": steps(0.01, 10, 12)}),
    Case("linear steps", SVM_R, {"C": steps(1, 1000, 8), "gamma": steps(0.001, 5, 11), "epsilon": [0.1, 0.5, 1]}),
    Case("linear steps", ElasticNet(), {"alpha": steps(0.001, 10, 50), "l1_ratio": [0.2, 0.5, 0.8, 1]}),
    Case("linear steps", TREE, {"ccp_alpha": steps(0, 1, 41), "criterion": ["gini", "entropy"], "max_depth": [3, 6, None]}),
    Case("linear steps", KernelRidge(kernel="rbf"), {"alpha": steps(0.1, 50, 15), "gamma": steps(0.01, 3, 15)}),
    Case("linear steps", KNN, {"n_neighbors": list(range(1, 220, 10)), "weights": WEIGHTS, "p": [1, 2]}),
    Case("many failures", LOGISTIC, {"solver": ["lbfgs", "newton-cg", "sag", "saga"], "l1_ratio": [0, 0.5, 1], "dual": [True, False], "C": powers(-4, 2)}),
    Case("many failures", LinearSVC(max_iter=100, random_state=0), {"penalty": ["l1", "l2"], "loss": ["hinge", "squared_hinge"], "dual": [True, False], "C": powers(-5, 3)}),
    Case("many failures", KNN, {"n_neighbors": [1, 5, 15, 50, *range(250, 1001, 75)], "weights": WEIGHTS, "p": [0, 1, 2]}),
    Case("many failures", NuSVC(max_iter=5000), {"nu": steps(0.2, 2, 10), "gamma": powers(-4, 2), "kernel": ["rbf", "sigmoid", "gaussian"]}),
    Case("many failures", TREE, {"min_samples_split": [0, 1, 2, 20], "max_features": ["auto", "sqrt", None], "min_weight_fraction_leaf": steps(0, 1, 6), "max_depth": [0, 2, 5, 10]}),
    Case("many failures", RadiusNeighborsClassifier(), {"radius": steps(1, 63, 32), "weights": WEIGHTS, "p": [1, 2]}),
    Case("skewed classes", SVM, {"C": powers(-3, 3), "gamma": powers(-5, 1), "class_weight": BALANCE}, "f1"),
    Case("skewed classes", TREE, {"min_samples_leaf": [1, 5, 10, 20, 40, 80], "ccp_alpha": [0, 0.01, 0.05, 0.1, 0.5], "max_depth": DEPTHS, "class_weight": BALANCE}, "f1"),
    Case("skewed classes", TREE, {"min_samples_leaf": [1, 3, 10, 30, 60], "ccp_alpha": steps(0, 0.1, 6), "max_depth": [1, 2, 3, 5, 8]}),
    Case("skewed classes", SVM, {"C": powers(-3, 2), "gamma": powers(-4, 1), "kernel": KERNELS[1:]}),
    Case("skewed classes", KNN, {"n_neighbors": list(range(1, 100, 4)), "weights": WEIGHTS, "p": [1, 2]}, "balanced_accuracy"),
    Case("skewed classes", LOGISTIC, {"C": powers(-6, 2, 0.5), "class_weight": BALANCE, "fit_intercept": [True, False]}, "f1"),
    Case("2 folds", SVM, {"C": powers(-3, 4), "gamma": powers(-5, 2), "kernel": KERNELS[1:]}),
    Case("2 folds", TREE, {"max_depth": list(range(1, 11)), "min_samples_leaf": [1, 2, 5, 10, 20, 50], "ccp_alpha": [0, 0.01, 0.1], "criterion": ["gini", "entropy"]}),
    Case("2 folds", TREE_R, {"max_depth": [1, 2, 3, 5, 8, None], "min_samples_leaf": [1, 4, 16, 64], "ccp_alpha": [0, 0.01, 0.1, 1], "max_features": [0.3, 0.6, 1.0]}),
    Case("2 folds", SVM_R, {"C": powers(-3, 3), "gamma": powers(-5, 1), "epsilon": [0.01, 0.1, 1, 10]}),
    Case("leave-one-out", KNN, {"n_neighbors": list(range(1, 38, 2)), "weights": WEIGHTS}),
    Case("leave-one-out", SVM, {"C": powers(-4, 2), "gamma": powers(-4, 2)}),
    Case("leave-one-out", SVM_R, {"C": powers(-4, 2), "gamma": powers(-3, 3)}, MAE),
    Case("leave-one-out", Ridge(), {"alpha": steps(1, 2000, 20), "fit_intercept": [True, False]}, MAE),
]
# fmt: on
_SOON = 5  # trials


def problems(half):
    for number in range(half == "reported", len(CASES), 2):
        is_regression = is_regressor(CASES[number].model)
        names = [name for name in HALVES[half] if (name in REGRESSION) == is_regression]
        yield from ((number, name) for name in np.roll(names, -(number // 2))[:4].tolist())


def load_table(number, data_set):
    case, file = CASES[number], CACHE / f"awkward-{number}-{data_set}.npy"
    grid = dict(sorted(case.grid.items()))  # as GridSearchCV orders its rows
    if not file.exists():
        CACHE.mkdir(exist_ok=True)
        search = fit(GridSearchCV, case, data_set)
        folds = [search.cv_results_[f"split{k}_test_score"] for k in range(search.n_splits_)]
        np.save(file, np.column_stack(folds).reshape(*map(len, grid.values()), -1))
    scores = np.load(file)
    return Table(case.kind, f"{number} {data_set}", grid, scores, np.zeros_like(scores))


def fit(kind, case, data_set, **options):
    X, _, y, _ = load_split(data_set, 600 if case.kind == "skewed classes" else 300)
    cv = (KFold if data_set in REGRESSION else StratifiedKFold)(
        2 if case.kind == "2 folds" else 5, shuffle=True, random_state=0
    )
    if case.kind == "skewed classes":
        y = (y == 1).astype(int)
        kept = np.r_[np.flatnonzero(y == 0)[:270], np.flatnonzero(y)[:30]]
        X, y = X[kept], y[kept]
    if case.kind == "leave-one-out":
        X, y, cv = X[:40], y[:40], LeaveOneOut()
    search = kind(case.model, case.grid, scoring=case.scoring, cv=cv, refit=False, **options)
    return search.fit(X, y)


def standard_error(table):
    """Give that of the grid's best mean, from its folds."""
    rows = table.scores.reshape(-1, table.n_folds)
    return rows[np.nanargmax(rows.mean(axis=1))].std(ddof=1) / np.sqrt(table.n_folds)


def run(number, data_set, seed, live):
    table = load_table(number, data_set)
    if live:
        search = fit(ProgressiveGridSearchCV, CASES[number], data_set, random_state=seed)
    else:
        search = lookup.progressive(lookup.Meter(table), seed)
    margin = 2 * standard_error(table) + 1e-9
    trials = pd.DataFrame(search.cv_results_).sort_values("trial")
    bests = trials["mean_test_score"].where(trials["status"] == "complete").cummax().ffill()
    has_just_gained = (bests.diff().tail(_SOON) > margin).any()
    return {
        "kind": table.family,
        "far below the best": np.nanmax(table.scores.mean(axis=-1)) - search.best_score_ > margin,
        "converged after a large gain": has_just_gained and search.stop_reason_ == "converged",
        "share of grid": search.n_fits_ / table.scores.size,
    }


def main(half="reported", n_seeds=10, mode="replay"):
    found = pd.DataFrame(
        run(*problem, seed, mode == "live")
        for problem in problems(half)
        for seed in range(int(n_seeds))
    )
    groups = pd.concat([found, found.assign(kind="all")]).groupby("kind", sort=False)
    shown = groups.sum().assign(runs=groups.size(), **{"share of grid": groups.mean().iloc[:, -1]})
    print(shown.round(3).to_string())


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main(*sys.argv[1:])
