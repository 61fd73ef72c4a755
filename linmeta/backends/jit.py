"""The one way linmeta compiles a function."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Full fastmath would make isnan lie. Even so, test a sum with x < inf: reassociation can fool isfinite.
# Sum into a local variable. A sum into an array is vectorised or not by where the arrays lie, and so rounds unsteadily.
OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_STAMP = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def stamped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Name a function's cache files after all the back ends' source: numba itself misses edits to callees."""
    function.__qualname__ = f"{function.__name__}_{_STAMP:08x}"
    return function


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial function that releases the GIL, cached on disk if any cache folder is writable."""
    try:
        return numba.njit(cache=True, **OPTIONS)(stamped(function))
    except RuntimeError:  # numba found no writable folder: a read-only install and home
        return numba.njit(**OPTIONS)(function)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a helper that only kernels call. It gets no Python wrapper, so it compiles sooner."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A `helper` that is always inlined, for one whose array arguments cost more to pass than its work."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)(function)
