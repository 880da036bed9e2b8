import logging
import threading

import numpy as np
import pytest
import tensorflow as tf

from skhpo import KerasRegressor, ProgressiveGridSearchCV, keras, space

X = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
Y = X @ np.float32([1, 2, 3])


@pytest.fixture
def line(dense):
    def build():
        model = keras.Sequential([keras.Input((3,)), dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        return model

    return build


def test_spaces_in_callbacks_and_epochs_reach_each_fit(line, small_search, by_hand):
    def slowing(factor):  # nothing improves by this much, so the rate falls after each epoch
        return keras.callbacks.ReduceLROnPlateau("loss", factor, patience=0, min_delta=1e9)

    search = small_search(line, {"epochs": [3, 4]}, epochs=None, racing=False)
    results = search.fit(X, Y, callbacks=[slowing(space.Categorical([0.1, 0.9]))]).cv_results_
    assert len(results["params"]) == 4
    for params, score in zip(results["params"], results["split0_test_score"], strict=True):
        (factor,) = (value for name, value in params.items() if name != "epochs")
        assert -score == by_hand(line(), X, Y, epochs=params["epochs"], callbacks=[slowing(factor)])
    assert search.best_estimator_.history_["learning_rate"][-1] == pytest.approx(0.1 * 0.9**2)


def test_a_searchable_function_makes_each_trials_data_set(line, by_hand, caplog):
    @keras.searchable
    def batches(size):
        return tf.data.Dataset.from_tensor_slices((X[16:], Y[16:])).batch(size)

    model, data = line(), batches(space.Categorical([4, 16]))
    with caplog.at_level(logging.WARNING):
        model.search(data, validation_data=(X[:16], Y[:16]), epochs=2, infer_space=False, verbose=0)
    assert list(model.best_params_.values()) == [4]
    assert model.best_value_ == by_hand(line(), X, Y, batch_size=4, shuffle=False)
    model.fit(data, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 2 * 4
    assert "retracing" not in caplog.text


def test_curves_hold_raced_out_fits_and_reach_the_study(line, caplog, capfd):
    model = line()
    rates = [0.1, 0.05, 0.08, 0.03, 1e-5, 1e-6, 1e-7, 1e-8]
    first = [{"learning_rate": rate} for rate in rates[:4]]
    model.search(X, Y, epochs=12, learning_rate=rates, batch_size=32, initial=first, verbose=0)
    by_trial = model.curves_.groupby("trial")
    lengths, status = by_trial.epoch.max(), by_trial.status.first()
    assert set(lengths[status == "complete"]) == {12}
    assert 0 < lengths[status != "complete"].max() < 12
    for trial in model.to_study().trials:
        curve = by_trial.get_group(trial.number).val_loss.tolist()
        assert list(trial.intermediate_values.values()) == pytest.approx(curve)
    assert "retracing" not in caplog.text + capfd.readouterr().err


@pytest.mark.parametrize("has_input", [True, False])
@pytest.mark.parametrize("y", [Y, X], ids=["numbers", "rows"])
def test_a_data_set_without_batches_is_named_as_the_cause(y, has_input, dense):
    model = keras.Sequential([*[keras.Input((3,))] * has_input, dense(y[0].size)])
    model.compile("sgd", "mse")
    data = tf.data.Dataset.from_tensor_slices((X, y))
    with pytest.raises(ValueError, match=r"\.batch\(32\)"):
        model.search(data, validation_data=data, epochs=1, n_trials=1, verbose=0)


def test_a_loop_over_a_space_is_named_as_the_cause():
    with pytest.raises(TypeError, match="searchable"):
        range(space.Int(1, 3))


@pytest.mark.parametrize("front", ["auto", "grid", "model"])
def test_a_callback_that_cannot_be_copied_is_named(front, line, small_search):
    class Locking(keras.callbacks.Callback):
        def __init__(self):
            self.lock = threading.Lock()

    fit = {
        "auto": small_search(line).fit,
        "grid": ProgressiveGridSearchCV(KerasRegressor(line), {"epochs": [1]}).fit,
        "model": line().search,
    }[front]
    with pytest.raises(TypeError, match="callback Locking, which cannot be copied"):
        fit(X, Y, callbacks=[keras.callbacks.TerminateOnNaN(), Locking()])
