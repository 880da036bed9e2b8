"""Keep the files of one fit's callbacks apart from those of every other."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import uuid
from pathlib import Path

import keras
from keras.callbacks import Callback

from skhpo.engine.state import Observer
from skhpo.trial import Trial

_PLACEHOLDER = re.compile(r"\{(trial|fold)(?::([^}]*))?\}")
_PATHS = {
    keras.callbacks.ModelCheckpoint: "filepath",
    keras.callbacks.CSVLogger: "filename",
    keras.callbacks.TensorBoard: "log_dir",
    keras.callbacks.BackupAndRestore: "backup_dir",
}


class CallbackFiles(Observer):
    """Fills ``{trial}`` and ``{fold}`` into paths, and diverts the files that fits would share.

    Diverted files go to a scratch folder. Only the leader's stay there, for `publish`.
    """

    def __init__(self, is_refitted: bool) -> None:
        self._is_refitted = is_refitted
        self._scratch = Path(tempfile.gettempdir(), f"skhpo-{uuid.uuid4().hex}")
        self._leader: int | None = None

    def place(self, callback: Callback, trial: int, fold: int | str) -> None:
        """Point one fit's own copy of a callback at that fit's files. A refit's fold is a name."""
        main = _path_of(callback)
        if main is not None:
            own = self._own_path(callback, main, trial, fold)
            if "://" not in own and "{" not in os.path.dirname(own):
                Path(_filled(own, trial, fold)).parent.mkdir(parents=True, exist_ok=True)
        for name, value in vars(callback).items():
            if isinstance(value, str | os.PathLike):
                text = os.fsdecode(value)
                moved = (
                    own + text[len(main) :]
                    if main and text.startswith(main) and name != "monitor"
                    else text
                )
                if (moved := _filled(moved, trial, fold)) != text:
                    vars(callback)[name] = moved if isinstance(value, str) else Path(moved)

    def is_wanted(self, callbacks: list[Callback]) -> bool:
        """Say whether some file has to come from the winner's first fold."""
        return any(self._is_kept(c, path, 0) for c in callbacks if (path := _path_of(c)))

    def has(self, trial: int) -> bool:
        return (self._scratch / str(trial) / "kept").exists()

    def publish(self, trial: int) -> None:
        """Copy the diverted files of one trial to where the user asked for them."""
        kept = self._scratch / str(trial) / "kept"
        for file in filter(Path.is_file, kept.rglob("*")):
            target = Path(Path.cwd().anchor, file.relative_to(kept))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)

    def on_trial(self, trial: Trial, leader: Trial | None) -> None:
        numbers = {trial.number, self._leader}
        self._leader = None if leader is None else leader.number
        shutil.rmtree(self._scratch / str(trial.number) / "dropped", ignore_errors=True)
        for number in numbers - {self._leader, None}:
            shutil.rmtree(self._scratch / str(number), ignore_errors=True)

    def clear(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _own_path(self, callback: Callback, path: str, trial: int, fold: int | str) -> str:
        named = {match[1] for match in _PLACEHOLDER.finditer(path)}
        if isinstance(callback, keras.callbacks.TensorBoard):
            return os.path.join(
                path, *(f"{n}_{{{n}}}" for n in ("trial", "fold") if n not in named)
            )
        if isinstance(fold, str) or ("trial" in named and ("fold" in named or fold == 0)):
            return path
        folder = "kept" if self._is_kept(callback, path, fold) else f"dropped/{fold}"
        diverted = self._scratch.joinpath(
            str(trial), folder, *Path(os.path.abspath(path)).parts[1:]
        )
        if getattr(callback, "append", False) and os.path.isfile(path):
            diverted.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, diverted)
        return str(diverted)

    def _is_kept(self, callback: Callback, path: str, fold: int) -> bool:
        kinds = keras.callbacks.ModelCheckpoint, keras.callbacks.CSVLogger
        if not isinstance(callback, kinds) or "{trial" in path:
            return False
        return "{fold" in path or (fold == 0 and not self._is_refitted)


def _path_of(callback: Callback) -> str | None:
    names = (name for kind, name in _PATHS.items() if isinstance(callback, kind))
    return next((os.fsdecode(getattr(callback, name)) for name in names), None)


def _filled(path: str, trial: int, fold: int | str) -> str:
    def fill(match: re.Match[str]) -> str:
        value = trial if match[1] == "trial" else fold
        return value if isinstance(value, str) else format(value, match[2] or "")

    return _PLACEHOLDER.sub(fill, path)
