"""The arguments of `model.search`, checked before anything is built."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import keras

from skhpo._keras.inline.deferred import Deferred, is_open, leaves
from skhpo._sklearn.base import LOOP_CONSTRAINTS
from skhpo._sklearn.internals import Interval, StrOptions, validate_parameter_constraints
from skhpo._sklearn.keys import UnknownKeyError
from skhpo.engine.options import Budget
from skhpo.strategies.lattice import Params

DEFAULT_TRIALS = 30

_FIT_ARGUMENTS = set(inspect.signature(keras.Model.fit).parameters) - {"self", "x", "y"}
_CONSTRAINTS = {
    **LOOP_CONSTRAINTS,
    "epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
    "validation_split": [Interval(Real, 0, 1, closed="left"), None],
    "direction": [StrOptions({"maximize", "minimize", "max", "min"}), None],
    "keep_checkpoints": ["boolean", Interval(Integral, 0, None, closed="left")],
    "error_score": [StrOptions({"raise"}), "nan"],
    "racing": ["boolean", StrOptions({"auto"})],
    "resume": ["boolean"],
    "n_jobs": [Integral, None],
    "verbose": ["verbose", StrOptions({"auto"})],
}


@dataclass
class Settings:
    """`model.search` documents these."""

    validation_data: Any = None
    validation_split: float | None = None
    cv: Any = None
    groups: Any = None
    n_trials: int | None = None
    timeout: float | None = None
    stop: Any = None
    constraint: Callable[[Params], bool] | None = None
    epochs: Any = "auto"
    batch_size: Any = None
    learning_rate: Any = None
    metric: Any = None
    direction: str | None = None
    racing: Any = True
    resume: bool = False
    keep_checkpoints: bool | int = False
    n_jobs: int | None = None
    error_score: Any = math.nan
    history: Any = None
    warm_start: Any = False
    random_state: Any = None
    verbose: Any = 1
    callbacks: Any = None
    shuffle: bool = True
    sample_weight: Any = None
    class_weight: Any = None
    other: dict[str, Any] = field(default_factory=dict)
    """The remaining arguments of `keras.fit`."""

    @classmethod
    def read(cls, options: dict[str, Any]) -> Settings:
        own = {f.name for f in fields(cls)} - {"other"}
        for name, value in options.items():
            if name not in own | _FIT_ARGUMENTS:
                raise UnknownKeyError(name, "model.search", own | _FIT_ARGUMENTS)
            is_tunable = name in ("batch_size", "learning_rate")
            if any(isinstance(v, Deferred) for v in leaves(value)) or (
                is_open(value) and not is_tunable
            ):
                raise ValueError(
                    f"{name}={value!r} cannot be searched here: of search()'s arguments, only "
                    "batch_size and learning_rate take a space, and only a plain one. A schedule "
                    "with spaces goes in the optimizer, and epochs='auto' finds the epochs."
                )
        validate_parameter_constraints(_CONSTRAINTS, options, "model.search")
        other = {k: v for k, v in options.items() if k not in own and v is not None}
        settings = cls(**{k: v for k, v in options.items() if k in own}, other=other)
        settings.callbacks = keras.tree.flatten(settings.callbacks or [])
        settings.verbose = 1 if settings.verbose == "auto" else int(settings.verbose)
        settings.validation_split = settings.validation_split or None
        ways = [n for n in ("validation_data", "validation_split", "cv") if _is_set(settings, n)]
        if len(ways) > 1:
            raise ValueError(f"{ways[0]} and {ways[1]} both say how to validate. Keep one of them.")
        return settings

    def budget(self, n_earlier: int) -> Budget:
        is_bounded = self.timeout is not None or self.stop is not None
        n_trials = self.n_trials or (None if is_bounded else DEFAULT_TRIALS)
        return Budget(n_trials and n_trials + n_earlier, self.timeout, self.stop)


def _is_set(settings: Settings, name: str) -> bool:
    return getattr(settings, name) is not None
