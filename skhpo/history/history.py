"""`History`, the user's view of past searches."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from skhpo.history import store
from skhpo.history.journal import find_journals, is_running, read_journal
from skhpo.history.values import SCALARS, plain

if TYPE_CHECKING:
    import pandas as pd


class History:
    """A file of past searches, to resume them and to warm-start new ones.

    Pass it, or just its path, as the `history` of any search. Any number of searches and
    processes may share one file. It holds plain data and no training rows.

    Parameters
    ----------
    path : str or path
        The file. The first search that uses it creates it.
    tags : dict, optional
        Strings, numbers or booleans that are stored with each search. A warm start rules out
        the experiments that have another value for one of them.
    assume_unchanged : bool, default=False
        Reuse scores without first running a stored fit again, and reuse values given to ``tell``.
        The data, the splits, the settings and the code are compared as ever.

    Examples
    --------
    >>> import tempfile
    >>> from skhpo import History, ProgressiveGridSearch
    >>> history = History(f"{tempfile.mkdtemp()}/runs.joblib", tags={"project": "demo"})
    >>> search = ProgressiveGridSearch(lambda x: abs(x - 2), {"x": range(5)}, history=history)
    >>> search.optimize().n_fits_
    5
    >>> history.experiments()[["tag_project", "n_trials", "best"]]
      tag_project  n_trials  best
    0        demo         5   0.0
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        tags: Mapping[str, Any] | None = None,
        *,
        assume_unchanged: bool = False,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"History needs a path such as 'runs.joblib', got {path!r}.")
        # A `Path` keeps only one slash of the two. One letter before the colon is a drive.
        if url := re.match(r"([A-Za-z][\w+.-]+):[/\\]", os.fsdecode(path)):
            raise ValueError(
                f"A history is a file such as 'runs.joblib', but got a {url[1]}:// address. To "
                "put a search in an Optuna database, call search.to_study(storage=...) after it."
            )
        if not isinstance(tags, Mapping | None):
            raise TypeError(f"tags must be a dict such as {{'project': 'churn'}}, got {tags!r}.")
        self.path = Path(path).expanduser().resolve()
        self.tags = {name: plain(value) for name, value in (tags or {}).items()}
        self.assume_unchanged = assume_unchanged
        for name, value in self.tags.items():
            if type(name) is not str or type(value) not in SCALARS:
                raise TypeError(
                    f"The tag {name!r} needs a string as its name, and a string, number or "
                    "boolean as its value. Convert it with str()."
                )

    def experiments(self) -> pd.DataFrame:
        """Give one row per experiment, oldest first, running ones included."""
        from skhpo.history.frames import experiments_frame

        return experiments_frame(list(store.load(self.path).values()))

    def trials(self, id: str | None = None) -> pd.DataFrame:
        """Give one row per trial, of every experiment or of the one with this `id`."""
        from skhpo.history.frames import trials_frame

        found = store.load(self.path)
        return trials_frame(list(found.values()) if id is None else [found[self._check(id, found)]])

    def merge(self, other: History | str | os.PathLike[str]) -> Self:
        """Add the experiments of another history, which stays as it is. Twice adds nothing."""
        source = as_history(other).path
        if not source.exists():
            raise FileNotFoundError(f"There is no history at {source}. Check the path.")
        incoming = store.load(source)
        with store.editing(self.path) as experiments:
            store.add(experiments, incoming.values())
        return self

    def forget(self, id: str) -> Self:
        """Delete the experiment with this `id`, as `experiments` lists it."""
        with store.editing(self.path) as experiments:
            running = map(read_journal, filter(is_running, find_journals(self.path)))
            if any(experiment.id == id for experiment in filter(None, running)):
                raise ValueError(f"Experiment {id} is still running. Forget it once it has ended.")
            del experiments[self._check(id, experiments)]
        return self

    def _check(self, id: str, experiments: store.Experiments) -> str:
        if id not in experiments:
            raise KeyError(f"{self.path} has no experiment {id!r}. See the ids in experiments().")
        return id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        options = "".join(f", {k}={v!r}" for k, v in vars(self).items() if v and k != "path")
        return f"History({str(self.path)!r}{options})"


def as_history(given: History | str | os.PathLike[str]) -> History:
    return given if isinstance(given, History) else History(given)
