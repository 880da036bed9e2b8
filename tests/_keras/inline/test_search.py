import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.model_selection import TimeSeriesSplit

from skhpo import keras, space, stop
from skhpo._keras.backends import fast as trainer
from skhpo.keras import layers


def scores(model):
    return model.search_summary().sort_values("trial").iloc[:, 1].tolist()


def test_one_added_line_tunes_the_rate_and_the_batch_size(iris, mlp):
    model = mlp(units=8, optimizer="adam")
    model.search(*iris, n_trials=6, epochs=8, verbose=0)
    table = model.search_summary().set_index("trial")
    assert sorted(model.search_space_) == ["batch_size", "learning_rate"]
    assert (model.metric_, model.direction_) == ("accuracy", "maximize")
    assert table.loc[0, ["learning_rate", "batch_size"]].tolist() == [0.001, 32]
    assert model.best_value_ == table["accuracy"].max() > max(0.8, table.loc[0, "accuracy"])
    assert len(model.to_study().trials) == 6


def test_a_loss_is_minimised_and_leaves_out_penalties(iris, quick):
    x, y = iris[0][:, :3], iris[0][:, 3]
    model = keras.Sequential([layers.Dense(1, kernel_regularizer=keras.regularizers.L2(10.0))])
    model.compile("sgd", "mse")
    model.search(x, y, validation_data=(x, y), keep_checkpoints=True, **quick).end_search()
    assert model.direction_ == "minimize" and model.best_value_ == min(scores(model))
    assert model.best_value_ == pytest.approx(np.mean((model(x).numpy().ravel() - y) ** 2), 1e-4)


def test_rate_and_batch_size_take_a_space_or_one_value(iris, mlp, quick):
    model = mlp(units=8).search(*iris, batch_size=[10, 50], learning_rate=0.25, **quick)
    assert sorted(model.search_summary()["batch_size"]) == [10, 50]
    assert float(model.end_search().optimizer.learning_rate) == 0.25
    nothing_open = mlp(units=8).search(*iris, batch_size=10, learning_rate=0.1, **quick)
    assert nothing_open.best_params_ == {} and len(scores(nothing_open)) == 1


def test_the_inferred_rate_suits_every_optimizer_and_leaves_the_users_own_alone(iris, mlp, quick):
    quick["n_trials"] = 1
    either = mlp(optimizer=space.Categorical(["adam", "sgd"])).search(*iris, **quick)
    assert either.search_space_["learning_rate"] == space.Real(1e-4, 0.5, log=True)
    schedule = keras.optimizers.schedules.CosineDecay(space.Real(0.01, 0.1), 10)
    scheduled = mlp(optimizer=keras.optimizers.Adam(schedule))
    assert "learning_rate" not in scheduled.search(*iris, **quick).search_space_
    with pytest.raises(ValueError, match="also set by the space"):
        scheduled.search(*iris, learning_rate=0.1)


def test_the_same_arguments_give_the_same_search_on_any_number_of_threads(iris, mlp, quick):
    def run(**options):
        model = mlp()
        model.add(layers.Dropout(0.1)).search(*iris, metric="loss", **quick | options)
        return scores(model)

    assert run() == run(n_jobs=1) != run(random_state=1)


def test_workers_in_other_processes_give_the_same_scores_and_their_weights(iris, classifier, quick):
    class Twice(keras.layers.Layer):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def call(self, x):
            return self.factor * x

    def run(n_jobs):
        model = classifier(keras.Sequential([Twice(space.Real(1, 2)), layers.Dense(3, "softmax")]))
        options = {"validation_data": iris, "metric": "loss", "keep_checkpoints": True}
        return model.search(*iris, n_jobs=n_jobs, **options, **quick).end_search()

    far = run(2)
    assert scores(far) == pytest.approx(scores(run(1)))
    assert far.evaluate(*iris, verbose=0)[0] == pytest.approx(far.best_value_, 1e-4)


def test_resume_adds_new_trials_and_refuses_other_conditions(iris, mlp, quick):
    model = mlp().search(*iris, **quick)
    before = scores(model)
    model.end_search().search(*iris, resume=True, **quick)
    assert scores(model)[:2] == before and len(scores(model)) == 4
    assert not model.search_summary().duplicated(list(model.search_space_)).any()
    with pytest.raises(ValueError, match="change in the epochs"):
        model.search(*iris, resume=True, **quick | {"epochs": 3})
    with pytest.raises(ValueError, match="change in the data"):
        model.search(iris[0] + 1, iris[1], resume=True, **quick)
    assert len(scores(model)) == 4 and len(scores(model.search(*iris, **quick))) == 2


def test_a_history_stands_in_for_fits_until_the_model_changes(iris, mlp, quick, tmp_path):
    options = quick | {"history": tmp_path / "runs.joblib", "validation_data": iris}
    first = mlp().search(*iris, **options)
    again = mlp().search(*iris, keep_checkpoints=True, **options)
    assert (first.n_fits_, again.n_fits_, again.n_reused_) == (2, 0, 2)
    assert again.end_search().evaluate(*iris, verbose=0)[1] == pytest.approx(first.best_value_)
    with pytest.warns(UserWarning, match="not reused"):
        other = mlp(optimizer=keras.optimizers.Adam(0.03, beta_1=0.5)).search(*iris, **options)
    assert other.n_reused_ == 0


def test_a_combination_that_cannot_be_built_fails_and_points_at_the_layer(images, classifier):
    first = layers.Conv2D(2, space.Categorical([9, 3, 7]), name="wide")
    model = keras.Sequential([first, layers.MaxPooling2D(3, name="pool"), layers.Flatten()])
    classifier(model.add(layers.Dense(10, "softmax")))
    with pytest.warns(FitFailedWarning) as caught:
        model.search(*images, epochs=1, batch_size=50, learning_rate=0.01, verbose=0)
    assert f"Conv2D 'wide' at {__file__}:" in str(caught[0].message)
    assert f"MaxPooling2D 'pool' at {__file__}:" in str(caught[0].message)
    assert model.search_summary()["status"].tolist() == ["complete", "failed", "failed"]
    with pytest.raises(ValueError, match="failed, so choose another"):
        model.end_search(model.search_summary()["trial"].iloc[-1])
    assert model.end_search().get_layer("wide").kernel_size == (3, 3)


def test_a_model_that_can_never_be_built_raises_before_training(images, classifier):
    inputs = keras.Input((8, 8, 1))
    model = classifier(keras.Model(inputs, layers.Conv2D(2, space.Int(9, 11), name="big")(inputs)))
    with pytest.raises(ValueError, match="Conv2D 'big' at"):
        model.search(*images)


def test_a_lagging_trial_is_stopped_early_and_never_wins(iris, mlp):
    options = {"epochs": 16, "batch_size": 32, "metric": "loss", "n_jobs": 1, "verbose": 0}
    options["learning_rate"] = [1e-6, 1e-5, 1e-4, 0.01, 0.02, 0.03, 0.04]
    raced, full = (mlp(units=8).search(*iris, racing=on, **options) for on in (True, False))
    cut = [trial for trial in raced._outcome.trials if trial.status == "raced_out"]
    assert cut and all(t.folds[0].epochs < 16 and -t.score > raced.best_value_ for t in cut)
    assert set(full.search_summary()["status"]) == {"complete"}
    assert (raced.best_params_, raced.best_value_) == (full.best_params_, full.best_value_)


def test_a_target_is_in_the_scorers_sign_as_in_every_search(iris, mlp, quick):
    model = mlp().search(
        *iris, metric="loss", stop=stop.TargetReached(-100), **quick | {"n_trials": 8}
    )
    assert model.stop_reason_ == "stop_rule"


def test_auto_epochs_stop_early_and_cv_scores_every_fold(iris, mlp):
    model = mlp(units=8).search(*iris, cv=3, n_trials=1, learning_rate=0.3, verbose=0)
    assert model.search_summary()["n_splits_run"].tolist() == [3]
    assert model.best_epochs_ < 90 and model.best_value_ > 0.85


@pytest.fixture
def split(monkeypatch):
    """Search, and give the rows that each fit trained on and watched."""

    def run(model, x, y, **options):
        fits, fit = [], trainer.fit

        def record(model, rows, used):
            fits.append((rows, used))
            fit(model, rows, used)

        def numbers(rows):
            return np.rint(rows.as_arrays()[0][:, 0] * len(x)).astype(int)

        monkeypatch.setattr(trainer, "fit", record)
        stop = keras.callbacks.EarlyStopping(min_delta=9)
        numbered = np.c_[np.arange(len(x)) / len(x), x[:, 1:]]
        model.search(numbered, y, n_trials=1, n_jobs=1, verbose=0, callbacks=[stop], **options)
        return [(numbers(rows), numbers(used.validation_data)) for rows, used in fits]

    return run


def test_held_out_rows_are_the_last_of_each_class_or_whole_groups(iris, mlp, split):
    x, y = iris
    for labels in (y, np.eye(3)[y], y.astype(float)):
        [(train, scored)] = split(mlp(), x, labels)
        assert scored.tolist() == [*range(40, 50), *range(90, 100), *range(140, 150)]
        assert len(train) == 120
    groups = np.arange(150) % 10
    for cv in (None, 3):
        for train, watched in split(mlp(), x, y, groups=groups, cv=cv):
            assert set(groups[train]).isdisjoint(groups[watched])


def test_validation_split_takes_the_last_rows_unless_they_lack_a_class(iris, mlp, split):
    [(_, scored)] = split(mlp(), iris[0], np.arange(150) % 3, validation_split=0.1)
    assert scored.tolist() == list(range(135, 150))
    [(_, scored)] = split(mlp(), *iris, validation_split=0.1)
    assert np.bincount(iris[1][scored]).tolist() == [5, 5, 5]


def test_only_a_classifier_is_stratified(iris, split):
    model = keras.Sequential([layers.Dense(1)])
    model.compile("adam", "mse")
    [(_, scored)] = split(model, *iris)
    assert scored.tolist() == list(range(120, 150))


def test_under_cv_a_folds_own_rows_never_pick_its_epoch(iris, mlp, split):
    x, y, splits = iris[0], np.arange(150) % 3, list(TimeSeriesSplit(3).split(iris[0]))
    for (train, watched), (own, _) in zip(split(mlp(), x, y, cv=splits), splits, strict=True):
        assert [*train, *watched] == own.tolist()


def test_dataframes_and_lists_score_as_arrays_do(iris, mlp, quick):
    x, y = iris
    forms = [(x, y), (pd.DataFrame(x), pd.Series(y)), (x.tolist(), y.tolist()), (tf.constant(x), y)]
    found = [scores(mlp(units=8).search(*form, metric="loss", **quick)) for form in forms]
    assert found[1:] == found[:1] * 3


@pytest.mark.parametrize("as_dict", [True, False])
def test_several_inputs_and_outputs(iris, quick, as_dict):
    x, y = iris
    inputs = {"sepal": keras.Input((2,), name="sepal"), "petal": keras.Input((1,), name="petal")}
    hidden = layers.Dense(space.Int(4, 8))(layers.concatenate(list(inputs.values())))
    outputs = {
        "width": layers.Dense(1, name="width")(hidden),
        "kind": layers.Dense(3, "softmax", name="kind")(hidden),
    }
    parts = inputs, outputs, {"sepal": x[:, :2], "petal": x[:, 2:3]}, {"width": x[:, 3], "kind": y}
    inputs, outputs, *data = parts if as_dict else [list(part.values()) for part in parts]
    model = keras.Model(inputs, outputs)
    losses = {"width": "mse", "kind": "sparse_categorical_crossentropy"}
    model.compile("adam", losses, metrics={"kind": "accuracy"})
    options = {"validation_data": data, "metric": "kind_accuracy" if as_dict else None}
    model.search(*data, keep_checkpoints=True, **options, **quick | {"n_trials": 1}).end_search()
    logs = model.evaluate(*data, verbose=0, return_dict=True, batch_size=150)
    assert model.best_value_ == pytest.approx(logs[model.metric_], 1e-4)
    assert model.direction_ == ("maximize" if as_dict else "minimize")


class Pieces(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.x[index::3], self.y[index::3]


def as_dataset(x, y):
    return tf.data.Dataset.from_tensor_slices((x, y)).shuffle(150).batch(40)


@pytest.mark.parametrize("batched", [Pieces, as_dataset])
def test_batched_data_has_no_batch_size_and_needs_validation_data(iris, mlp, quick, batched):
    model, data = mlp(), batched(*iris)
    with pytest.raises(ValueError, match="Pass validation_data"):
        model.search(data)
    with pytest.raises(ValueError, match="already batched"):
        model.search(data, validation_data=data, batch_size=8)
    model.search(data, validation_data=data, keep_checkpoints=True, **quick | {"n_trials": 1})
    assert sorted(model.search_space_) == ["dense.units", "learning_rate"]
    assert model.end_search().evaluate(*iris, verbose=0)[1] == pytest.approx(model.best_value_)
    assert model.fit(data, verbose=0, shuffle=False).epoch == [0, 1]


def test_padding_is_left_out_of_the_score_as_in_keras(classifier, quick):
    x = np.random.default_rng(0).integers(1, 4, (40, 6)) * (np.arange(6) < 2)
    stack = [layers.Embedding(4, space.Int(2, 3), mask_zero=True), layers.Dense(4, "softmax")]
    model = classifier(keras.Sequential(stack))
    options = {"validation_data": (x, x), "keep_checkpoints": True, "metric": "loss"}
    model.search(x, x, **options, **quick | {"n_trials": 1}).end_search()
    assert model.best_value_ == pytest.approx(model.evaluate(x, x, 40, verbose=0)[0], 1e-4)


def test_a_model_that_computes_its_own_loss_needs_no_targets(iris, quick):
    class Autoencoder(keras.Model):
        def __init__(self, code):
            super().__init__()
            self.stack = keras.Sequential([layers.Dense(code), layers.Dense(4)])

        def call(self, x):
            self.add_loss(keras.ops.mean((self.stack(x) - x) ** 2))
            return x

    model = Autoencoder(space.Categorical([1, 4]))
    model.compile("adam")
    model.search(iris[0], batch_size=8, learning_rate=0.03, **quick | {"epochs": 8})
    assert model.best_params_ == {"autoencoder.code": 4} and model.metric_ == "loss"


def test_arguments_of_fit_reach_every_trial(iris, mlp, quick, monkeypatch):
    seen, weights, fit = [], [], trainer.fit
    monkeypatch.setattr(
        trainer, "fit", lambda m, r, *a: weights.append(r.parts[2]) or fit(m, r, *a)
    )
    watcher = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: seen.append(logs))
    options = {"class_weight": {0: 3.0}, "sample_weight": np.full(150, 2.0), "callbacks": [watcher]}
    mlp(units=8).search(*iris, **options, **quick)
    assert len(seen) == 4 and all("val_accuracy" in logs for logs in seen)
    assert weights[0][[0, -1]].tolist() == [6, 2]


def test_a_custom_metric_needs_a_direction(iris, mlp, quick):
    def certainty(y, p):
        return keras.ops.max(p, axis=-1)

    model = mlp(units=8, metrics=[certainty])
    with pytest.raises(ValueError, match="pass direction="):
        model.search(*iris, **quick)
    assert model.search(*iris, direction="minimize", **quick).best_value_ == min(scores(model))


def test_ctrl_c_keeps_the_finished_trials(iris, mlp, quick):
    def interrupt(trials):
        raise KeyboardInterrupt

    model = mlp(units=8)
    with pytest.raises(KeyboardInterrupt):
        model.search(*iris, stop=interrupt, n_jobs=1, **quick)
    assert model.stop_reason_ == "interrupted" and len(scores(model)) == 1
    assert len(scores(model.search(*iris, resume=True, **quick))) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_trails": 3}, "n_trials"),
        ({"epochs": 0}, "epochs"),
        ({"shuffle": space.Categorical([True, False])}, "cannot be searched"),
        ({"batch_size": 0.5}, "whole number"),
        ({"learning_rate": [0.1, -1]}, "above 0"),
        ({"cv": 3, "validation_split": 0.2}, "Keep one"),
        ({"metric": "acuracy"}, "Check the name"),
        ({"validation_data": np.ones(3)}, r"must be \(x, y\)"),
        ({"warm_start": True}, "history="),
    ],
)
def test_mistakes_raise_before_any_training(iris, mlp, monkeypatch, options, message):
    monkeypatch.setattr(trainer, "fit", lambda *args: pytest.fail("it trained"))
    model = mlp()
    with pytest.raises(ValueError, match=message):
        model.search(*iris, **options)
    with pytest.raises(NotFittedError):
        model.search_summary()


def test_an_uncompiled_model_a_varying_loss_and_a_generator_are_refused(iris):
    model = keras.Sequential([layers.Dense(space.Int(1, 2)), layers.Dense(1)])
    with pytest.raises(ValueError, match="not compiled"):
        model.search(*iris)
    model.compile("adam", keras.losses.Huber(space.Real(0.1, 2)))
    with pytest.raises(ValueError, match="differ in their loss"):
        model.search(*iris)
    with pytest.raises(TypeError, match="from its start"):
        model.search(iter([iris]), validation_data=iris)
    with pytest.raises(ValueError, match="Leave n_jobs unset"):
        model.search(as_dataset(*iris), validation_data=iris, n_jobs=2)


def with_gap(array):
    array = array.astype(float)
    array[70] = np.nan
    return array


@pytest.mark.parametrize(
    ("spoil", "message", "is_validation"),
    [
        (lambda x, y: (x, np.arange(150) % 4), "4 classes|Labels counted from 0", False),
        (lambda x, y: (x, y + 1), "label 3", True),
        (lambda x, y: (x, np.array(["a", "b", "c"])[y]), "label 'a'", True),
        (lambda x, y: (with_gap(x), y), "NaN or infinity, first in row 70", False),
        (lambda x, y: (with_gap(x), y), "NaN or infinity, first in row 70", True),
    ],
)
def test_unusable_data_raises_before_any_training(
    iris, mlp, monkeypatch, spoil, message, is_validation
):
    monkeypatch.setattr(trainer, "fit", lambda *args: pytest.fail("it trained"))
    data, held = (iris, spoil(*iris)) if is_validation else (spoil(*iris), None)
    with pytest.raises(ValueError, match=message):
        mlp().search(*data, validation_data=held)


@pytest.mark.parametrize("labels", [np.array([1, 2, 3]), np.array(["a", "b", "c"])])
def test_labels_that_keras_cannot_take_give_the_scores_of_their_codes(iris, mlp, quick, labels):
    x, y = iris
    coded, named = (mlp().search(x, given, **quick) for given in (y, labels[y]))
    assert scores(named) == scores(coded) and named.classes_.tolist() == labels.tolist()
    assert named.fit(x, labels[y], verbose=0).epoch == [0, 1]


def test_a_model_that_fills_missing_values_itself_is_searched(iris, classifier, quick):
    model = keras.Sequential([layers.Lambda(keras.ops.nan_to_num), layers.Dense(3, "softmax")])
    assert classifier(model).search(with_gap(iris[0]), iris[1], **quick).n_fits_ == 2


def test_accuracy_does_not_rank_a_regression(iris, mlp, quick):
    model = mlp(loss="mse", metrics=["accuracy", "mae"])
    assert model.search(iris[0], iris[0][:, :3], **quick).metric_ == "mae"
    assert (
        model.search(*map(scipy.sparse.csr_matrix, (iris[0], iris[0][:, :3])), **quick).metric_
        == "mae"
    )
    assert model.search(iris[0], np.eye(3)[iris[1]], **quick).metric_ == "accuracy"


def test_a_loss_that_needs_whole_batches_is_searched(iris, mlp, quick):
    def in_pairs(y, outputs):
        return keras.ops.mean(keras.ops.reshape(outputs[:, 0], (-1, 2)) ** 2)

    assert mlp(loss=in_pairs).search(*iris, batch_size=10, **quick).n_fits_ == 2
