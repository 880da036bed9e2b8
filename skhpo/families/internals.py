"""Every private name of a boosting library that the families use."""

from __future__ import annotations

import functools


@functools.cache
def lightgbm_aliases() -> dict[str, list[str]]:
    """Give each of LightGBM's parameters with all its names, in their order of precedence."""
    from lightgbm.basic import _ConfigAliases

    return _ConfigAliases._get_all_param_aliases()


def is_catboost_option(name: str) -> bool:
    """Ask CatBoost, whose constructors list only most of its options."""
    from catboost import CatBoostError
    from catboost.core import _check_train_params

    try:
        _check_train_params({name: 1})
    except CatBoostError as error:
        return "Unknown option" not in str(error)
    return True
