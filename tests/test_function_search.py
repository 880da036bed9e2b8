import math
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import FitFailedWarning

from skhpo import ProgressiveGridSearch, space, stop


def bowl(x, n=3, kind="b"):
    return (x - 0.3) ** 2 + 0.01 * abs(n - 3) + (kind != "b")


SPACE = {"x": space.Real(-1, 1), "n": [0, 1, 3, 10, 30], "kind": ["a", "b", "c"]}


@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_it_finds_the_optimum_of_mixed_variables(direction, sign):
    search = ProgressiveGridSearch(lambda **p: sign * bowl(**p), SPACE, direction, n_trials=80)
    assert search.optimize().best_params_ == {
        "x": pytest.approx(0.3, abs=0.03),
        "n": 3,
        "kind": "b",
    }
    assert search.best_value_ == sign * bowl(**search.best_params_)
    summary = search.search_summary()
    assert (len(summary), summary["value"].iloc[0]) == (80, search.best_value_)


def test_ask_and_tell_walk_the_same_path_as_optimize():
    driven = ProgressiveGridSearch(None, SPACE, n_trials=25)
    for params in driven:
        driven.tell(params, bowl(**params))
    run = ProgressiveGridSearch(bowl, SPACE, n_trials=25).optimize()
    pd.testing.assert_frame_equal(
        *(s.search_summary().drop(columns="fit_time") for s in (driven, run))
    )
    assert (driven.ask(), driven.stop_reason_) == (None, "n_trials")


def test_values_can_be_told_in_any_order_or_unasked():
    search = ProgressiveGridSearch(None, {"x": range(5)})
    search.tell({"x": 2}, 0.5)
    asked = list(search)
    assert sorted(params["x"] for params in asked) == [0, 1, 3, 4]
    for params in reversed(asked):
        search.tell(params, params["x"] or math.nan)
    assert (search.best_params_, search.search_summary()["status"].iloc[-1]) == ({"x": 2}, "failed")
    with pytest.raises(ValueError, match="told already"):
        search.tell({"x": 2}, 0)
    with pytest.raises(ValueError, match="outside the space"):
        search.tell({"x": 9}, 0)


def test_a_pickled_search_goes_on_without_repeating_itself():
    search = ProgressiveGridSearch(
        lambda x: bowl(x), {"x": space.Real(0, 1)}, n_trials=5
    ).optimize()
    restored = pickle.loads(pickle.dumps(search))
    restored.n_trials = 12
    assert restored.optimize().search_summary()["x"].nunique() == 12


def test_a_target_is_a_value_of_the_function():
    search = ProgressiveGridSearch(bowl, SPACE, stop=stop.TargetReached(0.02)).optimize()
    values = search.search_summary().sort_values("trial")["value"]
    assert search.stop_reason_ == "stop_rule"
    assert values.iloc[-1] <= 0.02 < values.iloc[:-1].min()


def test_predict_estimates_nodes_that_were_not_evaluated():
    search = ProgressiveGridSearch(bowl, {"x": space.Real(-1, 1)}, strategy="uniform", n_trials=17)
    points = pd.DataFrame({"x": [-0.81, 0.07, 0.66]})
    np.testing.assert_allclose(search.optimize().predict(points), bowl(points["x"]), atol=0.02)
    assert search.predict({"x": 0.5}) == pytest.approx([bowl(0.5)], abs=0.01)


def test_a_region_that_raises_is_recorded_and_avoided():
    def half_defined(x, y):
        return (math.sqrt(x) - 0.5) ** 2 + y**2

    grid = {"x": space.Real(-1, 1), "y": space.Real(-1, 1)}
    with pytest.warns(FitFailedWarning, match="math domain error|nonnegative input"):
        search = ProgressiveGridSearch(half_defined, grid, n_trials=60).optimize()
    table = search.search_summary().sort_values("trial")
    assert ((table["status"] == "failed") == (table["x"] < 0)).all()
    # Half of the space fails, so a search that learnt nothing would fail in 20 of these 40.
    assert (table["x"].iloc[20:] < 0).sum() <= 8
    assert search.best_value_ < 0.01


def test_an_inactive_variable_is_not_passed_and_changes_no_estimate():
    def cost(kind, n=0):
        return {"flat": 2.5, "steps": n}[kind]

    grid = {"kind": ["flat", "steps"], "n": space.When(range(1, 9), kind="steps")}
    search = ProgressiveGridSearch(cost, grid).optimize()
    assert (search.n_fits_, search.best_params_) == (9, {"kind": "steps", "n": 1})
    assert search.predict([{"kind": "flat"}, {"kind": "flat", "n": 7}]) == pytest.approx([2.5, 2.5])
    with pytest.raises(ValueError, match="Give it a default"):
        ProgressiveGridSearch(lambda kind, n: 0, grid)


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: ProgressiveGridSearch(bowl, {"x": [1], "kinds": [1]}), "Did you mean 'kind'"),
        (lambda: ProgressiveGridSearch(bowl, {"n": [1]}), "missing a required argument: 'x'"),
        (lambda: ProgressiveGridSearch(bowl, SPACE, "min"), "'direction' parameter"),
        (lambda: ProgressiveGridSearch(None, SPACE).optimize(), "ask"),
        (lambda: ProgressiveGridSearch(bowl, SPACE, stop=None).optimize(), "never end"),
        (lambda: ProgressiveGridSearch(lambda x: None, {"x": [1]}).optimize(), "one number"),
        (lambda: ProgressiveGridSearch(lambda x: 1 / 0, {"x": [1]}).optimize(), "ZeroDivision"),
    ],
)
def test_mistakes_are_named(run, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run()
