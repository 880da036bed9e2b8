"""`AutoKerasSearchCV` and `model.search` with default settings, against another checkout.

    python -m benchmarks.keras_defaults --other PATH [front end/data set ...] [--seeds N]

Each searches an MLP's width, with the learning rate and batch size that it infers, for its default
30 trials. The time covers the search and the final model. See `benchmarks.equal_score`.
"""

from sklearn.model_selection import train_test_split

from benchmarks import contenders, datasets, equal_score

CONTENDERS = {
    f"{front_end}/{name}": ["skhpo", "other"]
    for name in ("spambase", "vehicle", "satimage")
    for front_end in ("auto", "inline")
}


def build(keras, units, n_features, n_classes):
    layers = [keras.layers.Dense(units, "relu"), keras.layers.Dense(n_classes, "softmax")]
    model = keras.Sequential([keras.Input((n_features,)), *layers])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def run(case, contender, options):
    from skhpo import AutoKerasSearchCV, keras, space

    front_end, name = case.split("/")
    X, X_test, y, y_test = datasets.load_split(name, max_train=1000)
    sizes, widths = (X.shape[1], int(y.max()) + 1), space.Int(16, 256, log=True)

    def auto(**shared):
        search = AutoKerasSearchCV(
            lambda units=64: build(keras, units, *sizes), {"units": widths}, **shared
        ).fit(X, y)
        return search.best_estimator_.model_, len(search.cv_results_["params"])

    def inline(**shared):
        # Given, so that both checkouts score on the same rows.
        train, held, y_train, y_held = train_test_split(
            X, y, test_size=0.2, stratify=y, random_state=0
        )
        model = build(keras, widths, *sizes)
        model.search(train, y_train, validation_data=(held, y_held), **shared)
        n_trials = len(model.search_summary())
        model.fit(X, y, epochs=model.best_epochs_, verbose=0)
        return model, n_trials

    def search(seed):
        keras.utils.set_random_seed(seed)
        progress = equal_score.Progress()
        model, n_trials = {"auto": auto, "inline": inline}[front_end](
            n_trials=30, stop=progress.rule, random_state=seed, verbose=0
        )
        return progress.result(n_trials, lambda: equal_score.accuracy(model, X_test, y_test))

    equal_score.warm_up()
    return [search(seed) for seed in range(options.seeds or 3)]


if __name__ == "__main__":
    contenders.main("benchmarks.keras_defaults", CONTENDERS, run, equal_score.describe)
