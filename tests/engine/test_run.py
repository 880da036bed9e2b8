from unittest import mock

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from skhpo import ProgressiveGridSearchCV, space
from skhpo.engine.job import Evaluator
from skhpo.engine.options import Budget, SearchOptions
from skhpo.engine.run import run
from skhpo.families.forests import RandomForest
from skhpo.strategies.lattice import Lattice
from skhpo.trial import FoldResult

LATTICE = Lattice({"x": space.Real(0, 1)})


class Slope(Evaluator):
    n_folds = 4
    n_fits = 0

    def evaluate(self, job, fold):
        self.n_fits += 1
        return FoldResult(job.candidate.params["x"] + fold / 100)


def test_a_raced_out_trial_that_is_chosen_runs_its_other_folds():
    def least(outcome):
        return min(outcome.trials, key=lambda trial: trial.params["x"])

    options, evaluator = SearchOptions(Budget(n_trials=10)), Slope()
    assert least(plain := run(Slope(), LATTICE, options)).status == "raced_out"
    outcome = run(evaluator, LATTICE, options, choose=least)
    assert least(outcome).status == "complete"
    assert len(outcome.trials) == 10
    assert outcome.n_fits == evaluator.n_fits == plain.n_fits + 4 - len(least(plain).folds)


def test_given_candidates_run_first_and_on_every_fold():
    first = [LATTICE.locate({"x": x}) for x in (0.9, 0.1)]
    outcome = run(Slope(), LATTICE, SearchOptions(Budget(n_trials=4), first=first))
    assert [(t.params["x"], t.status) for t in outcome.trials[:2]] == [
        (0.9, "complete"),
        (0.1, "complete"),
    ]


def test_a_timeout_that_is_too_short_for_the_models_own_settings_says_so():
    X, y = np.random.default_rng(0).random((40, 2)), np.arange(40) % 2
    forest = RandomForestClassifier(max_depth=2, random_state=0, n_estimators=2)
    search = ProgressiveGridSearchCV(forest, {"max_features": space.Real(0.1, 1)}, cv=2)
    search.set_params(estimator__max_features=1.0, n_trials=3, timeout=100)
    with (
        mock.patch.object(RandomForest, "_cost", return_value=1e9),
        pytest.warns(UserWarning, match="no time for the model's own settings"),
    ):
        search.fit(X, y)
    assert search.cv_results_["params"][search.cv_results_["trial"].argmin()]["max_features"] != 1
