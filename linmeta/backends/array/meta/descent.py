"""Gradient descent in many components at once, and the adjoint that carries a gradient back through it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from linmeta.backends.array.meta.bodies import Local
from linmeta.backends.array.meta.heads import flip, inner
from linmeta.backends.meta import ROUNDING, SUFFICIENT, TRIALS, Rule

Objective = Callable[[Any], Local]


class Iterate(NamedTuple):
    v: Any
    gradient: Any
    step: Any
    point: Local


def all_on_host(xp: Any, flags: Any) -> bool:
    """Whether a loop may end early. On a GPU asking would cost a wait, so it runs its course to no effect."""
    return xp is np and bool(flags.all())


class Descent:
    """The steps ``v <- v - step S grad L(S'v)``, for bases S of shape (..., m, d).

    Under a free rule S is None and v is the parameters themselves.

    Attributes
    ----------
    v, w : array of shape (..., m) and (..., d)
        The last coordinates and parameters.
    value : array of shape (...)
        The last loss, infinite if it is not a number.
    trace : list of Iterate
        With ``record``, the points from which the steps were taken.
    """

    def __init__(self, xp: Any, objective: Objective, S: Any, v: Any, rule: Rule, record: bool = False) -> None:
        self.xp, self.S, self.trace = xp, S, list[Iterate]()
        self._shrinkage: Any = 0.0  # the derivative of -log(step) in S, as a multiple of S
        here, step = objective(self._lift(v)), rule.step
        for t in range(rule.steps):
            g = here.gradient()
            direction, taken = self._project(g), step
            if rule.backtrack:
                slope, value = inner(xp, direction, direction), here.value[..., None]
                if t == 0:  # no quadratic that stays above 0 has a longer exact step
                    size = xp.ones_like(slope) if S is None else xp.sum(S * S, axis=(-2, -1))[..., None]
                    longest = 2.0 ** xp.floor(xp.log2(2 * value * size / slope)) / size
                    longest = xp.where(slope > 1e-290, longest, 0.0)
                    self._shrinkage = xp.where((longest > 0) & (longest < step), 2 / size, 0.0)
                    step = xp.where(longest < step, longest, step)
                for _ in range(TRIALS):
                    after, taken = objective(self._lift(v - step * direction)), step
                    accepted = after.value[..., None] <= value * ROUNDING - SUFFICIENT * step * slope
                    if finished := all_on_host(xp, accepted):
                        break
                    step, taken = xp.where(accepted, step, step / 2), xp.where(accepted, step, 0.0)
            if not (rule.backtrack and finished):
                after = objective(self._lift(v - taken * direction))
            if record:
                self.trace.append(Iterate(v, g, taken, here))
            v, here = v - taken * direction, after
        self.v, self.w, self.end = v, self._lift(v), here
        self.value = xp.where(xp.isfinite(here.value), here.value, xp.inf)

    def _lift(self, v: Any) -> Any:
        return v if self.S is None else (v[..., None, :] @ self.S)[..., 0, :]

    def _project(self, g: Any) -> Any:
        return g if self.S is None else (self.S @ g[..., None])[..., 0]

    def pull_back(self, u: Any) -> Any:
        """The gradient in S, or in a free start, of a function whose gradient in w is u."""
        xp, a, left, right, gain = self.xp, self._project(u), [self.v], [u], 0.0
        for v, g, step, point in reversed(self.trace):
            h = point.hessian_product(self._lift(a))
            if self.S is not None:
                left, right = [*left, -step * a, -step * v], [*right, g, h]
                gain = gain + step * inner(xp, a, self._project(g))
            a = a - step * self._project(h)
        if self.S is None:
            return a
        through_steps = (gain * self._shrinkage)[..., None] * self.S
        return flip(xp, xp.stack(xp.broadcast_arrays(*left), axis=-2)) @ xp.stack(right, axis=-2) + through_steps
