import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from keras import callbacks, layers

from skhpo import KerasRegressor
from skhpo._keras.backends import fast, steps
from skhpo._keras.rows import Rows
from skhpo._keras.training import FitContext, train

rng = np.random.default_rng(0)
X = rng.normal(size=(75, 6)).astype("float32")  # 75 rows leave a short last batch
Y = (X[:, :1] * X[:, 1:2] + 1).astype("float32")
WEIGHTS = rng.uniform(0.2, 3, 75).astype("float32")


class Residual(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner, self.out = layers.Dense(6, "tanh"), layers.Dense(1)

    def call(self, x):
        self.add_loss(0.01 * keras.ops.mean(self.inner(x) ** 2))
        return self.out(x + self.inner(x))


class OwnStep(keras.Sequential):
    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = keras.ops.mean(keras.ops.abs(self(x, training=True) - y) ** 1.5)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss, "mean_target": keras.ops.mean(y)}


class Largest(keras.metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.value = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.value.assign(keras.ops.maximum(self.value, keras.ops.max(y_true - y_pred)))

    def result(self):
        return keras.ops.copy(self.value)


class Noisy(layers.Layer):
    def call(self, x):
        return x + 0.1 * keras.random.normal(keras.ops.shape(x))


def net(*middle, optimizer="adam", loss="mse", kind=keras.Sequential, **compiled):
    model = kind([keras.Input((6,)), layers.Dense(8, "relu"), *middle, layers.Dense(1)])
    model.compile(optimizer, loss, **compiled)
    return model


def residual():
    model = Residual()
    model(X[:2])
    model.compile("adam", "mse")
    return model


def functional():
    inputs = keras.Input((6,))
    model = keras.Model(inputs, layers.Dense(1)(layers.Dense(8, "relu")(inputs)))
    model.compile("adam", "mse", metrics=["mae"])
    return model


def with_callbacks(*makers):
    return lambda: {"validation_split": 0.2, "epochs": 8, "callbacks": [m() for m in makers]}


schedules, optimizers = keras.optimizers.schedules, keras.optimizers
FEATURES = {
    "dropout": (lambda: net(layers.Dropout(0.4)), dict),
    "batch norm": (lambda: net(layers.BatchNormalization()), dict),
    "regularisers": (
        lambda: net(layers.Dense(4, kernel_regularizer="l2", activity_regularizer="l1")),
        dict,
    ),
    "constraint": (lambda: net(layers.Dense(4, kernel_constraint="unit_norm")), dict),
    "schedule": (lambda: net(optimizer=optimizers.SGD(schedules.CosineDecay(0.1, 12), 0.9)), dict),
    "averaged weights": (lambda: net(optimizer=optimizers.AdamW(0.01, use_ema=True)), dict),
    "accumulation": (lambda: net(optimizer=optimizers.SGD(gradient_accumulation_steps=2)), dict),
    "custom loss": (lambda: net(loss=lambda y, p: keras.ops.log1p((y - p) ** 2)), dict),
    "metrics": (lambda: net(metrics=["mae", Largest(), keras.metrics.R2Score()]), dict),
    "train_step": (lambda: net(kind=OwnStep), dict),
    "subclass": (residual, dict),
    "functional": (functional, dict),
    "global seed generator": (lambda: net(Noisy()), dict),
    "lstm": (lambda: net(layers.Reshape((4, 2)), layers.LSTM(3)), dict),
    "bidirectional": (
        lambda: net(layers.Reshape((4, 2)), layers.Bidirectional(layers.SimpleRNN(3))),
        dict,
    ),
    "convolution": (
        lambda: net(layers.Reshape((4, 2)), layers.Conv1D(2, 2), layers.Flatten()),
        dict,
    ),
    "xla": (lambda: net(jit_compile=True), dict),
    "weights": (lambda: net(weighted_metrics=["mae"]), lambda: {"sample_weight": WEIGHTS}),
    "validation_split": (net, lambda: {"validation_split": 0.3, "sample_weight": WEIGHTS}),
    "EarlyStopping": (
        lambda: net(metrics=["mae"]),
        with_callbacks(
            lambda: callbacks.EarlyStopping("val_mae", 0.5, patience=2, restore_best_weights=True)
        ),
    ),
    "ReduceLROnPlateau": (
        lambda: net(optimizer=optimizers.SGD(0.05)),
        with_callbacks(lambda: callbacks.ReduceLROnPlateau(patience=1, min_delta=0.5, factor=0.5)),
    ),
    "LearningRateScheduler": (
        net,
        with_callbacks(lambda: callbacks.LearningRateScheduler(lambda epoch, rate: rate * 1.5)),
    ),
}


def assert_same_weights(one, other):
    for ours, theirs in zip(one.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize("feature", FEATURES)
def test_a_reused_graph_ends_on_the_weights_of_keras_fit(feature, traces, plain_calls):
    make, arguments = FEATURES[feature]

    def build():
        keras.utils.set_random_seed(1)
        return make()

    def ours(rows):
        options = {"epochs": 3} | arguments()
        weights = options.pop("sample_weight", None)
        wrapper = KerasRegressor(build, batch_size=16, shuffle=False, verbose=0)
        return wrapper.fit(X[rows], Y[rows], None if weights is None else weights[rows], **options)

    ours(slice(20, None))  # other data leaves its state in the graph, if anything can
    traced = list(traces)
    plain_calls.clear()  # code that is not Keras's is checked against it once
    fitted = ours(slice(None))
    assert traces == traced
    assert plain_calls == []

    expected = build()
    options = {"epochs": 3} | arguments()
    history = expected.fit(X, Y, batch_size=16, shuffle=False, verbose=0, **options).history
    assert_same_weights(fitted.model_, expected)
    assert fitted.model_.history.history.keys() == history.keys()
    for name, values in history.items():
        np.testing.assert_allclose(fitted.model_.history.history[name], values, 1e-3, 1e-5)
    if feature == "EarlyStopping":
        assert len(history["loss"]) < 8


def fit(model, **arguments):
    usual = {"epochs": 2, "batch_size": 16, "shuffle": False, "callbacks": []}
    train(model, Rows(X, Y), usual | arguments, FitContext())
    return model


def seeded_net(*middle, **options):
    keras.utils.set_random_seed(0)
    return net(*(make() for make in middle), **options)


def test_the_plain_path_shuffles_as_the_fast_one_does(plain_calls):
    quick = fit(seeded_net(), shuffle=True)
    assert plain_calls == []
    assert_same_weights(quick, fit(seeded_net(run_eagerly=True), shuffle=True))
    assert plain_calls == ["fit"]
    assert not np.allclose(quick.get_weights()[0], fit(seeded_net()).get_weights()[0], atol=1e-6)


def test_a_batch_callback_sees_every_batch():
    seen = []
    fit(net(), callbacks=[callbacks.LambdaCallback(on_batch_end=lambda b, logs: seen.append(b))])
    assert seen == [0, 1, 2, 3, 4] * 2


def test_epoch_callbacks_stay_on_the_fast_path(tmp_path, plain_calls):
    seen, path = [], tmp_path / "best.weights.h5"
    listed = [
        callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: seen.append(epoch)),
        callbacks.ModelCheckpoint(path, save_weights_only=True),
    ]
    fit(net(), callbacks=listed)
    assert (seen, path.exists(), plain_calls) == ([0, 1], True, [])


def test_a_model_that_needs_a_static_batch_size_goes_through_keras_fit(plain_calls):
    def static():
        return layers.Lambda(lambda x: x * float(x.shape[0]) / 15, output_shape=(8,))

    model = seeded_net(static)
    fit(model, epochs=1, batch_size=15)
    expected = seeded_net(static)
    expected.fit(X, Y, batch_size=15, shuffle=False, verbose=0)
    assert plain_calls == ["fit"]
    assert_same_weights(model, expected)


def test_the_size_of_a_graph_call_does_not_change_the_result(monkeypatch):
    whole = fit(seeded_net(layers.BatchNormalization), shuffle=True)
    monkeypatch.setattr(steps, "_BYTES_PER_CALL", 1)
    stepwise = fit(seeded_net(layers.BatchNormalization), shuffle=True)
    assert whole.history.history == stepwise.history.history
    np.testing.assert_array_equal(whole.get_weights()[0], stepwise.get_weights()[0])


SCALE = 1.0


@pytest.mark.parametrize("change", ["rate", "closure", "global", "adapted", "beta", "frozen"])
def test_models_that_differ_only_outside_their_weights_share_no_graph(change, monkeypatch):
    def make(value):
        keras.utils.set_random_seed(0)
        if change == "global":
            monkeypatch.setitem(globals(), "SCALE", value)
            return net(layers.Lambda(lambda x: x * SCALE))
        if change == "adapted":
            normalise = layers.Normalization()
            normalise.adapt(np.arange(16.0).reshape(2, 8) * value)
            return net(normalise)
        return {
            "rate": lambda: net(layers.Dropout(value)),
            "closure": lambda: net(layers.Lambda(lambda x: x * value)),
            "beta": lambda: net(optimizer=optimizers.Adam(0.05, beta_1=value)),
            "frozen": lambda: net(layers.Dense(8, trainable=value < 0.5)),
        }[change]()

    fit(make(0.1))
    expected = make(0.6)
    expected.fit(X, Y, epochs=2, batch_size=16, shuffle=False, verbose=0)
    assert_same_weights(fit(make(0.6)), expected)


def test_prediction_is_compiled_and_equals_keras(traces):
    inputs = {name: keras.Input((6,), name=name) for name in "ab"}
    joined = layers.BatchNormalization()(inputs["a"] - inputs["b"], training=True)
    model = keras.Model(inputs, [layers.Dense(2)(joined), keras.ops.argmax(joined, axis=1)])
    data = {"a": X.astype(float), "b": scipy.sparse.csr_matrix(X**2)}
    ours = fast.predict(model, Rows(data), 16)
    assert traces == ["predict"]
    theirs = model.predict({"a": X, "b": X**2}, 16, verbose=0)
    for got, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("eager", [False, True])
def test_a_loss_that_is_not_finite_raises(eager):
    with pytest.raises(FloatingPointError, match="learning rate"):
        fit(net(optimizer=optimizers.SGD(1e12), run_eagerly=eager))
