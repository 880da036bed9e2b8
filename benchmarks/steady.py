"""Memory over a long Keras search, and how promptly a search ends when told to.

python -m benchmarks.steady [memory] [memory-in-workers] [endings]
"""

import os
import signal
import sys
import threading
import time

import keras
import numpy as np
import psutil
from sklearn.datasets import load_digits

from skhpo import AutoKerasSearchCV, KerasClassifier, space

X, y = load_digits(return_X_y=True)


def build(units=32):
    model = keras.Sequential([keras.layers.Dense(units, "relu"), keras.layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def memory(n_jobs):
    """500 fits of 100 architectures. The memory is the driver's, or that of the largest worker."""
    sizes = {}

    def note(trials):
        me = psutil.Process()
        sizes[5 * len(trials)] = max(
            p.memory_info().rss for p in (me.children() if n_jobs else [me])
        )

    grid = {"units": space.Int(16, 256)}
    options = {"n_trials": 101, "racing": False, "epochs": 2, "refit": False, "n_jobs": n_jobs}
    AutoKerasSearchCV(build, grid, stop=note, **options).fit(X / 16, y)
    last = max(sizes)
    print(
        f"n_jobs={n_jobs}: {sizes[50] / 2**20:.0f} MB after 50 fits, "
        f"{sizes[last] / 2**20:.0f} MB after {last} ({sizes[last] / sizes[50] - 1:+.1%})"
    )


def endings():
    """One short trial, and then trials that would never end."""
    grid = {"epochs": [2, *range(10**9, 10**9 + 9)]}
    for n_jobs in (None, 2):
        wrapper = KerasClassifier(build, epochs=2)
        search = AutoKerasSearchCV(wrapper, grid, n_jobs=n_jobs, refit=False, timeout=8)
        started = time.time()
        search.fit(X / 16, y)
        print(f"n_jobs={n_jobs}: timeout=8 returned after {time.time() - started:.2f} s")
        threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
        started = time.time()
        try:
            search.set_params(timeout=None).fit(X / 16, y)
        except KeyboardInterrupt:
            kept = np.size(search.cv_results_["params"])
            print(
                f"n_jobs={n_jobs}: Ctrl-C took {time.time() - started - 2:.2f} s, kept {kept} trial"
            )


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    parts = {
        "memory": lambda: memory(None),
        "memory-in-workers": lambda: memory(2),
        "endings": endings,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
