"""Where the array-namespace back end keeps its arrays: NumPy on the host, or CuPy on a GPU.

Code on ``Device.xp`` keeps to the array API standard, less what CuPy 13 lacks: write ``concatenate`` for
``concat``, ``asarray(a, dtype=...)`` for ``astype``, and ``moveaxis(a, -1, -2)`` for ``a.mT``.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from linmeta.core.arrays import Array, on_gpu, to_host
from linmeta.core.errors import DeviceError

# cupy.asarray stages its input in pinned host memory, which it rounds up to a power of two and never gives back.
# Larger arrays than this many bytes are copied straight from where they are.
_MOST_PINNED = 2**22

_INSTALL = (
    "Install linmeta[cuda12] or linmeta[cuda13], to match the CUDA version that nvidia-smi shows. Each brings CuPy "
    "and the CUDA toolkit's libraries. Or use device='cpu'."
)


@dataclass(frozen=True)
class Device:
    """An array namespace, with the ways in and out of it."""

    name: str  # "numpy" or "cuda"

    @property
    def xp(self) -> Any:
        return import_module("cupy") if self.name == "cuda" else np

    def put(self, array: Any) -> Any:
        """An array on this device."""
        if self.name != "cuda" or not isinstance(array, np.ndarray) or array.nbytes <= _MOST_PINNED:
            return self.xp.asarray(array)
        copy = self.xp.empty(array.shape, dtype=getattr(self.xp, array.dtype.name))
        copy.set(array.astype(array.dtype.newbyteorder("="), copy=False))
        return copy

    def get(self, array: Any) -> Array:
        """An array on the host. This waits for the device."""
        return to_host(array)

    def get_all(self, *arrays: Any) -> list[Array]:
        """Several arrays on the host, as float64, for one wait."""
        xp = self.xp
        flat = self.get(xp.concatenate([xp.reshape(xp.asarray(a, dtype=xp.float64), (-1,)) for a in arrays]))
        parts = np.split(flat, np.cumsum([a.size for a in arrays])[:-1])
        return [part.reshape(a.shape) for part, a in zip(parts, arrays, strict=True)]

    def free_bytes(self) -> float:
        """The memory that new arrays can take."""
        if self.name != "cuda":
            return np.inf
        pool = self.xp.get_default_memory_pool()
        unused = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        limit = pool.get_limit()  # 0 for none. CUPY_GPU_MEMORY_LIMIT sets it too
        return float(min(unused, max(0, limit - pool.used_bytes())) if limit else unused)


HOST = Device("numpy")


def find_device(device: str | Device | None, data: Any = None) -> Device | None:
    """The device for a ``device=`` argument and its input. None stands for the compiled CPU back end."""
    if isinstance(device, Device):
        return device
    if device not in (None, "cpu", "numpy", "cuda"):
        raise ValueError(f"device must be None, 'cpu', 'cuda' or 'numpy'; got {device!r}.")
    if device == "cuda" or (device is None and on_gpu(data)):
        _require_gpu()
        return Device("cuda")
    return HOST if device == "numpy" else None


def _require_gpu() -> None:
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise DeviceError(f"device='cuda' needs CuPy. {_INSTALL}") from error
    try:
        count, cause = cupy.cuda.runtime.getDeviceCount(), "no device is visible"
    except RuntimeError as error:
        count, cause = 0, str(error)
    if count == 0:
        raise DeviceError(
            f"CuPy found no usable GPU ({cause}). Install or update the NVIDIA driver, check "
            "CUDA_VISIBLE_DEVICES, or use device='cpu'."
        )
    _require_toolkit(cupy)


@lru_cache(maxsize=1)
def _require_toolkit(cupy: ModuleType) -> None:
    """CuPy loads its compiler, the headers, cuBLAS and cuSOLVER only on first use, so use each of them once."""
    try:
        with explain_memory_errors():
            matrices = cupy.ones((2, 2, 2), dtype=cupy.float64)
            cupy.linalg.eigh(matrices @ matrices)
    except DeviceError:
        raise
    except Exception as error:  # each missing part has an error of its own, and they differ between versions
        raise DeviceError(
            f"CuPy found a GPU, but no CUDA toolkit that works with it ({type(error).__name__}: {error}). {_INSTALL}"
        ) from error


def current_card(device: str | None) -> int | None:
    """The number of CuPy's current GPU, if the device is one."""
    return int(import_module("cupy").cuda.Device().id) if device == "cuda" else None


def on_card(card: int | None) -> AbstractContextManager[object]:
    """Make a `current_card` the current one again. A new thread or process starts on card 0."""
    return nullcontext() if card is None else import_module("cupy").cuda.Device(card)


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    """Say what to change when the GPU runs out of memory."""
    try:
        yield
    except MemoryError as error:
        cupy = sys.modules.get("cupy")
        if cupy is None or not isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            raise
        raise DeviceError(
            f"The GPU has too little free memory ({error}). Pass X as a NumPy array, which goes through in "
            "blocks, use float32, free other arrays, or use device='cpu'."
        ) from error
