import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skhpo.strategies.racing import Racer
from skhpo.trial import Candidate, Node

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def race_all(make_trial):
    def run(rows):
        racer, trials = Racer(), []
        for number, row in enumerate(rows):
            race = pickle.loads(pickle.dumps(racer.race()))
            trials.append(make_trial(number, Candidate(Node(0, (number,)), {}), row, race))
            racer.tell(trials[-1])
        return trials

    return run


SCORE = st.sampled_from([0, 0.1, 0.2, 0.3, 1, -1e9, math.nan, -math.inf]) | st.floats(-2, 2)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.lists(SCORE, min_size=4, max_size=4), max_size=12))
def test_a_dropped_candidate_did_not_beat_the_leader_on_their_shared_folds(race_all, rows):
    leader = None
    for trial in race_all(rows):
        if trial.status == "raced_out":
            assert trial.score_beside(leader) <= leader.score + 1e-9
        elif trial.status == "complete" and (leader is None or trial.score > leader.score):
            leader = trial


@pytest.mark.parametrize("n_folds", [2, 5, 40])
@pytest.mark.parametrize(
    ("ease", "scale"), [(0, 0), (30, 0), (30, 2)], ids=["alike", "unequal", "unequal and scaled"]
)
def test_racing_saves_fits_and_keeps_a_near_best_winner(race_all, n_folds, ease, scale):
    rng, regrets, shares = np.random.default_rng(0), [], []
    for _ in range(12):
        rows = rng.normal(size=(40, 1)) + rng.normal(0, 0.2 * n_folds**0.5, (40, n_folds))
        rows = rows * np.logspace(0, -scale, n_folds) + ease * np.linspace(0, 1, n_folds)
        trials, means = race_all(rows), rows.mean(axis=1)
        winner = max(trial.score for trial in trials if trial.status == "complete")
        regrets.append((means.max() - winner) / means.std())
        shares.append(sum(len(trial.folds) for trial in trials) / rows.size)
    assert np.mean(regrets) < 0.03
    assert np.mean(shares) < (0.9 if n_folds == 2 else 0.7 if ease else 0.35)


def test_a_candidate_ahead_on_every_hard_fold_is_kept(race_all):
    leader = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    assert {t.status for t in race_all([leader + i / 1000 for i in range(12)])} == {"complete"}


def test_a_diverged_first_trial_does_not_spoil_later_races(race_all):
    good = np.array([0.8, 0.82, 0.78, 0.81, 0.79])
    trials = race_all([[-1e9, -5e9, -1e7, -3e8, -1], good, *[good - 0.1] * 5, good + 0.01])
    assert [len(trial.folds) for trial in trials] == [5, 5, 1, 1, 1, 1, 1, 5]


def test_candidates_take_turns_on_the_first_fold(race_all):
    trials = race_all([[1, 1, 1], *[[0, 0, 0]] * 3])
    assert sorted(fold for trial in trials[1:] for fold in trial.folds) == [0, 1, 2]


def test_a_poor_candidate_is_dropped_on_an_easy_fold_too(race_all):
    leader = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    trials = race_all([leader, *[leader - 0.15] * 10])
    assert [len(trial.folds) for trial in trials[6:]] == [1] * 5


def test_ties_cost_fewer_folds_the_more_there_are(race_all):
    counts = [len(trial.folds) for trial in race_all([[0.5, 0.6, 0.4, 0.5, 0.7]] * 20)]
    assert counts == sorted(counts, reverse=True)
    assert (counts[1], counts[-1]) == (5, 1)


def test_a_tie_on_one_row_of_leave_one_out_drops_nothing(race_all):
    plateau = np.arange(40) % 4 > 0
    better = plateau | (np.arange(40) % 8 == 0)
    assert race_all([*[plateau] * 25, better])[-1].status == "complete"
