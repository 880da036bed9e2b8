"""Every Keras front end on a back end other than TensorFlow.

Keras fixes its back end as it is imported, so one test starts pytest anew on the cases below.
`SKHPO_TEST_BACKEND=torch` runs them on PyTorch in place of JAX.
"""

import os
import pickle
import subprocess
import sys
import threading

import keras
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import skhpo
from skhpo import AutoKerasSearchCV, KerasClassifier, KerasRegressor, ProgressiveGridSearchCV, space

BACKEND = os.environ.get("SKHPO_TEST_BACKEND", "jax")
# Sizes are chosen so that few shapes of batch come up, as JAX compiles for each.
FOLDS = KFold(2, shuffle=True, random_state=0)
SPECIES = np.array(["setosa", "versicolor", "virginica"])


def on_backend(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"KERAS_BACKEND": BACKEND},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_cases_pass_on_another_backend():
    on_backend("-m", "pytest", "-q", __file__, "-o", "python_functions=case_*")


def test_a_search_without_a_keras_model_loads_no_backend():
    source = """if True:
        import sys, skhpo
        from sklearn import datasets, tree
        search = skhpo.ProgressiveGridSearchCV(tree.DecisionTreeClassifier(), {"max_depth": [1, 3]})
        assert search.fit(*datasets.load_iris(return_X_y=True)).best_params_ == {"max_depth": 3}
        assert not {"keras", "scikeras", "tensorflow", "jax", "torch"} & sys.modules.keys()
    """
    on_backend("-c", source)


def classifier():
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dropout(0.2)]
    model = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(3, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


def regressor(rate=0.1):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    return model


def case_the_backend_is_the_one_asked_for():
    assert keras.backend.backend() == BACKEND


def case_a_score_equals_that_of_keras_by_hand(linear):
    X, y = linear
    rates, fit = [0.02, 0.1], {"epochs": 2, "batch_size": 20}
    wrapper = KerasRegressor(regressor, random_state=3, verbose=0, **fit)
    search = ProgressiveGridSearchCV(
        wrapper, {"model__rate": rates}, cv=FOLDS, scoring="neg_mean_squared_error", refit=False
    ).fit(X, y)
    train, test = list(FOLDS.split(X))[1]
    for rate, score in zip(rates, search.cv_results_["split1_test_score"], strict=True):
        keras.utils.set_random_seed(3)
        model = regressor(rate)
        model.fit(X[train], y[train], verbose=0, **fit)
        assert -score == pytest.approx(model.evaluate(X[test], y[test], 60, verbose=0), rel=1e-4)


def case_a_seed_decides_the_scores_even_beside_another_thread(iris):
    wrapper = KerasClassifier(classifier, epochs=2, batch_size=25, verbose=0)
    search = ProgressiveGridSearchCV(
        wrapper, {"random_state": [0, 1]}, cv=FOLDS, scoring="neg_log_loss", refit=False
    )
    is_over = threading.Event()
    threading.Thread(target=lambda: is_over.wait(), daemon=True).start()
    first, second = (clone(search).fit(*iris).cv_results_["mean_test_score"] for _ in range(2))
    is_over.set()
    assert first[0] != first[1]
    np.testing.assert_array_equal(first, second)


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX compiles")
def case_later_fits_reuse_compiled_code_and_the_settings_are_put_back(linear):
    import jax

    events, settings = [], dict(jax.config.values)
    wrapper = KerasRegressor(regressor, batch_size=20, verbose=0).fit(*linear)
    jax.monitoring.register_event_listener(lambda name, **details: events.append(name))
    clone(wrapper).set_params(model__rate=0.01).fit(*linear)
    assert "/jax/compilation_cache/cache_hits" in events
    assert "/jax/compilation_cache/cache_misses" not in events
    assert jax.config.values == settings


def case_a_search_on_string_labels_stops_early_and_pickles(iris):
    X, y = iris[0], SPECIES[iris[1]]
    search = AutoKerasSearchCV(classifier, {"batch_size": [75]}, n_trials=1, cv=FOLDS)
    search.fit(X, y, callbacks=[keras.callbacks.EarlyStopping(patience=2, min_delta=0.02)])
    assert 2 < search.curves_["epoch"].max() < 90
    assert np.mean(search.predict(X) == y) > 0.8
    copy = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(copy.predict_proba(X), search.predict_proba(X))


def case_model_search_ends_in_a_model_that_trains_and_saves(iris, tmp_path):
    X, y = iris
    layers = skhpo.keras.layers
    model = skhpo.keras.Sequential(
        [layers.Dense(8, space.Categorical(["relu", "tanh"])), layers.Dense(3, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    options = {"epochs": 5, "batch_size": 30, "learning_rate": 0.05, "verbose": 0}
    model.search(X, y, validation_data=(X, y), n_trials=2, keep_checkpoints=True, **options)
    best = model.best_value_
    model.end_search()
    assert best > 0.8
    assert model.evaluate(X, y, 30, verbose=0)[1] == pytest.approx(best)
    model.fit(X, y, epochs=1, verbose=0)
    model.save(tmp_path / "model.keras")
    saved = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(saved.get_weights()[0], model.get_weights()[0])
