"""A strict stand-in for CuPy: array-api-strict on a non-default device, which refuses host conversions."""

import sys
import threading
from types import ModuleType, SimpleNamespace

import array_api_strict as strict
import numpy as np

DEVICE = strict.Device("device1")
# The standard's names that CuPy 13 lacks.
MISSING = {"astype", "concat", "cumulative_sum", "matrix_transpose", "permute_dims", "pow", "unstack", "vecdot"}
CREATORS = {"arange", "empty", "eye", "full", "linspace", "ones", "zeros"}


class OutOfMemoryError(MemoryError):
    pass


class StandIn(ModuleType):
    """Holds no array above `free_bytes`, or above the pool's limit if that is not 0.

    It counts the `waits` for the device and the `uploads`, and records the `threads` that used it, the `largest_upload`
    and the `largest_pinned`, which is the largest that `asarray` made.
    """

    ndarray = type(strict.asarray(0))
    concatenate = staticmethod(strict.concat)

    def __init__(self):
        super().__init__("cupy")
        self.free_bytes = 2**34
        self.pool_limit = 0
        self.pool_used = 0
        self.waits = 0
        self.uploads = 0
        self.largest_upload = 0
        self.largest_pinned = 0
        self.threads = set()
        runtime = SimpleNamespace(getDeviceCount=lambda: 1, memGetInfo=lambda: (self.free_bytes, 2**34))
        runtime.deviceGetAttribute = lambda attribute, card: 0  # no shared memory, and so no fused kernels
        memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
        self.cuda = SimpleNamespace(runtime=runtime, memory=memory, Device=_Card)

    def __getattr__(self, name):
        if name in MISSING or name.startswith("__"):
            raise AttributeError(f"CuPy 13 has no {name}")
        self.threads.add(threading.get_ident())
        value = getattr(strict, name)
        return (lambda *args, **options: value(*args, **options, device=DEVICE)) if name in CREATORS else value

    def get_default_memory_pool(self):
        return SimpleNamespace(
            free_bytes=lambda: 0, get_limit=lambda: self.pool_limit, used_bytes=lambda: self.pool_used
        )

    def asarray(self, array, dtype=None):
        if isinstance(array, self.ndarray):
            return strict.astype(array, dtype or array.dtype, copy=False)
        host = np.array(array)
        self.upload(host)
        self.largest_pinned = max(self.largest_pinned, host.nbytes)
        return strict.asarray(host, dtype=dtype, device=DEVICE)

    def ascontiguousarray(self, array):
        return array

    def upload(self, host):
        if host.nbytes > self.free_bytes or 0 < self.pool_limit < self.pool_used + host.nbytes:
            raise OutOfMemoryError(f"Out of memory allocating {host.nbytes} bytes")
        self.uploads += 1
        self.largest_upload = max(self.largest_upload, host.nbytes)

    def asnumpy(self, array):
        self.waits += 1
        return array._array.copy()


def _set(array, host):
    assert (host.shape, host.dtype) == (array.shape, array._array.dtype)
    sys.modules["cupy"].upload(host)
    array._array[...] = host


StandIn.ndarray.set = _set


class _Card:
    """`cupy.cuda.Device`. As in CuPy, each thread has its own current card, and starts on card 0."""

    current = threading.local()

    def __init__(self, number=None):
        self.id = getattr(self.current, "id", 0) if number is None else number

    def __enter__(self):
        self.before = _Card().id
        self.current.id = self.id

    def __exit__(self, *error):
        self.current.id = self.before
