import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris

from skhpo import keras, space


@pytest.fixture
def iris():
    """Sorted by label, as real tables often are."""
    x, y = load_iris(return_X_y=True)
    return ((x - x.mean(axis=0)) / x.std(axis=0)).astype("float32"), y


@pytest.fixture
def images():
    digits = load_digits()
    return (digits.images[:200, ..., np.newaxis] / 16).astype("float32"), digits.target[:200]


@pytest.fixture
def classifier():
    """Compile a model for integer labels."""

    def compiled(model, **arguments):
        usual = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}
        model.compile(**{"optimizer": keras.optimizers.Adam(0.03), **usual, **arguments})
        return model

    return compiled


@pytest.fixture
def mlp(classifier):
    """Make a model for iris with two widths to choose from, so that few graphs are traced."""

    def make(units=None, **arguments):
        units = units or space.Categorical([4, 8])
        layers = [keras.layers.Dense(units, "relu"), keras.layers.Dense(3, "softmax")]
        return classifier(keras.Sequential(layers), **arguments)

    return make


@pytest.fixture
def quick():
    return {"n_trials": 2, "epochs": 2, "verbose": 0}
