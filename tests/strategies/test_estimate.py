import math

import numpy as np
import pytest

from skhpo.space import Real, When
from skhpo.strategies.estimate import estimate
from skhpo.strategies.guided import Guided
from skhpo.strategies.lattice import Lattice
from skhpo.strategies.surrogate import _Landscape
from skhpo.strategies.uniform import Uniform
from skhpo.trial import FoldResult, Node, Trial

pytestmark = pytest.mark.filterwarnings("error")


def surface(x, y, kind):
    return 1000 + 50 * (math.sin(3 * x) + x * y + (kind == "b"))


def test_estimates_are_exact_at_trials_and_close_between_them(drive):
    lattice = Lattice({"x": Real(0, 1), "y": Real(0, 1), "kind": ["a", "b"]}, max_resolution=4)
    trials, nodes = drive(Uniform(lattice, 0), surface, 50), list(lattice.rows())
    truth = np.array([surface(**lattice.candidate(node).params) for node in nodes])
    assert abs(estimate(lattice, trials, nodes) - truth).max() < 0.02 * np.ptp(truth)
    assert estimate(lattice, trials, [t.node for t in trials]).tolist() == [t.score for t in trials]


def test_a_raced_out_trial_is_placed_by_its_gap_on_shared_folds():
    leader = Trial(0, Node(0, (0,)), {}, "complete", {0: FoldResult(0.1), 1: FoldResult(0.9)})
    dropped = Trial(1, Node(0, (2,)), {}, "raced_out", {0: FoldResult(0.05)})
    found = estimate(Lattice({"x": range(3)}), [dropped, leader], [dropped.node])
    assert found == pytest.approx([0.45])


@pytest.mark.parametrize("grids", [[{}], [{"x": range(4)}], [{"x": range(4)}, {}]])
def test_one_score_is_enough_and_none_gives_nan(grids, drive):
    lattice = Lattice(grids)
    nodes = list(lattice.rows())
    one, failed = (drive(Uniform(lattice, 0), lambda s=s, **_: s, 1) for s in (3.0, math.nan))
    assert estimate(lattice, one, nodes) == pytest.approx(3.0)
    assert np.isnan(estimate(lattice, failed, nodes)).all()


def test_the_kernels_gradient_and_diagonal_match_its_values():
    rng = np.random.default_rng(0)
    points, logs, owners = rng.random((6, 4)), rng.normal(size=6), np.array([0, 1, 1])
    kernel = _Landscape(logs, owners, 2)
    values, gradient = kernel(points, eval_gradient=True)
    for place, step in enumerate(1e-6 * np.eye(6)):
        slope = (_Landscape(logs + step, owners, 2)(points) - values) / 1e-6
        assert gradient[..., place] == pytest.approx(slope, abs=1e-4)
    assert kernel.diag(points) == pytest.approx(np.diag(kernel(points, points)))


def test_estimates_follow_the_trials_beside_a_cliff(drive):
    def cliff(x, y):
        return (0.1 if x + y > 1.2 else 0.95 - (x - y) ** 2 / 9) + np.array([0.01, 0, -0.01])

    lattice = Lattice({"x": Real(0, 1), "y": Real(0, 1)})
    trials = drive(Guided(lattice, 0), cliff, 40, racing=True)
    beside = [Node(0, (abs(x - 1), y)) for x, y in (trial.node.indices for trial in trials)]
    measured = [trial.score for trial in trials]
    assert estimate(lattice, trials, beside) == pytest.approx(measured, abs=0.03)


def test_an_inactive_variable_changes_no_estimate(drive):
    lattice = Lattice({"on": [False, True], "x": When(range(9), on=True), "y": range(20)})
    trials = drive(Guided(lattice, 0), lambda on, y, x=0: x + y, 15)
    nodes = [Node(0, (0, x, y)) for y in range(20) for x in (0, 7)]
    first, second = estimate(lattice, trials, nodes).reshape(-1, 2).T
    assert first == pytest.approx(second)
