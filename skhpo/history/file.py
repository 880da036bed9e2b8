"""The history file: a pickle of built-in types, then a checksum that `joblib.load` ignores."""

from __future__ import annotations

import hashlib
import io
import os
import pickle
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from skhpo.history.experiment import Experiment

FORMAT = "skhpo history"
VERSION = 2
MAX_BYTES = 512 * 2**20

_SEAL = b"\nsha256:"
_SEAL_BYTES = len(_SEAL) + 64
_UNTOUCHED = "It was left untouched. Restore it from a backup, or pass another path."


class HistoryError(ValueError):
    """A file that cannot be used as a history."""


def read_file(path: Path) -> list[Experiment]:
    """Read a history without running code from it. One that does not exist is empty."""
    try:
        check_size(path, path.stat().st_size)
        if not path.is_file():
            raise HistoryError(f"{path} is not a file. Pass a path such as 'runs.joblib'.")
        content = path.read_bytes()
    except FileNotFoundError:
        return []
    if not content:
        raise HistoryError(f"{path} is empty, so it is not a history. Delete it to start anew.")
    body, seal = memoryview(content)[:-_SEAL_BYTES], content[-_SEAL_BYTES:]
    if (is_sealed := seal.startswith(_SEAL)) and seal != _seal(body):
        raise HistoryError(f"{path} is damaged: its checksum does not match. {_UNTOUCHED}")
    try:
        stream = io.BytesIO(content)
        stored = _PlainUnpickler(stream).load()
        # A copy that was written by joblib.dump has no checksum, and nothing else at its end.
        if not is_sealed and stream.read(1):
            raise EOFError("its checksum is cut off")
        check_version(path, stored)
        return [Experiment.from_plain(each, stored["version"]) for each in stored["experiments"]]
    except HistoryError:
        raise
    except Exception as error:  # malformed pickles raise errors of every kind
        is_ours = FORMAT.encode() in content[:64]
        verdict = f"truncated or damaged ({error})" if is_ours else "not a skhpo history"
        raise HistoryError(f"{path} is {verdict}. {_UNTOUCHED}") from error


def write_file(path: Path, experiments: Iterable[Experiment]) -> None:
    """Replace the file in one step, or not at all. The caller holds the history's lock."""
    stored = {"format": FORMAT, "version": VERSION, "experiments": list(map(vars, experiments))}
    body = pickle.dumps(stored, protocol=4)
    check_size(path, len(body) + _SEAL_BYTES)
    draft = path.with_name(f"{path.name}.saving")
    try:
        with draft.open("wb") as file:
            file.writelines([body, _seal(body)])
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_version(path: Path, stored: Any) -> None:
    if stored["format"] != FORMAT or type(stored["version"]) is not int:
        raise ValueError("it has no format version")
    if stored["version"] > VERSION:
        raise HistoryError(
            f"{path} has format version {stored['version']}, which is newer than this skhpo "
            f"reads (up to {VERSION}). It was left untouched. Upgrade skhpo, or pass another path."
        )


def check_size(path: Path, n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise HistoryError(
            f"{path} takes {n_bytes / 2**20:,.0f} MiB; the limit for a history is "
            f"{MAX_BYTES / 2**20:,.0f} MiB. Forget some experiments, or start another file."
        )


def _seal(body: bytes | memoryview) -> bytes:
    return _SEAL + hashlib.sha256(body).hexdigest().encode()


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and a history holds no code")
