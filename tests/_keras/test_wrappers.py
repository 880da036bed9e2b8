import copy
import pickle
import random
import threading

import keras
import numpy as np
import pandas as pd
import pytest
import scikeras.wrappers
import scipy.sparse
import tensorflow as tf
from keras import layers
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV

from skhpo import KerasClassifier, KerasRegressor, ProgressiveGridSearchCV
from skhpo._keras.conversion import convert

QUIET = {"epochs": 8, "verbose": 0, "random_state": 0}


def test_wrappers_say_what_they_are(mlp):
    assert is_classifier(KerasClassifier(mlp()))
    assert is_regressor(KerasRegressor(mlp()))
    assert is_classifier(ProgressiveGridSearchCV(scikeras.wrappers.KerasClassifier(mlp()), {}))


def test_scikeras_own_wrapper_gets_stratified_folds_and_its_learning_rate(iris, mlp, plain_calls):
    wrapper = scikeras.wrappers.KerasClassifier(mlp(), epochs=8)
    grid = {"optimizer__learning_rate": [1e-7, 0.05]}
    search = ProgressiveGridSearchCV(wrapper, grid, cv=3, scoring="roc_auc_ovr").fit(*iris)
    untrained, trained = search.cv_results_["mean_test_score"]
    assert trained > max(0.95, untrained + 0.1)
    assert search.best_estimator_.model_.optimizer.learning_rate.numpy() == pytest.approx(0.05)
    assert (type(wrapper), plain_calls) == (scikeras.wrappers.KerasClassifier, [])


def test_a_search_scores_as_gridsearchcv_does_with_the_same_wrapper(iris, mlp):
    wrapper, grid = KerasClassifier(mlp(), **QUIET), {"units": [4, 8], "batch_size": [16, 50]}
    options = {"cv": 2, "scoring": "neg_log_loss", "refit": False}
    ours = ProgressiveGridSearchCV(wrapper, grid, **options).fit(*iris)
    theirs = GridSearchCV(wrapper, grid, **options).fit(*iris)
    for key in ("split0_test_score", "split1_test_score"):
        np.testing.assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])


def test_a_subclass_of_scikeras_keeps_its_overrides(iris, mlp):
    class Own(scikeras.wrappers.KerasClassifier):
        def _keras_build_fn(self, units=4):
            return mlp()(units)

        @staticmethod
        def scorer(y_true, y_pred, **kwargs):
            return 0.123

    search = ProgressiveGridSearchCV(Own(), {"units": [5]}, cv=2).fit(*iris)
    assert search.best_score_ == 0.123
    assert is_classifier(search)
    restored = pickle.loads(pickle.dumps(search)).best_estimator_
    assert isinstance(restored, Own)
    assert restored.model_.layers[0].units == 5


class Jitter(layers.Layer):
    def build(self, shape):
        self.shift = self.add_weight(shape[1:], lambda s, dtype: tf.random.normal(s))

    def call(self, x):
        shape = keras.ops.shape(x)
        return x + self.shift + 0.1 * (keras.random.normal(shape) + tf.random.normal(shape))


@pytest.mark.parametrize("seed", [lambda n: n, np.int64, np.random.RandomState])
def test_every_kind_of_seed_decides_the_fit_and_leaves_global_state_alone(seed, linear):
    def build():
        model = keras.Sequential([Jitter(), layers.Dropout(0.2), layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    def weights(n):
        wrapper = KerasRegressor(build, verbose=0, random_state=seed(n))
        return wrapper.fit(*linear).model_.get_weights()[-2]

    np.random.seed(5)
    np.random.normal()  # leaves a second value cached
    before = random.getstate(), np.random.get_state()
    first = weights(1)
    assert not np.allclose(first, weights(2))
    np.testing.assert_array_equal(first, weights(1))
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)


def test_another_thread_that_draws_random_numbers_does_not_shift_a_seeded_fit(iris, mlp):
    def disturbed():
        other = threading.Thread(target=random.random)
        other.start()
        other.join()
        return mlp()()

    calm, noisy = (KerasClassifier(build, **QUIET).fit(*iris) for build in (mlp(), disturbed))
    np.testing.assert_equal(calm.model_.get_weights(), noisy.model_.get_weights())


def test_class_weight_multiplies_the_sample_weights_without_changing_them(iris, mlp):
    X, y = iris[0], np.array(["a", "b", "c"])[iris[1]]
    weights = np.full(len(y), 2.0)
    by_class = KerasClassifier(mlp(), class_weight={"b": 5}, **QUIET).fit(X, y, weights)
    by_row = KerasClassifier(mlp(), **QUIET).fit(X, y, np.where(y == "b", 10, 2))
    assert (weights == 2).all()
    np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))
    assert by_class.predict_proba(X[:1]).shape == (1, 3)
    with pytest.raises(ValueError, match="class_weight names 1"):
        KerasClassifier(mlp(), class_weight={1: 5}).fit(X, y)


@pytest.mark.parametrize(
    "form", [pd.DataFrame, np.ndarray.tolist, scipy.sparse.csr_matrix, scipy.sparse.coo_array]
)
def test_data_as_users_hold_it_gives_the_result_of_clean_arrays(form, iris, mlp):
    X, y = iris
    clean = KerasClassifier(mlp(), **QUIET).fit(X.astype("float32"), y)
    labels = pd.Series(np.array(["a", "b", "c"])[y], dtype="category")
    other = KerasClassifier(mlp(), **QUIET).fit(form(X), labels)
    np.testing.assert_array_equal(other.predict_proba(form(X)), clean.predict_proba(X))
    assert other.score(form(X), labels) == clean.score(X, y)


def test_a_dataframe_of_mixed_numbers_works_and_one_with_text_names_the_remedy(iris, mlp):
    frame = pd.DataFrame(iris[0], columns=list("abcd")).assign(flag=True, n=pd.array([1] * 150))
    fitted = KerasClassifier(mlp(), **QUIET).fit(frame, iris[1])
    assert fitted.score(frame, iris[1]) > 0.8
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[frame.columns[::-1]])
    with pytest.raises(ValueError, match="OneHotEncoder"):
        KerasClassifier(mlp()).fit(frame.assign(town="x"), iris[1])


LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.mark.parametrize(
    ("outputs", "activation", "loss", "labels"),
    [
        (3, "softmax", "categorical_crossentropy", [0, 1, 2]),
        (3, None, LOGITS, ["x", "y", "z"]),
        (4, "softmax", "sparse_categorical_crossentropy", [1, 2, 3]),
        (1, None, keras.losses.BinaryCrossentropy(from_logits=True), [False, True, True]),
        (1, None, "hinge", [-1, 1, 1]),
        (2, "softmax", "categorical_crossentropy", ["no", "yes", "yes"]),
    ],
)
def test_labels_are_encoded_as_the_compiled_loss_needs(
    outputs, activation, loss, labels, iris, mlp
):
    X, y = iris[0], np.array(labels)[iris[1]]
    fitted = KerasClassifier(mlp(outputs, activation, loss), **QUIET).fit(X, y)
    proba = fitted.predict_proba(X)
    assert fitted.score(X, y) > 0.85
    assert proba.min() >= 0
    np.testing.assert_allclose(proba.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(fitted.classes_[proba.argmax(axis=1)], fitted.predict(X))


def test_an_output_layer_of_the_wrong_size_is_refused(iris, linear, mlp):
    with pytest.raises(ValueError, match="2 outputs, but y has 3 classes"):
        KerasClassifier(mlp(2)).fit(*iris)
    with pytest.raises(ValueError, match="one unit per target"):
        KerasRegressor(mlp(2, None, "mse")).fit(*linear)


def test_partial_fit_continues_where_fit_starts_afresh(iris, mlp):
    X, y = iris
    wrapper = KerasClassifier(mlp(), verbose=0, random_state=0)
    wrapper.partial_fit(X[:100], y[:100], classes=[0, 1, 2]).partial_fit(X, y)
    assert (len(wrapper.history_["loss"]), wrapper.model_.optimizer.iterations.numpy()) == (2, 9)
    assert wrapper.fit(X, y).model_.optimizer.iterations.numpy() == 5


@pytest.mark.parametrize(
    ("params", "read", "expected"),
    [
        ({"learning_rate": 1}, lambda m: m.optimizer.learning_rate.numpy(), 1),
        ({"optimizer": "rmsprop"}, lambda m: type(m.optimizer).__name__, "RMSprop"),
        ({"optimizer": "adam"}, lambda m: round(float(m.optimizer.learning_rate), 3), 0.03),
        ({"optimizer": "sgd", "optimizer__momentum": 0.5}, lambda m: m.optimizer.momentum, 0.5),
        ({"optimizer__beta_1": 0.5}, lambda m: m.optimizer.beta_1, 0.5),
        ({"loss": "mae"}, lambda m: m.loss.__name__, "mean_absolute_error"),
        ({"loss__delta": 0.1}, lambda m: m.loss._fn_kwargs["delta"], 0.1),
        ({"units": 3}, lambda m: m.layers[0].units, 3),
        ({"model__units": 5}, lambda m: m.layers[0].units, 5),
        ({"batch_size": 60}, lambda m: m.optimizer.iterations.numpy(), 2),
        ({"compile__run_eagerly": True}, lambda m: m.run_eagerly, True),
    ],
)
def test_each_key_reaches_a_model_that_compiles_itself(params, read, expected, linear, mlp):
    build = mlp(1, None, "huber", metrics=None)
    wrapper = KerasRegressor(build, model__units=2, fit__batch_size=120, verbose=0)
    assert read(clone(wrapper.set_params(**params)).fit(*linear).model_) == expected


def test_a_builders_own_learning_rate_is_used_in_place_of_the_optimizers(linear):
    def build(learning_rate=0.1):
        model = keras.Sequential([layers.Dense(1)])
        model.compile(keras.optimizers.SGD(learning_rate / 2), "mse")
        return model

    for key in ("learning_rate", "optimizer__learning_rate", "model__learning_rate"):
        fitted = KerasRegressor(build, verbose=0).set_params(**{key: 0.02}).fit(*linear)
        assert fitted.model_.optimizer.learning_rate.numpy() == pytest.approx(0.01)


def test_an_uncompiled_model_is_compiled_from_the_wrapper(linear):
    optimizer = keras.optimizers.Adam(0.1)
    wrapper = scikeras.wrappers.KerasRegressor(
        lambda: keras.Sequential([layers.Dense(1)]), loss="mse", optimizer=optimizer, **QUIET
    )
    fitted = convert(wrapper).set_params(optimizer__beta_1=0.5).fit(*linear)
    assert fitted.score(*linear) > 0.9
    assert (fitted.model_.optimizer.beta_1, optimizer.built) == (0.5, False)


def test_importing_us_leaves_keras_able_to_pickle_lambda_layers():
    model = keras.Sequential([keras.Input((1,)), layers.Lambda(lambda x: x * 3)])
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin(np.ones((1, 1))).numpy().item() == 3


def test_wrappers_deep_inside_other_estimators_are_mended_and_may_use_threads(iris, mlp):
    wrapper = scikeras.wrappers.KerasClassifier(mlp(), epochs=8)
    inner = ProgressiveGridSearchCV(wrapper, {"units": [4]}, cv=2)
    outer = ProgressiveGridSearchCV(inner, {"estimator__batch_size": [16]}, cv=2, refit=False)
    assert outer.fit(*iris).best_score_ > 0.8
