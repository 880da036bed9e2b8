import keras
import numpy as np
import pytest
from sklearn.datasets import load_iris, make_regression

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
