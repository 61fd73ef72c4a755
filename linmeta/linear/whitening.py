"""Coordinates in which the features are isotropic. X is never transformed: bases and gradients are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import Backend
from linmeta.linear.isotropy import looks_isotropic, overall_scale
from linmeta.threads import serial_blas


@dataclass(frozen=True)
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
        return self.pull(U) if self.inverse is None else np.asarray(self.forward @ U)

    def from_user(self, basis: Array) -> Array:
        if self.forward is None:
            return basis
        return basis / self.forward if self.inverse is None else self.inverse @ basis

    def pull(self, gradient: Array) -> Array:
        """A gradient in the user's coefficients, as one in the working coefficients."""
        if self.forward is None:
            return gradient
        return self.forward * gradient if self.inverse is None else self.forward.T @ gradient


def choose_coordinates(backend: Backend, mean_squares: Array, whiten: bool | str) -> Coordinates:
    """Whiten if asked to, or if "auto" and the features are not isotropic. Otherwise only rescale."""
    data, eps = backend.tasks, float(np.finfo(backend.tasks.dtype).eps)
    if not mean_squares.any():
        raise ValueError("X is all zero, so no task says anything about the subspace.")
    if whiten == "auto":
        with serial_blas():
            whiten = not looks_isotropic(data, mean_squares, backend.n_threads)
    if whiten:
        return _whitening(backend, np.append(mean_squares, 1.0)[: backend.width], eps)
    if (scale := overall_scale(mean_squares, data.X.shape[0])) == 1:
        return Coordinates(backend.width, None, None, eps)
    scales = np.where(np.arange(backend.width) < data.n_features, 1 / scale, 1.0)
    return Coordinates(backend.width, scales[:, None], None, eps)


def _squares_safely(eps: float, condition: float) -> bool:
    return eps * condition**2 < eps**0.7


def _whitening(backend: Backend, mean_squares: Array, eps: float) -> Coordinates:
    rows, scales = backend.tasks.X.shape[0], np.sqrt(np.where(mean_squares > 0, mean_squares, 1.0))[:, None]
    values, vectors = np.linalg.eigh(backend.row_moment() / rows / scales / scales.T)
    roots = np.sqrt(np.maximum(values, eps * values[-1]))
    if not _squares_safely(eps, roots[-1] / roots[0]):
        # Squaring X lost its small singular values. A second pass, on roughly whitened rows, finds them.
        values, inner = np.linalg.eigh(backend.row_moment(transform=vectors / roots / scales) / rows)
        _, roots, rotation = np.linalg.svd(np.sqrt(np.maximum(values, 0))[:, None] * inner.T * roots)
        vectors = vectors @ rotation.T
    real = roots > max(1e-10, 16 * eps) * roots.max()
    forward, inverse = vectors[:, real] / roots[real] / scales, (vectors[:, real] * roots[real] * scales).T
    if not real.all():  # the data say nothing along null directions, so coefficients get no part of them
        null = np.linalg.qr(vectors[:, ~real] / scales)[0]
        forward -= null @ (null.T @ forward)
    return Coordinates(len(inverse), forward, inverse, eps, float(roots.max() / roots[real].min()))
