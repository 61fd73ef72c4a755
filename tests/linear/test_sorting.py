"""However a table and its labels are held, its rows come out as a stable sort by label would leave them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from linmeta.data import as_tasks, copies, forms

LAYOUTS = {
    "column-major": np.asfortranarray,
    "columns reversed": lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "every other row": lambda X: X.repeat(2, axis=0)[::2],
    "one block": lambda X: pd.DataFrame(np.asfortranarray(X), copy=False),
    "one row-major block": lambda X: pd.DataFrame(X, copy=False),
    "a block a column": lambda X: pd.concat([pd.Series(column.copy()) for column in X.T], axis=1),
    "polars": pl.DataFrame,
    "chunks": lambda X: pa.concat_tables([pl.DataFrame(part).to_arrow() for part in np.split(X, [100])]),
}
NUMBERS = np.random.default_rng(0).choice([-128, -3, 0, 5, 6, 127], 300)
WORDS = np.array(["b", "é", "B", "a b", "10", "9"])[NUMBERS % 7 % 6]
LABELS = {
    "int8": (NUMBERS.astype(np.int8), NUMBERS),
    "swapped bytes": (NUMBERS.astype(">i4"), NUMBERS),
    "far apart": (NUMBERS * 2**55, NUMBERS * 2**55),
    "beyond int64": (huge := (NUMBERS + 128).astype(np.uint64) + 2**63, huge),
    "unused categories": (pd.Series(pd.Categorical(NUMBERS, range(-200, 200))), NUMBERS),
    "categorical index": (pd.CategoricalIndex(WORDS), WORDS),
    "objects": (WORDS.astype(object), WORDS),
    "polars text": (pl.Series(WORDS), WORDS),
    "polars categories": (pl.Series(WORDS).cast(pl.Categorical), WORDS),
    "polars enum": (pl.Series(WORDS).cast(pl.Enum(["unused", *np.unique(WORDS)[::-1].tolist()])), WORDS),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("d", "dtype"), [(1, "float64"), (7, "float32"), (8, "float64"), (19, "float32")])
def test_every_layout_is_sorted_stably(layout, d, dtype, monkeypatch):
    monkeypatch.setattr(forms, "_LONG_COLUMN", 1)
    monkeypatch.setattr(copies, "_THREAD_BYTES", 1)
    rng = np.random.default_rng(d)
    X, y, tasks = rng.standard_normal((2101, d)).astype(dtype), rng.standard_normal(2101), rng.integers(40, size=2101)
    for labels in tasks, np.sort(tasks):
        data = as_tasks(LAYOUTS[layout](X), y, labels, n_threads=2)
        order = np.argsort(labels, kind="stable")
        np.testing.assert_array_equal(data.rows(np.arange(len(X))), X[order], strict=True)
        np.testing.assert_array_equal(data.y, y[order])
        np.testing.assert_array_equal(data.like_input(data.y), y)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_long_table_of_mixed_types_names_its_missing_value(table):
    rows = np.arange(forms._LONG_COLUMN)
    columns = {"count": rows, "even": rows % 2 == 0, "share": (rows / 4).astype("float32")}
    data = as_tasks(table(columns), tasks=-rows)
    np.testing.assert_array_equal(data.X, np.column_stack(list(columns.values()))[::-1])
    with pytest.raises(ValueError, match=r"column 'gap' of task -5 \(row 5 of the input\)"):
        as_tasks(table(columns | {"gap": [None if row == 5 else 1 for row in rows]}), tasks=-rows)


@pytest.mark.parametrize("kind", LABELS)
def test_every_type_of_label_is_numbered_in_sorted_order(kind):
    held, plain = LABELS[kind]
    data = as_tasks(np.ones((300, 1)), np.arange(300), held)
    labels, sizes = np.unique(plain, return_counts=True)
    assert (data.labels.tolist(), data.sizes.tolist()) == (labels.tolist(), sizes.tolist())
    np.testing.assert_array_equal(data.y, np.argsort(plain, kind="stable"))


def test_long_tasks_of_two_precisions_are_joined_on_threads():
    parts = [np.random.default_rng(m).standard_normal((m, 8)).astype(kind) for m, kind in [(20_000, "f4"), (9, "f8")]]
    np.testing.assert_array_equal(as_tasks(parts, n_threads=2).X, np.concatenate(parts), strict=True)


@pytest.mark.parametrize("X", [np.ones((2, 1)), np.ones((2, 3, 1)), [np.ones((3, 1))] * 2])
def test_an_iterator_of_labels_is_refused_unread(X):
    labels = iter("ab")
    with pytest.raises(ValueError, match="tasks is an iterator"):
        as_tasks(X, tasks=labels)
    assert list(labels) == ["a", "b"]
