"""`model.search` beside KerasTuner: the time to equal validation accuracy.

    python -m benchmarks.inline [mlp] [convnet] [--seeds N] [--seconds S] [--tuners NAME ...]

Both get the same space, split, epoch cap and early stopping, so a trial's score is that of its
best epoch on either side. Each of KerasTuner's tuners runs for a fixed time. The mean over seeds of
its best accuracy so far is a curve; the curve's end is the target, and the table says when each
side's curve first reached it.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable
from typing import NamedTuple

import keras_tuner
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks import datasets
from skhpo import keras, space

RATE = space.Real(1e-4, 3e-2, log=True)
BATCH_SIZE = space.Int(16, 256, log=True)


def mlp(choose):
    activation = choose("activation", space.Categorical(["relu", "tanh"]))
    return [
        keras.Input((16,)),
        keras.layers.Dense(choose("first", space.Int(32, 256, step=32)), activation),
        keras.layers.Dropout(choose("dropout", space.Real(0, 0.4, step=0.1))),
        keras.layers.Dense(choose("second", space.Int(32, 256, step=32)), activation),
        keras.layers.Dense(26, "softmax"),
    ]


def convnet(choose):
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
    x, x_valid, y, y_valid = datasets.load_split("letter", max_train=3000)
    return x.astype("float32"), x_valid[:2000].astype("float32"), y, y_valid[:2000]


def digits():
    x, y = datasets.load("mnist5k")
    return train_test_split(x, y, train_size=1500, test_size=1000, stratify=y, random_state=0)


class Case(NamedTuple):
    layers: Callable
    load: Callable
    epochs: int
    seconds: float
    seeds: int


CASES = {"mlp": Case(mlp, letters, 15, 26, 3), "convnet": Case(convnet, digits, 6, 32, 6)}
TUNERS = {
    "RandomSearch": lambda case: {"max_trials": 1000},
    # By default its first 18 trials are random, which is more than it has time for here.
    "BayesianOptimization": lambda case: {"max_trials": 1000, "num_initial_points": 4},
    "Hyperband": lambda case: {"max_epochs": case.epochs, "hyperband_iterations": 100},
}


class TimeIsUp(BaseException):
    pass


def compiled(layers, rate, **options):
    model = keras.Sequential(layers)
    optimizer = keras.optimizers.Adam(rate)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def fit_arguments(case, data, *callbacks):
    x, x_valid, y, y_valid = data
    stopper = keras.callbacks.EarlyStopping("val_accuracy", patience=3, restore_best_weights=True)
    options = {"validation_data": (x_valid, y_valid), "validation_batch_size": 250, "verbose": 0}
    return {"x": x, "y": y, "epochs": case.epochs, "callbacks": [stopper, *callbacks], **options}


def run_skhpo(case, data, seed, seconds):
    """Give the time and the score of each trial that ran to its end."""
    events, started = [], time.perf_counter()

    def record(trials):
        if trials[-1].status == "complete":
            events.append((time.perf_counter() - started, trials[-1].score))

    model = compiled(case.layers(lambda name, span: span), RATE)
    options = {"timeout": seconds, "stop": record, "random_state": seed}
    model.search(**fit_arguments(case, data), batch_size=BATCH_SIZE, **options)
    return events, len(model.search_summary())


def run_tuner(name, case, data, seed, seconds):
    """Give the time and the score of each epoch: KerasTuner is credited before a trial ends."""
    events, started = [], time.perf_counter()

    def record(epoch, logs):
        if (elapsed := time.perf_counter() - started) > seconds:
            raise TimeIsUp
        events.append((elapsed, logs["val_accuracy"]))

    class Hypermodel(keras_tuner.HyperModel):
        def build(self, hp):
            declare(hp, "batch_size", BATCH_SIZE)
            layers = case.layers(lambda name, span: declare(hp, name, span))
            return compiled(layers, declare(hp, "rate", RATE), steps_per_execution=32)

        def fit(self, hp, model, **arguments):
            return model.fit(batch_size=hp.get("batch_size"), **arguments)

    recorder = keras.callbacks.LambdaCallback(on_epoch_end=record)
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(TimeIsUp):
        options = {"seed": seed + 1, "directory": folder, **TUNERS[name](case)}
        tuner = getattr(keras_tuner, name)(Hypermodel(), "val_accuracy", **options)
        tuner.search(**fit_arguments(case, data, recorder))
    return events, len(tuner.oracle.trials)


def declare(hp, name, span):
    """Write one of our spaces in KerasTuner's terms."""
    if isinstance(span, space.Categorical):
        return hp.Choice(name, list(span.choices))
    kind = hp.Int if isinstance(span, space.Int) else hp.Float
    options = {"sampling": "log"} if span.log else {"step": span.step}
    return kind(name, span.low, span.high, **options)


def best_so_far(events, times):
    return np.array([max((s for at, s in events if at <= t), default=0.0) for t in times])


def first_time(curve, times, target):
    reached = np.flatnonzero(curve >= target - 1e-6)
    return times[reached[0]] if len(reached) else np.nan


def compare(case, tuners):
    data, times = case.load(), np.arange(0, case.seconds + 0.05, 0.05)
    # TensorFlow's first fit in a process is slower, whoever runs it.
    run_tuner("RandomSearch", case._replace(epochs=1), data, 0, 1)
    runs = {name: [] for name in ["skhpo", *tuners]}
    for seed in range(case.seeds):
        for name, results in runs.items():
            keras.utils.clear_session()
            keras.utils.set_random_seed(seed)
            if name == "skhpo":  # it has won or lost by then
                results.append(run_skhpo(case, data, seed, case.seconds / 2))
            else:
                results.append(run_tuner(name, case, data, seed, case.seconds))
    curves = {name: np.array([best_so_far(e, times) for e, _ in r]) for name, r in runs.items()}
    ours, rows = curves["skhpo"], {}
    for name, own in curves.items():
        rows[name] = {"trials": np.mean([n for _, n in runs[name]]), "best": own[:, -1].mean()}
        rows[name]["best by seed"] = own[:, -1].round(3).tolist()
        if name != "skhpo":
            its, our = (first_time(c.mean(0), times, rows[name]["best"]) for c in (own, ours))
            by_seed = [
                first_time(theirs, times, theirs[-1]) / first_time(mine, times, theirs[-1])
                for theirs, mine in zip(own, ours, strict=True)
            ]
            rows[name] |= {"its seconds": its, "our seconds": our, "times sooner": its / our}
            rows[name]["by seed"] = np.round(by_seed, 1).tolist()
    return pd.DataFrame.from_dict(rows, orient="index")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--tuners", nargs="+", choices=TUNERS, default=list(TUNERS)[1:])
    given = parser.parse_args()
    for name in given.cases:
        case = CASES[name]
        case = case._replace(seeds=given.seeds or case.seeds, seconds=given.seconds or case.seconds)
        print(f"\n{name}: {case.seconds:g} s for each tuner, half that for skhpo")
        print(compare(case, given.tuners).round(4).to_string(na_rep=""), flush=True)


if __name__ == "__main__":
    main()
