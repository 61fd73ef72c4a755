"""From a fitted model in working coordinates to an orthonormal basis over the user's features."""

import math

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.algebra import orthonormalize, spectrum
from linmeta.linear.bayes.likelihood import Point
from linmeta.linear.bayes.sample import constant_function
from linmeta.linear.whitening import Coordinates

_CLEAR_MARGIN = 1.2  # over the largest singular value that noise gives, for the error of the standard errors
_EDGE_DEVIATIONS = 4  # that singular value is sqrt(d), give or take less than 1


def slopes(columns: Array, coordinates: Coordinates) -> Array:
    """What is left of some functions without their means over the rows. Only for a model with an intercept."""
    constant = orthonormalize(constant_function(coordinates))
    return np.asarray(columns - constant @ (constant.T @ columns))


def strongest_basis(columns: Array, count: int, coordinates: Coordinates, d: int) -> Array:
    """The strongest directions of some columns, over the user's d features."""
    if not count:
        return np.empty((d, 0))
    strongest = np.linalg.svd(columns, full_matrices=False)[0][:, :count]
    return orthonormalize(coordinates.to_user(strongest)[:d])


def shared_subspace(point: Point, automatic: bool) -> tuple[Array, int]:
    """``basis_`` and ``rank_``."""
    sample, model = point.sample, point.model
    coordinates, d, intercept = sample.coordinates, sample.width - sample.intercept, sample.intercept
    rank = count = point.rank
    intercepts_vary = False
    if intercept:
        model = slopes(model, coordinates)
        intercepts_vary = bool(np.linalg.norm(point.axes.T @ orthonormalize(sample.constant)) ** 2 > 0.5)
    if automatic:  # the mean may add a direction to W's, and one of W's may be the intercept alone
        values, vectors = spectrum(point.outer)
        standardised = model @ vectors / np.sqrt(values)
        if point.metric is not None:
            standardised = np.linalg.solve(np.linalg.cholesky(point.metric), standardised)
        in_standard_errors = np.linalg.svd(standardised, compute_uv=False)
        clear = np.count_nonzero(
            in_standard_errors > _CLEAR_MARGIN * (math.sqrt(d) + _EDGE_DEVIATIONS) * point.inflation()
        )
        count = int(np.clip(clear, rank - intercepts_vary, rank + 1))
    count = max(1, min(count, coordinates.size - intercept))
    return strongest_basis(model, count, coordinates, d), max(rank, count)
