"""What the search loop adds to, and takes off, the cost of the fits themselves.

    python -m benchmarks.overhead [case[:contender,...] ...]

Both sides fit the same candidates on the same folds, each in a fresh process.
"""

import time
import tracemalloc

from benchmarks import timing

BOTH = ["skhpo", "gridsearch"]
CONTENDERS = {
    "tfidf": [*BOTH, "gridsearch-memory"],
    "pca": [*BOTH, "gridsearch-memory"],
    "long": ["gridsearch", "skhpo", "skhpo-history"],
    "tiny": BOTH,
    "tiny-2-jobs": BOTH,
    "workers": ["skhpo-2-jobs", "skhpo", "gridsearch-2-jobs"],
    "import": ["sklearn", "skhpo"],
    "start": ["guided", "uniform"],
    "growth": ["usual", "rows", "trials", "folds", "variables"],
}


def problem(case):
    import numpy as np
    from sklearn import datasets as bundled
    from sklearn.decomposition import PCA
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import Ridge, RidgeClassifier
    from sklearn.naive_bayes import ComplementNB
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC
    from sklearn.tree import DecisionTreeClassifier

    from benchmarks import datasets

    if case == "tfidf":
        steps = [("words", TfidfVectorizer(ngram_range=(1, 2))), ("model", ComplementNB())]
        return Pipeline(steps), {"model__alpha": np.logspace(-3, 1, 10)}, *docstrings()
    if case == "pca":
        X, y = datasets.load("mnist5k")
        steps = [("pca", PCA(60, random_state=0)), ("model", RidgeClassifier())]
        return Pipeline(steps), {"model__alpha": np.logspace(-1, 4, 10)}, X.reshape(len(X), -1), y
    if case == "long":
        rng = np.random.default_rng(0)
        X = rng.normal(size=(2_000_000, 20))
        steps = [("scale", StandardScaler()), ("model", Ridge())]
        return Pipeline(steps), {"model__alpha": [0.1, 1, 10]}, X, X @ rng.normal(size=20)
    if case == "workers":
        X, y = datasets.load("letter")
        grid = {"C": [1, 3, 10, 30], "gamma": [0.01, 0.02, 0.04]}
        return SVC(), grid, X.to_numpy()[:5000], y.to_numpy(str)[:5000]
    grid = {"max_depth": range(1, 16), "min_samples_leaf": range(1, 21)}
    return DecisionTreeClassifier(random_state=0), grid, *bundled.load_iris(return_X_y=True)


def docstrings():
    """Real text that every installation has: which package does a docstring come from?"""
    import numpy
    import pandas
    import scipy.signal
    import scipy.stats
    import sklearn.metrics

    owners = [numpy, pandas.DataFrame, scipy.signal, scipy.stats, sklearn.metrics]
    found = [
        (text, label)
        for label, owner in enumerate(owners)
        for name, member in sorted(vars(owner).items())
        if name[0] != "_" and len(text := str(member.__doc__)) > 200
    ]
    return map(list, zip(*found, strict=True))


def compare_searches(case, contender):
    import tempfile

    from sklearn.model_selection import GridSearchCV

    from skhpo import ProgressiveGridSearchCV

    estimator, grid, X, y = problem(case)
    options = {"n_jobs": 2 if "2-jobs" in case + contender else None, "refit": False}
    with tempfile.TemporaryDirectory() as folder:
        if contender.endswith("memory"):
            estimator.set_params(memory=folder)
        if contender.endswith("history"):
            options["history"] = f"{folder}/runs.joblib"
        if contender.startswith("skhpo"):
            search = ProgressiveGridSearchCV(estimator, grid, stop=None, **options)
        else:
            search = GridSearchCV(estimator, grid, **options)
        result = timing.timed(
            lambda: {"score": search.fit(X, y).cv_results_["mean_test_score"].mean()}
        )
        if options["n_jobs"]:
            result["with_workers_running"] = timing.timed(lambda: search.fit(X, y) and {})[
                "seconds"
            ]
    return result


def flat(n_rows=2000, n_trials=50, n_folds=5, n_variables=4, **options):
    """Search with an estimator that only passes over its rows, so that the loop shows."""
    import numpy as np
    from sklearn.base import BaseEstimator

    from skhpo import ProgressiveGridSearchCV, space

    class Bowl(BaseEstimator):
        def set_params(self, **params):
            self.point = np.array(list(params.values()))
            return self

        def fit(self, X, y=None):
            self.offset_ = X.mean()
            return self

        def score(self, X, y=None):
            return -np.sum((self.point - 0.3) ** 2) + 0.01 * (X.mean() - self.offset_)

    grid = {f"x{i}": space.Real(0, 1) for i in range(n_variables)}
    search = ProgressiveGridSearchCV(Bowl(), grid, n_trials=n_trials, cv=n_folds, **options)
    X = np.random.default_rng(0).random((n_rows, 20))
    result = timing.timed(lambda: {"fits": search.fit(X).n_fits_})
    tracemalloc.start()
    search.fit(X)
    return result | {"allocated_mb": tracemalloc.get_traced_memory()[1] / 1e6}


def run(case, contender):
    if case == "import":
        started = time.perf_counter()
        __import__("sklearn.model_selection")
        middle = time.perf_counter()
        __import__(contender)
        return {"seconds": time.perf_counter() - started, "extra": time.perf_counter() - middle}
    if case == "start":
        return flat(n_trials=1, n_variables=20, strategy=contender)
    if case == "growth":
        tenfold = {"rows": 20000, "trials": 500, "folds": 50, "variables": 40}
        return flat(**{f"n_{name}": n for name, n in tenfold.items() if name == contender})
    return compare_searches(case, contender)


if __name__ == "__main__":
    timing.main("benchmarks.overhead", CONTENDERS, run)
