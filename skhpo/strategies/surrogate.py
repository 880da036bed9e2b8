"""A Gaussian process over the lattice, which learns how much each variable matters."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import joblib
import numpy as np
import sklearn
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel
from threadpoolctl import ThreadpoolController

from skhpo.strategies.coordinates import Coordinates

_STEPS = 12  # of the optimiser; each tuning goes on from the last
# The kernel's four variances, each with the mean and the deviation of its log-normal prior.
_VARIANCES = {"joint": (1, 1), "additive": (1, 1), "rough": (0.002, 2), "partial": (0.2, 1.5)}
_WAVES = {2: 0.49, 4: 0.11}  # a smooth effect across one range, as frequencies and variances
_BLAS = ThreadpoolController().select(user_api="blas")
_BLAS_LOCK = threading.Lock()  # the limit is global, so two searches could leave it switched on


@contextmanager
def _small_arrays() -> Iterator[None]:
    """Do without input checks and BLAS threads, which cost several times the work itself."""
    unchecked = sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
    # scikit-learn 1.10 tunes the kernel through joblib, which would send it to the user's cluster.
    with _BLAS_LOCK, _BLAS.limit(limits=1), unchecked, joblib.parallel_config("sequential"):
        yield


class Surrogate:
    """Models standardised scores. A `doubt` is 0 for a complete trial, up to 1 for one fold."""

    def __init__(self, coordinates: Coordinates) -> None:
        n_variables = max(map(len, coordinates.variables))
        # Points lie further apart the more variables there are.
        lengths = np.where(coordinates.is_ordered, 0.4, 0.5) * math.sqrt(max(n_variables, 2) / 2)
        means, deviations = zip(*_VARIANCES.values(), strict=True)
        self._prior = np.log([*lengths, *means])
        self._spread = np.array([1.3] * len(lengths) + list(deviations))
        self._kernel = _Landscape(self._prior, coordinates.owners, max(n_variables, 1))

    @property
    def lengths(self) -> np.ndarray:
        """For each variable, how far it has to move to matter."""
        return np.exp(self._kernel.logs[: -len(_VARIANCES)])

    def fit(
        self, points: np.ndarray, doubts: np.ndarray, scores: np.ndarray, tune: bool = False
    ) -> None:
        self._process = GaussianProcessRegressor(
            self._kernel, alpha=1e-8, optimizer=self._tune if tune else None, copy_X_train=False
        )
        with _small_arrays():
            self._process.fit(np.column_stack([points, doubts]), scores)
        self._kernel = self._process.kernel_

    def predict(self, points: np.ndarray, return_std: bool = False) -> Any:
        with _small_arrays():
            padded = np.column_stack([points, np.zeros(len(points))])
            return self._process.predict(padded, return_std=return_std)

    def _tune(self, loss: Callable[..., Any], start: np.ndarray, bounds: Any) -> tuple[Any, float]:
        """Find the most probable kernel. A handful of scores can't be trusted without a prior."""

        def penalised(logs: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(logs)
            surprise = (logs - self._prior) / self._spread
            return value + surprise @ surprise / 2, gradient + surprise / self._spread

        limits = np.column_stack([self._prior - 4 * self._spread, self._prior + 4 * self._spread])
        options = {"maxfun": _STEPS, "ftol": 1e-3}
        found = minimize(penalised, start, jac=True, bounds=limits, options=options)
        return found.x, found.fun


class _Landscape(Kernel):
    """A Matérn 3/2 kernel, plus each variable's effect on its own, plus noise.

    The last column of a point is its doubt. scikit-learn's sums of kernels can neither give a
    one-hot variable one length nor scale noise by point, and cost several times as much to tune.
    """

    def __init__(self, logs: np.ndarray, owners: np.ndarray, n_variables: int) -> None:
        self.logs = logs
        self.owners = owners
        self.n_variables = n_variables

    def __sklearn_clone__(self) -> _Landscape:
        return _Landscape(self.logs, self.owners, self.n_variables)

    @property
    def theta(self) -> np.ndarray:
        return self.logs

    @theta.setter
    def theta(self, logs: np.ndarray) -> None:
        self.logs = logs

    @property
    def bounds(self) -> np.ndarray:
        return np.tile([-np.inf, np.inf], (len(self.logs), 1))

    def _check_bounds_params(self) -> None:
        """Stay quiet: an irrelevant variable is meant to reach its limit."""

    def is_stationary(self) -> bool:
        return True

    def diag(self, X: np.ndarray) -> np.ndarray:
        joint, additive = np.exp(self.logs[-4:-2])
        own = sum(_WAVES.values()) * len(self.owners) / self.n_variables
        return np.full(len(X), joint + additive * own + 1e-9)

    def __call__(self, X: np.ndarray, Y: Any = None, eval_gradient: bool = False) -> Any:
        lengths, (joint, additive, rough, partial) = np.split(np.exp(self.logs), [-4])
        scale = math.sqrt(3) / lengths[self.owners]
        points, others = X[:, :-1], (X if Y is None else Y)[:, :-1]
        distances = cdist(points * scale, others * scale)
        decay = joint * np.exp(-distances)
        together = (1 + distances) * decay
        apart = self._waves(points) @ (self._waves(others).T * (additive / self.n_variables))
        covariance = together + apart
        if Y is None:
            covariance.flat[:: len(X) + 1] += rough + partial * X[:, -1]
        if not eval_gradient:
            return covariance
        gradient = np.zeros((len(self.logs), len(X), len(X)))
        for owner, column in zip(self.owners, (points * scale).T, strict=True):
            gradient[owner] += np.subtract.outer(column, column) ** 2 * decay
        gradient[-4:] = together, apart, rough * np.eye(len(X)), np.diag(partial * X[:, -1])
        return covariance, np.moveaxis(gradient, 0, -1)

    def _waves(self, points: np.ndarray) -> np.ndarray:
        return np.hstack(
            [
                math.sqrt(variance) * wave(frequency * points)
                for frequency, variance in _WAVES.items()
                for wave in (np.sin, np.cos)
            ]
        )
