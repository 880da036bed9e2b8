"""Run each search on an estimator that looks its scores up in a table."""

import time
import warnings
from typing import NamedTuple

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from sklearn.base import BaseEstimator
from sklearn.model_selection import ParameterSampler

from benchmarks.tables import N_FOLDS
from skhpo import ProgressiveGridSearchCV


def _folds(n_folds):
    """Give rows and splits in which row k stands for fold k."""
    return np.arange(n_folds)[:, None], [(np.array([k]), np.array([k])) for k in range(n_folds)]


ROWS, SPLITS = _folds(N_FOLDS)


class Run(NamedTuple):
    """The state of a search after each fit."""

    regret: np.ndarray
    """That of the best candidate to have run every fold; NaN while there is none."""
    seconds: np.ndarray
    """The table's fit times, plus the search's own processor time."""


class Meter:
    """Hands out a table's scores, and keeps count."""

    def __init__(self, table):
        self.table = table
        self.fits = []
        self._clock = []
        self._start = time.process_time()

    def __deepcopy__(self, memo):
        return self

    def score(self, place, fold):
        self.fits.append((*place, fold))
        self._clock.append(time.process_time() - self._start)
        return float(self.table.scores[self.fits[-1]])

    def run(self):
        means, folds, best, bests = self.table.scores.mean(axis=-1), {}, np.nan, []
        for *place, fold in self.fits:
            folds.setdefault(place := tuple(place), set()).add(fold)
            if len(folds[place]) == N_FOLDS:
                best = np.fmax(best, means[place])
            bests.append(best)
        seconds = np.cumsum([self.table.seconds[fit] for fit in self.fits]) + self._clock
        return Run(100 * (means.max() - np.array(bests)), seconds)


class Lookup(BaseEstimator):
    """Takes a table's variables as parameters, by value or by their place in the lists."""

    def __init__(self, meter, by_place=False, **params):
        self.meter, self.by_place, self.params = meter, by_place, params

    def get_params(self, deep=True):
        blank = dict.fromkeys(self.meter.table.grid)
        return {"meter": self.meter, "by_place": self.by_place} | blank | self.params

    def set_params(self, **params):
        self.params = self.params | params
        return self

    def fit(self, X, y=None):
        table = self.meter.table
        place = [self.params[n] for n in table.grid] if self.by_place else table.place(self.params)
        self.score_ = self.meter.score(place, int(X[0, 0]))
        if np.isnan(self.score_):
            raise ValueError("This fit failed when the table was made.")
        return self

    def score(self, X, y=None):
        return self.score_


def progressive(meter, seed, n_fits=None, **options):
    """Search until `n_fits` have run, or with none given, until the search ends itself."""
    if n_fits is not None:
        options["stop"] = lambda _: len(meter.fits) >= n_fits
    rows, splits = _folds(meter.table.n_folds)
    search = ProgressiveGridSearchCV(
        Lookup(meter), meter.table.grid, cv=splits, refit=False, random_state=seed, **options
    )
    return search.fit(rows)


def random(meter, seed, n_fits):
    """Take `RandomizedSearchCV`'s candidates, without paying for its bookkeeping."""
    # Asked for nearly the whole grid, it would give the nodes in order and not at random.
    n_iter = min(n_fits, int(0.95 * meter.table.scores.size)) // N_FOLDS
    for params in ParameterSampler(meter.table.grid, n_iter, random_state=seed):
        for fold in range(N_FOLDS):
            meter.score(meter.table.place(params), fold)


def tpe(meter, seed, n_fits):
    from optuna_integration import OptunaSearchCV

    with warnings.catch_warnings(action="ignore"):
        OptunaSearchCV(
            Lookup(meter, by_place=True),
            _places(meter.table),
            cv=SPLITS,
            n_trials=n_fits // N_FOLDS,
            refit=False,
            study=_study(seed),
        ).fit(ROWS)


def pruned_tpe(meter, seed, n_fits, remember=False, first=()):
    """Follow Optuna's recipe for `WilcoxonPruner`; with `remember`, a repeat costs no fit.

    On the tuning half it beat the median, percentile and successive-halving pruners.
    """
    with warnings.catch_warnings(action="ignore"):
        study = _study(seed, optuna.pruners.WilcoxonPruner(p_threshold=0.3, n_startup_steps=0))
        for places in first:
            study.enqueue_trial(places)
        rng, known = np.random.default_rng(seed), {}
        while len(meter.fits) < n_fits and len(study.get_trials(deepcopy=False)) < n_fits:
            trial = study.ask(_places(meter.table))
            place, scores = tuple(trial.params[name] for name in meter.table.grid), []
            if not (remember and place in known):
                for fold in rng.permutation(N_FOLDS).tolist():
                    scores.append(meter.score(place, fold))
                    trial.report(scores[-1], fold)
                    if trial.should_prune():
                        break
                known[place] = np.mean(scores)
            study.tell(trial, known[place])


def _study(seed, pruner=None):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed)
    return optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)


def _places(table):
    """Give TPE each list of numbers as an ordered range, on the list's own scale."""
    return {
        name: IntDistribution(0, len(values) - 1)
        if len(values) > 2
        else CategoricalDistribution(range(len(values)))
        for name, values in table.grid.items()
    }
