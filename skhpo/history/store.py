"""Read and change a history, which is its file and the journals beside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from skhpo.history.experiment import Experiment
from skhpo.history.file import read_file, write_file
from skhpo.history.journal import delete_journal, find_journals, is_running, read_journal

Experiments = dict[str, Experiment]


def load(path: Path) -> Experiments:
    """Give every experiment by its id, oldest first. It takes no lock and writes nothing."""
    # Journals first: one that is folded in meanwhile is then found in the file.
    journals = [read_journal(journal) for journal in find_journals(path)]
    return add(add({}, read_file(path)), journals)


@contextmanager
def editing(path: Path) -> Iterator[Experiments]:
    """Lend the experiments under the lock, with those of ended searches, then save them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        ended = [journal for journal in find_journals(path) if not is_running(journal)]
        experiments = add(add({}, read_file(path)), map(read_journal, ended))
        yield experiments
        write_file(path, experiments.values())
        for journal in ended:
            delete_journal(journal)


def add(experiments: Experiments, more: Iterable[Experiment | None]) -> Experiments:
    for new in filter(None, more):
        old = experiments.get(new.id)
        experiments[new.id] = new if old is None else old.joined(new)
    return experiments
