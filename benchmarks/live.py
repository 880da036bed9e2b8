"""Run the searches for real, and score their models on rows that no search has seen.

    python -m benchmarks.live [SEEDS]

`GridSearchCV`'s winner and fit times are read from the tables, which hold the same fits.
"""

import sys
import time
import warnings

import numpy as np
import optuna
import pandas as pd
from optuna_integration import OptunaSearchCV
from sklearn.base import clone, is_classifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import HalvingGridSearchCV, KFold, StratifiedKFold
from threadpoolctl import threadpool_limits

from benchmarks.tables import (
    GRIDS,
    N_FOLDS,
    data_sets,
    load_rows,
    load_table,
    make_estimator,
    make_splits,
)
from skhpo import ProgressiveGridSearchCV
from skhpo.space import Int, Real
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.sampler import distribution

RANGES = {
    "svm": {"C": Real(2**-5, 2**11, log=True), "gamma": Real(2**-13, 2**3, log=True)},
    "tree": GRIDS["tree"]
    | {
        "max_depth": Int(1, 20, log=True),
        "max_features": Real(0.2, 1),
        "min_samples_leaf": Int(1, 55, log=True),
    },
    "boosting": GRIDS["boosting"]
    | {
        "colsample_bytree": Real(0.3, 1),
        "learning_rate": Real(0.01, 1, log=True),
        "min_child_samples": Int(2, 40, log=True),
        "n_estimators": Int(10, 100, log=True),
        "num_leaves": Int(2, 24, log=True),
    },
}


def searches(family, model, splits, seed):
    shared = {"cv": splits, "refit": False, "random_state": seed}
    axes = Lattice(RANGES[family]).grids[0]
    found = {
        "skhpo, lists": ProgressiveGridSearchCV(model, GRIDS[family], **shared),
        "skhpo, ranges": ProgressiveGridSearchCV(model, RANGES[family], **shared),
        "skhpo, ranges, 83 fits": ProgressiveGridSearchCV(
            model, RANGES[family], stop=lambda ts: sum(len(t.folds) for t in ts) >= 83, **shared
        ),
        "TPE, ranges, 50 trials": OptunaSearchCV(
            model, {name: distribution(axis) for name, axis in axes.items()}, n_trials=50, **shared
        ),
    }
    if seed == 0 and family != "boosting":  # there it takes minutes for each data set
        splitter = (StratifiedKFold if is_classifier(model) else KFold)(
            N_FOLDS, shuffle=True, random_state=0
        )
        found["HalvingGridSearchCV"] = HalvingGridSearchCV(
            model, GRIDS[family], return_train_score=False, **shared | {"cv": splitter}
        )
    return found


def compare(family, data_set, n_seeds):
    X, X_test, y, y_test = load_rows(family, data_set)
    model, table = make_estimator(family, data_set), load_table(family, data_set)
    splits = make_splits(data_set, X, y)

    def row(label, params, fits, seconds):
        chosen = clone(model).set_params(**params)
        folds = [chosen.fit(X[a], y[a]).score(X[b], y[b]) for a, b in splits]
        scores = {"cv": 100 * np.mean(folds), "test": 100 * chosen.fit(X, y).score(X_test, y_test)}
        names = {"family": family, "data set": data_set, "search": label}
        return names | scores | {"fits": fits, "seconds": seconds}

    means = table.scores.mean(axis=-1)
    place = np.unravel_index(means.argmax(), means.shape)
    winner = {name: table.grid[name][i] for name, i in zip(table.grid, place, strict=True)}
    yield row("GridSearchCV", winner, table.scores.size, table.seconds.sum())
    for seed in range(n_seeds):
        for label, search in searches(family, model, splits, seed).items():
            start = time.process_time()
            search.fit(X, y)
            seconds = time.process_time() - start
            fits = getattr(search, "n_fits_", None) or N_FOLDS * len(
                search.cv_results_["mean_test_score"]
            )
            yield row(label, search.best_params_, fits, seconds)


def main(n_seeds=1):
    rows = pd.DataFrame(
        row
        for family in RANGES
        for name in data_sets(family, "reported")[::3]
        for row in compare(family, name, int(n_seeds))
    )
    means = rows.groupby(["search", "family", "data set"]).mean()
    gaps = (means["test"] - means.loc["GridSearchCV", "test"]).groupby("search")
    overall = gaps.agg(["mean", "sem"]).add_prefix("test beside the grid's, ")
    print(means.groupby(["family", "search"]).mean().round(2), overall.round(2), sep="\n\n")


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main(*sys.argv[1:])
