import json

import keras
import numpy as np
import pytest
from optuna.samplers import GridSampler
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skhpo import AutoKerasSearchCV, History, HistoryWarning, KerasClassifier

pytestmark = pytest.mark.filterwarnings("error::skhpo.HistoryWarning")

NOTEBOOK = """
import keras, numpy as np
from skhpo import AutoKerasSearchCV

class Scale(keras.layers.Layer):
    def call(self, x):
        return x * {factor}

def build(units=2):
    hidden = keras.layers.Dense(units, activation="relu")
    model = keras.Sequential([keras.Input((3,)), Scale(), hidden, keras.layers.Dense(1)])
    # Compiled code opens this, by a name that the source does not hold.
    model.load_weights(".".join([f"w{{units}}", "weights", "h5"]), skip_mismatch=True)
    model.compile("sgd", "mse")
    return model

def search(**options):
    X = np.arange(60).reshape(20, 3) / 60
    options |= dict(cv=2, epochs=1, n_jobs=1, infer_space=False, refit=False, racing=False)
    options["history"] = "runs.joblib"
    return AutoKerasSearchCV(build, {{"units": [2, 3]}}, **options).fit(X, X[:, 0])
"""


def save_weights(units):
    layers = keras.Input((3,)), keras.layers.Dense(units), keras.layers.Dense(1)
    keras.Sequential(layers).save_weights(f"w{units}.weights.h5")


def test_only_the_same_built_model_and_weights_are_reused(cell, run_script, tmp_path, monkeypatch):
    def search(factor=1, **options):
        return cell(NOTEBOOK.format(factor=factor))["search"](**options)

    monkeypatch.chdir(tmp_path)
    save_weights(2)
    save_weights(3)
    with keras.saving.custom_object_scope({}):  # loading any model leaves this trace behind
        pass
    first = search()
    script = NOTEBOOK.format(factor=1) + "found = search(); print(found.n_fits_, found.best_score_)"
    assert run_script(script).split() == ["0", str(first.best_score_)]
    save_weights(3)
    with pytest.warns(HistoryWarning, match="starting weights"):
        reloaded = search()
    assert (reloaded.n_reused_, reloaded.n_fits_) == (2, 2)
    with pytest.warns(HistoryWarning, match="code"):
        assert search(factor=2, n_trials=1).n_reused_ == 0
    with pytest.warns(HistoryWarning, match="random_state"):
        assert search(random_state=1, n_trials=1).n_reused_ == 0


def classifier(rate=0.01):
    layers = [keras.layers.Dense(4, activation="tanh"), keras.layers.Dense(1, activation="sigmoid")]
    model = keras.Sequential([keras.Input((6,)), *layers])
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy", metrics=["accuracy"])
    return model


def test_a_model_instance_resumes_with_its_epochs_until_its_weights_change(data, path):
    def search():
        return AutoKerasSearchCV(model, n_trials=1, cv=2, n_jobs=1, refit=False, history=path)

    model = classifier()
    first, second = search().fit(*data), search().fit(*data)
    assert (second.n_fits_, second.best_epochs_) == (0, first.best_epochs_)
    model.set_weights([weight + 0.5 for weight in model.get_weights()])
    with pytest.warns(HistoryWarning):
        assert search().fit(*data).n_reused_ == 0


def test_a_history_adds_nothing_to_the_settings_that_a_grid_sampler_allows(data, path):
    def search(sizes, **options):
        options |= {"cv": 2, "epochs": 1, "n_jobs": 1, "refit": False, "infer_space": False}
        grid = {"batch_size": sizes}
        return AutoKerasSearchCV(classifier, grid, history=path, **options).fit(*data)

    search([64])
    sampler = GridSampler({"batch_size": [32]})
    found = search([16, 32, 64], sampler=sampler, n_trials=2)
    assert found.cv_results_["params"] == [{"batch_size": 32}]
    with pytest.raises(ValueError, match="GridSampler excludes"):
        search([16, 32, 64], sampler=sampler, warm_start=True)


def test_the_model_is_described_and_a_warm_start_leaves_trial_0_to_the_user(data, path):
    def search(estimator, n_rows, **options):
        options |= {"cv": 2, "epochs": 1, "n_jobs": 1, "refit": False, "history": path}
        return AutoKerasSearchCV(estimator, **options).fit(*(part[:n_rows] for part in data))

    search(lambda: classifier(keras.optimizers.schedules.CosineDecay(0.1, 9)), 99, n_trials=2)
    model = json.loads(History(path).experiments().model[0])
    assert {name[7:]: value for name, value in model.items() if name[:7] == "keras__"} == {
        "depth": 2,
        "layers": "2 Dense",
        "activations": "1 sigmoid, 1 tanh",
        "size": 33,
        "optimizer": "Adam",
        "learning_rate": None,
        "schedule": "CosineDecay",
        "loss": "binary_crossentropy",
        "metrics": "accuracy",
    }
    pipeline = make_pipeline(StandardScaler(), KerasClassifier(classifier))
    warm = search(pipeline, 150, n_trials=2, warm_start=True)
    own, second = warm.cv_results_["params"]
    assert np.isclose(own["kerasclassifier__learning_rate"], 0.01)
    assert second in warm.warm_start_report_.first_params
