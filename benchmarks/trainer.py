"""The fast trainer against scikeras and a tuned `keras.fit` loop.

    python -m benchmarks.trainer [case[:contender,...] ...]
    python -m benchmarks.trainer --only skhpo,other --other PATH

All contenders train the same candidates on the same folds for the same epochs, with no racing and
no refit. The time is that of the whole search in a fresh process, tracing included, after imports.
"""

from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.preprocessing import LabelEncoder, StandardScaler

from benchmarks import contenders, datasets, timing


class Case(NamedTuple):
    widths: list[int]
    epochs: int
    folds: int = 5
    batch_size: int = 32


CASES = {
    "small": Case([16, 32, 64, 128], epochs=20),
    "digits": Case([16, 24, 32, 48, 64, 96, 128, 192], epochs=20),
    "segment": Case([20, 40, 80], epochs=12),
    "batchnorm": Case([192, 256], epochs=5),
    "convnet": Case([12, 16], epochs=3),
    "lstm": Case([24, 32], epochs=3),
    "million": Case([32], epochs=2, folds=3, batch_size=256),
}
LOOPS = ["keras-loop-64", "keras-loop-epoch"]
CONTENDERS = {name: ["skhpo", *LOOPS] for name in CASES}
CONTENDERS["small"] = ["skhpo", "scikeras@jax", "scikeras-cached@jax", "scikeras-cached-2-jobs@jax"]
CONTENDERS["digits"] += ["scikeras", "scikeras-2-jobs"]
CONTENDERS["segment"] += ["scikeras", "scikeras-2-jobs"]


def load(case):
    if case in ("small", "digits"):
        X, y = load_digits(return_X_y=True)
        return (X / 16).astype("float32"), y
    if case in ("convnet", "lstm"):
        X, y = datasets.load("mnist5k")
        if case == "lstm":  # each image as 49 tokens: its 4x4 patches, by their four quarters' ink
            ink = X.reshape(-1, 7, 2, 2, 7, 2, 2).mean(axis=(3, 6)) > 0.3
            X = np.einsum("nrics,is->nrc", ink, np.array([[1, 2], [4, 8]])).reshape(-1, 49)
        return X, y
    X, y = datasets.load("segment" if case == "segment" else "letter")
    X, y = StandardScaler().fit_transform(X).astype("float32"), LabelEncoder().fit_transform(y)
    if case == "million":  # the 20,000 letters, each 50 times with noise
        noise = np.random.default_rng(0).standard_normal((50 * len(X), X.shape[1]), "float32")
        X, y = np.tile(X, (50, 1)) + 0.3 * noise, np.tile(y, 50)
    return X, y


def build(case, shape, n_classes, width=32, steps_per_execution=1):
    import keras
    from keras import layers

    if case == "batchnorm":
        blocks = [[layers.Dense(width, "relu"), layers.BatchNormalization()] for _ in range(2)]
        body = [layer for block in blocks for layer in block]
    elif case == "convnet":
        blocks = [
            [layers.Conv2D(width * n, 3, activation="relu"), layers.MaxPool2D()] for n in (1, 2)
        ]
        body = [*(layer for block in blocks for layer in block), layers.Flatten()]
    elif case == "lstm":
        body = [layers.Embedding(16, 16), layers.LSTM(width)]
    else:
        body = [layers.Dense(width, "relu")]
    model = keras.Sequential([keras.Input(shape), *body, layers.Dense(n_classes, "softmax")])
    model.compile(
        keras.optimizers.Adam(0.01 if case == "lstm" else 0.001),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        steps_per_execution=steps_per_execution,
    )
    return model


def run(case, contender, options):
    from scikeras.wrappers import KerasClassifier

    from skhpo import AutoKerasSearchCV

    widths, epochs, n_folds, batch_size = CASES[case]
    X, y = load(case)
    splits = list(StratifiedKFold(n_folds, shuffle=True, random_state=0).split(X, y))
    fixed = {"case": case, "shape": X.shape[1:], "n_classes": int(y.max()) + 1}
    wrapper = KerasClassifier(build, epochs=epochs, batch_size=batch_size, verbose=0, **fixed)
    grid, shared = {"model__width": widths}, {"cv": splits, "refit": False}

    def search(made):
        return {"accuracy": made.fit(X, y).cv_results_["mean_test_score"].mean()}

    def ours():
        n_jobs = {"skhpo-1-job": 1, "skhpo-2-jobs": 2}.get(contender)
        return search(
            AutoKerasSearchCV(
                wrapper, grid, infer_space=False, racing=False, n_jobs=n_jobs, **shared
            )
        )

    def loop():
        scores = []
        for width in widths:
            for train, test in splits:
                steps = 64 if contender.endswith("64") else -(-len(train) // batch_size)
                model = build(**fixed, width=width, steps_per_execution=steps)
                model.fit(X[train], y[train], batch_size, epochs, verbose=0)
                # A direct call spares the loop a second trace, which `predict` would need.
                chunks = np.array_split(X[test], -(-len(test) // 4096))
                predicted = np.concatenate([np.argmax(model(rows), axis=1) for rows in chunks])
                scores.append(np.mean(predicted == y[test]))
        return {"accuracy": np.mean(scores)}

    if contender.startswith("scikeras"):
        n_jobs = 2 if contender.endswith("jobs") else None
        return timing.timed(lambda: search(GridSearchCV(wrapper, grid, n_jobs=n_jobs, **shared)))
    return timing.timed(ours if contender.startswith("skhpo") else loop)


def describe(result, first):
    return {
        "Seconds": f"{result['seconds']:.2f}",
        "Against the first": f"{result['seconds'] / first['seconds']:.2f}x",
        "Accuracy": f"{result['accuracy']:.3f}",
        "Peak MB": f"{result['peak_mb']:.0f}",
    }


if __name__ == "__main__":
    contenders.main("benchmarks.trainer", CONTENDERS, run, describe)
