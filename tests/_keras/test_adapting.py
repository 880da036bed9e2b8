import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from skhpo import KerasRegressor, keras, space
from skhpo.keras import layers

RANDOM = np.random.default_rng(0)
# The first fold tests on the first half, which differs from the half that it trains on.
X = RANDOM.normal(size=(32, 2)) + np.repeat([3, 0], 16)[:, None]
TOWNS = np.array(["Oslo", "Kyiv"] * 8 + ["Oslo", "Oslo", "Lima", "Pune"] * 4)
TEXTS = np.array(["good unseen", "bad"] * 8 + ["good good film", "good bad bad film bad"] * 8)
Y = RANDOM.normal(size=32)


def compiled(model):
    model.compile(keras.optimizers.SGD(0.05), "mse")
    return model


def first_loss(search):
    return -search.cv_results_["split0_test_score"][0]


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (layers.Normalization, X),
        (lambda: layers.Discretization(num_bins=3, output_mode="multi_hot"), X),
        (lambda: layers.StringLookup(output_mode="one_hot"), TOWNS[:, None]),
        (lambda: layers.IntegerLookup(output_mode="one_hot"), np.arange(32)[:, None] // 5),
        (lambda: layers.TextVectorization(output_mode="tf_idf"), TEXTS[:, None]),
    ],
    ids=["Normalization", "Discretization", "StringLookup", "IntegerLookup", "TextVectorization"],
)
def test_a_layer_is_adapted_on_the_training_rows_only(make, data, dense, small_search, by_hand):
    def build(layer=None):
        dtype = "string" if data.dtype.kind == "U" else str(data.dtype)
        inputs = keras.Input(data.shape[1:], dtype=dtype)
        return compiled(keras.Model(inputs, dense(1)((layer or make())(inputs))))

    adapted = make()
    adapted.adapt(data[16:])
    search = small_search(build, refit=False).fit(data, Y)
    assert first_loss(search) == by_hand(build(adapted), data, Y)


def test_the_refit_adapts_on_all_rows_and_the_users_layer_is_untouched(dense, small_search):
    model = compiled(keras.Sequential([keras.Input((2,)), layers.Normalization(), dense(1)]))
    best = small_search(model).fit(X, Y).best_estimator_.model_
    np.testing.assert_allclose(np.ravel(best.layers[0].mean), X.mean(axis=0), rtol=1e-5)
    assert not np.any(model.layers[0].mean)


def test_an_adapted_layer_stays_as_it_is(dense, small_search, by_hand):
    scale = layers.Normalization()
    scale.adapt(X * 2)

    def build():
        return compiled(keras.Sequential([scale, dense(1)]))

    assert first_loss(small_search(build, refit=False).fit(X, Y)) == by_hand(build(), X, Y)


@pytest.mark.parametrize("form", ["function", "instance", "outer layer"])
def test_a_vocabulary_is_each_fits_own_however_the_model_is_given(form, dense, small_search):
    outer = layers.TextVectorization(20, output_sequence_length=4)

    def build():
        words = outer if form != "function" else layers.TextVectorization.from_config(config)
        embedding = [layers.Embedding(20, 2), layers.GlobalAveragePooling1D()]
        return compiled(keras.Sequential([words, *embedding, dense(1)]))

    def knows(wrapper, X, y):
        return float("unseen" in wrapper.model_.layers[0].get_vocabulary())

    config = outer.get_config()
    search = small_search(build() if form == "instance" else build, scoring=knows).fit(TEXTS, Y)
    assert [search.cv_results_[f"split{n}_test_score"][0] for n in (0, 1)] == [0, 1]
    assert {"unseen", "film"} <= set(search.best_estimator_.model_.layers[0].get_vocabulary())
    assert "unseen" not in outer.get_vocabulary()


def test_the_fit_after_a_search_adapts_to_its_own_rows():
    words = layers.TextVectorization(output_mode="multi_hot")
    head = layers.Dense(1, space.Categorical(["linear", "tanh"]))
    model = compiled(keras.Sequential([keras.Input((1,), dtype="string"), words, head]))
    model.search(TEXTS[16:].tolist(), Y[16:], n_trials=1, epochs=1, cv=2, verbose=0)
    assert words.vocabulary_size() == 1
    model.fit(TEXTS.tolist(), Y, verbose=0)
    assert "unseen" in model.layers[0].get_vocabulary()
    assert model.predict(["good film"], verbose=0).shape == (1, 1)


@pytest.mark.parametrize("form", ["subclass", "functional", "outer"])
def test_a_feature_space_is_adapted_in_each_fold(form, dense, small_search, by_hand):
    def features():
        return keras.utils.FeatureSpace({"age": "float_normalized", "town": "string_categorical"})

    class Net(keras.Model):
        def __init__(self, encode):
            super().__init__()
            self.encode, self.head = encode, dense(1)

        def call(self, columns):
            return self.head(self.encode(columns))

    def build(encode=None):
        encode = encode or features()
        if form == "subclass":
            return compiled(Net(encode))
        return compiled(keras.Model(encode.get_inputs(), dense(1)(encode.get_encoded_features())))

    columns, adapted = {"age": X[:, :1].astype("float32"), "town": TOWNS[:, None]}, features()
    adapted.adapt(tf.data.Dataset.from_tensors({name: c[16:] for name, c in columns.items()}))
    frame = pd.DataFrame({"age": X[:, 0], "town": TOWNS})
    outer = features() if form == "outer" else None
    search = small_search(lambda: build(outer)).fit(frame, Y)
    assert first_loss(search) == by_hand(build(adapted), columns, Y)
    assert search.predict(frame).shape == Y.shape


@pytest.fixture
def bag_of_words():
    def build(activation=None):
        words = layers.TextVectorization(output_mode="multi_hot")
        head = layers.Dense(1, activation)
        return compiled(keras.Sequential([keras.Input((1,), dtype="string"), words, head]))

    return build


def test_a_search_on_text_is_pickled_and_resumed(bag_of_words, small_search, tmp_path):
    def run():
        return small_search(bag_of_words, history=tmp_path / "runs.joblib").fit(TEXTS, Y)

    first, again = run(), run()
    assert (first.n_fits_, again.n_fits_) == (2, 0)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(again)).predict(TEXTS), first.predict(TEXTS)
    )


def test_kept_weights_come_with_the_vocabulary_of_their_fit(bag_of_words):
    model = bag_of_words(space.Categorical(["linear", "tanh"]))
    watched = TEXTS[:16], Y[:16]
    options = {"epochs": 1, "infer_space": False, "keep_checkpoints": True, "verbose": 0}
    model.search(TEXTS[16:], Y[16:], validation_data=watched, **options)
    losses = [
        np.mean((np.ravel(best(keras.ops.convert_to_tensor(TEXTS[:16, None]))) - Y[:16]) ** 2)
        for best in model.best_models(2)
    ]
    assert losses == pytest.approx(model.search_summary().loss.tolist(), rel=1e-4)
    assert model.end_search().evaluate(*watched, verbose=0) == pytest.approx(losses[0], rel=1e-4)


def test_a_data_set_adapts_layers_and_its_validation_data_does_not(bag_of_words, small_search):
    train, test = (
        tf.data.Dataset.from_tensor_slices((TEXTS[rows], Y[rows])).batch(8)
        for rows in (slice(16, None), slice(16))
    )
    search = small_search(bag_of_words, cv=None).fit(train, validation_data=test)
    known = search.best_estimator_.model_.layers[0].get_vocabulary()
    assert set(known) == {"[UNK]", "good", "bad", "film"}


def test_rows_that_early_stopping_watches_adapt_nothing(bag_of_words):
    wrapper = KerasRegressor(bag_of_words, validation_split=0.5, verbose=0).fit(TEXTS[::-1], Y)
    assert "unseen" not in wrapper.model_.layers[0].get_vocabulary()


def test_the_size_of_a_vocabulary_may_shape_later_layers(small_search):
    outer = layers.StringLookup()

    def build(lookup):
        stack = [lookup, layers.Embedding(lookup.vocabulary_size(), 1), layers.Flatten()]
        return compiled(keras.Sequential([keras.Input((1,), dtype="string"), *stack]))

    for make in (layers.StringLookup, lambda: outer):
        search = small_search(lambda make=make: build(make())).fit(TOWNS, Y)
        assert search.best_estimator_.model_.layers[1].input_dim == 5
    assert outer.vocabulary_size() == 1


def test_a_graph_that_is_wired_before_the_search_needs_a_fixed_width():
    def searched(**width):
        town = keras.Input((1,), name="town", dtype="string")
        hot = layers.StringLookup(output_mode="one_hot", **width)(town)
        model = compiled(keras.Model(town, layers.Dense(1, space.Categorical([None, "tanh"]))(hot)))
        return model.search(frame, Y, n_trials=1, epochs=1, verbose=0)

    frame = pd.DataFrame({"town": TOWNS})
    with pytest.raises(ValueError, match="pad_to_max_tokens=True"):
        searched()
    model = searched(max_tokens=9, pad_to_max_tokens=True)
    model.fit(frame, Y, verbose=0)
    assert set(model.layers[1].get_vocabulary()) == {"[UNK]", *TOWNS}
