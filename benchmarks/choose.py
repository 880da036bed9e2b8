"""Measure `ensemble` against the winner, and what `choose.Best` gains by guiding the search.

    python -m benchmarks.choose [ensemble | best]

The rules were tuned on the other data sets of `benchmarks.datasets`. No figure is a time.
"""

import itertools
import sys
import warnings

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.datasets import REGRESSION, load_split
from skhpo import ProgressiveGridSearchCV, choose, space

BINARY = ("banana", "chess", "german", "pima", "spambase", "wdbc")
DATA = (*BINARY, "Carseats", "Wage")
SEEDS = range(5)
N_TRAIN, N_TRIALS = 500, 30


def searches(is_regression):
    """Give each case's estimator and space."""
    svm, neighbours, tree, linear, booster = (
        (SVR, KNeighborsRegressor, DecisionTreeRegressor, Ridge, LGBMRegressor)
        if is_regression
        else (SVC, KNeighborsClassifier, DecisionTreeClassifier, LogisticRegression, LGBMClassifier)
    )
    models = {
        "SVM": svm(),
        "neighbours": neighbours(),
        "tree": tree(random_state=0),
        "linear": linear(),
    }
    alone = [Pipeline([("model", model)]) for model in models.values()]
    union = [{"model": [each[-1]]} | space.default(each) for each in alone]
    rounds = booster(n_estimators=40, n_jobs=1, verbose=-1)
    few_rounds = {k: v for k, v in space.default(rounds).items() if k != "n_estimators"}
    return {name: (model, "auto") for name, model in models.items()} | {
        "all four at once": (alone[0], union),
        "LightGBM": (rounds, few_rounds),
    }


def ensemble():
    """Give the percent by which an ensemble's test error differs from the winner's."""
    rows = []
    for name in DATA:
        X, X_test, y, y_test = load_split(name, N_TRAIN)
        for (case, given), seed in itertools.product(searches(name in REGRESSION).items(), SEEDS):
            cv = KFold(5, shuffle=True, random_state=seed)
            search = ProgressiveGridSearchCV(*given, cv=cv, n_trials=N_TRIALS, random_state=seed)
            models = search.fit(X, y), search.ensemble(X, y, k=3), search.ensemble(X, y, k=5)
            one, three, five = (1 - model.score(X_test, y_test) for model in models)
            rows.append({"data": name, "case": case, "winner": one, "k=3": three, "k=5": five})
    means = pd.DataFrame(rows).groupby(["case", "data"], sort=False).mean()
    change = 100 * (means[["k=3", "k=5"]].div(means["winner"], axis=0) - 1)
    by_data = change.groupby("data").mean()
    table = change.groupby("case", sort=False).mean()
    table.loc["mean"], table.loc["standard error over data sets"] = by_data.mean(), by_data.sem()
    table.loc["share of pairs better, %"] = 100 * (change < 0).mean()
    table.loc["share of pairs worse, %"] = 100 * (change > 0).mean()
    return table.round(1)


def best():
    """Compare `Best` with the same rule applied after a search for precision alone."""
    rule, rows = choose.Best("precision", at_least={"recall": 0.9}), []
    grid = {
        "C": space.Real(0.01, 100, log=True),
        "gamma": space.Real(1e-4, 1, log=True),
        "class_weight": [{0: 1, 1: 2.0**power} for power in range(-3, 5)],
    }
    for name, seed in itertools.product(BINARY, SEEDS):
        X, _, y, _ = load_split(name, N_TRAIN)
        for way, refit in (("guided", rule), ("applied afterwards", lambda table: rule(table))):
            cv = StratifiedKFold(5, shuffle=True, random_state=seed)
            search = ProgressiveGridSearchCV(SVC(), grid, scoring=rule.metrics, refit=refit, cv=cv)
            try:
                search.set_params(n_trials=N_TRIALS, random_state=seed).fit(X, y)
                precision = search.cv_results_["mean_test_precision"][search.best_index_]
            except ValueError:
                precision = np.nan
            rows.append((way, (name, seed), precision, search.n_fits_))
    runs = pd.DataFrame(rows, columns=["way", "run", "precision", "fits"])
    found = runs.pivot(index="run", columns="way", values="precision")
    return pd.DataFrame(
        {
            "met the bound, %": 100 * found.notna().mean(),
            "precision where both did": found.dropna().mean(),
            "fits": runs.groupby("way")["fits"].mean(),
        }
    ).round(3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("ensemble", "best"):
        print({"ensemble": ensemble, "best": best}[part]().to_string(), flush=True)
