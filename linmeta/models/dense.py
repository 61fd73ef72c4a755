"""Fully connected layers: backpropagation, and Pearlmutter's Hessian-vector product.

A layer maps its inputs A to Z = A weights + biases. D is the loss's gradient in Z, and a prefix R marks a tangent.
"""

import itertools
from functools import cache

from linmeta.backends.meta.model import Architecture, Batch, Kernels, LocalLoss, flip
from linmeta.core.arrays import Array
from linmeta.models.heads import HeadFunction


def dense_architecture(widths: tuple[int, ...], n_scores: int, reads_support: bool = False) -> Architecture:
    """For the widths of the input and of every layer. Each has (inputs, outputs) weights, and then a row of biases."""
    shapes = [shape for fan_in, fan_out in itertools.pairwise(widths) for shape in ((fan_in, fan_out), (1, fan_out))]
    return Architecture(tuple(shapes), n_scores, 2 * sum(widths[1:]), reads_support, last_layer=2)


def dense_kernels(architecture: Architecture, head: int, tanh: bool = False, sharpness: float = 0.0) -> Kernels:
    from linmeta.backends.cpu.meta import network  # numba is slow to import

    return network.kernels(architecture, head, tanh, sharpness)


def dense_loss(W: Array, batch: Batch, loss: HeadFunction, tanh: bool = False) -> LocalLoss:
    """The loss of the last layer's Z, with ReLU or tanh between the layers."""
    xp = batch.xp
    blocks = batch.architecture.split(xp, W)
    weights, biases = blocks[::2], blocks[1::2]
    upper = range(1, len(weights))  # the layers whose inputs are activations
    A = [batch.X]
    slopes = {}  # of those activations
    for layer in upper:
        Z = A[-1] @ weights[layer - 1] + biases[layer - 1]
        A.append(xp.tanh(Z) if tanh else xp.where(Z < 0, 0.0, Z))
        slopes[layer] = 1 - A[layer] ** 2 if tanh else xp.asarray(Z > 0, dtype=xp.float64)
    head = loss(A[-1] @ weights[-1] + biases[-1], batch)

    @cache
    def deltas() -> list[Array]:
        D = [head.slope]
        for layer in reversed(upper):
            D.insert(0, D[0] @ flip(xp, weights[layer]) * slopes[layer])
        return D

    def join(of_weights: list[Array], D: list[Array]) -> Array:
        parts = [(xp.reshape(w, (*w.shape[:-2], -1)), xp.sum(d, axis=-2)) for w, d in zip(of_weights, D, strict=True)]
        return xp.concatenate(list(itertools.chain(*parts)), axis=-1)

    def gradient() -> Array:
        return join([flip(xp, inputs) @ D for inputs, D in zip(A, deltas(), strict=True)], deltas())

    def hessian_product(U: Array) -> Array:
        moves = batch.architecture.split(xp, U)
        Rweights, Rbiases = moves[::2], moves[1::2]
        RZ = [A[0] @ Rweights[0] + Rbiases[0]]
        RA = {}
        for layer in upper:
            RA[layer] = RZ[-1] * slopes[layer]
            RZ.append(A[layer] @ Rweights[layer] + Rbiases[layer] + RA[layer] @ weights[layer])
        D = deltas()
        RD = [head.curvature(RZ[-1])]
        of_weights: list[Array] = []
        for layer in reversed(upper):
            of_weights.insert(0, flip(xp, A[layer]) @ RD[0] + flip(xp, RA[layer]) @ D[layer])
            below = (RD[0] @ flip(xp, weights[layer]) + D[layer] @ flip(xp, Rweights[layer])) * slopes[layer]
            RD.insert(0, below - 2 * A[layer] * D[layer - 1] * RZ[layer - 1] if tanh else below)
        return join([flip(xp, A[0]) @ RD[0], *of_weights], RD)

    return LocalLoss(head.value, gradient, hessian_product, head.scores)
