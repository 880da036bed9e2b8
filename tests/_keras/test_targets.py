import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import KerasRegressor, ProgressiveGridSearchCV, keras, space

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(32, 3))
PRICE, CODES = X @ [1, 2, 3], np.arange(32) % 3
KINDS = np.array(["ant", "bee", "cat"])[CODES]
HALVES = slice(16, None), slice(16)


@pytest.fixture
def two_heads(dense):
    def build(weight=0.5):
        inputs = keras.Input((3,))
        outputs = [dense(1, name="price")(inputs), dense(3, "softmax", name="kind")(inputs)]
        model = keras.Model(inputs, outputs)
        losses = {"price": "mse", "kind": "sparse_categorical_crossentropy"}
        model.compile(keras.optimizers.SGD(0.1), losses, {"price": weight, "kind": 1.0})
        return model

    return build


@pytest.fixture
def line(dense):
    def build(outputs=1, activation=None, loss="mse", **compiled):
        model = keras.Sequential(
            [keras.Input((3,)), dense(outputs), keras.layers.Activation(activation)]
        )
        model.compile(keras.optimizers.SGD(0.1), loss, **compiled)
        return model

    return build


def first_score(search):
    return search.cv_results_["split0_test_score"][0]


def test_each_output_has_its_own_loss_and_labels(two_heads, small_search, by_hand):
    expected, named = by_hand(two_heads(), X, [PRICE, CODES]), {"kind": KINDS, "price": PRICE}
    for y, (price, kind) in [
        (named, ("price", "kind")),
        (pd.DataFrame(named), ("price", "kind")),
        ([PRICE, KINDS], (0, 1)),
    ]:
        search = small_search(two_heads).fit(X, y)
        assert -first_score(search) == expected
        assert type(predicted := search.predict(X)) is type(y)
        assert set(predicted[kind]) <= set(KINDS)
        assert predicted[price].shape == PRICE.shape
        assert search.score(X, y) < 0


def test_named_outputs_take_one_weight_for_a_row_or_one_each(two_heads, small_search):
    y, weights = {"kind": KINDS, "price": PRICE}, {"kind": np.ones(32), "price": np.arange(32) / 9}
    search = small_search(make_pipeline(StandardScaler(), two_heads), cv=2)
    search.fit(X, y, sample_weight=weights["price"])
    assert search.predict(X).keys() == y.keys()

    model, listed = two_heads(), [weights["price"], weights["kind"]]
    train, test = (
        [[a[rows] for a in part] for part in ([PRICE, CODES], listed)] for rows in HALVES
    )
    model.fit(X[16:], train[0], sample_weight=train[1], epochs=2, verbose=0)
    expected = model.evaluate(X[:16], test[0], sample_weight=test[1], verbose=0)[0]
    search = small_search(two_heads, refit=False).fit(X, y, sample_weight=weights)
    assert -first_score(search) == pytest.approx(expected, rel=1e-4)


def test_searched_loss_weights_are_ranked_on_the_plain_sum(two_heads):
    model = two_heads(space.Categorical([1e-6, 0.5]))
    y = pd.DataFrame({"kind": KINDS, "price": PRICE})
    model.search(X, y, cv=2, epochs=2, infer_space=False, verbose=0)
    assert list(model.best_params_.values()) == [0.5]  # the weighted sum would favour 1e-6
    weights = dict.fromkeys(y, np.ones(32))
    logs = model.fit(X, y, sample_weight=weights, verbose=0).history
    assert model.evaluate(X, y, sample_weight=weights, verbose=0) == model.evaluate(X, y, verbose=0)
    assert logs["loss"][0] == pytest.approx(logs["price_loss"][0] / 2 + logs["kind_loss"][0])


def test_without_y_an_autoencoder_learns_its_input(line, small_search, by_hand):
    search = small_search(lambda: line(3)).fit(X)
    assert -first_score(search) == by_hand(line(3), X, X)
    assert -search.score(X) == pytest.approx(np.mean((search.predict(X) - X) ** 2), rel=1e-4)

    scaled = StandardScaler().fit_transform(X)
    piped = small_search(make_pipeline(StandardScaler(), lambda: line(3))).fit(X)
    assert -piped.score(X) == pytest.approx(np.mean((piped.predict(X) - scaled) ** 2), rel=1e-4)


def test_the_fit_after_a_search_without_y_needs_none(line):
    model = line(3, space.Categorical(["linear", "tanh"]))
    model.search(X, n_trials=1, epochs=1, verbose=0)
    model.fit(X, verbose=0)
    error = np.mean((model.predict(X, verbose=0) - X) ** 2)
    assert model.evaluate(X, verbose=0) == pytest.approx(error, rel=1e-4)


def test_a_variational_autoencoder_is_scored_by_the_loss_that_it_adds(dense, small_search, by_hand):
    class VAE(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = dense(2), dense(3)

        def call(self, x):
            mean, log_variance = keras.ops.split(self.encoder(x), 2, axis=1)
            noise = keras.ops.sin(100 * x[:, :1])  # the same in Keras's fit and in ours
            made = self.decoder(mean + keras.ops.exp(log_variance / 2) * noise)
            divergence = mean**2 + keras.ops.exp(log_variance) - log_variance - 1
            self.add_loss(keras.ops.mean((made - x) ** 2) + keras.ops.mean(divergence) / 2)
            return made

    def build():
        model = VAE()
        model.compile(keras.optimizers.SGD(0.05))
        return model

    search = small_search(build).fit(X)
    assert -first_score(search) == by_hand(build(), X, None)
    assert search.predict(X).shape == X.shape


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_transformed_target_is_scored_in_its_own_units(is_wrapped, line, small_search):
    y = 1000 * PRICE + 5000

    def build():
        return line(metrics=["mae"])

    inner = KerasRegressor(build) if is_wrapped else build
    estimator = TransformedTargetRegressor(inner, transformer=StandardScaler())
    search = small_search(make_pipeline(estimator) if is_wrapped else estimator).fit(X, y)

    model, mean, scale = build(), y[16:].mean(), y[16:].std()
    model.fit(X[16:], (y[16:] - mean) / scale, epochs=2, verbose=0)
    error = np.abs(np.ravel(model(X[:16])) * scale + mean - y[:16]).mean()
    assert -first_score(search) == pytest.approx(error, rel=1e-4)
    assert -search.score(X, y) == pytest.approx(np.abs(search.predict(X) - y).mean(), rel=1e-4)


def test_a_transformed_target_may_be_scored_by_its_loss(line, small_search):
    estimator = TransformedTargetRegressor(lambda: line(), func=np.log, inverse_func=np.exp)
    search = small_search(estimator).fit(X, y := np.exp(PRICE / 3))
    assert -search.score(X, y) == pytest.approx(np.mean((search.predict(X) - y) ** 2), rel=1e-4)


def test_a_model_with_its_own_steps_needs_no_y(dense, small_search, by_hand):
    class Reconstructor(keras.Model):
        """Written as the VAE in Keras's guide is: no `call`, no compiled loss."""

        def __init__(self):
            super().__init__()
            self.net = keras.Sequential([keras.Input((3,)), dense(2), dense(3)])
            self.tracker = keras.metrics.Mean(name="loss")

        def test_step(self, x):
            self.tracker.update_state(keras.ops.mean((self.net(x) - x) ** 2))
            return {"loss": self.tracker.result()}

        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = keras.ops.mean((self.net(x) - x) ** 2)
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            self.tracker.update_state(loss)
            return {"loss": self.tracker.result()}

    def build():
        model = Reconstructor()
        model.compile(keras.optimizers.SGD(0.1))
        return model

    assert -first_score(small_search(build).fit(X)) == by_hand(build(), X, None)


def test_a_grid_search_takes_several_outputs_no_y_and_a_transformed_target(two_heads, line):
    def search(estimator, y, prefix=""):
        grid = {f"{prefix}learning_rate": [1e-6, 0.2]}
        fitted = ProgressiveGridSearchCV(estimator, grid, cv=2, error_score="raise").fit(X, y)
        assert fitted.best_index_ == 1
        return fitted

    y = {"kind": KINDS, "price": PRICE}
    assert search(KerasRegressor(two_heads, epochs=5), y).predict(X).keys() == y.keys()
    assert search(KerasRegressor(lambda: line(3), epochs=5), None).predict(X).shape == X.shape
    inner = KerasRegressor(lambda: line(), epochs=20)
    scaled = TransformedTargetRegressor(inner, transformer=StandardScaler())
    assert search(scaled, 1000 * PRICE, "regressor__").score(X, 1000 * PRICE) > 0.99
