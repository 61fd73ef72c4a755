"""Each task's term of one step of `linmeta.SimulatedAltMinGD`, whose docstring gives the notation."""

import math

import numpy as np

from linmeta.backends.codegen.jit import helper, kernel
from linmeta.backends.codegen.pointers import Pointer, keep_alive, pointer, shift, short_loops
from linmeta.backends.cpu.linear.small_linalg import factor
from linmeta.backends.cpu.variates import chi_square, normal
from linmeta.backends.linear import WELL_CONDITIONED
from linmeta.core.arrays import Array

_LOWEST, _HIGHEST = WELL_CONDITIONED


@helper
def _draw_selected(rng: Pointer, n: int, r: int, out: Pointer, L: Pointer) -> bool:
    """Draw H = L L' by Bartlett's method. If Algorithm 2 keeps it, put a draw of N(0, H^-1) in ``out``."""
    short_loops()
    H = shift(L, r * r)
    work = shift(L, 2 * r * r)
    for i in range(r):
        L[i * r + i] = math.sqrt(chi_square(rng, n - i))
        for j in range(i + 1):
            if j < i:
                L[i * r + j] = normal(rng)
            total = 0.0
            for k in range(j + 1):
                total += L[i * r + k] * L[j * r + k]
            H[i * r + j] = total
        if not _LOWEST * n < H[i * r + i] < _HIGHEST * n:
            return False
    if not (factor(work, H, r, r, 1.0, -_LOWEST * n) and factor(work, H, r, r, -1.0, _HIGHEST * n)):
        return False
    for i in range(r - 1, -1, -1):
        total = normal(rng)
        for k in range(i + 1, r):
            total -= L[k * r + i] * out[k]
        out[i] = total / L[i * r + i]
    return True


@kernel
def draw_tasks(state: Array, coefs: Array, m: int, sigma: float, select: bool, terms: Array) -> int:
    """For each task that is kept, fill a row of ``terms`` with h, s^2 c v and v. Returns their number.

    ``coefs`` holds each w in a frame of q axes, whose first r are U. There, the task's term of the descent is h v'.
    """
    short_loops()
    count, q = coefs.shape
    n = m // 2  # the rows for v
    kept = 0
    r = (terms.shape[1] - q) // 2
    scratch = np.empty(q + 3 * r * r)
    delta = pointer(scratch)
    rng = pointer(state)
    for i in range(count):
        w = shift(pointer(coefs), i * q)
        h = shift(pointer(terms), kept * terms.shape[1])
        missed = 0.0
        for j in range(r, q):
            delta[j] = w[j]
            missed += w[j] * w[j]
        if not select:  # unselected, H^(-1/2) g is a multivariate t
            scale = math.sqrt((missed + sigma**2) / chi_square(rng, n - r + 1))
            for j in range(r):
                delta[j] = normal(rng)
        elif _draw_selected(rng, n, r, delta, shift(delta, q)):
            scale = math.sqrt(missed + sigma**2)
        else:
            continue
        for j in range(r):
            delta[j] *= scale
            missed += delta[j] * delta[j]
        c = chi_square(rng, m - n)
        s = math.sqrt(missed + sigma**2)
        along = 0.0
        for j in range(q):
            h[j] = normal(rng)
            along += h[j] * delta[j]
        root = math.sqrt(c)
        pull = c - root * along / (s + sigma) if s > 0 else 0.0
        for j in range(q):
            h[j] = pull * delta[j] + s * root * h[j]
        for j in range(r):
            h[q + r + j] = w[j] - delta[j]
            h[q + j] = s * s * c * h[q + r + j]
        kept += 1
    keep_alive(scratch)
    return kept
