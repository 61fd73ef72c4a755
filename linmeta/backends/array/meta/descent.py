"""Gradient descent in many components at once, and the adjoint that carries a gradient back through it."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from linmeta.backends.array.meta.preconditioners import Preconditioned
from linmeta.backends.meta.adaptation import InnerProblem
from linmeta.backends.meta.constants import FLAT, ROUNDING, SUFFICIENT, TRIALS
from linmeta.backends.meta.model import LocalLoss, flip, inner
from linmeta.core.arrays import Array


class Iterate(NamedTuple):
    v: Array
    gradient: Array
    step: float | Array
    point: LocalLoss
    preconditioned: Preconditioned | None


def all_on_host(xp: ModuleType, flags: Array) -> bool:
    """Whether a loop may end early. On a GPU asking would cost a wait, so it runs its course to no effect."""
    return xp is np and bool(flags.all())


class Descent:
    """The steps ``v <- v - step P(S grad L(S'v))``, for bases S of shape (..., m, d) and a linear map P.

    None stands for the identity, as S or as P. It ends at the coordinates ``v`` and the parameters ``w``. In training,
    ``trace`` holds the points from which the steps were taken.
    """

    def __init__(
        self, problem: InnerProblem, S: Array | None, v: Array, P: Callable[[Array], Preconditioned] | None = None
    ) -> None:
        self.xp = xp = problem.xp
        self.S = S
        self.trace: list[Iterate] = []
        self._loss = problem.loss
        self._shrinkage: float | Array = 0.0  # the derivative of -log(step) in S, as a multiple of S
        self._move_to(v)
        step = taken = problem.step
        for t in range(problem.steps):
            here = self.end
            gradient = here.gradient()
            along = self._project(gradient)
            preconditioned = None if P is None else P(along)
            direction = along if preconditioned is None else preconditioned.direction
            finished = False
            if problem.backtrack:
                slope = inner(xp, along, direction)
                if P is not None:
                    slope = xp.where(slope < 0, 0.0, slope)  # a direction that leads uphill may not raise the loss
                value = here.value[..., None]
                if t == 0:
                    step = self._first_step(step, value, slope)
                for _ in range(TRIALS):
                    after = problem.loss(self._lift(self.v - step * direction))
                    accepted = after.value[..., None] <= value * ROUNDING - SUFFICIENT * step * slope
                    taken = xp.where(accepted, step, 0.0)
                    if finished := all_on_host(xp, accepted):
                        break
                    step = xp.where(accepted, step, step / 2)
            if problem.training:
                self.trace.append(Iterate(self.v, gradient, taken, here, preconditioned))
            self._move_to(self.v - taken * direction, after if finished else None)

    def _move_to(self, v: Array, loss: LocalLoss | None = None) -> None:
        self.v = v
        self.w = self._lift(v)
        self._end = loss

    @property
    def end(self) -> LocalLoss:
        """The loss at ``w``. It is found on request, since training from a start has no use for the last one."""
        if self._end is None:
            self._end = self._loss(self.w)
        return self._end

    def _lift(self, v: Array) -> Array:
        return v if self.S is None else (v[..., None, :] @ self.S)[..., 0, :]

    def _project(self, gradient: Array) -> Array:
        return gradient if self.S is None else (self.S @ gradient[..., None])[..., 0]

    def _first_step(self, limit: float | Array, value: Array, slope: Array) -> Array:
        """The longest 2^j / |S|^2 below 2 value / slope: no quadratic that stays above 0 has a longer exact step."""
        xp = self.xp
        size = xp.ones_like(slope) if self.S is None else xp.sum(self.S * self.S, axis=(-2, -1))[..., None]
        longest = xp.where(slope > FLAT, 2.0 ** xp.floor(xp.log2(2 * value * size / slope)) / size, 0.0)
        self._shrinkage = xp.where((longest > 0) & (longest < limit), 2 / size, 0.0)
        return xp.where(longest < limit, longest, limit)

    def pull_back(self, u: Array) -> tuple[Array, Array]:
        """The gradients of a function whose gradient in w is u: in S, or with no S in the first v, and in P."""
        xp = self.xp
        adjoint = self._project(u)
        outer_products = [(self.v, u)]
        of_P: float | Array = 0.0
        gain: float | Array = 0.0  # the function's derivative in -log(step)
        for v, gradient, step, point, preconditioned in reversed(self.trace):
            of_along = -step * adjoint  # the gradient in the direction, and then in S grad L
            if preconditioned is not None:
                of_along, of_numbers = preconditioned.pull_back(of_along)
                of_P = of_P + of_numbers
            product = point.hessian_product(self._lift(of_along))
            if self.S is not None:
                outer_products += [(of_along, gradient), (v, product)]
                gain = gain - inner(xp, of_along, self._project(gradient))
            adjoint = adjoint + self._project(product)
        if self.S is None:
            return adjoint, of_P
        left, right = (xp.stack(xp.broadcast_arrays(*side), axis=-2) for side in zip(*outer_products, strict=True))
        return flip(xp, left) @ right + xp.asarray(gain * self._shrinkage)[..., None] * self.S, of_P
