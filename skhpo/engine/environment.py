"""Bring worker processes, which outlive a search, up to date with the driver."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Self

# joblib and Dask give each worker its own share of the machine through these.
_PER_WORKER = ("_NUM_THREADS", "_MAXIMUM_THREADS", "OP_THREADS", "ENABLE_IPC")
_PER_MACHINE = {"CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "PATH"}

_at_import = dict(os.environ)
_ever_changed: set[str] = set()
_specs: dict[str, object] = {}


@dataclass(frozen=True)
class Environment:
    """What the driver's code sees of its process. `None` stands for a variable that is unset."""

    variables: dict[str, str | None]
    folder: str | None = None
    """The working directory, for workers on the driver's machine."""
    import_path: tuple[str, ...] = ()

    @classmethod
    def for_local_workers(cls) -> Self:
        return cls(dict(os.environ), os.getcwd(), tuple(sys.path))

    @classmethod
    def for_cluster(cls) -> Self:
        """Take only what the program has set: the rest describes this machine, or is secret."""
        _ever_changed.update(name for name, _ in _at_import.items() ^ os.environ.items())
        return cls({name: os.environ.get(name) for name in _ever_changed - _PER_MACHINE})

    def adopt(self) -> None:
        variables = self.variables
        if self.folder is not None:
            variables = dict.fromkeys(os.environ) | variables
            sys.path[:] = self.import_path
            with suppress(FileNotFoundError):
                os.chdir(self.folder)
        for name, value in variables.items():
            if name.endswith(_PER_WORKER):
                continue
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def was_module_reloaded() -> bool:
    """Say whether a module was imported anew since the last call. That gives it a new spec."""
    # Plain attribute access would load a lazy module.
    specs = {
        name: object.__getattribute__(module, "__dict__").get("__spec__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
    }
    was_reloaded = any(_specs.get(name, spec) is not spec for name, spec in specs.items())
    _specs.update(specs)
    return was_reloaded
