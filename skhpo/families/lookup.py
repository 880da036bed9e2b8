"""Find the family of an estimator."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator

from skhpo.families.base import Family, Settings, Values
from skhpo.families.catboost import CatBoost
from skhpo.families.data import TrainingData
from skhpo.families.ensembles import AdaBoost, Bagging
from skhpo.families.forests import ExtraTrees, RandomForest
from skhpo.families.gradient_boosting import GradientBoosting, HistGradientBoosting
from skhpo.families.lightgbm import LightGBM
from skhpo.families.linear import ElasticNet, Logistic, Ridge
from skhpo.families.mlp import MLP
from skhpo.families.neighbors import Neighbors
from skhpo.families.svm import KernelSVM, LinearSVM
from skhpo.families.trees import DecisionTree
from skhpo.families.xgboost import XGBoost, XGBoostForest
from skhpo.nesting import Nesting

FAMILIES = (
    LightGBM,
    XGBoost,
    XGBoostForest,
    CatBoost,
    GradientBoosting,
    HistGradientBoosting,
    RandomForest,
    ExtraTrees,
    Bagging,
    AdaBoost,
    DecisionTree,
    KernelSVM,
    LinearSVM,
    Logistic,
    Ridge,
    ElasticNet,
    Neighbors,
    MLP,
)
_BY_TYPE = {name: family for family in FAMILIES for name in family.types}
_WRAPPERS = ("sklearn.Pipeline", "imblearn.Pipeline", "sklearn.TransformedTargetRegressor")


def family_of(estimator: BaseEstimator, params: Settings | None = None) -> Family:
    """Give the family of the innermost model, or of the one that `params` put in its place.

    A subclass has its parent's family, but is not `exact`. Anything else gets a plain `Family`.
    """
    model, wrappers, prefix, *_ = Nesting.of(estimator, params)
    names = [_type_name(cls) for cls in type(model).__mro__]
    family = next((_BY_TYPE[name] for name in names if name in _BY_TYPE), Family)
    are_plain = all(_type_name(type(wrapper)) in _WRAPPERS for wrapper in wrappers)
    return family(model, prefix, exact=are_plain and names[0] in _BY_TYPE)


class Families:
    """Gives the family of each candidate of one search, quickly enough to ask for every node."""

    def __init__(self, estimator: BaseEstimator) -> None:
        self._estimator = estimator
        self._found: dict[tuple[str, int], Family] = {}

    def of(self, params: Settings) -> Family:
        model, _, prefix, *_ = Nesting.of(self._estimator, params)
        found = self._found.get((prefix, id(model)))
        # An id means nothing after pickling.
        if found is None or found.model is not model:
            found = self._found[prefix, id(model)] = family_of(self._estimator, params)
        return found


def default_space(
    estimator: BaseEstimator, X: Any = None, y: Any = None, *, n_train: int | None = None
) -> dict[str, Values]:
    """Give the space that a search uses when it is given none, as a dict to edit.

    Parameters
    ----------
    estimator : estimator
        A model, alone, as a pipeline's last step or inside `TransformedTargetRegressor`.
    X, y : array-like, optional
        The data whose size and scale the ranges should suit. Without them, they suit a few
        thousand standardised rows.
    n_train : int, optional
        The rows of the smallest training fold, if that is less than half of `X`.

    Examples
    --------
    >>> from sklearn.svm import LinearSVC
    >>> default_space(LinearSVC())
    {'C': Real(0.0001, 30.0, log=True)}
    """
    family = family_of(estimator)
    if space := family.default_space(TrainingData(estimator, X, y, n_train)):
        return space
    raise ValueError(
        f"There is no default space for {type(family.model).__name__}, so pass one, such as "
        f"param_grid={_example(family)}. Default spaces exist for LightGBM, XGBoost, CatBoost "
        "and scikit-learn's gradient boosting, forests, trees, SVMs, logistic regression, ridge, "
        "lasso, elastic net, nearest neighbours and MLPs."
    )


def _example(family: Family) -> str:
    """Write a space around one of the model's own numbers."""
    numbers = [(n, v) for n, v in family.own.items() if type(v) in (int, float) and 0 < v < 1e9]
    plumbing = ("tol", "max_iter", "random_state", "n_jobs", "verbose")
    name, value = min(numbers, key=lambda n: (n[0] in plumbing, n[0]), default=("alpha", 1.0))
    if isinstance(value, int):
        values = f"skhpo.space.Int({max(1, value // 4)}, {value * 4})"
    else:
        values = f"skhpo.space.Real({value / 100:g}, {value:g}, log=True)"
    return f'{{"{family.prefix}{name}": {values}}}'


def _type_name(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}"
