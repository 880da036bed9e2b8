"""`AutoKerasSearchCV` against `OptunaSearchCV` with scikeras, and against KerasTuner.

    python -m benchmarks.keras_search [data set[:contender,...] ...]

All search the same space for 20 trials with the same early stopping, and end with a model that is
scored on a test set that no search saw. `skhpo` and `optuna` use 3 folds; `skhpo-one-split` and
KerasTuner's tuners use one split. The time covers the search and the final model, after imports.
"""

import tempfile

import numpy as np
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, ShuffleSplit, train_test_split
from sklearn.preprocessing import LabelEncoder, StandardScaler

from benchmarks import datasets, timing

N_TRIALS = 20
TUNERS = ["tuner-RandomSearch", "tuner-BayesianOptimization", "tuner-Hyperband"]
CONTENDERS = {
    name: ["skhpo-one-split", *TUNERS, "skhpo", "optuna"] for name in ("segment", "College")
}
UNITS, RATES, BATCHES, DROPOUTS = (16, 256), (1e-4, 3e-2), (16, 256), (0.0, 0.5)


def load(name):
    import pandas as pd

    X, y = datasets.load(name)
    X = pd.get_dummies(X).to_numpy(float)
    y = (
        ((y - y.mean()) / y.std()).to_numpy()
        if name in datasets.REGRESSION
        else LabelEncoder().fit_transform(y)
    )
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.4, random_state=0)
    scale = StandardScaler().fit(X_train).transform
    return scale(X_train).astype("float32"), y_train, scale(X_test).astype("float32"), y_test


def build(n_features, n_classes, units=64, dropout=0.0, learning_rate=1e-3):
    import keras

    head = keras.layers.Dense(n_classes or 1, "softmax" if n_classes else None)
    hidden = keras.layers.Dense(units, "relu"), keras.layers.Dropout(dropout)
    model = keras.Sequential([keras.Input((n_features,)), *hidden, head])
    model.compile(
        keras.optimizers.Adam(learning_rate),
        "sparse_categorical_crossentropy" if n_classes else "mse",
        metrics=["accuracy" if n_classes else "mse"],
        steps_per_execution=64,  # speeds up keras.fit, and so the peers
    )
    return model


def early_stopping():
    import keras

    return keras.callbacks.EarlyStopping(patience=10, min_delta=1e-3, restore_best_weights=True)


def ours(X, y, n_classes, cv):
    from skhpo import AutoKerasSearchCV, KerasClassifier, KerasRegressor, space

    kind = KerasClassifier if n_classes else KerasRegressor
    wrapper = kind(build, n_features=X.shape[1], n_classes=n_classes)
    grid = {
        "units": space.Int(*UNITS, log=True),
        "dropout": space.Real(*DROPOUTS),
        "learning_rate": space.Real(*RATES, log=True),
        "batch_size": space.Int(*BATCHES, log=True),
    }
    search = AutoKerasSearchCV(wrapper, grid, n_trials=N_TRIALS, cv=cv)
    return search.fit(X, y, callbacks=[early_stopping()]).best_estimator_.model_


def with_optuna(X, y, n_classes, cv):
    from optuna.distributions import FloatDistribution, IntDistribution
    from optuna_integration import OptunaSearchCV
    from scikeras.wrappers import KerasClassifier, KerasRegressor

    fixed = {"n_classes": n_classes, "epochs": 100, "validation_split": 0.15, "verbose": 0}
    kind = KerasClassifier if n_classes else KerasRegressor
    grid = {
        "model__units": IntDistribution(*UNITS, log=True),
        "model__dropout": FloatDistribution(*DROPOUTS),
        "model__learning_rate": FloatDistribution(*RATES, log=True),
        "batch_size": IntDistribution(*BATCHES, log=True),
    }
    wrapper = kind(build, n_features=X.shape[1], callbacks=[early_stopping()], **fixed)
    search = OptunaSearchCV(wrapper, grid, n_trials=N_TRIALS, cv=cv, n_jobs=2, random_state=0)
    return search.fit(X, y).best_estimator_.model_


def with_tuner(X, y, n_classes, cv, kind):
    import keras_tuner

    class Network(keras_tuner.HyperModel):
        def build(self, hp):
            units, rate = (
                hp.Int("units", *UNITS, sampling="log"),
                hp.Float("rate", *RATES, sampling="log"),
            )
            return build(X.shape[1], n_classes, units, hp.Float("dropout", *DROPOUTS), rate)

        def fit(self, hp, model, *data, **options):
            return model.fit(*data, batch_size=hp.Int("batch", *BATCHES, sampling="log"), **options)

    # One full round of Hyperband, which sets its own number of trials.
    size = {"max_epochs": 50, "factor": 5} if kind == "Hyperband" else {"max_trials": N_TRIALS}
    train, held = next(cv.split(X))
    with tempfile.TemporaryDirectory() as folder:
        objective = "val_accuracy" if n_classes else "val_mse"
        tuner = getattr(keras_tuner, kind)(Network(), objective, seed=0, directory=folder, **size)
        options = {"epochs": 100, "callbacks": [early_stopping()], "verbose": 0}
        tuner.search(X[train], y[train], validation_data=(X[held], y[held]), **options)
        return tuner.get_best_models()[0]


def run(name, contender):
    __import__(
        {"tuner": "keras_tuner", "optuna": "optuna_integration"}.get(
            contender.split("-")[0], "skhpo"
        )
    )
    __import__("skhpo._keras.auto" if contender.startswith("skhpo") else "scikeras.wrappers")
    X, y, X_test, y_test = load(name)
    n_classes = 0 if name in datasets.REGRESSION else int(y.max()) + 1
    cv = (
        KFold(3)
        if contender in ("skhpo", "optuna")
        else ShuffleSplit(1, test_size=0.2, random_state=0)
    )

    def work():
        if contender.startswith("tuner"):
            model = with_tuner(X, y, n_classes, cv, contender.removeprefix("tuner-"))
        else:
            model = (with_optuna if contender == "optuna" else ours)(X, y, n_classes, cv)
        outputs = np.asarray(model(X_test))
        quality = (
            np.mean(outputs.argmax(axis=1) == y_test) if n_classes else r2_score(y_test, outputs)
        )
        return {"test_score": float(quality)}

    return timing.timed(work)


if __name__ == "__main__":
    timing.main("benchmarks.keras_search", CONTENDERS, run)
