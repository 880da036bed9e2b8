"""A running search's results, one JSON line each, in a file of its own beside the history."""

from __future__ import annotations

import glob
import json
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from skhpo.history.experiment import Experiment, Record, result_from, result_values
from skhpo.history.file import FORMAT, VERSION, HistoryError, check_version

_SYNC_SECONDS = 1


class Journal:
    """Appends without buffering, and holds a lock that tells others it is still being written."""

    def __init__(self, history: Path, header: Experiment) -> None:
        self.path = history.with_name(f"{history.name}.{uuid.uuid4().hex[:12]}.journal")
        self._lock = _lock(self.path)
        self._lock.acquire()
        self._file = self.path.open("xb", buffering=0)
        self._synced = time.monotonic()
        self._write({"format": FORMAT, "version": VERSION, "experiment": vars(header)})

    def append(self, record: Record) -> None:
        fits = [[int(fold), *result_values(result)] for fold, result in record.folds.items()]
        self._write({"trial": record[:-1], "fits": fits})

    def close(self) -> None:
        self._file.close()
        self._lock.release()

    def __del__(self) -> None:
        # A search that is driven by ask and tell has no certain end.
        with suppress(AttributeError):
            self._file.close()

    def _write(self, entry: dict[str, Any]) -> None:
        line = json.dumps(entry).encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]
        if time.monotonic() - self._synced > _SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()


def find_journals(history: Path) -> list[Path]:
    return sorted(history.parent.glob(f"{glob.escape(history.name)}.{'[0-9a-f]' * 12}.journal"))


def read_journal(path: Path) -> Experiment | None:
    """Read as far as the lines are whole. Give `None` if not even the first is."""
    entries = []
    with suppress(FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError):
        for line in path.read_bytes().splitlines():
            entries.append(json.loads(line))
    if not entries:
        return None
    try:
        check_version(path, entries[0])
        records = []
        for entry in entries[1:]:
            folds = {fold: result_from(values) for fold, *values in entry["fits"]}
            records.append(Record._make([*entry["trial"], folds]))
        return Experiment.from_plain(entries[0]["experiment"], entries[0]["version"]).extended(
            records
        )
    except HistoryError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise HistoryError(f"{path} is not a skhpo journal. Move it away.") from error


def is_running(path: Path) -> bool:
    """Say whether a search still writes this journal. The system frees a dead process's lock."""
    try:
        with _lock(path).acquire(blocking=False):
            return False
    except Timeout:
        return True


def delete_journal(path: Path) -> None:
    path.unlink(missing_ok=True)
    Path(_lock(path).lock_file).unlink(missing_ok=True)


def _lock(journal: Path) -> FileLock:
    return FileLock(f"{journal}.lock", thread_local=False)
