import keras
import numpy as np

from skhpo._keras.sources import TunerSource
from skhpo._keras.unused import compare_builds, explore
from skhpo.strategies.axis import make_axis


def explored(ask):
    def build(hp):
        ask(hp)
        return keras.Model()

    source = TunerSource(build)
    cases = explore(source, {})
    return source.space().keys(), lambda **params: source.space().keys() - cases(params)


def test_variables_behind_loops_and_branches_are_found_and_are_inactive_elsewhere():
    def ask(hp):
        for n in range(hp.Int("depth", 1, 2)):
            if hp.Boolean(f"drop_{n}"):
                hp.Float(f"rate_{n}", 0, 0.5)

    names, active = explored(ask)
    assert names == {"depth", "drop_0", "drop_1", "rate_0", "rate_1"}
    assert active(depth=1, drop_0=False, drop_1=True) == {"depth", "drop_0"}
    assert active(depth=2, drop_0=False, drop_1=True) == names - {"rate_0"}


def test_a_variable_behind_two_conditions_is_found():
    def ask(hp):
        is_wide, is_deep = hp.Boolean("wide"), hp.Boolean("deep")
        if is_wide and is_deep:
            hp.Float("penalty", 0, 1)

    names, active = explored(ask)
    assert "penalty" in names
    assert "penalty" not in active(wide=True, deep=False)


def test_a_variable_that_either_of_two_switches_on_is_active_with_each():
    def ask(hp):
        if any([hp.Boolean("wide"), hp.Boolean("deep")]):
            hp.Float("penalty", 0, 1)

    _, active = explored(ask)
    assert "penalty" in active(wide=True, deep=False) & active(wide=False, deep=True)


def test_each_branch_has_its_own_variables_and_may_share_one():
    def ask(hp):
        kind = hp.Choice("kind", ["mlp", "cnn", "linear"])
        if kind == "cnn" or (kind == "mlp" and hp.Boolean("drop")):
            hp.Float("rate", 0, 0.5)
        if kind == "cnn":
            hp.Int("filters", 4, 64)

    _, active = explored(ask)
    assert active(kind="cnn", drop=False) == {"kind", "rate", "filters"}
    assert active(kind="mlp", drop=True) == {"kind", "drop", "rate"}
    assert active(kind="mlp", drop=False) == {"kind", "drop"}
    assert active(kind="linear", drop=True) == {"kind"}


def test_the_layers_of_a_deep_loop_are_inactive_beyond_its_depth():
    def ask(hp):
        for n in range(hp.Int("depth", 1, 20)):
            hp.Int(f"units_{n}", 8, 64)
            if hp.Boolean(f"drop_{n}"):
                hp.Float(f"rate_{n}", 0, 0.5)

    names, active = explored(ask)
    assert len(names) == 61
    drops = {f"drop_{n}": n % 2 == 1 for n in range(20)}
    assert active(depth=2, **drops) == {"depth", "units_0", "units_1", "drop_0", "drop_1", "rate_1"}


def test_an_argument_that_a_structure_leaves_unused_trains_no_model_twice(dense, small_search):
    def build(depth=0, units=2):
        model = keras.Sequential([*(dense(units) for _ in range(depth)), dense(1)])
        model.compile("sgd", "mse")
        return model

    X = np.random.default_rng(0).normal(size=(32, 3))
    search = small_search(build, {"depth": [0, 1], "units": [2, 3]}).fit(X, X[:, 0])
    tried = [(params["depth"], params.get("units", 0)) for params in search.cv_results_["params"]]
    assert sorted(tried) == [(0, 0), (1, 2), (1, 3)]


def test_an_argument_that_acts_only_in_training_is_never_taken_for_unused():
    def build(params):
        hidden = [keras.layers.Dense(2)] * params.get("depth", 0)
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), *hidden])
        model.compile(keras.optimizers.SGD(momentum=params.get("momentum", 0.0)), "mse")
        return model

    axes = {"depth": [0, 1], "momentum": [0.0, 0.9]}
    assert not compare_builds({k: make_axis(k, v, 10) for k, v in axes.items()}, build).ever
