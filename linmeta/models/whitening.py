"""Coordinates in which a linear model does not depend on how its features were mixed."""

import numpy as np

from linmeta.core.arrays import Array
from linmeta.models.base import Units, location_and_scale, row_blocks

_MOST_FEATURES = 1000  # beyond this the d x d factorisations take seconds each
_ROWS_A_FEATURE = 2  # with fewer, the smallest sample variances are far below the true ones
_ROUNDING = 1e-10  # a direction with so small a share of the largest spread holds only rounding errors
_EXACT = 1e-6  # a constant that the features give to this precision is in their span


def linear_units(X: Array, y: Array, centred: bool, regression: bool) -> tuple[Units, Array | None]:
    """Units that whiten X, and, if it is not centred, the coefficients that give the constant 1, if any do.

    In regression y is centred whenever the model can express a constant.
    """
    centre, scale = location_and_scale(X, centred)
    Z = X - centre
    Z /= scale
    n, d = Z.shape
    whitening = _whiten(Z) if d <= _MOST_FEATURES and n >= _ROWS_A_FEATURE * d else None
    constant = None if centred else _constant(Z, whitening)
    y_centre, y_scale = map(float, location_and_scale(y, centred or constant is not None))
    if whitening is not None:
        whitening = whitening @ _canonical_axes(Z, whitening, (y - y_centre) / y_scale)
        whitening = np.pad(whitening, ((0, 0), (0, d - whitening.shape[1])))  # the model keeps its size
    units = (
        Units(centre, scale, y_centre, y_scale, whitening) if regression else Units(centre, scale, whitening=whitening)
    )
    return units, None if constant is None else constant / scale


def _whiten(Z: Array) -> Array:
    """A (d, rank) matrix W such that the second moment of Z W is the identity."""
    triangle = np.empty((0, Z.shape[1]))
    for block in row_blocks(Z):  # QR, since the Gram matrix would square the condition number
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    _, spreads, axes = np.linalg.svd(triangle / np.sqrt(len(Z)))
    kept = spreads > _ROUNDING * spreads[0]
    return axes[kept].T / spreads[kept]


def _constant(Z: Array, whitening: Array | None) -> Array | None:
    """Coefficients c with Z c = 1, as a column of ones or a full set of dummies gives."""
    means = Z.mean(axis=0)
    if whitening is None:
        steady = np.ptp(Z, axis=0) == 0
        coef = means * steady / max(np.sum(means[steady] ** 2), 1)
    else:
        coef = whitening @ (means @ whitening)
        coef += whitening @ ((1 - Z @ coef) @ Z @ whitening) / len(Z)  # one refinement, for ill-conditioned Z
    return coef if abs(Z @ coef - 1).max() < _EXACT else None


def _canonical_axes(Z: Array, whitening: Array, y: Array) -> Array:
    """A rotation of the whitened features that depends on the data alone.

    Whitening leaves a rotation open, and Adam treats each axis apart. These axes are the eigenvectors of a
    fourth moment, each signed to correlate positively with y, so any mixture of the features leads to them.
    """
    rank = whitening.shape[1]
    moment = np.zeros((rank, rank))
    start = 0
    for block in row_blocks(Z):
        white = block @ whitening
        weights = np.einsum("nd,nd->n", white, white) / max(rank, 1) + y[start : start + len(block)] ** 2
        moment += white.T * weights @ white
        start += len(block)
    axes = np.linalg.eigh(moment)[1]
    return axes * np.where(y @ Z @ whitening @ axes < 0, -1, 1)
