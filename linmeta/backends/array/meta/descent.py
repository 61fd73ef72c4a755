"""Gradient descent in many components at once, and the adjoint that carries a gradient back through it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from linmeta.backends.array.meta.line_search import Line, search_at_once, search_in_turn
from linmeta.backends.array.meta.preconditioners import Preconditioned
from linmeta.backends.meta.adaptation import InnerProblem
from linmeta.backends.meta.constants import FLAT
from linmeta.backends.meta.model import LocalLoss, flip, inner
from linmeta.core.arrays import Array


class Iterate(NamedTuple):
    """What the adjoint needs from one step."""

    v: Array
    gradient: Array
    step: float | Array
    point: LocalLoss
    preconditioned: Preconditioned | None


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
        self._shrinkage: Array | None = None  # the derivative of -log(step) in S, as a multiple of S
        self._move_to(v)
        taken = problem.step
        for t in range(problem.steps):
            here = self.end
            gradient = here.gradient()
            along = self._project(gradient)
            preconditioned = None if P is None else P(along)
            direction = along if preconditioned is None else preconditioned.direction
            after = None
            if problem.backtrack:
                slope = inner(xp, along, direction)
                if P is not None:
                    slope = xp.where(slope < 0, 0.0, slope)  # a direction that leads uphill may not raise the loss
                value = here.value[..., None]
                if t == 0:  # later searches start where the last one ended
                    step = self._first_step(problem.step, value, slope)
                line = Line(partial(self._loss_after, direction), value, slope)
                if problem.halvings is None:
                    taken, step, after = search_in_turn(xp, line, step)
                else:
                    taken, step, after = search_at_once(xp, line, step, problem.halvings)
            if problem.training:
                self.trace.append(Iterate(self.v, gradient, taken, here, preconditioned))
            self._move_to(self.v - taken * direction, after)

    def _loss_after(self, direction: Array, step: Array) -> LocalLoss:
        v = self.v - step * direction
        if self.S is None or v.ndim == direction.ndim:
            return self._loss(self._lift(v))
        # As rows of one matrix, the trials share a product with S. Broadcasting S would cost a GPU three launches.
        return self._loss(self.xp.moveaxis(self.xp.moveaxis(v, 0, -2) @ self.S, -2, 0))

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

    def pull_back(self, u: Array) -> tuple[Array, Array | None]:
        """The gradients of a function whose gradient in w is u: in S, or with no S in the first v, and in any P."""
        xp = self.xp
        adjoint = self._project(u)
        outer_products = [(self.v, u)]
        of_P: Array | None = None
        for v, gradient, step, point, preconditioned in reversed(self.trace):
            of_along = -step * adjoint  # the gradient in the direction, and then in S grad L
            if preconditioned is not None:
                of_along, of_numbers = preconditioned.pull_back(of_along)
                of_P = of_numbers if of_P is None else of_P + of_numbers
            product = point.hessian_product(self._lift(of_along))
            if self.S is not None:
                outer_products += [(of_along, gradient), (v, product)]
            adjoint = adjoint + self._project(product)
        if self.S is None:
            return adjoint, of_P
        left, right = (xp.stack(xp.broadcast_arrays(*side), axis=-2) for side in zip(*outer_products, strict=True))
        of_S = flip(xp, left) @ right
        if self._shrinkage is None:
            return of_S, of_P
        # The function's derivative in log(step) is the sum of <of_along, S gradient>, whose pairs are the odd rows.
        gain = (left * (right @ flip(xp, self.S)))[..., 1::2, :]
        return of_S - (xp.sum(gain, axis=(-2, -1), keepdims=True) * self._shrinkage[..., None]) * self.S, of_P
