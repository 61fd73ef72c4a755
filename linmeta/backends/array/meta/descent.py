"""Gradient descent in many components at once, and the adjoint that carries a gradient back through it."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from linmeta.backends.meta.adaptation import InnerProblem
from linmeta.backends.meta.constants import FLAT, ROUNDING, SUFFICIENT, TRIALS
from linmeta.backends.meta.model import LocalLoss, flip, inner
from linmeta.core.arrays import Array


class Iterate(NamedTuple):
    v: Array
    gradient: Array
    step: float | Array
    point: LocalLoss


def all_on_host(xp: ModuleType, flags: Array) -> bool:
    """Whether a loop may end early. On a GPU asking would cost a wait, so it runs its course to no effect."""
    return xp is np and bool(flags.all())


class Descent:
    """The steps ``v <- v - step S grad L(S'v)``, for bases S of shape (..., m, d). None stands for the identity.

    It ends at the coordinates ``v`` and the parameters ``w``, with the loss ``end`` and its ``value``. In training,
    ``trace`` holds the points from which the steps were taken.
    """

    def __init__(self, problem: InnerProblem, S: Array | None, v: Array) -> None:
        self.xp = xp = problem.xp
        self.S = S
        self.trace: list[Iterate] = []
        self._shrinkage: float | Array = 0.0  # the derivative of -log(step) in S, as a multiple of S
        here = problem.loss(self._lift(v))
        step = taken = problem.step
        for t in range(problem.steps):
            gradient = here.gradient()
            direction = self._project(gradient)
            finished = False
            if problem.backtrack:
                slope = inner(xp, direction, direction)
                value = here.value[..., None]
                if t == 0:
                    step = self._first_step(step, value, slope)
                for _ in range(TRIALS):
                    after = problem.loss(self._lift(v - step * direction))
                    accepted = after.value[..., None] <= value * ROUNDING - SUFFICIENT * step * slope
                    taken = xp.where(accepted, step, 0.0)
                    if finished := all_on_host(xp, accepted):
                        break
                    step = xp.where(accepted, step, step / 2)
            if problem.training:
                self.trace.append(Iterate(v, gradient, taken, here))
            v = v - taken * direction
            here = after if finished else problem.loss(self._lift(v))
        self.v = v
        self.w = self._lift(v)
        self.end = here
        self.value = here.value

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

    def pull_back(self, u: Array) -> Array:
        """The gradient in S, or with no S in the first v, of a function whose gradient in w is u."""
        xp = self.xp
        adjoint = self._project(u)
        outer_products = [(self.v, u)]
        gain: float | Array = 0.0  # the function's derivative in -log(step)
        for v, gradient, step, point in reversed(self.trace):
            product = point.hessian_product(self._lift(adjoint))
            if self.S is not None:
                outer_products += [(-step * adjoint, gradient), (-step * v, product)]
                gain = gain + step * inner(xp, adjoint, self._project(gradient))
            adjoint = adjoint - step * self._project(product)
        if self.S is None:
            return adjoint
        left, right = (xp.stack(xp.broadcast_arrays(*side), axis=-2) for side in zip(*outer_products, strict=True))
        return flip(xp, left) @ right + xp.asarray(gain * self._shrinkage)[..., None] * self.S
