"""Task labels: taking them out of a table, numbering them, and finding them among those of a fit."""

import datetime
from collections.abc import Hashable
from numbers import Integral, Number
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from linmeta.core.arrays import Array, as_table, check_dense, column_names, on_gpu, to_host

TaskColumn = str | int | None


def split_task_column(X: Any, tasks: Any, task_column: TaskColumn) -> tuple[Any, Any]:
    """The features and the labels, from data that may hold the labels in a column.

    Parameters
    ----------
    X : table or array of shape (rows, d + 1)
    tasks : array-like or None
        Labels given on their own. With no ``task_column``, they and X are returned as they are.
    task_column : str, int or None
        The column's name in a pandas, polars or Arrow table, or its position.
    """
    if task_column is None:
        return X, tasks
    if tasks is not None:
        raise ValueError(f"The labels are given twice, by tasks= and by task_column={task_column!r}. Drop one.")
    names = column_names(X)
    if names is None:
        return _split_array(X, task_column)
    name = names[_position(task_column, len(names), names.tolist())]
    if isinstance(X, pd.DataFrame):  # narwhals takes only text as names
        return X.drop(columns=[name]), X[name]
    table = as_table(X)
    return table.drop(name).to_native(), table.get_column(name).to_native()


def _split_array(X: Any, task_column: str | int) -> tuple[Any, Array]:
    check_dense(X, "X")
    if not (isinstance(X, np.ndarray) or on_gpu(X)):
        X = np.asarray(X, dtype=object)  # so that text labels do not turn the features into text
    if getattr(X, "ndim", None) != 2:
        raise ValueError(
            f"task_column={task_column!r} needs a 2-D X with a row for each sample; got shape {np.shape(X)}. "
            "Reshape your data, or drop task_column."
        )
    position = _position(task_column, X.shape[1], None)
    labels = to_host(X[:, position])
    if labels.dtype.kind == "f" and (np.abs(labels) > 2.0 ** (np.finfo(labels.dtype).nmant + 1)).any():
        raise ValueError(
            f"The labels in column {task_column} are too large for {labels.dtype} to tell apart. "
            "Keep them as integers in a table, or number them from 0."
        )
    return X.take(np.delete(np.arange(X.shape[1]), position).tolist(), axis=1), labels


def _position(task_column: str | int, width: int, names: list[Hashable] | None) -> int:
    """Where the column is. An integer is a position, unless the table's names are integers."""
    if isinstance(task_column, bool) or not isinstance(task_column, str | Integral):
        raise ValueError(f"task_column must be the name or the position of one column; got {task_column!r}.")
    if names is not None and (isinstance(task_column, str) or any(isinstance(name, Integral) for name in names)):
        if (count := names.count(task_column)) != 1:
            shown = ", ".join(map(repr, names[:20])) + (", ..." if width > 20 else "")
            raise ValueError(f"task_column is {task_column!r}, but X has {count or 'no'} such columns: it has {shown}.")
        return names.index(task_column)
    if isinstance(task_column, str):
        raise ValueError(
            f"task_column is {task_column!r}, but X is an array, which has no column names. Give a position, or a "
            'table: in a Pipeline, call set_output(transform="pandas").'
        )
    if not -width <= task_column < width:
        raise ValueError(f"task_column is {task_column}, but X has only {width} columns.")
    return int(task_column) % width


def factorize(tasks: Any, count: int, unit: str) -> tuple[Array, pd.Index]:
    """Each of ``count`` rows or tasks as a position among the sorted labels, and those labels."""
    tasks = _as_pandas_reads(tasks)
    if not pd.api.types.is_list_like(tasks) or getattr(tasks, "ndim", 1) != 1 or len(tasks) != count:
        got = f"shape {np.shape(tasks)}" if pd.api.types.is_list_like(tasks) else repr(tasks)
        raise ValueError(f"tasks must hold one label for each {unit}, {count} in all; got {got}.")
    index = tasks.to_flat_index() if isinstance(tasks, pd.Index) else pd.Index(tasks, tupleize_cols=False)
    try:
        codes, labels = index.factorize(sort=True)
    except TypeError:  # labels with no order, such as an Enum's members, stay in that of their first rows
        codes, labels = index.factorize()
    if (codes < 0).any():
        raise ValueError(f"tasks has a missing label for {unit} {int(np.argmin(codes))}.")
    return codes, pd.Index(labels.to_flat_index().to_numpy(), tupleize_cols=False)


def _as_pandas_reads(tasks: Any) -> Any:
    """An Arrow or polars series with its nulls and its time zone, which a plain conversion to NumPy loses."""
    if (arrow := nw.dependencies.get_pyarrow()) is not None and isinstance(tasks, arrow.Array | arrow.ChunkedArray):
        return (tasks.cast(tasks.type.value_type) if arrow.types.is_dictionary(tasks.type) else tasks).to_pandas()
    if isinstance(tasks, pd.Series) or not nw.dependencies.is_into_series(tasks):
        return tasks
    series = nw.from_native(tasks, series_only=True)
    zone = getattr(series.dtype, "time_zone", None)
    return series.to_numpy() if zone is None else pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone)


def one_label_each(tasks: Any, count: int) -> pd.Index | None:
    """The labels of a stack or a list of tasks, in their order."""
    if tasks is None:
        return None
    codes, labels = factorize(tasks, count, "task")
    if len(labels) < count:
        raise ValueError(f"tasks gives the label {labels.tolist()[np.bincount(codes).argmax()]!r} twice.")
    return labels[codes]


def find_labels(labels: pd.Index, known: pd.Index) -> Array:
    """Each label's position among the known ones, or -1. Labels of another type than theirs are refused."""
    labels, known = _comparable(labels), _comparable(known)
    if labels.dtype != known.dtype and np.float32 in (labels.dtype, known.dtype):
        labels, known = _as_printed(labels), _as_printed(known)
    if labels.dtype != known.dtype or labels.dtype == object:
        _check_kinds(labels, known)
    return np.asarray(known.get_indexer(labels))


def _check_kinds(labels: pd.Index, known: pd.Index) -> None:
    """Refuse labels that would be taken for new tasks only because of their type."""
    given_kinds, known_kinds = _kinds(labels), _kinds(known)
    foreign = [label for kind, label in given_kinds.items() if kind not in known_kinds]
    if not foreign:
        return
    if len(foreign) < len(given_kinds):  # as in [3, "new"]: the caller knows the right type
        unknown = labels[known.get_indexer(labels) < 0]
        intended = not unknown.map(str).isin(known.map(str)).any()
    else:  # one word, such as "new", cannot be a number or a date in disguise
        is_word = isinstance(foreign[0], str) and not any(map(str.isdigit, foreign[0]))
        intended = len(labels) == 1 and is_word and known.dtype.kind in "iufM"
    if not intended:
        kind, example = next(iter(known_kinds.items()))
        raise ValueError(
            f"The task label {foreign[0]!r} is {_kind(foreign[0])}, but those seen before are like {example!r}, "
            f"which is {kind}. Convert them to one type."
        )


def _comparable(labels: pd.Index) -> pd.Index:
    """With the type that the labels share: days and times become pandas' own, however they were held."""
    if labels.dtype != object:
        return labels
    return pd.DatetimeIndex(labels) if labels.inferred_type == "date" else labels.infer_objects()


def _as_printed(labels: pd.Index) -> pd.Index:
    """With the float32 label 0.1 as the float64 0.1, and not as 0.10000000149."""
    return pd.Index(labels.to_numpy().astype(str).astype(np.float64)) if labels.dtype == np.float32 else labels


def _kinds(labels: pd.Index) -> dict[str, Hashable]:
    """An example of each kind of label."""
    return {_kind(label): label for label in (labels if labels.dtype == object else labels[:1]).tolist()}


def _kind(label: Hashable) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_kind, label))})"
    if isinstance(label, bool | np.bool_):
        return "a truth value"
    if isinstance(label, Number):
        return "a number"
    if isinstance(label, str):
        return "text"
    if isinstance(label, datetime.date):
        return "a date" if getattr(label, "tzinfo", None) is None else "a date with a time zone"
    return f"of type {type(label).__name__}"
