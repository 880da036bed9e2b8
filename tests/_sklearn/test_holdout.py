import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

from skhpo._sklearn.holdout import RowLayout

LABELS = np.arange(60) % 3


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.integers(0, 4), min_size=8, max_size=60),
    st.floats(0.05, 0.5),
    st.sampled_from(["time", "unknown", "shuffled"]),
)
def test_rows_are_parted_and_every_class_is_trained_on(labels, share, order):
    labels = np.array(labels)
    kept, held = RowLayout(labels, None, order).hold_out(len(labels), share, seed=0)
    assert sorted([*kept, *held]) == list(range(len(labels))) and len(held)
    assert set(labels[kept]) == set(labels)


@pytest.mark.parametrize(
    ("cv", "order"),
    [
        (TimeSeriesSplit(3), "time"),
        (KFold(3), "unknown"),
        (StratifiedKFold(3), "unknown"),
        (KFold(3, shuffle=True, random_state=0), "shuffled"),
        (ShuffleSplit(1, random_state=0), "shuffled"),
    ],
)
def test_the_order_of_rows_is_judged_from_the_indices(cv, order):
    train, test = next(cv.split(LABELS, LABELS))
    assert RowLayout(LABELS).of_fold(train, test).order == order


@pytest.mark.parametrize("order", ["time", "unknown"])
def test_rows_that_may_be_in_order_give_up_their_last(order):
    assert RowLayout(order=order).hold_out(20, 0.25, 0)[1].tolist() == [15, 16, 17, 18, 19]


def test_rows_sorted_by_class_give_up_the_last_of_each():
    held = RowLayout(np.sort(LABELS), order="time").hold_out(60, 0.2, 0)[1]
    assert held.tolist() == [*range(16, 20), *range(36, 40), *range(56, 60)]


@pytest.mark.parametrize("order", ["time", "shuffled"])
def test_groups_stay_whole(order):
    groups = np.repeat(list("abcdefghij"), 4)
    kept, held = RowLayout(groups=groups, order=order).hold_out(40, 0.2, 0)
    assert len(held) == 8 and not set(groups[kept]) & set(groups[held])
    assert order != "time" or set(groups[held]) == {"i", "j"}
