"""The three forms in which tasks are given: a stack, a list, and labelled rows."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmeta.core.arrays import (
    Array,
    aligned,
    as_floats,
    as_gpu_floats,
    column_names,
    is_float32,
    is_table,
    namespace,
    on_gpu,
    parts_to_host,
    read_only,
    scattered,
    to_host,
)
from linmeta.core.memory import check_memory
from linmeta.core.threads import share_out
from linmeta.data.labels import factorize, one_label_each
from linmeta.data.rows import Form, Tasks, check_columns

_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_LARGE = 2**24  # entries; below, asking the system about its memory would take longer than a copy


def as_tasks(
    X: Any, y: Any = None, tasks: Any = None, *, check_X: bool = True, keep_on_gpu: bool = False, n_threads: int = 1
) -> Tasks:
    """Validate task data in any of its forms.

    Parameters
    ----------
    X : array of shape (t, m, d), sequence of t arrays of shape (m_i, d), or array of shape (rows, d)
        pandas, polars and Arrow tables count as arrays. A 2-D ``X`` without ``tasks`` is a single task.
    y : array of shape (t, m), sequence of t arrays of shape (m_i,), or array of shape (rows,), optional
    tasks : array-like, optional
        A label for each row of a 2-D ``X`` (tasks are then in sorted order), otherwise for each task.
    check_X : bool
        Whether to read X for NaN and infinity. Callers that read it anyway call `Tasks.check_finite`.
    keep_on_gpu : bool
        Whether a CuPy ``X`` stays on its device. Targets and labels always come to the host.
    n_threads : int
        For the copy of an X that is not C-ordered.
    """
    convert = (lambda x, _: as_gpu_floats(x)) if keep_on_gpu and on_gpu(X) else as_floats
    X = X if keep_on_gpu else parts_to_host(X)
    y = parts_to_host(y)
    tasks = to_host(tasks) if on_gpu(tasks) else tasks
    if isinstance(X, np.ndarray) and X.dtype == object and X.size and np.ndim(X.flat[0]) == 2:
        X, y = list(X.flat), list(y.flat) if isinstance(y, np.ndarray) and y.size == X.size else y
    if isinstance(X, list | tuple | pd.Series) and len(X) and _ndim(next(iter(X))) == 2:
        data = _from_list(list(X), y, tasks, convert)
    else:
        columns = column_names(X)
        if not (isinstance(X, np.ndarray) and X.dtype in _FLOATS and X.flags.c_contiguous):
            _check_room_for_copy(X, math.prod(getattr(X, "shape", ())))
        X = convert(X, "X")
        if X.ndim not in (2, 3):
            raise ValueError(
                f"X has shape {X.shape}. Reshape your data to a (tasks, samples, features) array, a list of "
                "(samples, features) arrays, or (rows, features) with tasks=."
            )
        data = _from_stack(X, y, tasks) if X.ndim == 3 else _from_rows(X, y, tasks, columns)
    if data.y is not None and not np.isfinite(data.y).all():
        raise ValueError(f"y has NaN or infinity in {data.locate(int(np.argmin(np.isfinite(data.y))))}.")
    if not on_gpu(data.X):
        data = _in_c_order(data, n_threads)
    if check_X:
        data.check_finite()
    return data


def _check_room_for_copy(X: Any, entries: int) -> None:
    """Refuse at once an X whose copy in floats would not fit in memory."""
    if entries > _LARGE and not (on_gpu(X) or sparse.issparse(X)):
        itemsize = 4 if is_float32(X) else 8
        check_memory(entries * itemsize, "A copy of X", advice="One C-ordered float array needs no copy.")


def _ndim(values: Any) -> int:
    if is_table(values):
        return 2
    return int(values.ndim if hasattr(values, "ndim") else np.asarray(values, dtype=object).ndim)


def _from_stack(X: Array, y: Any, tasks: Any) -> Tasks:
    t, m, d = X.shape
    if y is not None:
        y = as_floats(y, "y")
        if y.shape != (t, m):
            raise ValueError(f"y has shape {y.shape}, but X of shape {X.shape} needs y of shape {(t, m)}.")
    rows = namespace(X).reshape(X, (t * m, d))
    return _assemble(rows, y, np.full(t, m), None, one_label_each(tasks, t), None, "stack")


def _are_plain(arrays: list[Any]) -> bool:
    """Whether all are float arrays already. Converting each of many small tasks would cost more than the fit."""
    return set(map(type, arrays)) == {np.ndarray} and {own.dtype for own in arrays} <= _FLOATS


def _from_list(X: list[Any], y: Any, tasks: Any, convert: Callable[[Any, str], Any]) -> Tasks:
    labels = one_label_each(tasks, len(X))
    names = range(len(X)) if labels is None else labels.tolist()
    columns = None
    if not _are_plain(X):
        frames = [(name, own) for name, own in zip(names, map(column_names, X), strict=True) if own is not None]
        columns = frames[0][1] if frames else None
        for name, own in frames[1:]:
            check_columns(frames[0][1].tolist(), own.tolist(), f"Task {name!r} has other columns than the first")
        X = [convert(x, f"X of task {name!r}") for name, x in zip(names, X, strict=True)]
    shapes, row = [x.shape for x in X], X[0].shape[1:]
    for name, shape in zip(names, shapes, strict=True):
        if shape[1:] != row:
            raise ValueError(f"X of task {name!r} has shape {shape}, not (samples, {row[0]}).")
    sizes = [shape[0] for shape in shapes]
    _check_room_for_copy(X[0], sum(sizes) * row[0])
    if y is not None:
        y = y if isinstance(y, list | tuple | pd.Series) else np.atleast_1d(to_host(y))
        if len(y) != len(X):
            raise ValueError(f"X has {len(X)} tasks, but y has {len(y)}.")
        if not _are_plain(y := list(y)):
            y = [as_floats(values, f"y of task {name!r}") for name, values in zip(names, y, strict=True)]
        for name, size, values in zip(names, sizes, y, strict=True):
            if values.shape != (size,) and values.shape != (size, 1):
                raise ValueError(f"Task {name!r} has {size} rows in X, but y of shape {values.shape}.")
        y = np.concatenate(y if all(values.ndim == 1 for values in y) else [values.ravel() for values in y])
    return _assemble(namespace(X).concatenate(X), y, np.array(sizes), None, labels, columns, "list")


def _from_rows(X: Array, y: Any, tasks: Any, columns: pd.Index | None) -> Tasks:
    count = X.shape[0]
    if y is not None:
        y = as_floats(y, "y")
        if y.shape == (count, 1):
            from sklearn.utils import column_or_1d  # slow to import, and drawing data needs none of it

            y = column_or_1d(y, warn=True)
        if y.shape != (count,):
            raise ValueError(f"y has shape {y.shape}, but {count} rows need a 1-D y of shape {(count,)}.")
    if tasks is None:
        return _assemble(X, y, np.array([count]), None, None, columns, "single")
    codes, labels = factorize(tasks, count, "row")
    codes = codes.astype(np.min_scalar_type(len(labels)))  # narrow codes sort in linear time
    order = None if (codes[1:] >= codes[:-1]).all() else np.argsort(codes, kind="stable")
    if y is not None and order is not None:
        y = y[order]
    return _assemble(X, y, np.bincount(codes), order, labels, columns, "rows")


def _assemble(
    X: Array,
    y: Array | None,
    sizes: Array,
    order: Array | None,
    labels: pd.Index | None,
    columns: pd.Index | None,
    form: Form,
) -> Tasks:
    if X.size == 0:
        missing = "feature(s)" if X.shape[0] else "row(s)"
        raise ValueError(f"X is empty: it has 0 {missing} (shape={X.shape}) while a minimum of 1 is required.")
    y = None if y is None else read_only(y.astype(np.float64, copy=False).reshape(-1))
    offsets = np.concatenate(([0], sizes.cumsum()))
    return Tasks(X, y, offsets, order, labels, columns, form, order)


def _in_c_order(data: Tasks, n_threads: int) -> Tasks:
    """With a read-only, C-ordered X. A copy goes in task order, in pieces that stay in cache as they are transposed."""
    X, order = data.X, data.order
    if X.flags.c_contiguous:
        return replace(data, X=read_only(X))
    places = None if order is None else scattered(np.arange(len(order)), order)
    copy, step = aligned(X.size, X.dtype, np.empty).reshape(X.shape), max(64, 2**16 // X.shape[1])
    row = np.dtype((np.void, copy.strides[0]))  # NumPy moves a row faster as one item

    def work(first: int, last: int) -> None:
        for start in range(first * step, last * step, step):
            own = slice(start, start + step)
            if places is None:
                copy[own] = X[own]
            else:
                copy.view(row)[:, 0][places[own]] = X[own].copy().view(row)[:, 0]

    pieces = -(-len(X) // step)
    share_out(work, pieces, min(n_threads, 1 + pieces // 8))
    return replace(data, X=read_only(copy), order=None)
