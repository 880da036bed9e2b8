"""Run a search on Dask. For a real cluster, connect with Client("scheduler-address:8786")."""

import joblib
from distributed import Client
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from skhpo import ProgressiveGridSearchCV, space

if __name__ == "__main__":
    grid = {"C": space.Real(0.01, 1e3, log=True), "gamma": space.Real(1e-6, 0.1, log=True)}
    search = ProgressiveGridSearchCV(SVC(), grid, n_trials=10, n_jobs=-1)
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"):  # noqa: SIM117
        with joblib.parallel_config(backend="dask"):
            search.fit(*load_digits(return_X_y=True))
    print(search.search_summary().head(3).round(4).to_string())
    assert search.best_score_ > 0.96
