"""Whichever back end is chosen, a fit ends as `keras.fit` would."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from skhpo import KerasRegressor
from skhpo._keras.backends import keras_internals, tensorflow_internals

rng = np.random.default_rng(0)
X = rng.normal(size=(24, 3)).astype("float32")
Y = X[:, :1] * X[:, 1:2]


class Scaled(layers.Layer):
    """Its factor has a name under which Keras keeps bookkeeping on other objects."""

    def __init__(self, factor):
        super().__init__()
        self.history = factor

    def call(self, x):
        return x * self.history


class InPython(layers.Layer):
    def call(self, x):
        return x + tf.ensure_shape(tf.numpy_function(np.sin, [x], tf.float32), x.shape)


class WithoutCall(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
        self.inner.build((None, 3))

    def train_step(self, data):
        with tf.GradientTape() as tape:
            loss = keras.ops.mean(self.inner(data) ** 2)
        self.optimizer.apply(tape.gradient(loss, self.inner.weights), self.inner.weights)
        return {"loss": loss}


class Freezing(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.layers[0].trainable = False
        self.model.compile(keras.optimizers.SGD(0.1), "mse")
        self.model.make_train_function()


@pytest.fixture
def net(dense):
    def make(*middle):
        model = keras.Sequential([keras.Input((3,)), dense(2, "tanh"), *middle, dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        return model

    return make


def assert_trains_as_keras(build, y=Y, callbacks=list):
    options = {"epochs": 2, "batch_size": 10, "verbose": 0}
    ours = KerasRegressor(build, **options).fit(X, y, callbacks=callbacks())
    history = (expected := build()).fit(X, y, callbacks=callbacks(), **options).history
    np.testing.assert_allclose(ours.history_["loss"], history["loss"], 1e-4)
    for got, wanted in zip(ours.model_.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_layers_that_differ_in_any_attribute_share_no_graph(net):
    KerasRegressor(lambda: net(Scaled(1.0)), batch_size=10, verbose=0).fit(X, Y)
    assert_trains_as_keras(lambda: net(Scaled(3.0)))


def test_an_op_that_runs_python_is_left_to_keras(net, plain_calls):
    assert_trains_as_keras(lambda: net(InPython()))
    assert plain_calls == ["fit"]


def test_a_model_needs_neither_call_nor_targets(dense):
    def build():
        model = WithoutCall(dense(2))
        model.compile("sgd")
        return model

    assert_trains_as_keras(build, None)


def test_a_callback_may_recompile(net):
    assert_trains_as_keras(net, callbacks=lambda: [Freezing()])


@pytest.mark.parametrize("module", [keras_internals, tensorflow_internals])
def test_keras_fit_takes_over_when_a_private_name_is_gone(module, net, plain_calls, monkeypatch):
    monkeypatch.setattr(module, "import_module", lambda name: object())
    assert_trains_as_keras(net)
    assert plain_calls == ["fit"]
