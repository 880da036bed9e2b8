import pickle
import sys

import keras
import keras_tuner
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import KerasRegressor, ProgressiveGridSearchCV

X = np.random.default_rng(0).normal(size=(32, 3))
Y = X @ [1, 2, 3]


@pytest.fixture
def build(dense):
    def build(hp):
        hidden = [dense(hp.Choice(f"units_{n}", [2, 3]), "tanh") for n in range(hp.Int("n", 0, 1))]
        model = keras.Sequential([keras.Input((3,)), *hidden, dense(1)])
        model.compile(keras.optimizers.SGD(hp.Fixed("learning_rate", 0.1)), "mse")
        return model

    return build


def tuner_values(params):
    hp = keras_tuner.HyperParameters()
    for name, value in params.items():
        hp.Fixed(name, value)
    return hp


def test_a_function_of_hp_scores_as_kerastuners_model(build, small_search, by_hand, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "keras_tuner", None)
        search = small_search(build).fit(X, Y)
    results = search.cv_results_
    tried = [(params["n"], params.get("units_0")) for params in results["params"]]
    assert tried[0] == (0, None)  # the defaults come first
    assert sorted(tried[1:]) == [(1, 2), (1, 3)]
    assert results["param_units_0"].mask.tolist() == [True, False, False]
    for params, score in zip(results["params"], results["split0_test_score"], strict=True):
        assert -score == by_hand(build(tuner_values(params)), X, Y)
    assert len(search.best_estimator_.model_.layers) == 1 + search.best_params_["n"]


def test_it_runs_in_a_pipeline_under_a_grid_search_with_other_values(build):
    pipeline = make_pipeline(StandardScaler(), KerasRegressor(build))
    search = ProgressiveGridSearchCV(pipeline, {"kerasregressor__n": [2]}, cv=2, n_trials=1)
    layers = search.fit(X, Y).best_estimator_[-1].model_.layers
    widths = [search.best_params_[f"kerasregressor__units_{n}"] for n in (0, 1)]
    assert [layer.units for layer in layers] == [*widths, 1]


def test_initial_settings_run_first_and_take_defaults_for_the_rest(build, small_search):
    search = small_search(build, initial=[{"n": 1}], n_trials=1, refit=False).fit(X, Y)
    assert search.cv_results_["params"] == [{"n": 1, "units_0": 2, "learning_rate": 0.1}]


def test_a_hypermodels_fit_chooses_the_arguments_of_training(build, small_search, by_hand):
    class Recipe(keras_tuner.HyperModel):
        def build(self, hp):
            return build(tuner_values({"n": 0}))

        def fit(self, hp, model, *args, **kwargs):
            size = hp.Choice("batch_size", [4, 8])
            return model.fit(*args, batch_size=size, shuffle=False, **kwargs)

    results = small_search(Recipe(), refit=False).fit(X, Y).cv_results_
    assert results["param_batch_size"].tolist() == [4, 8]
    for size, score in zip((4, 8), results["split0_test_score"], strict=True):
        assert -score == by_hand(Recipe().build(None), X, Y, batch_size=size, shuffle=False)


def test_a_hypermodel_without_its_own_fit_gets_an_inferred_batch_size(build, small_search):
    class Plain(keras_tuner.HyperModel):
        def build(self, hp):
            return build(hp)

    search = small_search(Plain(), n_trials=1, infer_space=True, refit=False).fit(X, Y)
    assert search.search_space_.keys() == {"n", "units_0", "learning_rate", "batch_size"}


def test_a_hypermodel_that_changes_the_data_is_refused(build, small_search):
    class Scaling(keras_tuner.HyperModel):
        def build(self, hp):
            return build(hp)

        def fit(self, hp, model, x, y, **kwargs):
            return model.fit(x / 255, y, **kwargs)

    with pytest.raises(ValueError, match=r"Scaling\.fit changes the data"):
        small_search(Scaling()).fit(X, Y)


def test_variables_may_have_the_names_of_a_wrappers_parameters(dense, small_search, by_hand):
    def build(hp):
        model = keras.Sequential([keras.Input((3,)), dense(1, hp.Choice("model", ["tanh"]))])
        kinds = {"slow": keras.optimizers.SGD(0.01), "fast": keras.optimizers.SGD(0.2)}
        losses = {"squares": "mse"}
        model.compile(
            kinds[hp.Choice("optimizer", list(kinds))], losses[hp.Fixed("loss", "squares")]
        )
        return model

    results = small_search(build, refit=False).fit(X, Y).cv_results_
    for name, score in zip(results["param_optimizer"], results["split0_test_score"], strict=True):
        assert -score == by_hand(build(tuner_values({"optimizer": name})), X, Y)


def test_a_function_of_hp_may_leave_its_layers_unadapted(dense, small_search):
    def build(hp):
        inputs = keras.Input((1,), dtype="string")
        words = keras.layers.TextVectorization(output_mode=hp.Choice("mode", ["count"]))(inputs)
        model = keras.Model(inputs, dense(1)(words))
        model.compile("sgd", "mse")
        return model

    search = small_search(build).fit(["a b", "c"] * 16, Y)
    assert search.best_estimator_.model_.layers[1].vocabulary_size() == 4


def test_a_search_of_hp_resumes_and_is_pickled(build, small_search, tmp_path):
    def run(n_trials):
        return small_search(build, n_trials=n_trials, history=tmp_path / "runs.joblib").fit(X, Y)

    first, longer = run(2), run(3)
    assert longer.cv_results_["params"][:2] == first.cv_results_["params"]
    assert longer.n_fits_ <= 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(longer)).predict(X), longer.predict(X))


def test_a_hypermodels_fit_may_choose_epochs_and_callbacks(build, small_search, by_hand):
    class Recipe(keras_tuner.HyperModel):
        def build(self, hp):
            return build(tuner_values({"n": 0}))

        def fit(self, hp, model, x, y, validation_data, callbacks=None, **kwargs):
            factor = hp.Fixed("factor", 0.5)
            slowing = keras.callbacks.LearningRateScheduler(lambda _, rate: rate * factor)
            epochs = hp.Int("epochs", 1, 3, step=2)
            return model.fit(
                x,
                y,
                validation_data=validation_data,
                epochs=epochs,
                callbacks=[*callbacks, slowing],
            )

    results = small_search(Recipe(), epochs=None, racing=False).fit(X, Y).cv_results_
    halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    assert results["param_epochs"].tolist() == [1, 3]
    for n, score in zip((1, 3), results["split0_test_score"], strict=True):
        assert -score == by_hand(Recipe().build(None), X, Y, epochs=n, callbacks=[halving])


def test_a_function_of_hp_takes_named_columns_and_labels(dense, small_search):
    def build(hp):
        inputs = {name: keras.Input((1,), name=name) for name in "ba"}
        joined = keras.layers.concatenate([inputs["a"], inputs["b"]])
        model = keras.Model(inputs, dense(2, "softmax")(joined))
        rate = hp.Choice("lr", [1.0, 1e-6])
        model.compile(keras.optimizers.SGD(rate), "categorical_crossentropy", metrics=["accuracy"])
        return model

    frame, y = pd.DataFrame(X, columns=list("abc")), np.where(X[:, 1] > 0, "up", "down")
    search = small_search(build, cv=2, epochs=10, infer_space=True, n_trials=2)
    search.fit(frame, y, groups=np.arange(32) // 4)
    assert search.search_space_.keys() == {"lr", "batch_size"}
    assert np.mean(search.predict(frame) == y) == pytest.approx(search.score(frame, y))
    assert search.score(frame, y) > 0.85


def test_a_variable_that_was_not_found_in_advance_keeps_its_default_with_a_warning(small_search):
    def rare(hp):
        is_rare = hp.Int("first", 1, 500) == 123
        units = hp.Int("hidden", 2, 9, default=4) if is_rare else 3
        model = keras.Sequential([keras.layers.Dense(units), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    search = small_search(rare, initial=[{"first": 123}], n_trials=1)
    with pytest.warns(UserWarning, match="asks for 'hidden' so rarely"):
        search.fit(np.eye(6), np.arange(6) / 7)
    assert search.best_estimator_.model_.layers[0].units == 4
