"""Spaces in every position, and the three ways to build a model. Nothing is trained."""

import pickle

import keras as plain
import numpy as np
import pytest
from scipy.stats import loguniform

from skhpo import keras, space
from skhpo._keras.inline.blueprint import Blueprint
from skhpo.keras import layers


def build(model, **params):
    blueprint = Blueprint(model)
    params = {name.replace("__", "."): value for name, value in params.items()}
    assert params.keys() <= blueprint.variables.space().keys()
    return blueprint.build(blueprint.middle() | params)


def test_variables_are_named_after_their_place_whatever_was_built_before():
    def make():
        penalty = keras.regularizers.L2(space.Real(1e-5, 1e-2, log=True))
        model = keras.Sequential(
            [
                layers.Conv2D(4, (space.Int(1, 3), 3)),
                layers.Dense(8),
                layers.Dense(space.Int(4, 8), kernel_regularizer=penalty),
                layers.Dropout(space.Real(0, 0.5), name="drop"),
            ]
        )
        schedule = keras.optimizers.schedules.CosineDecay(loguniform(1e-3, 1e-1), 100)
        loss = keras.losses.Huber(space.Real(0.5, 2))
        model.compile(keras.optimizers.SGD(schedule, momentum=space.Real(0, 0.9)), loss)
        return list(model.search_space_)

    expected = [
        "conv2d.kernel_size[0]",
        "dense_1.units",
        "dense_1.kernel_regularizer.l2",
        "drop.rate",
        "optimizer.learning_rate.initial_learning_rate",
        "optimizer.momentum",
        "loss.delta",
    ]
    assert make() == make() == expected


def test_every_value_reaches_its_argument():
    penalty = keras.regularizers.L2(space.Real(0, 1))
    model = keras.Sequential([layers.Dense(space.Int(4, 8), kernel_regularizer=penalty)])
    model.compile(keras.optimizers.SGD(space.Real(0, 1)), keras.losses.Huber(space.Real(0.5, 2)))
    values = {"dense__units": 7, "dense__kernel_regularizer__l2": 0.25, "loss__delta": 1.5}
    built = build(model, learning_rate=0.5, **values)
    assert type(built) is plain.Sequential and built.layers[0].units == 7
    assert built.layers[0].kernel_regularizer.l2 == 0.25
    assert (float(built.optimizer.learning_rate), built.loss.get_config()["delta"]) == (0.5, 1.5)


def test_one_space_used_twice_is_one_variable_and_equal_spaces_are_two():
    units = space.Int(2, 8)
    sizes = [units, space.Int(2, 8), 2 * units + 1]
    model = keras.Sequential([layers.Dense(size) for size in sizes])
    assert list(model.search_space_) == ["dense.units", "dense_1.units"]
    built = build(model, dense__units=3, dense_1__units=8)
    assert [layer.units for layer in built.layers] == [3, 8, 7]


def test_spaces_inside_an_alternative_count_only_when_it_is_chosen():
    block = [layers.Dense(space.Int(2, 3)), layers.ReLU()]
    model = keras.Sequential([space.Categorical([None, block]), layers.Dense(1)])
    sgd = keras.optimizers.SGD(momentum=space.Categorical([0.0, 0.5, 0.9]))
    model.compile(space.Categorical(["adam", sgd]), "mse")
    lattice = Blueprint(model).lattice()
    candidates = {c.node: c.params for c in map(lattice.candidate, lattice.rows())}
    assert len(candidates) == (1 + 2) * (1 + 3)
    assert {"choice": None, "optimizer": "adam"} in candidates.values()
    built = build(model, choice="Dense+ReLU", optimizer="SGD", optimizer__SGD__momentum=0.5)
    assert len(built.layers) == 3 and built.optimizer.momentum == 0.5
    assert len(build(model, choice=None).layers) == 1


def test_alternatives_of_one_class_get_distinct_labels():
    model = keras.Sequential([space.Categorical([layers.Dense(2), layers.Dense(3)])])
    assert model.search_space_ == {"choice": space.Categorical(["Dense", "Dense_1"])}
    assert build(model, choice="Dense_1").layers[0].units == 3


def test_a_sequential_that_is_already_built_can_take_an_open_layer():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(5)])
    model.add(layers.Dense(space.Int(2, 6)))
    model.add(layers.Dense(9))
    model.pop()
    assert build(model, dense_1__units=6).output_shape == (None, 6)


def test_functional_graphs_compute_what_their_plain_twins_do():
    def graph(units, slope, pool):
        ones = {"kernel_initializer": "ones"}
        left, right = keras.Input((3, 2), name="left"), keras.Input((3, 2), name="right")
        shared = layers.Dense(units, **ones)
        a, b = shared(left), shared(right)
        gate = layers.Dense(a.shape[-1], "sigmoid", **ones)(layers.Dense(2, **ones)(left))
        mixed = 1 - keras.ops.leaky_relu(gate * a - b / 2, negative_slope=slope) + np.float32(2)
        mixed = keras.activations.softmax(layers.Add()([mixed, -a]))
        inner = keras.Sequential([layers.Dense(units, **ones), pool])
        sequence, state = layers.GRU(
            units, return_state=True, return_sequences=True, recurrent_initializer="ones", **ones
        )(mixed)
        joined = layers.concatenate([inner(plain.ops.tanh(sequence)), state[:, :2]])
        return keras.Model([left, right], {"joined": joined, "first": mixed[:, 0]})

    pools = [layers.GlobalAveragePooling1D(), layers.GlobalMaxPooling1D()]
    model = graph(space.Int(2, 6), space.Real(0, 1), space.Categorical(pools))
    built = build(
        model, dense__units=5, leaky_relu__negative_slope=0.3, choice="GlobalMaxPooling1D"
    )
    x = list(np.random.default_rng(0).normal(size=(2, 4, 3, 2)).astype("float32"))
    expected = graph(5, 0.3, layers.GlobalMaxPooling1D())
    assert built.count_params() == expected.count_params()
    for name, values in expected(x).items():
        np.testing.assert_allclose(built(x)[name], values, rtol=1e-5)


def test_a_choice_of_layers_can_be_called_on_a_tensor():
    inputs = keras.Input((4,))
    x = space.Categorical([None, layers.Dense(space.Int(5, 6))])(inputs)
    model = keras.Model(inputs=inputs, outputs=layers.ReLU()(x))
    assert build(model, choice=None).output_shape == (None, 4)
    assert build(model, choice="Dense", dense__units=6).output_shape == (None, 6)


def test_a_list_that_grows_afterwards_does_not_change_an_earlier_call():
    features = [inputs := keras.Input((2,))]
    for _ in range(2):
        features.append(layers.Dense(space.Int(3, 4))(layers.Concatenate()([inputs, *features])))
        merged = layers.Concatenate()(features)
    features.append(inputs)
    model = keras.Model(inputs, merged)
    assert build(model, dense__units=3, dense_1__units=4).output_shape == (None, 9)


def test_a_model_may_be_deeper_than_the_recursion_limit_allows():
    x = inputs = keras.Input((2,))
    x = layers.Dense(space.Int(2, 3))(x)
    for _ in range(400):
        x = x + 1
    model = pickle.loads(pickle.dumps(keras.Model(inputs, x)))
    assert len(build(model).operations) == 402


def test_searchable_classes_and_functions_make_depth_a_variable():
    @keras.searchable
    class Block(plain.layers.Layer):
        def __init__(self, depth):
            super().__init__()
            self.stack = [layers.Dense(2) for _ in range(depth)]

    @keras.searchable
    class Net(plain.Model):
        def __init__(self, stage1, stage2):
            super().__init__()
            self.blocks = [Block(stage1), Block(stage2)]

    @keras.searchable
    def tower(x, widths, depth):
        for width in widths[:depth]:
            x = layers.Dense(width)(x)
        return x

    assert type(Net(1, 1)) is Net and callable(Net(1, 1).search)
    net = build(Net(space.Int(2, 4), stage2=space.Int(2, 4)), net__stage1=4, net__stage2=2)
    assert [len(block.stack) for block in net.blocks] == [4, 2]
    stacked = build(keras.Sequential([Block(space.Int(1, 3))]), block__depth=3)
    assert len(stacked.layers[0].stack) == 3
    inputs = keras.Input((2,))
    model = keras.Model(inputs, tower(inputs, [space.Int(3, 4), 7], space.Int(1, 2)))
    assert build(model, tower__depth=2).output_shape == (None, 7)
    assert build(model, **{"tower.depth": 1, "tower.widths[0]": 4}).output_shape == (None, 4)


def test_settings_made_on_an_open_layer_reach_the_real_one():
    words = layers.TextVectorization(max_tokens=space.Int(4, 5))
    words.adapt(["a b c d e f"])
    frozen = layers.Dense(space.Int(2, 3))
    frozen.trainable = False
    built = build(keras.Sequential([words, frozen]), text_vectorization__max_tokens=5)
    assert built.layers[0].vocabulary_size() == 5 and not built.layers[1].trainable


def test_spaces_that_cannot_be_reached_are_refused_with_the_remedy():
    @keras.searchable
    def hides(depth):
        return keras.Sequential([layers.Dense(space.Int(2, 4)) for _ in range(depth)])

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.hidden = layers.Dense(space.Int(2, 4))

    with pytest.raises(keras.OpenChoicesError, match="as an argument"):
        plain.layers.Dense(2).units = space.Int(2, 4)
    for model in (hides(space.Int(1, 2)), Net()):
        with pytest.raises(keras.OpenChoicesError, match="as an argument"):
            build(model)
    with pytest.raises(keras.OpenChoicesError, match="searchable"):
        bool(space.Int(1, 4) > 2)


def test_a_shape_has_a_length_but_cannot_steer_a_branch():
    x = layers.Dense(space.Int(2, 4))(keras.Input((3, 2)))
    assert len(x.shape) == 3
    with pytest.raises(keras.OpenChoicesError, match="searchable"):
        bool(x.shape[-1] != 4)
    copies = keras.searchable(lambda x, n: [x] * n)(x, space.Int(1, 5))
    with pytest.raises(keras.OpenChoicesError, match="depends on a space"):
        list(copies)


@pytest.mark.parametrize(
    "use",
    [
        lambda: bool(space.Categorical([True, False])),
        lambda: bool(space.Categorical(["a", "b"]) == "a"),
        lambda: bool(space.Int(1, 3) != 2),
        lambda: bool(space.Real(0, 1) < 0.5),
        lambda: range(space.Int(1, 3)),
    ],
)
def test_a_space_never_acts_as_a_constant(use):
    with pytest.raises((TypeError, ValueError), match="searchable"):
        use()
