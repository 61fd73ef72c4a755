"""Reading a table of trials: which rows, which settings, and what a failed trial counts as."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array

# Settings stand before the column ``trial``. In a table made by hand, these names count wherever they stand.
USUAL_SETTINGS = ("d", "r", "t", "m", "sigma", "kappa")
FINISHED = ("ok", "unconverged")
_NOT_SETTINGS = {"estimator", "trial", "seed", "error", "seconds", "status", "message", "error_metric", "error_limit"}
USUAL_CEILING = 1.0  # of the subspace error, and so of a table that states none
_FLOAT32_FLOOR = 1e-6
_AXIS_DIGITS = 12  # so that 3/30 and 1/10 are one point

Ceiling = float | Literal["auto"] | None


def require_columns(table: pd.DataFrame, *names: str) -> None:
    if not isinstance(table, pd.DataFrame):
        kind = type(table)
        raise ValueError(f"The table must be a pandas DataFrame; got {kind.__module__}.{kind.__name__}.")
    if missing := [name for name in names if name not in table]:
        raise ValueError(f"The table has no column {missing[0]!r}. It has {table.columns.tolist()}.")
    if table.empty:
        raise ValueError("The table has no rows.")


def with_axis(table: pd.DataFrame, x: str, *others: str) -> pd.DataFrame:
    """The table with these columns. If ``x`` is a formula of its columns, such as "m*t", a copy that has it too."""
    if not isinstance(x, str) or x.isidentifier() or x in getattr(table, "columns", [x]):
        require_columns(table, x, *others)
        return table
    from linmeta.stats.formulas import evaluate, names_in, parse  # only a formula pays for importing SymPy

    formula = parse(x)
    names = names_in(formula)
    require_columns(table, *names, *others)
    values = np.broadcast_to(evaluate(formula, {name: numbers(table, name) for name in names}), len(table))
    distinct, position = np.unique(values, return_inverse=True)
    derived = table.assign(**{x: np.array([float(f"{value:.{_AXIS_DIGITS}g}") for value in distinct])[position]})
    derived.attrs["formulas"] = {x: names}
    return derived


def sources_of(table: pd.DataFrame, x: str) -> list[str]:
    """The columns from which `with_axis` made ``x``."""
    return list(table.attrs.get("formulas", {}).get(x, []))


def ceiling_of(table: pd.DataFrame, metric: str, given: Ceiling) -> float | None:
    """The value at which a metric saturates: as given, or as the table states it for that metric or for all."""
    if given != "auto":
        return given
    stated = [name for name in (f"{metric}_ceiling", "error_ceiling") if name in table]
    if not stated:
        return USUAL_CEILING
    ceiling = pd.Series(numbers(table, stated[0])).fillna(USUAL_CEILING).max()  # tables may have been joined
    return float(ceiling) if ceiling < math.inf else None


def floor_of(table: pd.DataFrame, given: float) -> float:
    """The value below which rounding sets a metric. It is higher in single precision."""
    is_single = "dtype" in table and "float32" in map(str, table["dtype"].unique())
    return max(given, _FLOAT32_FLOOR) if is_single else given


def estimator_names(table: pd.DataFrame, metric: str) -> pd.Series:
    """Each row's estimator. In a table that names none, the metric stands for the only one."""
    return table["estimator"] if "estimator" in table else pd.Series(metric, index=table.index)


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
    """The settings that take more than one value."""
    names = table.columns.tolist()
    before = names[: names.index("trial") if "trial" in names else 0]
    ignored = {*_NOT_SETTINGS, metric}
    if "linmeta" in table:  # from read_store, whose keys differ at each grid point
        ignored.add("key")
    distinct = {name: _count_distinct(table[name]) for name in {*before, *USUAL_SETTINGS}.intersection(names) - ignored}
    # Trials repeat a setting. What differs in every row is a measurement, or the index that a CSV file kept.
    if len(table) in distinct.values() and "trial" in table and table["trial"].nunique() > 1:
        distinct = {name: count for name, count in distinct.items() if count < len(table) or name in USUAL_SETTINGS}
    return [name for name in names if distinct.get(name, 0) > 1]


def _count_distinct(column: pd.Series) -> int:
    values = column.values
    is_number = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    if is_number and (values == values[0]).all():  # most settings are constant, which this finds sooner
        return 1
    return len(pd.unique(values))


def require_distinct_trials(table: pd.DataFrame, settings: list[str], metric: str) -> None:
    """Refuse to pool rows that these settings do not tell apart."""
    key = [name for name in dict.fromkeys(["estimator", *settings, "trial"]) if name in table]
    if (twice := table.duplicated(key, keep=False)).any():
        most = table[twice].reset_index(drop=True).groupby(key, observed=True, dropna=False).nunique().max()
        differing = [name for name in most.index[most > 1] if name not in (metric, "seconds")]
        raise ValueError(
            f"A trial appears twice at one setting{f', differing in {differing}' if differing else ''}. "
            "Put every column that sets a trial before 'trial', select one value of it, or number the trials apart."
        )


def other_settings(table: pd.DataFrame, x: str, metric: str) -> list[str]:
    """The settings that vary besides ``x``. A derived ``x``, such as m t, may move with one field."""
    varying = varying_settings(table, metric)
    others = [name for name in varying if name not in (x, *sources_of(table, x))]
    in_step = len(others) == 1 and table.groupby(x, observed=True)[others[0]].nunique(dropna=False).max() == 1
    return [] if in_step and x not in USUAL_SETTINGS and x not in varying and not sources_of(table, x) else others


def scores(table: pd.DataFrame, metric: str) -> tuple[Array, Array]:
    """The metric, with failed trials at the worst value: 1, or the largest seen. Also which trials failed."""
    values = numbers(table, metric)
    failed = ~np.isfinite(values)
    if "status" in table:
        stopped = has_status(table, lambda status: status not in FINISHED)
        if (stopped | failed).all() and not (failed | has_status(table, lambda status: status == "failed")).all():
            statuses = set(table["status"])
            raise ValueError(f"Column 'status' must say 'ok' for a trial that finished; it has {statuses}.")
        failed |= stopped
    if (values[~failed] < 0).any():
        raise ValueError(f"Column {metric!r} has negative values, which have no logarithm.")
    return np.where(failed, values[~failed].max(initial=1.0), values), failed


def has_status(table: pd.DataFrame, is_wanted: Callable[[object], bool]) -> Array:
    """Which rows have a status that passes a test. A row with no status has not."""
    position, statuses = table["status"].array.factorize()
    return np.array([*map(is_wanted, statuses), False])[position]  # no status has the position -1


def numbers(table: pd.DataFrame, column: str) -> Array:
    values = table[column]
    if values.dtype.kind in "mMc":  # NumPy would cast these without a word
        raise ValueError(f"Column {column!r} must hold numbers: it has {values.dtype}.")
    try:
        return np.asarray(values.to_numpy(np.float64, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {column!r} must hold numbers: {error}") from error


def codes(table: pd.DataFrame, column: str) -> Array:
    """A column's labels, of any type, numbered from 0."""
    return np.asarray(pd.factorize(table[column].array, use_na_sentinel=False)[0])


def crossed(first: Array, second: Array) -> Array:
    """The pairs of two sets of `codes`, numbered from 0 as they appear."""
    return np.asarray(pd.factorize(first * (second.max() + 1) + second)[0])


def points_along(table: pd.DataFrame, column: str) -> tuple[Array, Array]:
    """A column's distinct numbers, rising, and the position of each row's among them."""
    values = numbers(table, column)
    grid = np.unique(values)
    return grid, grid.searchsorted(values)


def limits(table: pd.DataFrame, x: str, metric: str) -> tuple[Array, Array] | None:
    """The values of ``x`` and the problem's limit for the metric at each, if the table has exactly one."""
    if f"{metric}_limit" not in table:
        return None
    grid, point = points_along(table, x)
    values = numbers(table, f"{metric}_limit")
    at_points = np.empty(len(grid))
    at_points[point] = values
    is_usable = (np.isfinite(at_points) & (at_points > 0)).all() and (values == at_points[point]).all()
    return (grid, at_points) if is_usable else None


def metric_name(table: pd.DataFrame, metric: str) -> str:
    """What a column measures: the name of the function that filled it, if the table records one."""
    recorded = table[f"{metric}_metric"].unique() if f"{metric}_metric" in table else []
    is_named = len(recorded) == 1 and isinstance(recorded[0], str) and recorded[0] not in ("", "<lambda>")
    return recorded[0].replace("_", " ").strip() if is_named else metric
