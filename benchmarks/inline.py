"""`model.search` against KerasTuner, on arrays, a `tf.data.Dataset` and a `PyDataset`.

    python -m benchmarks.inline [model/form[:contender,...] ...] [--seeds N] [--seconds S]

Both get the same space, split, epoch cap and early stopping, so a trial's score is that of its
best epoch on either side. A tuner has the time limit and skhpo half of it. A tuner is credited
after every epoch, and skhpo only when a trial ends. See `benchmarks.equal_score`.
"""

import contextlib
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from benchmarks import contenders, datasets, equal_score

FIXED_BATCH_SIZE = 64  # of data that comes in batches
VALIDATION_BATCH_SIZE = 250


def mlp(choose):
    from skhpo import keras, space

    activation = choose("activation", space.Categorical(["relu", "tanh"]))
    return [
        keras.Input((16,)),
        keras.layers.Dense(choose("first", space.Int(32, 256, step=32)), activation),
        keras.layers.Dropout(choose("dropout", space.Real(0, 0.4, step=0.1))),
        keras.layers.Dense(choose("second", space.Int(32, 256, step=32)), activation),
        keras.layers.Dense(26, "softmax"),
    ]


def convnet(choose):
    from skhpo import keras, space

    kernel = choose("kernel", space.Categorical([3, 5]))
    return [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(choose("first", space.Int(8, 32, step=8)), kernel, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(choose("second", space.Int(8, 32, step=8)), 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dropout(choose("dropout", space.Real(0, 0.4, step=0.1))),
        keras.layers.Dense(10, "softmax"),
    ]


def letters():
    x, rest, y, y_rest = datasets.load_split("letter", max_train=3000)
    x, rest = x.astype("float32"), rest.astype("float32")
    return (x, y), (rest[:2000], y_rest[:2000]), (rest[2000:], y_rest[2000:])


def digits():
    x, y = datasets.load("mnist5k")
    x, rest, y, y_rest = train_test_split(x, y, train_size=1500, stratify=y, random_state=0)
    return (x, y), (rest[:1000], y_rest[:1000]), (rest[1000:], y_rest[1000:])


def as_dataset(x, y, size, is_shuffled):
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices((x, y))
    rows = rows.shuffle(len(x), seed=0) if is_shuffled else rows
    return rows.batch(size).prefetch(tf.data.AUTOTUNE)


def as_py_dataset(x, y, size, is_shuffled):
    """Keras shuffles the order of the training batches."""
    import keras

    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return -(-len(x) // size)

        def __getitem__(self, index):
            rows = slice(index * size, (index + 1) * size)
            return x[rows], y[rows]

    return Batches()


class Case(NamedTuple):
    layers: Callable
    load: Callable
    epochs: int


MODELS = {"mlp": Case(mlp, letters, 15), "convnet": Case(convnet, digits, 6)}
FORMS = {"arrays": None, "tf.data": as_dataset, "PyDataset": as_py_dataset}
TUNERS = {
    "RandomSearch": lambda case: {"max_trials": 1000},
    # By default its first 18 trials are random, which is more than it has time for here.
    "BayesianOptimization": lambda case: {"max_trials": 1000, "num_initial_points": 4},
    "Hyperband": lambda case: {"max_epochs": case.epochs, "hyperband_iterations": 100},
}
CONTENDERS = {
    f"{model}/{form}": ["skhpo", "BayesianOptimization", "Hyperband"]
    for model in MODELS
    for form in FORMS
}


class TimeIsUp(BaseException):
    pass


def compiled(case, choose, **options):
    from skhpo import keras, space

    model = keras.Sequential(case.layers(choose))
    optimizer = keras.optimizers.Adam(choose("rate", space.Real(1e-4, 3e-2, log=True)))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def fit_arguments(case, batched, train, validation):
    from skhpo import keras, space

    stopper = keras.callbacks.EarlyStopping("val_accuracy", patience=3, restore_best_weights=True)
    shared = {"epochs": case.epochs, "callbacks": [stopper], "verbose": 0}
    if batched:
        held = batched(*validation, VALIDATION_BATCH_SIZE, False)
        return shared | {"x": batched(*train, FIXED_BATCH_SIZE, True), "validation_data": held}
    sizes = {"batch_size": space.Int(16, 256, log=True)}
    sizes["validation_batch_size"] = VALIDATION_BATCH_SIZE
    return shared | sizes | {"x": train[0], "y": train[1], "validation_data": validation}


def run_skhpo(case, arguments, test, seed, seconds):
    progress = equal_score.Progress()
    model = compiled(case, lambda name, span: span)
    options = {"timeout": seconds / 2, "stop": progress.rule, "random_state": seed}
    model.search(**arguments, **options, keep_checkpoints=1)
    n_trials = len(model.search_summary())
    return progress.result(n_trials, lambda: equal_score.accuracy(model.end_search(), *test))


def run_tuner(name, case, arguments, test, seed, seconds):
    import keras
    import keras_tuner

    progress, best, arguments = equal_score.Progress(), {"score": -np.inf}, dict(arguments)
    sizes = arguments.pop("batch_size", None)

    class Recorder(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            if progress.elapsed() > seconds and progress.events:
                raise TimeIsUp
            progress.add(score := logs["val_accuracy"])
            if score > best["score"]:
                best.update(score=score, model=self.model, weights=self.model.get_weights())

    class Hypermodel(keras_tuner.HyperModel):
        def build(self, hp):
            if sizes is not None:
                declare(hp, "batch_size", sizes)
            return compiled(case, lambda *variable: declare(hp, *variable), steps_per_execution=32)

        def fit(self, hp, model, **given):
            return model.fit(batch_size=hp.values.get("batch_size"), **given)

    def test_score():
        best["model"].set_weights(best["weights"])
        return equal_score.accuracy(best["model"], *test)

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(TimeIsUp):
        options = {"seed": seed + 1, "directory": folder, **TUNERS[name](case)}
        tuner = getattr(keras_tuner, name)(Hypermodel(), "val_accuracy", **options)
        tuner.search(**arguments | {"callbacks": [*arguments["callbacks"], Recorder()]})
    return progress.result(len(tuner.oracle.trials), test_score)


def declare(hp, name, span):
    """Write one of our spaces in KerasTuner's terms."""
    from skhpo import space

    if isinstance(span, space.Categorical):
        return hp.Choice(name, list(span.choices))
    kind = hp.Int if isinstance(span, space.Int) else hp.Float
    options = {"sampling": "log"} if span.log else {"step": span.step}
    return kind(name, span.low, span.high, **options)


def run(name, contender, options):
    from skhpo import keras

    model, form = name.split("/")
    case = MODELS[model]
    *data, test = case.load()

    def search(seed):
        keras.utils.set_random_seed(seed)
        given = case, fit_arguments(case, FORMS[form], *data), test, seed, options.seconds or 30
        return run_skhpo(*given) if contender == "skhpo" else run_tuner(contender, *given)

    equal_score.warm_up()
    return [search(seed) for seed in range(options.seeds or 3)]


if __name__ == "__main__":
    contenders.main("benchmarks.inline", CONTENDERS, run, equal_score.describe)
