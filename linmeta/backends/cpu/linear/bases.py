"""Compiled steps on d x r matrices, which as NumPy calls would take longer than a small pass over the data."""

import numpy as np

from linmeta.backends.codegen.jit import helper, kernel
from linmeta.backends.codegen.pointers import Pointer, add, dot, pointer, shift, short_loops
from linmeta.backends.codegen.rows import dot_of_rows
from linmeta.core.arrays import Array

_LEAST_KEPT = 0.5  # of a column's square: if no projection cancels more, one round of them is accurate
_SMALLEST_SQUARE = 1e-280  # its terms have not lost digits to underflow


@kernel
def gram_schmidt(U: Array) -> bool:
    """Orthonormalise the columns in place. It gives up, and returns False, unless they are far from dependent."""
    short_loops()
    d, r = U.shape
    for c in range(r):
        removed = 0.0
        for earlier in range(c):
            overlap = 0.0
            for k in range(d):
                overlap += U[k, earlier] * U[k, c]
            for k in range(d):
                U[k, c] -= overlap * U[k, earlier]
            removed += overlap * overlap
        square = 0.0
        for k in range(d):
            square += U[k, c] * U[k, c]
        if not (_SMALLEST_SQUARE < square < np.inf and square > _LEAST_KEPT * (square + removed)):
            return False
        scale = 1 / np.sqrt(square)
        for k in range(d):
            U[k, c] *= scale
    return True


@kernel
def conjugate_step(vectors: Array, image: Array, inverse: Array, expected: Array, rounding: float) -> float:
    """One step of conjugate gradients on d x r matrices, which the r x r ``inverse`` preconditions from the right.

    ``vectors`` holds the solution, the residual, the preconditioned residual and the direction, whose ``image`` is
    given. Returns the square of the new preconditioned residual. It returns 0 and keeps the solution if the curvature
    along the direction is at most ``rounding`` times what the r x r ``expected`` gives. All arrays are C-ordered.
    """
    _, d, r = vectors.shape
    n = d * r
    solution = pointer(vectors)
    residual, scaled, direction = shift(solution, n), shift(solution, 2 * n), shift(solution, 3 * n)
    size = dot(residual, scaled, n)
    curvature = dot(direction, pointer(image), n)
    _times_symmetric(scaled, direction, pointer(expected), d, r)
    if not curvature > rounding * abs(dot(direction, scaled, n)):
        return 0.0
    add(solution, size / curvature, direction, n)
    add(residual, -size / curvature, pointer(image), n)
    _times_symmetric(scaled, residual, pointer(inverse), d, r)
    memory = dot(residual, scaled, n) / size
    for k in range(n):
        direction[k] = scaled[k] + memory * direction[k]
    return dot(scaled, scaled, n)


@helper
def _times_symmetric(out: Pointer, A: Pointer, B: Pointer, d: int, r: int) -> None:
    short_loops()
    for k in range(d):
        for c in range(r):
            out[k * r + c] = dot_of_rows(shift(A, k * r), shift(B, c * r), r)
