import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skhpo.space import Real
from skhpo.strategies.coordinates import Coordinates
from skhpo.strategies.costs import Cost, Costs
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice
from skhpo.trial import FoldResult, Node, Trial

pytestmark = pytest.mark.filterwarnings("error")

SQUARE = {"x": Real(0, 1), "y": Real(0, 1)}


def bowl(x, y, **_):
    return -math.hypot(x - 0.81, y - 0.23)


def boundary(x, y):
    return -math.hypot(x - 1, y - 0.3)


def plateau(x, y):
    return max(bowl(x, y), -0.2)


def two_basins(x, y):
    return max(bowl(x, y), -0.1 - 0.3 * math.hypot(x - 0.3, y - 0.7))


def failing(x, y):
    return math.nan if x < 0.6 or y > 0.5 else bowl(x, y)


def diverging(x, y):
    return -math.inf if x < 0.2 else -1e30 if y > 0.6 else bowl(x, y)


def best(trials):
    return max((t for t in trials if t.status == "complete"), key=lambda trial: trial.score)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("function", [bowl, boundary, plateau, two_basins, failing, diverging])
def test_it_converges_on_the_optimum(function, seed, drive):
    trials = drive(Guided(Lattice(SQUARE), seed), function, 200, auto_stop=True)
    assert len(trials) < 200
    assert best(trials).score > -0.01


def test_irrelevant_variables_do_not_hide_the_optimum(drive):
    space = SQUARE | {f"idle{i}": Real(0, 1) for i in range(6)} | {"mode": ["a", "b", "c"]}
    assert best(drive(Guided(Lattice(space), 0), bowl, 60)).score > -0.02


def test_noisy_folds_are_raced_to_the_optimum_in_few_fits(drive):
    rng = np.random.default_rng(0)
    lattice = Lattice(SQUARE)
    trials = drive(
        Guided(lattice, 0), lambda x, y: bowl(x, y) + rng.normal(0, 0.03, 5), 50, racing=True
    )
    assert bowl(**best(trials).params) > -0.05
    assert sum(len(trial.folds) for trial in trials) < 130


def test_a_failing_region_is_avoided(drive):
    trials = drive(Guided(Lattice(SQUARE), 0), failing, 50)
    assert sum(trial.status == "failed" for trial in trials[20:]) < 12  # 24 at random


def test_the_best_grid_of_a_union_gets_most_trials(drive):
    lattice = Lattice([{"z": Real(0, 1)}, {}, SQUARE | {"kind": ["good"]}, SQUARE])
    trials = drive(Guided(lattice, 0), lambda **p: bowl(**p) if "kind" in p else -0.3, 50)
    assert {trial.node.grid for trial in trials[:4]} == {0, 1, 2, 3}
    assert best(trials).score > -0.02


def test_a_choice_among_numbers_can_win(drive):
    lattice = Lattice({"depth": [*range(1, 30), None], "x": Real(0, 1)})
    trials = drive(Guided(lattice, 0), lambda depth, x: (depth or 35) / 30 - abs(x - 0.3), 30)
    assert best(trials).params["depth"] is None


def test_an_optimum_on_the_edge_of_a_constraint_is_found(drive):
    lattice = Lattice(SQUARE, constraint=lambda p: p["x"] + p["y"] <= 0.7)
    trials = drive(Guided(lattice, 0), lambda x, y: x * y, 40)
    assert best(trials).score > 0.98 * 0.35**2


def test_many_candidates_at_once_keep_the_guidance(drive):
    assert best(drive(Guided(Lattice(SQUARE), 0), bowl, 64, width=8)).score > -0.02


def test_the_unit_of_the_score_does_not_matter(drive):
    small, large = (
        [t.node for t in drive(Guided(Lattice(SQUARE), 0), lambda x, y, k=k: k * bowl(x, y), 25)]
        for k in (2.0**-40, 2.0**40)
    )
    assert small == large


def test_a_good_claimed_trial_is_exploited_early(drive, make_trial):
    lattice = Lattice({f"x{i}": Real(0, 1) for i in range(5)})
    strategy, own = Guided(lattice, 0), lattice.locate(dict.fromkeys(lattice.grids[0], 0.85))
    strategy.claim(own)
    strategy.tell(make_trial(0, own, -0.25))
    trials = drive(strategy, lambda **p: -sum(abs(value - 0.9) for value in p.values()), 7)
    assert best(trials).score > -0.7


@pytest.mark.parametrize(("score", "least", "most"), [(1.0, 60, 90), (math.nan, 30, 50)])
def test_it_gives_up_where_nothing_differs(score, least, most, drive):
    trials = drive(Guided(Lattice(SQUARE), 0), lambda **_: score, 99, auto_stop=True)
    assert least <= len(trials) < most


@pytest.mark.parametrize("seed", range(4))
def test_a_good_corner_is_found_beyond_a_plateau(seed, drive):
    def score(a, b, c, **_):
        return np.array([0.1, 0.12, 0.11, 0.1, 0.09]) + (0.5 if (a, b, c) == (0, 5, 0) else 0)

    lattice = Lattice(dict.fromkeys("abc", range(6)) | {"idle": ["x", "y"]})
    trials = drive(Guided(lattice, seed), score, racing=True, auto_stop=True)
    assert best(trials).score > 0.5
    assert sum(len(trial.folds) for trial in trials) < lattice.size * 5 / 8


@pytest.mark.parametrize("seed", [0, 5])
def test_a_ridge_of_ties_does_not_hide_the_peak_beside_it(seed, drive):
    def score(x, y):
        excess = x + abs(y - 0.3) - 0.2
        return x if excess <= 0 else -excess / 0.8

    assert best(drive(Guided(Lattice(SQUARE), seed), score, 50)).score > 0.1


def test_it_does_not_converge_soon_after_a_large_gain(drive):
    def run(lucky):
        rng, calls = np.random.default_rng(0), itertools.count()
        strategy = Guided(Lattice(dict.fromkeys("abcd", range(4))), 0)

        def score(**_):
            return rng.normal(size=5) + 9 * (next(calls) == lucky)

        return drive(strategy, score, racing=True, auto_stop=True)

    last = len(run(None)) - 1
    assert len(run(last)) > last + 15


def test_a_family_whose_centre_is_poor_can_still_win(drive):
    def score(x=None, y=None, z=None, w=None):
        return 0.1 - 2 * math.hypot(x - 0.9, y - 0.1) if z is None else -0.1 * abs(z - w)

    lattice = Lattice([{"z": Real(0, 1), "w": Real(0, 1)}, SQUARE])
    assert best(drive(Guided(lattice, 0), score, 60)).node.grid == 1


def test_a_hopeless_family_gets_few_trials(drive):
    lattice = Lattice([{"z": Real(0, 1), "w": Real(0, 1)}, SQUARE])
    trials = drive(Guided(lattice, 0), lambda **p: bowl(**p) if "x" in p else -2 - p["z"], 60)
    assert sum(trial.node.grid == 0 for trial in trials) <= 20


def cost(params):
    return Cost(1000 ** params["size"])


def test_after_openings_or_near_the_models_own_settings_the_centre_is_passed_over():
    def first_own(*given, openings=()):
        strategy = Guided(
            lattice := Lattice({"x": Real(0, 1), "y": Real(0, 1)}), 0, openings=openings
        )
        for x, y in given:
            strategy.claim(lattice.locate({"x": x, "y": y}))
        return strategy.ask().params

    centre = {"x": 0.5, "y": 0.5}
    assert first_own() == first_own((0.0, 1.0)) == centre
    assert centre not in (first_own((0.5, 0.625)), first_own(openings=[Node(0, (0, 0))]))


def spent(trials):
    return sum(cost(trial.params).milliseconds for trial in trials)


def test_a_surcharge_steers_as_a_cost_does_but_is_no_forecast_of_time(drive):
    lattice = Lattice(SQUARE | {"size": Real(0, 1)})
    charged = Guided(lattice, 0, lambda params: Cost(1, cost(params).milliseconds))
    assert spent(drive(charged, bowl, 30)) < spent(drive(Guided(lattice, 0), bowl, 30)) / 3
    costs = Costs(lattice, coordinates := Coordinates(lattice), lambda _: Cost(2, 5), timed=False)
    block = coordinates.block([charged.ask().node])
    assert np.exp([costs.logs(block), costs.prices(block)]).ravel() == pytest.approx([2, 10])


def test_a_cost_that_buys_nothing_is_saved(drive):
    lattice = Lattice(SQUARE | {"size": Real(0, 1)})
    blind, thrifty = (drive(Guided(lattice, 0, given), bowl, 30) for given in (None, cost))
    assert spent(thrifty) < spent(blind) / 3
    assert best(thrifty).score > -0.05


def test_a_costly_optimum_is_still_found(drive):
    strategy = Guided(Lattice(SQUARE | {"size": Real(0, 1)}), 0, cost)
    trials = drive(strategy, lambda size, **p: bowl(**p) + size / 5, 200, auto_stop=True)
    assert best(trials).score > 0.18


def test_measured_time_steers_only_under_a_time_limit_and_keeps_to_it():
    def run(seconds, **options):
        strategy, sizes = Guided(Lattice({"size": Real(0, 1), "x": Real(0, 1)}), 0, **options), []
        for number in range(25):
            node, params = candidate = strategy.ask()
            folds = {0: FoldResult(params["size"], fit_time=seconds(params).milliseconds)}
            strategy.tell(Trial(number, node, params, "complete", folds))
            sizes.append(params["size"])
        return sizes, strategy.seconds(candidate)

    assert run(cost) == run(lambda _: Cost(1))
    sizes, forecast = run(cost, time_left=lambda: 100.0)
    assert 0.6 < max(sizes[8:]) < 0.75
    assert forecast == pytest.approx(1000 ** sizes[-1], rel=0.2)


def test_a_raced_search_spends_at_most_a_tenth_of_the_grids_fits(drive):
    rng, lattice = np.random.default_rng(0), Lattice({name: range(4) for name in "abcd"})
    trials = drive(Guided(lattice, 0), lambda **_: rng.normal(size=5), racing=True, auto_stop=True)
    assert 100 < sum(len(trial.folds) for trial in trials) <= 256 * 5 / 10


def test_every_choice_is_tried_before_it_converges(drive):
    lattice = Lattice({"name": [f"model{i}" for i in range(70)]})
    trials = drive(Guided(lattice, 0), lambda name: -int(name[5:]), auto_stop=True)
    assert len(trials) == 70


def test_the_users_blas_threads_are_left_as_they_were(drive):
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(3) as pool:
        before = threadpool_info()
        list(pool.map(lambda seed: drive(Guided(Lattice(SQUARE), seed), bowl, 20), range(3)))
        assert threadpool_info() == before


def test_many_workers_get_several_rounds_before_it_converges(drive):
    trials = drive(Guided(Lattice(SQUARE), 0), lambda **_: 1.0, 300, width=50, auto_stop=True)
    assert 140 < len(trials) < 190


@pytest.mark.parametrize("seed", range(5))
def test_a_smooth_score_along_one_range_converges_soon_and_near_its_top(drive, seed):
    ease, top = np.random.default_rng(seed).normal(0, 0.01, 5), 0.1 + seed / 5
    strategy = Guided(Lattice({"x": Real(0, 1)}), seed)
    trials = drive(strategy, lambda x: ease - (x - top) ** 2, racing=True, auto_stop=True)
    assert len(trials) <= 25 and abs(best(trials).params["x"] - top) < 0.02
