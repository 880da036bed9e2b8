"""One fit that shows its sub-models on the way."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_REFIT_GROWTH = 3


class Store:
    """The most recently used of some results, within a limit of memory. Each process has one."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._items: OrderedDict[Hashable, tuple[Any, float]] = OrderedDict()
        self._n_bytes = 0.0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.limit,)

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def pop(self, key: Hashable) -> Any:
        """Take an item out, so that no other thread uses it meanwhile."""
        with self._lock:
            item, n_bytes = self._items.pop(key, (None, 0))
            self._n_bytes -= n_bytes
            return item

    def put(self, key: Hashable, item: object, n_bytes: float) -> None:
        with self._lock:
            self._n_bytes -= self._items.pop(key, (None, 0))[1]
            if n_bytes <= self.limit:
                self._items[key] = item, n_bytes
                self._n_bytes += n_bytes
            while self._n_bytes > self.limit:
                self._n_bytes -= self._items.popitem(last=False)[1][1]


class NoSubModelsError(Exception):
    """The rows, once seen, rule sub-models out. Each count then gets a fit of its own."""


class EnoughError(Exception):
    """Ends a fit from within, once no further sub-model is wanted."""


@dataclass
class Growth:
    """What a family needs to fit one model on one fold, and to have its sub-models scored."""

    model: Any
    """Not yet fitted, and the family's to change."""
    X: Any
    y: Any
    fit_params: dict[str, Any]
    counts: Sequence[int]
    visit: Callable[..., bool]
    """Scores ``(count, sub_model, grown=count, is_new=False)``, and says whether to go on.

    `grown` is the count that the fit has reached, and `is_new` says that it started afresh.
    """
    only_predicts: bool
    """Whether a sub-model is only asked for predictions, and only during its visit."""
    check_time: Callable[[], None] | None
    """Raises once the time is up."""
    earliest_stop: float
    """The count from which `visit` may end the fit."""
    may_round: bool
    """Whether predictions may be summed in another order than a separate fit's."""
    store: Store
    rows_key: Callable[[], Hashable]
    """Identifies the training rows, for the `store`."""
    scored_key: Callable[[Any], Hashable | None]
    """Identifies rows that every sub-model will be asked about; `None` for others."""

    def by_refitting(self, fit: Callable[[int], Callable[[int], Any]], breaks: int = 0) -> None:
        """Serve a model that can be cut only after its fit. `fit` gives what cuts it.

        A fit that may be stopped is repeated at growing sizes. No sub-model below `breaks` is cut
        from a fit at or above it.
        """
        left, reach = list(self.counts), _REFIT_GROWTH * self.earliest_stop
        while left:
            limit = min(reach, breaks - 1 if left[0] < breaks else math.inf)
            stage = [count for count in left if count <= limit] or left[:1]
            cut = fit(stage[-1])
            for count in stage:
                if not self.visit(count, cut(count), grown=stage[-1], is_new=count == stage[0]):
                    return
            left, reach = left[len(stage) :], max(reach, _REFIT_GROWTH * stage[-1])

    def rounds(self) -> Iterator[int | None]:
        """Yield for each round of boosting its count, or `None` if that is not to be visited."""
        wanted = set(self.counts)
        for count in range(1, self.counts[-1] + 1):
            if self.check_time:
                self.check_time()
            yield count if count in wanted else None

    def n_bytes_binned(self) -> float:
        n_rows, n_columns = getattr(self.X, "shape", None) or (len(self.X), len(self.X[0]))
        return 2.0 * getattr(self.X, "nnz", n_rows * n_columns) + 16 * n_rows + 5e3 * n_columns


def altered(model: T, **attributes: object) -> T:
    """Give a shallow copy of a model with some attributes, or methods, replaced."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), **attributes)
    return twin
