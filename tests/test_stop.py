import pytest

from skhpo import Trial
from skhpo.stop import ImprovementBelow, NoImprovement, TargetReached
from skhpo.trial import FoldResult, Node


def fires_after(rule, *scores, sign=1):
    """Give the number of trials after which `rule` first fires. A string is raced out."""
    trials = []
    for number, score in enumerate(scores):
        status = "failed" if score == "nan" else "raced_out" if type(score) is str else "complete"
        trials.append(Trial(number, Node(0, ()), {}, status, {0: FoldResult(float(score))}, sign))
        if rule(trials):
            return len(trials)
    return None


def test_no_improvement_counts_trials_since_the_last_real_gain():
    assert fires_after(NoImprovement(2), 1, 1, 2, "9", 2, 3) == 5
    assert fires_after(NoImprovement(2, tol=0.5), 1, 1.2, 1.4, 9) == 3
    assert fires_after(NoImprovement(2, tol=0.5), 1, 1.3, 1.6, 1.9) is None


def test_failed_trials_count_for_no_improvement():
    assert fires_after(NoImprovement(3), *["nan"] * 9) == 3
    assert fires_after(NoImprovement(3), "nan", "nan", 1, "nan", "nan", "nan", 2) == 6


def test_improvement_below_compares_the_last_two_bests():
    assert fires_after(ImprovementBelow(0.1), 1, 1, 2, 0, 2.05) == 5


def test_only_a_complete_trial_reaches_a_target():
    assert fires_after(TargetReached(2), 1, "3", 2) == 3
    assert fires_after(TargetReached(2), -3, -2.5, -1, sign=-1) == 3


def test_rules_combine_with_each_other_and_with_callables():
    def three(trials):
        return len(trials) >= 3

    assert fires_after(TargetReached(2) | three, 1, 2, 1) == 2
    assert fires_after(three & TargetReached(2), 1, 2, 1) == 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: NoImprovement(0),
        lambda: NoImprovement(3, -1),
        lambda: ImprovementBelow(0),
        lambda: TargetReached("high"),
        lambda: TargetReached(1) | 5,
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(make):
    with pytest.raises((ValueError, TypeError), match=r"needs|must be"):
        make()
