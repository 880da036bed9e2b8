import functools
import pickle
import subprocess
import sys

import joblib
import keras
import numpy as np
import optuna
import pandas as pd
import pytest
import scikeras.wrappers
import sklearn
import tensorflow as tf
from keras import layers
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import AutoKerasSearchCV, KerasClassifier, KerasRegressor, space, stop
from skhpo._keras.backends import fast as trainer
from skhpo._keras.callbacks import stopper


def quick(estimator, *space, **options):
    return AutoKerasSearchCV(estimator, *space, **{"n_trials": 2, "cv": 2, "epochs": 10} | options)


@pytest.fixture
def fits(monkeypatch):
    """Each call of the trainer: the model's starting weights, its rows and its used_options."""
    calls, fit = [], trainer.fit

    def record(model, rows, used_options):
        calls.append((model.get_weights(), rows, used_options))
        return fit(model, rows, used_options)

    monkeypatch.setattr(trainer, "fit", record)
    return calls


def first_column(rows):
    return rows.take(np.arange(len(rows)))[0][:, 0]


@pytest.mark.parametrize(
    ("outputs", "activation", "loss", "encode"),
    [
        (1, "sigmoid", "binary_crossentropy", lambda y: np.where(y, "other", "setosa")),
        (3, "softmax", "sparse_categorical_crossentropy", lambda y: y),
        (3, "softmax", "categorical_crossentropy", lambda y: np.eye(3)[y]),
        (2, "sigmoid", "binary_crossentropy", lambda y: np.c_[y > 0, y > 1].astype(int)),
    ],
    ids=["binary", "multi-class", "one-hot", "multi-label"],
)
def test_a_compiled_classifier_is_all_it_needs(
    outputs, activation, loss, encode, iris, mlp, plain_calls, capsys
):
    X, y = pd.DataFrame(iris[0]), encode(iris[1])
    cv = KFold(2, shuffle=True, random_state=0) if outputs == 2 else 2
    search = quick(mlp(outputs, activation, loss), cv=cv, epochs=None).fit(X, y)
    assert (search.metric_, search.direction_) == ("accuracy", "maximize")
    assert min(search.best_score_, search.score(X, y)) > 0.85
    assert search.predict(X).shape == y.shape
    assert search.cv_results_["params"][0] == {"batch_size": 32, "learning_rate": 0.03}
    assert isinstance(search.best_estimator_, scikeras.wrappers.KerasClassifier)
    assert type(search.best_estimator_.model_) is keras.Sequential
    assert (plain_calls, *capsys.readouterr()) == ([], "", "")


@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_regressor_is_scored_by_its_first_metric(n_targets, linear, mlp):
    X, y = linear[0], np.c_[linear[1], -linear[1]] if n_targets == 2 else linear[1]
    search = quick(mlp(n_targets, None, "mse", metrics=["mae"])).fit(X, y)
    assert is_regressor(search)
    assert not hasattr(search, "predict_proba")
    assert (search.metric_, search.direction_) == ("mae", "minimize")
    assert search.score(X, y) == pytest.approx(-mean_absolute_error(y, search.predict(X)), rel=1e-5)
    assert search.search_summary()["mae"].iloc[0] == -search.best_score_ < 0.4


@pytest.mark.parametrize("shape", [(8, 8, 1), (8, 8)], ids=["images", "sequences"])
def test_a_builder_can_read_the_data_from_meta(shape):
    def build(meta):
        body = layers.Conv2D(4, 3) if len(meta["X_shape_"]) == 4 else layers.GRU(16)
        head = layers.Dense(meta["n_classes_"], "softmax")
        model = keras.Sequential([keras.Input(meta["X_shape_"][1:]), body, layers.Flatten(), head])
        model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
        return model

    X, y = load_digits(n_class=4, return_X_y=True)
    search = quick(build, n_trials=1, epochs=5)
    assert is_classifier(search)
    search.fit(X.reshape(-1, *shape) / 16, y)
    assert search.metric_ == "sparse_categorical_crossentropy"
    assert (search.predict(X.reshape(-1, *shape) / 16) == y).mean() > 0.9


def test_it_works_in_around_and_under_other_estimators(iris, mlp):
    X, y = iris
    inside = make_pipeline(StandardScaler(), quick(mlp(), n_trials=1))
    assert cross_val_score(inside, X, y, cv=3).min() > 0.75  # unstratified folds would give 0
    proba = cross_val_predict(quick(mlp(), n_trials=1), X, y, cv=2, method="predict_proba")
    assert proba.shape == (150, 3)

    pipeline = Pipeline([("pca", PCA()), ("net", KerasClassifier(mlp(), random_state=3))])
    around = quick(pipeline, {"pca__n_components": [2, 3], "net__model__units": [6, 9]}).fit(X, y)
    keys = {"pca__n_components", "net__model__units", "net__learning_rate", "net__batch_size"}
    assert around.best_params_.keys() == around.search_space_.keys() == keys
    rebuilt = clone(pipeline).set_params(**around.best_params_, net__epochs=10, net__verbose=0)
    np.testing.assert_array_equal(rebuilt.fit(X, y).predict_proba(X), around.predict_proba(X))


def test_each_architecture_is_traced_once_for_all_folds_and_rates(iris, mlp, traces):
    grid = {"units": [4, 8], "learning_rate": [0.01, 0.1], "batch_size": [16, 32]}
    quick(mlp(), grid, n_trials=None, racing=False, epochs="auto").fit(*iris)
    assert sorted(traces) == sorted(["train", "test"] * 2)


def test_scores_depend_neither_on_order_nor_on_where_they_ran(iris):
    class Scale(layers.Layer):
        def __init__(self, factors):
            super().__init__()
            self.factors = factors

        def call(self, x):
            return x * self.factors

    def build(rate=0.2):
        middle = [Scale(np.float32([1, 2, 3, 4])), layers.Lambda(lambda x: keras.ops.tanh(x))]
        model = keras.Sequential([*middle, layers.Dropout(rate), layers.Dense(3, "softmax")])
        loss = keras.losses.sparse_categorical_crossentropy
        model.compile("adam", lambda y, p: 2 * loss(y, p))
        return model

    def run(rates, n_jobs):
        search = quick(build, {"rate": rates}, infer_space=False, racing=False, n_jobs=n_jobs)
        search = clone(search).fit(*iris)
        return search, search.search_summary().set_index("rate")["loss"].to_dict()

    search, serial = run([0.2, 0.4], 1)
    assert run([0.2, 0.4], None)[1] == serial
    assert run([0.4], 1)[1][0.4] == serial[0.4]
    assert run([0.2, 0.4], 2)[1] == pytest.approx(serial, rel=1e-5)
    restored = pickle.loads(pickle.dumps(search))
    np.testing.assert_array_equal(restored.predict_proba(iris[0]), search.predict_proba(iris[0]))
    assert restored.score(*iris) == search.score(*iris)


def test_a_saved_search_opens_in_another_process_and_its_model_goes_on(iris, tmp_path):
    class Head(keras.Model):
        def __init__(self, squash):
            super().__init__()
            self.squash, self.dense = squash, layers.Dense(3, "softmax")

        def call(self, x):
            return self.dense(self.squash(x))

    model = Head(lambda x: keras.ops.tanh(x))
    model.compile("adamw", "sparse_categorical_crossentropy", metrics=["accuracy"])
    search = quick(model, n_trials=1).fit(*iris)
    joblib.dump((search, *iris), tmp_path / "search.joblib")
    script = (
        "import joblib; search, X, y = joblib.load('search.joblib');"
        "search.best_estimator_.partial_fit(X, y); print(search.predict_proba(X)[:, 0].sum())"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    expected = search.best_estimator_.partial_fit(*iris).predict_proba(iris[0])[:, 0].sum()
    assert float(done.stdout) == pytest.approx(expected, rel=1e-5)
    assert not model.built


def test_a_copied_model_saves_as_plain_keras(iris, tmp_path):
    lookup, shared = layers.IntegerLookup(output_mode="multi_hot"), layers.Dense(4)
    lookup.adapt(np.arange(-3, 4))
    inputs = keras.Input((4,))
    joined = layers.Concatenate()([shared(shared(inputs)), lookup(keras.ops.cast(inputs, "int64"))])
    model = keras.Model(inputs, layers.Dense(3, "softmax")(keras.ops.cast(joined, "float32")))
    model.compile("adam", "sparse_categorical_crossentropy")
    search = pickle.loads(pickle.dumps(quick(model, n_trials=1).fit(*iris)))
    search.best_estimator_.model_.save(tmp_path / "best.keras")
    loaded = keras.saving.load_model(tmp_path / "best.keras")
    np.testing.assert_allclose(loaded(iris[0]), search.predict_proba(iris[0]), atol=1e-6)


def test_a_very_deep_model_can_be_copied():
    from skhpo.pickling import deep_copy

    model = keras.Sequential([keras.Input((1,)), *(layers.Rescaling(1, 1) for _ in range(250))])
    assert deep_copy(model)(np.zeros((1, 1))).numpy().item() == 250


@pytest.mark.parametrize("form", ["instance", "closure", "cached"])
def test_every_fit_starts_from_the_users_weights_and_leaves_them_alone(form, iris, fits):
    def pretrain():
        normalise = layers.Normalization()
        normalise.adapt(iris[0] * 3)
        base = [keras.Input((4,)), normalise, layers.Dense(5, trainable=False), layers.Dense(5)]
        return keras.Sequential(base)

    load = functools.cache(pretrain)
    base = None if form == "cached" else pretrain()

    def build(freeze=False):
        inputs, body = keras.Input((4,)), base or load()
        if freeze:
            body.trainable = False
        model = keras.Model(inputs, layers.Dense(3, "softmax")(body(inputs)))
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    grid = None if form == "instance" else {"freeze": [False, True]}
    search = quick(build() if form == "instance" else build, grid, racing=False).fit(*iris)
    base = base or load()
    original = base.get_weights()
    for weights in (start for start, _, _ in fits):
        np.testing.assert_equal(weights[:7], original)
    assert base.trainable and base.layers[-1].kernel.trainable
    trained = search.best_estimator_.model_.get_weights()
    np.testing.assert_equal(trained[:5], original[:5])
    assert np.array_equal(trained[5], original[5]) == search.best_params_.get("freeze", False)
    assert len(base._inbound_nodes) <= 1


def test_auto_epochs_watch_only_training_rows_and_the_refit_uses_all(linear, mlp, fits):
    X, y = np.c_[np.arange(120) / 120, linear[0]], linear[1][::-1]  # nothing to learn
    groups, splitter = np.arange(120) % 20, GroupKFold(2)
    options = {"n_trials": 1, "epochs": None, "n_jobs": 1}
    build = mlp(1, None, "mse", metrics=None)
    search = quick(build, cv=splitter, **options).fit(X, y, groups=groups)
    *folds, (_, rows, used_options) = fits
    for (train, _), (_, fitted, watched) in zip(splitter.split(X, y, groups), folds, strict=True):
        parts = (fitted, watched.validation_data)
        used, held = (np.rint(first_column(part) * 120).astype(int) for part in parts)
        assert sorted([*used, *held]) == train.tolist()
        assert not set(groups[used]) & set(groups[held])
    assert (len(rows), used_options.validation_data, used_options.epochs) == (
        120,
        None,
        search.best_epochs_,
    )
    assert search.best_estimator_.epochs == search.best_epochs_ < 100

    fits.clear()
    quick(build, cv=TimeSeriesSplit(2), refit=False, **options).fit(X, y)
    for _, fitted, watched in fits:
        assert first_column(fitted).max() < first_column(watched.validation_data).min()


def test_the_users_early_stopping_wins(iris, mlp, fits):
    early = keras.callbacks.EarlyStopping("val_auc", min_delta=9, patience=2, mode="max")
    build = mlp(1, "sigmoid", "binary_crossentropy", metrics=None)

    def with_auc():
        model = build()
        model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC()])
        return model

    search = quick(with_auc, epochs=None).fit(iris[0], iris[1] > 0, callbacks=[early])
    assert (search.best_epochs_, stopper(fits[-1][2].callbacks), early.best) == (3, None, None)


def test_a_wrappers_epochs_are_kept_unless_they_are_the_default(iris, mlp):
    wrapper = scikeras.wrappers.KerasClassifier(mlp(), epochs=4, batch_size=300)
    search = quick(wrapper, epochs=None).fit(*iris)
    assert (search.best_epochs_, search.cv_results_["params"][0]["batch_size"]) == (4, 300)
    assert quick(wrapper.set_params(epochs=1), epochs=None).fit(*iris).best_epochs_ > 4


@pytest.mark.parametrize("route", ["plain", "pipeline", "metadata routing"])
def test_sample_weights_reach_the_training_and_the_score(route, iris, mlp):
    X, y = np.tile(iris[0], (2, 1)), np.r_[iris[1], (iris[1] + 1) % 3]
    weights, cv = np.repeat([1, 1e-6], 150), StratifiedKFold(2, shuffle=True, random_state=0)
    build = mlp(metrics=None, weighted_metrics=["accuracy"])
    piped = make_pipeline(StandardScaler(), KerasClassifier(build))
    with sklearn.config_context(enable_metadata_routing=route == "metadata routing"):
        search = quick(piped if route == "pipeline" else build, n_trials=1, cv=cv)
        assert search.fit(X, y, sample_weight=weights).best_score_ > 0.85


def test_what_is_inferred_yields_to_what_the_user_controls(iris, mlp):
    def inferred(estimator, grid=None, y=iris[1], **options):
        search = quick(estimator, grid, n_trials=1, epochs=1, refit=False, **options)
        return search.fit(iris[0], y).search_space_

    def with_optimizer(make):
        def build(lr=0.5):
            model = mlp()()
            model.compile(make(lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
            return model

        return build

    sgd = with_optimizer(keras.optimizers.SGD)
    decay = keras.optimizers.schedules.CosineDecay
    assert inferred(sgd)["learning_rate"] == space.Real(1e-3, 1.5, log=True)
    assert inferred(sgd, {"lr": [0.1, 0.2]}).keys() == {"lr", "batch_size"}
    assert inferred(with_optimizer(lambda lr: keras.optimizers.SGD(decay(lr, 9)))).keys() == {
        "batch_size"
    }
    named = {"optimizer__learning_rate": [0.1], "fit__batch_size": [9]}
    assert inferred(sgd, named) == named
    assert inferred(sgd, infer_space=False) == {}
    assert "learning_rate" not in inferred(sgd, {"optimizer": [keras.optimizers.Lion(0.01)]})
    skewed = np.r_[np.zeros(120), np.ones(20), np.full(10, 2)]
    assert "class_weight" in inferred(sgd, y=skewed, scoring="f1_macro")
    assert "class_weight" not in inferred(sgd, y=skewed)
    assert "class_weight" not in inferred(sgd, scoring="balanced_accuracy")


def test_a_fold_that_lacks_a_class_is_still_scored_right(iris, mlp):
    cv = [(np.arange(50, 150), np.arange(0, 150, 3))]
    assert 0.55 < quick(mlp(), cv=cv, n_trials=1, epochs=30).fit(*iris).best_score_ < 0.67


def test_any_optuna_sampler_can_drive_it(iris, mlp, capfd):
    sampler = optuna.samplers.GridSampler({"units": [4, 6]})
    search = quick(mlp(), {"units": [4, 6]}, sampler=sampler, infer_space=False, n_trials=9)
    assert sorted(clone(search).fit(*iris).cv_results_["param_units"]) == [4, 6]
    assert clone(quick(mlp(), sampler=optuna.samplers.NSGAIISampler())).fit(*iris).n_fits_ > 2
    assert "Trial" not in capfd.readouterr().err


def test_candidates_that_cannot_be_built_or_diverge_fail_and_never_win(linear, mlp):
    grid = [{"units": [-1, 4]}, {"learning_rate": [1e9], "optimizer": ["sgd"]}]
    search = quick(mlp(1, None, "mse", metrics=None), grid, n_trials=9, infer_space=False)
    with pytest.warns(FitFailedWarning, match="loss became"), pytest.warns(UserWarning):
        search.fit(*linear)
    assert sorted(search.cv_results_["status"]) == ["complete", "failed", "failed"]
    assert search.best_params_ == {"units": 4}
    with pytest.raises(ValueError, match=r"(?s)All the .* first cause: .*units"):
        search.set_params(param_distributions={"units": [-1, -2]}).fit(*linear)


def uncompiled():
    return keras.Sequential([layers.Dense(3)])


def wrong_input():
    model = keras.Sequential([keras.Input((7,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def by_loss(loss="mse"):
    model = keras.Sequential([layers.Dense(1)])
    model.compile("sgd", loss)
    return model


def by_target(meta):
    model = keras.Sequential([layers.Dense(3 if meta["target_type_"] == "multiclass" else 1)])
    is_classes = meta["target_type_"] == "multiclass"
    model.compile("sgd", "sparse_categorical_crossentropy" if is_classes else "mse")
    return model


def trained():
    model = by_loss()
    model.fit(np.ones((2, 4)), np.ones(2), verbose=0)
    return model


@pytest.mark.parametrize(
    ("make", "fit_params", "message"),
    [
        (lambda b: quick(b, {"unit": [4]}), {}, "Did you mean 'units'"),
        (lambda b: quick(b, {"model__unit": [4]}), {}, "Did you mean 'model__units'"),
        (lambda b: quick(b, {"optimizer__beta1": [0.5]}), {}, "Did you mean 'optimizer__beta_1'"),
        (
            lambda b: quick(make_pipeline(KerasClassifier(b)), {"units": [4]}),
            {},
            "classifier__units",
        ),
        (lambda b: quick(b, {"units": [4], "model__units": [8]}), {}, "Keep one"),
        (lambda b: quick(b, {"batch_size": [4]}), {"batch_size": 8}, "Keep one"),
        (lambda b: quick(b, {"epochs": [4]}), {}, "Keep one"),
        (lambda b: quick(b), {"sample_weight": [1, 2]}, "2 entries"),
        (lambda b: quick(b), {"batchsize": 8}, "Did you mean 'batch_size'"),
        (lambda b: quick(lambda units: b(units)), {}, "needs 'units'"),
        (lambda b: quick(wrong_input), {}, r"expected .*7"),
        (lambda b: quick(uncompiled), {}, "not compiled"),
        (lambda b: quick(uncompiled()), {}, "not compiled"),
        (lambda b: quick(lambda: None), {}, "`return` missing"),
        (lambda b: quick(by_loss, {"loss": ["mse", "mae"]}), {}, "differ in their loss"),
        (lambda b: quick(by_loss, stop=stop.TargetReached(0.1)), {}, r"TargetReached\(-0.1\)"),
        (lambda b: quick(by_target), {}, "task='classification'"),
        (lambda b: quick(trained()), {}, "has been trained"),
        (lambda b: quick(KerasRegressor(b), task="classification"), {}, "contradicts"),
        (lambda b: quick(make_pipeline(PCA(), StandardScaler())), {}, "KerasClassifier"),
        (
            lambda b: quick(make_pipeline(PCA(), KerasClassifier(b))),
            {"validation_data": ([[0] * 4], [0])},
            "without passing through",
        ),
    ],
)
def test_mistakes_are_named_before_any_training(make, fit_params, message, iris, mlp, fits):
    with pytest.raises((ValueError, TypeError), match=message):
        make(mlp()).fit(*iris, **fit_params)
    assert fits == []


def test_settings_of_the_main_thread_reach_overlapping_fits(iris, mlp, monkeypatch):
    policies, build = [], mlp()
    monkeypatch.setattr(
        trainer, "fit", lambda model, *rest: policies.append(model.dtype_policy.name) or {}
    )
    keras.config.set_dtype_policy("float64")
    try:
        quick(build).fit(*iris)
    finally:
        keras.config.set_dtype_policy("float32")
    assert set(policies) == {"float64"}


def test_the_deadline_cuts_a_fit_short(iris, mlp):
    wrapper, grid = KerasClassifier(mlp(), epochs=2), {"epochs": [2, 10**9]}
    search = AutoKerasSearchCV(wrapper, grid, infer_space=False, timeout=3, cv=2).fit(*iris)
    assert (search.stop_reason_, search.cv_results_["params"]) == ("timeout", [{"epochs": 2}])


def test_accuracy_does_not_rank_a_regression(linear, mlp):
    search = quick(mlp(1, None, "mse", metrics=["accuracy"]), epochs=1).fit(*linear)
    assert (search.metric_, search.direction_) == ("mean_squared_error", "minimize")


def test_tensors_count_as_arrays_and_batches_are_refused(iris, mlp):
    search = quick(mlp(), epochs=1)
    expected = search.fit(*iris).best_score_
    assert search.fit(*map(tf.constant, iris)).best_score_ == expected
    with pytest.raises(TypeError, match="comes in batches"):
        search.fit(tf.data.Dataset.from_tensor_slices(iris).batch(8))
