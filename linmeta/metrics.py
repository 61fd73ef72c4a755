"""Distances between subspaces, each given by a matrix whose columns span it, and between clusterings."""

import math

import numpy as np
from numpy.typing import ArrayLike

from linmeta.core.arrays import Array, to_host

_ORTHONORMAL = 2e-15  # a factorisation would come no closer than this


def principal_angles(A: ArrayLike, B: ArrayLike) -> Array:
    r"""Principal angles between the column spans of two matrices.

    With orthonormal bases :math:`Q_A, Q_B`, the cosines are the singular values of :math:`Q_B^T Q_A` and
    the sines those of :math:`(I - Q_B Q_B^T) Q_A`. Using both keeps every angle accurate to rounding.

    Parameters
    ----------
    A, B : array-like of shape (d, p) and (d, q)
        Any spanning sets: they need not be orthonormal or independent. A vector is one column.

    Returns
    -------
    ndarray of shape (min(rank A, rank B),)
        Radians, in increasing order.
    """
    return _angles(*_spans(A, B))


def subspace_error(estimate: ArrayLike, truth: ArrayLike) -> float:
    r"""The error of Thekumparampil et al., :math:`\|(I - U^* U^{*T}) U\|_F / \sqrt r`, in [0, 1].

    It is the root mean square of :math:`\sin\theta_i`. If the ranks differ, :math:`r` is the larger one and
    each unmatched dimension counts as a right angle, so only equal subspaces are at distance 0.

    Parameters
    ----------
    estimate, truth : array-like of shape (d, p) and (d, q)
        Any spanning sets.
    """
    small, large = _spans(estimate, truth)
    missed, rank = small - large.dot(large.T.dot(small)), large.shape[1]
    return min(math.sqrt((np.vdot(missed, missed) + (rank - small.shape[1])) / max(rank, 1)), 1.0)


def sin_theta(A: ArrayLike, B: ArrayLike) -> float:
    r"""The sine of the largest principal angle, :math:`\|P_A - P_B\|_2`. It is 1 if the ranks differ.

    Parameters
    ----------
    A, B : array-like of shape (d, p) and (d, q)
        Any spanning sets.
    """
    return float(np.sin(_padded_angles(A, B).max(initial=0.0)))


def geodesic_distance(A: ArrayLike, B: ArrayLike) -> float:
    r"""Arc length on the Grassmannian, :math:`\|\theta\|_2`. Unmatched dimensions count as right angles.

    Parameters
    ----------
    A, B : array-like of shape (d, p) and (d, q)
        Any spanning sets.
    """
    return float(np.linalg.norm(_padded_angles(A, B)))


def projection_distance(A: ArrayLike, B: ArrayLike) -> float:
    r"""Distance of the orthogonal projectors, :math:`\|P_A - P_B\|_F / \sqrt 2`.

    For equal ranks this is :math:`\|\sin\theta\|_2`.

    Parameters
    ----------
    A, B : array-like of shape (d, p) and (d, q)
        Any spanning sets.
    """
    small, large = _spans(A, B)
    unmatched = large.shape[1] - small.shape[1]
    return float(np.sqrt(np.sum(np.sin(_angles(small, large)) ** 2) + unmatched / 2))


def clustering_error(assignments: ArrayLike, groups: ArrayLike) -> float:
    """The share of tasks in the wrong cluster, under the best one-to-one matching of clusters to groups.

    Parameters
    ----------
    assignments, groups : array-like of shape (tasks,)
        Labels of any type. Tasks of a cluster or a group that is left unmatched count as wrong.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and needed by no other metric

    found, true = to_host(assignments), to_host(groups)
    if found.ndim != 1 or found.shape != true.shape or not len(found):
        raise ValueError(f"assignments and groups need one label a task; got shapes {found.shape} and {true.shape}.")
    rows, columns = (np.unique(labels, return_inverse=True)[1] for labels in (found, true))
    counts = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(counts, (rows, columns), 1)
    return float(1 - counts[linear_sum_assignment(counts, maximize=True)].sum() / len(found))


def _padded_angles(A: ArrayLike, B: ArrayLike) -> Array:
    small, large = _spans(A, B)
    return np.concatenate((_angles(small, large), np.full(large.shape[1] - small.shape[1], np.pi / 2)))


def _angles(small: Array, large: Array) -> Array:
    overlap = large.T @ small
    cosines = np.linalg.svd(overlap, compute_uv=False)
    sines = np.linalg.svd(small - large @ overlap, compute_uv=False)[::-1]
    return np.arctan2(sines, cosines)


def _spans(A: ArrayLike, B: ArrayLike) -> tuple[Array, Array]:
    """Orthonormal bases of both spans, the lower rank first."""
    first, second = span(A, "The first basis"), span(B, "The second basis")
    if len(first) != len(second):
        raise ValueError(f"The bases have {len(first)} and {len(second)} rows. Both must be (d, rank) with the same d.")
    return (first, second) if first.shape[1] <= second.shape[1] else (second, first)


def _is_orthonormal(columns: Array) -> bool:
    d, r = columns.shape
    if not (r <= d and np.vdot(columns, columns) <= 2 * r):  # so the product is small, and cannot overflow
        return False
    excess = columns.T.dot(columns).ravel()
    excess[:: r + 1] -= 1
    return bool(excess.dot(excess) < _ORTHONORMAL**2)


def span(matrix: ArrayLike, name: str = "The basis") -> Array:
    """An orthonormal basis of a matrix's columns, as many as its rank at its own precision."""
    given = to_host(matrix)
    if given.dtype.kind not in "biuf" or given.ndim not in (1, 2) or len(given) == 0:
        raise ValueError(f"{name} must be a real (d, rank) array; got {given.dtype} of shape {given.shape}.")
    columns = given.astype(np.float64).reshape(len(given), given.size // len(given))
    if _is_orthonormal(columns):
        return columns
    if not np.isfinite(columns).all():
        raise ValueError(f"{name} has NaN or infinity.")
    left, values, _ = np.linalg.svd(columns, full_matrices=False)
    stored = np.finfo(given.dtype).eps * np.sqrt(columns.shape[1]) if given.dtype.kind == "f" else 0.0
    noise = max(float(stored), np.finfo(np.float64).eps * max(columns.shape))
    return left[:, values > noise * values.max(initial=0.0)]
