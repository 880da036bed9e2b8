"""What a front end asks of a search, apart from the space and what to evaluate."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.utils import check_random_state

from skhpo.history.history import History
from skhpo.history.subject import Lineage, lineage_of
from skhpo.stop import Rule
from skhpo.trial import Candidate, FoldResult, Node, Trial

if TYPE_CHECKING:
    import optuna

Guide = Callable[[Mapping[int, FoldResult]], Mapping[int, FoldResult]]

_NAMED_ALIKE = ("strategy", "sampler", "racing", "n_jobs", "pre_dispatch", "verbose", "warm_start")
_MOST_OF_A_TIMEOUT = 2 / 3


@dataclass(frozen=True)
class Budget:
    """What ends a search before it has visited every node."""

    n_trials: int | None = None
    timeout: float | None = None
    stop: Rule | Literal["auto"] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.stop, type):
            name = self.stop.__name__
            raise TypeError(f"stop is the class {name}. Pass an instance of it: {name}(...).")

    @property
    def converges(self) -> bool:
        """Whether the strategy's own judgement ends the search."""
        return self.stop == "auto" and self.n_trials is None and self.timeout is None

    def covers(self, n_nodes: float) -> bool:
        """Say whether a search of `n_nodes` is sure to visit them all."""
        open_ended = self.timeout is None and not self.converges and not callable(self.stop)
        return open_ended and (self.n_trials is None or self.n_trials >= n_nodes)

    def first_fit_limit(self, n_folds: int) -> float:
        """Give the modelled milliseconds that each fit of the first trial may take."""
        seconds = math.inf if self.timeout is None else self.timeout
        return 1000 * _MOST_OF_A_TIMEOUT * seconds / n_folds


@dataclass(frozen=True)
class SearchOptions:
    """Fields without a comment are the arguments of `ProgressiveGridSearchCV`."""

    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    strategy: Literal["guided", "uniform"] = "guided"
    sampler: optuna.samplers.BaseSampler | None = None
    racing: bool | Literal["auto"] = "auto"
    n_jobs: int | None = None
    pre_dispatch: int | str = "2*n_jobs"
    verbose: int = 0
    history: History | str | os.PathLike[str] | None = None
    warm_start: bool | Literal["nearest", "learned"] = False
    lineage: Lineage = field(default_factory=Lineage)
    is_drop_in: bool = False
    """Whether a search that will visit every node must do so as `GridSearchCV` does."""
    first: Sequence[Candidate] = ()
    """Candidates to evaluate before the strategy proposes any, as given and on every fold."""
    own: Candidate | None = None
    """The estimator's own settings, which open a guided search that has no `first`."""
    openings: Sequence[Node] = ()
    """Built-in settings that a guided search tries early."""
    guide: Guide | None = None
    """Gives a trial's results with the scores that should steer the search. It is idempotent."""
    picks_count: bool = True
    """Whether a guided trial may stand for the best of its sub-models."""
    earlier: Sequence[Trial] = ()
    """The trials of an earlier run that this one continues."""

    @property
    def is_guided(self) -> bool:
        return self.sampler is None and self.strategy == "guided"

    @classmethod
    def of(cls, search: Any, **others: Any) -> Self:
        """Read the arguments that all front ends name alike from the attributes of one."""
        own = {name: getattr(search, name) for name in _NAMED_ALIKE if hasattr(search, name)}
        own["budget"] = Budget(search.n_trials, search.timeout, search.stop)
        own["seed"] = draw_seed(search.random_state)
        if search.history is not None:
            own |= {"history": search.history, "lineage": lineage_of(search)}
        return cls(**own | others)


def draw_seed(random_state: Any) -> int:
    """Give one seed for the whole search; without a `random_state`, always the same."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, int | np.integer):
        return int(random_state or 0)
    return int(check_random_state(random_state).randint(2**31 - 1))
