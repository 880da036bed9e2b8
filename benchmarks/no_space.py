"""Searches that are given no space, on data sets that the built-in openings never saw.

    python -m benchmarks.no_space untuned [FAMILY ...]     test scores against the untuned model
    python -m benchmarks.no_space flaml [LEARNER ...]      against FLAML's AutoML
    python -m benchmarks.no_space openings [FAMILY ...]    against a cold start
    python -m benchmarks.no_space choice                   among four families, against TPE

Only `untuned` needs no idle machine. The others give each data set one seed, in turn from five;
with ``--all-seeds`` each gets all five. Losses are on test rows, as a share of the untuned
model's, and are averaged geometrically.
"""

import argparse
import itertools
import time
import warnings
from unittest import mock

import numpy as np
import optuna
import pandas as pd
from scipy.stats import gmean
from sklearn import linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.datasets import REGRESSION, load
from benchmarks.openings import MODELS, seeded
from skhpo import ProgressiveGridSearchCV, space

DATA_SETS = (
    "banana", "contraceptive", "german", "phoneme", "spambase", "wdbc", "Bikeshare", "College",
)  # fmt: skip
N_SEEDS = 5
MOST_TEST_ROWS = 3000
FAMILIES = MODELS | {"Lasso": (None, linear_model.Lasso())}
# To save time, these get a budget and 3 folds. The others run until they converge.
N_TRIALS = dict.fromkeys(("LightGBM", "XGBoost", "HistGradientBoosting"), 20)
N_TRIALS |= dict.fromkeys(("GradientBoosting", "RandomForest", "ExtraTrees", "MLP", "CatBoost"), 8)
FLAML_LEARNERS = {"LightGBM": "lgbm", "XGBoost": "xgboost", "RandomForest": "rf"}
FLAML_SECONDS = 8
N_COLD_TRIALS = 20
N_TPE_TRIALS = 30
CHOICES = {
    "KernelSVM": {"C": space.Real(0.01, 1000, log=True), "gamma": space.Real(1e-4, 10, log=True)},
    "RandomForest": {
        "max_features": space.Real(0.1, 1),
        "min_samples_leaf": space.Int(1, 30, log=True),
    },
    "LightGBM": {
        "n_estimators": space.Int(20, 1000, log=True),
        "learning_rate": space.Real(0.01, 0.3, log=True),
        "num_leaves": space.Int(4, 128, log=True),
        "min_child_samples": space.Int(2, 100, log=True),
    },
    "Neighbors": {
        "n_neighbors": space.Int(1, 100, log=True),
        "weights": space.Categorical(["uniform", "distance"]),
    },
}


class Task:
    """One split of a data set. Columns are standardised, and the target keeps its own unit."""

    def __init__(self, name, seed, most_rows):
        X, y = load(name)
        self.name, self.seed, self.is_regression = name, seed, name in REGRESSION
        y = y.to_numpy(dtype=float) if self.is_regression else pd.factorize(y, sort=True)[0]
        n_train = min(most_rows, len(y) * 2 // 3)
        X, X_test, self.y, self.y_test = train_test_split(
            pd.get_dummies(X).to_numpy(dtype=float),
            y,
            train_size=n_train,
            test_size=min(MOST_TEST_ROWS, len(y) - n_train),
            stratify=None if self.is_regression else y,
            random_state=seed,
        )
        self.X, self.X_test = map(StandardScaler().fit(X).transform, (X, X_test))

    def model(self, family):
        return seeded(FAMILIES[family][self.is_regression], self.seed)

    def scoring(self, by_log_loss=True):
        if self.is_regression:
            return "neg_mean_squared_error"
        return "neg_log_loss" if by_log_loss else "accuracy"

    def search(self, model, grid="auto", **options):
        search = ProgressiveGridSearchCV(model, grid, random_state=self.seed, **options)
        return search.fit(self.X, self.y)

    def test_loss(self, model, scoring, params=None):
        fitted = seeded(model, self.seed).set_params(**params or {}).fit(self.X, self.y)
        return as_loss(get_scorer(scoring)(fitted, self.X_test, self.y_test))


def as_loss(score):
    """Turn an accuracy into an error rate, and a negated error into the error."""
    return 1 - score if score > 0 else -score


def tasks(most_rows, all_seeds, names=DATA_SETS):
    every = ((name, seed) for seed in range(N_SEEDS) for name in names)
    in_turn = zip(names, itertools.cycle(range(N_SEEDS)))
    return (Task(name, seed, most_rows) for name, seed in (every if all_seeds else in_turn))


def untuned(families, all_seeds):
    """Compare the estimator's own test score, accuracy or R², in points."""
    for family in families or FAMILIES:
        classifier, regressor = FAMILIES[family]
        names = [n for n in DATA_SETS if regressor is not None or n not in REGRESSION]
        rows = []
        for task in tasks(500, True, REGRESSION if classifier is None else names):
            model = task.model(family)
            search = task.search(
                model, n_trials=N_TRIALS.get(family), cv=3 if family in N_TRIALS else 5
            )
            before, after = (
                100 * fitted.score(task.X_test, task.y_test)
                for fitted in (model.fit(task.X, task.y), search)
            )
            rows.append((task.name, before, after - before, search.n_fits_))
        runs = pd.DataFrame(rows, columns=["name", "untuned", "gain", "fits"])
        gains = runs.groupby("name", sort=False).gain.agg(["mean", "sem"])
        worse = gains.index[gains["mean"] < -2 * gains["sem"]].tolist()
        print(
            f"{family}: untuned {runs.untuned.mean():.1f}, gain {runs.gain.mean():+.2f}, "
            f"{runs.fits.mean():.0f} fits, worse on {worse or 'none'}\n ",
            ", ".join(f"{n} {mean:+.2f} ({error:.2f})" for n, mean, error in gains.itertuples()),
            flush=True,
        )


def flaml(families, all_seeds):
    from flaml import AutoML

    for family in families or FLAML_LEARNERS:
        rows = []
        for task in tasks(3000, all_seeds):
            model, scoring = task.model(family), task.scoring()
            base = task.test_loss(model, scoring)
            start = time.perf_counter()
            peer = AutoML(
                task="regression" if task.is_regression else "classification",
                metric="mse" if task.is_regression else "log_loss",
                estimator_list=[FLAML_LEARNERS[family]],
                time_budget=FLAML_SECONDS,
                n_jobs=1,
                seed=task.seed,
                verbose=0,
            )
            peer.fit(task.X, task.y)
            middle = time.perf_counter()
            ours = task.search(model, scoring=scoring, timeout=FLAML_SECONDS / 4)
            seconds = middle - start, time.perf_counter() - middle
            fitted = peer.model.estimator, ours.best_estimator_
            losses = [-get_scorer(scoring)(m, task.X_test, task.y_test) / base for m in fitted]
            rows.append((task.name, *losses, *seconds))
        report(family, rows, ["FLAML loss", "skhpo loss", "FLAML s", "skhpo s"])


class Trace:
    """The best cross-validated loss so far, with its settings. It is also a stop rule."""

    def __init__(self, seconds=np.inf):
        self.limit, self.start, self.bests = seconds, time.process_time(), []

    def note(self, score, params):
        self.seconds = time.process_time() - self.start
        if not self.bests or as_loss(score) < self.bests[-1][1]:
            self.bests.append((self.seconds, as_loss(score), params))

    def __call__(self, trials):
        best = max((t for t in trials if t.status == "complete"), key=lambda t: t.score)
        self.note(best.score, best.params)
        return self.seconds > self.limit

    def at(self, seconds):
        """Give the best at that time. Before any, give the first, which is then on its way."""
        return next((b for b in reversed(self.bests) if b[0] <= seconds), self.bests[0])


def race(label, runs, share):
    """Report when our mean cross-validated loss reaches the peer's last, and the test losses."""
    shares, curves, rows = np.arange(1, 101) / 100, [], []
    for task, test_loss, peer, ours in runs:
        marks = [(peer, 1), (peer, share), (ours, share), (ours, 1)]
        losses = [test_loss(trace.at(part * peer.seconds)[2]) for trace, part in marks]
        rows.append((task.name, *losses, peer.seconds))
        curves.append([ours.at(s * peer.seconds)[1] / peer.bests[-1][1] for s in shares])
    at = f"at {share:.2f}"
    report(label, rows, ["peer at 1", f"peer {at}", f"skhpo {at}", "skhpo at 1", "peer s"])
    reached = shares[gmean(curves) <= 1]
    print("share of the peer's time to its cross-validated loss:", *reached[:1].tolist() or ["> 1"])


def openings(families, all_seeds):
    def run(task, family):
        model, scoring = task.model(family), task.scoring(by_log_loss=family != "KernelSVM")
        options = {"scoring": scoring, "refit": False}
        with mock.patch("skhpo.grid_search.opening_nodes", return_value=[]):
            task.search(model, n_trials=N_COLD_TRIALS, stop=(cold := Trace()), **options)
        task.search(model, stop=(ours := Trace(cold.seconds)), **options)
        base = task.test_loss(model, scoring)
        return task, lambda params: task.test_loss(model, scoring, params) / base, cold, ours

    for family in families or ("LightGBM", "XGBoost", "KernelSVM"):
        race(family, (run(task, family) for task in tasks(1000, all_seeds)), share=1 / 2)


def choice(_, all_seeds):
    def run(task):
        scoring = task.scoring(by_log_loss=False)
        if task.is_regression:  # one range of C serves every data set
            task.y, task.y_test = (part / task.y.std() for part in (task.y, task.y_test))
        pipeline = Pipeline([("model", task.model("LightGBM"))])
        peer = tpe(task, scoring)
        grid = {"model": [task.model(name).set_params(**own) for name, own in CHOICES.items()]}
        ours = Trace(peer.seconds)
        task.search(pipeline, grid, scoring=scoring, refit=False, stop=ours, error_score="raise")
        base = task.test_loss(pipeline, scoring)
        return task, lambda params: task.test_loss(pipeline, scoring, params) / base, peer, ours

    race("four families", map(run, tasks(1000, all_seeds)), share=1 / 3)


def tpe(task, scoring):
    """Set TPE up as Optuna advises for a conditional space, with a pruner over the folds."""

    def suggest(trial, name, values):
        if isinstance(values, space.Categorical):
            return trial.suggest_categorical(name, values.choices)
        ask = trial.suggest_int if isinstance(values, space.Int) else trial.suggest_float
        return ask(name, values.low, values.high, log=values.log)

    def objective(trial):
        family = trial.suggest_categorical("family", list(CHOICES))
        own = {n: suggest(trial, f"{family} {n}", values) for n, values in CHOICES[family].items()}
        model, scores = task.model(family).set_params(**own), []
        for fold in rng.permutation(len(splits)).tolist():
            train, test = splits[fold]
            fitted = seeded(model, task.seed).fit(task.X[train], task.y[train])
            scores.append(get_scorer(scoring)(fitted, task.X[test], task.y[test]))
            trial.report(scores[-1], fold)
            if len(scores) < len(splits) and trial.should_prune():
                # A mean over easy folds must not make a pruned trial the best.
                return min(np.mean(scores), study.best_value - 1e-9)
        trace.note(np.mean(scores), {"model": model})
        return np.mean(scores)

    splits = list(check_cv(5, task.y, classifier=not task.is_regression).split(task.X, task.y))
    rng, trace = np.random.default_rng(task.seed), Trace()
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=task.seed, multivariate=True, group=True),
        pruner=optuna.pruners.WilcoxonPruner(p_threshold=0.3, n_startup_steps=0),
    )
    study.optimize(objective, N_TPE_TRIALS)
    trace.seconds = time.process_time() - trace.start
    return trace


def report(label, rows, columns):
    runs = pd.DataFrame(rows, columns=[label, *columns])
    table = runs.groupby(label, sort=False).agg(gmean)
    table.loc["mean"] = table.agg(gmean)
    print(table.round(3).to_string(), flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (untuned, flaml, openings, choice)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--all-seeds", action="store_true")
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        parts[given.part](given.families, given.all_seeds)
