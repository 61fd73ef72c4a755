"""The rows of all tasks, and where each task starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array, as_floats, namespace, parts_to_host, scattered, to_host
from linmeta.data.matching import find_labels

Form = Literal["stack", "list", "rows", "single"]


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

    def between(self, tasks: slice) -> "Tasks":
        """A view of some consecutive tasks, as a list without labels. The rows of X must be in task order."""
        offsets = self.offsets[tasks.start : tasks.stop + 1]
        rows = slice(offsets[0], offsets[-1])
        return Tasks(self.X[rows], self.targets[rows], offsets - offsets[0], None, None, self.columns, "list")

    def like_input(self, values: Array) -> Any:
        """Arrange per-row values, given in task order, as the user's rows were."""
        if self.input_order is not None:
            return scattered(values, self.input_order)
        if self.form == "stack":
            return namespace(values).reshape(values, (len(self), int(self.sizes[0]), *values.shape[1:]))
        if self.form == "list":
            return [values[start:stop, ...] for start, stop in pairwise(self.offsets.tolist())]
        return values

    def placed_like_input(self, values: Array, put: Callable[[Array], Any]) -> Any:
        """`like_input`, moved to a device by one call of ``put``, however many tasks there are."""
        return self.like_input(put(values)) if self.form == "list" else put(self.like_input(values))

    def in_task_order(self, values: Any, name: str) -> Array:
        """One number for each row, laid out as the user's rows were, in task order: the inverse of `like_input`."""
        parts = parts_to_host(values) if self.form == "list" else [values]
        flat = np.concatenate([as_floats(part, name).ravel() for part in parts]).astype(np.float64)
        if len(flat) != self.X.shape[0]:
            raise ValueError(f"{name} has {len(flat)} values, but X has {self.X.shape[0]} rows.")
        return flat if self.input_order is None else flat[self.input_order]

    def check_finite(self) -> None:
        """Raise a ValueError that names the first NaN or infinity in X, if there is one."""
        count, step = self.X.shape[0], 1 + 2**18 // self.n_features
        for start in range(0, count, step):
            finite = np.isfinite(to_host(self.X[start : min(start + step, count), :]))
            if not finite.all():
                row, column = (np.argwhere(~finite)[0] + [start, 0]).tolist()
                row = row if self.order is None else int(np.argmax(self.order == row))
                name = column if self.columns is None else self.columns.tolist()[column]
                raise ValueError(f"X has NaN or infinity in column {name!r} of {self.locate(row)}.")

    def check_features(self, n_features: int, columns: Sequence[Any] | Array | None) -> None:
        """Raise a ValueError unless these tasks have the features that an estimator was fitted on."""
        if columns is not None and self.columns is not None:
            check_columns(list(columns), self.columns.tolist(), "X's columns differ from those seen in fit")
        if self.n_features != n_features:
            raise ValueError(f"X has {self.n_features} features, but the fit had {n_features}.")

    def positions_in(self, known: pd.Index) -> Array:
        """Each task's position among the labels of a fit: -1 where the label is unknown."""
        if self.labels is not None:
            return find_labels(self.labels, known)
        if len(self) != len(known):
            raise ValueError(
                f"X holds {len(self)} task(s), but the fit has {len(known)}. "
                "Say which they are with tasks= or task_column=, or use adapt for new tasks."
            )
        return np.arange(len(self))

    def locate(self, row: int) -> str:
        """Where a row, numbered in task order, stands in the user's data."""
        task = int(np.searchsorted(self.offsets, row, side="right")) - 1
        label = task if self.labels is None else self.labels[[task]].tolist()[0]
        if self.form == "rows":
            return f"task {label!r} (row {row if self.input_order is None else self.input_order[row]} of the input)"
        return f"task {label!r} (its row {row - self.offsets[task]})"


def rows_of(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """The numbers of some tasks' rows, and the offsets that these tasks have once they are put together."""
    offsets = np.concatenate(([0], sizes.cumsum()))
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes), offsets


def check_columns(expected: list[Any], given: list[Any], problem: str) -> None:
    """Raise a ValueError, which starts with ``problem``, unless two lists of column names are equal."""
    if given != expected:
        missing = [name for name in expected if name not in given]
        extra = [name for name in given if name not in expected]
        cause = f"missing {missing}, unexpected {extra}" if missing or extra else f"the order was {expected}"
        raise ValueError(f"{problem}: {cause}.")
