"""Resume a search from its history, then warm-start another when more rows have come in."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.svm import SVC

from skhpo import History, ProgressiveGridSearchCV, space

X, y = load_digits(return_X_y=True)
grid = {"C": space.Real(1e-3, 1e3, log=True), "gamma": space.Real(1e-6, 10, log=True)}


def tune(title, n_rows, n_trials, **options):
    search = ProgressiveGridSearchCV(SVC(), grid, n_trials=n_trials, **options)
    search.fit(X[:n_rows], y[:n_rows])
    effort = f"{search.n_fits_} fits run, {search.n_reused_} reused"
    print(f"{title}: accuracy {search.best_score_:.3f}; {effort}")
    return search


with tempfile.TemporaryDirectory() as folder:
    history = History(Path(folder) / "runs.joblib", tags={"project": "digits"})
    first = tune("First run", 600, 10, history=history)
    longer = tune("With a larger budget", 600, 20, history=history)

    cold = tune("More rows, cold", 800, 3)
    warm = tune("More rows, warm", 800, 3, history=history, warm_start=True)
    print(warm.warm_start_report_)
    print(history.experiments()[["id", "family", "n_rows", "n_trials", "best"]])

assert longer.n_reused_ >= first.n_fits_ and longer.best_score_ >= first.best_score_
assert warm.best_score_ >= cold.best_score_
