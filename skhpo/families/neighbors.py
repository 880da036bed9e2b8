"""Nearest neighbours."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from skhpo.domains import Int
from skhpo.families.base import FROM_ONE, Family, Settings, Values
from skhpo.families.data import TrainingData
from skhpo.families.growth import Growth, NoSubModelsError, altered
from skhpo.families.internals import searches_by_tree

_METRICS_WITHOUT_P = ("euclidean", "manhattan", "chebyshev", "cosine")
_BEYOND = 4  # further neighbours to look up, to see where a tie ends


class Neighbors(Family):
    types = ("sklearn.KNeighborsClassifier", "sklearn.KNeighborsRegressor")
    bounds = {"n_neighbors": FROM_ONE, "leaf_size": FROM_ONE, "p": FROM_ONE}
    count_name = "n_neighbors"

    def grow(self, growth: Growth) -> None:
        model = growth.model.set_params(n_neighbors=growth.counts[-1]).fit(growth.X, growth.y)
        if not self._has_sub_models(model.get_params(), model.n_samples_fit_):
            raise NoSubModelsError
        lookups = _Lookups(growth, model)
        for count in growth.counts:
            sub_model = altered(model, n_neighbors=count)
            if growth.only_predicts:
                sub_model.kneighbors = partial(lookups.nearest, count)
            if not growth.visit(count, sub_model):
                return

    def _has_sub_models(self, settings: Settings, n_rows: int) -> bool:
        # From half of the rows on, "auto" picks another algorithm, which breaks ties otherwise.
        return settings["metric"] != "precomputed" and settings["n_neighbors"] < n_rows // 2

    def _needs(self) -> set[str]:
        return {"n_neighbors", "weights", "metric", "metric_params", "p"}

    def _space(self, data: TrainingData) -> dict[str, Values]:
        most = min(2 * data.n_rows**0.5, data.n_train // 2, 200)
        space: dict[str, Values] = {"n_neighbors": Int(1, max(int(most), 2), log=True)}
        if not callable(self.own["weights"]):
            space["weights"] = ["uniform", "distance"]
        if self.own["metric"] == "minkowski" and not self.own["metric_params"]:
            space["p"] = [1, 2]
        return space

    def _inactive(self, settings: Settings) -> set[str]:
        names = {"leaf_size"} if settings["algorithm"] == "brute" else set()
        return names | ({"p"} if settings["metric"] in _METRICS_WITHOUT_P else set())

    def _cost(self, settings: Settings, n_rows: int) -> float:
        # The work is in predicting the test fold.
        is_euclidean = settings["metric"] == "minkowski" and settings["p"] == 2
        return n_rows * (n_rows * (1 if is_euclidean else 3) + 50 * settings["n_neighbors"]) * 1e-6


class _Lookups:
    """Finds each row's neighbours once, for every count and every weighting.

    Which of equally distant rows come first depends on how many are asked for. Where that could
    change a prediction, the library is asked again for just that many.
    """

    def __init__(self, growth: Growth, model: Any) -> None:
        self._growth, self._model = growth, model
        self._most = min(model.n_neighbors + _BEYOND, model.n_samples_fit_)
        settings = model.get_params()
        del settings["weights"], settings["n_neighbors"]
        self._settings = repr(settings) if not settings["metric_params"] else object()

    def nearest(self, count: int, X: Any, return_distance: bool = True) -> Any:
        if (rows := self._growth.scored_key(X)) is None:
            return self._model.kneighbors(X, count, return_distance)
        distances, indices, n_settled = self._stored((rows, "all", self._most), self._look_up, X)
        distances, indices = distances[:, :count].copy(), indices[:, :count].copy()
        if (tied := np.flatnonzero(n_settled < count)).size:
            # A search by brute force rounds a row's distances according to the rows around it.
            if not (searches_by_tree(self._model) and hasattr(X, "take")):
                tied = np.arange(len(indices))
            again = self._stored((rows, count, tied.tobytes()), self._ask_again, X, tied, count)
            distances[tied], indices[tied] = again
        return (distances, indices) if return_distance else indices

    def _stored(self, name: Hashable, find: Any, *arguments: Any) -> Any:
        store, key = self._growth.store, (self._growth.rows_key(), self._settings, name)
        if (found := store.get(key)) is None:
            found = find(*arguments)
            store.put(key, found, sum(array.nbytes for array in found))
        return found

    def _look_up(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Also give, for each row, how many neighbours precede the first tie that matters."""
        distances, indices = self._model.kneighbors(X, self._most)
        targets = np.asarray(self._growth.y).reshape(self._model.n_samples_fit_, -1)[indices]
        differs = (targets[:, 1:] != targets[:, :-1]).any(axis=2)
        differs[:, -1] = True  # a tie may go on beyond the last
        matters = differs & (distances[:, 1:] == distances[:, :-1])
        tied_at = np.where(matters, distances[:, 1:], np.inf).min(axis=1, keepdims=True)
        return distances, indices, (distances < tied_at).sum(axis=1)

    def _ask_again(self, X: Any, rows: np.ndarray, count: int) -> Any:
        some = X if len(rows) == np.shape(X)[0] else X.take(rows, axis=0)
        return self._model.kneighbors(some, count)
