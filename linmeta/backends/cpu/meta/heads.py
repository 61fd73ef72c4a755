"""Losses of a model's outputs Z.

Each also carries a tangent (prefix R, after Pearlmutter): given RZ it writes the gradient dZ and the
gradient's derivative RdZ along RZ, which is the head's share of a Hessian-vector product.
"""

import math

from linmeta.backends.codegen.jit import ONE, helper, inlined
from linmeta.backends.codegen.pointers import Pointer, add, assign, dot, fill, shift
from linmeta.backends.codegen.products import multiply, multiply_transposed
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
        first = i * width
        label = first + int(y[i])
        top = -math.inf
        mass = 0.0
        drift = 0.0
        for c in range(first, first + width):
            top = Z[c] if Z[c] > top else top
        for c in range(first, first + width):
            dZ[c] = math.exp(Z[c] - top)
            mass += dZ[c]
            drift += dZ[c] * RZ[c]
        total += math.log(mass) + abs(top - Z[label])
        for c in range(first, first + width):
            dZ[c] /= mass * n
            RdZ[c] = dZ[c] * (RZ[c] - drift / mass)
        dZ[label] -= 1.0 / n
    return total / n


def cosine_scratch(n: int, width: int, classes: int) -> int:
    return (n + classes) * (4 * width + 2) + 3 * n * classes


@helper
def _stack_class_sums(out: Pointer, Z: Pointer, y: Pointer, split: int, n: int, width: int, classes: int) -> None:
    """Z's n rows, and below them each class's sum over the support rows, so that one pass normalises both."""
    assign(out, 1.0, Z, n * width)
    fill(shift(out, n * width), 0.0, classes * width)
    for i in range(split):
        add(shift(out, (n + int(y[i])) * width), 1.0, shift(Z, i * width), width)


@helper
def _unstack(out: Pointer, stacked: Pointer, y: Pointer, split: int, n: int, width: int) -> None:
    """The adjoint of `_stack_class_sums`."""
    assign(out, 1.0, stacked, n * width)
    for i in range(split):
        add(shift(out, i * width), 1.0, shift(stacked, (n + int(y[i])) * width), width)


@helper
def _add_pair_gradients(out: Pointer, D: Pointer, U: Pointer, rows: int, classes: int, width: int) -> None:
    """For the products of U's first rows with the class rows after them, add to ``out`` the gradient that D gives."""
    of_means = shift(out, rows * width)
    means = shift(U, rows * width)
    multiply(out, out, width, D, classes, ONE, means, rows, classes, width)
    multiply(of_means, of_means, width, D, ONE, classes, U, classes, rows, width)


@helper
def cosine_loss(
    Z: Pointer, RZ: Pointer, y: Pointer, split: int, start: int, n: int, width: int, classes: int,
    sharpness: float, scores: Pointer, dZ: Pointer, RdZ: Pointer, scratch: Pointer, tangent: bool,
) -> float:  # fmt: skip
    """Cross-entropy of the rows ``start:n`` on their cosines with the class means of the rows ``:split``."""
    block = (n + classes) * width
    rows = n - start
    first = start * width
    pairs = rows * classes
    U = scratch
    RU = shift(scratch, block)
    dU = shift(scratch, 2 * block)
    RdU = shift(scratch, 3 * block)
    Rscores = shift(scratch, 4 * block)
    D = shift(Rscores, pairs)
    RD = shift(Rscores, 2 * pairs)
    inverse = shift(Rscores, 3 * pairs)
    stretch = shift(inverse, n + classes)
    present = 0
    for i in range(split):
        present = max(present, int(y[i]) + 1)

    _stack_class_sums(U, Z, y, split, n, width, classes)
    for i in range(start, n + classes):
        row = shift(U, i * width)
        inverse[i] = 1.0 / math.sqrt(TINY_NORM + dot(row, row, width))
        _scale(row, inverse[i], width)
    multiply_transposed(scores, shift(U, first), shift(U, n * width), rows, width, classes)
    if tangent:
        _stack_class_sums(RU, RZ, y, split, n, width, classes)
        for i in range(start, n + classes):
            stretch[i] = inverse[i] * _project(shift(RU, i * width), shift(U, i * width), inverse[i], width)
        multiply_transposed(Rscores, shift(RU, first), shift(U, n * width), rows, width, classes)
        multiply_transposed(D, shift(U, first), shift(RU, n * width), rows, width, classes)
        add(Rscores, 1.0, D, pairs)
    for i in range(rows):
        for c in range(classes):
            scores[i * classes + c] = sharpness * scores[i * classes + c] if c < present else -math.inf
    value = softmax_loss(scores, Rscores, shift(y, start), rows, classes, D, RD)

    _scale(D, sharpness, pairs)
    fill(dU, 0.0, block)
    _add_pair_gradients(shift(dU, first), D, shift(U, first), rows, classes, width)
    if tangent:
        _scale(RD, sharpness * sharpness, pairs)
        fill(RdU, 0.0, block)
        _add_pair_gradients(shift(RdU, first), RD, shift(U, first), rows, classes, width)
        _add_pair_gradients(shift(RdU, first), D, shift(RU, first), rows, classes, width)
    for i in range(start, n + classes):  # back through the normalisation
        unit = shift(U, i * width)
        Runit = shift(RU, i * width)
        d = shift(dU, i * width)
        Rd = shift(RdU, i * width)
        turn = dot(Runit, d, width) if tangent else 0.0
        radial = _project(d, unit, inverse[i], width)
        if tangent:
            _project(Rd, unit, inverse[i], width)
            for j in range(width):
                Rd[j] -= (Runit[j] * radial + unit[j] * turn) * inverse[i] + d[j] * stretch[i]
    _unstack(dZ, dU, y, split, n, width)
    if tangent:
        _unstack(RdZ, RdU, y, split, n, width)
    return value


@inlined
def _scale(values: Pointer, factor: float, n: int) -> None:
    for j in range(n):
        values[j] *= factor


@inlined
def _project(a: Pointer, unit: Pointer, inverse: float, n: int) -> float:
    """Apply the symmetric Jacobian of normalising a row to a, and return a's part along the row."""
    radial = dot(a, unit, n)
    for j in range(n):
        a[j] = (a[j] - unit[j] * radial) * inverse
    return radial
