"""Compiled linear algebra on r x r matrices, where a call to LAPACK would cost more than the work."""

import numpy as np

from linmeta.backends.codegen.jit import ONE, helper
from linmeta.backends.codegen.pointers import Pointer, shift, short_loops
from linmeta.backends.linear import SINGULAR

_MOST_SWEEPS = 40  # Jacobi's method converges quadratically, and so needs far fewer
_NEGLIGIBLE = 1e-17  # of the trace: below what float64 resolves


@helper
def factor(F: Pointer, A: Pointer, lda: int, r: int, sign: float, offset: float) -> bool:
    """Factor ``sign * A + offset * I`` as L D L', if it is positive definite.

    F is r x r: L goes below its diagonal, 1/D on it, and (L D)' above it.
    """
    short_loops()
    for i in range(r):
        row = shift(F, i * r)
        for j in range(i + 1):
            total = sign * A[i * lda + j]
            for k in range(j):
                total -= row[k] * F[k * r + j]
            if j < i:
                F[j * r + i] = total
                row[j] = total * F[j * r + j]
            elif total + offset > 0.0:
                row[i] = 1.0 / (total + offset)
            else:
                return False
    return True


@helper
def diagonalize(A: Pointer, Q: Pointer, r: int) -> None:
    """Jacobi's method: the symmetric r x r matrix A becomes diagonal, and the rows of Q its eigenvectors."""
    trace = 0.0
    for i in range(r):
        trace += abs(A[i * r + i])
        for j in range(r):
            Q[i * r + j] = 1.0 if i == j else 0.0
    for _ in range(_MOST_SWEEPS):
        rotated = False
        for p in range(r):
            for q in range(p):
                if not abs(A[p * r + q]) > _NEGLIGIBLE * trace:
                    continue
                rotated = True
                ratio = (A[q * r + q] - A[p * r + p]) / (2.0 * A[p * r + q])
                tangent = (1.0 if ratio >= 0.0 else -1.0) / (abs(ratio) + np.sqrt(1.0 + ratio * ratio))
                cosine = 1.0 / np.sqrt(1.0 + tangent * tangent)
                _rotate(shift(A, p * r), shift(A, q * r), r, ONE, cosine, tangent * cosine)
                _rotate(shift(A, p), shift(A, q), r, r, cosine, tangent * cosine)
                _rotate(shift(Q, p * r), shift(Q, q * r), r, ONE, cosine, tangent * cosine)
                A[p * r + q] = A[q * r + p] = 0.0
        if not rotated:
            return


@helper
def _rotate(first: Pointer, second: Pointer, count: int, step: int, cosine: float, sine: float) -> None:
    for k in range(0, count * step, step):
        first[k], second[k] = cosine * first[k] - sine * second[k], sine * first[k] + cosine * second[k]


@helper
def solve_min_norm(x: Pointer, A: Pointer, step: int, r: int, work: Pointer) -> None:
    """``x = pinv(G) b``, where A holds the lower triangle of a positive semidefinite G, above b.

    Entries of x and A are ``step`` apart. ``work`` holds 2 r^2 numbers.
    """
    vectors = shift(work, r * r)
    for i in range(r):
        x[i * step] = 0.0
        for j in range(r):
            work[i * r + j] = A[(max(i, j) * r + min(i, j)) * step]
    diagonalize(work, vectors, r)
    largest = 0.0
    for k in range(r):
        largest = max(largest, work[k * r + k])
    for k in range(r):
        if work[k * r + k] > SINGULAR * largest:
            along = 0.0
            for i in range(r):
                along += vectors[k * r + i] * A[(r * r + i) * step]
            for i in range(r):
                x[i * step] += vectors[k * r + i] * along / work[k * r + k]
