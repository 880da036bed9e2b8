import math

import pytest

from skhpo.strategies.racing import Racer
from skhpo.trial import FoldResult, Trial


def _trial(number, candidate, scores, race=None):
    scores = list(scores) if hasattr(scores, "__len__") else [scores]
    ran, status = {}, "complete"
    for fold in race.order if race else range(len(scores)):
        ran[fold] = float(scores[fold])
        if math.isnan(ran[fold]):
            status = "failed"
        elif race and len(ran) < len(scores) and race.is_lost(ran):
            status = "raced_out"
        if status != "complete":
            break
    folds = {fold: FoldResult(score) for fold, score in ran.items()}
    return Trial(number, candidate.node, candidate.params, status, folds)


@pytest.fixture(scope="session")
def make_trial():
    """Give the trial of a candidate with the given score, or score on each fold."""
    return _trial


@pytest.fixture(scope="session")
def drive():
    """Run a strategy on a function of the parameters, with `width` candidates out at once."""

    def run(strategy, score, n_trials=math.inf, *, width=1, racing=False, auto_stop=False):
        trials, out, racer = [], [], Racer()
        while len(trials) < n_trials and not (auto_stop and strategy.converged()):
            while len(out) < width and (candidate := strategy.ask()) is not None:
                out.append(candidate)
            if not out:
                break
            candidate = out.pop(0)
            race = racer.race() if racing else None
            trials.append(_trial(len(trials), candidate, score(**candidate.params), race))
            racer.tell(trials[-1])
            strategy.tell(trials[-1])
        return trials

    return run
