"""Decide whether a stored score belongs to the very same problem and candidate."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from sklearn.base import clone

from skhpo.fingerprint import Opaque, Token, digest_tokens, fingerprint, walk
from skhpo.fingerprint.code import ModuleView
from skhpo.fingerprint.libraries import Library, is_library, library_of
from skhpo.history.experiment import Experiment
from skhpo.history.inputs import OTHER_CODE, first_changed, named_files
from skhpo.history.subject import Subject
from skhpo.history.values import Plain, describe_space, plain
from skhpo.strategies.lattice import Lattice, Params

_ALWAYS_USED = ("numpy", "scipy", "sklearn", "skhpo", "sys")
_LONGEST_PATH = 1024
_REMEDIES = {"splits": " Give a shuffling splitter a random_state."}


class Identity:
    """The digests of one problem, taken before any fit can change what they cover."""

    def __init__(self, subject: Subject, lattice: Lattice) -> None:
        self._subject = subject
        self.libraries: dict[str, str] = {}
        self.unsure = subject.unsure
        """Why equal digests may not mean equal scores."""
        self.code: set[tuple[str, str]] = set()
        """The attributes of the user's importable modules that the problem reaches."""
        self._texts: set[str] = set()
        self._reads_environment = False
        self._values: dict[int, tuple[Any, Plain]] = {}
        self._built: dict[str, str] = {}
        self.doubts: dict[str, str] = {}
        parts = subject.parts | {"libraries": [library_of(name) for name in _ALWAYS_USED]}
        self.parts = {name: self._digest(part) for name, part in parts.items()}
        self.space = describe_space(lattice, self.store)
        variables = sorted(self._texts & os.environ.keys()) if self._reads_environment else []
        self.parts["environment variables"] = self._digest([(v, os.getenv(v)) for v in variables])
        self.files = named_files(self._texts)

    def store(self, value: Any) -> Plain:
        """Give a parameter's value as the history holds it."""
        if id(value) in self._values:
            return self._values[id(value)][1]
        if isinstance(stored := plain(value, self._digest_value), dict):
            self._values[id(value)] = value, stored
        return stored

    def default(self, name: str) -> Plain:
        """Give the stored value of a parameter that is not set, or one that matches nothing."""
        return self.store(self._subject.defaults.get(name, ...))

    def settings(self, stored: Mapping[str, Plain]) -> str:
        """Digest stored parameters. Setting one to its default is the same as leaving it out."""
        # An object may be a part that brings defaults of its own.
        if not any(isinstance(value, dict) for value in stored.values()):
            stored = {n: v for n, v in stored.items() if repr(v) != repr(self.default(n))}
        return digest_tokens(iter([json.dumps(stored, sort_keys=True)]))

    def key(self, params: Params) -> str:
        """Digest a candidate. The key is among `doubts` if its model could not be read."""
        settings = self.settings({name: self.store(value) for name, value in params.items()})
        if self._subject.built is None:
            return settings
        if settings not in self._built:
            try:
                key = f"{settings}-{fingerprint(self._subject.built(params))}"
            except Opaque as error:
                key = f"{settings}-unread"
                self.doubts[key] = str(error)
            self._built[settings] = key
        return self._built[settings]

    def difference(self, past: Experiment) -> str | None:
        """Say why the scores of `past` are not this problem's, or give `None` if they are."""
        if past.identity != self.parts:
            for name, version in self.libraries.items():
                if past.libraries.get(name, version) != version:
                    return f"{name} was at version {past.libraries[name]} and is at {version}."
            names = [
                n for n in self.parts | past.identity if self.parts.get(n) != past.identity.get(n)
            ]
            return f"there is a change in the {names[0]}.{_REMEDIES.get(names[0], '')}"
        path = first_changed(past.files, self.files)
        if path == OTHER_CODE:
            return "its workers had loaded another version of your modules."
        return None if path is None else f"the fits read {path}, which may have changed."

    def _digest_value(self, value: Any) -> str:
        is_estimator = hasattr(value, "get_params") and not isinstance(value, type)
        return self._digest(clone(value) if is_estimator else value)

    def _digest(self, root: Any) -> str:
        return digest_tokens(self._tokens(root))

    def _tokens(self, root: Any) -> Iterator[Token]:
        try:
            for obj, token in walk(root, skip_opaque=True):
                self._notice(obj)
                yield token
        except Opaque as error:
            self._notice(error)

    def _notice(self, obj: Any) -> None:
        kind = type(obj)
        if kind is str or issubclass(kind, os.PathLike):
            if 0 < len(text := os.fsdecode(obj)) < _LONGEST_PATH and "\n" not in text:
                self._texts.add(text)
        elif kind is list or (kind is np.ndarray and obj.dtype.kind == "U" and obj.size):
            # A column of the data that starts with the name of a file lists files.
            items = obj if kind is list else obj.ravel()
            if len(items) and isinstance(items[0], str) and os.path.isfile(items[0]):
                self._texts.update(str(item) for item in items if isinstance(item, str))
        elif kind is Library:
            self.libraries[obj.name] = obj.version
        elif kind is Opaque:
            self.unsure = self.unsure or str(obj)
        elif kind is CodeType:
            self._reads_environment |= not {"environ", "getenv"}.isdisjoint(obj.co_names)
        elif kind is ModuleView and _is_imported(obj.name):
            plain_members = (n for n, v in obj.members.items() if type(v) is not ModuleView)
            self.code.update((obj.name, name) for name in plain_members)
        elif kind is FunctionType or issubclass(kind, type):
            module, name = obj.__module__, obj.__qualname__
            if _is_imported(module) and vars(sys.modules[module]).get(name) is obj:
                self.code.add((module, name))


def _is_imported(module: str) -> bool:
    """Say whether workers import this module of the user's, as against being sent its code."""
    return module in sys.modules and "_main__" not in module and not is_library(module)
