"""Factorisations of d x r and r x r matrices, straight from LAPACK: NumPy's wrappers would cost more than they."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from linmeta.backends.cpu.linear.bases import gram_schmidt
from linmeta.core.arrays import Array

_SMALL_QR = 8000  # d r^2; beyond, LAPACK is faster


def orthonormalize(U: Array) -> Array:
    """The Q of ``U = QR``, with no negative entry on the diagonal of R."""
    if U.size * U.shape[1] <= _SMALL_QR and gram_schmidt(Q := U.astype(np.float64, "C")):
        return Q
    packed, reflectors, _, _ = lapack.dgeqrf(U)
    return np.asarray(np.multiply(lapack.dorgqr(packed, reflectors)[0], np.copysign(1.0, packed.diagonal()), order="C"))


def triangular_inverse(R: Array) -> Array:
    """The inverse of a matrix's upper triangle, if its other entries are only rounding."""
    return np.asarray(lapack.dtrtri(R)[0])


def column_norms(matrix: Array) -> Array:
    return np.sqrt(np.vecdot(matrix.T, matrix.T))


def long_dot(first: Array, second: Array) -> float:
    """A dot product over all rows. BLAS would round it differently on another number of threads."""
    return float(np.einsum("i,i", first, second))


def least_squares(matrix: Array, side: Array, cutoff: float) -> Array:
    """The minimum-norm solution, if singular values below ``cutoff`` times the largest count as 0."""
    rows, columns = matrix.shape
    padded = side if rows >= columns else np.append(side, np.zeros(columns - rows))  # room for the solution
    return np.asarray(lapack.dgelss(matrix, padded, cutoff)[1][:columns])


def spectrum(matrix: Array) -> tuple[Array, Array]:
    """Rising eigenvalues and eigenvectors of a positive semidefinite matrix. Those lost in rounding are raised."""
    values, vectors, _ = lapack.dsyevd(matrix)
    floor = max(1e-15 * values.item(-1), 1e-300)
    return values if values.item(0) >= floor else np.maximum(values, floor), vectors


def largest_eigenvalue(matrix: Array) -> float:
    return float(max(lapack.dsyevd(matrix, 0)[0].item(-1), 1e-300))


def top_of_spectrum(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues of a symmetric matrix, falling, and their eigenvectors."""
    d = len(matrix)
    values, vectors, found, _, failed = lapack.dsyevr(matrix.T, range="I", il=d - count + 1, iu=d, lwork=70 * d)
    if failed or found < count:
        raise np.linalg.LinAlgError("LAPACK did not find the moment matrix's eigenvectors.")
    return values[count - 1 :: -1], vectors[:, ::-1]


def top_eigenpairs(
    product: Callable[[Array], Array], size: int, count: int, block: int, tol: float, most_steps: int
) -> tuple[Array, Array, bool]:
    """The largest eigenvalues of a symmetric operator by the restarted block Lanczos method.

    Returns them in falling order, their eigenvectors, and whether their residuals fell below ``tol``.
    """
    basis = orthonormalize(np.random.default_rng(0).standard_normal((size, block)))
    images = product(basis)
    for step in range(most_steps + 1):
        values, rotation = (part[..., ::-1] for part in lapack.dsyevd(basis.T @ images, lower=1)[:2])
        leading = np.ascontiguousarray(rotation[:, :block])
        vectors = basis @ leading
        residuals = images @ leading - vectors * values[:block]
        largest = max(values[0], -values[-1])
        converged = bool(column_norms(residuals[:, :count]).max() <= tol * largest)
        if converged or step == most_steps:
            break
        if basis.shape[1] >= 12 * block:
            basis, images = basis @ rotation[:, : 4 * block], images @ rotation[:, : 4 * block]
        for _ in range(2):  # the second round removes what rounding left
            residuals = orthonormalize(residuals - basis @ (basis.T @ residuals))
        basis = np.concatenate((basis, residuals), axis=1)
        images = np.concatenate((images, product(residuals)), axis=1)
    return values[:count], vectors[:, :count], converged
