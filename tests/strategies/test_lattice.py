import itertools
import pickle
import random

import pytest
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from skhpo.space import Bool, Int, Real, When
from skhpo.strategies.first import First
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.rows import Rows
from skhpo.strategies.uniform import Uniform

KERNELS = {
    "C": [0.1, 1, 10],
    "kernel": ["linear", "rbf", "poly"],
    "degree": When([2, 3, 4], kernel="poly"),
    "gamma": When(["scale", Real(1e-3, 1, log=True)], kernel=["rbf", "poly"]),
}
STRATEGIES = [Rows, lambda lattice: Uniform(lattice, 0), lambda lattice: Guided(lattice, 0)]


def visit(strategy):
    return [candidate.params for candidate in iter(strategy.ask, None)]


@pytest.mark.parametrize("seed", range(25))
def test_conditions_leave_exactly_the_distinct_settings(seed):
    rng, space, needs = random.Random(seed), {}, {}
    for name in rng.sample("abcde", 5):
        parents = rng.sample(list(space), min(len(space), rng.randrange(3)))
        needs[name] = {parent: [0, rng.randrange(3)] for parent in parents}
        space[name] = [2, 0, 1]
        for parent, allowed in needs[name].items():
            space[name] = When(space[name], **{parent: allowed})
    expected = set()
    for values in itertools.product(range(3), repeat=5):
        active = {}
        for name, value in zip(space, values, strict=True):
            if all(active.get(parent) in allowed for parent, allowed in needs[name].items()):
                active[name] = value
        expected.add(tuple(sorted(active.items())))
    lattice = pickle.loads(pickle.dumps(Lattice(space)))
    assert lattice.size == len(expected)
    for make in STRATEGIES:
        assert sorted(tuple(p.items()) for p in visit(make(lattice))) == sorted(expected)


@pytest.mark.parametrize("make", STRATEGIES)
def test_a_few_nodes_of_a_huge_product_are_found_without_walking_it(make):
    space = {f"x{i}": When([0, 1, 2], model=i) for i in range(30)} | {"model": range(30)}
    assert len(visit(make(Lattice(space)))) == 90


def test_many_switches_are_counted_without_listing_them():
    space = {f"on{i}": Bool() for i in range(60)}
    space |= {f"{x}{i}": When([1, 2], **{f"on{i}": True}) for i in range(60) for x in "az"}
    assert Lattice(space).size == 5**60


@pytest.mark.parametrize(
    ("parent", "wanted", "n_met"),
    [
        ([(8,), (8, 8), 8], (8, 8), 1),
        ([1, 1.0, 2], 1.0, 1),
        ([0.5, 1.0], 1, 1),
        (Int(1, 5), Int(3, 9), 3),
        (Int(1, 5), range(2, 4), 2),
        ([None, Int(1, 5)], None, 1),
        ([SVC(), SVC(C=2), DecisionTreeClassifier()], SVC, 2),
        ([SVC(), SVC(C=2)], SVC(C=2), 1),
    ],
)
def test_every_way_to_write_a_condition_selects_its_nodes(parent, wanted, n_met):
    space = clone({"parent": parent, "child": When([0], parent=wanted)}, safe=False)
    assert sum("child" in params for params in visit(Rows(Lattice(space)))) == n_met


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"a": When([1], b=1)}, "'b', which is not a variable"),
        ({"m__a": When([1], b=1), "m__b": [1]}, "Did you mean 'm__b'"),
        ({"a": When([1], b=[1, 3]), "b": [1, 2]}, "b=3, which is not among"),
        ({"a": When([1], b=[]), "b": [1, 2]}, "never be searched"),
        ({"a": When([1], b=1), "b": When([1], a=1)}, "cycle"),
        ({"a": When([1], a=1)}, "cycle"),
        ({"a": [1, 2], "b": When([1], a=1), "c": When([1], a=2, b=1)}, "'c' would never"),
        ({"a": [1, 2], "b": [0, When([1], a=1)]}, "list of dicts"),
        ({"a": [Int(1, 5), Real(0, 1)]}, "one range"),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(space, message):
    with pytest.raises(ValueError, match=message):
        Lattice(space)


def test_a_grid_of_a_union_drops_a_variable_that_is_never_active_in_it():
    shared = {"model__C": When([1, 2], model=SVC)}
    lattice = Lattice([{"model": [model]} | shared for model in (SVC(), DecisionTreeClassifier())])
    assert [list(grid) for grid in lattice.grids] == [["model", "model__C"], ["model"]]


def test_guided_finds_an_optimum_inside_a_branch(drive):
    def score(C, kernel, degree=0, gamma="scale"):
        return (degree == 3) - (1 if gamma == "scale" else abs(gamma - 0.03) ** 0.5) - (C != 10) / 4

    assert max(trial.score for trial in drive(Guided(Lattice(KERNELS), 0), score, 50)) > 0.9


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"C": 1, "gamma": "scale", "kernel": "rbf"}),
        ({"C": 3.7, "gamma": 0.02}, {"C": 3.7, "gamma": 0.02, "kernel": "rbf"}),
        ({"kernel": "poly"}, {"C": 1, "degree": 3, "gamma": "scale", "kernel": "poly"}),
        ({"kernel": "linear"}, {"C": 1, "kernel": "linear"}),
    ],
)
def test_missing_settings_are_the_estimators_own(given, expected):
    assert Lattice(KERNELS).candidate_for(given, SVC().get_params()).params == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"C": 11}, "C=11 is outside"),
        ({"kernel": "cubic"}, "kernel='cubic' is outside"),
        ({"c": 1}, "'c' is not a variable"),
        ({"degree": 2}, "'degree' has no effect"),
        ({"kernel": "poly"}, "'degree' has no value"),
        ({"C": 0.1}, "constraint"),
    ],
)
def test_settings_outside_the_space_are_refused_with_their_cause(given, message):
    lattice = Lattice(KERNELS, constraint=lambda params: params["C"] > 0.1)
    with pytest.raises(ValueError, match=message):
        lattice.candidate_for(given, {"C": 1.0, "kernel": "rbf", "gamma": "scale"})


def test_own_settings_count_only_if_the_space_holds_them():
    assert Lattice({"C": [1, 10]}).own_candidate({"C": 1.0}).params == {"C": 1}
    assert Lattice({"C": [0.5, 10]}).own_candidate({"C": 1.0}) is None
    assert Lattice({"max_features": [1, 2]}).own_candidate({"max_features": 1.0}) is None
    lattice = Lattice({"C": [1, 10], "gamma": Real(0, 1)})
    assert lattice.own_candidate(SVC().get_params()) is None
    assert lattice.candidate_for({"C": 10}, SVC().get_params()).params["gamma"] == "scale"


def test_settings_find_their_family_and_its_own_values():
    tree = DecisionTreeClassifier(min_samples_leaf=4)
    trees = {"model": [tree], "model__max_depth": Int(1, 9), "model__min_samples_leaf": Int(1, 9)}
    lattice = Lattice([trees, {"model": [SVC()], "model__C": Real(0.1, 9)}])
    own = Pipeline([("model", SVC())]).get_params()
    found = lattice.candidate_for({"model__max_depth": 3}, own).params
    assert found == {"model": tree, "model__max_depth": 3, "model__min_samples_leaf": 4}
    assert lattice.own_candidate(own).node.grid == 1


@pytest.mark.parametrize("make", STRATEGIES)
def test_given_settings_run_first_and_once_and_displace_no_listed_node(make, drive):
    lattice = Lattice({"C": [1, 10, 100]})
    first = First([lattice.candidate_for({"C": C}, {}) for C in (2, 3, 10, 2)], make(lattice))
    found = [trial.params["C"] for trial in drive(first, lambda C: C)]
    assert (found[:3], sorted(found[3:]), first.n_extra) == ([2, 3, 10], [1, 100], 2)


def test_given_settings_that_share_a_node_both_run_unless_they_were_claimed():
    lattice = Lattice({"x": Real(0, 1)})
    given = [lattice.candidate_for({"x": x}, {}) for x in (0.50001, 0.50002, 0.50003)]
    first = First(given, Guided(lattice, 0))
    assert first.claim(given[1])
    assert [first.ask(), first.ask()] == [given[0], given[2]]
    assert first.ask().node != given[0].node
