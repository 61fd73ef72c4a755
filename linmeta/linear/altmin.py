"""Alternating minimisation, exact in both factors."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from linmeta.backends.cpu.linear.bases import conjugate_step
from linmeta.backends.linear import NormalEquations, Pass, Solution
from linmeta.core.arrays import Array
from linmeta.linear.algebra import least_squares, spectrum
from linmeta.linear.iterative import LeastSquaresEstimator
from linmeta.linear.objective import Objective, State

_REMEMBERED = 8


@dataclass
class _State(State):
    solved: deque[tuple[Array, Array]]  # the last systems' right sides, with their solutions


class AltMin(LeastSquaresEstimator[_State]):
    r"""Alternating minimisation (Thekumparampil et al. 2021, Algorithm 3).

    Minimises :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2` exactly in all :math:`v_i`, then exactly in U, then
    takes :math:`U \leftarrow QR(U)`. The dr x dr system for U is never formed: conjugate gradients,
    preconditioned by :math:`(\sum_i m_i v_i v_i^T)^{-1}`, solve it to a tenth of ``tol``. They start from a
    combination of the last steps, which saves passes and leaves the solution as it is.

    Parameters
    ----------
    rank : int
        The dimension r of the subspace. In a sweep it defaults to the problem's.
    init : {"moments", "random"} or array of shape (d, rank)
        The start: MoM2's estimate, a uniformly random subspace, or the span of a given basis. On whitened features
        the pooled regression replaces MoM2's weakest direction if that lowers the loss.
    max_iter : int
        The most iterations.
    tol : float
        Stop when a Newton step would move no direction of the subspace further, or rounding hides the rest.
    whiten : "auto" or bool
        Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
    task_column : str or int, optional
        The name or position of the column of X that holds each row's task, in place of ``tasks=``.
    random_state : int or numpy.random.Generator, optional
        Seeds a random start, and any shuffling.
    callback : callable, optional
        Called after each iteration as ``callback(iteration, basis)``, counting from 1.
    device : {None, "cpu", "cuda", "numpy"}
        By default the CPU, or the GPU for CuPy input. "numpy" runs the GPU's code on NumPy.
    n_threads : int, optional
        Threads on the CPU, by default all cores. Results do not depend on it.

    Attributes
    ----------
    basis_ : ndarray of shape (d, rank)
        Orthonormal, in the user's units.
    coef_ : ndarray of shape (t, d)
        Each task's coefficients, in the order of ``tasks_``.
    tasks_ : ndarray of shape (t,)
        The labels: sorted for labelled rows, and 0 to t - 1 if none were given.
    whitened_ : bool
        Whether the features were whitened.
    converged_ : bool
        False if the iterations ran out, the data cannot determine the fit, or it explains less than the mean of y.
    n_iter_, n_passes_ : int
        The iterations, and the passes over the data (or over a batch) that they took.
    history_ : dict of str to ndarray
        ``loss`` and ``seconds`` at each iteration.
    """

    def init_state(self, objective: Objective, basis: Array, rng: np.random.Generator) -> _State:
        return _State(basis, objective.least_squares(basis), deque(maxlen=_REMEMBERED))

    def _is_solved(self, state: _State) -> bool:
        return True

    def update(self, objective: Objective, state: _State) -> _State:
        step = _exact_step(objective, state.fit, self.tol / 10 + objective.precision, state.solved)
        after = objective.at(state.basis + step)
        return _State(after.basis, after.fit, state.solved)


def _exact_step(objective: Objective, fit: Pass, tol: float, solved: deque[tuple[Array, Array]]) -> Array:
    """The change in U that minimises the loss at fixed V, by preconditioned conjugate gradients."""
    # Where the tasks span too few directions, a curvature this far below the usual is all rounding, of either sign.
    rounding = 100 * objective.precision
    curvature = np.ascontiguousarray(fit.curvature)
    values, vectors = spectrum(curvature)
    inverse = (vectors / np.maximum(values, rounding * values[-1])).dot(vectors.T)
    workspace = np.zeros((4, *fit.descent.shape))
    step, residual, scaled, direction = workspace[0], workspace[1], workspace[2], workspace[3]
    residual[...] = fit.descent
    residual.dot(inverse, scaled)
    if len(solved) > 1 and np.vdot(scaled, scaled) > (10 * tol) ** 2:
        sides, steps = np.array(solved).swapaxes(0, 1)
        guess = least_squares(sides.T, residual.ravel(), objective.precision**0.6).dot(steps).reshape(step.shape)
        left = residual - objective.normal_product(guess, fit.V)
        scaled_left = left.dot(inverse)
        if np.vdot(left, scaled_left) < np.vdot(residual, scaled) / 4:  # else the systems have changed too much
            step[...], residual[...], scaled[...] = guess, left, scaled_left
    square = np.vdot(scaled, scaled)
    most_steps = min(4 * step.size + 20, 2000)
    forward, is_matrix = objective.coordinates.forward, objective.coordinates.whitened
    equations = NormalEquations(fit.V, forward, is_matrix, curvature, inverse, tol, rounding, most_steps)
    if square > tol**2 and (found := objective.backend.conjugate_gradients(equations, Solution(step.T, residual.T))):
        step[...], residual[...] = found.step.T, found.residual.T
        objective.passes[0] += found.passes
    else:
        direction[...] = scaled
        for _ in range(most_steps):
            if square <= tol**2:
                break
            image = np.ascontiguousarray(objective.normal_product(direction, fit.V))
            square = conjugate_step(workspace, image, inverse, curvature, rounding)
    side = (fit.descent - residual).ravel()
    if length := math.sqrt(side.dot(side)):
        solved.append((side / length, step.ravel() / length))
    return step
