"""What a history of 1,000 experiments and 100,000 trials costs a search.

    python -m benchmarks.history_scale

The experiments have real profiles of generated data and made-up scores, with all five folds of
every trial. All are of the searched family, so that none is ruled out.
"""

import shutil
import statistics
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from skhpo import History, ProgressiveGridSearchCV, space
from skhpo.history import store
from skhpo.history.experiment import Record
from skhpo.trial import FoldResult
from skhpo.warm_start.profile import profile

N_EXPERIMENTS, N_TRIALS, N_FOLDS = 1000, 100, 5
REPEATS = 3
SPACE = {
    "max_depth": space.Int(1, 30),
    "min_samples_leaf": space.Int(1, 100, log=True),
    "max_features": space.Real(0.1, 1),
    "criterion": ["gini", "entropy"],
}


class SlowTree(DecisionTreeClassifier):
    """Takes 0.1 s to fit."""

    def fit(self, X, y):
        end = time.perf_counter() + 0.1
        super().fit(X, y)
        time.sleep(max(0, end - time.perf_counter()))
        return self


def fill(path):
    rng = np.random.default_rng(0)
    search(path, n_trials=1)
    with store.editing(path) as experiments:
        _, template = experiments.popitem()
        for number in range(N_EXPERIMENTS):
            shape = rng.integers([50, 5], [200, 40]).tolist()
            data = profile(*make_classification(*shape, random_state=number + 1), template.task)
            records = [made_up_trial(trial, rng) for trial in range(N_TRIALS)]
            identity = template.identity | {"data": str(number)}
            past = replace(template, id=f"{number:012x}", data=data.stored, identity=identity)
            past = replace(
                past, trials={c: [] for c in past.trials}, fits={c: [] for c in past.fits}
            )
            experiments[past.id] = past.extended(records)


def made_up_trial(number, rng):
    params = {
        "criterion": str(rng.choice(SPACE["criterion"])),
        "max_depth": int(rng.integers(1, 31)),
        "max_features": rng.uniform(0.1, 1),
        "min_samples_leaf": int(rng.integers(1, 101)),
    }
    folds = {fold: FoldResult(*rng.random(3).tolist()) for fold in range(N_FOLDS)}
    return Record(rng.bytes(16).hex(), number, params, False, folds)


def search(history, warm_start=False, n_trials=10):
    """Give the seconds before the first fit, from then to the last trial, and after that."""
    X, y = make_classification(500, 20, random_state=0)
    ticks = []

    def tick(trials):
        ticks.append((time.perf_counter(), trials[0].seconds))
        return False

    options = {"history": history, "warm_start": warm_start, "n_trials": n_trials, "stop": tick}
    tuner = ProgressiveGridSearchCV(SlowTree(random_state=0), SPACE, racing=False, refit=False)
    started = time.perf_counter()
    tuner.set_params(**options).fit(X, y)
    first_fit = ticks[0][0] - ticks[0][1]
    return first_fit - started, ticks[-1][0] - first_fit, time.perf_counter() - ticks[-1][0]


def main(folder):
    fill(full := folder / "full.joblib")
    print(f"The file takes {full.stat().st_size / 2**20:.0f} MiB. Medians of {REPEATS} runs:")

    def timings(has_history, warm_start=False, n_trials=10):
        runs = [
            search(has_history and shutil.copy(full, folder / "copy.joblib"), warm_start, n_trials)
            for _ in range(REPEATS)
        ]
        return list(map(statistics.median, zip(*runs, strict=True)))

    plain, (opening, running, saving) = timings(None), timings(True)
    print(f"open, with no warm start: {opening:.2f} s")
    for method in ("nearest", "learned"):
        print(f"open and pick priors, {method}: {timings(True, method, 1)[0]:.2f} s")
    print(f"50 fits of 0.1 s: {plain[1]:.3f} s, and {running:.3f} s with the journal", end=" ")
    print(f"({running / plain[1] - 1:+.1%})\nfinal save: {saving:.2f} s")
    for read in (History.experiments, History.trials):
        started = time.perf_counter()
        n_rows = len(read(History(full)))
        print(f"{read.__name__}(), {n_rows:,} rows, once: {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        main(Path(scratch))
