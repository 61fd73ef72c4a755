"""The random-effects model where its variation is not of low rank: array code on the host, for every back end.

A diagonal part D gives a task's rows the covariance ``s K = s I + X D X'`` beside that of W. Dividing the rows by
the Cholesky factor of K leaves the model of `Marginal`, so the likelihood is that of `batched`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linmeta.backends.array.linear import operations
from linmeta.backends.array.linear.backend import NamespaceBackend, Request
from linmeta.backends.array.linear.operations import Batch, Posterior, Results
from linmeta.backends.linear import Backend, Marginal, check_copy
from linmeta.core.arrays import Array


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
    """A float64 copy of a back end's tasks, with the intercept as a last column and the others centred.

    Parameters
    ----------
    backend : Backend
    centre : ndarray of shape (width,)
        What is taken from each column, as a multiple of the last. All 0 if there is no intercept.
    sample : ndarray of int, optional
        Take only these tasks, as they are. Otherwise a task with more rows than columns is shortened to the
        triangular factor of ``[X y]``, which changes no sum.
    """

    def __init__(self, backend: Backend, centre: Array, sample: Array | None = None) -> None:
        chosen = slice(None) if sample is None else sample
        sizes, width = backend.sizes[chosen], backend.width
        offsets = np.concatenate(([0], sizes.cumsum()))
        numbers = np.arange(offsets[-1]) + np.repeat(backend.starts[chosen] - offsets[:-1], sizes)
        check_copy(3 * len(numbers) * width)  # the rows as they are read, as they are joined, and as they are kept
        X, y = np.ones((len(numbers), width)), backend.tasks.targets[numbers]
        X[:, : backend.tasks.n_features] = backend.tasks.rows(numbers)
        if centre.any():
            X -= centre if backend.intercept else np.outer(X[:, -1], centre)
        if sample is None and sizes.max() > width + 1:
            X, y, offsets = _shortened(X, y, offsets)
        self.centre, self.X, self.offsets = centre, X, offsets
        self._counts = backend.counts[chosen].astype(np.float64)
        self._backend = NamespaceBackend(replace(backend.tasks, X=X, y=y, offsets=offsets, order=None))

    def _run(
        self, operation: Callable[..., Results], model: Array, variance: float, diagonal: Array | None
    ) -> tuple[list[Array], list[Array]]:
        centred = model.copy()
        centred[-1] += self.centre @ model
        return self._backend.run(Request(operation, (centred, np.asarray(variance), diagonal), (self._counts,)))

    def _uncentred(self, products: Array) -> Array:
        """Products with the centred columns, as products with the back end's."""
        return products + np.outer(self.centre, products[-1])

    def marginal(self, model: Array, variance: float, diagonal: Array) -> tuple[Marginal, Scores]:
        """`Backend.marginal` with a variance for each centred column. Residuals are those of the divided rows."""
        (descent, *sums), (means, covariances, *scores) = self._run(_marginal, model, variance, diagonal)
        marginal = Marginal._make([means, covariances, self._uncentred(descent), *sums[:4], *map(float, sums[4:])])
        return marginal, Scores(*scores)

    def scores(self, model: Array, variance: float) -> Scores:
        """The scores of a model that has no diagonal part."""
        return Scores(*self._run(_scores, model, variance, None)[1])

    def information(self, model: Array, variance: float, diagonal: Array | None) -> Information:
        sums = self._run(_information, model, variance, diagonal)[0]
        return Information(*(self._uncentred(self._uncentred(matrix).T) for matrix in sums))


def _shortened(X: Array, y: Array, offsets: Array) -> tuple[Array, Array, Array]:
    most = X.shape[1] + 1
    tasks = np.split(np.column_stack((X, y)), offsets[1:-1])
    rows = np.concatenate([np.linalg.qr(task, mode="r") if len(task) > most else task for task in tasks])
    sizes = np.minimum(np.diff(offsets), most)
    return rows[:, :-1].copy(), rows[:, -1].copy(), np.concatenate(([0], sizes.cumsum()))


def _independent_rows(b: Batch, variance: Array, diagonal: Array | None) -> tuple[Batch, float]:
    """The rows divided by the Cholesky factor of K, with zeros for padding, and the sum of log det K."""
    X = b.X if b.present.all() else b.X * b.present[..., None]
    if diagonal is None:
        return b._replace(X=X), 0.0
    factor = np.linalg.cholesky(X * (diagonal / variance) @ X.mT + np.eye(X.shape[1]))
    inverse = np.linalg.inv(factor)
    log_determinant = 2 * np.log(factor.diagonal(axis1=1, axis2=2)).sum()
    return b._replace(X=inverse @ X, y=(inverse @ b.y[..., None])[..., 0]), log_determinant


def _task_scores(b: Batch, tasks: Posterior, variance: Array) -> Scores:
    overlaps = tasks.Z.mT @ b.X
    absorbed = np.einsum("trd,trd->td", overlaps, tasks.P @ overlaps) / variance
    information = np.maximum(np.einsum("tmd,tmd->td", b.X, b.X) - absorbed, 0.0)
    return Scores(b.back(tasks.errors), information, np.vecdot(tasks.errors, tasks.errors), tasks.free)


def _marginal(b: Batch, model: Array, variance: Array, diagonal: Array, counts: Array) -> Results:
    b, log_determinant = _independent_rows(b, variance, diagonal)
    tasks = operations.posterior(b, model, variance, counts)
    *sums, log_gain = operations.marginal_sums(b, tasks)
    return (*sums, log_gain + log_determinant), (tasks.z, tasks.P, *_task_scores(b, tasks, variance))


def _scores(b: Batch, model: Array, variance: Array, diagonal: None, counts: Array) -> Results:
    b = _independent_rows(b, variance, diagonal)[0]
    return (), _task_scores(b, operations.posterior(b, model, variance, counts), variance)


def _information(b: Batch, model: Array, variance: Array, diagonal: Array | None, counts: Array) -> Results:
    b = _independent_rows(b, variance, diagonal)[0]
    tasks = operations.posterior(b, model, variance, counts)
    overlaps = tasks.Z.mT @ b.X
    shrunk = b.rows(tasks.P @ overlaps)
    rows, crosses = b.rows(b.X), b.back(tasks.errors)
    return (rows.T @ rows - b.rows(overlaps).T @ shrunk / variance, crosses.T @ crosses, shrunk.T @ shrunk), ()
