"""`ProgressiveGridSearch` beside TPE and random search on standard test functions.

    python -m benchmarks.functions [SEEDS]

Each seed shifts the box, so that no minimum lies at its centre or on a coarse node.
"""

import sys
import time

import numpy as np
import optuna
import pandas as pd

from skhpo import ProgressiveGridSearch
from skhpo.space import Real

CHECKPOINTS = (30, 100)
_HARTMANN_WIDTHS = np.array(
    [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8],
     [17, 8, 0.05, 10, 0.1, 14]]
)  # fmt: skip
_HARTMANN_CENTRES = 1e-4 * np.array(
    [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991],
     [2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]]
)  # fmt: skip


def branin(x):
    valley = x[1] - 5.1 * x[0] ** 2 / (4 * np.pi**2) + 5 * x[0] / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10 - 0.397887


def camel(x):
    a, b = x
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + (4 * b**2 - 4) * b**2 + 1.031629


def hartmann(x):
    depths = np.exp(-(_HARTMANN_WIDTHS * (x - _HARTMANN_CENTRES) ** 2).sum(axis=1))
    return 3.32237 - depths @ [1, 1.2, 3, 3.2]


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def ackley(x):
    bowl, ripples = np.sqrt(np.mean(x**2)), np.mean(np.cos(2 * np.pi * x))
    return 20 + np.e - 20 * np.exp(-0.2 * bowl) - np.exp(ripples)


def rastrigin(x):
    return (x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum()


def styblinski_tang(x):
    return ((x**4 - 16 * x**2 + 5 * x) / 2 + 39.166166).sum()


def sphere(x):
    return x @ x


# Each has a minimum of 0. A shift of the box by up to the given share keeps a minimum inside.
FUNCTIONS = {
    "Branin, 2": (branin, [(-5, 10), (0, 15)], 0.1),
    "six-hump camel, 2": (camel, [(-3, 3), (-2, 2)], 0.25),
    "Rastrigin, 3": (rastrigin, [(-5.12, 5.12)] * 3, 0.35),
    "Rosenbrock, 4": (rosenbrock, [(-2, 2)] * 4, 0.2),
    "Styblinski-Tang, 4": (styblinski_tang, [(-5, 5)] * 4, 0.1),
    "Ackley, 5": (ackley, [(-32, 32)] * 5, 0.35),
    "Hartmann, 6": (hartmann, [(0, 1)] * 6, 0.1),
    "Branin, 2 of 10": (branin, [(-5, 10), (0, 15)] * 5, 0.1),
    "sphere, 12": (sphere, [(-5, 5)] * 12, 0.35),
}


def make_problem(name, seed):
    """Give a function of keyword arguments, and its space."""
    function, box, shift = FUNCTIONS[name]
    box = np.array(box, dtype=float)
    box += np.diff(box) * np.random.default_rng(seed).uniform(-shift, shift, (len(box), 1))
    space = {f"x{i:02}": Real(*ends) for i, ends in enumerate(box)}
    return lambda **params: function(np.array([params[key] for key in space])), space


def progressive(function, space, seed, n_trials):
    search = ProgressiveGridSearch(None, space, n_trials=n_trials, random_state=seed)
    for params in search:
        search.tell(params, value := function(**params))
        yield value


def with_sampler(sampler):
    def values(function, space, seed, n_trials):
        study = optuna.create_study(sampler=sampler(seed=seed))
        for _ in range(n_trials):
            trial = study.ask()
            params = {key: trial.suggest_float(key, s.low, s.high) for key, s in space.items()}
            study.tell(trial, value := function(**params))
            yield value

    return values


SEARCHES = {
    "skhpo": progressive,
    "TPE": with_sampler(optuna.samplers.TPESampler),
    "random": with_sampler(optuna.samplers.RandomSampler),
}


def quality(n_seeds):
    rows = {}
    for name in FUNCTIONS:
        rows[name] = {}
        for label, search in SEARCHES.items():
            runs = [search(*make_problem(name, s), s, CHECKPOINTS[-1]) for s in range(n_seeds)]
            bests = np.median(np.minimum.accumulate([list(run) for run in runs], axis=1), axis=0)
            rows[name] |= {(n, label): bests[n - 1] for n in CHECKPOINTS}
    return pd.DataFrame(rows).T.sort_index(axis=1, level=0, sort_remaining=False)


def own_cost():
    """Time the 40 candidates around each mark, and all up to it, on a function that is free."""
    rows = {}
    for name in ("Branin, 2", "Hartmann, 6", "sphere, 12"):
        clock = [time.process_time() for _ in progressive(*make_problem(name, 0), 0, 2020)]
        rows[name] = {f"at {n}": (clock[n + 19] - clock[n - 21]) / 40 for n in (100, 2000)}
        rows[name] |= {f"up to {n}": (clock[n] - clock[0]) / n for n in (100, 2000)}
    return 1000 * pd.DataFrame(rows).T


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("Median gap to the minimum, by number of calls")
    print(quality(int(sys.argv[1]) if sys.argv[1:] else 10).to_string(float_format="%.3g"))
    print("\nMilliseconds of the search's own time per candidate")
    print(own_cost().round(1))
