"""Fits that a warm start saves, replayed on the tables through a real history file.

    python -m benchmarks.warm_start [HALF [SEEDS]]        whole searches, on four kinds of history
    python -m benchmarks.warm_start first [FAMILY ...]    the first trials, from other data sets

The target's experiment is never in the history. Fits on its earlier rows are real, and are kept
in benchmarks/.cache/.
"""

import shutil
import sys
import tempfile
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import optuna
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from benchmarks import tables
from benchmarks.lookup import Meter, pruned_tpe
from benchmarks.tables import CACHE, GRIDS, HALVES, N_FOLDS, Table, data_sets
from skhpo import History, ProgressiveGridSearchCV
from skhpo._sklearn.problem import Problem
from skhpo._sklearn.subjects import problem_subject
from skhpo.engine.job import Evaluator
from skhpo.engine.options import Budget, SearchOptions
from skhpo.engine.run import run as run_search
from skhpo.engine.state import Observer
from skhpo.strategies.lattice import Lattice
from skhpo.trial import FoldResult

PLOT = Path(__file__).parents[1] / "docs/images/warm_start.png"
FAMILIES = ("svm", "tree", "boosting")
SHARES = np.arange(1, 126) / 100
MOST_TEST_ROWS = 3000
N_ENQUEUED = 5
PAST_SEED = 1000
PEER = "Optuna, best enqueued"
KERAS_GRID = {
    "model__dropout": [0.0, 0.3],
    "model__layers": [1, 2],
    "model__units": [8, 32, 128],
    "optimizer__learning_rate": [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
}
KERAS_DATA_SETS = ("banana", "contraceptive", "german", "phoneme", "segment", "vehicle")
SCENARIOS = {
    "20% more rows": (True, PEER),
    "resampled": (True, PEER),
    "other data sets": (True, "learned", PEER),
    "misleading": (True, PEER),
}


@cache
def load_table(family, data_set):
    """Give a replay table. Those for Keras have a smaller grid here, to cover more data sets."""
    if family != "mlp":
        return tables.load_table(family, data_set)
    if not (file := CACHE / f"keras-{data_set}.npy").exists():
        X, _, y, _ = rows_of(family, data_set)
        model = tables.make_estimator(family, data_set).set_params(epochs=20, batch_size=128)
        splits = tables.make_splits(data_set, X, y)
        options = {"cv": splits, "refit": False, "stop": None, "racing": False, "n_jobs": 1}
        results = ProgressiveGridSearchCV(model, KERAS_GRID, **options).fit(X, y).cv_results_
        scores = np.column_stack([results[f"split{fold}_test_score"] for fold in range(N_FOLDS)])
        np.save(file, scores.reshape(*map(len, KERAS_GRID.values()), N_FOLDS))
    scores = np.load(file)
    return Table(family, data_set, KERAS_GRID, scores, np.zeros_like(scores))


class Replay(Evaluator):
    """Shows the history the real problem, and takes the scores from `score(params, fold)`."""

    n_folds = N_FOLDS

    def __init__(self, family, data_set, X, y, score):
        self.grid, self._score = KERAS_GRID if family == "mlp" else GRIDS[family], score
        model, splits = tables.make_estimator(family, data_set), tables.make_splits(data_set, X, y)
        self.problem = Problem(model, X, y, splits, {}, check_scoring(model), {})

    def subject(self, lattice):
        return problem_subject(self.problem)

    def evaluate(self, job, fold):
        return FoldResult(self._score(job.candidate.params, fold))


class Marks(Observer):
    """A stop rule that notes the fits at 10 trials and at convergence, and runs on to `n_fits`."""

    def __init__(self, n_fits):
        self.n_fits, self.ten, self.end = n_fits, None, None

    def on_start(self, state):
        self.state = state

    def __call__(self, trials):
        if len(trials) == 10:
            self.ten = self.state.n_fits
        if self.end is None and self.state.strategy.converged():
            self.end = self.state.n_fits
        return self.end is not None and self.state.n_fits >= self.n_fits


def search(replay, seed, history=None, warm_start=False, n_fits=0):
    """Run the default search, and on to `n_fits`. Give its fits at 10 trials and at its end."""
    marks = Marks(n_fits)
    options = SearchOptions(Budget(stop=marks), seed, history=history, warm_start=warm_start)
    run_search(replay, Lattice(replay.grid), options, observers=[marks])
    return marks.ten or marks.state.n_fits, marks.end or marks.state.n_fits


def on_table(meter):
    table = meter.table
    X, _, y, _ = rows_of(table.family, table.data_set)
    return Replay(table.family, table.data_set, X, y, lambda p, k: meter.score(table.place(p), k))


rows_of = cache(tables.load_rows)


def earlier_rows(table, scenario):
    """Give five sixths of the rows, or as many drawn afresh from the whole data set."""
    X, X_rest, y, y_rest = rows_of(table.family, table.data_set)
    if scenario != "resampled":
        return X[: len(X) * 5 // 6], y[: len(y) * 5 // 6]
    pool = np.vstack([X, X_rest]), np.r_[y, y_rest]
    return train_test_split(*pool, train_size=len(y), random_state=1)[::2]


def record_past(table, scenario, seed, path):
    """Fill the history at `path` with default searches."""
    family, name = table.family, table.data_set
    if scenario == "other data sets":
        shutil.copy(past_on_all(family, seed, path.parent), path)
        History(path).forget(experiment_ids[family, name, seed])
        return
    replay = Replay(family, name, *earlier_rows(table, scenario), None)
    if scenario == "misleading":
        # It looks like the same task, and says that the worst settings are the best.
        replay._score = lambda params, fold: -table.scores[(*table.place(params), fold)]
        search(replay, PAST_SEED + seed, path)
        return
    file = CACHE / f"{family}-{name}-{scenario}.joblib"
    known = joblib.load(file) if file.exists() else {}

    def fit(params, fold):
        if (key := (table.place(params), fold)) not in known:
            model, X, y = clone(replay.problem.estimator), replay.problem.X, replay.problem.y
            train, test = replay.problem.splits[fold]
            known[key] = model.set_params(**params).fit(X[train], y[train]).score(X[test], y[test])
        return known[key]

    replay._score = fit
    search(replay, PAST_SEED + seed, path)
    joblib.dump(known, file)


experiment_ids = {}


@cache
def past_on_all(family, seed, folder):
    path = folder / f"{family}-{seed}.joblib"
    for name in KERAS_DATA_SETS if family == "mlp" else all_data_sets(family):
        search(on_table(Meter(load_table(family, name))), PAST_SEED + seed, path)
        experiment_ids[family, name, seed] = History(path).experiments().id.iloc[-1]
    return path


def all_data_sets(family):
    return [name for half in HALVES for name in data_sets(family, half)]


def optuna_enqueued(meter, seed, path, n_fits):
    """TPE with Wilcoxon pruning and free repeats, after the past's best trials for this task."""
    grid, history = meter.table.grid, History(path)
    task = "regression" if meter.table.data_set in tables.REGRESSION else "classification"
    alike = history.experiments().loc[lambda found: found.task == task].id
    past = history.trials().loc[lambda found: found.experiment.isin(alike)]
    past = past[past.status == "complete"].sample(frac=1, random_state=seed)
    ranks = past.groupby("experiment").score.rank(method="first", ascending=False)
    best = past.loc[ranks.sort_values(kind="stable").index[: max(N_ENQUEUED, len(alike))]]
    first = [{n: grid[n].index(row[f"param_{n}"]) for n in grid} for row in best.to_dict("records")]
    pruned_tpe(meter, seed, int(n_fits), remember=True, first=first)


@cache
def held_out(family, data_set, place):
    """Score a node, refitted, on the rows that no search has seen. It is in points."""
    X, X_test, y, y_test = rows_of(family, data_set)
    params = {
        name: values[i] for (name, values), i in zip(GRIDS[family].items(), place, strict=True)
    }
    model = tables.make_estimator(family, data_set).set_params(**params)
    return 100 * model.fit(X, y).score(X_test[:MOST_TEST_ROWS], y_test[:MOST_TEST_ROWS])


def run(table, seed, method, past=None, cold=None):
    """Search once. Regret is read at shares of the fits that `cold` took to its two marks."""
    meter, marks = Meter(table), None
    n_fits = SHARES[-1] * cold["marks"][1] if cold else 0
    if method == PEER:
        optuna_enqueued(meter, seed, past, n_fits)
    else:
        history = past and shutil.copy(past, past.with_name("copy.joblib"))
        marks = search(on_table(meter), seed, history, method, n_fits)
    regret = meter.run().regret
    ten, end = cold["marks"] if cold else marks

    def at(n_fits):
        return regret[np.clip(np.asarray(n_fits).astype(int), 1, len(regret)) - 1]

    def winner_after(n_fits):
        counts = Counter(fit[:-1] for fit in meter.fits[: int(n_fits)])
        complete = [place for place, count in counts.items() if count >= N_FOLDS]
        return max(complete, key=lambda place: table.scores[place].mean())

    return {
        "marks": marks,
        "to 10 trials": at(SHARES * ten),
        "to the end": at(SHARES * end),
        "regret at 1/2 of 10 trials": at(ten / 2),
        "at 10 trials": at(ten),
        "at 1/4 of the end": at(end / 4),
        "at the end": at(end),
        "own fits": marks[1] if marks else np.nan,
        "regret at own end": at(marks[1]) if marks else np.nan,
        "held out at 1/4": held_out(table.family, table.data_set, winner_after(end / 4)),
        "held out at the end": held_out(table.family, table.data_set, winner_after(end)),
    }


def measure(half, n_seeds, folder):
    for seed in range(n_seeds):
        for family in FAMILIES:
            for name in data_sets(family, half):
                table, facts = load_table(family, name), {"family": family, "data set": name}
                cold = run(table, seed, False)
                yield facts | {"scenario": "cold", "method": "cold"} | cold
                for scenario, methods in SCENARIOS.items():
                    (past := folder / "past.joblib").unlink(missing_ok=True)
                    record_past(table, scenario, seed, past)
                    for method in methods:
                        labels = {"scenario": scenario, "method": str(method)}
                        yield facts | labels | run(table, seed, method, past, cold)
                print(f"seed {seed}: {family} on {name}", file=sys.stderr)


def first_trials(family, seed, name, past):
    """Yield the regret of each method at shares of the fits of a cold search's first 10 trials."""
    table, ten = load_table(family, name), None
    record_past(table, "other data sets", seed, past)
    for method in (False, "learned", "nearest", PEER):
        meter = Meter(table)
        if method == PEER:
            optuna_enqueued(meter, seed, past, SHARES[-1] * ten)
        else:
            budget = Budget(10) if ten is None else until(meter, SHARES[-1] * ten)
            history = shutil.copy(past, past.with_name("copy.joblib")) if method else None
            options = SearchOptions(budget, seed, history=history, warm_start=method)
            run_search(on_table(meter), Lattice(table.grid), options)
        ten, regret = ten or len(meter.fits), meter.run().regret
        fits = np.clip((SHARES * ten).astype(int), N_FOLDS, len(regret))
        yield {"method": method or "cold", "fits": ten, "curve": regret[fits - 1]}


def until(meter, n_fits):
    return Budget(stop=lambda _: len(meter.fits) >= n_fits)


def report_first_trials(*families):
    for family in families or (*FAMILIES, "mlp"):
        with tempfile.TemporaryDirectory() as folder:
            runs = pd.DataFrame(
                row
                for name in (KERAS_DATA_SETS if family == "mlp" else data_sets(family, "reported"))
                for seed in range(5)
                for row in first_trials(family, seed, name, Path(folder) / "past.joblib")
            )
        curves = {m: np.mean(g.curve.tolist(), axis=0) for m, g in runs.groupby("method")}
        cold = curves["cold"][SHARES == 1][0]
        print(f"{family}: 10 cold trials take {runs.fits.mean():.0f} fits")
        for method, curve in curves.items():
            share = next(iter(SHARES[curve <= cold]), np.nan)
            half, whole = curve[np.isin(SHARES, [0.5, 1])]
            regrets = f"regret {half:.2f} at half of them and {whole:.2f} at all"
            print(f"  {method}: share {share:.2f}, {regrets}", flush=True)


def summarise(runs):
    """Add the share of the cold search's fits after which the mean regret is down to its own."""
    rows = {}
    for family, own in [*runs.groupby("family", sort=False), ("all", runs)]:
        cold = own[own.method == "cold"]
        for labels, group in own.groupby(["scenario", "method"], sort=False):
            row = {}
            for curve, mark in [("to 10 trials", "at 10 trials"), ("to the end", "at the end")]:
                is_reached = np.mean(group[curve].tolist(), axis=0) <= cold[mark].mean() + 1e-9
                row[f"share {curve}"] = SHARES[is_reached.argmax()] if is_reached.any() else np.nan
            row |= group.mean(numeric_only=True).to_dict()
            # Errors are between tables, of the difference from the cold search at its end.
            for column, mark in [("held out at 1/4", "held out at the end"), ("at the end",) * 2]:
                gaps = pd.Series(group[column].to_numpy() - cold[mark].to_numpy(), group.index)
                row[f"error {column}"] = (
                    gaps.groupby([group.family, group["data set"]]).mean().sem()
                )
            rows[family, *labels] = row
    return pd.DataFrame(rows).T


def plot(runs):
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    panels = figure.subplots(1, len(SCENARIOS), sharey=True)
    colours = {"cold": "grey", "True": "C0", "learned": "C2", PEER: "C1"}
    for scenario, panel in zip(SCENARIOS, panels, strict=True):
        for method, group in runs[runs.scenario.isin(["cold", scenario])].groupby("method"):
            label = method if method in ("cold", PEER) else f"warm_start={method}"
            curve = np.mean(group["to the end"].tolist(), axis=0)
            panel.plot(SHARES, curve, colours[method], label=label)
        panel.set(title=scenario, xlim=(0, 1), yscale="log", ylim=(0.03, 10))
        panel.grid(alpha=0.3)
    figure.supxlabel("fits, as a share of the cold search's", fontsize="medium")
    panels[0].set_ylabel("mean regret, in points")
    handles = panels[2].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=len(colours), frameon=False)
    figure.savefig(PLOT, dpi=90)


def main(half="reported", n_seeds=3):
    with tempfile.TemporaryDirectory() as folder:
        runs = pd.DataFrame(measure(half, int(n_seeds), Path(folder)))
    runs.to_pickle(CACHE / f"warm-start-{half}.pkl")
    if half == "reported":
        plot(runs)
    print(summarise(runs).round(3).to_string())


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if sys.argv[1:2] == ["first"]:
            report_first_trials(*sys.argv[2:])
        else:
            main(*sys.argv[1:])
