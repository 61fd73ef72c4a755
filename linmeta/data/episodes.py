"""Tasks whose rows are split into a support set, to adapt on, and a query set, to score on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linmeta.core.arrays import Array, on_gpu, parts_to_host, to_host
from linmeta.core.parameters import check_count
from linmeta.data import Tasks, as_tasks
from linmeta.data.images import PooledImages, holds_images, index_images, label_axes, positions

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
        arrays, or rows with task labels. Class labels may be of any type. In place of a row of features there may
        be an image, of shape (height, width) or (height, width, channels).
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
        X, y = self.X_support, self.y_support
        return label_axes(X, y) == 1 if holds_images(X, y) else len(getattr(X, "shape", ())) == 2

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
        chosen = np.atleast_1d(np.arange(len(self))[which])
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        taken: dict[str, Any] = {
            name: _taken(part, chosen) for name, part in parts.items() if part is not None and name != "columns"
        }
        return replace(self, **taken)

    @classmethod
    def draw(
        cls,
        X: ArrayLike,
        y: ArrayLike,
        n_tasks: int,
        *,
        ways: int = 5,
        shots: int = 1,
        queries: int = 5,
        seed: int | Sequence[int] | np.random.Generator | None = None,
    ) -> "Episodes":
        """Draw classification tasks from labelled examples. Each gives its classes the labels 0 to ``ways - 1``.

        Images are not copied: the sets are `PooledImages`, which take 8 bytes a row.

        Parameters
        ----------
        X : array of shape (examples, features), (examples, height, width) or (examples, height, width, channels)
        y : array of shape (examples,)
            Class labels of any type.
        n_tasks, ways : int
            The number of tasks, and of classes in each.
        shots, queries : int
            The examples of each class in a support and a query set, which share none.
        seed : int or numpy.random.Generator, optional
        """
        check_count("n_tasks", n_tasks)
        check_count("ways", ways)
        check_count("shots", shots)
        check_count("queries", queries)
        if label_axes(X, y) != 1:
            raise ValueError("y must hold one class label for each example.")
        pool, X = index_images(X, y) if holds_images(X, y) else (None, X)
        data, classes = labelled_tasks(X, y)
        codes = data.targets.astype(np.int64)
        sizes = np.bincount(codes)
        if ways > len(sizes) or shots + queries > sizes.min():
            raise ValueError(
                f"{ways} ways with {shots + queries} examples each cannot be drawn from {len(sizes)} classes, "
                f"the smallest of which has {sizes.min()} (class {classes.tolist()[sizes.argmin()]!r})."
            )
        rng = np.random.default_rng(seed)
        drawn = np.array([rng.choice(len(sizes), ways, replace=False) for _ in range(n_tasks)])
        picks = np.array([[rng.choice(size, shots + queries, replace=False) for size in own] for own in sizes[drawn]])
        rows = np.argsort(codes, kind="stable")[picks + (np.cumsum(sizes) - sizes)[drawn][..., None]]
        sets = [part.reshape(n_tasks, -1) for part in np.split(rows, [shots], axis=2)]
        support, query = (data.X[own] if pool is None else PooledImages(pool, positions(data)[own]) for own in sets)
        labels = np.tile(np.arange(ways), (n_tasks, 1))
        return cls(support, labels.repeat(shots, axis=1), query, labels.repeat(queries, axis=1), columns=data.columns)

    @classmethod
    def split(
        cls,
        X: TaskData,
        y: TaskData | None,
        tasks: ArrayLike | None = None,
        *,
        support: float = 0.5,
        stratify: bool = False,
        images: bool | None = None,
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
        images : bool, optional
            Whether X holds images. By default it does if it has two or three axes for each entry of y.
        seed : int or numpy.random.Generator, optional
        """
        counted = isinstance(support, Integral)
        if not isinstance(support, Real) or not (support >= 1 if counted else 0 < support < 1):
            raise ValueError(f"support must be a number of rows, or a share between 0 and 1; got {support!r}.")
        pool = None
        if holds_images(X, y) if images is None else images:
            pool, X = index_images(X, y)
        data, classes = labelled_tasks(X, y, tasks) if stratify else (as_tasks(X, y, tasks), None)
        task, targets = np.repeat(np.arange(len(data)), data.sizes), data.targets
        keys = task if classes is None else task * len(classes) + targets.astype(np.int64)
        _, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        place = np.empty_like(cell)
        place[np.lexsort((np.random.default_rng(seed).random(len(cell)), cell))] = np.arange(len(cell))
        quota = support if counted else np.maximum(np.minimum(np.round(support * sizes), sizes - 1), 1)
        chosen = place < (np.cumsum(sizes) - sizes + quota)[cell]
        rows = data.rows(np.arange(len(task))) if pool is None else pool[positions(data)]
        values = targets if classes is None else classes[targets.astype(int)]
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


def _taken(part: Sets, tasks: Array) -> Sets:
    if isinstance(part, list | tuple):
        return [part[task] for task in tasks]
    return part[tasks] if isinstance(part, PooledImages) else part.take(tasks, 0)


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
