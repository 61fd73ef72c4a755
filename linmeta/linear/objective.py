"""The least-squares loss in working coordinates, and how much of it rounding hides."""

import copy
import math
from typing import Any, Self

import numpy as np

from linmeta.backends.linear import Backend, Pass
from linmeta.core.arrays import Array
from linmeta.linear.algebra import column_norms, long_dot, spectrum
from linmeta.linear.whitening import Coordinates


class Objective:
    """A back end's least-squares operations, seen through `Coordinates`."""

    def __init__(self, backend: Backend, coordinates: Coordinates) -> None:
        self.backend, self.coordinates, self.precision = backend, coordinates, coordinates.precision
        self.passes = [0]  # a list, so that subsets add to it
        self.energy = long_dot(backend.tasks.targets, backend.tasks.targets)
        self.mean_square = self.energy / int(backend.all_counts.sum())

    def subset(self, positions: Array) -> Self:
        other = copy.copy(self)
        other.backend = self.backend.subset(positions)
        return other

    def _pulled(self, state: Pass) -> Pass:
        self.passes[0] += 1
        descent = self.coordinates.pull(state.descent)
        return state if descent is state.descent else state._replace(descent=descent)

    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        return self._pulled(self.backend.least_squares(self.coordinates.to_user(U), split, select))

    def joint_descent(self, U: Array, V: Any) -> Pass:
        return self._pulled(self.backend.joint_descent(self.coordinates.to_user(U), V))

    def normal_product(self, P: Array, V: Any) -> Array:
        self.passes[0] += 1
        return self.coordinates.pull(self.backend.normal_product(self.coordinates.to_user(P), V))

    def slack(self, loss: float) -> float:
        """The rise in a loss that rounding could explain."""
        return 16 * self.precision * (math.sqrt(loss * self.energy) + self.precision * self.energy)

    def is_stationary(self, descent: Array, curvature: Array, tol: float) -> bool:
        """Whether Newton's step from an orthonormal basis is below ``tol``, or rounding, in each direction."""
        flat, trace = descent.ravel("K"), sum(curvature.diagonal().tolist())
        if math.sqrt(flat.dot(flat)) > (1e3 * self.precision + 2 * tol) * trace:
            return False  # far from it, as is cheaper to see
        values, vectors = spectrum(curvature)
        rounding = 4 * self.precision * (values + np.sqrt(len(descent) * self.mean_square * values))
        return bool((column_norms(descent @ vectors) <= tol * values + rounding).all())
