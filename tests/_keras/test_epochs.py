import keras
import numpy as np
import pytest
from keras import layers
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import KerasRegressor, ProgressiveGridSearchCV
from skhpo._keras import epochs

COUNTS = [1, 2, 4]


def builder(*middle, optimizer="adam"):
    def build():
        model = keras.Sequential([layers.Dense(4), *(make() for make in middle), layers.Dense(1)])
        model.compile(optimizer, "mse")
        return model

    return build


def decaying(epochs):
    rate = keras.optimizers.schedules.CosineDecay(0.05, 2 * epochs)
    return builder(optimizer=keras.optimizers.Adam(rate))()


def averaged():
    return builder(optimizer=keras.optimizers.Adam(0.05, use_ema=True))()


class Annealing(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.model.optimizer.learning_rate = 0.05 * (1 - epoch / self.params["epochs"])


def noisy():
    return KerasRegressor(builder(layers.BatchNormalization, lambda: layers.Dropout(0.3)))


CASES = {
    "batch norm and dropout": (noisy, "epochs", 2),
    "pipeline": (lambda: make_pipeline(StandardScaler(), noisy()), "kerasregressor__epochs", 2),
    "held-out rows": (lambda: noisy().set_params(validation_split=0.2), "fit__epochs", 2),
    "a builder that reads the epochs": (lambda: KerasRegressor(decaying), "epochs", 6),
    "averaged weights": (lambda: KerasRegressor(averaged), "epochs", 6),
    "a callback": (lambda: noisy().set_params(callbacks=[Annealing()]), "epochs", 6),
}


@pytest.mark.parametrize("case", CASES)
def test_shared_fits_give_the_scores_and_curves_of_separate_ones(case, linear, monkeypatch):
    make, key, n_fits = CASES[case]

    def run():
        options = {"cv": KFold(2), "refit": False, "return_train_score": True, "racing": False}
        return ProgressiveGridSearchCV(make(), {key: COUNTS}, **options).fit(*linear)

    shared = run()
    monkeypatch.setattr(epochs, "shared_key", lambda *args: None)
    separate = run()
    assert (shared.n_fits_, separate.n_fits_) == (n_fits, 6)
    for column in ("split0_test_score", "split1_test_score", "mean_train_score"):
        np.testing.assert_allclose(shared.cv_results_[column], separate.cv_results_[column], 1e-5)
    assert len(set(shared.cv_results_["mean_test_score"])) == len(COUNTS)
    np.testing.assert_allclose(shared.curves_["loss"], separate.curves_["loss"], 1e-5)
