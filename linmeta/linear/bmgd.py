"""Gradient descent on the Burer-Monteiro factors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import Pass
from linmeta.backends.devices import Device
from linmeta.linear.algebra import largest_eigenvalue, orthonormalize
from linmeta.linear.iterative import Callback, Iterate, LeastSquaresEstimator
from linmeta.linear.objective import Objective
from linmeta.linear.steps import StepSize
from linmeta.parameters import keep_arguments


class BMGD(LeastSquaresEstimator):
    r"""Simultaneous gradient descent on both factors (BM-GD).

    Takes steps of one size in U and V on :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2`. V starts at its
    least-squares value, and the factors are scaled to equal spectral norms. The default step is
    :math:`1 / (\lambda_{max}(\sum_i m_i v_i v_i^T) + m_{max} \|U\|^2)` at the start, halved while it would raise
    the loss.
    """

    step: float | None
    balance: bool
    _own_docs = (
        r"""
        balance : bool
            Add :math:`m \|U^T U - V^T V\|_F^2 / 8`, the balancing term of Tripuraneni et al. on this loss's scale.
            With unequal sizes, m is their mean and task i has the weight :math:`m_i / m` in :math:`V^T V`.
        """,
        "",
    )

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
        random_state: int | np.random.Generator | None = None,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

    def _iterate(self, objective: Objective, U: Array, rng: np.random.Generator) -> Iterator[Iterate]:
        backend, steps, start = (objective.backend, StepSize(self.step, objective.slack), objective.least_squares(U))
        m, counts = backend.counts.mean(), backend.to_device(backend.counts[:, None] * 1.0)
        square_norm = float(np.sqrt(largest_eigenvalue(start.curvature) / m))
        natural = 1 / float(square_norm * (m + backend.counts.max()))

        def descent_at(U: Array, V: Any) -> Pass:
            state = objective.joint_descent(U, V)
            if not self.balance:
                return state
            gap = U.T @ U - state.curvature / m
            V_descent = state.V + counts * (V @ backend.to_device(gap / 2))
            loss = state.loss + m * np.vdot(gap, gap) / 8
            return Pass(V_descent, loss, state.descent - m / 2 * U @ gap, state.curvature)

        U, V = U * square_norm**0.5, start.V / square_norm**0.5
        state = descent_at(U, V)
        while True:
            step = steps.propose(natural)
            moved = U + step * state.descent, V + step * state.V
            with np.errstate(over="ignore", invalid="ignore"):
                after = descent_at(*moved)
            if steps.accepts(state.loss, after.loss, state.descent):
                (U, V), state = moved, after
                Q = orthonormalize(U)
                R = Q.T @ U
                converged = objective.is_stationary(state.descent @ R.T, R @ state.curvature @ R.T, self.tol)
                yield Iterate(Q, state.loss, converged)
