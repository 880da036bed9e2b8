"""Hyperparameter search for scikit-learn and Keras."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from skhpo import choose, space, stop
from skhpo.function_search import ProgressiveGridSearch
from skhpo.grid_search import ProgressiveGridSearchCV
from skhpo.history.history import History
from skhpo.history.recorder import HistoryWarning
from skhpo.trial import Trial

if TYPE_CHECKING:
    from skhpo._keras.auto import AutoKerasSearchCV
    from skhpo._keras.wrappers import KerasClassifier, KerasRegressor

__version__ = "0.2.0"
__all__ = [
    "AutoKerasSearchCV",
    "History",
    "HistoryWarning",
    "KerasClassifier",
    "KerasRegressor",
    "ProgressiveGridSearch",
    "ProgressiveGridSearchCV",
    "Trial",
    "choose",
    "space",
    "stop",
]

# TensorFlow and matplotlib take seconds to load, so what needs them is imported on first use.
_LAZY = {
    "AutoKerasSearchCV": "skhpo._keras.auto",
    "KerasClassifier": "skhpo._keras.wrappers",
    "KerasRegressor": "skhpo._keras.wrappers",
}


def __getattr__(name: str) -> Any:
    if name in ("keras", "plots"):
        return import_module(f"skhpo.{name}")
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'skhpo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "keras", "plots"])
