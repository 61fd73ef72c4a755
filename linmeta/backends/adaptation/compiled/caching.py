"""numba's disk cache watches only the file that holds a function, not those of the functions it calls."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.glob("*.py")), _HERE.parent / "base.py", _HERE.parents[1] / "simd.py"]
_STAMP = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES if path.exists()))


def stamped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Name the function's cache files after all the source that goes into it, so that none can be stale."""
    function.__qualname__ = f"{function.__name__}_{_STAMP:08x}"
    return function
