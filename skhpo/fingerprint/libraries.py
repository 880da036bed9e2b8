"""Tell installed libraries, whose versions stand for their code, from the user's own modules."""

from __future__ import annotations

import functools
import hashlib
import platform
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

_STANDARD_FOLDER = Path(sysconfig.get_path("stdlib"))
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


class Library(NamedTuple):
    name: str
    version: str


def library_of(module_name: str | None) -> Library | None:
    """Name the library that a module belongs to, or give `None` for the user's own code."""
    if not isinstance(module_name, str) or module_name == "__main__":
        return None
    top = module_name.partition(".")[0]
    module = sys.modules.get(module_name) or sys.modules.get(top)
    held = getattr(module, "__dict__", {})
    return _library(top, held.get("__file__") or next(iter(held.get("__path__", ())), None))


def is_library(module_name: str | None) -> bool:
    """Say whether a module is installed. An editable install is the user's own code."""
    return library_of(module_name) is not None


def _is_installed(file: str) -> bool:
    """Say whether a file came with Python or with an installed package."""
    path = Path(file)
    return path.is_relative_to(_STANDARD_FOLDER) or not _INSTALL_FOLDERS.isdisjoint(path.parts)


def _is_recorded(top: str, file: str) -> bool:
    """Say whether an installer put a package in some other folder, as ``pip --target`` does."""
    if not any(any(folder.glob("*.dist-info")) for folder in Path(file).parents[:2]):
        return False  # listing the distributions takes a third of a second
    found = (d for name in _distributions().get(top, ()) for d in metadata.distributions(name=name))
    homes = (str(d.locate_file(top)) for d in found if d.read_text("RECORD"))
    return any(Path(file).is_relative_to(home) or file == f"{home}.py" for home in homes)


@functools.cache
def _library(top: str, file: str | None) -> Library | None:
    if top in sys.stdlib_module_names and (file is None or _is_installed(file)):
        return Library("python", platform.python_version())
    if top == "skhpo":
        return Library(top, sys.modules[top].__version__)
    return _release(top) if file and (_is_installed(file) or _is_recorded(top, file)) else None


@functools.cache
def _release(top: str) -> Library | None:
    # What is loaded can be older than what is on disk, so both count.
    loaded = getattr(sys.modules.get(top), "__dict__", {}).get("__version__")
    versions = [loaded] if isinstance(loaded, str) else []
    for name in sorted(_distributions().get(top, ())):
        for found in metadata.distributions(name=name):
            versions.append(found.version)
            # Code installed from a folder or a repository changes under one version number.
            if found.read_text("direct_url.json"):
                record = (found.read_text("RECORD") or "").splitlines()
                own = sorted(
                    line for line in record if line.startswith(top) and "-info/" not in line
                )
                versions.append(hashlib.sha256("".join(own).encode()).hexdigest()[:12])
            break
    return Library(top, "+".join(dict.fromkeys(versions))) if versions else None


_distributions = functools.cache(metadata.packages_distributions)
