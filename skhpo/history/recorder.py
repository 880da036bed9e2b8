"""Write one search's results as they come, without ever costing it those results."""

from __future__ import annotations

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from skhpo.history import store
from skhpo.history.experiment import Experiment, Record
from skhpo.history.file import HistoryError
from skhpo.history.journal import Journal, find_journals

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class HistoryWarning(UserWarning):
    """Stored scores could not be reused, or new ones could not be stored."""


class Recorder:
    """Journals results, and folds them into the history at the end."""

    def __init__(self, path: Path, header: Experiment) -> None:
        self._path = path
        self._header = header
        self._records: list[Record] = []
        self._journal: Journal | None = None
        self._can_journal = True
        if not path.exists():
            try:
                with store.editing(path):
                    pass
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise

    def add(self, record: Record) -> None:
        self._records.append(record)
        if self._can_journal:
            self._can_journal = False
            with self._warning("The search goes on, but could not resume from here after a crash."):
                self._journal = self._journal or Journal(self._path, self._header)
                self._journal.append(record)
                self._can_journal = True

    def close(self) -> None:
        """Save. More results may follow, and are saved by the next call."""
        if self._journal is not None:
            self._journal.close()
        self._journal, self._can_journal = None, True
        if self._records or find_journals(self._path):
            consequence = "The file is as it was, and the results are in the search object."
            with self._warning(consequence), store.editing(self._path) as experiments:
                new = self._header.extended(self._records)
                store.add(experiments, [new] if self._records else [])
            self._records = []

    @contextmanager
    def _warning(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (OSError, HistoryError) as error:
            message = f"The history {self._path} could not be written: {error}\n{consequence}"
            warnings.warn(message, HistoryWarning, stacklevel=2)
