"""Rules for ``refit`` that choose by more than one score."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from skhpo.engine.ranking import shortfall
from skhpo.strategies.axis import is_number
from skhpo.trial import FoldResult, Trial

__all__ = ["Best", "Simplest"]

Results = Mapping[str, Any]

# LightGBM and XGBoost write "no limit" as 0 or -1.
_LIMITS = ("max_depth", "max_leaves")
_STEEPNESS = 10


class Rule(ABC):
    """Base class of `Simplest` and `Best`. A rule maps ``cv_results_`` to the row to refit."""

    metric: str | None

    @abstractmethod
    def __call__(self, results: Results) -> int: ...

    @property
    def metrics(self) -> list[str]:
        """The metrics that the rule names, with the one that guides the search first."""
        return [] if self.metric is None else [self.metric]

    def guide(self, folds: Mapping[int, FoldResult]) -> Mapping[int, FoldResult]:
        """Give one trial's results as the strategy should see them."""
        return folds


@dataclass(frozen=True)
class Simplest(Rule):
    """Refit the simplest candidate whose score is within one standard error of the best.

    Parameters
    ----------
    by : str or callable
        A variable whose least value is the simplest; `None` counts as no limit. Or a function
        from a candidate's parameters to its complexity, such as ``lambda p: -p["alpha"]``.
    metric : str, optional
        Of several metrics, the one to compare. By default the first.
    standard_errors : float, default=1.0
        How far below the best a score may lie, in standard errors of the best trial's mean.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skhpo import ProgressiveGridSearchCV, choose
    >>> tree, rule = DecisionTreeClassifier(random_state=0), choose.Simplest("max_depth")
    >>> search = ProgressiveGridSearchCV(tree, {"max_depth": range(1, 9)}, refit=rule)
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 3}
    """

    by: str | Callable[[dict[str, Any]], Any]
    _: KW_ONLY
    metric: str | None = None
    standard_errors: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.by, str) or callable(self.by)):
            raise TypeError(
                f"Simplest takes a variable's name or a function of params, got {self.by!r}."
            )
        if not (is_number(self.standard_errors) and self.standard_errors >= 0):
            raise ValueError(f"standard_errors must be 0 or more, got {self.standard_errors!r}.")

    def __call__(self, results: Results) -> int:
        metric = self.metric or next(iter(_metrics_in(results)))
        means = _means(results, metric)
        splits = _splits(results, metric)
        n_run, n_folds = (~np.isnan(splits)).sum(axis=1), splits.shape[1]
        best = int(np.argmax(means))
        spread = splits[best].std(ddof=1) if n_run[best] == n_folds > 1 else 0.0
        least = means[best] - self.standard_errors * np.nan_to_num(spread) / math.sqrt(n_folds)
        # A raced-out row gets the benefit of the doubt: choosing it makes the search finish it.
        close = np.flatnonzero(means + _doubt(splits, best) >= least).tolist()
        return min(close, key=lambda row: (self.complexity(results["params"][row]), -means[row]))

    def complexity(self, params: Mapping[str, Any]) -> Any:
        """Give what the rule minimises. A candidate that lacks the variable is never simple."""
        if not isinstance(self.by, str):
            return self.by(dict(params))
        value: Any = params.get(self.by)
        if value is None or (self.by.endswith(_LIMITS) and is_number(value) and value <= 0):
            return math.inf
        if not (is_number(value) or isinstance(value, bool | np.bool_)):
            raise ValueError(
                f"Simplest({self.by!r}) needs numbers, but one value is {value!r}. Pass a function "
                "that gives the complexity of a dict of parameters."
            )
        return value


@dataclass(frozen=True)
class Best(Rule):
    """Refit the candidate that is best in one metric, among those that do well enough in others.

    The search looks for that candidate too. If none meets the bounds, ``fit`` raises a
    `ValueError` and keeps ``cv_results_``.

    Parameters
    ----------
    metric : str
        The metric to maximise. A scorer's name that ``scoring`` lacks is added to it.
    at_least : dict, optional
        The least mean score of other metrics, in the scorer's sign: ``{"neg_log_loss": -0.3}``.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skhpo import ProgressiveGridSearchCV, choose
    >>> grid = {"class_weight": [{0: weight, 1: 1} for weight in (1, 3, 100)]}
    >>> rule = choose.Best("precision", at_least={"recall": 0.8})
    >>> search = ProgressiveGridSearchCV(DecisionTreeClassifier(max_depth=1), grid, refit=rule)
    >>> search.fit(*load_breast_cancer(return_X_y=True)).best_params_
    {'class_weight': {0: 3, 1: 1}}
    """

    metric: str
    at_least: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        bounds = self.at_least
        is_valid = isinstance(bounds, Mapping) and all(map(is_number, bounds.values()))
        if not (is_valid and all(isinstance(name, str) for name in self.metrics)):
            raise TypeError(
                "Best takes a metric's name and a dict of bounds, as in Best('precision', "
                f"at_least={{'recall': 0.8}}). Got {self.metric!r} and {bounds!r}."
            )
        for name, bound in bounds.items():
            if name.startswith("neg_") and bound > 0:
                raise ValueError(
                    f"at_least={{{name!r}: {bound}}} can never be met: this score is the negative "
                    f"of an error. For an error of at most {bound}, write {-bound}."
                )

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([self.metric, *self.at_least]))

    def __call__(self, results: Results) -> int:
        means = {name: _means(results, name) for name in self.metrics}
        objective = means[self.metric]
        misses = np.where(objective > -np.inf, shortfall(means, self.at_least), np.inf)
        if misses.min() == 0:
            return int(np.argmax(np.where(misses == 0, objective, -np.inf)))
        closest = int(misses.argmin())
        reached = ", ".join(f"{name} {means[name][closest]:.4g}" for name in self.at_least)
        raise ValueError(
            f"No candidate meets at_least={dict(self.at_least)}. The closest, "
            f"{results['params'][closest]}, has {reached}. Lower the bound or widen the space; "
            "cv_results_ holds the trials."
        )

    def guide(self, folds: Mapping[int, FoldResult]) -> Mapping[int, FoldResult]:
        """Lower the score of a trial that misses a bound, the more the further it misses."""
        if any(result.failed for result in folds.values()):
            return folds
        for result in folds.values():
            _check_metrics(self.metrics, list(result.test))
        means = {name: np.mean([r.test[name] for r in folds.values()]) for name in self.metrics}
        if not (miss := min(float(shortfall(means, self.at_least)), _STEEPNESS)):
            return folds
        # Below every score that cannot be negative, and for an error, at least its double.
        mean = float(means[self.metric])
        lowered = mean * (2 + _STEEPNESS * miss) if mean < 0 else -miss
        return {f: replace(r, score=r.test[self.metric] - mean + lowered) for f, r in folds.items()}

    def unguided(self, trial: Trial) -> Trial:
        """Undo `guide`."""
        if trial.status == "failed":
            return trial
        folds = {fold: replace(r, score=r.test[self.metric]) for fold, r in trial.folds.items()}
        return replace(trial, folds=folds)


def _metrics_in(results: Results) -> list[str]:
    return [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]


def _check_metrics(needed: list[str], known: list[str]) -> None:
    if missing := [name for name in needed if name not in known]:
        raise ValueError(
            f"The refit rule needs the metric {missing[0]!r}, but scoring gives "
            f"{known or 'one number'}. Add it to scoring."
        )


def _means(results: Results, metric: str) -> np.ndarray:
    """Give a metric's means, with minus infinity for rows that must not be chosen."""
    _check_metrics([metric], _metrics_in(results))
    means = np.asarray(results[f"mean_test_{metric}"], dtype=float)
    failed = np.isnan(means) | (np.asarray(results.get("status", "")) == "failed")
    if failed.all():
        raise ValueError(f"No candidate has a {metric} on every fold, so none can be chosen.")
    return np.where(failed, -np.inf, means)


def _splits(results: Results, metric: str) -> np.ndarray:
    keys = (f"split{fold}_test_{metric}" for fold in range(len(results)))
    return np.column_stack([results[key] for key in keys if key in results])


def _doubt(splits: np.ndarray, best: int) -> np.ndarray:
    """Give the standard error of each row's estimated mean, which is 0 for a complete row."""
    n_run, n_folds = (~np.isnan(splits)).sum(axis=1), splits.shape[1]
    gaps = splits[np.isfinite(splits).all(axis=1)] - splits[best]
    noises = gaps.std(axis=1)
    noise = np.median(noises[noises > 0]) if (noises > 0).any() else 0.0
    return noise * np.sqrt(1 / np.maximum(n_run, 1) - 1 / n_folds)
