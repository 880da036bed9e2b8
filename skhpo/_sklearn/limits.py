"""What the model itself says about a search's variables, for the notes in its summary."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from skhpo._sklearn.internals import is_at_limit
from skhpo.families import Families, family_of
from skhpo.strategies.axis import is_number, same
from skhpo.strategies.lattice import Params
from skhpo.trial import Trial

_COUNTS_OF_COLUMNS = ("max_features", "n_components", "n_features_to_select", "k")


def hard_bounds(estimator: Any, params: Params, X: Any) -> frozenset[str]:
    """Name the `params` that are the least or the greatest value that their estimator allows."""
    parts = {"": estimator} | _parts(estimator, "")
    for key, value in params.items():
        parts |= {key: value} | _parts(value, f"{key}__")
    n_columns = getattr(X, "shape", ())[1:2]

    def is_bound(key: str, value: Any) -> bool:
        path, _, name = key.rpartition("__")
        owner = parts.get(path)
        if name in _COUNTS_OF_COLUMNS and isinstance(value, Integral) and (value,) == n_columns:
            return True
        return is_at_limit(owner, name, value) or family_of(owner).is_hard_bound(name, value)

    return frozenset(k for k, value in params.items() if is_number(value) and is_bound(k, value))


def ignored_keys(estimator: Any, trials: Sequence[Trial]) -> frozenset[str]:
    """Name the variables that took several values, none of which the model looked at."""
    families, first, varied, used = Families(estimator), Params(), set[str](), set[str]()
    for params in (trial.params for trial in trials if trial.status != "failed"):
        used |= params.keys() - families.of(params).inactive(params)
        varied |= {k for k, v in params.items() if not same(first.setdefault(k, v), v)}
    return frozenset(varied - used)


def _parts(estimator: Any, prefix: str) -> Params:
    if not hasattr(estimator, "get_params") or isinstance(estimator, type):
        return {}
    return {prefix + key: value for key, value in estimator.get_params().items()}
