"""SKHPO_WIDTH_DRAWS=500 draws that many networks."""

import os
import random

import keras
import numpy as np
import pytest
from keras import layers, optimizers, regularizers

from skhpo._keras.backends import fast
from skhpo._keras.backends.base import FitOptions
from skhpo._keras.backends.open_values import PROVEN_LAYERS, OpenValues
from skhpo._keras.rows import Rows

X = np.random.default_rng(0).normal(size=(45, 5)).astype("float32")
LABELS = np.arange(45) % 3
BLOCKS = {
    layers.Activation: lambda x: layers.Activation("gelu")(x),
    layers.ReLU: lambda x: layers.ReLU(2.0)(x),
    layers.LeakyReLU: lambda x: layers.LeakyReLU()(x),
    layers.Dropout: lambda x: layers.Dropout(x.shape[-1] % 5 / 8, seed=1)(x),
    layers.GaussianNoise: lambda x: layers.GaussianNoise(0.2, seed=2)(x),
    layers.BatchNormalization: lambda x: layers.BatchNormalization(momentum=0.5)(x),
    layers.LayerNormalization: lambda x: layers.LayerNormalization()(x),
    layers.Flatten: lambda x: layers.Flatten()(x),
    layers.Normalization: lambda x: layers.Normalization(None, mean=1, variance=4)(x),
    layers.Add: lambda x: x_plus_dense(x),
    layers.Concatenate: lambda x: layers.Concatenate()([x, dense(2, "tanh")(x)]),
}
EXTRAS = [
    {},
    {"kernel_regularizer": "l2", "activity_regularizer": "l1"},
    {"kernel_regularizer": "orthogonal_regularizer"},
    {"kernel_constraint": "unit_norm", "use_bias": False},
]
OPTIMIZERS = [
    *("adam", "adamw", "adamax", "nadam", "rmsprop", "adagrad", "adafactor", "lamb", "ftrl"),
    *(
        {"class_name": "SGD", "config": {"learning_rate": 0.05} | config}
        for config in ({"momentum": 0.9}, {"clipnorm": 0.1}, {"gradient_accumulation_steps": 2})
    ),
]
HEADS = [
    (3, "softmax", "sparse_categorical_crossentropy", "accuracy", LABELS),
    (3, "softmax", "categorical_crossentropy", "accuracy", np.eye(3)[LABELS]),
    (1, "sigmoid", "binary_crossentropy", "accuracy", LABELS % 2),
    (1, None, "mse", "mae", X[:, 0] * X[:, 1]),
]


def dense(units, activation=None, **options):
    start = keras.initializers.GlorotUniform(0)
    return layers.Dense(units, activation, kernel_initializer=start, **options)


def x_plus_dense(x):
    return layers.Add()([x, dense(x.shape[-1], "tanh")(x)])


def network(widths, blocks=(), activation="tanh", extra=EXTRAS[0], optimizer="adam", head=HEADS[0]):
    x = inputs = keras.Input((5,))
    for width in widths:
        penalties = {"bias_regularizer": regularizers.L2(width / 10)} if extra else {}
        x = dense(width, activation, **extra | penalties)(x)
        for block in blocks:
            x = BLOCKS[block](x)
    model = keras.Model(inputs, dense(*head[:2])(x))
    model.compile(optimizers.get(optimizer), head[2], metrics=[head[3]])
    return model


def trained(model, y=LABELS):
    rows = Rows(X, y)
    fast.fit(model, rows, FitOptions(epochs=2, batch_size=16, validation_data=rows))
    return model


def assert_trains_as_keras(make, y):
    ours, theirs = trained(make(), y), make()
    theirs.run_eagerly = True  # quicker than tracing, for six steps
    theirs.fit(X, y, 16, 2, verbose=0, validation_data=(X, y))
    for name, values in theirs.history.history.items():
        np.testing.assert_allclose(ours.history.history[name], values, 2e-3, 2e-4)
    np.testing.assert_allclose(
        fast.predict(ours, Rows(X), 4), theirs.predict(X, 64, verbose=0), 5e-3, 2e-3
    )


def test_every_proven_layer_is_drawn():
    assert {*BLOCKS, layers.Dense, layers.InputLayer} == {*PROVEN_LAYERS}


@pytest.mark.parametrize("seed", range(int(os.environ.get("SKHPO_WIDTH_DRAWS", len(BLOCKS)))))
def test_a_graph_that_was_traced_at_other_widths_trains_as_keras_does(seed):
    draw, depth = random.Random(seed), 1 + seed % 2
    recipe = (
        [list(BLOCKS)[seed % len(BLOCKS)], *draw.sample(list(BLOCKS), draw.randint(0, 1))],
        draw.choice(["tanh", "relu", "silu", "sparsemax", None]),
        *map(draw.choice, (EXTRAS, OPTIMIZERS, HEADS)),
    )
    # Among these are the sizes of the input and the outputs, and one that broadcasts.
    first, second = (draw.choices([1, 3, 4, 5, 6, 7, 9, 12, 16], k=depth) for _ in range(2))
    trained(network(first, *recipe), y := recipe[-1][-1])
    assert_trains_as_keras(lambda: network(second, *recipe), y)


def test_one_trace_serves_every_width_and_rate(traces):
    for widths in ([8, 8], [6, 4], [7, 9]):
        trained(network(widths, [layers.BatchNormalization, layers.Dropout], extra=EXTRAS[1]))
    assert traces == ["train", "test"]


@pytest.mark.parametrize("width", [4, 6, 10])
def test_a_shared_graph_takes_each_models_own_dropout_rate_and_penalty(width):
    def make(width):
        return network([width], [layers.Dropout], extra=EXTRAS[1])

    trained(first := make(7))
    assert first.layers[2].rate == 0.25 and first.layers[1].kernel.shape == (5, 7)
    assert_trains_as_keras(lambda: make(width), LABELS)


def test_a_model_that_needs_its_widths_fails_to_open_them_only_once(traces):
    for _ in range(2):
        trained(network([8], optimizer=OPTIMIZERS[-1]))
    assert traces == ["train", "train", "test"]


def test_own_code_sees_the_real_widths():
    def scaled(x):
        return x / (x.shape[-1] or 1)

    assert_trains_as_keras(lambda: network([8], activation=scaled), LABELS)


def test_only_hidden_widths_among_proven_layers_are_left_open():
    assert OpenValues(network([8, 5, 3, 1, 9])).widths == {8, 9}
    recurrent = [keras.Input((2, 5)), layers.LSTM(4), dense(8), dense(1)]
    assert not OpenValues.is_proven(keras.Sequential(recurrent))
