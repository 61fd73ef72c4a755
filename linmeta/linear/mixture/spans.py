"""The subspaces of a fitted mixture, as orthonormal bases over the user's features."""

import numpy as np

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.linear.bayes.subspace import slopes, strongest_basis
from linmeta.linear.mixture.likelihood import Mixture
from linmeta.linear.whitening import Coordinates

_ONLY_INTERCEPTS = 0.2  # the sine below which a direction counts as the intercept's alone
_CLEAR = 3.0  # times the squared length that noise gives an estimate


def _slopes(columns: Array, coordinates: Coordinates, backend: Backend) -> Array:
    return slopes(columns, coordinates) if backend.intercept else columns


def loading_span(loadings: Array, coordinates: Coordinates, backend: Backend) -> Array:
    """The span of one W, strongest direction first, without a direction that only the intercepts take."""
    sines = np.linalg.svd(_slopes(np.linalg.qr(loadings)[0], coordinates, backend), compute_uv=False)
    count = int(np.count_nonzero(sines > _ONLY_INTERCEPTS))
    return strongest_basis(_slopes(loadings, coordinates, backend), count, coordinates, backend.tasks.n_features)


def joint_span(mixture: Mixture) -> Array:
    """The directions in which some component's W or mean stands clear of its error of estimation. At least one."""
    backend, coordinates = mixture.pool.backend, mixture.pool.coordinates
    pairs = zip(mixture.frames, mixture.outside_steps, strict=True)
    standardised = np.hstack([frame.model @ np.linalg.cholesky(np.linalg.inv(errors)) for frame, errors in pairs])
    standardised = _slopes(standardised, coordinates, backend)
    noise_edge = np.sqrt(standardised.shape).sum()  # the largest singular value of a standard normal matrix
    clear = np.count_nonzero(np.linalg.svd(standardised, compute_uv=False) ** 2 > _CLEAR * noise_edge**2)
    return strongest_basis(standardised, max(int(clear), 1), coordinates, backend.tasks.n_features)
