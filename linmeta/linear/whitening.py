"""Coordinates in which the features are isotropic. X is never transformed: bases and gradients are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.core.threads import serial_blas
from linmeta.linear.isotropy import looks_isotropic, overall_scale

_SAMPLED_ROWS = 2000  # enough for the order of magnitude of a column's spread
_TEXT_ROUNDING = 1e-10  # of the spreads: what is left of dependent columns that were once written as text
_FLOAT64_ROUNDING, _FLOAT32_ROUNDING = 2e-14, 1e-7  # of the sizes: what is left of columns computed from others
_CANCELLED = 1e-3  # a combination this far below its columns' spreads is a dependence, and not a large offset


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A map T from working coefficients to the user's, so that the working features are ``T' x``."""

    size: int
    forward: Any  # (d, size), or for a mere rescaling its diagonal as (d, 1), or None for the identity
    inverse: Array | None  # (size, d) if whitened
    eps: float  # of X
    condition: float = 1.0  # of X, once its columns have one scale

    @property
    def whitened(self) -> bool:
        return self.inverse is not None

    @property
    def precision(self) -> float:
        """The relative error of a product with the working features."""
        return self.eps * self.condition

    @property
    def squares_safely(self) -> bool:
        """Whether a second moment of the user's features can be transformed afterwards."""
        return _squares_safely(self.eps, self.condition)

    def to_user(self, U: Array) -> Array:
        if self.forward is None:
            return U
        return self.forward * U if self.inverse is None else self.forward @ U

    def from_user(self, basis: Array) -> Array:
        if self.forward is None:
            return basis
        return basis / self.forward if self.inverse is None else self.inverse @ basis

    def pull(self, gradient: Array) -> Array:
        """A gradient in the user's coefficients, as one in the working coefficients."""
        if self.forward is None:
            return gradient
        return self.forward * gradient if self.inverse is None else self.forward.T @ gradient

    def centred(self, means: Array, spreads: Array) -> "Coordinates":
        """The same whitened features, as a map from ``X - means`` and the intercept."""
        assert self.inverse is not None
        forward, inverse = self.forward.copy(), self.inverse.copy()
        forward[-1] += means @ forward[:-1]
        inverse[:, :-1] -= np.outer(inverse[:, -1], means)
        condition = np.linalg.norm(forward * np.append(spreads, 1.0)[:, None], 2)
        return Coordinates(self.size, forward, inverse, self.eps, max(float(condition), 1.0))


def choose_coordinates(backend: Backend, mean_squares: Array, whiten: bool | str) -> tuple[Backend, Coordinates]:
    """Whiten if asked to, or if "auto" and the features are not isotropic. Otherwise only rescale.

    The back end that comes back holds X in float64 if float32 products would lose the weak directions.
    """
    data = backend.tasks
    eps = float(np.finfo(backend.tasks.dtype).eps)
    if not np.count_nonzero(mean_squares):
        raise ValueError("X is all zero, so no task says anything about the subspace.")
    if whiten == "auto":
        with serial_blas():
            whiten = not looks_isotropic(data, mean_squares, backend.n_threads)
            whiten = whiten or _leans_on_the_intercept(backend, mean_squares)
    if whiten:
        return _whitening(backend, np.append(mean_squares, 1.0)[: backend.width])
    if (scale := overall_scale(mean_squares, data.X.shape[0])) == 1:
        return backend, Coordinates(backend.width, None, None, eps)
    scales = np.where(np.arange(backend.width) < data.n_features, 1 / scale, 1.0)
    return backend, Coordinates(backend.width, scales[:, None], None, eps)


def _leans_on_the_intercept(backend: Backend, mean_squares: Array) -> bool:
    """Whether the features explain much of the constant. One column of years is isotropic by itself."""
    if not backend.intercept:
        return False
    rows, d = backend.tasks.X.shape
    explained = np.sum(backend.column_means() ** 2) / mean_squares.mean()
    return bool(explained > min(0.3 + 2 * (d - 1) / rows, 0.9 * d))  # sampling alone gives d / rows


def _squares_safely(eps: float, condition: float) -> bool:
    return eps * condition**2 < eps**0.7


def _whitening(backend: Backend, mean_squares: Array) -> tuple[Backend, Coordinates]:
    rows = backend.tasks.X.shape[0]
    eps = float(np.finfo(backend.tasks.dtype).eps)
    scales = np.sqrt(np.where(mean_squares > 0, mean_squares, 1.0))[:, None]
    values, vectors = np.linalg.eigh(backend.row_moment() / rows / scales / scales.T)
    roots = np.sqrt(np.maximum(values, eps * values[-1]))
    real = np.ones(len(roots), bool)
    if not _squares_safely(eps, roots[-1] / roots[0]):
        if backend.tasks.dtype == np.float32:
            return _whitening(backend.in_float64(), mean_squares)
        # Squaring X lost its small singular values. A second pass, on roughly whitened rows, finds them.
        values, inner = np.linalg.eigh(backend.row_moment(transform=vectors / roots / scales) / rows)
        _, roots, rotation = np.linalg.svd(np.sqrt(np.maximum(values, 0))[:, None] * inner.T * roots)
        vectors = vectors @ rotation.T
        real = roots > _rounding_levels(backend, vectors / scales, roots.max())
    forward = vectors[:, real] / roots[real] / scales
    inverse = (vectors[:, real] * roots[real] * scales).T
    if not real.all():  # the data say nothing along null directions, so coefficients get no part of them
        null = np.linalg.qr(vectors[:, ~real] / scales)[0]
        forward -= null @ (null.T @ forward)
    return backend, Coordinates(len(inverse), forward, inverse, eps, float(roots.max() / roots[real].min()))


def _rounding_levels(backend: Backend, combinations: Array, largest: float) -> Array:
    """For each combination of the columns, the root mean square below which it is only rounding.

    The columns' spreads set the level, not their sizes, so an offset hides nothing that float64 can hold.
    """
    rows, d = backend.tasks.X.shape
    sample = backend.tasks.rows(np.linspace(0, rows - 1, min(rows, _SAMPLED_ROWS)).astype(np.int64))
    spreads = np.linalg.norm(combinations[:d] * sample.std(axis=0)[:, None], axis=0)
    levels = np.maximum(_TEXT_ROUNDING * spreads, _FLOAT64_ROUNDING * largest)
    with np.errstate(over="ignore"):
        once_float32 = np.array_equal(sample.astype(np.float32), sample)
    if once_float32:  # judged by the numbers, so that the type they are stored in does not matter
        levels = np.maximum(levels, np.minimum(_FLOAT32_ROUNDING, _CANCELLED * spreads))
    return np.asarray(levels)
