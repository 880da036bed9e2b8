"""Follow what a fit takes from outside the problem: files, and the code that a worker loaded.

A fit's inputs map each path to a state: ``read:DIGEST`` for what it opened, ``named:DIGEST`` for
a file whose name its code holds (compiled code may open that unseen), `OUTPUT` or `CHANGED`.
"""

from __future__ import annotations

import functools
import hashlib
import os
import stat
import sys
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from skhpo.fingerprint import Reader, digest_tokens, walk
from skhpo.fingerprint.code import CachedFunction
from skhpo.fingerprint.libraries import is_installed
from skhpo.trial import FoldResult

Inputs = dict[str, str]

OUTPUT = "output"
CHANGED = "changed"
OTHER_CODE = "<the code in the workers>"

_MISSING = "missing"
_CODE_SUFFIXES = (".py", ".pyc")  # code is fingerprinted as it was loaded
_NOT_LISTED = (*_CODE_SUFFIXES, ".ipynb", "__pycache__", ".journal", ".lock", ".saving")
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect", "urllib.Request"})
_SETTLED_SECONDS = 2  # some file systems give two edits this close the same time stamp
_PROCESS = uuid.uuid4().hex

_running: list[Inputs] = []
_thread = threading.local()


class Watch:
    """Runs a fit, wherever that is, and adds its inputs to its result.

    `code` names the attributes of the user's modules that the problem reaches. A worker imports
    those for itself, and may hold them as they were before an edit.
    """

    def __init__(self, code: Iterable[tuple[str, str]]) -> None:
        self._code = sorted(code)
        self._expected = self._digest_code()
        self._agrees = {_PROCESS: True}

    def __call__(self, fit: Callable[[], FoldResult]) -> FoldResult:
        if _PROCESS not in self._agrees:
            self._agrees[_PROCESS] = self._digest_code() in (self._expected, None)
        _listen()
        seen: Inputs = {} if self._agrees[_PROCESS] else {OTHER_CODE: CHANGED}
        _running.append(seen)
        try:
            result = fit()
        finally:
            _running[:] = [other for other in _running if other is not seen]
        # Temporary files are gone by now.
        lasting = {
            path: state
            for path, state in list(seen.items())
            if state == CHANGED or state.endswith(_MISSING) or os.path.exists(path)
        }
        return replace(result, inputs=lasting) if lasting else result

    def _digest_code(self) -> str | None:
        try:
            found = [getattr(import_module(module), name, None) for module, name in self._code]
        except ImportError:  # so it came by value, from the driver
            return None
        # Each process fills its own caches.
        special: dict[type, Reader] = {CachedFunction: lambda cached: [cached.__wrapped__]}
        return digest_tokens(token for _, token in walk(found, special, skip_opaque=True))


def named_files(texts: Collection[str]) -> Inputs:
    """Find the files that `texts` name, alone or as a folder and a name."""
    names = [text for text in texts if "." in text or os.sep in text]
    folders = {os.path.dirname(text) for text in names if text.endswith(".py")}
    folders |= {text for text in texts if os.path.isdir(text)}
    joined = (os.path.join(folder, name.lstrip(os.sep)) for folder in folders for name in names)
    paths = {path for path in (*names, *joined) if os.path.isfile(path) and _matters(path)}
    return {path: f"named:{_digest(path)}" for path in sorted(paths)}


def combine(known: Inputs, new: Mapping[str, str]) -> None:
    """Add `new` to `known`. A file that was seen with two contents has `CHANGED`."""
    for path, state in new.items():
        low, high = sorted([known.get(path, state), state], key=_certainty)
        agree = OUTPUT in (low, high) or low.partition(":")[2] == high.partition(":")[2]
        known[path] = high if agree else CHANGED


def first_changed(stored: Mapping[str, str], named: Collection[str]) -> str | None:
    """Find an input that is not as it was, or a `named` file that was not there."""
    outputs = {os.path.abspath(path) for path, state in stored.items() if state == OUTPUT}
    for path, state in stored.items():
        kind, _, digest = state.partition(":")
        if kind == OUTPUT or (kind == "named" and os.path.abspath(path) in outputs):
            continue
        if kind == CHANGED or digest != _digest(path):
            return path
    return next((p for p in named if p not in stored and os.path.abspath(p) not in outputs), None)


def _certainty(state: str) -> int:
    return ["named", OUTPUT, "read", CHANGED].index(state.partition(":")[0])


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _running or getattr(_thread, "busy", False):
        return
    _thread.busy = True
    try:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        if not isinstance(arguments[0], int) and "importlib" not in caller:
            _note(event, os.fsdecode(arguments[0] or "."), arguments[-1])
    except (TypeError, ValueError):
        pass  # a bad argument, which the call itself is about to report
    finally:
        _thread.busy = False


def _note(event: str, path: str, flags: Any) -> None:
    if event == "urllib.Request":
        # The rest of an address can hold a secret.
        path, state = f"<a {path.partition(':')[0]} address>", CHANGED
    elif not _matters(path):
        return
    elif event == "open" and flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        state = OUTPUT
    else:
        state = f"read:{_digest(path)}"
    for seen in list(_running):
        # A fit that looks for a file and then writes it is filling a cache.
        if path not in seen or (state == OUTPUT and seen[path].endswith(_MISSING)):
            seen[path] = state


def _matters(path: str) -> bool:
    if path.endswith(_CODE_SUFFIXES) or path.startswith(("/proc/", "/sys/")):
        return False
    return not is_installed(os.path.abspath(path))


def _digest(path: str) -> str:
    with suppress(OSError, ValueError):
        found = os.stat(path)
        if stat.S_ISDIR(found.st_mode):
            names = (n for n in os.listdir(path) if not (n[0] == "." or n.endswith(_NOT_LISTED)))
            return digest_tokens(iter(sorted(names)))
        if not stat.S_ISREG(found.st_mode):
            return "device"
        stamp = found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        is_settled = time.time() - max(found.st_mtime, found.st_ctime) > _SETTLED_SECONDS
        read = _contents if is_settled else _contents.__wrapped__
        return read(os.path.abspath(path), stamp)
    return _MISSING


@functools.lru_cache(maxsize=2**18)
def _contents(path: str, stamp: tuple[int, ...]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
