"""Reading a table of trials: which rows, which settings, and what a failed trial counts as."""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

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
    before = table.columns[: table.columns.get_loc("trial") if "trial" in table else 0]
    settings = [name for name in table if name in before or name in PROBLEM_FIELDS]
    return [name for name in settings if name not in {*_NOT_SETTINGS, metric} and table[name].nunique(dropna=False) > 1]


def other_settings(table: pd.DataFrame, x: str, metric: str) -> list[str]:
    """The settings that vary besides ``x``. A derived ``x``, such as m t, may move with one field."""
    varying = varying_settings(table, metric)
    others = [name for name in varying if name != x]
    in_step = len(others) == 1 and table.groupby(x, observed=True)[others[0]].nunique(dropna=False).max() == 1
    return [] if in_step and x not in PROBLEM_FIELDS and x not in varying else others


def scores(table: pd.DataFrame, metric: str) -> tuple[pd.Series, pd.Series]:
    """The metric, with failed trials at the worst value: 1, or the largest seen. Also which trials failed."""
    values = numbers(table, metric)
    failed = ~np.isfinite(values)
    if "status" in table:
        failed |= ~table["status"].isin(FINISHED)
    if (values[~failed] < 0).any():
        raise ValueError(f"Column {metric!r} has negative values, which have no logarithm.")
    return values.mask(failed, values[~failed].to_numpy().max(initial=1.0)), failed


def numbers(table: pd.DataFrame, column: str) -> pd.Series:
    try:
        return table[column].astype("Float64").astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {column!r} must hold numbers: {error}") from error


def log_scores(values: pd.Series) -> pd.Series:
    """Logarithms, with an exact zero at the rounding error of the largest value."""
    return np.log(values.mask(values == 0, min(1e-16 * values.max(), 1e-16) or 1e-16))


def limits(table: pd.DataFrame, x: str) -> pd.Series | None:
    """The Cramer-Rao limit at each value of ``x``, if the table says enough for one."""
    if not {"d", "r", "t", "m"} <= set(table):
        return None
    points = table.drop_duplicates(x).sort_values(x)
    given = points[[name for name in PROBLEM_FIELDS if name in table]].to_dict("records")
    try:
        problems = [LinearProblem(**{k: v for k, v in {"sigma": 1, **own}.items() if pd.notna(v)}) for own in given]
    except (TypeError, ValueError):  # these columns mean something else
        return None
    values = pd.Series([problem.limit for problem in problems], index=numbers(points, x))
    return values if (values > 0).all() else None
