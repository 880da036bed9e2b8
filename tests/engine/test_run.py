from unittest import mock

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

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


def first_under_a_timeout(cost, **options):
    """Give the first trial of a forest, whose five fits have 100 s."""
    X, y = np.random.default_rng(0).random((40, 2)), np.arange(40) % 2
    forest = RandomForestClassifier(2, max_features=1.0, random_state=0)
    grid = {"max_features": space.Real(0.1, 1), "min_samples_leaf": space.Int(1, 9)}
    search = ProgressiveGridSearchCV(forest, grid, n_trials=3, timeout=100, **options)
    with mock.patch.object(RandomForest, "_cost", lambda self, settings, n_rows: cost(settings)):
        results = search.fit(X, y).cv_results_
    return results["params"][results["trial"].argmin()]


@pytest.mark.parametrize(
    ("milliseconds", "least", "most"),
    [(25_000, 0.45, 0.54), (1e9, 0.15, 0.2)],
    ids=["some fit", "none fit"],
)
def test_a_short_timeout_opens_at_the_nearest_cheaper_settings(milliseconds, least, most):
    with pytest.warns(UserWarning, match="no time for the model's own settings"):
        first = first_under_a_timeout(lambda settings: milliseconds * settings["max_features"])
    assert least <= first["max_features"] <= most
    assert first["min_samples_leaf"] == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("excuse", ["flat cost", "constraint"])
def test_a_short_timeout_keeps_the_own_settings_if_no_others_save_time(excuse):
    first = first_under_a_timeout(
        lambda settings: 1e9 * (1 if excuse == "flat cost" else settings["max_features"]),
        constraint=lambda params: excuse == "flat cost" or params["max_features"] > 0.7,
    )
    assert first == {"max_features": 1.0, "min_samples_leaf": 1}


@pytest.mark.filterwarnings("ignore:timeout=")
@pytest.mark.parametrize(("timeout", "n_trees"), [(1e-9, 5), (1e6, None)])
def test_a_forest_in_a_hurry_gets_fewer_trees_and_not_weaker_ones(data, timeout, n_trees):
    forest = make_pipeline(RandomForestClassifier(30, random_state=0))
    search = ProgressiveGridSearchCV(forest, n_trials=1, timeout=timeout, cv=2).fit(*data)
    found = {key.rpartition("__")[2]: value for key, value in search.best_params_.items()}
    assert found.pop("n_estimators", None) == n_trees
    assert found == {"criterion": "gini", "max_features": "sqrt", "min_samples_leaf": 1}
    by_hand = cross_val_score(forest.set_params(**search.best_params_), *data, cv=2)
    assert search.best_score_ == pytest.approx(by_hand.mean())


def test_own_settings_that_ran_with_fewer_trees_are_warned_of(data):
    search = ProgressiveGridSearchCV(RandomForestClassifier(), n_trials=1, timeout=1e-9, cv=2)
    with pytest.warns(UserWarning, match="no time for the model's own settings"):
        search.fit(*data)
