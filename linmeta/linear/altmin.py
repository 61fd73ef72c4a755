"""Alternating minimisation, exact in both factors."""

from collections.abc import Iterator

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import Pass
from linmeta.linear.algebra import orthonormalize, spectrum
from linmeta.linear.iterative import Iterate, LeastSquaresEstimator
from linmeta.linear.objective import Objective


class AltMin(LeastSquaresEstimator):
    r"""Alternating minimisation (Thekumparampil et al. 2021, Algorithm 3).

    Minimises :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2` exactly in all :math:`v_i`, then exactly in U, then
    takes :math:`U \leftarrow QR(U)`. The dr x dr system for U is never formed: conjugate gradients,
    preconditioned by :math:`(\sum_i m_i v_i v_i^T)^{-1}`, solve it to a tenth of ``tol``.
    """

    def _iterate(self, objective: Objective, U: Array, rng: np.random.Generator) -> Iterator[Iterate]:
        state = objective.least_squares(U)
        while True:
            U = orthonormalize(U + _exact_step(objective, state, self.tol / 10 + objective.precision))
            state = objective.least_squares(U)
            yield Iterate(U, state.loss, objective.is_stationary(state.descent, state.curvature, self.tol))


def _exact_step(objective: Objective, state: Pass, tol: float) -> Array:
    """The change in U that minimises the loss at fixed V."""
    values, vectors = spectrum(state.curvature)
    inverse = vectors / np.maximum(values, 100 * objective.precision * values[-1]) @ vectors.T
    step, residual = np.zeros_like(state.descent), state.descent
    direction = scaled = residual @ inverse
    size = np.vdot(residual, scaled)
    for _ in range(min(4 * step.size + 20, 2000)):
        if np.vdot(scaled, scaled) <= tol**2:
            break
        image = objective.normal_product(direction, state.V)
        bend = np.vdot(direction, image)
        if not bend > 100 * objective.precision * np.vdot(direction @ state.curvature, direction):
            break  # only rounding is left, along directions that the data do not determine
        step += size / bend * direction
        residual = residual - size / bend * image
        scaled, before = residual @ inverse, size
        size = np.vdot(residual, scaled)
        direction = scaled + size / before * direction
    return step
