"""Validates an estimator's input, and picks the back end that its ``device`` asks for."""

import math

import numpy as np

from linmeta.backends.array.linear.backend import NamespaceBackend
from linmeta.backends.array.linear.lockstep import Lockstep, LockstepBackend
from linmeta.backends.cpu.linear.backend import CompiledBackend
from linmeta.backends.cpu.linear.summaries import summarise
from linmeta.backends.cuda.backend import FusedBackend, FusedLockstepBackend
from linmeta.backends.devices import Device, find_device
from linmeta.backends.implicit.backend import ImplicitBackend
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array, Data, Labels
from linmeta.core.parameters import check_count
from linmeta.core.threads import default_threads
from linmeta.data import Tasks, as_tasks

# Magnitudes within these, and their inverses, have fourth powers that neither overflow nor vanish.
_FLOAT32_RANGE, _FLOAT64_RANGE = 1e9, 1e60


def open_backend(
    X: Data,
    y: Data | None = None,
    tasks: Labels | None = None,
    device: str | Device | None = None,
    n_threads: int | None = None,
    intercept: bool = False,
) -> Backend:
    """A back end on the user's data. X is not yet checked for NaN, since that takes a pass of its own."""
    n_threads = default_threads() if n_threads is None else check_count("n_threads", n_threads)
    where = find_device(device, X)
    if isinstance(X, ImplicitFeatures):
        return backend_on(X.as_tasks(y, tasks), where, n_threads, intercept)
    on_device = where is not None and where.name == "cuda"
    data = as_tasks(X, y, tasks, check_X=False, keep_on_gpu=on_device, n_threads=n_threads)
    return backend_on(data, where, n_threads, intercept)


def backend_on(data: Tasks, where: Device | None, n_threads: int | None = None, intercept: bool = False) -> Backend:
    """The back end for a device, on validated data."""
    if isinstance(data.X, ImplicitFeatures):
        if where is not None:
            raise ValueError(f"An implicit X runs on device='cpu' only; got {where.name!r}.")
        return ImplicitBackend(data, intercept, n_threads)
    if where is None:
        return CompiledBackend(data, intercept, n_threads)
    if where.name == "cuda":
        return (FusedLockstepBackend if isinstance(where, Lockstep) else FusedBackend)(data, intercept, where)
    return (LockstepBackend if isinstance(where, Lockstep) else NamespaceBackend)(data, intercept, where)


def checked_for_range(backend: Backend) -> tuple[Backend, Array]:
    """Check that X is finite and in range. Returns a back end that can take it, and its columns' mean squares."""
    data = backend.tasks
    squares = backend.column_squares() / data.X.shape[0]
    by_column = squares.tolist()  # a list is quicker to search, unless X is so wide that the time does not matter
    if not sum(by_column) < math.inf:
        data.check_finite()
    largest = {"X": math.sqrt(max(by_column)), "y": summarise(data.targets).size}
    for name, size in largest.items():
        if not (size == 0 or 1 / _FLOAT64_RANGE < size < _FLOAT64_RANGE):
            raise ValueError(f"{name} is too large or too small to square: rescale it to between 1e-60 and 1e60.")
    if data.dtype == np.float32:
        sizes = [*filter(None, largest.values()), math.sqrt(min(filter(None, by_column), default=1))]
        if min(sizes) < 1 / _FLOAT32_RANGE or max(sizes) > _FLOAT32_RANGE:
            backend = backend.in_float64()
    return backend, squares
