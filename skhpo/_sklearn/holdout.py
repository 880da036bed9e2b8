"""Hold rows out of a fit's training rows, to stop it early or to score it.

Rows may be in time order, or be overlapping windows, and then shuffled ones would score too well.
So the last rows are held out, unless the user's own splits show that the order means nothing.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

WATCHED_SHARE = 0.15

Order = Literal["time", "unknown", "shuffled"]


@dataclass(frozen=True)
class RowLayout:
    """What is known of some rows that `X` does not tell. Each array has one entry per row."""

    labels: np.ndarray | None = None
    """The classes, for a classifier only."""
    groups: np.ndarray | None = None
    order: Order = "unknown"

    def of_fold(self, train: np.ndarray, test: np.ndarray) -> Self:
        """Give the layout of a split's training rows, with the order that its indices show."""
        order: Order = "time" if train.max() < test.min() else "unknown"
        if order == "unknown" and self._is_scattered(train, test):
            order = "shuffled"
        return replace(self.only(train), order=order)

    def only(self, rows: np.ndarray) -> Self:
        labels, groups = (None if a is None else a[rows] for a in (self.labels, self.groups))
        return replace(self, labels=labels, groups=groups)

    def hold_out(self, n_rows: int, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Give the rows to train on and those to hold out. Every class is trained on."""
        if not 0 < share < 1 or n_rows < 2:
            raise ValueError(
                f"Cannot hold out a share of {share} of {n_rows} rows. validation_split must lie "
                "between 0 and 1, and there must be at least 2 rows."
            )
        n_held = min(max(1, n_rows - math.floor(n_rows * (1 - share))), n_rows - 1)
        rng = np.random.default_rng(seed)
        if self.groups is not None and len(set(self.groups.tolist())) > 1:
            held = self._whole_groups(self.groups, n_held, rng)
        else:
            held = np.arange(n_rows) >= n_rows - n_held
            if self.order != "time" or self._leaves_out_a_class(held, share):
                places = rng.permutation(n_rows) if self.order == "shuffled" else np.arange(n_rows)
                held = self._last_of_each_class(places, n_held)
        return np.flatnonzero(~held), np.flatnonzero(held)

    def _is_scattered(self, train: np.ndarray, test: np.ndarray) -> bool:
        """Say whether the test rows lie all over, and not in one block for each class."""
        rows = np.union1d(train, test)
        classes = np.zeros(len(rows)) if self.labels is None else self.labels[rows]
        is_test = np.isin(rows, test)[np.argsort(classes, kind="stable")]
        return int(np.diff(is_test).sum()) > 2 * len(np.unique(classes))

    def _leaves_out_a_class(self, held: np.ndarray, share: float) -> bool:
        """A class that is too rare to be expected among the held rows need only be trained on."""
        if self.labels is None:
            return False
        _, codes, counts = np.unique(self.labels, return_inverse=True, return_counts=True)
        n_held = np.bincount(codes[held], minlength=len(counts))
        return bool(((n_held == counts) | ((n_held == 0) & (counts * share >= 3))).any())

    def _last_of_each_class(self, places: np.ndarray, n_held: int) -> np.ndarray:
        labels = np.zeros(len(places)) if self.labels is None else self.labels[places]
        _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        by_class = np.argsort(codes, kind="stable")
        rank = np.empty(len(places))
        rank[by_class] = np.arange(len(places)) - np.repeat(np.cumsum(counts) - counts, counts)
        # How late a row comes within its class. The first of each class comes last of all.
        lateness = np.where(rank == 0, 0, (rank + 0.5) / counts[codes])
        n_held = min(n_held, max(1, int(np.count_nonzero(lateness))))
        held = np.zeros(len(places), dtype=bool)
        held[places[np.argsort(lateness, kind="stable")[-n_held:]]] = True
        return held

    def _whole_groups(
        self, groups: np.ndarray, n_held: int, rng: np.random.Generator
    ) -> np.ndarray:
        _, from_the_end, codes = np.unique(groups[::-1], return_index=True, return_inverse=True)
        order = (
            np.argsort(from_the_end) if self.order == "time" else rng.permutation(codes.max() + 1)
        )
        totals = np.cumsum(np.bincount(codes)[order])[:-1]
        return np.isin(codes, order[: np.abs(totals - n_held).argmin() + 1])[::-1]
