"""What the model itself says about a search's variables, for the notes in its summary."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from skhpo._sklearn.internals import is_at_limit
from skhpo.families import Families, family_of
from skhpo.nesting import is_estimator
from skhpo.strategies.axis import is_number
from skhpo.strategies.lattice import Lattice, Params
from skhpo.trial import Trial

_COUNTS_OF_COLUMNS = ("max_features", "n_components", "n_features_to_select", "k")


def not_to_widen(estimator: Any, params: Params, X: Any) -> frozenset[str]:
    """Name the `params` that their estimator ignores, or that are the last value it allows."""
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

    bounds = {key for key, value in params.items() if is_number(value) and is_bound(key, value)}
    return frozenset(bounds | family_of(estimator, params).inactive(params))


def ignored_keys(estimator: Any, trials: Sequence[Trial], lattice: Lattice) -> frozenset[str]:
    """Name the variables that the model looked at in no trial."""
    families, varied, used = Families(estimator), set[str](), set[str]()
    for trial in (trial for trial in trials if trial.status != "failed"):
        params, grid = trial.params, lattice.grids[trial.node.grid]
        used |= params.keys() - families.of(params).inactive(params)
        varied |= {key for key in params if len(grid[key]) > 1}
    return frozenset(varied - used)


def _parts(estimator: Any, prefix: str) -> Params:
    if not is_estimator(estimator):
        return {}
    return {prefix + key: value for key, value in estimator.get_params().items()}
