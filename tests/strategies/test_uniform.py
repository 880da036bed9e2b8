import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from skhpo.space import Int, Real
from skhpo.strategies.axis import make_axis
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.uniform import Uniform


def walk(space, n=None, seed=0):
    return list(itertools.islice(iter(Uniform(Lattice(space), seed).ask, None), n))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 13), min_size=1, max_size=3), st.integers(0, 9))
def test_corners_come_first_then_whole_levels_and_every_node_once(lengths, seed):
    space = {f"x{i}": list(range(length)) for i, length in enumerate(lengths)}
    axes = Lattice(space).grids[0].values()
    order = [candidate.node.indices for candidate in walk(space, seed=seed)]
    corners = set(itertools.product(*({0, length - 1} for length in lengths)))
    levels = [max(a.level(i) for a, i in zip(axes, node, strict=True)) for node in order]
    assert set(order[: len(corners)]) == corners
    assert levels == sorted(levels)
    assert sorted(order) == list(itertools.product(*map(range, lengths)))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(2, 3000))
def test_each_level_halves_the_widest_gap(length):
    levels = make_axis("x", range(length), 10).levels
    for level in range(levels.max() + 1):
        assert np.diff(np.flatnonzero(levels <= level)).max() == -((1 - length) // 2**level)


def test_log_scaled_integers_halve_by_ratio():
    values = [candidate.params["n"] for candidate in walk({"n": Int(1, 256, log=True)}, 5)]
    assert (sorted(values[:2]), values[2], sorted(values[3:])) == ([1, 256], 16, [4, 64])


def test_the_farthest_node_of_a_level_comes_first():
    found = [tuple(c.params.values()) for c in walk({"x": Real(0, 1), "y": Real(0, 1)}, 5)]
    assert np.add(found[0], found[1]).tolist() == [1, 1]
    assert found[4] == (0.5, 0.5)


def test_a_level_larger_than_a_batch_is_finished_before_the_next():
    order = [c.node.indices for c in walk({f"x{i}": [0, 1, 2] for i in range(11)}, 2049)]
    assert len(set(order)) == 2049
    assert [1 in node for node in order] == [False] * 2048 + [True]


def test_unordered_choices_are_on_the_first_level():
    found = [candidate.params["depth"] for candidate in walk({"depth": [4, None, 2, 8, "a"]})]
    assert found[-1] == 4
