"""What a front end tells the history about the problem that it is searching."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from skhpo.fingerprint import readers
from skhpo.history.values import SCALARS
from skhpo.strategies.lattice import Params

Search = TypeVar("Search")

_SPEED_AND_LOGGING = {
    *("n_jobs", "nthread", "num_threads", "thread_count", "pre_dispatch", "cache_size"),
    *("verbose", "verbosity", "silent", "logging_level"),
}


@dataclass
class Subject:
    parts: dict[str, Any]
    """All that a score depends on besides the candidate, under names fit for a message."""
    task: str
    family: str
    """The kind of model. Only experiments of one family inform each other."""
    model: Mapping[str, Any]
    """The model's settings, by which experiments are ranked."""
    X: Any = None
    y: Any = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The value that each parameter has when a candidate does not set it."""
    built: Callable[[Params], Any] | None = None
    """Gives whatever else one candidate's scores depend on, such as its starting weights."""
    needs_train_scores: bool = False
    unsure: str | None = None
    """Why stored scores cannot be checked, neither by the parts nor by running a fit again."""
    is_unseeded: bool = False
    """Whether the model is known to have a `random_state` of `None`."""
    n_scored_rows: float = math.inf
    """For a classifier, whose scores move in steps: the rows in the smallest test fold."""


def changes_no_score(name: object, value: object) -> bool:
    """Say whether a setting is one of those that by convention affect only speed or logging."""
    is_named_so = type(name) is str and name.rpartition("__")[2] in _SPEED_AND_LOGGING
    return is_named_so and type(value) in SCALARS


@dataclass(frozen=True)
class Lineage:
    """Ties a search to its clones, among which an outer cross-validation deals its folds."""

    family: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    member: str = ""
    """Empty for the search that the user constructed."""

    def child(self) -> Lineage:
        return Lineage(self.family, uuid.uuid4().hex[:12])


def lineage_of(search: Any) -> Lineage:
    return vars(search).setdefault("_lineage", Lineage())


def pass_on_lineage(search: Any, clone: Search) -> Search:
    """Mark `clone` as one of `search`, so that it is not warm-started from its siblings."""
    if search.history is not None:
        vars(clone)["_lineage"] = lineage_of(search).child()
    return clone


# A search may itself be the estimator of another, and its lineage changes no score.
readers[Lineage] = lambda _: []
