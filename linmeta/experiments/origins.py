"""Whose code a module is. A library counts by its version; the user's own code counts by what it says."""

import hashlib
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.metadata import Distribution, distributions
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

import linmeta

SCALARS = (bool, int, float, complex, str)
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib") + os.sep, os.path.join(sys.base_prefix, "DLLs", ""))
_CYTHON_RUNTIME = "cython_runtime", "_cython_"  # modules with no file
_CLASS_FACTORIES = "abc", "types"  # a class that is made by a call claims to come from these
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C


def is_library(module_name: str | None, file: str | None = None) -> bool:
    """Whether a module is linmeta's, Python's, installed or compiled. An editable install is the user's own."""
    name = module_name or "__main__"
    package = name.partition(".")[0]
    if package in ("linmeta", "__main__"):
        return package == "linmeta"
    location = str(file) if file else _location(name)
    if location is not None:
        return location.endswith(tuple(EXTENSION_SUFFIXES)) or _is_installed(package, location)
    if name != package:
        return is_library(package)
    return name in sys.stdlib_module_names or name.startswith(_CYTHON_RUNTIME)


def is_users(value: Any) -> bool:
    """Whether a value is a module, function or class that the user wrote."""
    if isinstance(value, ModuleType | FunctionType):
        # A decorator copies a function's __module__, but not its globals.
        namespace = vars(value) if isinstance(value, ModuleType) else value.__globals__
        return not is_library(namespace.get("__name__"), namespace.get("__file__"))
    if not isinstance(value, type) or value.__flags__ & _IMMUTABLE_TYPE:
        return False
    if value.__module__ in _CLASS_FACTORIES:
        return getattr(sys.modules[value.__module__], value.__name__, None) is not value
    return not is_library(value.__module__)


def is_all_ours(parts: Iterable[object]) -> bool:
    """Whether these objects hold no code but linmeta's, at any depth of their settings."""
    waiting = list(parts)
    seen = {}
    while waiting:
        part = waiting.pop()
        if isinstance(part, (*SCALARS, np.ndarray, type(None))) or id(part) in seen:
            continue
        seen[id(part)] = part  # held, so that its id is not used again
        if isinstance(part, tuple | list | dict):
            waiting += part.values() if isinstance(part, dict) else part
        elif str(getattr(part, "__module__", "")).startswith("linmeta."):
            waiting.append(
                part.get_params(deep=False) if hasattr(part, "get_params") else getattr(part, "__dict__", ())
            )
        else:
            return False
    return True


def source_file(namespace: dict[str, Any]) -> str | None:
    """The file that a module can be imported from again. A script or a notebook has none."""
    spec = namespace.get("__spec__")
    importable = namespace.get("__name__") != "__main__" and getattr(spec, "has_location", False)
    return namespace.get("__file__") if importable else None


def _location(name: str) -> str | None:
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    return namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)


@cache
def _is_installed(package: str, location: str) -> bool:
    if location.startswith(_STANDARD_LIBRARY) or {"site-packages", "dist-packages"} & set(Path(location).parts):
        return True
    return bool(_providers(package, location))  # as after pip install --target


def _package_path(package: str, location: str) -> Path:
    path = Path(location)
    return next((folder for folder in path.parents if folder.name == package), path)


def _providers(package: str, location: str) -> list[tuple[Distribution, list[str]]]:
    folder = _package_path(package, location).parent
    return _records(folder, folder.stat().st_mtime_ns).get(package, []) if folder.is_dir() else []


@cache
def _records(folder: Path, modified: int) -> dict[str, list[tuple[Distribution, list[str]]]]:
    """For each package in a folder, the distributions that installed it, and their record of its source files."""
    providers = defaultdict(list)
    for distribution in distributions(path=[str(folder)]):
        sources = defaultdict(list)
        for line in (distribution.read_text("RECORD") or "").splitlines():
            if ".py," in line:
                sources[line.partition("/")[0].partition(".")[0]].append(line)
        for package, lines in sources.items():
            providers[package].append((distribution, sorted(lines)))
    return providers


def release_of(module_name: str) -> str:
    """What tells one release of a library from another."""
    package = module_name.partition(".")[0]
    location = _location(module_name) or _location(package)
    if package == "linmeta":
        return linmeta_release()
    if location is None or package in sys.stdlib_module_names:
        return f"Python {sys.version_info.major}.{sys.version_info.minor}"
    if not _is_installed(package, location):  # the user's compiled extension
        return digest_of_files([Path(location)])
    return f"{stated_version(package)} {_installed_release(package, _package_path(package, location), reloads())}"


def stated_version(package: str) -> str:
    """The version of the code in memory, which an upgrade on disk does not change."""
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__")
    return version if isinstance(version, str) else ""


@cache
def _installed_release(package: str, path: Path, reloads: int) -> str:
    providers = _providers(package, str(path / "__init__.py" if path.is_dir() else path))
    if not providers:
        return digest_of_files(sorted(path.rglob("*.py")) if path.is_dir() else [path])
    # The record holds a hash of each file, and so tells apart two builds of one version.
    releases = sorted((distribution.version, sources) for distribution, sources in providers)
    return hashlib.sha256(repr(releases).encode()).hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, whatever their line endings."""
    contents = (path.read_bytes().replace(b"\r\n", b"\n") for path in paths if path.is_file())
    return hashlib.sha256(b"".join(contents)).hexdigest()


def linmeta_release() -> str:
    """linmeta's version and source: the version alone would miss edits to a checkout."""
    return f"{linmeta.__version__} {linmeta_source(reloads())}"


@cache
def linmeta_source(reloads: int) -> str:
    """A hash of linmeta's files, which are read again only after a reload."""
    return digest_of_files(sorted(Path(linmeta.__file__).parent.rglob("*.py")))


_specs: dict[str, object] = {}
_reloaded: list[str] = []


def reloads() -> int:
    """How many reloads of libraries `notice_reloads` has seen."""
    return len(_reloaded)


def notice_reloads() -> None:
    """Look for libraries that were reloaded since the last look. A reload gives a module a new spec."""
    for name, module in sys.modules.copy().items():
        spec = module.__dict__.get("__spec__") if type(module) is ModuleType else None
        if _specs.setdefault(name, spec) is not spec:
            _specs[name] = spec
            if is_library(name):
                _reloaded.append(name)


linmeta_source(reloads())  # now, while the files are those that this process imported
