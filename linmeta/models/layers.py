"""Layers that each give their own derivatives, and the chain rule that joins them.

A layer maps its input A to an output. D is the loss's gradient in that output, and a prefix R marks a tangent, after
Pearlmutter: the Hessian product is the tangent of the gradient.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from linmeta.backends.meta.model import Batch, LocalLoss, flip
from linmeta.core.arrays import Array
from linmeta.models.heads import HeadFunction


class Adjoint(NamedTuple):
    """The loss's gradient in a layer's input and weights, or its tangent."""

    input: Callable[[], Array]  # on request, since the data needs none
    weights: tuple[Array, ...] = ()


class Tangent(NamedTuple):
    """How a layer's output moves and, given D and RD, how its `Adjoint` does."""

    output: Array
    adjoint: Callable[[Array, Array], Adjoint]


class Layer(ABC):
    """A map at one input and one value of its weights."""

    n_weights: ClassVar[int] = 0  # the arrays that it takes from the parameter vector

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.xp = batch.xp

    forward: Callable[..., Array]  # from the input and each weight array. It keeps what the derivatives need.

    @abstractmethod
    def adjoint(self, D: Array) -> Adjoint: ...

    @abstractmethod
    def tangent(self, RA: Array, Rweights: Sequence[Array]) -> Tangent:
        """A layer that can come first also takes None for RA, since the data stays still."""


class Dense(Layer):
    """``A @ weights + biases``."""

    n_weights = 2

    def forward(self, A: Array, weights: Array, biases: Array) -> Array:
        self.A = A
        self.weights = weights
        return A @ weights + biases

    def adjoint(self, D: Array) -> Adjoint:
        xp = self.xp
        return Adjoint(lambda: D @ flip(xp, self.weights), (flip(xp, self.A) @ D, xp.sum(D, axis=-2)))

    def tangent(self, RA: Array | None, Rweights: Sequence[Array]) -> Tangent:
        xp = self.xp
        moved, Rbiases = Rweights
        output = self.A @ moved + Rbiases
        if RA is None:
            return Tangent(output, lambda D, RD: self.adjoint(RD))

        def adjoint(D: Array, RD: Array) -> Adjoint:
            of_weights = flip(xp, self.A) @ RD + flip(xp, RA) @ D, xp.sum(RD, axis=-2)
            return Adjoint(lambda: RD @ flip(xp, self.weights) + D @ flip(xp, moved), of_weights)

        return Tangent(output + RA @ self.weights, adjoint)


class ReLU(Layer):
    """max(A, 0)."""

    def forward(self, A: Array) -> Array:
        self.slope = self.xp.asarray(A > 0, dtype=A.dtype)
        return A * self.slope

    def adjoint(self, D: Array) -> Adjoint:
        return Adjoint(lambda: D * self.slope)

    def tangent(self, RA: Array, Rweights: Sequence[Array]) -> Tangent:
        return Tangent(RA * self.slope, lambda D, RD: self.adjoint(RD))


class Tanh(Layer):
    """tanh(A)."""

    def forward(self, A: Array) -> Array:
        self.output = self.xp.tanh(A)
        self.slope = 1 - self.output * self.output
        return self.output

    def adjoint(self, D: Array) -> Adjoint:
        return Adjoint(lambda: D * self.slope)

    def tangent(self, RA: Array, Rweights: Sequence[Array]) -> Tangent:
        moved = RA * self.slope
        return Tangent(moved, lambda D, RD: Adjoint(lambda: RD * self.slope - 2 * self.output * moved * D))


def chain_loss(W: Array, batch: Batch, kinds: Sequence[type[Layer]], loss: HeadFunction) -> LocalLoss:
    """The loss of the last layer's output. The first layer reads ``batch.X``."""
    xp = batch.xp

    def by_layer(parameters: Array) -> list[list[Array]]:
        arrays = iter(batch.architecture.split(xp, parameters))
        return [[next(arrays) for _ in range(kind.n_weights)] for kind in kinds]

    layers = [kind(batch) for kind in kinds]
    A = batch.X
    for layer, weights in zip(layers, by_layer(W), strict=True):
        A = layer.forward(A, *weights)
    head = loss(A, batch)

    def backwards(D: Array, adjoint_of: Callable[[int, Array], Adjoint]) -> tuple[list[Array], Array]:
        """Each layer's D, and the weights' gradients as one vector, from the last layer's D."""
        deltas = [D]
        gradients: list[Array] = []
        for position in reversed(range(len(layers))):
            adjoint = adjoint_of(position, deltas[0])
            gradients[:0] = adjoint.weights
            if position:
                deltas.insert(0, adjoint.input())
        return deltas, _joined(xp, gradients, head.value.shape)

    @cache
    def first_order() -> tuple[list[Array], Array]:
        return backwards(head.slope, lambda position, D: layers[position].adjoint(D))

    def hessian_product(U: Array) -> Array:
        deltas = first_order()[0]
        RA: Any = None  # only the first layer sees that
        adjoints = []
        for layer, moves in zip(layers, by_layer(U), strict=True):
            RA, adjoint = layer.tangent(RA, moves)
            adjoints.append(adjoint)
        return backwards(head.curvature(RA), lambda position, RD: adjoints[position](deltas[position], RD))[1]

    return LocalLoss(head.value, lambda: first_order()[1], hessian_product, head.scores)


def _joined(xp: ModuleType, arrays: list[Array], leading: tuple[int, ...]) -> Array:
    return xp.concatenate([xp.reshape(array, (*leading, -1)) for array in arrays], axis=-1)
