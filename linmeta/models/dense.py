"""Fully connected networks: their sizes, their layers and their compiled form."""

import itertools

from linmeta.backends.meta.model import Architecture, Batch, Kernels, LocalLoss
from linmeta.core.arrays import Array
from linmeta.models.heads import HeadFunction
from linmeta.models.layers import Dense, ReLU, Tanh, chain_loss


def dense_architecture(widths: tuple[int, ...], n_scores: int, reads_support: bool = False) -> Architecture:
    """For the widths of the input and of every layer. Each has (inputs, outputs) weights, and then a row of biases."""
    shapes = [shape for fan_in, fan_out in itertools.pairwise(widths) for shape in ((fan_in, fan_out), (1, fan_out))]
    return Architecture(tuple(shapes), n_scores, 2 * sum(widths[1:]), reads_support, last_layer=2)


def dense_kernels(architecture: Architecture, head: int, tanh: bool = False, sharpness: float = 0.0) -> Kernels:
    from linmeta.backends.cpu.meta import network  # numba is slow to import

    return network.kernels(architecture, head, tanh, sharpness)


def dense_loss(W: Array, batch: Batch, loss: HeadFunction, tanh: bool = False) -> LocalLoss:
    """The loss of the last layer's output, with ReLU or tanh between the layers."""
    n_hidden = len(batch.architecture.shapes) // 2 - 1
    hidden = [Dense, Tanh if tanh else ReLU]
    return chain_loss(W, batch, [*hidden * n_hidden, Dense], loss)
