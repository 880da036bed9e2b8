"""Drawn models, recipes and forms of data give, on every front end, what Keras gives by hand.

SKHPO_DRAWS="100:200:20" draws the models 100 to 199, and 20 ways to train each.
"""

import functools
import os
import random
import re

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from keras import callbacks, layers, losses, metrics, ops, optimizers

import skhpo.keras
from skhpo import AutoKerasSearchCV, KerasClassifier, KerasRegressor, ProgressiveGridSearchCV

FIRST, LAST, N_RECIPES = map(int, os.environ.get("SKHPO_DRAWS", "0:6:4").split(":"))
TRAIN, TEST = np.arange(45), np.arange(45, 60)


def dense(units, activation=None, seed=0, **options):
    initial = keras.initializers.GlorotUniform(seed)
    return layers.Dense(units, activation, kernel_initializer=initial, **options)


class Penalised(layers.Layer):
    def __init__(self, strength):
        super().__init__()
        self.strength = strength

    def call(self, x, training=None):
        if training:
            self.add_loss(self.strength * ops.mean(x**2))
        return x * (1 + self.strength)


class Stack(keras.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x, training=None):
        for part in self.parts:
            x = part(x)
        return x


class Joining(layers.Layer):
    def call(self, inputs):
        return ops.concatenate([inputs["b"], inputs["a"]], axis=-1)


class Spread(metrics.Metric):
    """It cannot be averaged over batches."""

    def __init__(self):
        super().__init__(name="spread")
        self.top = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.top.assign(ops.maximum(self.top, ops.max(ops.abs(y_pred))))

    def result(self):
        return ops.copy(self.top)


class Halving(callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        self.model.optimizer.learning_rate = self.model.optimizer.learning_rate / 2


class Counting(callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.model.stop_training = bool(self.model.optimizer.iterations >= 4)


def soft_error(y, p):
    return ops.mean(ops.log1p(ops.square(ops.reshape(y, ops.shape(p)) - p)), axis=-1)


def recurrent():
    initial = {
        "kernel_initializer": keras.initializers.GlorotUniform(2),
        "recurrent_initializer": keras.initializers.Orthogonal(seed=3),
    }
    return [layers.Reshape((2, 2)), layers.SimpleRNN(4, **initial)]


MIDDLES = {
    "dropout": lambda: [layers.Dropout(0.3, seed=5)],
    "noise": lambda: [layers.GaussianNoise(0.2, seed=6)],
    "batch norm": lambda: [layers.BatchNormalization(momentum=0.5)],
    "layer norm": lambda: [layers.LayerNormalization()],
    "constraint": lambda: [dense(4, "tanh", 7, kernel_constraint="unit_norm")],
    "frozen": lambda: [dense(4, "tanh", 8, trainable=False)],
    "own weak penalty": lambda: [Penalised(0.01)],
    "own strong penalty": lambda: [Penalised(0.3)],
    "lambda": lambda: [layers.Lambda(lambda x: x * x / 2 + x)],
    "recurrent": recurrent,
}
OPTIMIZERS = {
    "adam": lambda: optimizers.Adam(0.02),
    "momentum": lambda: optimizers.SGD(0.03, 0.8, nesterov=True),
    "clipped": lambda: optimizers.RMSprop(0.01, clipnorm=0.3),
    "decay": lambda: optimizers.AdamW(0.02, weight_decay=0.3),
    "averaged": lambda: optimizers.Adam(0.03, use_ema=True, ema_momentum=0.6),
    "accumulated": lambda: optimizers.SGD(0.05, gradient_accumulation_steps=2),
    "schedule": lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 8)),
}
# The kind of target, the last layer, the loss, and metrics with their directions.
ERRORS = [("mae", "min"), (metrics.RootMeanSquaredError, "min"), (Spread, "min")]
HEADS = {
    "squares": ("value", 1, None, lambda: "mse", ERRORS),
    "huber": ("value", 1, None, lambda: losses.Huber(0.3), ERRORS),
    "own loss": ("value", 1, None, lambda: soft_error, ERRORS),
    "two targets": ("values", 2, None, lambda: "mae", [*ERRORS, (metrics.R2Score, "max")]),
    "binary": ("binary", 1, "sigmoid", lambda: "binary_crossentropy", [("accuracy", "max")]),
    "binary logits": (
        *("binary", 1, None),
        lambda: losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.1),
        [(Spread, "min")],
    ),
    "focal": ("binary", 1, "sigmoid", losses.BinaryFocalCrossentropy, [(metrics.Recall, "max")]),
    "sparse": (
        *("classes", 3, "softmax"),
        lambda: "sparse_categorical_crossentropy",
        [("accuracy", "max"), (Spread, "min")],
    ),
    "sparse logits": (
        *("classes", 3, None),
        lambda: losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=2),
        [("accuracy", "max")],
    ),
    "one-hot": ("one-hot", 3, "softmax", lambda: "categorical_crossentropy", [("accuracy", "max")]),
}
CALLBACKS = {
    "none": list,
    "own": lambda: [Halving()],
    "by batch": lambda: [Counting()],
    "scheduler": lambda: [callbacks.LearningRateScheduler(lambda epoch, rate: 0.05 / (1 + epoch))],
    "plateau": lambda: [callbacks.ReduceLROnPlateau("loss", 0.3, 1, min_delta=9)],
    "stopping": lambda: [callbacks.EarlyStopping("loss", 9, 1, restore_best_weights=True)],
}
FORMS = {
    "array": lambda x: x,
    "float64": lambda x: x.astype(float),
    "column order": np.asfortranarray,
    "lists": lambda x: x.tolist(),
    "frame": lambda x: pd.DataFrame(x, index=np.arange(len(x))[::-1]),
    "sparse": scipy.sparse.csr_matrix,
}
FRONT_ENDS = ["wrapper", "grid", "auto", "inline"]


class Drawn:
    """A model, and a copy that Keras trains by hand. Its variables are reset for each recipe."""

    def __init__(self, seed):
        draw = random.Random(seed)
        self.middles = draw.sample(list(MIDDLES), draw.randint(0, 2))
        self.optimizer, self.head = draw.choice(list(OPTIMIZERS)), draw.choice(list(HEADS))
        self.style = draw.choice(["sequential", "unbuilt", "functional", "named", "subclass"])
        self.target, *_, measures = HEADS[self.head]
        self.measure, self.direction = draw.choice(measures)
        self.slot = draw.choice(["metrics", "weighted_metrics"])
        self.parts = self.style, self.middles, self.head, self.optimizer, self.slot, self.measure
        self.by_hand = build(keras, *self.parts)
        self.by_hand(self.inputs(np.zeros((1, 4), "float32")))
        self.by_hand.optimizer.build(self.by_hand.trainable_variables)
        variables = [*self.by_hand.variables, *self.by_hand.optimizer.variables]
        self.start = [(variable, variable.numpy()) for variable in variables]

    def builder(self):
        parts = self.parts
        return lambda: build(keras, *parts)

    def inputs(self, x):
        return {"a": x[:, :1], "b": x[:, 1:]} if self.style == "named" else x

    def fresh(self):
        for variable, value in self.start:
            variable.assign(value)
        return self.by_hand


def build(library, style, middles, head, optimizer, slot, measure):
    _, units, activation, loss, _ = HEADS[head]
    middle = [layer for name in middles for layer in MIDDLES[name]()]
    parts = [dense(4, "tanh", 1), *middle, dense(units, activation, 9)]
    if style == "subclass":
        model = (Stack if library is keras else library.searchable(Stack))(parts)
    elif style in ("sequential", "unbuilt"):
        model = library.Sequential([keras.Input((4,))] * (style == "sequential") + parts)
    else:
        named = {"a": keras.Input((1,), name="a"), "b": keras.Input((3,), name="b")}
        inputs = named if style == "named" else keras.Input((4,))
        first = Joining()(inputs) if style == "named" else inputs
        model = library.Model(inputs, functools.reduce(lambda x, part: part(x), parts, first))
    measures = {slot: [measure if isinstance(measure, str) else measure()]}
    model.compile(OPTIMIZERS[optimizer](), loss(), **measures)
    return model


def make_data(target, rng):
    x = rng.normal(size=(60, 4)).astype("float32")
    classes = np.argsort(np.argsort(x[:, 0] + rng.normal(size=60))) // 20
    y = {
        "value": x[:, 0] * x[:, 1],
        "values": x[:, :2] ** 2,
        "binary": np.minimum(classes, 1),
        "classes": classes,
        "one-hot": np.eye(3, dtype="float32")[classes],
    }
    return x, y[target]


def check_recipe(drawn, seed, front_end):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    x, y = make_data(drawn.target, rng)
    fixed_rate = drawn.optimizer != "schedule"
    watchers = draw.choice(list(CALLBACKS) if fixed_rate else ["none", "by batch", "stopping"])
    form = "array" if drawn.style == "named" else draw.choice(list(FORMS))
    has_labels = drawn.target in ("binary", "classes")
    weighing = draw.choice([None, "rows", "classes" if has_labels else None])
    recipe = {
        "epochs": draw.randint(1, 4),
        "batch_size": draw.choice([7, 15, 32, 64]),
        "shuffle": draw.random() < 0.5,
    }
    if weighing == "classes":
        recipe["class_weight"] = {0: 2.5, 1: 0.5} | ({2: 1.0} if drawn.target == "classes" else {})
    weights = rng.uniform(0, 2, 60).astype("float32") if weighing == "rows" else None
    by_loss = draw.random() < 0.4
    print(drawn.parts, front_end, watchers, form, weighing, recipe, by_loss)

    def data(rows, convert=FORMS[form]):
        return convert(drawn.inputs(x[rows])), y[rows], None if weights is None else weights[rows]

    model, (x_train, y_train, w_train) = drawn.fresh(), data(TRAIN, FORMS["array"])
    options = recipe | {"callbacks": CALLBACKS[watchers](), "sample_weight": w_train}
    history = model.fit(x_train, y_train, verbose=0, **options).history
    x_test, y_test, w_test = data(TEST, FORMS["array"])
    logs = model.evaluate(x_test, y_test, 64, 0, w_test, return_dict=True)
    name = "loss" if by_loss else next(n for n in logs if n != "loss")
    asked = re.sub(r"_\d+$", "", name)  # Keras numbers the metrics of later models
    direction = "min" if by_loss else drawn.direction
    is_regression = drawn.target in ("value", "values")
    wrapper = (KerasRegressor if is_regression else KerasClassifier)(drawn.builder(), verbose=0)
    options = {"callbacks": CALLBACKS[watchers]()}
    whole = data(np.arange(60))
    if front_end == "wrapper":
        fitted = wrapper.set_params(**recipe).fit(*data(TRAIN), **options)
        for ours, theirs in zip(fitted.model_.get_weights(), model.get_weights(), strict=True):
            np.testing.assert_allclose(ours, theirs, 2e-3, 2e-4)
        np.testing.assert_allclose(fitted.history_["loss"], history["loss"], 1e-3)
        return
    if front_end == "grid":
        grid = {key: [value] for key, value in recipe.items()}
        search = ProgressiveGridSearchCV(wrapper, grid, cv=[(TRAIN, TEST)], refit=False)
        search.set_params(scoring=lambda fitted, X, y: checksum(fitted.model_), error_score="raise")
        search.fit(*whole[:2], **options, **({} if weights is None else {"sample_weight": weights}))
        value, expected = search.best_score_, checksum(model)
    elif front_end == "auto":
        search = AutoKerasSearchCV(drawn.builder(), cv=[(TRAIN, TEST)], refit=False)
        search.set_params(metric=asked, direction=direction, infer_space=False, error_score="raise")
        search.fit(*whole[:2], sample_weight=weights, **recipe, **options)
        value, expected = search.best_score_ * (-1 if direction == "min" else 1), logs[name]
    else:
        search = build(skhpo.keras, *drawn.parts)
        options |= {"metric": asked, "direction": direction, "infer_space": False, "verbose": 0}
        x_train, y_train, options["sample_weight"] = data(TRAIN)
        search.search(x_train, y_train, validation_data=data(TEST), **recipe, **options)
        value, expected = search.best_value_, logs[name]
    assert value == pytest.approx(expected, 2e-3, 2e-4)
    np.testing.assert_allclose(search.curves_["loss"], history["loss"], 1e-3)


def checksum(model):
    return float(sum(np.sum(np.sin(3 * weight)) for weight in model.get_weights()))


@functools.lru_cache(1)
def drawn_model(seed):
    return Drawn(seed)


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
@pytest.mark.parametrize("recipe", range(N_RECIPES))
@pytest.mark.parametrize("model", range(FIRST, LAST))
def test_each_front_end_trains_and_scores_as_keras_does(model, recipe):
    check_recipe(drawn_model(model), 1000 * model + recipe, FRONT_ENDS[recipe % 4])
