"""Compiled steps on d x r matrices, which as NumPy calls would take longer than a small pass over the data."""

import numpy as np

from linmeta.backends.codegen.jit import kernel
from linmeta.backends.codegen.pointers import short_loops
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
