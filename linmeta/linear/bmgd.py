"""Gradient descent on the Burer-Monteiro factors."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from linmeta.backends.devices import Device
from linmeta.backends.linear import DeviceArray, Pass
from linmeta.core.arrays import Array
from linmeta.data import TaskColumn
from linmeta.linear.algebra import largest_eigenvalue, orthonormalize
from linmeta.linear.iterative import Callback, LeastSquaresEstimator
from linmeta.linear.objective import Objective, State
from linmeta.linear.steps import StepSize


@dataclass
class _State(State):
    U: Array  # not orthonormal. The fit is taken here, and the basis has its span.
    V: DeviceArray
    steps: StepSize
    natural_step: float
    task_sizes: DeviceArray  # as a column


class BMGD(LeastSquaresEstimator[_State]):
    r"""Simultaneous gradient descent on both factors (BM-GD).

    Takes steps of one size in U and V on :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2`. V starts at its
    least-squares value, and the factors are scaled to equal spectral norms. The default step is
    :math:`1 / (\lambda_{\max}(\sum_i m_i v_i v_i^T) + m_{\max} \|U\|^2)` at the start, halved while it would raise
    the loss.

    Parameters
    ----------
    rank : int
        The dimension r of the subspace. In a sweep it defaults to the problem's.
    init : {"moments", "random"} or array of shape (d, rank)
        The start: MoM2's estimate, a uniformly random subspace, or the span of a given basis. On whitened features
        the pooled regression replaces MoM2's weakest direction if that lowers the loss.
    step : float, optional
        A fixed step, on the gradient summed over the samples used. If it diverges, `DivergenceError` is raised.
    balance : bool
        Add :math:`m \|U^T U - V^T V\|_F^2 / 8`, the balancing term of Tripuraneni et al. on this loss's scale.
        With unequal sizes, m is their mean and task i has the weight :math:`m_i / m` in :math:`V^T V`.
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

    def __init__(
        self,
        rank: int | None = None,
        *,
        init: str | Array = "moments",
        step: float | None = None,
        balance: bool = False,
        max_iter: int = 20_000,
        tol: float = 1e-10,
        whiten: bool | str = "auto",
        task_column: TaskColumn = None,
        random_state: int | np.random.Generator | None = None,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        super().__init__(
            rank,
            init=init,
            max_iter=max_iter,
            tol=tol,
            whiten=whiten,
            task_column=task_column,
            random_state=random_state,
            callback=callback,
            device=device,
            n_threads=n_threads,
        )
        self.step = step
        self.balance = balance

    def init_state(self, objective: Objective, basis: Array, rng: np.random.Generator) -> _State:
        steps = StepSize(self.step, objective.slack)
        start = objective.least_squares(basis)
        m = int(objective.task_sizes.sum()) / len(objective.task_sizes)
        square_norm = float(np.sqrt(largest_eigenvalue(start.curvature) / m))
        natural_step = 1 / float(square_norm * (m + objective.task_sizes.max()))
        U = basis * square_norm**0.5
        V = start.V / square_norm**0.5
        task_sizes = objective.backend.to_device(objective.task_sizes[:, None] * 1.0)
        return _State(basis, self._descent(objective, U, V, task_sizes), U, V, steps, natural_step, task_sizes)

    def update(self, objective: Objective, state: _State) -> _State:
        while True:
            step = state.steps.propose(state.natural_step)
            U = state.U + step * state.fit.descent
            V = state.V + step * state.fit.V
            # Only a fixed step can overflow, which is reported as divergence.
            with nullcontext() if self.step is None else np.errstate(over="ignore", invalid="ignore"):
                fit = self._descent(objective, U, V, state.task_sizes)
            if state.steps.accepts(state.fit.loss, fit.loss, state.fit.descent):
                state.U, state.V = U, V
                state.basis = orthonormalize(U)
                state.fit = fit
                return state

    def has_converged(self, objective: Objective, state: _State) -> bool:
        R = state.basis.T.dot(state.U)  # on small matrices, dot costs less than @
        return objective.is_stationary(state.fit.descent.dot(R.T), R.dot(state.fit.curvature).dot(R.T), self.tol)

    def _descent(self, objective: Objective, U: Array, V: DeviceArray, task_sizes: DeviceArray) -> Pass:
        fit = objective.joint_descent(U, V)
        if not self.balance:
            return fit
        m = objective.task_sizes.sum() / len(objective.task_sizes)
        gap = U.T @ U - fit.curvature / m
        V_descent = fit.V + task_sizes * (V @ objective.backend.to_device(gap / 2))
        return Pass(V_descent, fit.loss + m * np.vdot(gap, gap) / 8, fit.descent - m / 2 * U @ gap, fit.curvature)
