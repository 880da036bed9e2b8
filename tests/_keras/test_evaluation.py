"""What each fit of a search trains on, watches and is scored by, and on which thread."""

import random
import threading

import joblib
import keras
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline
from keras import layers
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, cross_val_score

from skhpo import AutoKerasSearchCV, KerasClassifier, KerasRegressor, ProgressiveGridSearchCV
from skhpo._keras import training
from skhpo._keras.callbacks import PATIENCE

rng = np.random.default_rng(0)
X = np.c_[np.arange(60), rng.normal(size=(60, 2))].astype("float32") / 60  # column 0 names the row
VALUES, LABELS = X[:, 1], (np.arange(60) % 4 == 0).astype(int)


def regressor():
    model = keras.Sequential([layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def classifier():
    model = keras.Sequential([layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy")
    return model


@pytest.fixture
def fits(monkeypatch):
    """For each fit, the rows that it trained on and those that it watched."""
    found, train = [], training.train

    def rows(data):
        return None if data is None else data.take(np.arange(len(data)))[0][:, 0] * 60

    def spy(model, data, arguments, context):
        found.append((rows(data), rows(arguments.get("validation_data"))))
        return train(model, data, arguments, context)

    monkeypatch.setattr(training, "train", spy)
    return found


def test_splits_in_time_order_watch_their_latest_rows_and_the_refit_takes_all(small_search, fits):
    splits = list(TimeSeriesSplit(2).split(X))
    stopping = keras.callbacks.EarlyStopping()
    small_search(regressor, cv=splits).fit(X, VALUES, callbacks=[stopping])
    *folds, (refitted, watched) = fits
    assert len(folds) == 2 and all(kept.max() < held.min() for kept, held in folds)
    assert (len(refitted), watched) == (60, None)


def test_a_sampler_makes_no_watched_row_and_groups_stay_apart(small_search, fits):
    steps = [("smote", SMOTE(k_neighbors=2, random_state=0)), ("net", KerasClassifier(classifier))]
    search = small_search(Pipeline(steps), cv=GroupKFold(2), refit=False)
    search.fit(X, LABELS, groups=np.arange(60) // 4, callbacks=[keras.callbacks.EarlyStopping()])
    assert len(fits) == 2
    for kept, held in fits:
        real = kept[np.isclose(kept, kept.round(), atol=1e-4)]
        np.testing.assert_allclose(held, held.round(), atol=1e-4)
        assert len(real) < len(kept) and not set(real.round() // 4) & set(held.round() // 4)


def test_callbacks_run_once_and_the_refit_lends_them_validation_names(small_search):
    seen = []
    watcher = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: seen.append(logs["val_loss"] == logs["loss"])
    )
    small_search(regressor).fit(X, VALUES, callbacks=[watcher], validation_split=0.2)
    assert seen == [False] * 4 + [True] * 2


def test_the_users_code_runs_on_the_callers_thread_and_other_threads_keep_their_draws():
    threads, draws = set(), []

    def build(units=1):
        threads.add(threading.current_thread())
        return regressor() if units == 1 else classifier()

    def scorer(estimator, X, y):
        threads.add(threading.current_thread())
        asked.set(), answered.wait(), answered.clear()
        return 0.0

    def draw():
        while asked.wait() and len(draws) < 4:
            draws.append(random.random())
            asked.clear() if len(draws) < 4 else None
            answered.set()

    asked, answered = threading.Event(), threading.Event()
    random.seed(5)
    (other := threading.Thread(target=draw, daemon=True)).start()
    search = ProgressiveGridSearchCV(KerasRegressor(build), {"units": [1, 2]}, scoring=scorer, cv=2)
    search.set_params(refit=False).fit(X, VALUES)
    other.join()
    assert threads == {threading.current_thread()} and len(set(draws)) == 4


def test_keras_work_within_a_builder_and_searches_in_threads_finish_alike(small_search):
    def build():
        KerasRegressor(regressor, verbose=0).fit(X, VALUES)
        return regressor()

    search = small_search(build, task="regression")
    alone = cross_val_score(search, X, VALUES, cv=2)
    with joblib.parallel_config(backend="threading"):
        np.testing.assert_allclose(cross_val_score(search, X, VALUES, cv=2, n_jobs=2), alone, 1e-5)


def test_a_hopeless_fit_is_given_up_between_epochs_on_its_first_fold_only(mlp, iris):
    good = [{"learning_rate": rate} for rate in (0.03, 0.04)]
    grid = {"learning_rate": [1e-7, 1e-6, 0.03, 0.04]}
    options = {"cv": 3, "infer_space": False, "initial": good, "refit": False, "n_jobs": 1}
    search = AutoKerasSearchCV(mlp(), grid, **options).fit(*iris)
    n_run = search.cv_results_["n_splits_run"].tolist()
    assert n_run[:2] == [3, 3] and 0 in n_run
    given_up = search.curves_[search.curves_["trial"] == n_run.index(0)]
    assert given_up["fold"].nunique() == 1 and len(given_up) < PATIENCE
    plain = AutoKerasSearchCV(mlp(), grid, racing=False, **options).fit(*iris)
    assert plain.cv_results_["n_splits_run"].tolist() == [3] * 4
    assert plain.best_score_ == search.best_score_
