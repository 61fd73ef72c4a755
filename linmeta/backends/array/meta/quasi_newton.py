"""L-BFGS with backtracking on many support losses at once, in a subspace and off it."""

import operator
from functools import partial
from types import ModuleType

from linmeta.backends.array.meta.line_search import all_true
from linmeta.backends.array.two_loops import two_loops
from linmeta.backends.meta.constants import ARMIJO, EVALUATIONS, MEMORY, SETTLED
from linmeta.backends.meta.model import Objective, inner
from linmeta.core.arrays import Array


def refine(xp: ModuleType, objective: Objective, Q: Array, weight: Array, w: Array) -> tuple[Array, Array]:
    """Minimise L(w + Q'v + z) + weight |z|^2, and return the parameters and the minimum.

    The unknowns are x = (v, z / spread), so that a heavy weight leaves the problem well conditioned.
    The first trial moves nowhere and is accepted, which gives the value and the gradient at w.
    """
    m = Q.shape[-2]
    spread = 1 / xp.sqrt(1 + weight)
    penalty = 1 - spread * spread
    x = gradient = direction = xp.zeros((*w.shape[:-1], m + w.shape[-1]), dtype=xp.float64)
    slope = scale = xp.zeros_like(w[..., :1])
    value = xp.full_like(slope, xp.inf)
    step = xp.ones_like(slope)
    active = step > 0  # all, at first
    pairs = [(x, x, xp.full_like(slope, xp.inf))] * MEMORY
    for _ in range(EVALUATIONS):
        move = step * direction
        off = (x + move)[..., m:]
        point = w + (move[..., None, :m] @ Q)[..., 0, :] + spread * move[..., m:]
        local = objective(point)
        reached = local.value[..., None] + penalty * inner(xp, off, off)
        accepted = active & (reached < value + ARMIJO * step * slope)
        in_w = local.gradient()
        new = xp.concatenate([(Q @ in_w[..., None])[..., 0], spread * in_w + 2 * penalty * off], axis=-1)
        change = new - gradient
        curvature = inner(xp, move, change)
        stored = accepted & (curvature > 0)
        afresh = accepted & ~stored  # forget all pairs, and take a step that has the loss's own scale
        pairs = [
            (xp.where(stored, s, S), xp.where(stored, y, Y), xp.where(afresh, xp.inf, xp.where(stored, c, C)))
            for (s, y, c), (S, Y, C) in zip([*pairs[1:], (move, change, curvature)], pairs, strict=True)
        ]
        length = inner(xp, new, new)
        scale = xp.where(afresh, xp.where(length > 0, reached / length, 0.0), scale)
        scale = xp.where(stored, curvature / inner(xp, change, change), scale)
        w = xp.where(accepted, point, w)
        x = xp.where(accepted, x + move, x)
        gradient = xp.where(accepted, new, gradient)
        value = xp.where(accepted, reached, value)
        step = xp.where(accepted, 1.0, step / 4)
        direction = two_loops(-gradient, pairs, partial(inner, xp), partial(operator.mul, scale))
        slope = inner(xp, gradient, direction)
        active = active & (-slope > SETTLED * value)
        if all_true(xp, ~active):
            break
    return w, value[..., 0]
