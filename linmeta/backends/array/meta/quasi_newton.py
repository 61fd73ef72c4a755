"""L-BFGS with backtracking on many support losses at once, in a subspace and off it."""

from typing import Any

from linmeta.backends.array.meta.descent import Objective, all_on_host
from linmeta.backends.array.meta.heads import inner
from linmeta.backends.meta import EVALUATIONS, MEMORY, SETTLED


def refine(xp: Any, objective: Objective, Q: Any, weight: Any, w: Any) -> tuple[Any, Any]:
    """Minimise L(w + Q'v + z) + weight |z|^2, and return the parameters and the minimum.

    The unknowns are x = (v, z / spread), so that a heavy weight leaves the problem well conditioned.
    """
    m, spread = Q.shape[-2], 1 / xp.sqrt(1 + weight)
    penalty = 1 - spread * spread
    x = g = direction = xp.zeros((*w.shape[:-1], m + w.shape[-1]), dtype=xp.float64)
    slope = scale = zero = xp.zeros_like(w[..., :1])
    value, step, active = zero + xp.inf, zero + 1, zero == 0
    pairs = [(x, x, zero)] * MEMORY  # moves, changes of gradient and inverse curvatures, the newest first
    for _ in range(EVALUATIONS):
        move = step * direction
        off = (x + move)[..., m:]
        point = w + (move[..., None, :m] @ Q)[..., 0, :] + spread * move[..., m:]
        local = objective(point)
        reached, slopes = local.value[..., None] + penalty * inner(xp, off, off), local.gradient()
        accepted = active & (reached < value + 1e-4 * step * slope)
        new = xp.concatenate([(Q @ slopes[..., None])[..., 0], spread * slopes + 2 * penalty * off], axis=-1)
        change, length = new - g, inner(xp, new, new)
        curvature = inner(xp, move, change)
        stored, afresh = accepted & (curvature > 0), accepted & ~(curvature > 0)
        pairs = [
            (xp.where(stored, s, S), xp.where(stored, y, Y), xp.where(afresh, 0.0, xp.where(stored, r, R)))
            for (s, y, r), (S, Y, R) in zip([(move, change, 1 / curvature), *pairs], pairs, strict=False)
        ]
        scale = xp.where(afresh, xp.where(length > 0, reached / length, 0.0), scale)
        scale = xp.where(stored, curvature / inner(xp, change, change), scale)
        w, x, g = xp.where(accepted, point, w), xp.where(accepted, x + move, x), xp.where(accepted, new, g)
        value, step = xp.where(accepted, reached, value), xp.where(accepted, 1.0, step / 4)
        direction = _two_loops(xp, g, pairs, scale)
        slope = inner(xp, g, direction)
        active = active & (-slope > SETTLED * value)
        if all_on_host(xp, ~active):
            break
    return w, value[..., 0]


def _two_loops(xp: Any, g: Any, pairs: list[tuple[Any, Any, Any]], scale: Any) -> Any:
    out, weights = -g, []
    for move, change, inverse in pairs:
        weights.append(inverse * inner(xp, out, move))
        out = out - weights[-1] * change
    out = scale * out
    for (move, change, inverse), weight in zip(reversed(pairs), reversed(weights), strict=True):
        out = out + (weight - inverse * inner(xp, out, change)) * move
    return out
