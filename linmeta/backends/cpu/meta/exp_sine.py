"""Operations of the MUSML paper's two-parameter regression model."""

import math

from linmeta.backends.codegen.pointers import Pointer, shift
from linmeta.backends.meta.model import Kernels


def loss(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    """f = exp(w0 x0) + w1 x1, with squared loss. The tape holds f, the loss's gradient and its Hessian."""
    n = stop - start
    rows = shift(X, 2 * start)
    rate, height = w[0], w[1]
    share = 2.0 / n
    for i in range(n):
        tape[i] = math.exp(rate * rows[2 * i])
    total = g0 = g1 = h00 = h01 = h11 = 0.0
    for i in range(n):
        x0 = rows[2 * i]
        x1 = rows[2 * i + 1]
        growth = tape[i]
        tape[i] = f = growth + height * x1
        residual = f - y[start + i]
        slope = x0 * growth
        total += residual * residual
        g0 += residual * slope
        g1 += residual * x1
        h00 += slope * (slope + residual * x0)
        h01 += slope * x1
        h11 += x1 * x1
    tape[n] = share * g0
    tape[n + 1] = share * g1
    tape[n + 2] = share * h00
    tape[n + 3] = share * h01
    tape[n + 4] = share * h11
    return 0.5 * share * total


def gradient(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    out[0], out[1] = tape[stop - start], tape[stop - start + 1]
    return 0.0


def hessian_product(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    h = shift(tape, stop - start + 2)
    out[0], out[1] = h[0] * u[0] + h[1] * u[1], h[1] * u[0] + h[2] * u[1]
    return 0.0


KERNELS = Kernels((loss, gradient, hessian_product), spec=(), space=lambda n: (n + 5, 0))
