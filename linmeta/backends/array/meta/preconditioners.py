"""Learnt linear maps of the inner gradient, with their adjoints: Meta-SGD's and Meta-Curvature's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from linmeta.backends.meta.model import Architecture, flip
from linmeta.core.arrays import Array
from linmeta.core.memory import check_memory

_COPIES = 8  # of a trained array that training holds: see `linmeta.meta.sizes`
_WORTH_CHECKING = 2**20  # numbers; for fewer, asking the system for its free memory would take longer than the work


class Preconditioned(NamedTuple):
    """A direction P(g), and the map from a vector a to the gradients of a'P(g) in g and in P's numbers."""

    direction: Array
    pull_back: Callable[[Array], tuple[Array, Array]]


class Preconditioner(ABC):
    """A linear map of gradients that are laid out as ``layout`` says. Its numbers lie in one vector."""

    @abstractmethod
    def identity(self, layout: Architecture) -> Array:
        """The numbers that leave a gradient as it is."""

    @abstractmethod
    def apply(self, xp: ModuleType, layout: Architecture, numbers: Array, gradient: Array) -> Preconditioned:
        """Map gradients of shape (..., size). The leading axes of ``numbers`` broadcast against theirs."""


@dataclass(frozen=True)
class Diagonal(Preconditioner):
    """A factor for each entry, stored as a multiple of ``unit``.

    With a fixed step as the unit, the numbers are the step sizes themselves, which is what Meta-SGD gives to Adam.
    """

    unit: float = 1.0

    def identity(self, layout: Architecture) -> Array:
        return np.full(layout.size, self.unit)

    def apply(self, xp: ModuleType, layout: Architecture, numbers: Array, gradient: Array) -> Preconditioned:
        factors = numbers / self.unit
        return Preconditioned(factors * gradient, lambda a: (factors * a, a * gradient / self.unit))


@dataclass(frozen=True)
class Curvature(Preconditioner):
    """A square matrix for each axis of each weight array: the gradient G of a matrix becomes A'GB."""

    @staticmethod
    def axes(shape: tuple[int, ...]) -> tuple[int, ...]:
        """The lengths of the axes that get a matrix. One of length 1 would only repeat a scale."""
        return tuple(length for length in shape if length > 1) or (1,)

    def matrices(self, layout: Architecture) -> Architecture:
        """The layout of the numbers."""
        return Architecture(tuple((length, length) for shape in layout.shapes for length in self.axes(shape)))

    def identity(self, layout: Architecture) -> Array:
        matrices = self.matrices(layout)
        if matrices.size > _WORTH_CHECKING:
            what = f"Training a curvature matrix of side {max(matrices.shapes)[0]:,}"
            check_memory(_COPIES * 8 * matrices.size, what, advice="A diagonal preconditioner needs far less.")
        return np.concatenate([np.eye(side).ravel() for side, _ in matrices.shapes])

    def apply(self, xp: ModuleType, layout: Architecture, numbers: Array, gradient: Array) -> Preconditioned:
        matrices = iter(self.matrices(layout).split(xp, numbers))
        flat = Architecture(tuple((math.prod(shape),) for shape in layout.shapes))
        blocks = [
            _multiply_axes(xp, block, [next(matrices) for _ in self.axes(shape)])
            for block, shape in zip(flat.split(xp, gradient), layout.shapes, strict=True)
        ]

        def pull_back(a: Array) -> tuple[Array, Array]:
            parts = [block.pull_back(part) for block, part in zip(blocks, flat.split(xp, a), strict=True)]
            of_gradient, of_numbers = zip(*parts, strict=True)
            return xp.concatenate(of_gradient, axis=-1), xp.concatenate(of_numbers, axis=-1)

        return Preconditioned(xp.concatenate([block.direction for block in blocks], axis=-1), pull_back)


def _multiply_axes(xp: ModuleType, block: Array, matrices: list[Array]) -> Preconditioned:
    """Multiply a flattened array along each axis. Each product moves the first axis to the end, until all are back."""

    def flattened(matrix: Array) -> Array:
        return xp.reshape(matrix, (*matrix.shape[:-2], -1))

    factors = []
    for matrix in matrices:
        factors.append(xp.reshape(block, (*block.shape[:-1], matrix.shape[-1], -1)))
        block = flattened(flip(xp, factors[-1]) @ matrix)

    def pull_back(a: Array) -> tuple[Array, Array]:
        of_matrices: list[Array] = []
        for factor, matrix in zip(reversed(factors), reversed(matrices), strict=True):
            a = xp.reshape(a, (*a.shape[:-1], -1, matrix.shape[-1]))
            of_matrices.insert(0, flattened(factor @ a))
            a = flattened(matrix @ flip(xp, a))
        return a, xp.concatenate(of_matrices, axis=-1)

    return Preconditioned(block, pull_back)
