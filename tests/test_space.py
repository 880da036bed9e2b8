import numpy as np
import optuna.distributions as od
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.utils import estimator_html_repr

from skhpo import ProgressiveGridSearch
from skhpo.space import Bool, Categorical, Int, Real, When
from skhpo.strategies.axis import make_axis


def nodes(values, resolution=10):
    return list(make_axis("x", values, resolution).values)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Real(2, 1), "inverted"),
        (lambda: Int(3, 3), r"empty.*\[3\]"),
        (lambda: Real(0, 1, log=True), "low > 0"),
        (lambda: Real(0, np.inf), "finite"),
        (lambda: Real(0, 1, step=2), "step"),
        (lambda: Int(0.5, 3), "whole number"),
        (lambda: Int(1, 3, resolution=99), "0 to 20"),
        (lambda: Categorical([]), "empty"),
        (lambda: Categorical("relu"), "list of choices"),
        (lambda: nodes(range(10**12)), "limit"),
        (lambda: nodes({1, 2}), "needs to be a list"),
        (lambda: nodes(stats.uniform(0, -1)), "empty"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 10**9), st.integers(1, 10**9), st.booleans(), st.integers(0, 6), st.booleans()
)
def test_a_range_holds_both_ends_as_plain_distinct_rising_numbers(
    low, span, log, resolution, whole
):
    kind, number = (Int, int) if whole else (Real, float)
    values = nodes(kind(low, low + span, log=log, resolution=resolution))
    assert (values[0], values[-1]) == (low, low + span)
    assert values == sorted(set(values))
    assert len(values) <= 2**resolution + 1
    assert {type(value) for value in values} == {number}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (Real(0, 0.3, step=0.1), [0, 0.1, 0.2, 0.3]),
        (Real(1e-2, 1e2, log=True), [0.01, 0.1, 1, 10, 100]),
        (Int(32, 100, step=32), [32, 64, 96]),
        (Bool(), [False, True]),
        ([8, None, 2, "sqrt", 1, 1.0, 4], [1, 1.0, 2, 4, 8, None, "sqrt"]),
        (["scale", Real(1, 5), 0, 2.0], [1, 2, 3, 4, 5, "scale", 0]),
        (Categorical([None, Int(1, 3)]), [1, 2, 3, None]),
        (["auto", Bool()], ["auto", False, True]),
        ((1e-2, 1e2, "log-uniform"), [0.01, 0.1, 1, 10, 100]),
        ((1, 3, "uniform"), [1, 2, 3]),
        ((1, 3, "sqrt"), [1, 3, "sqrt"]),
        (pd.Series([2, 1]), [1, 2]),
        (stats.randint(1, 4), [1, 2, 3]),
        (stats.uniform(1, 4), [1, 2, 3, 4, 5]),
        (od.IntDistribution(2, 6, step=2), [2, 4, 6]),
        (od.FloatDistribution(3, 3), [3]),
        (od.CategoricalDistribution(["b", None]), ["b", None]),
    ],
)
def test_every_way_to_write_values_gives_its_nodes(values, expected):
    assert nodes(values, resolution=2) == expected


def test_list_entries_are_never_merged():
    search = ProgressiveGridSearch(None, {"x": [1, 1.0, True]})
    assert sorted(type(params["x"]).__name__ for params in search) == ["bool", "float", "int"]


@pytest.mark.parametrize(
    "use",
    [
        lambda: 1 if Bool() else 0,
        lambda: Categorical(["a", "b"]) == "a",
        lambda: Categorical(["a", "b"]) != "a",
        lambda: Categorical(["a", None]) in ("b", None),
        lambda: Categorical([abs, len]) == abs,
        lambda: bool(Int(1, 3) > 2),
        lambda: max(2, Int(1, 3)),
        lambda: np.float64(0.5) == Real(0, 1),
        lambda: range(Int(1, 3)),
        lambda: int(Int(1, 3)),
        lambda: float(Real(0, 1)),
        lambda: not When([1], a=1),
    ],
)
def test_a_space_never_acts_as_a_constant(use):
    # Once `skhpo.keras` is imported, a comparison is put off, and its truth raises a ValueError.
    with pytest.raises((TypeError, ValueError), match="no value until a trial"):
        use()


def test_spaces_compare_and_hash_by_what_they_hold():
    def make():
        mixed = [Categorical([1, Int(1, 3)]), Categorical([Int(1, 3), 1])]
        return [Real(1, 3), Int(1, 3), Int(1, 3, log=True), Bool(), When([1], a=[1]), *mixed]

    assert (np.array([[a == b for a in make()] for b in make()]) == np.eye(7)).all()
    assert len({*make(), *make()}) == 7


def test_an_estimator_that_holds_spaces_can_be_cloned_and_shown():
    svc = SVC(C=Real(1, 9), kernel=Categorical(["rbf"]), shrinking=Bool(), degree=When([2], C=1))
    pipeline = clone(Pipeline([("step", Categorical(["passthrough"])), ("svc", svc)]))
    assert pipeline["svc"].get_params() == svc.get_params()
    assert "Real(1.0, 9.0)" in repr(pipeline)
    assert "Real(1.0, 9.0)" in estimator_html_repr(pipeline)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.floats(1e-12, 1e9), st.floats(1e-9, 1e9), st.booleans(), st.integers(0, 12))
def test_rounding_merges_no_nodes_and_each_unrounded_one_finds_its_own(low, ratio, log, resolution):
    high = low * (1 + ratio)
    axis = make_axis("x", Real(low, high, log=log, resolution=resolution), 12)
    exact = (np.geomspace if log else np.linspace)(low, high, 2**resolution + 1)
    assert len(set(axis.values)) == len(exact)
    for index in range(0, len(exact), len(exact) // 16 + 1):
        assert axis.nearest(exact[index]) == index
        assert axis.is_as_node(exact[index])


@pytest.mark.parametrize("values", [Real(1e-4, 1, log=True), Real(-1, 1), stats.loguniform(1, 1e5)])
def test_nodes_read_as_a_person_would_write_them(values):
    assert all(value == float(f"{value:.5g}") for value in nodes(values))
    assert np.mean([value == float(f"{value:.3g}") for value in nodes(values)]) > 0.9


def test_a_coarse_range_shares_its_nodes_with_a_finer_one_and_keeps_round_numbers():
    assert nodes(Real(1e-3, 1e-1, log=True), 2) == [0.001, 0.00316, 0.01, 0.0316, 0.1]
    assert nodes(Real(3e-3, 70, log=True), 4) == nodes(Real(3e-3, 70, log=True))[::64]
    assert nodes(Real(2**8, 2**12, log=True), 2) == [256, 512, 1024, 2048, 4096]
