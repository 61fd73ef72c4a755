"""The one way linmeta compiles a function."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import sigutils
from numba.core.ccallback import CFunc

from linmeta.backends.codegen.disk_cache import disk_cache
from linmeta.backends.codegen.pipelines import LinkedOnly, WithoutCollection

# Full fastmath would make isnan lie. Even so, test a sum with x < inf: reassociation can fool isfinite.
# Sum into a local variable. A sum into an array is vectorised or not by where the arrays lie, and so rounds unsteadily.
OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_HELPER_OPTIONS = OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": LinkedOnly}
# Pass these to a helper in place of 0, 1, False and True. numba compiles it anew for each Python literal it is given.
ZERO, ONE = np.int64(0), np.int64(1)
NO, YES = np.False_, np.True_

_BACKENDS = Path(__file__).parents[1]
# Parsing the files properly would add a tenth of a second to every start.
_IMPORT = re.compile(r"^from (linmeta\.backends[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _imports(path: Path) -> set[Path]:
    """The files of the back ends that a file imports from."""
    names = []
    for module, imported in _IMPORT.findall(path.read_text(encoding="utf-8")):
        names += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", imported))]
    files = {_BACKENDS.parents[1].joinpath(*name.split(".")).with_suffix(".py") for name in names}
    return {file for file in files if file.is_relative_to(_BACKENDS) and file.is_file()}


@cache
def _stamp(path: Path) -> int:
    """A checksum of a file and of all that it imports from the back ends, however indirectly."""
    reached = {path}
    while new := set().union(*map(_imports, reached)) - reached:
        reached |= new
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(reached)))


def stamped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Name a function's cache files after the source that it can reach: numba itself misses edits to callees."""
    function.__qualname__ = f"{function.__name__}_{_stamp(Path(function.__code__.co_filename)):08x}"
    return function


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial function that releases the GIL, cached on disk if any cache folder is writable."""
    dispatcher = numba.njit(no_cfunc_wrapper=True, pipeline_class=WithoutCollection, **OPTIONS)(stamped(function))
    dispatcher._cache = disk_cache(function)
    return dispatcher


def c_function(function: Callable[..., Any], signature: str) -> CFunc:
    """Compile a function that kernels call through its address. It is cached as a `kernel` is."""
    options = {name: value for name, value in OPTIONS.items() if name != "nogil"}
    compiled = CFunc(stamped(function), sigutils.normalize_signature(signature), locals={}, options=options)
    compiled._cache = disk_cache(function)
    compiled.compile()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call. It gets no Python wrapper, so it compiles sooner."""
    return numba.njit(**_HELPER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A `helper` that is always inlined, for one whose array arguments cost more to pass than its work."""
    return numba.njit(forceinline=True, **_HELPER_OPTIONS)(function)
