"""A score comes from the model's real outputs, with their masks and all of the loss's arguments."""

import keras
import numpy as np
import pytest
from keras import layers, losses

from skhpo import KerasClassifier

rng = np.random.default_rng(0)
X = rng.normal(size=(32, 3)).astype("float32")
LABELS = np.arange(32) % 3


@pytest.mark.parametrize("log", ["loss", "accuracy"])
def test_padded_steps_are_not_scored(log, small_search, by_hand, dense):
    tokens = rng.integers(1, 5, (32, 6)) * (np.arange(6) < rng.integers(1, 6, (32, 1)))

    def build():
        start = keras.initializers.RandomNormal(seed=0)
        model = keras.Sequential(
            [layers.Embedding(5, 3, start, mask_zero=True), dense(3, "softmax")]
        )
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    search = small_search(build, metric=log, refit=False).fit(tokens, tokens % 3)
    assert abs(search.cv_results_["split0_test_score"][0]) == by_hand(
        build(), tokens, tokens % 3, log
    )


def test_a_loss_key_keeps_the_other_arguments_of_the_loss(small_search, by_hand, dense):
    def build(smoothing=0.0):
        model = keras.Sequential([dense(3)])
        loss = losses.CategoricalCrossentropy(from_logits=True, label_smoothing=smoothing)
        model.compile("adam", loss, metrics=["mse"])
        return model

    y = np.eye(3, dtype="float32")[LABELS]
    search = small_search(build, {"loss__label_smoothing": [0.3]}, refit=False).fit(X, y)
    assert -search.cv_results_["split0_test_score"][0] == by_hand(build(0.3), X, y, "mse")


def test_probabilities_are_told_from_logits_by_the_output_and_not_the_last_layer(dense):
    class Reordered(keras.Model):
        def __init__(self):
            super().__init__()
            self.head, self.body = dense(3, "softmax"), dense(4)

        def call(self, x):
            return self.head(self.body(x))

    def build():
        model = Reordered()
        model.compile("adam", lambda y, p: -keras.ops.log(p[:, 0]))
        return model

    fitted = KerasClassifier(build, verbose=0).fit(X, LABELS)
    np.testing.assert_allclose(fitted.predict_proba(X), fitted.model_(X), atol=1e-6)
