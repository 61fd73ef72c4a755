"""The subspaces of a fitted mixture, as orthonormal bases over the user's features."""

import numpy as np

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.linear.algebra import orthonormalize
from linmeta.linear.mixture.likelihood import Mixture
from linmeta.linear.whitening import Coordinates

_ONLY_INTERCEPTS = 0.2  # the sine below which a direction counts as the intercept's alone
_CLEAR = 3.0  # times the squared length that noise gives an estimate


def _slopes(columns: Array, coordinates: Coordinates, backend: Backend) -> Array:
    """What is left of some functions, in working coordinates, without their means over the rows."""
    if not backend.intercept:
        return columns
    constant = orthonormalize(coordinates.from_user(np.eye(backend.width)[:, -1:]))
    return np.asarray(columns - constant @ (constant.T @ columns))


def _basis(slopes: Array, count: int, coordinates: Coordinates, backend: Backend) -> Array:
    d = backend.tasks.n_features
    if not count:
        return np.empty((d, 0))
    strongest = np.linalg.svd(slopes, full_matrices=False)[0][:, :count]
    return orthonormalize(coordinates.to_user(strongest)[:d])


def own_span(loadings: Array, coordinates: Coordinates, backend: Backend) -> Array:
    """The span of one W, strongest direction first, without a direction that only the intercepts take."""
    sines = np.linalg.svd(_slopes(np.linalg.qr(loadings)[0], coordinates, backend), compute_uv=False)
    count = int(np.count_nonzero(sines > _ONLY_INTERCEPTS))
    return _basis(_slopes(loadings, coordinates, backend), count, coordinates, backend)


def joint_span(mixture: Mixture) -> Array:
    """The directions in which some component's W or mean stands clear of its error of estimation. At least one."""
    backend, coordinates = mixture.pool.backend, mixture.pool.coordinates
    standardised = [
        component.model @ np.linalg.cholesky(np.linalg.inv(scoring.outside_steps))
        for component, scoring in zip(mixture.components, mixture.scorings, strict=True)
    ]
    slopes = _slopes(np.hstack(standardised), coordinates, backend)
    noise_edge = np.sqrt(slopes.shape).sum()  # the largest singular value of a standard normal matrix
    clear = np.count_nonzero(np.linalg.svd(slopes, compute_uv=False) ** 2 > _CLEAR * noise_edge**2)
    return _basis(slopes, max(int(clear), 1), coordinates, backend)
