"""Regret against fits and time for the default search and its peers, replayed on the tables.

    python -m benchmarks.replay [HALF [SEEDS [FAMILY ...]]]

The peers' runs are kept in benchmarks/.cache/; skhpo's are kept until its strategies change.
"""

import sys
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import skhpo
from benchmarks import lookup
from benchmarks.tables import CACHE, GRIDS, N_FOLDS, data_sets, load_table

PLOT = Path("regret.png")
N_FITS = 250
CHECKPOINTS = (75, 150, 250)
SEARCHES = {
    "skhpo": partial(lookup.progressive, n_fits=N_FITS),
    "TPE": partial(lookup.tpe, n_fits=N_FITS),
    "pruned TPE": partial(lookup.pruned_tpe, n_fits=N_FITS),
    "pruned TPE, repeats free": partial(lookup.pruned_tpe, n_fits=N_FITS, remember=True),
    "random": partial(lookup.random, n_fits=10 * N_FITS),
}
# Every n-th value of each variable, for grids of 33 to 249 nodes.
THINNINGS = {
    "svm": [(2, 2), (3, 3)],
    "tree": [(2, 2, 2, 1), (3, 2, 3, 1)],
    "boosting": [(1, 1, 2, 2, 1, 2), (2, 2, 1, 1, 2, 3)],
    "mlp": [(2, 1, 1, 2, 1), (1, 2, 1, 1, 2)],
}
_OWN_CODE = joblib.hash(
    [file.read_text() for file in sorted(Path(skhpo.__file__).parent.glob("strategies/*.py"))]
)


def kept(name, compute):
    file = CACHE / f"{name}.joblib"
    if not file.exists():
        joblib.dump(compute(), file)
    return joblib.load(file)


def curves(label, table, n_seeds):
    """Give regret and seconds by seed and fit. A search that has ended keeps its last values."""
    search = SEARCHES[label]
    n_fits = search.keywords["n_fits"]

    def one(seed):
        search(meter := lookup.Meter(table), seed)
        return np.pad(meter.run(), [(0, 0), (0, n_fits)], mode="edge")[:, :n_fits]

    name = f"{_OWN_CODE if label == 'skhpo' else label}-{table.family}-{table.data_set}-{n_seeds}"
    return kept(name, lambda: np.stack([one(seed) for seed in range(n_seeds)], axis=1))


def reach(runs):
    """Tabulate what each search needs to reach the mean regret of TPE after 50 trials."""
    rows = {}
    for label, by_family in runs.items():
        rows[label] = {}
        for family in [*by_family, "all"]:
            (regret, seconds), (tpe, _) = (_pool(runs[k], family) for k in (label, "TPE"))
            fits = np.flatnonzero(regret.mean(axis=(0, 1)) <= tpe[..., -1].mean() + 1e-9)
            rows[label][family] = fits[0] + 1 if len(fits) else np.nan
        rows[label]["all, seconds"] = seconds[..., fits[0]].mean() if len(fits) else np.nan
    return pd.DataFrame(rows).T


def checkpoints(runs):
    """Tabulate mean regret, and the standard error over seeds of skhpo's lead on TPE."""
    rows = {}
    for family in [*runs["TPE"], "all"]:
        for n in CHECKPOINTS:
            by_seed = {k: _pool(runs[k], family)[0, ..., n - 1].mean(axis=0) for k in runs}
            error = pd.Series(by_seed["TPE"] - by_seed["skhpo"]).sem()
            rows[family, n] = {k: v.mean() for k, v in by_seed.items()} | {"error": error}
    return pd.DataFrame(rows).T


def until_converged(table, n_seeds):
    for seed in range(n_seeds):
        search = lookup.progressive(lookup.Meter(table), seed)
        yield {
            "grid": "250 or more" if table.scores.size >= 250 * N_FOLDS else "33 to 249",
            "family": table.family,
            "fits": search.n_fits_,
            "share of grid": search.n_fits_ / table.scores.size,
            "regret": table.regret(search.best_params_),
        }


def auto_stop(tables, n_seeds):
    def rows(table):
        small = [until_converged(table.thinned(steps), 2) for steps in THINNINGS[table.family]]
        return [row for run in (until_converged(table, n_seeds), *small) for row in run]

    runs = pd.DataFrame(
        row
        for t in tables
        for row in kept(f"{_OWN_CODE}-auto-{t.family}-{t.data_set}-{n_seeds}", partial(rows, t))
    )
    groups = pd.concat([runs, runs.assign(family="all")]).groupby(["grid", "family"])
    return groups.mean().assign(**{"largest share": groups["share of grid"].max()})


def unequal_folds(half, n_seeds):
    """Tabulate the trees' regret with and without racing, where folds differ greatly."""
    rows = {}
    for folds in ("drifting", "grouped"):
        tables = [load_table("tree", name, folds) for name in data_sets("tree", half)[::2]]
        for racing in (True, False):
            regrets = []
            for table in tables:
                for seed in range(n_seeds):
                    lookup.progressive(meter := lookup.Meter(table), seed, N_FITS, racing=racing)
                    regrets.append(meter.run().regret[np.subtract(CHECKPOINTS, 1)])
            rows[folds, f"racing={racing}"] = np.mean(regrets, axis=0)
    return pd.DataFrame(rows, CHECKPOINTS).T


def plot(runs):
    families = list(runs["TPE"])
    figure = Figure(figsize=(3.1 * len(families), 5.6), layout="constrained")
    panels = figure.subplots(2, len(families), sharey=True, squeeze=False)
    for family, (by_fits, by_time) in zip(families, panels.T, strict=True):
        for label, by_family in runs.items():
            regret, seconds = by_family[family].mean(axis=(1, 2))
            style = {"label": label, "linewidth": 2.5 if label == "skhpo" else 1.2}
            by_fits.plot(np.arange(1, N_FITS + 1), regret[:N_FITS], **style)
            by_time.plot(seconds[:N_FITS], regret[:N_FITS], **style)
        by_fits.set(title=family, xlabel="fits", yscale="log", ylim=(0.02, 10))
        by_time.set(xlabel="seconds, own time included")
    for panel in panels.flat:
        panel.grid(alpha=0.3)
    figure.supylabel("mean regret, in points of accuracy or R²", fontsize="medium")
    handles = panels[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=len(runs), frameon=False)
    PLOT.parent.mkdir(exist_ok=True)
    figure.savefig(PLOT, dpi=90)


def _pool(by_family, family):
    """Give an array with axes for regret or seconds, tables, seeds and fits."""
    return np.concatenate([v for k, v in by_family.items() if family in (k, "all")], axis=1)


def main(half="reported", n_seeds=10, *families):
    n_seeds = int(n_seeds)
    tables = {f: [load_table(f, name) for name in data_sets(f, half)] for f in families or GRIDS}
    tables = {family: own for family, own in tables.items() if own}
    runs = {
        label: {
            family: np.stack([curves(label, table, n_seeds) for table in own], axis=1)
            for family, own in tables.items()
        }
        for label in SEARCHES
    }
    if half == "reported":
        plot(runs)
    every_table = [table for own in tables.values() for table in own]
    for title, result in {
        "To reach TPE's regret after 50 trials": partial(reach, runs),
        "Regret by fits": partial(checkpoints, runs),
        'stop="auto"': partial(auto_stop, every_table, n_seeds // 2),
        "Unequal folds": partial(unequal_folds, half, n_seeds // 2),
    }.items():
        print(f"\n{title}\n{result().round(3).to_string()}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
