import math
from dataclasses import replace

import pytest

from skhpo import space
from skhpo.engine.job import Counted, Evaluator
from skhpo.engine.options import Budget, SearchOptions
from skhpo.engine.run import run
from skhpo.history.subject import Subject
from skhpo.strategies.lattice import Lattice
from skhpo.trial import FoldResult

GRID = {"n": [40, 10, 20], "rate": [0.01, 0.05, 0.2], "idle": [1, 2]}
WIDE = {"n": space.Int(5, 2000, log=True), "rate": space.Real(0.01, 0.5, log=True)}


def score(params, fold):
    return -(math.log(params["n"] * params["rate"] / 3) ** 2) - params["rate"] + fold / 100


class Plain(Evaluator):
    n_folds = 3

    def __init__(self):
        self.fitted = []

    def evaluate(self, job, fold):
        self.fitted.append(job.candidate.params["n"])
        return FoldResult(score(job.candidate.params, fold))

    def subject(self, lattice):
        return Subject({}, "other", "Plain", {})


class Sharing(Plain):
    def counted(self, params):
        return Counted("n", earliest_stop=1, overfits=True)

    def ignored(self, params):
        return params.keys() & {"idle"}

    def evaluate_counts(self, job, fold, counts, report):
        for n in counts:
            result = FoldResult(score(job.candidate.params | {"n": n}, fold), shared=n > counts[0])
            if not report(n, result):
                break
        self.fitted.append(n)


def search(grid, evaluator=None, budget=None, constraint=None, **options):
    options = SearchOptions(budget or Budget(), is_drop_in=True, **options)
    return run(evaluator or Sharing(), Lattice(grid, constraint=constraint), options)


def rows(outcome):
    return sorted((t.node, t.status, t.scores) for t in outcome.trials)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_visit_to_every_node_keeps_each_row_and_counts_real_fits(n_jobs):
    shared = search(GRID, n_jobs=n_jobs)
    assert rows(shared) == rows(search(GRID, Plain()))
    assert shared.n_fits == 9
    assert [trial.number for trial in shared.trials] == list(range(18))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_racing_a_whole_grid_keeps_each_row_and_the_winner(n_jobs):
    raced, plain = search(GRID, racing=True, n_jobs=n_jobs), search(GRID, Plain())
    assert len(raced.trials) == 18
    assert raced.winner.params == plain.winner.params
    assert all(s == score(t.params, fold) for t in raced.trials for fold, s in t.scores.items())


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_guided_trial_keeps_its_best_count(n_jobs):
    outcome = search(WIDE, budget=Budget(n_trials=8), n_jobs=n_jobs)
    assert len({trial.params["rate"] for trial in outcome.trials}) == 8
    assert outcome.winner.params["n"] * outcome.winner.params["rate"] == pytest.approx(3, rel=0.15)
    for trial in outcome.trials:
        assert outcome.lattice.values(trial.node) == trial.params
        assert all(s == score(trial.params, fold) for fold, s in trial.scores.items())
    assert outcome.n_fits == sum(len(trial.folds) for trial in outcome.trials)


@pytest.mark.parametrize(("racing", "is_stopped"), [("auto", True), (False, False)])
def test_only_a_race_stops_a_fit_that_has_passed_its_best(racing, is_stopped):
    search(WIDE, evaluator := Sharing(), Budget(n_trials=4), racing=racing)
    assert (max(evaluator.fitted) < 1000) == is_stopped


def test_a_picked_count_meets_the_constraint():
    outcome = search(WIDE, budget=Budget(n_trials=6), constraint=lambda p: p["n"] * p["rate"] < 1)
    assert all(t.params["n"] * t.params["rate"] < 1 for t in outcome.trials)
    assert outcome.winner.params["n"] * outcome.winner.params["rate"] > 0.7


def test_a_given_setting_keeps_its_count_and_its_other_counts_are_still_tried():
    given = {"n": 10, "rate": 0.05, "idle": 1}
    first = [Lattice(GRID).locate(given)]
    outcome = search(GRID, budget=Budget(n_trials=10), first=first)
    assert outcome.trials[0].params == given
    assert (len(outcome.trials), outcome.stop_reason) == (4, "exhausted")
    assert given | {"n": 40} in [trial.params for trial in outcome.trials]


@pytest.mark.parametrize(("grid", "budget"), [(GRID, Budget()), (WIDE, Budget(n_trials=10))])
def test_a_resumed_search_is_the_same_and_fits_nothing(grid, budget, tmp_path):
    first, again = (search(grid, budget=budget, history=tmp_path / "runs") for _ in range(2))
    assert rows(again) == rows(first)
    assert (again.n_fits, again.n_reused) == (0, first.n_fits)


def test_a_wider_range_of_counts_is_searched_despite_the_history(tmp_path):
    grid, budget = {"n": [2, 4], "rate": [0.01, 0.02, 0.03]}, Budget(timeout=100)
    search(grid, budget=budget, history=tmp_path / "runs")
    wider = search(grid | {"n": [2, 4, 300]}, budget=budget, history=tmp_path / "runs")
    assert wider.winner.params == {"n": 300, "rate": 0.01}


class Costly(Sharing):
    def cost(self, params, picks_count=False):
        return params["n"]


def test_a_slow_learner_gets_more_trees_only_as_the_search_goes_on():
    slow = WIDE | {"rate": space.Real(0.002, 0.003)}
    outcome = search(slow, Costly(), Budget(n_trials=12))
    assert outcome.trials[0].params["n"] <= 120
    assert outcome.winner.params["n"] * outcome.winner.params["rate"] == pytest.approx(3, rel=0.15)


def test_own_settings_under_a_timeout_keep_their_count_and_resume(tmp_path):
    own = Lattice(WIDE).locate({"n": 100, "rate": 0.5})
    options = {"budget": Budget(n_trials=2, timeout=1e3), "own": own, "history": tmp_path / "runs"}
    first, again = (search(WIDE, **options) for _ in range(2))
    assert first.trials[0].params == again.trials[0].params == own.params
    assert all(result.reused for result in again.trials[0].folds.values())


def test_a_constraint_that_no_count_meets_is_an_error():
    with pytest.raises(ValueError, match="constraint"):
        search(GRID, budget=Budget(n_trials=3), constraint=lambda params: False)


def test_a_candidate_that_cannot_finish_in_time_is_not_started():
    class Slow(Plain):
        def evaluate(self, job, fold):
            return replace(super().evaluate(job, fold), fit_time=1e3)

    with pytest.warns(UserWarning, match="only 1 trial"):
        outcome = search(WIDE, Slow(), Budget(n_trials=9, timeout=100))
    assert (outcome.n_fits, outcome.stop_reason) == (3, "timeout")
