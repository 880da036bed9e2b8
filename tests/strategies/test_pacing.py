import pytest

from skhpo.strategies.pacing import Bars, Trend, set_pace
from skhpo.trial import FoldResult, Node, Trial

COUNTS = [10, 15, 22, 33, 50, 75, 110]


def scores(*values):
    return dict(zip(COUNTS, values, strict=False))


@pytest.mark.parametrize(
    ("curve", "overfits", "is_lost"),
    [
        (scores(1, 2, 3, 4), True, False),
        (scores(1, 2, 3, 2.9), True, True),
        (scores(1, 2, 3, 2.9), False, False),
        (scores(2, 1, 3, 2.9), True, False),  # a noisy curve gets longer
        (scores(2, 1, 3, 2.9, 2.8, 2.7), True, True),
        (scores(3, 2), True, False),  # too early to say
    ],
)
def test_trees_stop_once_the_score_is_well_past_its_best(curve, overfits, is_lost):
    assert Trend(0, None, 20, 1000, overfits).is_lost(curve) == is_lost


def test_a_rising_score_is_given_up_only_if_its_rate_cannot_reach_the_rivals():
    rising = scores(1, 2, 3, 4, 4.1)
    assert Trend(0, Bars({0: 5}), 20, 1000, True).is_lost(rising)
    assert not Trend(0, Bars({0: 4.5}), 20, 1000, True).is_lost(rising)
    assert Trend(0, Bars({0: 4.5}), 20, 60, True).is_lost(rising)


def test_each_fold_has_its_own_bars_once_two_trials_are_complete():
    def trial(number, level):
        progress = [{4: level - 0.2 + fold, 8: level + fold} for fold in range(2)]
        folds = {f: FoldResult(p[8], epochs=8, progress=p) for f, p in enumerate(progress)}
        return Trial(number, Node(0, ()), {}, "complete", folds)

    trials = [trial(0, 0.9), trial(1, 0.8)]
    assert not set_pace(trials[:1], 2).on(0).is_lost({4: 0})
    pace = set_pace(trials, 2)
    assert pace.on(0).is_lost({4: 0.59}) and not pace.on(0).is_lost({4: 0.61})
    assert pace.on(1).is_lost({4: 1.59}) and not pace.on(1).is_lost({4: 1.61})
