import itertools
import math

import numpy as np
import pytest

from skhpo.history.agreement import Tolerance
from skhpo.trial import FoldResult

NOISES = {
    "normal": lambda rng, n=None: rng.normal(size=n),
    "uniform": lambda rng, n=None: rng.uniform(-(3**0.5), 3**0.5, n),
    "skewed": lambda rng, n=None: -rng.exponential(size=n),
}


def share_that_agrees(noise, shift, n_rivals, n_cases=500):
    """The stored score is the luckiest of `n_rivals`, and has since moved by `shift` deviations."""
    rng, tolerance = np.random.default_rng(0), Tolerance(1e-9, n_rivals=n_rivals)
    reruns = (FoldResult(noise(rng) + shift) for _ in itertools.count())
    stored = (FoldResult(noise(rng, n_rivals).max()) for _ in range(n_cases))
    return np.mean([tolerance.agrees(each, reruns) for each in stored])


@pytest.mark.parametrize("n_rivals", [1, 100])
@pytest.mark.parametrize("noise", NOISES.values(), ids=NOISES)
def test_noise_passes_and_a_change_well_beyond_it_does_not(noise, n_rivals):
    assert share_that_agrees(noise, 0, n_rivals) >= 0.98
    assert share_that_agrees(noise, 20, n_rivals) <= 0.01
    assert share_that_agrees(noise, -20, n_rivals) <= 0.01


def verdict(stored, reruns, **known):
    """Give it with the number of runs that it took."""
    counter = itertools.count()
    counted = (run for run, _ in zip(itertools.cycle(reruns), counter))
    return Tolerance(1e-9, **known).agrees(stored, counted), next(counter)


def test_rounding_takes_one_run_and_a_change_three():
    assert verdict(FoldResult(0.7), [FoldResult(0.7 + 1e-12)]) == (True, 1)
    assert verdict(FoldResult(-math.inf), [FoldResult(-math.inf)]) == (True, 1)
    assert verdict(FoldResult(0.7), [FoldResult(0.7 + 1e-6)]) == (False, 3)


def test_patience_finds_noise_that_shows_only_now_and_then():
    reruns = [FoldResult(0.6)] * 5 + [FoldResult(0.7)]
    assert verdict(FoldResult(0.7), reruns) == (False, 3)
    assert verdict(FoldResult(0.7), reruns, patience=100) == (True, 6)
    assert verdict(FoldResult(0.8), reruns[:1], patience=100) == (False, 8)


def test_a_fit_that_fails_once_is_forgiven_and_one_that_always_fails_is_not():
    failure = FoldResult(math.nan, error="MemoryError")
    assert verdict(FoldResult(0.7), [failure, FoldResult(0.7)]) == (True, 2)
    assert verdict(FoldResult(0.7), [failure]) == (False, 3)


def test_an_accuracy_may_be_one_row_off_only_if_the_outputs_show_noise():
    stored, steady = FoldResult(0.9, outputs=1.0), [FoldResult(0.8, outputs=2.0)]
    noisy = [*steady, FoldResult(0.8, outputs=3.0)]
    assert verdict(stored, noisy, step=0.1)[0]
    assert not verdict(stored, noisy, step=0.01)[0]
    assert not verdict(stored, steady, step=0.1)[0]


def test_a_noisy_metric_excuses_no_other():
    stored = FoldResult(0.7, test={"f1": 0.5, "latency": 2.0})
    for f1 in (0.5, 0.6):
        reruns = [FoldResult(0.7, test={"f1": f1, "latency": t}) for t in (1.0, 3.0)]
        assert verdict(stored, reruns)[0] == (f1 == 0.5)
