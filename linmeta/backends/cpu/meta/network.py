"""Operations of a fully connected network: backpropagation, and Pearlmutter's Hessian-vector product.

The parameters are each layer's weights, (inputs, outputs) in C order, and then its biases. After the scores,
the tape holds each layer's activations A and the loss's gradient D in its pre-activations Z. The scratch
space holds their tangents, RA and RD, in the same places, and then RZ.
"""

import math

from linmeta.backends.codegen.jit import ONE, ZERO, helper, inlined
from linmeta.backends.codegen.pointers import Pointer, add, copy, fill, shift
from linmeta.backends.codegen.products import NO_BASE, multiply, multiply_transposed
from linmeta.backends.cpu.meta.heads import cosine_loss, cosine_scratch, pointwise, softmax_loss
from linmeta.backends.cpu.meta.operations import DEPTH, FROZEN, HEAD, N_SCORES, SIZE, TANH, WIDTHS
from linmeta.backends.meta.constants import COSINE, SOFTMAX
from linmeta.backends.meta.model import Architecture, Kernels


@inlined
def _layout(spec: Pointer, X: Pointer, start: int, stop: int) -> tuple[Pointer, int, int]:
    """The inputs, their number and the tape's end. The prototype classifier always embeds the support set."""
    first, units = 0 if spec[HEAD] == COSINE else start, 0
    for layer in range(1, spec[DEPTH] + 1):
        units += spec[WIDTHS + layer]
    return shift(X, first * spec[WIDTHS]), stop - first, (stop - first) * (spec[N_SCORES] + 2 * units)


@helper
def _head(
    spec: Pointer, sharpness: float, y: Pointer, split: int, start: int, stop: int, n: int, end: int,
    tape: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    """The loss of the last layer's outputs. Writes the scores, and that layer's D and RD."""
    width = spec[WIDTHS + spec[DEPTH]]
    Z, RZ = shift(tape, end - 2 * n * width), shift(scratch, end - 2 * n * width)
    D, RD = shift(Z, n * width), shift(RZ, n * width)
    if spec[HEAD] == COSINE:
        spare = shift(scratch, 2 * end)
        return cosine_loss(Z, RZ, y, split, start, stop, width, spec[N_SCORES], sharpness, tape, D, RD, spare)
    for i in range(n * width):
        tape[i] = Z[i]
    if spec[HEAD] == SOFTMAX:
        return softmax_loss(Z, RZ, shift(y, start), n, width, D, RD)
    total = 0.0
    for i in range(n):
        value, slope, curvature = pointwise(spec[HEAD], Z[i], y[start + i])
        total, D[i], RD[i] = total + value, slope / n, curvature * RZ[i] / n
    return total / n


@helper
def _layer_gradient(inputs: Pointer, D: Pointer, n: int, fan_in: int, fan_out: int, out: Pointer) -> None:
    multiply(out, out, NO_BASE, inputs, ONE, fan_in, D, fan_in, n, fan_out)
    biases = shift(out, fan_in * fan_out)
    for j in range(fan_out):
        biases[j] = D[j]
    for i in range(1, n):
        for j in range(fan_out):
            biases[j] += D[i * fan_out + j]


@inlined
def _activate(tanh: int, Z: Pointer, count: int) -> None:
    if tanh:
        for i in range(count):
            Z[i] = 1.0 - 2.0 / (math.exp(2.0 * Z[i]) + 1.0)  # three times as fast as tanh
    else:
        for i in range(count):
            Z[i] = 0.0 if Z[i] < 0.0 else Z[i]


@inlined
def _slope(tanh: int, activation: float) -> float:
    return 1.0 - activation * activation if tanh else (1.0 if activation > 0.0 else 0.0)


def loss(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    below, n, end = _layout(spec, X, start, stop)
    at = n * spec[N_SCORES]
    for layer in range(1, spec[DEPTH] + 1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        A = shift(tape, at)
        if layer <= spec[FROZEN]:
            copy(A, shift(out, at), n * fan_out)
        else:
            multiply(A, shift(w, fan_in * fan_out), ZERO, below, fan_in, ONE, w, n, fan_in, fan_out)
            if layer < spec[DEPTH]:
                _activate(spec[TANH], A, n * fan_out)
        below, at, w = A, at + 2 * n * fan_out, shift(w, (fan_in + 1) * fan_out)
    return _head(spec, sharpness, y, split, start, stop, n, end, tape, scratch)  # any tangent will do


def gradient(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    inputs, n, at = _layout(spec, X, start, stop)
    first = spec[SIZE]
    for layer in range(spec[DEPTH], spec[FROZEN], -1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        at, first = at - 2 * n * fan_out, first - (fan_in + 1) * fan_out
        D, below = shift(tape, at + n * fan_out), shift(tape, at - 2 * n * fan_in) if layer > 1 else inputs
        _layer_gradient(below, D, n, fan_in, fan_out, shift(out, first))
        if layer > spec[FROZEN] + 1:
            multiply_transposed(scratch, D, shift(w, first), n, fan_out, fan_in)
            count = n * fan_in
            tanh = spec[TANH]
            for i in range(count):
                below[count + i] = scratch[i] * _slope(tanh, below[i])
    fill(out, 0.0, first)
    return 0.0


def hessian_product(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    inputs, n, end = _layout(spec, X, start, stop)
    tanh = spec[TANH]
    lowest = spec[FROZEN] + 1  # below this layer, u and the activations' tangents are zero
    spare = shift(scratch, 2 * end)
    at, first = n * spec[N_SCORES], 0  # where the layer lies on the tape, and in the parameters
    below = inputs
    for layer in range(1, spec[DEPTH] + 1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        A, RA, U = shift(tape, at), shift(scratch, at), shift(u, first)
        RZ = shift(RA, end) if layer < spec[DEPTH] else RA
        if layer >= lowest:
            multiply(RZ, shift(U, fan_in * fan_out), ZERO, below, fan_in, ONE, U, n, fan_in, fan_out)
        if layer > lowest:
            multiply(RZ, RZ, fan_out, shift(RA, -2 * n * fan_in), fan_in, ONE, shift(w, first), n, fan_in, fan_out)
        if lowest <= layer < spec[DEPTH]:
            for i in range(n * fan_out):
                RA[i] = RZ[i] * _slope(tanh, A[i])
        below, at, first = A, at + 2 * n * fan_out, first + (fan_in + 1) * fan_out
    _head(spec, sharpness, y, split, start, stop, n, end, tape, scratch)
    for layer in range(spec[DEPTH], 0, -1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        at, first = at - 2 * n * fan_out, first - (fan_in + 1) * fan_out
        D, RD, target = shift(tape, at + n * fan_out), shift(scratch, at + n * fan_out), shift(out, first)
        below = shift(tape, at - 2 * n * fan_in) if layer > 1 else inputs
        _layer_gradient(below, RD, n, fan_in, fan_out, target)
        if layer > 1:
            RA, count = shift(scratch, at - 2 * n * fan_in), n * fan_in
            if layer > lowest:
                multiply(target, target, fan_out, RA, ONE, fan_in, D, fan_in, n, fan_out)
            multiply_transposed(spare, RD, shift(w, first), n, fan_out, fan_in)
            if layer >= lowest:
                multiply_transposed(shift(spare, count), D, shift(u, first), n, fan_out, fan_in)
                add(spare, 1.0, shift(spare, count), count)
            for i in range(count):
                RA[count + i] = spare[i] * _slope(tanh, below[i])
            if tanh and layer > lowest:  # tanh'' = -2 tanh tanh'
                for i in range(count):
                    RA[count + i] -= 2.0 * below[i] * below[count + i] * RA[end + i]
    return 0.0


def kernels(network: Architecture, head: int, tanh: bool, sharpness: float) -> Kernels:
    widths = (network.shapes[0][0], *(fan_out for _, fan_out in network.shapes[::2]))
    depth = len(widths) - 1

    def space(n: int) -> tuple[int, int]:
        tape = n * (network.n_scores + network.activations)
        return tape, 2 * tape + max(2 * max(widths) * n, cosine_scratch(n, widths[-1], network.n_scores))

    def spec(frozen: int) -> tuple[int, ...]:
        return (network.size, head, network.n_scores, tanh, frozen, depth, *widths)

    return Kernels((loss, gradient, hessian_product), spec(0), space, sharpness, spec(depth - 1))
