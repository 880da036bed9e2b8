import math

import pytest

from skhpo.engine.schedule import Schedule


def deal(workers, n_done=0, trials_left=math.inf):
    schedule = Schedule.plan(workers, "2*n_jobs", keep_together=False)
    return schedule.deal(range(n_done, 5), n_done, racing=True, trials_left=trials_left)


@pytest.mark.parametrize("workers", [2, 8, 64])
def test_a_new_candidate_runs_one_fold_before_its_race_is_judged(workers):
    assert deal(workers) == [(0,)]


def test_a_survivor_runs_folds_side_by_side_only_among_many_workers():
    assert (deal(2, n_done=1), deal(8, n_done=1)) == ([(1,)], [(1,), (2,)])


def test_the_last_candidates_spread_over_workers_that_would_be_idle():
    assert [len(deal(8, trials_left=left)) for left in (7, 3, 0)] == [1, 2, 5]
