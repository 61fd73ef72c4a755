"""Validates an estimator's input, and picks the back end that its ``device`` asks for."""

import math

import numpy as np

from linmeta.backends.array.linear.backend import NamespaceBackend
from linmeta.backends.array.linear.lockstep import Lockstep, LockstepBackend
from linmeta.backends.cpu.linear.backend import CompiledBackend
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
    return (LockstepBackend if isinstance(where, Lockstep) else NamespaceBackend)(data, intercept, where)


def checked_for_range(backend: Backend) -> tuple[Backend, Array]:
    """Check that X is finite and in range. Returns a back end that can take it, and its columns' mean squares."""
    data = backend.tasks
    squares = backend.column_squares() / data.X.shape[0]
    largest = {"X": math.sqrt(squares.max()), "y": max(data.targets.max(), -data.targets.min())}
    if not largest["X"] < math.inf:
        data.check_finite()
    for name, size in largest.items():
        if not (size == 0 or 1 / _FLOAT64_RANGE < size < _FLOAT64_RANGE):
            raise ValueError(f"{name} is too large or too small to square: rescale it to between 1e-60 and 1e60.")
    smallest_column = math.sqrt(squares.min(where=squares > 0, initial=1))
    sizes = [size for size in (*largest.values(), smallest_column) if size]
    if data.dtype == np.float32 and not all(1 / _FLOAT32_RANGE <= size <= _FLOAT32_RANGE for size in sizes):
        backend = backend.in_float64()
    return backend, squares
