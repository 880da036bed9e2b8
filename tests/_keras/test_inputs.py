import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skhpo import keras, space
from skhpo.keras import layers

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "unused": np.arange(32),
        "town": RANDOM.choice(["Oslo", "Lima", "Pune"], 32),
        "age": RANDOM.normal(size=32),
    }
)
COLUMNS = {name: FRAME[[name]].to_numpy() for name in ("age", "town")}
A, B, Y = RANDOM.normal(size=(32, 2)), RANDOM.normal(size=(32, 3)), RANDOM.normal(size=32)
TEXTS = ["good film", "bad film", "good good plot", "dull"] * 8


def compiled(inputs, outputs):
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


@pytest.fixture
def table_model(dense):
    def build(end=None):
        town = keras.Input((1,), name="town", dtype="string")
        age = keras.Input((1,), name="age")
        hot = layers.StringLookup(vocabulary=["Oslo", "Lima", "Pune"], output_mode="one_hot")(town)
        output = dense(1)(layers.concatenate([hot, age]))
        return compiled([town, age], layers.Activation(end)(output))

    return build


def test_columns_go_to_the_inputs_of_their_names(table_model, small_search, by_hand):
    search = small_search(table_model).fit(FRAME, Y)
    assert -search.cv_results_["split0_test_score"][0] == by_hand(table_model(), COLUMNS, Y)
    predicted = search.predict(FRAME)
    np.testing.assert_array_equal(search.predict(FRAME[["age", "town"]]), predicted)
    assert -search.score(FRAME, Y) == pytest.approx(np.mean((predicted - Y) ** 2), rel=1e-4)
    with pytest.raises(ValueError, match="no column 'age'"):
        search.predict(FRAME[["town"]])

    categories = FRAME.astype({"town": "category", "age": "Float64"})
    step = FunctionTransformer(lambda frame: frame.rename(columns=str.lower))
    piped = small_search(make_pipeline(step, table_model))
    piped.fit(categories.rename(columns=str.upper), Y)
    assert piped.best_score_ == pytest.approx(search.best_score_)
    np.testing.assert_allclose(piped.predict(categories), predicted, atol=1e-6)


def test_a_dataframe_may_stand_for_the_dict_that_was_fitted(table_model, small_search):
    search = small_search(table_model).fit(COLUMNS, Y)
    np.testing.assert_array_equal(search.predict(FRAME), search.predict(COLUMNS))


def test_the_fit_after_a_search_takes_the_same_dataframe(table_model):
    model = table_model(space.Categorical(["linear", "tanh"]))
    model.search(FRAME, Y, n_trials=1, epochs=1, cv=2, verbose=0)
    logs = model.fit(FRAME, Y, validation_data=(FRAME, Y), verbose=0).history
    error = np.mean((model.predict(FRAME, verbose=0)[:, 0] - Y) ** 2)
    assert model.evaluate(FRAME, Y, verbose=0) == pytest.approx(error, rel=1e-4)
    assert logs["val_loss"] == pytest.approx([error], rel=1e-4)


@pytest.mark.parametrize("X", [{"b": B, "a": A}, [A, B]], ids=["dict", "list"])
def test_several_arrays_are_split_together(X, dense, small_search, by_hand):
    def build():
        inputs = [keras.Input((2,), name="a"), keras.Input((3,), name="b")]
        return compiled(inputs, dense(1)(layers.concatenate(inputs)))

    estimator = build if isinstance(X, dict) else make_pipeline(FunctionTransformer(), build)
    search = small_search(estimator).fit(X, Y)
    assert -search.cv_results_["split0_test_score"][0] == by_hand(build(), [A, B], Y)
    assert -search.score(X, Y) == pytest.approx(np.mean((search.predict(X) - Y) ** 2), rel=1e-4)


def test_raw_text_may_be_a_list_a_series_or_an_array(dense, small_search, by_hand):
    def build():
        words = layers.TextVectorization(vocabulary=["good", "bad"], output_mode="count")
        model = keras.Sequential([words, dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        return model

    search = small_search(build).fit(TEXTS, Y)
    assert -search.cv_results_["split0_test_score"][0] == by_hand(build(), np.array(TEXTS), Y)
    for form in (pd.Series, np.array):
        other = small_search(build, refit=False).fit(form(TEXTS), Y)
        assert other.best_score_ == pytest.approx(search.best_score_)
        np.testing.assert_allclose(search.predict(form(TEXTS)), search.predict(TEXTS))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="age"), "'age' is not one column of X"),
        (FRAME.assign(town=1.5), "'town' holds numbers"),
        (FRAME.assign(age="old"), "'age' holds text"),
        (FRAME.assign(town=["Oslo", None] * 16), "'town' has missing values"),
    ],
)
def test_a_column_that_does_not_suit_is_named(frame, message, table_model, small_search):
    with pytest.raises(ValueError, match=message):
        small_search(table_model).fit(frame, Y)


def test_text_for_a_model_of_numbers_is_refused(mlp, small_search):
    with pytest.raises(ValueError, match="needs numbers, but X holds text"):
        small_search(mlp(1, None, "mse")).fit(FRAME, Y)
