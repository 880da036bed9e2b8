"""Tables of the score and fit time of every node on every fold, so that searches replay quickly.

    python -m benchmarks.tables [FAMILY ...]

Tables are kept in benchmarks/.cache/ and computed only once.
"""

import itertools
import sys
import time
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks.datasets import CLASSIFICATION, REGRESSION, load_split

CACHE = Path(__file__).parent / ".cache"
N_FOLDS = 5
# Alternate in alphabetical order, so that nobody chose which sets are reported.
DATA_SETS = (*CLASSIFICATION, *REGRESSION)
HALVES = {"tuning": DATA_SETS[0::2], "reported": DATA_SETS[1::2]}
MANY_CLASSES = ("letter", "optdigits", "segment")  # boosting grows a tree per class

GRIDS = {
    "svm": {
        "C": (2.0 ** np.arange(-5, 12)).tolist(),
        "gamma": (2.0 ** np.arange(-13, 4)).tolist(),
    },
    "tree": {
        "max_depth": [1, 2, 3, 4, 6, 8, 11, 15, 20],
        "max_features": [0.2, 0.4, 0.6, 0.8, 1.0],
        "min_samples_leaf": [1, 2, 3, 5, 8, 13, 21, 34, 55],
        "splitter": ["best", "random"],
    },
    "boosting": {
        "colsample_bytree": [0.3, 1.0],
        "extra_trees": [False, True],
        "learning_rate": [0.01, 0.03, 0.1, 0.3, 1.0],
        "min_child_samples": [2, 10, 40],
        "num_leaves": [2, 4, 8, 24],
        "n_estimators": [10, 16, 25, 40, 63, 100],
    },
    "mlp": {
        "batch_size": [64, 128, 256],
        "model__dropout": [0.0, 0.3],
        "model__layers": [1, 2],
        "model__units": [8, 32, 128],
        "optimizer__learning_rate": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
    },
}


@dataclass(frozen=True)
class Table:
    """`scores` and `seconds` have an axis for each variable of `grid`, then one for the folds."""

    family: str
    data_set: str
    grid: dict
    scores: np.ndarray
    seconds: np.ndarray

    @property
    def n_folds(self):
        return self.scores.shape[-1]

    def place(self, params):
        return tuple(values.index(params[name]) for name, values in self.grid.items())

    def regret(self, params):
        """Give the gap to the best mean over all folds, in points (hundredths)."""
        means = self.scores.mean(axis=-1)
        return 100 * (np.nanmax(means) - means[self.place(params)])

    def thinned(self, steps):
        """Give the smaller table that keeps every `steps[i]`-th value of the i-th variable."""
        cuts = tuple(slice(None, None, step) for step in steps)
        grid = {name: self.grid[name][cut] for name, cut in zip(self.grid, cuts, strict=True)}
        return Table(self.family, self.data_set, grid, self.scores[cuts], self.seconds[cuts])


def build_mlp(meta, units=32, layers=1, dropout=0.0):
    import keras

    model = keras.Sequential([keras.Input((meta["n_features_in_"],))])
    for _ in range(layers):
        model.add(keras.layers.Dense(units, activation="relu"))
        if dropout:
            model.add(keras.layers.Dropout(dropout))
    n_classes = meta.get("n_classes_")
    model.add(keras.layers.Dense(n_classes or 1, activation="softmax" if n_classes else None))
    model.compile("adam", "sparse_categorical_crossentropy" if n_classes else "mse")
    return model


def make_estimator(family, data_set):
    regression = data_set in REGRESSION
    if family == "svm":
        return (SVR if regression else SVC)(max_iter=20_000)
    if family == "tree":
        return (DecisionTreeRegressor if regression else DecisionTreeClassifier)(random_state=0)
    if family == "mlp":
        from skhpo import KerasClassifier, KerasRegressor

        kind = KerasRegressor if regression else KerasClassifier
        return kind(build_mlp, epochs="auto", random_state=0, verbose=0)
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMRegressor if regression else LGBMClassifier
    return kind(max_bin=31, n_jobs=1, random_state=0, verbose=-1, force_col_wise=True)


def make_splits(data_set, X, y, folds="shuffled"):
    """Besides "shuffled", "drifting" and "grouped" give folds that differ greatly."""
    if folds == "drifting":
        order = PCA(1, random_state=0).fit_transform(X).ravel().argsort()
        return [(order[a], order[b]) for a, b in TimeSeriesSplit(N_FOLDS).split(X)]
    if folds == "grouped":
        groups = KMeans(3 * N_FOLDS, random_state=0).fit_predict(X)
        return list(GroupKFold(N_FOLDS).split(X, groups=groups))
    kind = KFold if data_set in REGRESSION else StratifiedKFold
    return list(kind(N_FOLDS, shuffle=True, random_state=0).split(X, y))


def load_rows(family, data_set):
    return load_split(data_set, max_train=700 if family in ("svm", "mlp") else 1000)


def data_sets(family, half):
    if family == "mlp":  # these tables take minutes each, so nothing was tuned on them
        return HALVES[half][::4] if half == "reported" else ()
    return [name for name in HALVES[half] if family != "boosting" or name not in MANY_CLASSES]


@cache
def load_table(family, data_set, folds="shuffled"):
    file = CACHE / f"{family}-{data_set}-{folds}.npy"
    if not file.exists():
        CACHE.mkdir(exist_ok=True)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            np.save(file, _compute(family, data_set, folds))
    return Table(family, data_set, GRIDS[family], *np.load(file))


def _compute(family, data_set, kind_of_folds):
    X, _, y, _ = load_rows(family, data_set)
    grid = dict(GRIDS[family])
    shape = (*map(len, grid.values()), N_FOLDS, 2)
    splits = make_splits(data_set, X, y, kind_of_folds)
    if family == "mlp":
        return _train_all(make_estimator(family, data_set), grid, X, y, splits).reshape(
            2, *shape[:-1]
        )
    stages = grid.pop("n_estimators", None)
    folds = [(X[a], y[a], X[b], y[b]) for a, b in splits]
    results = []
    for values in itertools.product(*grid.values()):
        model = make_estimator(family, data_set).set_params(**dict(zip(grid, values, strict=True)))
        if stages:
            results.append(np.stack([_fit_in_stages(model, stages, *f) for f in folds], axis=1))
        else:
            results.append([_fit(model, *fold) for fold in folds])
    return np.moveaxis(np.reshape(results, shape), -1, 0)


def _train_all(model, grid, X, y, splits):
    """Use the fast trainer. Each fold is charged its node's median time, so tracing is left out."""
    from skhpo import ProgressiveGridSearchCV

    clock = [time.process_time()]

    def score(fitted, X_test, y_test):
        found = _score(y_test, fitted.predict(X_test))
        clock.append(time.process_time())
        return found

    search = ProgressiveGridSearchCV(
        model, grid, scoring=score, cv=splits, n_jobs=1, refit=False, stop=None, racing=False
    )
    results = search.set_params(error_score="raise").fit(X, y).cv_results_
    scores = np.column_stack([results[f"split{fold}_test_score"] for fold in range(N_FOLDS)])
    seconds = np.median(np.diff(clock).reshape(scores.shape), axis=1, keepdims=True)
    return np.stack(np.broadcast_arrays(scores, seconds[results["trial"]]))


def _fit(model, X, y, X_test, y_test):
    start = time.process_time()
    predicted = model.fit(X, y).predict(X_test)
    return _score(y_test, predicted), time.process_time() - start


def _fit_in_stages(model, stages, X, y, X_test, y_test):
    """Read every number of rounds off one fit: a shorter fit is a prefix of a longer one."""
    clock = [time.process_time()]
    model.set_params(n_estimators=stages[-1])
    model.fit(X, y, callbacks=[lambda _: clock.append(time.process_time())])
    results = []
    for rounds in stages:
        start = time.process_time()
        predicted = model.predict(X_test, num_iteration=rounds)
        seconds = clock[rounds] - clock[0] + time.process_time() - start
        results.append((_score(y_test, predicted), seconds))
    return results


def _score(y, predicted):
    """Give accuracy or R², without the input checks that cost more than a small fit."""
    if y.dtype.kind == "i":
        return np.mean(y == predicted)
    return 1 - np.mean((y - predicted) ** 2) / np.var(y)


if __name__ == "__main__":
    for half, family in itertools.product(HALVES, sys.argv[1:] or GRIDS):
        for name in data_sets(family, half):
            start = time.process_time()
            best = load_table(family, name).scores.mean(axis=-1).max()
            print(f"{family} {name}: best {best:.4f}, {time.process_time() - start:.0f} s")
