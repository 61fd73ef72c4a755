"""Numbers the tasks by their labels."""

from collections.abc import Iterator
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from linmeta.core.arrays import Array


def factorize(tasks: Any, count: int, unit: str) -> tuple[Array, pd.Index]:
    """Each of ``count`` rows or tasks as a position among the sorted labels, and those labels."""
    if isinstance(tasks, Iterator):
        raise ValueError(f"tasks is an iterator, which can be read only once. Give a list of a label for each {unit}.")
    tasks = _as_pandas_reads(tasks)
    if not pd.api.types.is_list_like(tasks) or getattr(tasks, "ndim", 1) != 1 or len(tasks) != count:
        got = f"shape {np.shape(tasks)}" if pd.api.types.is_list_like(tasks) else repr(tasks)
        raise ValueError(f"tasks must hold one label for each {unit}, {count} in all; got {got}.")
    if count and (counted := _by_counting(tasks)):
        return counted
    codes, labels = _by_hashing(tasks)
    if (codes < 0).any():
        raise ValueError(f"tasks has a missing label for {unit} {int(np.argmin(codes))}.")
    return codes, labels


def one_label_each(tasks: Any, count: int) -> pd.Index | None:
    """The labels of a stack or a list of tasks, in their order."""
    if tasks is None:
        return None
    codes, labels = factorize(tasks, count, "task")
    if len(labels) < count:
        raise ValueError(f"tasks gives the label {labels.tolist()[np.bincount(codes).argmax()]!r} twice.")
    return labels[codes]


def _by_counting(tasks: Any) -> tuple[Array, pd.Index] | None:
    """The quick way, for categories and for integers that lie close together. None for other or missing labels."""
    dtype = getattr(tasks, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        keys = getattr(tasks, "array", tasks).codes
        if keys.min() < 0:
            return None
        codes, used = _numbered(keys, len(dtype.categories))
        return codes, _plain_index(dtype.categories[used])
    if not (isinstance(dtype, np.dtype) and dtype.kind in "iu" and np.can_cast(dtype, np.int64)):
        return None
    values = np.asarray(tasks)
    lowest = int(values.min())
    span = int(values.max()) - lowest + 1
    if span > len(values) or np.ma.is_masked(tasks):
        return None
    codes, used = _numbered(np.subtract(values, lowest, dtype=np.int64) if lowest else values, span)
    return codes, pd.Index((used + lowest).astype(dtype.type))


def _numbered(keys: Array, span: int) -> tuple[Array, Array]:
    """Keys from ``range(span)`` as positions among those that occur, and those."""
    keys = keys.astype(np.int64, copy=False)
    occurs = np.zeros(span, bool)
    occurs[keys] = True
    used = np.flatnonzero(occurs)
    return keys if len(used) == span else (occurs.cumsum() - 1)[keys], used


def _by_hashing(tasks: Any) -> tuple[Array, pd.Index]:
    """The way for any labels. A missing one gets -1."""
    if isinstance(tasks, pd.Index):
        index = tasks.to_flat_index()
    else:  # to infer a type from objects, pandas would read them all: the distinct ones are enough
        index = pd.Index(tasks, dtype=object if getattr(tasks, "dtype", None) == "O" else None, tupleize_cols=False)
    try:
        codes, labels = index.factorize(sort=True)
    except TypeError:  # labels with no order, such as an Enum's members, stay in that of their first rows
        codes, labels = index.factorize()
    return codes, _plain_index(labels)


def _plain_index(labels: pd.Index) -> pd.Index:
    return pd.Index(labels.to_flat_index().to_numpy(), tupleize_cols=False)


def _as_pandas_reads(tasks: Any) -> Any:
    """An Arrow or polars series with its nulls and its time zone, which a plain conversion to NumPy loses."""
    if (arrow := nw.dependencies.get_pyarrow()) is not None and isinstance(tasks, arrow.Array | arrow.ChunkedArray):
        return (tasks.cast(tasks.type.value_type) if arrow.types.is_dictionary(tasks.type) else tasks).to_pandas()
    if isinstance(tasks, pd.Series | np.ndarray) or not nw.dependencies.is_into_series(tasks):
        return tasks
    series = nw.from_native(tasks, series_only=True)
    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if is_text and series.implementation.is_polars() and series.null_count() == 0 < len(series):
        return _polars_text(series)
    zone = getattr(series.dtype, "time_zone", None)
    return series.to_numpy() if zone is None else pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone)


def _polars_text(series: nw.Series[Any]) -> pd.Categorical:
    """Text as sorted categories. A Python string for each row would cost more than most fits."""
    coded = series.cast(nw.Categorical) if series.dtype == nw.String else series
    keys = coded.to_native().to_physical().to_numpy()
    codes, used = _numbered(keys, int(keys.max()) + 1)
    examples = np.empty(len(used), np.int64)
    examples[codes] = np.arange(len(codes))
    names = series[examples].cast(nw.String)
    ranks = names.rank("ordinal").to_numpy().astype(np.int64) - 1
    return pd.Categorical.from_codes(ranks[codes], pd.Index(names.sort().to_numpy(), dtype=object), validate=False)
