"""How much sooner one search reaches the score that another ends on.

A search's best validation score so far, averaged over the seeds, is a curve in time. The target is
half a point below the end of the peer's curve, and each side is timed to where its curve first gets
there. The test score is that of the final model, on rows that no search saw.
"""

import time

import numpy as np

TOLERANCE = 0.005


class Progress:
    """The scores of one search and their times. The clock starts when this is made."""

    def __init__(self):
        self.events, self._started = [], time.perf_counter()

    def elapsed(self):
        return time.perf_counter() - self._started

    def add(self, score):
        self.events.append((self.elapsed(), float(score)))

    def rule(self, trials):
        """Serve as skhpo's `stop`, and never stop."""
        if trials[-1].status == "complete":
            self.add(trials[-1].score)

    def result(self, n_trials, test):
        """Stop the clock, and then call `test` for the test score."""
        seconds = self.elapsed()
        return {"events": self.events, "seconds": seconds, "trials": n_trials, "test": test()}


def warm_up():
    """Keep off the clock what a back end loads in its first fit, whoever runs that."""
    import keras

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(np.ones((1, 1)), np.ones(1), verbose=0)


def accuracy(model, x, y):
    import keras

    return float(np.mean(keras.ops.convert_to_numpy(model(x)).argmax(axis=1) == y))


def describe(runs, first_runs):
    """Give the cells for a contender's runs, one for each seed."""
    mean = {key: np.mean([run[key] for run in runs]) for key in ("seconds", "trials", "test")}
    cells = {
        "Seconds": f"{mean['seconds']:.1f}",
        "Trials": f"{mean['trials']:.0f}",
        "Validation": f"{_best(runs, np.inf):.3f}",
        "Test": f"{mean['test']:.3f}",
    }
    names = "Its seconds to target", "Ours", "Sooner", "By seed"
    if runs is first_runs:
        return cells | dict.fromkeys(names, "")
    its, ours = _times(runs, first_runs)
    by_seed = (_ratio(*_times([a], [b])) for a, b in zip(runs, first_runs, strict=True))
    compared = f"{its:.1f}", f"{ours:.1f}", _ratio(its, ours), ", ".join(by_seed)
    return cells | dict(zip(names, compared, strict=True))


def _best(runs, until):
    reached = ([score for at, score in run["events"] if at <= until] for run in runs)
    return np.mean([max(scores, default=-np.inf) for scores in reached])


def _times(peer, ours):
    target = _best(peer, np.inf) - TOLERANCE
    for runs in (peer, ours):
        times = sorted(at for run in runs for at, _ in run["events"])
        yield next((at for at in times if _best(runs, at) >= target), np.inf)


def _ratio(its, ours):
    return f"{its / ours:.1f}x" if np.isfinite(ours) else "not reached"
