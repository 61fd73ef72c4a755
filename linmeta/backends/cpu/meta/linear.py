"""Operations of linear and logistic regression."""

from linmeta.backends.codegen.pointers import Pointer, add, dot, fill, shift
from linmeta.backends.cpu.meta.heads import pointwise
from linmeta.backends.cpu.meta.operations import HEAD, SIZE
from linmeta.backends.meta.model import Kernels


def loss(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    """f = x'w. The tape holds f and the loss's two derivatives."""
    d, n = spec[SIZE], stop - start
    total = 0.0
    for i in range(n):
        tape[i] = dot(shift(X, (start + i) * d), w, d)
        value, slope, curvature = pointwise(spec[HEAD], tape[i], y[start + i])
        total += value
        tape[n + i] = slope / n
        tape[2 * n + i] = curvature / n
    return total / n


def gradient(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    d, n = spec[SIZE], stop - start
    fill(out, 0.0, d)
    for i in range(n):
        add(out, tape[n + i], shift(X, (start + i) * d), d)
    return 0.0


def hessian_product(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    d, n = spec[SIZE], stop - start
    fill(out, 0.0, d)
    for i in range(n):
        x = shift(X, (start + i) * d)
        add(out, tape[2 * n + i] * dot(x, u, d), x, d)
    return 0.0


def kernels(size: int, head: int) -> Kernels:
    return Kernels((loss, gradient, hessian_product), spec=(size, head), space=lambda n: (3 * n, 0))
