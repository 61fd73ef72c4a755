"""The three forms in which tasks are given: a stack, a list, and labelled rows."""

import math
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linmeta.core.arrays import (
    Array,
    as_floats,
    as_gpu_floats,
    column_names,
    float_columns,
    is_float32,
    is_table,
    namespace,
    on_gpu,
    parts_to_host,
    read_only,
    to_host,
)
from linmeta.core.memory import check_memory
from linmeta.data.copies import Columns, copied_rows, joined, sorting
from linmeta.data.labels import factorize, one_label_each
from linmeta.data.rows import Form, Tasks, check_columns

_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_LARGE = 2**24  # entries; below, asking the system about its memory would take longer than a copy
_LONG_COLUMN = 2**13  # rows; below, taking a table apart costs more than a second copy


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
        For the copy of a table, of a list, or of an array that is not C-ordered.
    """
    convert = (lambda x, _: as_gpu_floats(x)) if keep_on_gpu and on_gpu(X) else as_floats
    X = X if keep_on_gpu else parts_to_host(X)
    y = parts_to_host(y)
    tasks = to_host(tasks) if on_gpu(tasks) else tasks
    if isinstance(X, np.ndarray) and X.dtype == object and X.size and np.ndim(X.flat[0]) == 2:
        X, y = list(X.flat), list(y.flat) if isinstance(y, np.ndarray) and y.size == X.size else y
    if isinstance(X, list | tuple | pd.Series) and len(X) and _ndim(next(iter(X))) == 2:
        data = _from_list(list(X), y, tasks, convert, n_threads)
    else:
        columns = column_names(X)
        if not (isinstance(X, np.ndarray) and X.dtype in _FLOATS and X.flags.c_contiguous):
            _check_room_for_copy(X, math.prod(getattr(X, "shape", ())))
        X = convert(X, "X") if columns is None else _table_entries(X, "X")
        if len(X.shape) not in (2, 3):
            raise ValueError(
                f"X has shape {X.shape}. Reshape your data to a (tasks, samples, features) array, a list of "
                "(samples, features) arrays, or (rows, features) with tasks=."
            )
        is_stack = len(X.shape) == 3
        data = _from_stack(X, y, tasks, n_threads) if is_stack else _from_rows(X, y, tasks, columns, n_threads)
    if data.y is not None and not np.isfinite(data.y).all():
        raise ValueError(f"y has NaN or infinity in {data.locate(int(np.argmin(np.isfinite(data.y))))}.")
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


def _table_entries(table: Any, name: str) -> Array | Columns:
    """A table's numbers. A long one's columns stay where they are, so that sorting its rows is the only copy."""
    if len(table) >= _LONG_COLUMN:
        arrays = float_columns(table, name)
        if arrays and all(column.flags.c_contiguous and column.flags.aligned for column in arrays):
            return Columns(arrays)
    return as_floats(table, name)


def _from_stack(X: Array, y: Any, tasks: Any, n_threads: int) -> Tasks:
    t, m, d = X.shape
    if y is not None:
        y = as_floats(y, "y")
        if y.shape != (t, m):
            raise ValueError(f"y has shape {y.shape}, but X of shape {X.shape} needs y of shape {(t, m)}.")
    labels = one_label_each(tasks, t)
    _check_not_empty(t * m, d)
    rows = namespace(X).reshape(X, (t * m, d))
    if _needs_a_copy(rows):
        rows = copied_rows(rows, None, n_threads)
    return _assemble(rows, y, np.arange(0, (t + 1) * m, m), labels, None, "stack")


def _are_plain(arrays: list[Any]) -> bool:
    """Whether all are float arrays already. Converting each of many small tasks would cost more than the fit."""
    return set(map(type, arrays)) == {np.ndarray} and set(map(attrgetter("dtype"), arrays)) <= _FLOATS


def _from_list(X: list[Any], y: Any, tasks: Any, convert: Callable[[Any, str], Any], n_threads: int) -> Tasks:
    labels = one_label_each(tasks, len(X))
    names = range(len(X)) if labels is None else labels.tolist()
    columns = None
    if not _are_plain(X):
        frames = [(name, found) for name, found in zip(names, map(column_names, X), strict=True) if found is not None]
        columns = frames[0][1] if frames else None
        for name, found in frames[1:]:
            check_columns(frames[0][1].tolist(), found.tolist(), f"Task {name!r} has other columns than the first")
        X = [convert(x, f"X of task {name!r}") for name, x in zip(names, X, strict=True)]
    shapes = [x.shape for x in X]
    d = shapes[0][1]
    if any(shape[1:] != (d,) for shape in set(shapes)):
        name, shape = next(pair for pair in zip(names, shapes, strict=True) if pair[1][1:] != (d,))
        raise ValueError(f"X of task {name!r} has shape {shape}, not (samples, {d}).")
    sizes = [shape[0] for shape in shapes]
    offsets = _offsets(np.array(sizes))
    count = int(offsets[-1])
    _check_room_for_copy(X[0], count * d)
    y = None if y is None else _joined_targets(y, sizes, names)
    _check_not_empty(count, d)
    rows = namespace(X).concatenate(X) if on_gpu(X) else joined(X, offsets, n_threads)
    return _assemble(rows, y, offsets, labels, columns, "list")


def _joined_targets(y: Any, sizes: list[int], names: Sequence[Hashable]) -> Array:
    parts = list(y if isinstance(y, list | tuple | pd.Series) else np.atleast_1d(to_host(y)))
    if len(parts) != len(sizes):
        raise ValueError(f"X has {len(sizes)} tasks, but y has {len(parts)}.")
    if not _are_plain(parts):
        parts = [as_floats(values, f"y of task {name!r}") for name, values in zip(names, parts, strict=True)]
    if [values.shape for values in parts] != [(size,) for size in sizes]:
        for name, size, values in zip(names, sizes, parts, strict=True):
            if values.shape not in ((size,), (size, 1)):
                raise ValueError(f"Task {name!r} has {size} rows in X, but y of shape {values.shape}.")
        parts = [values.ravel() for values in parts]
    return np.concatenate(parts)


def _from_rows(X: Array | Columns, y: Any, tasks: Any, columns: pd.Index | None, n_threads: int) -> Tasks:
    count = X.shape[0]
    if y is not None:
        y = as_floats(y, "y")
        if y.shape == (count, 1):
            from sklearn.utils import column_or_1d  # slow to import, and drawing data needs none of it

            y = column_or_1d(y, warn=True)
        if y.shape != (count,):
            raise ValueError(f"y has shape {y.shape}, but {count} rows need a 1-D y of shape {(count,)}.")
    if tasks is None:
        labels = places = order = None
        offsets = np.array([0, count])
    else:
        codes, labels = factorize(tasks, count, "row")
        offsets = _offsets(np.bincount(codes))
        places, order = sorting(codes, offsets)
    _check_not_empty(*X.shape)
    if y is not None and order is not None:
        y = y[order]
    form: Form = "single" if tasks is None else "rows"
    # Each pass would gather a shuffled X anew. Only an array is promised to go without a copy.
    if _needs_a_copy(X) or (columns is not None and order is not None):
        return _assemble(copied_rows(X, places, n_threads), y, offsets, labels, columns, form, None, order)
    return _assemble(X, y, offsets, labels, columns, form, order, order)


def _needs_a_copy(X: Array | Columns) -> bool:
    return isinstance(X, Columns) or not (on_gpu(X) or X.flags.c_contiguous)


def _check_not_empty(rows: int, features: int) -> None:
    if not (rows and features):
        missing = "feature(s)" if rows else "row(s)"
        raise ValueError(f"X is empty: it has 0 {missing} (shape={(rows, features)}) while a minimum of 1 is required.")


def _offsets(sizes: Array) -> Array:
    return np.concatenate(([0], sizes.cumsum()))


def _assemble(
    X: Any,
    y: Array | None,
    offsets: Array,
    labels: pd.Index | None,
    columns: pd.Index | None,
    form: Form,
    order: Array | None = None,
    input_order: Array | None = None,
) -> Tasks:
    y = None if y is None else read_only(y.astype(np.float64, copy=False).reshape(-1))
    return Tasks(X if on_gpu(X) else read_only(X), y, offsets, order, labels, columns, form, input_order)
