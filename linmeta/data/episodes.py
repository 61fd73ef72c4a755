"""Tasks whose rows are split into a support set, to adapt on, and a query set, to score on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linmeta.core.arrays import Array, on_gpu, parts_to_host, to_host
from linmeta.data import Tasks, as_tasks

TaskData = ArrayLike | Sequence[ArrayLike]  # an array or table, or one for each task
# Generators give arrays. Naming lists and tables here too would make every reader of a field rule them out.
Sets: TypeAlias = Array | Any


@dataclass(frozen=True, repr=False, eq=False)
class Episodes:
    """Support and query sets of the same tasks.

    Attributes
    ----------
    X_support, y_support, X_query, y_query
        Each pair in any of the three input forms: (tasks, samples, features) arrays, lists of per-task
        arrays, or rows with task labels. Class labels may be of any type.
    coef : ndarray of shape (tasks, parameters), optional
        The true parameters, where a generator knows them.
    group : ndarray of shape (tasks,), optional
        The subspace or domain that each task came from. No estimator reads it, or ``coef``.
    tasks_support, tasks_query : array-like, optional
        The task labels, if the data comes as rows.
    columns : pandas.Index, optional
        The features' names, where X has none of its own. `split` keeps those of a table here.
    """

    X_support: Sets
    y_support: Sets
    X_query: Sets
    y_query: Sets
    coef: Array | None = None
    group: Array | None = None
    tasks_support: ArrayLike | None = None
    tasks_query: ArrayLike | None = None
    columns: pd.Index | None = None

    @property
    def _in_rows(self) -> bool:
        return len(getattr(self.X_support, "shape", ())) == 2

    def __len__(self) -> int:
        if not self._in_rows:
            return len(self.X_support)
        return 1 if self.tasks_support is None else len(set(np.asarray(self.tasks_support)))

    def __repr__(self) -> str:
        return f"Episodes({len(self)} tasks)"

    def __getitem__(self, which: int | slice | Sequence[int] | Array) -> "Episodes":
        """The tasks at a slice, a mask or an array of positions."""
        if self._in_rows:
            raise TypeError("Episodes given as rows cannot be indexed: select the rows instead.")
        positions = np.atleast_1d(np.arange(len(self))[which])
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {
            name: [part[i] for i in positions] if isinstance(part, list | tuple) else part.take(positions, 0)
            for name, part in parts.items()
            if part is not None and name != "columns"
        }
        return replace(self, **taken)

    @classmethod
    def split(
        cls,
        X: TaskData,
        y: TaskData | None,
        tasks: ArrayLike | None = None,
        *,
        support: float = 0.5,
        stratify: bool = False,
        seed: int | np.random.Generator | None = None,
    ) -> "Episodes":
        """Split each task's rows at random. The result holds lists, in the order of the sorted task labels.

        Parameters
        ----------
        X, y, tasks
            Task data in any of the three input forms.
        support : int or float
            The number of rows in each support set, or their share. A share leaves the support set at least
            one row, and the query set too if there are two.
        stratify : bool
            Treat y as class labels, and apply ``support`` to each class of each task.
        seed : int or numpy.random.Generator, optional
        """
        counted = isinstance(support, Integral)
        if not isinstance(support, Real) or not (support >= 1 if counted else 0 < support < 1):
            raise ValueError(f"support must be a number of rows, or a share between 0 and 1; got {support!r}.")
        data, classes = labelled_tasks(X, y, tasks) if stratify else (as_tasks(X, y, tasks), None)
        task, targets = np.repeat(np.arange(len(data)), data.sizes), data.targets
        keys = task if classes is None else task * len(classes) + targets.astype(np.int64)
        _, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        place = np.empty_like(cell)
        place[np.lexsort((np.random.default_rng(seed).random(len(cell)), cell))] = np.arange(len(cell))
        quota = support if counted else np.maximum(np.minimum(np.round(support * sizes), sizes - 1), 1)
        chosen = place < (np.cumsum(sizes) - sizes + quota)[cell]
        rows, values = (data.rows(np.arange(len(task))), targets if classes is None else classes[targets.astype(int)])
        parts = [
            np.split(array[mask], np.cumsum(np.bincount(task[mask], minlength=len(data)))[:-1])
            for mask in (chosen, ~chosen)
            for array in (rows, values)
        ]
        return cls(
            parts[0],
            parts[1],
            parts[2],
            parts[3],
            tasks_support=data.labels,
            tasks_query=data.labels,
            columns=data.columns,
        )


def labelled_tasks(X: Any, y: Any, tasks: Any = None) -> tuple[Tasks, Array]:
    """`as_tasks` for class labels of any type: the targets are positions among the sorted classes."""
    if y is None:
        raise ValueError("y is missing: give one class label for each row of X.")
    y = parts_to_host(y) if isinstance(y, list | tuple) or not on_gpu(y) else to_host(y)
    nested = not isinstance(y, pd.DataFrame) and len(y) > 0 and to_host(next(iter(y))).ndim > 0
    ragged = nested and getattr(y, "ndim", 1) == 1
    parts = [to_host(part) for part in y] if ragged else [np.asarray(y)]
    codes, classes = pd.factorize(
        np.concatenate([part.ravel() for part in parts if part.size] or [np.empty(0)]), sort=True
    )
    if (codes < 0).any():
        raise ValueError("y has a missing class label.")
    if classes.dtype.kind == "f" and not (np.isfinite(classes) & (classes == np.round(classes))).all():
        raise ValueError("y holds continuous values, but the model is a classifier and needs class labels.")
    pieces = np.split(codes, np.cumsum([part.size for part in parts])[:-1])
    coded = [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]
    return as_tasks(X, coded if ragged else coded[0], tasks), classes
