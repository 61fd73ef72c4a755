"""What an engine asks of a model. `linmeta.models.Model` is the base class that gives it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Protocol

from linmeta.core.arrays import Array


@dataclass(frozen=True)
class Architecture:
    """The sizes of a model, once the data's features and classes are known.

    Parameters
    ----------
    shapes : tuple of tuple of int
        The shapes of the weight arrays, which lie one after another, in C order, in a parameter vector.
    n_scores : int
        The outputs for a row: one value or log odds, or a score for each class.
    activations : int
        The further numbers that the derivatives keep for a row. Memory is planned by it.
    reads_support : bool
        Whether a batch of query rows must hold the support rows too, as prototypes need.
    last_layer : int
        How many of the last weight arrays make the top layer, which `ANIL` adapts. 0 if the model has no layers.
    """

    shapes: tuple[tuple[int, ...], ...]
    n_scores: int = 1
    activations: int = 0
    reads_support: bool = False
    last_layer: int = 0

    @property
    def size(self) -> int:
        """The length of a parameter vector."""
        return sum(map(math.prod, self.shapes))

    def split(self, xp: ModuleType, W: Array) -> list[Array]:
        """The weight arrays in parameter vectors of shape (..., size)."""
        weights = []
        start = 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            weights.append(xp.reshape(W[..., start:stop], (*W.shape[:-1], *shape)))
            start = stop
        return weights


class Batch(NamedTuple):
    """The rows of several tasks, padded to one length. Leading axes broadcast against those of the parameters."""

    xp: ModuleType  # NumPy or CuPy
    architecture: Architecture
    X: Array  # (..., rows, features)
    y: Array  # (..., rows, 1): values, or positions of classes
    weight: Array  # (..., rows, 1): each row's share of the loss, 0 for padding
    in_support: Array  # (..., rows, 1): 1 for a support row, else 0


class LocalLoss(NamedTuple):
    """A loss at the points W, of shape (..., size). Derivatives come on request, since a line search needs none."""

    value: Array  # (...)
    gradient: Callable[[], Array]  # (..., size)
    hessian_product: Callable[[Array], Array]  # from a direction shaped like W, to (..., size)
    scores: Array  # (..., rows, n_scores)


Objective = Callable[[Array], LocalLoss]


class Kernels(NamedTuple):
    """A model's compiled form, by the calling convention of `linmeta.backends.cpu.meta.operations`."""

    operations: tuple[Callable[..., float], ...]  # loss, gradient and Hessian product
    spec: tuple[int, ...]
    space: Callable[[int], tuple[int, int]]  # the lengths of the tape and the scratch space for so many rows
    sharpness: float = 0.0
    parts: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # the specs of a network's body and its last layer


class Differentiable(Protocol):
    def objective(self, batch: Batch) -> Objective: ...

    def compiled(self, architecture: Architecture) -> Kernels | None: ...


def flip(xp: ModuleType, matrices: Array) -> Array:
    """The transposes. CuPy 13 has no ``mT``."""
    return xp.moveaxis(matrices, -1, -2)


def inner(xp: ModuleType, a: Array, b: Array) -> Array:
    """Dot products along the last axis, which is kept."""
    return xp.sum(a * b, axis=-1, keepdims=True)
