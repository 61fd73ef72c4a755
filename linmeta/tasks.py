"""Validated task data: the three input forms, reduced to rows and offsets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from linmeta.arrays import Array, aligned, as_floats, as_gpu_floats, namespace, on_gpu, read_only, scattered, to_host
from linmeta.threads import share_out

Form = Literal["stack", "list", "rows", "single"]
_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


@dataclass(frozen=True)
class Tasks:
    """The rows of all tasks, with the offsets at which each task starts.

    Attributes
    ----------
    X : ndarray of shape (rows, d)
        Read-only, C-ordered, float32 or float64, in any row order. A view where the input allows.
        With ``keep_on_gpu``, a CuPy array if the input was.
    y : ndarray of shape (rows,) or None
        Read-only float64 targets in task order: task ``i`` has ``y[offsets[i]:offsets[i + 1]]``.
    offsets : ndarray of shape (t + 1,)
    order : ndarray of shape (rows,) or None
        Row ``j`` in task order is ``X[order[j]]``. None when the two orders agree.
    labels : pandas.Index or None
        Each task's label, if the user gave any.
    columns : pandas.Index or None
        The feature names, if the input had any.
    input_order : ndarray of shape (rows,) or None
        The same for the user's rows. It differs from ``order`` if X had to be copied, and so was sorted.
    form : {"stack", "list", "rows", "single"}
        How the data came, so that per-row results go back the same way.
    """

    X: Any
    y: Array | None
    offsets: Array
    order: Array | None
    labels: pd.Index | None
    columns: pd.Index | None
    form: Form
    input_order: Array | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def sizes(self) -> Array:
        """The number of rows in each task."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def n_features(self) -> int:
        return int(self.X.shape[1])

    @property
    def targets(self) -> Array:
        """``y``, for code that cannot do without it."""
        if self.y is None:
            raise ValueError("y is missing: give one target for each row of X.")
        return self.y

    @property
    def dtype(self) -> np.dtype:
        """The precision of X."""
        return np.dtype(np.float32 if self.X.dtype == namespace(self.X).float32 else np.float64)

    def rows(self, index: Array) -> Array:
        """Some rows of X, numbered in task order, on the host."""
        xp = namespace(self.X)
        return to_host(xp.take(self.X, xp.asarray(index if self.order is None else self.order[index]), axis=0))

    def like_input(self, values: Array) -> Any:
        """Arrange per-row values, given in task order, as the user's rows were."""
        if self.input_order is not None:
            return scattered(values, self.input_order)
        if self.form == "stack":
            return namespace(values).reshape(values, (len(self), int(self.sizes[0]), *values.shape[1:]))
        if self.form == "list":
            return [values[start:stop, ...] for start, stop in pairwise(self.offsets.tolist())]
        return values

    def check_finite(self) -> None:
        """Raise a ValueError that names the first NaN or infinity in X, if there is one."""
        count, step = self.X.shape[0], 1 + 2**18 // self.n_features
        for start in range(0, count, step):
            finite = np.isfinite(to_host(self.X[start : min(start + step, count), :]))
            if not finite.all():
                row, column = (np.argwhere(~finite)[0] + [start, 0]).tolist()
                row = row if self.order is None else int(np.argmax(self.order == row))
                name = column if self.columns is None else self.columns.tolist()[column]
                raise ValueError(f"X has NaN or infinity in column {name!r} of {self._locate(row)}.")

    def check_features(self, n_features: int, columns: Sequence[Any] | Array | None) -> None:
        """Raise a ValueError unless these tasks have the features that an estimator was fitted on."""
        if columns is not None and self.columns is not None:
            _check_columns(list(columns), self.columns.tolist(), "X's columns differ from those seen in fit")
        if self.n_features != n_features:
            raise ValueError(f"X has {self.n_features} features, but the fit had {n_features}.")

    def positions_in(self, known: pd.Index) -> Array:
        """Each task's position among the labels of a fit: -1 where the label is unknown."""
        if self.labels is not None:
            return known.get_indexer(self.labels)
        if len(self) != len(known):
            raise ValueError(
                f"X holds {len(self)} task(s), but the fit has {len(known)}. "
                "Say which they are with tasks=, or use adapt for new tasks."
            )
        return np.arange(len(self))

    def _locate(self, row: int) -> str:
        task = int(np.searchsorted(self.offsets, row, side="right")) - 1
        label = task if self.labels is None else self.labels[[task]].tolist()[0]
        if self.form == "rows":
            return f"task {label!r} (row {row if self.input_order is None else self.input_order[row]} of the input)"
        return f"task {label!r} (its row {row - self.offsets[task]})"


def as_tasks(
    X: Any, y: Any = None, tasks: Any = None, *, check_X: bool = True, keep_on_gpu: bool = False, n_threads: int = 1
) -> Tasks:
    """Validate task data in any of its forms.

    Parameters
    ----------
    X : array of shape (t, m, d), sequence of t arrays of shape (m_i, d), or array of shape (rows, d)
        DataFrames count as arrays. A 2-D ``X`` without ``tasks`` is a single task.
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
    tasks = to_host(tasks) if on_gpu(tasks) else tasks
    if isinstance(X, np.ndarray) and X.dtype == object and X.size and np.ndim(X.flat[0]) == 2:
        X, y = list(X.flat), list(y.flat) if isinstance(y, np.ndarray) and y.size == X.size else y
    if isinstance(X, list | tuple | pd.Series) and len(X) and _ndim(next(iter(X))) == 2:
        data = _from_list(list(X), y, tasks, convert)
    else:
        columns = X.columns if isinstance(X, pd.DataFrame) else None
        X = convert(X, "X")
        if X.ndim not in (2, 3):
            raise ValueError(
                f"X has shape {X.shape}. Give a (tasks, samples, features) array, a list of "
                "(samples, features) arrays, or (rows, features) with tasks=."
            )
        data = _from_stack(X, y, tasks) if X.ndim == 3 else _from_rows(X, y, tasks, columns)
    if data.y is not None and not np.isfinite(data.y).all():
        raise ValueError(f"y has NaN or infinity in {data._locate(int(np.argmin(np.isfinite(data.y))))}.")
    if not on_gpu(data.X):
        data = _in_c_order(data, n_threads)
    if check_X:
        data.check_finite()
    return data


def _ndim(values: Any) -> int:
    return int(values.ndim if hasattr(values, "ndim") else np.asarray(values, dtype=object).ndim)


def _from_stack(X: Array, y: Any, tasks: Any) -> Tasks:
    t, m, d = X.shape
    if y is not None:
        y = as_floats(y, "y")
        if y.shape != (t, m):
            raise ValueError(f"y has shape {y.shape}, but X of shape {X.shape} needs y of shape {(t, m)}.")
    rows = namespace(X).reshape(X, (t * m, d))
    return _assemble(rows, y, np.full(t, m), None, _one_label_each(tasks, t), None, "stack")


def _are_plain(arrays: list[Any]) -> bool:
    """Whether all are float arrays already. Converting each of many small tasks would cost more than the fit."""
    return set(map(type, arrays)) == {np.ndarray} and {own.dtype for own in arrays} <= _FLOATS


def _from_list(X: list[Any], y: Any, tasks: Any, convert: Callable[[Any, str], Any]) -> Tasks:
    labels = _one_label_each(tasks, len(X))
    names = range(len(X)) if labels is None else labels.tolist()
    columns = None
    if not _are_plain(X):
        frames = [(name, x.columns) for name, x in zip(names, X, strict=True) if isinstance(x, pd.DataFrame)]
        columns = frames[0][1] if frames else None
        for name, own in frames[1:]:
            _check_columns(frames[0][1].tolist(), own.tolist(), f"Task {name!r} has other columns than the first")
        X = [convert(x, f"X of task {name!r}") for name, x in zip(names, X, strict=True)]
    shapes, row = [x.shape for x in X], X[0].shape[1:]
    for name, shape in zip(names, shapes, strict=True):
        if shape[1:] != row:
            raise ValueError(f"X of task {name!r} has shape {shape}, not (samples, {row[0]}).")
    sizes = [shape[0] for shape in shapes]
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
        if y.shape != (count,):
            raise ValueError(f"y has shape {y.shape}, but {count} rows need a 1-D y of shape {(count,)}.")
    if tasks is None:
        return _assemble(X, y, np.array([count]), None, None, columns, "single")
    codes, labels = _factorize(tasks, count, "row")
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
        raise ValueError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} features.")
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


def _factorize(tasks: Any, count: int, unit: str) -> tuple[Array, pd.Index]:
    if not pd.api.types.is_list_like(tasks) or getattr(tasks, "ndim", 1) != 1 or len(tasks) != count:
        got = f"shape {np.shape(tasks)}" if pd.api.types.is_list_like(tasks) else repr(tasks)
        raise ValueError(f"tasks must hold one label for each {unit}, {count} in all; got {got}.")
    index = tasks.to_flat_index() if isinstance(tasks, pd.Index) else pd.Index(tasks, tupleize_cols=False)
    codes, labels = index.factorize(sort=True)
    if (codes < 0).any():
        raise ValueError(f"tasks has a missing label for {unit} {int(np.argmin(codes))}.")
    return codes, pd.Index(labels.to_flat_index().to_numpy(), tupleize_cols=False)


def _one_label_each(tasks: Any, count: int) -> pd.Index | None:
    if tasks is None:
        return None
    codes, labels = _factorize(tasks, count, "task")
    if len(labels) < count:
        raise ValueError(f"tasks gives the label {labels.tolist()[np.bincount(codes).argmax()]!r} twice.")
    return labels[codes]


def _check_columns(expected: list[Any], given: list[Any], problem: str) -> None:
    if given != expected:
        missing = [name for name in expected if name not in given]
        extra = [name for name in given if name not in expected]
        cause = f"missing {missing}, unexpected {extra}" if missing or extra else f"the order was {expected}"
        raise ValueError(f"{problem}: {cause}.")
