"""The posterior variance of a task's mean at each new row."""

import numpy as np

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array


def posterior_spread(backend: Backend, W: Array, covariances: Array) -> Array:
    """The variance of ``x' W z``, from the covariance of z for each of the back end's tasks."""
    values, vectors = np.linalg.eigh(covariances)
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
    return np.asarray(sum(backend.predict(W, root, np.arange(len(roots))) ** 2 for root in roots.transpose(2, 0, 1)))


def dense_spread(
    backend: Backend, positions: Array, task_rows: tuple[Array, Array], centre: Array,
    W: Array, diagonal: Array, variance: float,
) -> Array:  # fmt: skip
    """The same with a diagonal part. The covariances would take t d^2 numbers, so they come from the tasks' rows.

    ``task_rows`` holds the fitted tasks' rows and their offsets. They, W and the diagonal belong to centred columns.
    """
    known, offsets = task_rows
    spread = np.empty(backend.sizes.sum())
    for position, start, size in zip(positions, backend.starts, backend.sizes, strict=True):
        seen = known[offsets[position] : offsets[position + 1]]
        rows = np.ones((size, backend.width))
        rows[:, : backend.tasks.n_features] = backend.tasks.rows(np.arange(start, start + size))
        rows -= centre
        links = seen * diagonal + seen @ W @ W.T
        covariance = links @ seen.T + variance * np.eye(len(seen))
        explained = np.linalg.solve(np.linalg.cholesky(covariance), links)
        prior = rows**2 @ diagonal + np.sum((rows @ W) ** 2, axis=1)
        spread[start : start + size] = prior - np.sum((rows @ explained.T) ** 2, axis=1)
    return np.maximum(spread, 0)
