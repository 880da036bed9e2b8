"""`AutoKerasSearchCV` against `OptunaSearchCV` with scikeras, on each of Keras's back ends.

    python -m benchmarks.keras_search [back end/data set ...] [--seeds N] [--seconds S]

Both search the same space on the same 3 folds with the same early stopping, from the same first
trial. Optuna has the time limit and skhpo half of it; then each refits its winner. Optuna runs two
trials at a time, with few random ones, and on JAX it has the compilation cache. See
`benchmarks.equal_score`.
"""

from sklearn.model_selection import StratifiedKFold

from benchmarks import contenders, datasets, equal_score

CONTENDERS = {
    f"{backend}/{name}": [f"skhpo@{backend}", f"optuna{'-cached' * (backend == 'jax')}@{backend}"]
    for name in ("segment", "vehicle")
    for backend in ("tensorflow", "jax", "torch")
}
UNITS, RATES, BATCHES, DROPOUTS = (16, 256), (1e-4, 3e-2), (16, 256), (0.0, 0.5)
FIRST = {"model__units": 64, "model__dropout": 0.0, "model__learning_rate": 1e-3, "batch_size": 32}


def build(meta, units=64, dropout=0.0, learning_rate=1e-3):
    import keras

    hidden = keras.layers.Dense(units, "relu"), keras.layers.Dropout(dropout)
    head = keras.layers.Dense(meta["n_classes_"], "softmax")
    model = keras.Sequential([keras.Input(meta["X_shape_"][1:]), *hidden, head])
    model.compile(
        keras.optimizers.Adam(learning_rate),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        # It speeds up keras.fit on TensorFlow. JAX would compile more, and PyTorch refuses it.
        steps_per_execution=64 if keras.backend.backend() == "tensorflow" else 1,
    )
    return model


def wrapped(kind):
    import keras

    stopper = keras.callbacks.EarlyStopping(patience=3, min_delta=1e-3, restore_best_weights=True)
    return kind(build, epochs=25, validation_split=0.15, callbacks=[stopper], verbose=0)


def grid(integers, reals):
    return {
        "model__units": integers(*UNITS, log=True),
        "model__dropout": reals(*DROPOUTS),
        "model__learning_rate": reals(*RATES, log=True),
        "batch_size": integers(*BATCHES, log=True),
    }


def ours(seed, seconds, **shared):
    from skhpo import AutoKerasSearchCV, KerasClassifier, space

    progress = equal_score.Progress()
    options = {"timeout": seconds / 2, "initial": [FIRST], "stop": progress.rule, **shared}
    wrapper, variables = wrapped(KerasClassifier), grid(space.Int, space.Real)
    return progress, AutoKerasSearchCV(wrapper, variables, random_state=seed, **options)


def with_optuna(seed, seconds, **shared):
    import optuna
    from optuna.distributions import FloatDistribution, IntDistribution
    from optuna_integration import OptunaSearchCV
    from scikeras.wrappers import KerasClassifier

    def record(study, trial):
        if trial.value is not None:
            progress.add(trial.value)

    progress = equal_score.Progress()
    sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(FIRST)
    options = {"timeout": seconds, "study": study, "n_jobs": 2, "callbacks": [record], **shared}
    variables = grid(IntDistribution, FloatDistribution)
    return progress, OptunaSearchCV(wrapped(KerasClassifier), variables, **options)


def run(case, contender, options):
    import keras

    X, X_test, y, y_test = datasets.load_split(case.split("/")[1], max_train=600)
    X, X_test = X.astype("float32"), X_test.astype("float32")
    folds = list(StratifiedKFold(3).split(X, y))

    def search(seed):
        keras.utils.set_random_seed(seed)
        make = ours if contender == "skhpo" else with_optuna
        progress, made = make(seed, options.seconds or 60, cv=folds, n_trials=None)
        made.fit(X, y)
        model, n_trials = made.best_estimator_.model_, len(made.cv_results_["mean_test_score"])
        return progress.result(n_trials, lambda: equal_score.accuracy(model, X_test, y_test))

    equal_score.warm_up()
    return [search(seed) for seed in range(options.seeds or 3)]


if __name__ == "__main__":
    contenders.main("benchmarks.keras_search", CONTENDERS, run, equal_score.describe)
