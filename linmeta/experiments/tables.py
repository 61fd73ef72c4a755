"""Reading a table of trials: which rows, which settings, and what a failed trial counts as."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from linmeta.arrays import Array
from linmeta.problems.linear import LinearProblem

PROBLEM_FIELDS = [field.name for field in fields(LinearProblem)]
FINISHED = ("ok", "unconverged")
_NOT_SETTINGS = {"estimator", "trial", "seed", "error", "seconds", "status", "message"}


def require_columns(table: pd.DataFrame, *names: str) -> None:
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"The table must be a DataFrame; got {type(table).__name__}.")
    if missing := [name for name in names if name not in table]:
        raise ValueError(f"The table has no column {missing[0]!r}. It has {table.columns.tolist()}.")
    if table.empty:
        raise ValueError("The table has no rows.")


def rows_of(table: pd.DataFrame, estimator: Any) -> pd.DataFrame:
    """One estimator's rows. It need not be named if it is the only one."""
    if estimator is None and "estimator" not in table:
        return table
    require_columns(table, "estimator")
    names = table["estimator"].unique().tolist()
    if estimator is None and len(names) == 1:
        return table
    if estimator not in names:
        raise ValueError(f"Name one of the table's estimators, {names}; got estimator={estimator!r}.")
    return table[table["estimator"] == estimator]


def varying_settings(table: pd.DataFrame, metric: str) -> list[str]:
    """The problem's fields, and the columns before ``trial``, that take more than one value."""
    names = table.columns.tolist()
    before = names[: names.index("trial") if "trial" in names else 0]
    settings = (set(before) | set(PROBLEM_FIELDS)) - {*_NOT_SETTINGS, metric}
    return [name for name in names if name in settings and len(table[name].unique()) > 1]


def other_settings(table: pd.DataFrame, x: str, metric: str) -> list[str]:
    """The settings that vary besides ``x``. A derived ``x``, such as m t, may move with one field."""
    varying = varying_settings(table, metric)
    others = [name for name in varying if name != x]
    in_step = len(others) == 1 and table.groupby(x, observed=True)[others[0]].nunique(dropna=False).max() == 1
    return [] if in_step and x not in PROBLEM_FIELDS and x not in varying else others


def scores(table: pd.DataFrame, metric: str) -> tuple[Array, Array]:
    """The metric, with failed trials at the worst value: 1, or the largest seen. Also which trials failed."""
    values = numbers(table, metric)
    failed = ~np.isfinite(values)
    if "status" in table:
        failed |= ~table["status"].isin(FINISHED).to_numpy()
    if (values[~failed] < 0).any():
        raise ValueError(f"Column {metric!r} has negative values, which have no logarithm.")
    return np.where(failed, values[~failed].max(initial=1.0), values), failed


def numbers(table: pd.DataFrame, column: str) -> Array:
    values = table[column]
    if values.dtype.kind in "mMc":  # NumPy would cast these without a word
        raise ValueError(f"Column {column!r} must hold numbers: it has {values.dtype}.")
    try:
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {column!r} must hold numbers: {error}") from error


def log_scores(values: Array) -> Array:
    """Logarithms, with an exact zero at the rounding error of the largest value."""
    return np.log(np.where(values == 0, min(1e-16 * values.max(), 1e-16) or 1e-16, values))


def limits(table: pd.DataFrame, x: str) -> tuple[Array, Array] | None:
    """The values of ``x`` and the Cramer-Rao limit at each, if the table says enough for one."""
    names = table.columns.tolist()
    if not {"d", "r", "t", "m"} <= set(names):
        return None
    grid, firsts = np.unique(numbers(table, x), return_index=True)
    rows = table.take(firsts).to_numpy(object)
    points: list[dict[str, Any]] = [{"sigma": 1} | dict(zip(names, row, strict=True)) for row in rows]
    try:
        problems = [LinearProblem(**{k: own[k] for k in PROBLEM_FIELDS if pd.notna(own.get(k))}) for own in points]
    except (TypeError, ValueError):  # these columns mean something else
        return None
    values = np.array([problem.limit for problem in problems])
    return (grid, values) if (values > 0).all() else None
