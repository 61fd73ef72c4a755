"""Operations of a fully connected network: backpropagation, and Pearlmutter's Hessian-vector product.

The parameters are each layer's weights, (inputs, outputs) in C order, and then its biases. After the scores,
the tape holds each layer's activations A and the loss's gradient D in its pre-activations Z. The scratch
space holds their tangents, RA and RD, in the same places, and then RZ.

ANIL runs a network as two: a body, whose head is `FEATURES`, and a last layer, whose inputs lie on the body's tape.
The last layer adds the meta-loss's gradient in those inputs to the body's D, ``spec[FEATURE_GRADIENT]`` numbers on.
"""

import itertools
import math

from linmeta.backends.codegen.jit import NO, ONE, YES, ZERO, helper, inlined
from linmeta.backends.codegen.pointers import Pointer, fill, shift
from linmeta.backends.codegen.products import NO_BASE, multiply, multiply_transposed
from linmeta.backends.cpu.meta.heads import cosine_loss, cosine_scratch, pointwise, softmax_loss
from linmeta.backends.cpu.meta.operations import (
    DEPTH,
    FEATURE_GRADIENT,
    HEAD,
    LINE,
    N_SCORES,
    SIZE,
    TANH,
    WIDTHS,
    whole_lines,
)
from linmeta.backends.meta.constants import COSINE, SOFTMAX
from linmeta.backends.meta.model import Architecture, Kernels

FEATURES = -1  # the head of a network's body, which has no loss


@inlined
def _first_layer(spec: Pointer, n: int) -> int:
    """Where the layers begin on the tape, for n rows. Those whose widths are whole cache lines then start on one."""
    return whole_lines(n * spec[N_SCORES])


@inlined
def _layout(spec: Pointer, X: Pointer, start: int, stop: int) -> tuple[Pointer, int, int]:
    """The inputs, their number and the tape's end. The prototype classifier always embeds the support set."""
    first = 0 if spec[HEAD] == COSINE else start
    units = 0
    for layer in range(1, spec[DEPTH] + 1):
        units += spec[WIDTHS + layer]
    n = stop - first
    return shift(X, first * spec[WIDTHS]), n, _first_layer(spec, n) + n * 2 * units


@inlined
def features(body: Pointer, n: int, tape: Pointer) -> tuple[Pointer, int]:
    """Where a body has left the last activations of its n rows, and how many they are."""
    count = n * body[WIDTHS + body[DEPTH]]
    return shift(tape, _layout(body, tape, ZERO, n)[2] - 2 * count), count


@helper
def _head(
    spec: Pointer, sharpness: float, y: Pointer, split: int, start: int, stop: int, n: int, end: int,
    tape: Pointer, scratch: Pointer, tangent: bool,
) -> float:  # fmt: skip
    """The loss of the last layer's outputs. Writes the scores and that layer's D, and with ``tangent`` its RD."""
    width = spec[WIDTHS + spec[DEPTH]]
    Z, RZ = shift(tape, end - 2 * n * width), shift(scratch, end - 2 * n * width)
    D, RD = shift(Z, n * width), shift(RZ, n * width)
    if spec[HEAD] == FEATURES:
        fill(D, 0.0, n * width)
        return 0.0
    if spec[HEAD] == COSINE:
        spare = shift(scratch, 2 * end)
        classes = spec[N_SCORES]
        return cosine_loss(Z, RZ, y, split, start, stop, width, classes, sharpness, tape, D, RD, spare, tangent)
    for i in range(n * width):
        tape[i] = Z[i]
    if spec[HEAD] == SOFTMAX:
        return softmax_loss(Z, RZ, shift(y, start), n, width, D, RD)
    total = 0.0
    for i in range(n):
        value, slope, curvature = pointwise(spec[HEAD], Z[i], y[start + i])
        total += value
        D[i] = slope / n
        RD[i] = curvature * RZ[i] / n
    return total / n


@helper
def _layer_gradient(
    inputs: Pointer, D: Pointer, n: int, fan_in: int, fan_out: int, out: Pointer, spare: Pointer
) -> None:
    multiply(out, out, NO_BASE, inputs, ONE, fan_in, D, fan_in, n, fan_out)
    spare[0] = 1.0  # with strides of 0, it is the biases' input in every row
    multiply(shift(out, fan_in * fan_out), out, NO_BASE, spare, ZERO, ZERO, D, ONE, n, fan_out)


@inlined
def _slope(tanh: int, activation: float) -> float:
    return 1.0 - activation * activation if tanh else (1.0 if activation > 0.0 else 0.0)


@helper
def _add_feature_gradient(spec: Pointer, inputs: Pointer, D: Pointer, weights: Pointer, n: int, spare: Pointer) -> None:
    multiply_transposed(spare, D, weights, n, spec[WIDTHS + 1], spec[WIDTHS])
    target = shift(inputs, spec[FEATURE_GRADIENT])
    tanh = spec[TANH]
    for i in range(n * spec[WIDTHS]):
        target[i] += spare[i] * _slope(tanh, inputs[i])


def loss(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    below, n, end = _layout(spec, X, start, stop)
    A = shift(tape, _first_layer(spec, n))
    for layer in range(1, spec[DEPTH] + 1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        multiply(A, shift(w, fan_in * fan_out), ZERO, below, fan_in, ONE, w, n, fan_in, fan_out)
        hidden = layer < spec[DEPTH] or spec[HEAD] == FEATURES
        if hidden and spec[TANH]:
            for i in range(n * fan_out):
                A[i] = 1.0 - 2.0 / (math.exp(2.0 * A[i]) + 1.0)  # three times as fast as tanh
        elif hidden:
            for i in range(n * fan_out):
                A[i] = 0.0 if A[i] < 0.0 else A[i]
        below = A
        A = shift(A, 2 * n * fan_out)
        w = shift(w, (fan_in + 1) * fan_out)
    return _head(spec, sharpness, y, split, start, stop, n, end, tape, scratch, NO)


def gradient(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    inputs, n, at = _layout(spec, X, start, stop)
    first = spec[SIZE]
    for layer in range(spec[DEPTH], 0, -1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        at -= 2 * n * fan_out
        first -= (fan_in + 1) * fan_out
        D = shift(tape, at + n * fan_out)
        below = shift(tape, at - 2 * n * fan_in) if layer > 1 else inputs
        _layer_gradient(below, D, n, fan_in, fan_out, shift(out, first), scratch)
        if layer > 1:
            multiply_transposed(scratch, D, shift(w, first), n, fan_out, fan_in)
            count = n * fan_in
            tanh = spec[TANH]
            for i in range(count):
                below[count + i] = scratch[i] * _slope(tanh, below[i])
        elif spec[FEATURE_GRADIENT] and start > 0:  # the support loss counts only through its Hessian products
            _add_feature_gradient(spec, inputs, D, w, n, scratch)
    return 0.0


def hessian_product(
    spec: Pointer, sharpness: float, X: Pointer, y: Pointer, split: int, start: int, stop: int,
    w: Pointer, u: Pointer, tape: Pointer, out: Pointer, scratch: Pointer,
) -> float:  # fmt: skip
    inputs, n, end = _layout(spec, X, start, stop)
    tanh = spec[TANH]
    spare = shift(scratch, 2 * end)
    at = _first_layer(spec, n)  # where the layer lies on the tape
    first = 0  # and in the parameters
    below = inputs
    for layer in range(1, spec[DEPTH] + 1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        A = shift(tape, at)
        RA = shift(scratch, at)
        U = shift(u, first)
        RZ = shift(RA, end) if layer < spec[DEPTH] else RA
        multiply(RZ, shift(U, fan_in * fan_out), ZERO, below, fan_in, ONE, U, n, fan_in, fan_out)
        if layer > 1:
            multiply(RZ, RZ, fan_out, shift(RA, -2 * n * fan_in), fan_in, ONE, shift(w, first), n, fan_in, fan_out)
        if layer < spec[DEPTH]:
            for i in range(n * fan_out):
                RA[i] = RZ[i] * _slope(tanh, A[i])
        below = A
        at += 2 * n * fan_out
        first += (fan_in + 1) * fan_out
    _head(spec, sharpness, y, split, start, stop, n, end, tape, scratch, YES)
    for layer in range(spec[DEPTH], 0, -1):
        fan_in, fan_out = spec[WIDTHS + layer - 1], spec[WIDTHS + layer]
        at -= 2 * n * fan_out
        first -= (fan_in + 1) * fan_out
        D = shift(tape, at + n * fan_out)
        RD = shift(scratch, at + n * fan_out)
        target = shift(out, first)
        below = shift(tape, at - 2 * n * fan_in) if layer > 1 else inputs
        _layer_gradient(below, RD, n, fan_in, fan_out, target, spare)
        if layer > 1:
            RA = shift(scratch, at - 2 * n * fan_in)
            count = n * fan_in
            multiply(target, target, fan_out, RA, ONE, fan_in, D, fan_in, n, fan_out)
            multiply_transposed(spare, RD, shift(w, first), n, fan_out, fan_in)
            multiply_transposed(shift(spare, count), D, shift(u, first), n, fan_out, fan_in)
            for i in range(count):
                RA[count + i] = (spare[i] + spare[count + i]) * _slope(tanh, below[i])
            if tanh:  # tanh'' = -2 tanh tanh'
                for i in range(count):
                    RA[count + i] -= 2.0 * below[i] * below[count + i] * RA[end + i]
        elif spec[FEATURE_GRADIENT]:
            _add_feature_gradient(spec, inputs, RD, w, n, spare)
            _add_feature_gradient(spec, inputs, D, u, n, spare)
    return 0.0


def kernels(network: Architecture, head: int, tanh: bool, sharpness: float) -> Kernels:
    widths = (network.shapes[0][0], *(fan_out for _, fan_out in network.shapes[::2]))

    def space(n: int) -> tuple[int, int]:
        tape = n * (network.n_scores + network.activations) + LINE
        return tape, 2 * tape + max(2 * max(widths) * n, cosine_scratch(n, widths[-1], network.n_scores))

    def spec(head: int, widths: tuple[int, ...]) -> tuple[int, ...]:
        size = sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(widths))
        return (size, head, network.n_scores, tanh, 0, len(widths) - 1, *widths)

    parts = (spec(FEATURES, widths[:-1]), spec(head, widths[-2:]))
    return Kernels((loss, gradient, hessian_product), spec(head, widths), space, sharpness, parts)
