"""The random-effects model where its variation is not of low rank. It runs on the CPU, for every back end.

A diagonal part D gives a task's rows the covariance ``s K = s I + X D X'`` beside that of W. Dividing the rows by
the Cholesky factor of K leaves the model of `Marginal`, and so its compiled pass.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmeta.backends.cpu.linear.backend import CompiledBackend
from linmeta.backends.cpu.linear.dense_kernels import decorrelate_rows, score_tasks, shorten_tasks
from linmeta.backends.linear import Backend, Marginal, check_copy
from linmeta.core.arrays import Array, read_only
from linmeta.core.threads import share_out
from linmeta.data import Tasks
from linmeta.data.rows import rows_of

_THREAD_WORK = 2**18  # products that are worth a thread
_HELD_OVERLAPS = 2**18  # entries of the tasks' W' X' X that are held at a time


class Scores(NamedTuple):
    """What each task says about a coefficient of its own for each centred column x.

    V is the covariance of the task's targets, e their departure from the mean, and s the noise variance.
    """

    crosses: Array  # (t, width): s x' V^-1 e
    information: Array  # (t, width): s x' V^-1 x. The model expects s times this of the crosses' squares
    squares: Array  # (t,): as in `Marginal`
    freedom: Array  # (t,): likewise


class Information(NamedTuple):
    """`Scores` for all pairs of columns, summed over the tasks, in the back end's own coordinates."""

    expected: Array  # sum of s X' V^-1 X: s times Fisher's information on the mean
    observed: Array  # sum of c c', where c = s X' V^-1 e
    shared: Array  # sum of B B', where B = s X' V^-1 X W: how far the mean can stand in for the tasks' z


class DenseTasks:
    """A float64 copy of some back ends' tasks, with the intercept as a last column and the others centred.

    Parameters
    ----------
    backends : iterable of Backend
        Their tasks are joined.
    centre : ndarray of shape (width,)
        What is taken from each column, as a multiple of the last. All 0 if there is no intercept.
    sample : ndarray of int, optional
        Take only these tasks of each, as they are. Otherwise a task with more rows than columns is shortened to the
        triangular factor of ``[X y]``, which changes no sum.
    """

    def __init__(self, backends: Iterable[Backend], centre: Array, sample: Array | None = None) -> None:
        parts = []
        for backend in backends:
            parts.append(_centred_copy(backend, centre, sample))
        X, y, sizes, counts = map(np.concatenate, zip(*parts, strict=True))
        self.centre = centre
        self.X = X
        self.offsets = np.concatenate(([0], sizes.cumsum()))
        self._counts = counts
        self._tasks = Tasks(read_only(X), read_only(y), self.offsets, None, None, None, "list")
        self._n_threads = backend.n_threads
        self._shares = min(backend.n_threads, 1 + int(sizes @ sizes) * len(centre) // _THREAD_WORK)

    def _backend_on(self, X: Array, y: Array) -> Backend:
        backend = CompiledBackend(replace(self._tasks, X=read_only(X), y=read_only(y)), n_threads=self._n_threads)
        backend.all_counts = backend.counts = self._counts
        return backend

    @cached_property
    def _plain(self) -> Backend:
        return self._backend_on(self.X, self._tasks.targets)

    @cached_property
    def _divided(self) -> tuple[Array, Array, Backend]:
        """Room for the divided rows, which each pass overwrites, and a back end on it."""
        X = np.empty_like(self.X)
        y = np.empty(len(X))
        return X, y, self._backend_on(X, y)

    def _independent_rows(self, variance: float, diagonal: Array | None) -> tuple[Backend, float]:
        """The rows divided by the Cholesky factor of K, and the sum of log det K."""
        if diagonal is None:
            return self._plain, 0.0
        X, y, backend = self._divided
        ratios = diagonal / variance
        log_determinants = np.empty(len(self._tasks))

        def work(first: int, last: int) -> None:
            offsets = self.offsets[first : last + 1]
            decorrelate_rows(self._tasks.X, self._tasks.y, offsets, ratios, X, y, log_determinants[first:last])

        share_out(work, len(self._tasks), self._shares)
        return backend, float(log_determinants.sum())

    def _centred(self, model: Array) -> Array:
        """A model of the back end's columns, as one of the centred columns."""
        centred = model.copy()
        centred[-1] += self.centre @ model
        return centred

    def _uncentred(self, products: Array) -> Array:
        """Products with the centred columns, as products with the back end's."""
        return products + np.outer(self.centre, products[-1])

    def marginal(self, model: Array, variance: float, diagonal: Array | None) -> tuple[Marginal, Scores]:
        """`Backend.marginal` with a variance for each centred column. Residuals are those of the divided rows."""
        rows, log_determinant = self._independent_rows(variance, diagonal)
        model = self._centred(model)
        sums = rows.marginal(model, variance, covariances=True)
        t, r = sums.means.shape
        crosses, information, squares = _scores(rows, model, variance, sums, 0, t, np.empty((1, r, len(model))))
        freedom = np.maximum(self._counts - r + np.einsum("tcc->t", sums.covariances), 0.0)
        marginal = sums._replace(descent=self._uncentred(sums.descent), log_gain=sums.log_gain + log_determinant)
        return marginal, Scores(crosses, np.maximum(information, 0.0), squares, freedom)

    def information(self, model: Array, variance: float, diagonal: Array | None) -> Information:
        rows = self._independent_rows(variance, diagonal)[0]
        model = self._centred(model)
        sums = rows.marginal(model, variance, covariances=True)
        t, r = sums.means.shape
        width = len(model)
        expected = rows.tasks.X.T @ rows.tasks.X
        observed, shared = np.zeros((2, width, width))
        step = 1 + _HELD_OVERLAPS // ((r + 1) * width)
        for first in range(0, t, step):
            last = min(first + step, t)
            overlaps = np.empty((last - first, r, width))
            crosses = _scores(rows, model, variance, sums, first, last, overlaps)[0]
            shrunk = (sums.covariances[first:last] @ overlaps).reshape(-1, width)
            expected -= overlaps.reshape(-1, width).T @ shrunk / variance
            observed += crosses.T @ crosses
            shared += shrunk.T @ shrunk
        return Information(*(self._uncentred(self._uncentred(matrix).T) for matrix in (expected, observed, shared)))


def _centred_copy(backend: Backend, centre: Array, sample: Array | None) -> tuple[Array, Array, Array, Array]:
    """The rows and targets that `DenseTasks` keeps of one back end, with the tasks' sizes and counts."""
    chosen = slice(None) if sample is None else sample
    sizes = backend.sizes[chosen]
    width = backend.width
    numbers, offsets = rows_of(backend.starts[chosen], sizes)
    check_copy(2 * len(numbers) * width)  # the rows as they are kept, and as they are read, joined or divided
    X = np.ones((len(numbers), width))
    X[:, : backend.tasks.n_features] = backend.tasks.rows(numbers)
    y = backend.tasks.targets[numbers]
    if centre.any():
        X -= centre if backend.intercept else np.outer(X[:, -1], centre)
    if sample is None and sizes.max() > width:
        shorten_tasks(X, y, offsets)
        X, y = X[: offsets[-1]].copy(), y[: offsets[-1]].copy()
    return X, y, np.diff(offsets), backend.counts[chosen]


def _scores(
    rows: Backend, model: Array, variance: float, sums: Marginal, first: int, last: int, overlaps: Array
) -> tuple[Array, Array, Array]:
    """`score_tasks` on a range of tasks: their crosses, information and squares."""
    tasks = rows.tasks
    crosses, information = np.empty((2, last - first, len(model)))
    squares = np.empty(last - first)
    posterior = sums.means[first:last], sums.covariances[first:last]
    given = tasks.X, tasks.y, tasks.offsets[first : last + 1], model.T.copy(), float(variance)
    score_tasks(*given, *posterior, crosses, information, squares, overlaps)
    return crosses, information, squares
