import copy
import pickle

import keras as plain
import numpy as np
import pytest

from skhpo import keras, space
from skhpo._keras import checkpoints
from skhpo.keras import layers


def params_of(model, trial):
    return model.search_summary().set_index("trial").loc[trial]


def test_an_open_model_says_what_to_do(iris, mlp, quick, tmp_path):
    model, path = mlp(), tmp_path / "model.keras"
    uses = [
        lambda: model.summary(),
        lambda: model.predict(iris[0]),
        lambda: model(iris[0]),
        lambda: model.save(path),
        lambda: keras.saving.save_model(model, path),
        lambda: model.layers,
    ]
    for use in [*uses, lambda: model.fit(*iris)]:
        with pytest.raises(keras.OpenChoicesError, match=r"dense\.units.*model\.search"):
            use()
    model.search(*iris, **quick)
    for use in uses:
        with pytest.raises(keras.OpenChoicesError, match="end_search"):
            use()


def test_a_space_in_the_optimizer_alone_is_an_open_choice_too(iris, mlp, quick):
    model = mlp(units=8, optimizer=keras.optimizers.SGD(momentum=space.Real(0.1, 0.9)))
    for use in (model.fit, model.evaluate):
        with pytest.raises(keras.OpenChoicesError, match=r"optimizer\.momentum"):
            use(*iris)
    with pytest.warns(UserWarning, match="best_models"):
        model.search(*iris, **quick).end_search(0).end_search(1)
    assert model.optimizer.momentum == params_of(model, 1)["optimizer.momentum"]
    assert model.predict(iris[0], verbose=0).shape == (150, 3)


def test_fit_takes_the_best_trial_and_its_batch_size_and_then_continues(iris, mlp, quick):
    model = mlp().search(*iris, batch_size=[30, 50], **quick)
    best, steps = model.best_params_, 150 // model.best_params_["batch_size"]
    assert model.fit(*iris, epochs=3, verbose=0).epoch == [0, 1, 2]
    assert type(model) is plain.Sequential and model.layers[0].units == best["dense.units"]
    assert float(model.optimizer.learning_rate) == pytest.approx(best["learning_rate"])
    assert model.optimizer.iterations == 3 * steps
    winner, other = model.search_summary()["trial"]
    model.fit(*iris, batch_size=75, verbose=0, trial=winner)
    assert model.optimizer.iterations == 3 * steps + 2 * quick["epochs"]
    with pytest.raises(ValueError, match="has been trained"):
        model.fit(*iris, trial=other)
    with pytest.raises(ValueError, match="has been trained"):
        model.search(*iris)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(twin(iris[0]), model(iris[0]))


@pytest.mark.filterwarnings("ignore:end_search returns")
def test_until_it_is_trained_another_trial_can_be_chosen(iris, mlp, quick):
    model = mlp().search(*iris, batch_size=32, learning_rate=0.01, **quick)
    for trial in (0, 1, 0):
        assert model.end_search(trial) is model and model.optimizer.iterations == 0
        assert model.layers[1].kernel.shape == (params_of(model, trial)["dense.units"], 3)
    with pytest.raises(ValueError, match="from 0 to 1"):
        model.end_search(2)


def test_a_model_changed_after_its_search_must_be_searched_again(iris, mlp, quick):
    model = mlp().search(*iris, **quick)
    model.compile("sgd", "sparse_categorical_crossentropy")
    with pytest.raises(ValueError, match="Search again"):
        model.fit(*iris)


def test_best_models_are_independent_and_trained_where_weights_were_kept(iris, mlp, quick):
    model = mlp().search(*iris, validation_data=iris, metric="loss", keep_checkpoints=1, **quick)
    first, second = model.best_models(2)
    assert type(first) is type(second) is plain.Sequential
    assert first.evaluate(*iris, verbose=0)[0] == pytest.approx(model.best_value_, 1e-4)
    assert second.optimizer.iterations == 0
    units = [best.layers[0].units for best in (first, second)]
    assert units == model.search_summary()["dense.units"].tolist()
    assert not {*map(id, first.weights)} & {*map(id, model.end_search().weights)}


@pytest.mark.filterwarnings("ignore:end_search returns")
def test_a_checkpoint_is_the_model_that_was_scored(iris, classifier, quick):
    stack = [layers.Dense(space.Int(4, 8)), layers.BatchNormalization(), layers.Dense(3, "softmax")]
    model = classifier(keras.Sequential(stack))
    model.search(*iris, validation_data=iris, metric="loss", keep_checkpoints=True, **quick)
    for trial in (1, 0):
        loss = model.end_search(trial).evaluate(*iris, verbose=0)[0]
        assert loss == pytest.approx(params_of(model, trial)["loss"], 1e-4)
    assert model.optimizer.iterations == 2 * 5
    assert model.end_search(0, trained=False).optimizer.iterations == 0


@pytest.mark.parametrize(("keep", "most_bytes", "n_kept"), [(2, 0, 2), (True, 1, 1)])
def test_only_the_best_checkpoints_are_kept(
    iris, mlp, quick, monkeypatch, keep, most_bytes, n_kept
):
    monkeypatch.setattr(checkpoints, "MOST_BYTES", most_bytes)
    model = mlp(units=8).search(
        *iris, metric="loss", keep_checkpoints=keep, **quick | {"n_trials": 4}
    )
    ranked = model.search_summary()["trial"].tolist()
    assert [trial in model._search.checkpoints for trial in ranked] == [
        i < n_kept for i in range(4)
    ]
    assert not any(trial.folds[0].artifact for trial in model._outcome.trials)
    with pytest.raises(ValueError, match="trained=False"):
        model.end_search(ranked[-1])


@pytest.mark.parametrize("way", ["sequential", "functional", "builder"])
def test_a_search_leaves_pretrained_layers_alone_and_fit_uses_them(iris, classifier, quick, way):
    base = keras.Sequential([keras.Input((4,)), layers.Dense(6), layers.BatchNormalization()])
    head = keras.searchable(lambda rate: keras.Sequential([base, layers.Dropout(rate)]))
    if way == "functional":
        inputs = keras.Input((4,))
        model = keras.Model(inputs, layers.Dropout(space.Real(0, 0.1))(base(inputs)))
    elif way == "builder":
        model = head(space.Real(0, 0.1))
    else:
        model = keras.Sequential([base, layers.Dropout(space.Real(0, 0.1))])
    before = base.get_weights()
    classifier(model).search(*iris, **quick | {"n_trials": 1}).end_search()
    np.testing.assert_equal(base.get_weights(), before)
    assert any(layer is base for layer in model.layers)


def test_the_users_other_variables_come_to_life_with_the_model(iris, quick):
    inputs, hidden = keras.Input((4,)), layers.Dense(space.Int(2, 3))
    code = hidden(inputs)
    encoder, decoder = keras.Model(inputs, code), keras.Sequential([layers.Dense(4)])
    model = keras.Model(inputs, decoder(code))
    model.compile("adam", "mse")
    x = iris[0]
    model.search(x, x, **quick | {"n_trials": 1}).fit(x, x, verbose=0)
    assert model.layers[1] is hidden and hidden.units == model.best_params_["dense.units"]
    np.testing.assert_allclose(decoder(encoder(x)), model(x))
    np.testing.assert_allclose(keras.Model(inputs, code)(x), hidden(x))


def test_a_subclassed_model_becomes_an_instance_of_its_class(iris, classifier, quick, tmp_path):
    @keras.searchable
    class Net(plain.Model):
        def __init__(self, depth, **kwargs):
            super().__init__(**kwargs)
            self.stack = [*(layers.Dense(4) for _ in range(depth)), layers.Dense(3, "softmax")]

        def call(self, x):
            for layer in self.stack:
                x = layer(x)
            return x

    model = classifier(Net(depth=space.Int(1, 2))).search(*iris, **quick)
    model.fit(*iris, verbose=0)
    assert type(model) is Net and len(model.stack) == model.best_params_["net.depth"] + 1
    model.save(tmp_path / "net.keras")
    loaded = plain.models.load_model(tmp_path / "net.keras", {"Net": Net})
    np.testing.assert_array_equal(loaded(iris[0]), model(iris[0]))


def test_a_searched_model_survives_pickling_before_its_search_ends(iris, mlp, quick):
    model = mlp().search(*iris, validation_data=iris, keep_checkpoints=True, **quick)
    twin = pickle.loads(pickle.dumps(model))
    assert twin.end_search().evaluate(*iris, verbose=0)[1] == pytest.approx(model.best_value_)
    assert not isinstance(model, plain.Model)


def test_a_frozen_base_can_be_thawed_after_a_search(iris, classifier, quick):
    base = keras.Sequential([keras.Input((4,)), layers.Dense(6)])
    base.trainable, before = False, base.get_weights()
    model = classifier(keras.Sequential([base, layers.Dense(space.Int(3, 4), "softmax")]))
    model.search(*iris, keep_checkpoints=True, **quick | {"n_trials": 1}).end_search()
    np.testing.assert_equal(base.get_weights(), before)
    base.trainable = True
    with pytest.raises(ValueError, match="has been trained"):
        classifier(model).search(*iris)
    model.fit(*iris, verbose=0)
    assert (base.get_weights()[0] != before[0]).all()
    classifier(model, optimizer=keras.optimizers.SGD(space.Real(0.1, 1)))
    with pytest.raises(keras.OpenChoicesError, match="learning_rate"):
        model.fit(*iris)


def test_layers_that_our_fit_has_trained_are_kept_out_of_a_later_search(iris, classifier, quick):
    shared = layers.Dense(4)

    def model():
        return classifier(keras.Sequential([shared, layers.Dense(3, "softmax")]))

    model().search(*iris, **quick).fit(*iris, verbose=0)
    with pytest.raises(ValueError, match="trained on these rows"):
        model().search(*iris, **quick)
