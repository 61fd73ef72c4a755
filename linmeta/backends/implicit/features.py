"""The X of an implicit problem, as users and estimators see it."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import NoReturn, Self, TypeVar

import numpy as np
from scipy.sparse.linalg import LinearOperator

from linmeta.backends.implicit.gaussian import LazyGaussian
from linmeta.core.arrays import Array, Data, Labels, to_host
from linmeta.core.threads import default_threads
from linmeta.data import Tasks, as_tasks

Sample = TypeVar("Sample")

NO_ENTRIES = (
    "This needs the entries of X, and an implicit X has only the products X @ P and X.T @ E. "
    "Use those, or draw the problem with implicit=False."
)


class ImplicitFeatures(LinearOperator):  # type: ignore[misc]
    """The Gaussian rows of all tasks, as a SciPy ``LinearOperator`` of shape (rows, d).

    It is one fixed matrix, drawn only along the vectors that it multiplies. ``X[a:b]`` is the rows of those tasks.

    Attributes
    ----------
    sizes : ndarray of shape (t,)
        The rows of each task. They follow one another in the order of y.
    n_directions : int
        The directions drawn so far. Each takes ``8 * (rows + d)`` bytes.
    """

    shape: tuple[int, int]

    def __init__(
        self, sizes: Array, d: int, ragged: bool, seed: tuple[int, ...], covariance_root: Array | None
    ) -> None:
        super().__init__(np.float64, (int(sizes.sum()), d))
        self.sizes = sizes
        self._ragged = ragged  # whether y is a list
        self._root = covariance_root
        self._matrix = LazyGaussian(int(sizes.sum()), d, seed)
        self._rows: Array | None = None  # of the matrix, if this is only a part of it

    @property
    def n_directions(self) -> int:
        return self._matrix.n_directions

    def check_room(self, count: int) -> None:
        """Raise a MemoryError unless a product with so many new vectors fits in memory."""
        self._matrix.check_room(count)

    def variances(self, combinations: Array | None = None) -> Array:
        """Under the law, the variance of each feature, or of each column's combination of them."""
        vectors = self._root if combinations is None else self._mixed(combinations.T)
        return np.ones(self.shape[1]) if vectors is None else np.vecdot(vectors, vectors)

    @cached_property
    def is_isotropic(self) -> bool:
        """Whether the law's covariance is a multiple of the identity."""
        root = self._root
        return root is None or np.allclose(root / (root[0, 0] or 1.0), np.eye(len(root)))

    def times(self, vectors: Array, n_threads: int) -> Array:
        """``X v`` for each row v, as rows."""
        products = self._matrix.product(self._mixed(vectors), transposed=False, n_threads=n_threads)
        return products if self._rows is None else products[:, self._rows]

    def transposed_times(self, vectors: Array, n_threads: int) -> Array:
        """``X' v`` for each row v, as rows."""
        if self._rows is not None:
            padded = np.zeros((len(vectors), self._matrix.shape[0]))
            padded[:, self._rows] = vectors
            vectors = padded
        return self._mixed(self._matrix.product(vectors, transposed=True, n_threads=n_threads))

    def _mixed(self, vectors: Array) -> Array:
        return vectors if self._root is None else vectors @ self._root

    def _matmat(self, P: Array) -> Array:
        return self.times(_real_rows(P), default_threads()).T

    def _rmatmat(self, E: Array) -> Array:
        return self.transposed_times(_real_rows(E), default_threads()).T

    def _rmatvec(self, vector: Array) -> Array:
        return self._rmatmat(vector.reshape(-1, 1))

    def copy(self) -> Self:
        """An X that agrees with this one on all products so far. From here on, the two are drawn apart."""
        other = copy.copy(self)
        other._matrix = self._matrix.copy()
        return other

    def part(self, rows: Array, sizes: Array) -> Self:
        """Some distinct rows of the same matrix, as tasks of the given sizes."""
        other = copy.copy(self)
        other.shape = (len(rows), self.shape[1])
        other.sizes = sizes
        other._rows = rows if self._rows is None else self._rows[rows]
        return other

    def __getitem__(self, tasks: slice) -> Self:
        if not isinstance(tasks, slice):
            raise TypeError(NO_ENTRIES)
        sizes = self.sizes[tasks]
        if len(sizes) == 0:
            raise ValueError(f"{tasks} holds none of the {len(self.sizes):,} tasks.")
        starts = (self.sizes.cumsum() - self.sizes)[tasks]
        return self.part(np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes), sizes)

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError(NO_ENTRIES)

    def __getattr__(self, name: str) -> NoReturn:
        advice = f" {NO_ENTRIES}" if hasattr(np.ndarray, name) else ""
        raise AttributeError(f"An implicit X has no attribute {name!r}.{advice}")

    def __repr__(self) -> str:
        rows, d = self.shape
        return f"<implicit X of {len(self.sizes):,} tasks: {rows:,} x {d:,}, {self.n_directions} directions drawn>"

    def as_tasks(self, y: Data | None, labels: Labels | None) -> Tasks:
        """These rows with their targets, which are checked as for an X of one feature."""
        t = len(self.sizes)
        column = np.zeros((self.shape[0], 1))
        if self._ragged:
            stand_in: Data = np.split(column, self.sizes.cumsum()[:-1])
        else:
            shape = (t, int(self.sizes[0]))
            if y is not None and (given := to_host(y).shape) != shape:
                raise ValueError(f"y has shape {given}, but this implicit X needs y of shape {shape}.")
            stand_in = column.reshape(*shape, 1)
        return replace(as_tasks(stand_in, y, labels, check_X=False), X=self)


def with_own_directions(sample: Sample) -> Sample:
    """A sample for one method alone. What it draws of an implicit X must not depend on the methods before it."""
    if not isinstance(X := getattr(sample, "X", None), ImplicitFeatures):
        return sample
    if isinstance(sample, tuple):
        return sample._replace(X=X.copy())  # type: ignore[attr-defined,no-any-return]
    own = copy.copy(sample)
    object.__setattr__(own, "X", X.copy())  # it may be frozen
    return own


def _real_rows(matrix: Array) -> Array:
    if np.iscomplexobj(matrix):
        raise ValueError("An implicit X multiplies real vectors only.")
    return np.asarray(matrix, dtype=np.float64).T
