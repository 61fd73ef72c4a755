"""Takes the task labels out of a table or an array that holds them in a column."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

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
