"""What holds for the uniform and the guided order alike."""

import itertools
import math
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skhpo.space import Categorical, Int, Real
from skhpo.strategies import levels
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.uniform import Uniform

pytestmark = [
    pytest.mark.parametrize("kind", [Uniform, Guided]),
    # Another test's SQLite study may be collected during one of these.
    pytest.mark.filterwarnings("error", "ignore:unclosed database:ResourceWarning"),
]

HUGE = {f"x{i}": Real(0, 1) for i in range(20)}
AXES = st.sampled_from(
    [[1], ["a"], [1, 2], [3, None], [1, 1.0, 2, "a", None], ["a", "b", "c"], Int(1, 10, log=True)]
)
GRIDS = st.dictionaries(st.sampled_from("abc"), AXES, max_size=2)
SCORES = st.sampled_from([0, 0.5, 0.51, 1, -1e300, 1e300, 1e-300, math.nan, math.inf, -math.inf])


def total(**params):
    return sum(value for value in params.values() if not isinstance(value, str))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    grids=st.lists(GRIDS, min_size=1, max_size=3),
    scores=st.lists(SCORES, min_size=1, max_size=7),
    width=st.integers(1, 12),
    n_folds=st.sampled_from([1, 3]),
)
def test_every_node_comes_once_whatever_the_scores(kind, drive, grids, scores, width, n_folds):
    lattice, values = Lattice(grids), itertools.cycle(scores)

    def score(**_):
        first = next(values)
        return [first, first / 2, first / 3][:n_folds]

    trials = drive(kind(lattice, 0), score, width=width, racing=True)
    assert sorted(trial.node for trial in trials) == sorted(lattice.rows())


def test_a_constraint_and_unused_variables_leave_exactly_the_distinct_nodes(kind, drive):
    lattice = Lattice(
        {"kernel": ["linear", "poly"], "degree": [2, 3, 4], "c": range(12)},
        constraint=lambda params: params["c"] % 3 > 0,
        unused=lambda params: ["degree"] if params["kernel"] == "linear" else [],
    )
    found = [tuple(t.params.values()) for t in drive(kind(lattice, 0), total, width=2)]
    assert len(found) == len(set(found)) == 8 * (1 + 3)


def test_the_few_nodes_of_a_tight_constraint_are_all_found(kind, drive):
    space = {name: range(20) for name in "abc"}
    lattice = Lattice(space, constraint=lambda p: p["a"] == p["b"] == 19 - p["c"])
    assert sorted(t.params["a"] for t in drive(kind(lattice, 0), total)) == list(range(20))


def test_a_constraint_that_rules_out_a_million_corners_does_not_hang(kind, drive):
    lattice = Lattice(HUGE, constraint=lambda params: 0.1 < params["x0"] < 0.2)
    assert len(drive(kind(lattice, 0), total, 12)) == 12


def test_a_constraint_that_allows_nothing_ends_the_search(kind, monkeypatch):
    monkeypatch.setattr(levels, "MAX_BARREN_NODES", 5000)
    assert kind(Lattice({"a": range(50)}, constraint=lambda _: False), 0).ask() is None
    with pytest.raises(ValueError, match="constraint allowed no new node"):
        kind(Lattice(HUGE, constraint=lambda _: False), 0).ask()


def test_finished_trials_are_not_lost_when_a_constraint_runs_dry(kind, drive, monkeypatch):
    monkeypatch.setattr(levels, "MAX_BARREN_NODES", 5000)
    own = dict.fromkeys(HUGE, 0.3)
    strategy = kind(lattice := Lattice(HUGE, constraint=own.__eq__), 0)
    strategy.claim(lattice.locate(own))
    with pytest.warns(UserWarning, match="ends early"):
        assert drive(strategy, total) == []


def test_a_claimed_node_is_not_proposed(kind, drive):
    strategy = kind(lattice := Lattice({"a": range(12)}), 0)
    assert all(strategy.claim(lattice.locate({"a": a})) for a in (0, 5, 6))
    assert sorted(t.params["a"] for t in drive(strategy, total)) == [1, 2, 3, 4, *range(7, 12)]


def test_the_seed_alone_decides_the_order(kind, drive):
    space = {"a": Real(0, 1), "b": Real(0, 1), "c": Categorical(map(str, range(40)))}
    first, again, other = (
        [trial.node for trial in drive(kind(Lattice(space), seed), total, 14, width=3)]
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_twenty_variables_start_in_little_memory(kind):
    tracemalloc.start()
    try:
        strategy = kind(Lattice(HUGE), 0)
        assert len({strategy.ask().node for _ in range(5)}) == 5
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_more_nodes_than_a_float_can_count(kind, drive):
    lattice = Lattice({f"x{i}": Real(0, 1) for i in range(110)})
    assert (
        len(drive(kind(lattice, 0), lambda x0, **_: [x0, x0], 9, racing=True, auto_stop=True)) == 9
    )
