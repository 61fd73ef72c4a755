"""Where the array-namespace back end keeps its arrays: NumPy on the host, or CuPy on a GPU.

Code on ``Device.xp`` keeps to the array API standard, less what CuPy 13 lacks: write ``concatenate`` for
``concat``, ``asarray(a, dtype=...)`` for ``astype``, and ``moveaxis(a, -1, -2)`` for ``a.mT``.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from linmeta.core.arrays import Array, on_gpu, to_host
from linmeta.core.errors import DeviceError


@dataclass(frozen=True)
class Device:
    """An array namespace, with the ways in and out of it."""

    name: str  # "numpy" or "cuda"

    @property
    def xp(self) -> Any:
        return import_module("cupy") if self.name == "cuda" else np

    def put(self, array: Any) -> Any:
        """An array on this device."""
        return self.xp.asarray(array)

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
        return float(self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes())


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
        raise DeviceError(
            "device='cuda' needs CuPy. Install linmeta[cuda12] or linmeta[cuda13], to match the CUDA version "
            "that nvidia-smi shows, or use device='cpu'."
        ) from error
    try:
        count, cause = cupy.cuda.runtime.getDeviceCount(), "no device is visible"
    except RuntimeError as error:
        count, cause = 0, str(error)
    if count == 0:
        raise DeviceError(
            f"CuPy found no usable GPU ({cause}). Install or update the NVIDIA driver, check "
            "CUDA_VISIBLE_DEVICES, or use device='cpu'."
        )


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
