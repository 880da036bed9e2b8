"""Fits that were given up between steps."""

import pytest

from skhpo import History, space
from skhpo.engine.job import Evaluator
from skhpo.engine.options import Budget, SearchOptions
from skhpo.engine.run import run
from skhpo.history.subject import Subject
from skhpo.strategies.lattice import Lattice
from skhpo.trial import FoldResult

pytestmark = pytest.mark.filterwarnings("error::skhpo.HistoryWarning")


class Stepwise(Evaluator):
    reports_progress = True

    def subject(self, lattice):
        return Subject({}, "maximisation", "steps", {})

    def evaluate(self, job, fold):
        progress = {}
        for step in (1, 2, 4, 8):
            progress[step] = score = job.candidate.params["x"] - 1 / step
            if cut := bool(job.pace and step < 8 and job.pace.on(fold).is_lost({step: score})):
                break
        curves = {"loss": [-value for value in progress.values()]}
        return FoldResult(score, epochs=step, cut=cut, progress=progress, curves=curves)


def search(history, n_trials=20, racing=True):
    options = SearchOptions(Budget(n_trials), strategy="uniform", racing=racing, history=history)
    return run(Stepwise(), Lattice({"x": space.Real(2, 3)}), options)


def facts(outcome):
    results = [(trial.status, trial.folds[0]) for trial in outcome.trials]
    return [(status, r.score, r.epochs, r.cut, r.progress, r.curves) for status, r in results]


def test_a_resume_takes_the_same_course_and_keeps_the_curves(path):
    whole = search(None)
    n_cut = sum(trial.folds[0].cut for trial in whole.trials)
    search(path, n_trials=12)
    resumed = search(path)
    assert (resumed.n_reused, facts(resumed)) == (12, facts(whole))
    assert History(path).trials().status.eq("raced_out").sum() == n_cut > 5


def test_a_search_that_gives_up_on_nothing_runs_them_in_full(path):
    n_cut = sum(trial.folds[0].cut for trial in search(path).trials)
    unraced = search(path, racing=False)
    assert (unraced.n_fits, facts(unraced)) == (n_cut, facts(search(None, racing=False)))
    assert set(History(path).trials().status) == {"complete"}
