"""The least-squares loss in working coordinates, and how much of it rounding hides."""

import copy
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from linmeta.backends.cpu.linear.summaries import summarise
from linmeta.backends.linear import Backend, DeviceArray, Pass
from linmeta.core.arrays import Array
from linmeta.linear.algebra import column_norms, orthonormalize, spectrum
from linmeta.linear.whitening import Coordinates


@dataclass
class State:
    """Where an iteration stands. To carry more from step to step, add fields in a subclass.

    Attributes
    ----------
    basis : ndarray of shape (d, rank)
        Orthonormal, in the coordinates of the `Objective`.
    fit : Pass
        The loss and its derivatives there.
    """

    basis: Array
    fit: Pass


class Objective:
    r"""The loss :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2`, as a `LeastSquaresEstimator` is given it.

    Its features are isotropic: they have been whitened or rescaled if need be, and d counts those that are left.
    Matrices with d rows are NumPy arrays on every device.

    Attributes
    ----------
    task_sizes : ndarray of shape (t,)
        The rows of each task. Those of at most ``rank`` rows fit any subspace, and are left out.
    precision : float
        The relative error of a product with the features.
    """

    def __init__(self, backend: Backend, coordinates: Coordinates) -> None:
        self.backend = backend
        self.coordinates = coordinates
        self.precision = coordinates.precision
        self.passes = [0]  # a list, so that subsets add to it
        self.solution: Pass | None = None  # the least squares at the last iterate, if that is known
        self._sum_of_squares = summarise(backend.tasks.targets).sum_of_squares
        self._mean_square = self._sum_of_squares / int(backend.all_counts.sum())

    @property
    def task_sizes(self) -> Array:
        return self.backend.counts

    def at(self, U: Array) -> State:
        """The `State` at the span of U, whose columns need not be orthonormal. It takes one pass."""
        self._check_basis(U)
        basis = orthonormalize(U)
        return State(basis, self.least_squares(basis))

    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        """The pass at U in which each :math:`v_i` is its task's least-squares solution.

        With ``split``, that comes from the first half of the task, and all sums run over the second. With ``select``,
        they run over the tasks that `AltMinGDS` keeps.
        """
        return self._in_working_coordinates(self.backend.least_squares(self._start_pass(U), split, select))

    def joint_descent(self, U: Array, V: DeviceArray) -> Pass:
        """The pass at U and the given :math:`v_i`. The ``V`` of its result is minus the gradient in V."""
        return self._in_working_coordinates(self.backend.joint_descent(self._start_pass(U, V), V))

    def normal_product(self, P: Array, V: DeviceArray) -> Array:
        r"""The Hessian in U at fixed V, applied to P: :math:`\sum_i X_i^T X_i P v_i v_i^T`. It takes one pass."""
        return self.coordinates.pull(self.backend.normal_product(self._start_pass(P, V), V))

    def subset(self, positions: Array) -> Self:
        """The loss of the tasks at some positions, as for a mini-batch. No data is copied."""
        if len(positions) == 0:
            raise ValueError("A subset needs at least one task.")
        other = copy.copy(self)
        other.backend = self.backend.subset(positions)
        return other

    def slack(self, loss: float) -> float:
        """The rise in a loss that rounding could explain, which a line search should forgive."""
        return 16 * self.precision * (math.sqrt(loss * self._sum_of_squares) + self.precision * self._sum_of_squares)

    def is_stationary(self, descent: Array, curvature: Array, tol: float) -> bool:
        """Whether Newton's step from an orthonormal basis is below ``tol``, or rounding, in each direction."""
        trace = abs(sum(curvature.diagonal().tolist()))
        flat = descent.ravel("K")
        # The sum of the bounds below, which is cheaper to test. No more than 1000 roundings are ever excused.
        excused = min(4 * (trace + math.sqrt(len(flat) * self._mean_square * trace)), 1e3 * trace)
        if math.sqrt(flat.dot(flat)) > tol * trace + self.precision * excused:
            return False
        values, vectors = spectrum(curvature)
        rounding = 4 * self.precision * (values + np.sqrt(len(descent) * self._mean_square * values))
        return bool((column_norms(descent @ vectors) <= tol * values + rounding).all())

    def _check_basis(self, U: Array) -> None:
        if U.ndim != 2 or len(U) != self.coordinates.size or U.size == 0:
            raise ValueError(f"A basis must have shape ({self.coordinates.size}, rank); got {U.shape}.")

    def _start_pass(self, U: Array, V: DeviceArray | None = None) -> Array:
        """U in the user's coordinates. The shapes are checked here, since the kernels trust them."""
        self._check_basis(U)
        if V is not None and V.shape != (shape := (len(self.task_sizes), U.shape[1])):
            raise ValueError(f"V must have a row for each task, and so shape {shape}; got {V.shape}.")
        self.passes[0] += 1
        return self.coordinates.to_user(U)

    def _in_working_coordinates(self, fit: Pass) -> Pass:
        if self.coordinates.forward is None:
            return fit
        return Pass(fit.V, fit.loss, self.coordinates.pull(fit.descent), fit.curvature, fit.kept)
