"""Tables and labels from pandas, polars and Arrow."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from linmeta.data import as_tasks, split_task_column

TABLES = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
DAYS = [datetime.date(2020, 1, day) for day in (3, 1, 2)]
TIMES = [datetime.datetime(2020, 1, day, tzinfo=datetime.UTC) for day in (3, 1, 2)]


def positions(given, fitted):
    known = as_tasks(np.ones((len(fitted), 1, 1)), tasks=fitted).labels
    return as_tasks(np.ones((len(given), 1, 1)), tasks=given).positions_in(known).tolist()


@TABLES
def test_every_table_gives_the_same_rows(table):
    columns = {"n": [1, 2, 2**60], "school": ["b", "a", "b"], "yes": [True, False, True], "cost": [Decimal("1.5")] * 3}
    X, tasks = split_task_column(table(columns), None, "school")
    data = as_tasks(X, tasks=tasks)
    np.testing.assert_array_equal(data.rows(np.arange(3)), [[2, 0, 1.5], [1, 1, 1.5], [2.0**60, 1, 1.5]])
    assert (data.labels.tolist(), data.columns.tolist()) == (["a", "b"], ["n", "yes", "cost"])
    assert as_tasks([X, X]).columns.tolist() == ["n", "yes", "cost"]
    assert as_tasks(table({"a": np.ones(3, "float32")})).dtype == np.float32


@TABLES
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (["1", "2", "3"], "'b' of X holds text"),
        (DAYS, "'b' of X holds [dD]ate"),
        ([1, None, 2], "NaN or infinity in column 'b'"),
        ([True, None, False], "NaN or infinity in column 'b'"),
    ],
)
def test_a_column_that_is_not_numbers_is_named(table, values, cause):
    with pytest.raises(ValueError, match=cause):
        as_tasks(table({"a": [1.0, 2, 3], "b": values}))


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"b": pd.Categorical([1, 2])}),
        pl.DataFrame({"b": pl.Series(["1", "2"], dtype=pl.Categorical)}),
        pa.table({"b": pa.array([1, 2]).dictionary_encode()}),
    ],
)
def test_category_codes_are_not_taken_for_amounts(table):
    with pytest.raises(ValueError, match="'b' of X holds categories"):
        as_tasks(table)


@pytest.mark.parametrize("hold", [list, np.array, lambda rows: np.array(rows, dtype=object), pd.DataFrame])
def test_a_task_column_by_position(hold):
    X, tasks = split_task_column(hold([[1.5, 7, 2], [2.5, 8, 3]]), None, 1)
    assert (np.asarray(X).tolist(), list(tasks)) == ([[1.5, 2], [2.5, 3]], [7, 8])


@pytest.mark.parametrize(
    ("X", "tasks", "column", "cause"),
    [
        (pl.DataFrame({"a": [1]}), None, "b", "no such columns: it has 'a'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, "a", "2 such columns"),
        (pd.DataFrame({"a": [1]}), [0], "a", "given twice"),
        (np.ones((2, 2)), None, "a", "set_output"),
        (np.ones((2, 2)), None, 2, "only 2 columns"),
        (np.ones((2, 2)), None, ["a"], "one column"),
        (np.ones((2, 2, 2)), None, 0, "2-D"),
        (np.full((2, 2), 2e7, "float32"), None, 0, "too large for float32"),
        (pl.LazyFrame({"a": [1]}), None, "a", "collect"),
    ],
)
def test_a_bad_task_column_is_named(X, tasks, column, cause):
    with pytest.raises(ValueError, match=cause):
        split_task_column(X, tasks, column)


@pytest.mark.parametrize("values", [[3, 1, 2], [0.3, 0.1, 0.2], ["c", "a", "b"], DAYS, TIMES])
@pytest.mark.parametrize(
    "hold",
    [
        np.array,
        pd.Categorical,
        pl.Series,
        pa.array,
        lambda values: pa.chunked_array([values]),
        lambda values: pa.chunked_array([values]).dictionary_encode(),
        lambda values: pd.Series(values).convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_labels_are_found_however_they_are_held(values, hold):
    assert positions(hold(values[::-1]), values) == positions(values[::-1], hold(values)) == [2, 1, 0]
    assert positions(hold(values), values[:2]) == [0, 1, -1]


@pytest.mark.parametrize(
    ("given", "fitted", "expected"),
    [
        ([2.0, 1.0, 2.5], [1, 2], [1, 0, -1]),
        (np.float32([0.2, 0.1]), [0.1, 0.2], [1, 0]),
        (pd.to_datetime(DAYS), DAYS, [0, 1, 2]),
        ([1, "new"], [0, 1], [1, -1]),
        (["new"], [0, 1], [-1]),
    ],
)
def test_equal_labels_are_one_task(given, fitted, expected):
    assert positions(given, fitted) == expected


@pytest.mark.parametrize(
    ("given", "fitted"),
    [
        (["1", "2"], [1, 2]),
        ([1, 2], ["001", "002"]),
        ([1, "2"], [1, 2]),
        (["1"], [1.0, 2.0]),
        (["north", "south"], [0, 1]),
        ([b"a"], ["a"]),
        ([str(day) for day in DAYS], DAYS),
        (TIMES, DAYS),
        ([("a", "1")], [("a", 1)]),
    ],
)
def test_labels_of_another_type_are_refused(given, fitted):
    with pytest.raises(ValueError, match="Convert them to one type"):
        positions(given, fitted)


@pytest.mark.parametrize("tasks", [pl.Series([1, None]), pa.chunked_array([["a", None]]).dictionary_encode()])
def test_a_null_label_is_refused(tasks):
    with pytest.raises(ValueError, match="missing label for row 1"):
        as_tasks(np.ones((2, 1)), tasks=tasks)
