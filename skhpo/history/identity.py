"""Decide whether a stored score can belong to the very same problem and candidate."""

from __future__ import annotations

import hashlib
import json
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import joblib
from sklearn.base import clone

from skhpo.fingerprint import Opaque, Reader, Token, digest_tokens, fingerprint, walk
from skhpo.fingerprint.libraries import Library, library_of
from skhpo.history.experiment import Experiment
from skhpo.history.subject import Subject, changes_no_score
from skhpo.history.values import Plain, describe_space, plain, shown
from skhpo.nesting import is_estimator
from skhpo.strategies.lattice import Lattice, Params

OVERRIDE = "If it changes no score, pass History(path, assume_unchanged=True)."

_ALWAYS_USED = ("numpy", "scipy", "sklearn", "python")
_REMEDIES = {"splits": " Give a shuffling splitter a random_state."}
_MOST_SETTINGS_NAMED = 3


class Identity:
    """The digests of one problem, taken before any fit can change what they cover."""

    def __init__(
        self, subject: Subject, lattice: Lattice, n_jobs: int | None, is_trusted: bool
    ) -> None:
        self.subject, self._is_trusted = subject, is_trusted
        found = map(library_of, ("numpy", "scipy", "sklearn", "sys", "skhpo"))
        self.libraries = dict(filter(None, found))
        self.doubts: dict[str, str] = {}
        """For the keys that may stand for several candidates, what could not be read."""
        self._unread: dict[str, str] = {}
        self._variables: set[str] = set()
        self._reads_environment = False
        self._ignored: list[Any] = []
        self._values: dict[int, tuple[Any, Plain]] = {}
        self._files: dict[str, str | None] = {}
        self._keys: dict[str, str] = {}
        self.parts = {name: self._digest(p, name == "data") for name, p in subject.parts.items()}
        self.space = describe_space(lattice, self.store)
        variables = sorted(self._variables) if self._reads_environment else []
        self.parts["environment variables"] = self._digest([(v, os.getenv(v)) for v in variables])
        threads = sorted(item for item in os.environ.items() if item[0].endswith("_THREADS"))
        machine = platform.node(), joblib.cpu_count(), joblib.effective_n_jobs(n_jobs), threads
        self.setup = fingerprint([machine, self._ignored])
        """A digest of what changes only how scores round."""

    def store(self, value: Any) -> Plain:
        """Give a parameter's value as the history holds it."""
        if id(value) in self._values:
            return self._values[id(value)][1]
        if isinstance(stored := plain(value, self._digest_value), dict):
            self._values[id(value)] = value, stored
        return stored

    def default(self, name: str) -> Plain:
        """Give the stored value of a parameter that is not set, or one that matches nothing."""
        return self.store(self.subject.defaults.get(name, ...))

    def settings(self, params: Params) -> str:
        """Digest parameters. Setting one to its default is the same as leaving it out."""
        stored = {name: self.store(value) for name, value in params.items()}
        # An object may be a part that brings defaults of its own.
        if not any(isinstance(value, dict) for value in stored.values()):
            stored = {n: v for n, v in stored.items() if repr(v) != repr(self.default(n))}
        return digest_tokens(iter([json.dumps(stored, sort_keys=True)]))

    def key(self, params: Params) -> str:
        """Digest a candidate: its settings, and what rerunning another trial would not test."""
        if (settings := self.settings(params)) not in self._keys:
            stored = [self.store(value) for value in params.values()]
            doubts = [self._unread.get(v["digest"]) for v in stored if isinstance(v, dict)]
            more = [self._contents(params[name]) for name in sorted(params)]
            if self.subject.built is not None:
                try:
                    more.append(fingerprint(self.subject.built(params)))
                except Opaque as error:
                    doubts.append(str(error))
            key = self._keys[settings] = "-".join(filter(None, [settings, *more]))
            if any(doubts) and not self._is_trusted:
                self.doubts[key] = f"{next(filter(None, doubts))}. {OVERRIDE}"
        return self._keys[settings]

    def difference(self, past: Experiment) -> str | None:
        """Say why the scores of `past` are not this problem's, or give `None` if they may be."""
        names = [n for n in self.parts | past.identity if not self._matches(n, past)]
        for name, version in self.libraries.items():
            if past.libraries.get(name, version) != version and (names or name in _ALWAYS_USED):
                return f"{name} was at version {past.libraries[name]} and is at {version}."
        if not names:
            return f"{past.unsure}. {OVERRIDE}" if past.unsure and not self._is_trusted else None
        if not names[0].startswith(("data", "splits")) and (changes := self._changes(past.model)):
            return f"there is a change in the {names[0]}: {changes}."
        return f"there is a change in the {names[0]}.{_REMEDIES.get(names[0], '')}"

    def _matches(self, name: str, past: Experiment) -> bool:
        if past.identity.get(name) == self.parts.get(name):
            return True
        # The digests of format 1 also covered the settings that change no score.
        is_comparable = not past.setup and past.identity.get("data") == self.parts.get("data")
        part = self.subject.parts.get(name)
        return is_comparable and past.identity.get(name) == self._digest(part, is_exact=True)

    def _changes(self, old: Mapping[str, Plain]) -> str:
        pairs = [(n, old[n], plain(v)) for n, v in self.subject.model.items() if n in old]
        changed = [
            f"{name} was {shown(before)} and is {shown(now)}"
            for name, before, now in sorted(pairs, key=lambda pair: isinstance(pair[2], dict))
            if repr(before) != repr(now) and not changes_no_score(name, before)
        ]
        return ", ".join(changed[:_MOST_SETTINGS_NAMED])

    def _contents(self, value: Any) -> str | None:
        """Digest the file that a parameter names, if it names one."""
        if not isinstance(value, str | os.PathLike):
            return None
        if (path := os.fsdecode(value)) not in self._files:
            self._files[path] = None
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    self._files[path] = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return self._files[path]

    def _digest_value(self, value: Any) -> str:
        return self._digest(clone(value)) if is_estimator(value) else self._digest(value, True)

    def _digest(self, root: Any, is_exact: bool = False) -> str:
        """Digest what can be read of `root`. Running a stored fit again tests the rest."""
        unread: list[Opaque] = []
        special: dict[type, Reader] = {} if is_exact else {dict: self._what_counts}

        def tokens() -> Iterator[Token]:
            for obj, token in walk(root, special, skip_opaque=True):
                if type(obj) is str and obj.isidentifier() and obj in os.environ:
                    self._variables.add(obj)
                elif type(obj) is CodeType:
                    self._reads_environment |= not {"environ", "getenv"}.isdisjoint(obj.co_names)
                elif type(obj) is Library:
                    self.libraries[obj.name] = obj.version
                elif type(obj) is Opaque:
                    unread.append(obj)
                yield token

        digest = digest_tokens(tokens())
        if unread:
            self._unread[digest] = str(unread[0])
        return digest

    def _what_counts(self, mapping: dict[Any, Any]) -> Sequence[Any]:
        counted: list[Any] = []
        for item in mapping.items():
            (self._ignored if changes_no_score(*item) else counted).extend(item)
        return counted
