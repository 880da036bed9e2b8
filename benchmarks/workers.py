"""Search quality and worker use at many workers, by replaying the tables on a simulated clock.

    python -m benchmarks.workers [HALF [SEEDS [FAMILY ...]]]

The loop and the schedule are the real ones. Only fits take time: the driver's own few
milliseconds a candidate, and the network, are left out.
"""

import heapq
import itertools
import sys
from contextlib import nullcontext
from unittest.mock import patch

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.lookup import Meter, progressive
from benchmarks.tables import GRIDS, data_sets, load_table
from skhpo.engine.job import Pool

WORKERS = (1, 8, 64)


class SimulatedPool(Pool):
    """Gives each job, in the order of submission, to the worker that is free first."""

    shares_memory = False

    def __init__(self, meter, workers):
        self.workers = workers
        self.now = self.work = 0.0
        self._meter = meter
        self._free = [0.0] * workers
        self._finishing = []
        self._tickets = itertools.count()

    def open(self, evaluator, *_):
        self._evaluator = evaluator
        return nullcontext(self)

    def submit(self, job):
        n_before = len(self._meter.fits)
        folds = job.run(self._evaluator)
        seconds = sum(self._meter.table.seconds[fit] for fit in self._meter.fits[n_before:])
        end = max(self.now, heapq.heappop(self._free)) + seconds
        self.work += seconds
        heapq.heappush(self._free, end)
        heapq.heappush(self._finishing, (end, next(self._tickets), job, folds))

    def collect(self):
        self.now, _, job, folds = heapq.heappop(self._finishing)
        return job, folds


def simulate(table, workers, seed, **options):
    pool = SimulatedPool(meter := Meter(table), workers)
    with patch("skhpo.engine.run.open_pool", pool.open):
        search = progressive(meter, seed, **options)
    return {
        "regret": table.regret(search.best_params_),
        "fits": search.n_fits_,
        "busy": pool.work / workers / pool.now,
        "seconds": pool.now,
    }


def main(half="reported", n_seeds=2, *families):
    runs = pd.DataFrame(
        {"workers": workers, "family": family} | simulate(load_table(family, name), workers, seed)
        for family in families or GRIDS
        for name in data_sets(family, half)
        for workers, seed in itertools.product(WORKERS, range(int(n_seeds)))
    )
    by_family = runs.groupby(["workers", "family"]).mean()
    by_family["speed-up"] = by_family.loc[1, "seconds"] / by_family["seconds"]
    print(by_family.round(2), by_family.groupby("workers").mean().round(2), sep="\n\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
