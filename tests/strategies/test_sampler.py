import logging
import math

import numpy as np
import optuna
import pytest
from optuna import samplers
from scipy import stats

from skhpo.space import Bool, Int, Real, When
from skhpo.strategies.first import First
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.sampler import Sampled, study_entries

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

EVERY_KIND = {
    "rate": Real(1e-4, 1, log=True),
    "stepped": Real(0, 1, step=0.3),
    "units": Int(8, 250, log=True, step=8),
    "coarse": Real(0, 1, resolution=1),
    "alpha": stats.loguniform(1e-6, 1),
    "count": stats.randint(1, 9),
    "depth": [8, None, 2],
    "share": [1, 1.0, True, "1.0"],
    "shape": [(8,), [4, 4], len, np.float32(0.5)],
    "flag": Bool(),
    "fixed": [3],
    "gamma": ["scale", Real(0.1, 1), 0],
    "degree": When([None, Int(1, 9, resolution=2)], flag=True),
}
FINITE = {"a": [1, 10, 100], "b": ["x", (1, 2)], "c": Real(0, 0.3, step=0.1)}
LEARNERS = [samplers.TPESampler, samplers.CmaEsSampler]
SAMPLERS = [
    *LEARNERS,
    samplers.RandomSampler,
    samplers.NSGAIISampler,
    lambda: samplers.QMCSampler(scramble=True, warn_asynchronous_seeding=False),
]


def params_of(trials):
    return [trial.params for trial in trials]


@pytest.mark.parametrize("make", SAMPLERS)
def test_a_sampler_is_silent_reproducible_and_left_unchanged(make, drive, capfd, recwarn):
    sampler, lattice = make(), Lattice(EVERY_KIND)
    verbosity = logging.getLogger("optuna").level
    recwarn.clear()
    first, other, again, fresh = (
        params_of(drive(Sampled(lattice, own, seed), lambda rate, **_: -rate, 13, width=2))
        for own, seed in [(sampler, 0), (sampler, 1), (sampler, 0), (make(), 0)]
    )
    assert first == again == fresh != other
    assert all(lattice.locate(params) is not None for params in first)
    assert {p["coarse"] for p in first} <= {0, 0.5, 1}
    assert logging.getLogger("optuna").level == verbosity
    assert capfd.readouterr() == ("", "")
    assert all(w.category is optuna.exceptions.ExperimentalWarning for w in recwarn)


def test_a_samplers_own_seed_wins_and_its_exact_values_are_evaluated(drive):
    study = optuna.create_study(sampler=samplers.RandomSampler(seed=5))
    expected = [{"x": study.ask().suggest_float("x", 0, 1)} for _ in range(9)]
    lattice = Lattice({"x": Real(0, 1)}, max_resolution=1)
    trials = drive(Sampled(lattice, samplers.RandomSampler(seed=5), 0), lambda x: x, 9)
    assert params_of(trials) == expected


@pytest.mark.parametrize("make", [*SAMPLERS, samplers.BruteForceSampler])
def test_a_finite_union_is_exhausted_without_a_repeat(make, drive):
    lattice = Lattice([FINITE, {}, {"a": [5, 6]}], constraint=lambda p: p.get("a") != 10)
    trials = drive(Sampled(lattice, make(), 0), lambda a=0, **_: a or math.nan, width=3)
    assert len(trials) == len({repr(trial.params) for trial in trials}) == 16 + 1 + 2


@pytest.mark.parametrize("make", LEARNERS)
def test_a_sampler_learns_from_scores(make, drive):
    lattice = Lattice({"x": Real(0, 1), "y": list(range(100))})
    trials = drive(Sampled(lattice, make(), 0), lambda x, y: -abs(x - 0.9) - abs(y / 99 - 0.9), 60)
    assert np.median([trial.score for trial in trials[-20:]]) > -0.4  # -0.8 at random


def test_a_scipy_distribution_keeps_its_shape(drive):
    lattice = Lattice({"x": stats.loguniform(1e-8, 1)})
    trials = drive(Sampled(lattice, samplers.RandomSampler(), 0), lambda x: x, 60)
    assert 1e-5 < np.median([trial.params["x"] for trial in trials]) < 1e-3


def test_a_grid_sampler_gives_the_users_values_and_keeps_the_rest(drive, make_trial):
    lattice = Lattice({"a": [1, 10, 100], "x": Real(0, 10), "rate": Real(0, 1)})
    strategy = Sampled(lattice, samplers.GridSampler({"a": [1, 100], "x": [0.001, 0.0011]}), 0)
    own = lattice.locate({"a": 1, "x": 0.001, "rate": 0.123})
    strategy.claim(own)
    strategy.tell(make_trial(0, own, 0.5))
    found = sorted(tuple(p.values()) for p in params_of(drive(strategy, lambda **_: 0)))
    assert found == [(1, 0.123, 0.0011), (100, 0.123, 0.001), (100, 0.123, 0.0011)]


@pytest.mark.parametrize(
    ("grid", "message"),
    [({"a": [2]}, "a=2, which is not"), ({"z": [1]}, "z=1"), ({"a": [1]}, "no values for")],
)
def test_a_grid_sampler_that_does_not_match_the_space_is_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        Sampled(Lattice(FINITE), samplers.GridSampler(grid), 0).ask()


def test_fixed_values_are_the_users_own(drive):
    sampler = samplers.PartialFixedSampler({"a": 1}, samplers.RandomSampler())
    trials = drive(Sampled(Lattice(FINITE), sampler, 0), lambda **_: 0)
    assert [trial.params["a"] for trial in trials] == [1] * 8


def test_anything_but_a_sampler_is_refused():
    with pytest.raises(TypeError, match="must be an Optuna sampler"):
        Sampled(Lattice(FINITE), "tpe", 0)


def test_every_value_survives_sqlite_under_its_own_readable_label(tmp_path):
    storage = f"sqlite:///{tmp_path}/study.db"
    study = optuna.create_study(storage=storage, study_name="kinds")
    grid = Lattice(EVERY_KIND, max_resolution=2).grids[0]
    columns = [
        study_entries(n, a, [a.values[i % len(a)] for i in range(6)]) for n, a in grid.items()
    ]
    rows = []
    for entries in zip(*columns, strict=True):
        rows.append({name: value for name, _, value in entries})
        own = {name: distribution for name, distribution, _ in entries}
        study.add_trial(optuna.trial.create_trial(params=rows[-1], distributions=own, value=0))
    assert params_of(optuna.load_study(storage=storage, study_name="kinds").trials) == rows
    assert [row["shape"] for row in rows[:4]] == [0.5, "(8,)", "[4, 4]", "len"]
    assert len({row["share"] for row in rows}) == 4


def test_a_sampler_learns_from_given_settings_and_reaches_every_branch(drive):
    space = {"C": [1, 10], "gamma": When(["scale", Real(0.1, 1)], C=10), "tol": Real(0, 1)}
    lattice = Lattice(space)
    given = [lattice.candidate_for({"C": C}, {"gamma": "auto", "tol": None}) for C in (2, 10)]
    strategy = First(given, Sampled(lattice, samplers.TPESampler(), 0))
    found = params_of(drive(strategy, lambda C, **_: C, 20))
    assert found[:2] == [{"C": 2, "tol": None}, {"C": 10, "gamma": "auto", "tol": None}]
    assert {type(params.get("gamma")) for params in found[2:]} == {str, float, type(None)}
    assert all(("gamma" in params) == (params["C"] == 10) for params in found)


def test_a_study_holds_choices_beside_a_range_and_values_between_listed_ones():
    grid = Lattice({"gamma": ["scale", Real(0.1, 1)], "C": [1, 10]}).grids[0]
    gammas = study_entries("gamma", grid["gamma"], [0.1234567, "scale", "auto", 5.0])
    entries = gammas + study_entries("C", grid["C"], [10, 3.7])
    assert [value for _, _, value in entries] == [0.1234567, "scale", "auto", 5.0, 10, 3.7]
    assert [name for name, _, _ in gammas] == ["gamma", *["gamma (choice)"] * 3]
    for name, own, value in entries:
        optuna.trial.create_trial(params={name: value}, distributions={name: own}, value=0)
