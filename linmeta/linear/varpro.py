"""Variable projection: the least-squares optimum by a quasi-Newton method on U alone."""

from collections.abc import Iterator

import numpy as np

from linmeta.arrays import Array
from linmeta.linear.algebra import column_norms, orthonormalize, spectrum
from linmeta.linear.iterative import Iterate, LeastSquaresEstimator
from linmeta.linear.lbfgs import Memory
from linmeta.linear.objective import Objective


class VarPro(LeastSquaresEstimator):
    r"""The least-squares subspace, fast however unequal the strengths of its directions.

    Minimises :math:`f(U) = \frac12 \sum_i \min_v \|y_i - X_i U v\|^2` by L-BFGS, at about one pass over the
    data an iteration. Steps are preconditioned by :math:`(\sum_i m_i v_i v_i^T)^{-1}`, the Gauss-Newton matrix
    in expectation, which removes the dependence on the task diversity :math:`\kappa`.
    """

    def _iterate(self, objective: Objective, U: Array, rng: np.random.Generator) -> Iterator[Iterate]:
        state, memory = objective.least_squares(U), Memory()
        while True:
            values, vectors = spectrum(state.curvature)
            # Damped so that no direction turns by much more than 45 degrees.
            inverse = vectors / (values + column_norms(state.descent @ vectors)) @ vectors.T
            step = memory.step(state.descent, inverse.__rmatmul__)
            step = (step - U @ (U.T @ step)) / max(1.0, column_norms(step).max())
            for _ in range(40):
                moved = orthonormalize(U + step)
                after, gain = objective.least_squares(moved), np.vdot(step, state.descent)
                if after.loss <= state.loss - 1e-4 * gain + objective.slack(state.loss):
                    break
                step = step * np.clip(gain / (2 * (after.loss - state.loss + gain)), 0.1, 0.5)
            R = moved.T @ (U + step)
            back = np.linalg.inv(R)
            memory.rewrite(back.__rmatmul__, R.T.__rmatmul__)
            memory.remember(step @ back, state.descent @ R.T - after.descent)
            U, state = moved, after
            yield Iterate(U, state.loss, objective.is_stationary(state.descent, state.curvature, self.tol))
