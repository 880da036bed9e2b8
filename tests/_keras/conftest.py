import keras
import numpy as np
import pytest
from sklearn.datasets import load_iris, make_regression
from sklearn.model_selection import KFold

from skhpo import AutoKerasSearchCV
from skhpo._keras.backends import graphs, plain


@pytest.fixture
def iris():
    """Sorted by label, as real tables often are."""
    X, y = load_iris(return_X_y=True)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


@pytest.fixture
def linear():
    X, y = make_regression(120, 4, n_informative=4, noise=1, random_state=0)
    return X, y / np.std(y)


@pytest.fixture
def mlp():
    """Make a builder of small compiled models."""

    def make(outputs=3, activation="softmax", loss="sparse_categorical_crossentropy", **compiled):
        def build(units=8):
            layers = [keras.layers.Dense(units, "relu"), keras.layers.Dense(outputs, activation)]
            model = keras.Sequential(layers)
            model.compile(keras.optimizers.Adam(0.03), loss, **{"metrics": ["accuracy"]} | compiled)
            return model

        return build

    return make


@pytest.fixture
def dense():
    """Make a layer that starts from the same weights whoever builds it."""

    def make(units, activation=None, **options):
        start = keras.initializers.GlorotUniform(seed=0)
        return keras.layers.Dense(units, activation, kernel_initializer=start, **options)

    return make


@pytest.fixture
def small_search():
    """Make a search of only what it is given: two folds, two epochs, one batch to an epoch."""

    def make(estimator, grid=None, **options):
        usual = {"cv": KFold(2), "epochs": 2, "infer_space": False, "error_score": "raise"}
        return AutoKerasSearchCV(estimator, grid, **usual | {"random_state": 0} | options)

    return make


@pytest.fixture
def by_hand():
    """Give Keras's `evaluate` on the first fold of a `small_search` of at most 32 rows."""

    def score(model, x, y, log="loss", **arguments):
        def part(data, rows):
            def take(array):
                array = array[rows]
                return keras.ops.convert_to_tensor(array) if array.dtype.kind in "OU" else array

            return None if data is None else keras.tree.map_structure(take, data)

        train, test = next(KFold(2).split(keras.tree.flatten(x)[0]))
        model.run_eagerly = True  # quicker than tracing, for two steps
        model.fit(part(x, train), part(y, train), **{"epochs": 2, "verbose": 0} | arguments)
        logs = model.evaluate(part(x, test), part(y, test), verbose=0, return_dict=True)
        return pytest.approx(logs[log], rel=1e-4)

    return score


@pytest.fixture
def traces(monkeypatch):
    """The kinds of graph that are traced during a test, starting from an empty cache."""
    kinds, trace = [], graphs._trace
    graphs.release()
    monkeypatch.setattr(graphs, "_trace", lambda m, k, *a: kinds.append(k) or trace(m, k, *a))
    return kinds


@pytest.fixture
def plain_calls(monkeypatch):
    """The fits and predictions that are left to Keras during a test."""
    calls = []

    def spy(name, kind):
        original = getattr(plain, name)
        monkeypatch.setattr(plain, name, lambda *args: calls.append(kind) or original(*args))

    spy("fit", "fit")
    spy("predict", "predict")
    return calls
