"""Losses of a model's outputs Z.

Each also carries a tangent (prefix R, after Pearlmutter): given RZ it writes the gradient dZ and the
gradient's derivative RdZ along RZ, which is the head's share of a Hessian-vector product.
"""

import math

from linmeta.backends.codegen.jit import helper, inlined
from linmeta.backends.codegen.pointers import Pointer, shift
from linmeta.backends.meta.constants import SQUARED, TINY_NORM


@inlined
def pointwise(head: int, f: float, y: float) -> tuple[float, float, float]:
    """The squared or logistic loss of one output, with its first two derivatives."""
    if head == SQUARED:
        return (f - y) * (f - y), 2.0 * (f - y), 2.0
    margin = f if y > 0 else -f
    small = math.exp(-abs(f))
    miss = (small if margin > 0 else 1.0) / (1.0 + small)
    value = math.log1p(small) - (0.0 if margin > 0 else margin)
    return value, -miss if y > 0 else miss, small / ((1.0 + small) * (1.0 + small))


@helper
def softmax_loss(Z: Pointer, RZ: Pointer, y: Pointer, n: int, width: int, dZ: Pointer, RdZ: Pointer) -> float:
    """Mean cross-entropy of the n rows of Z."""
    total = 0.0
    for i in range(n):
        first, label = i * width, i * width + int(y[i])
        top, mass, drift = -math.inf, 0.0, 0.0
        for c in range(first, first + width):
            top = Z[c] if Z[c] > top else top
        for c in range(first, first + width):
            dZ[c] = math.exp(Z[c] - top)
            mass, drift = mass + dZ[c], drift + dZ[c] * RZ[c]
        total += math.log(mass) + abs(top - Z[label])
        for c in range(first, first + width):
            dZ[c] /= mass * n
            RdZ[c] = dZ[c] * (RZ[c] - drift / mass)
        dZ[label] -= 1.0 / n
    return total / n


def cosine_scratch(n: int, width: int, classes: int) -> int:
    return (n + classes) * (4 * width + 2) + 3 * n * classes


@helper
def cosine_loss(
    Z: Pointer, RZ: Pointer, y: Pointer, split: int, start: int, n: int, width: int, classes: int,
    sharpness: float, scores: Pointer, dZ: Pointer, RdZ: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    """Cross-entropy of the rows ``start:n`` on their cosines with the class means of the rows ``:split``."""
    # The class sums stand below the embeddings, so that one pass normalises both.
    block, pairs = (n + classes) * width, n * classes
    U, RU, dU, RdU = scratch, shift(scratch, block), shift(scratch, 2 * block), shift(scratch, 3 * block)
    Rscores = shift(scratch, 4 * block)
    D, RD, inverse = shift(Rscores, pairs), shift(Rscores, 2 * pairs), shift(Rscores, 3 * pairs)
    stretch, present = shift(inverse, n + classes), 0
    for j in range(4 * block):
        scratch[j] = 0.0
    for j in range(n * width):
        U[j], RU[j] = Z[j], RZ[j]
    for i in range(split):
        own, present = (n + int(y[i])) * width, max(present, int(y[i]) + 1)
        for j in range(width):
            U[own + j] += Z[i * width + j]
            RU[own + j] += RZ[i * width + j]
    for i in range(n + present):
        square, along = TINY_NORM, 0.0
        for j in range(i * width, (i + 1) * width):
            square, along = square + U[j] * U[j], along + U[j] * RU[j]
        scale, growth = 1.0 / math.sqrt(square), along / square
        inverse[i], stretch[i] = scale, growth
        for j in range(i * width, (i + 1) * width):
            U[j], RU[j] = U[j] * scale, (RU[j] - U[j] * growth) * scale
    for pair in range((n - start) * classes):
        a, b, cosine, Rcosine = (start + pair // classes) * width, (n + pair % classes) * width, 0.0, 0.0
        for j in range(width):
            cosine, Rcosine = (cosine + U[a + j] * U[b + j], Rcosine + RU[a + j] * U[b + j] + U[a + j] * RU[b + j])
        scores[pair], Rscores[pair] = sharpness * cosine if pair % classes < present else -math.inf, Rcosine
    value = softmax_loss(scores, Rscores, shift(y, start), n - start, classes, D, RD)
    for pair in range((n - start) * classes):
        a, b = (start + pair // classes) * width, (n + pair % classes) * width
        weight, Rweight = sharpness * D[pair], sharpness * sharpness * RD[pair]
        for _ in range(2):
            for j in range(width):
                dU[a + j] += weight * U[b + j]
                RdU[a + j] += Rweight * U[b + j] + weight * RU[b + j]
            a, b = b, a
    for i in range(n + present):
        radial, Rradial, scale, growth = 0.0, 0.0, inverse[i], stretch[i]
        for j in range(i * width, (i + 1) * width):
            radial, Rradial = radial + U[j] * dU[j], Rradial + RU[j] * dU[j] + U[j] * RdU[j]
        for j in range(i * width, (i + 1) * width):
            dU[j] = (dU[j] - U[j] * radial) * scale
            RdU[j] = (RdU[j] - RU[j] * radial - U[j] * Rradial) * scale - dU[j] * growth
    for i in range(n):
        own, member = (n + int(y[i])) * width, 1.0 if i < split else 0.0
        for j in range(width):
            dZ[i * width + j] = dU[i * width + j] + member * dU[own + j]
            RdZ[i * width + j] = RdU[i * width + j] + member * RdU[own + j]
    return value
