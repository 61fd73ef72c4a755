"""Variable projection: the least-squares optimum by a quasi-Newton method on U alone."""

from dataclasses import dataclass

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.algebra import column_norms, spectrum, triangular_inverse
from linmeta.linear.iterative import LeastSquaresEstimator
from linmeta.linear.lbfgs import Memory
from linmeta.linear.objective import Objective, State

_SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the fall that the slope promises
_MOST_BACKTRACKS = 40  # each at least halves the step, so by then it is lost in rounding


@dataclass
class _State(State):
    memory: Memory


class VarPro(LeastSquaresEstimator[_State]):
    r"""The least-squares subspace, fast however unequal the strengths of its directions.

    Minimises :math:`f(U) = \frac12 \sum_i \min_v \|y_i - X_i U v\|^2` by L-BFGS, at about one pass over the
    data an iteration. Steps are preconditioned by :math:`(\sum_i m_i v_i v_i^T)^{-1}`, the Gauss-Newton matrix
    in expectation, which removes the dependence on the task diversity :math:`\kappa`.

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
        return _State(basis, objective.least_squares(basis), Memory())

    def _is_solved(self, state: _State) -> bool:
        return True

    def update(self, objective: Objective, state: _State) -> _State:
        # On small matrices, dot costs less than @.
        U, fit, memory = state.basis, state.fit, state.memory
        values, vectors = spectrum(fit.curvature)
        # Damped so that no direction turns by much more than 45 degrees.
        inverse = (vectors / (values + column_norms(fit.descent.dot(vectors)))).dot(vectors.T)
        step = memory.step(fit.descent, lambda descent: descent.dot(inverse))
        step = (step - U.dot(U.T.dot(step))) / max(1.0, *column_norms(step).tolist())
        for _ in range(_MOST_BACKTRACKS):
            moved = U + step
            after = objective.at(moved)
            promised = float(np.vdot(step, fit.descent))
            if after.fit.loss <= fit.loss - _SUFFICIENT_DECREASE * promised + objective.slack(fit.loss):
                break
            step = step * np.clip(promised / (2 * (after.fit.loss - fit.loss + promised)), 0.1, 0.5)  # by a parabola
        # U + step = QR, so the memory moves to the variables Q.
        R = after.basis.T.dot(moved)
        R_inverse = triangular_inverse(R)
        memory.rewrite(lambda step: step.dot(R_inverse), lambda change: change.dot(R.T))
        memory.remember(step.dot(R_inverse), fit.descent.dot(R.T) - after.fit.descent)
        return _State(after.basis, after.fit, memory)
