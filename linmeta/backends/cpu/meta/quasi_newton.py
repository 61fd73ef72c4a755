"""L-BFGS with backtracking on a task's support loss, in a subspace and off it."""

import math

from linmeta.backends.codegen.jit import helper
from linmeta.backends.codegen.pointers import Pointer, add, assign, dot, fill, shift
from linmeta.backends.cpu.meta.operations import Task, gradient, loss
from linmeta.backends.meta.constants import ARMIJO, EVALUATIONS, MEMORY, SETTLED


def work_size(m: int, d: int) -> int:
    return (2 * MEMORY + 6) * (m + d) + 2 * MEMORY


@helper
def refine(task: Task, Q: Pointer, m: int, d: int, ridge: float, w: Pointer, tape: Pointer, work: Pointer) -> float:
    """Minimise L(w + Q'v + z) + ridge |z|^2 / n, move w there, and return the minimum.

    The unknowns are x = (v, z / spread), so that a heavy ridge leaves the problem well conditioned.
    """
    spread = 1 / math.sqrt(1 + ridge / task.split)
    penalty = 1 - spread * spread
    n_off = d if spread > 0 else 0  # the unknowns off the subspace: none under an infinite ridge
    n = m + n_off
    row = m + d
    x = work
    g = shift(work, row)
    direction = shift(work, 2 * row)
    point = shift(work, 3 * row)
    slopes = shift(work, 4 * row)
    trial = shift(work, 5 * row)
    moves = shift(work, 6 * row)
    changes = shift(moves, MEMORY * row)
    inverses = shift(moves, 2 * MEMORY * row)
    fill(work, 0.0, 3 * row)
    value = math.inf  # so that the first trial, which moves nowhere, is accepted
    slope = 0.0
    step = 1.0
    scale = 0.0  # the initial inverse Hessian
    stored = 0  # pairs so far
    for _ in range(EVALUATIONS):
        for i in range(n):
            trial[i] = x[i] + step * direction[i]
        assign(point, 1.0, w, d)
        for j in range(m):
            add(point, step * direction[j], shift(Q, j * d), d)
        add(point, step * spread, shift(direction, m), n_off)
        reached = loss(task, point, tape) + penalty * dot(shift(trial, m), shift(trial, m), n_off)
        if not reached < value + ARMIJO * step * slope:
            step /= 4
            continue
        gradient(task, point, tape, slopes)
        assign(w, 1.0, point, d)
        move = shift(moves, stored % MEMORY * row)
        change = shift(changes, stored % MEMORY * row)
        curvature = 0.0
        change_square = 0.0
        gradient_square = 0.0
        for i in range(n):
            new = dot(shift(Q, i * d), slopes, d) if i < m else spread * slopes[i - m] + 2 * penalty * trial[i]
            move[i] = step * direction[i]
            change[i] = new - g[i]
            x[i] = trial[i]
            g[i] = new
            curvature += move[i] * change[i]
            change_square += change[i] ** 2
            gradient_square += new * new
        if curvature > 0:
            scale = curvature / change_square
            inverses[stored % MEMORY] = 1 / curvature
            stored += 1
        else:  # start afresh, with a step that has the loss's own scale
            scale = reached / gradient_square if gradient_square > 0 else 0.0
            stored = 0
        _two_loops(g, moves, changes, inverses, stored, scale, n, row, direction)
        value = reached
        slope = dot(g, direction, n)
        step = 1.0
        if not -slope > SETTLED * value:
            break
    return value


@helper
def _two_loops(
    g: Pointer, moves: Pointer, changes: Pointer, inverses: Pointer, stored: int, scale: float, n: int,
    row: int, out: Pointer,
) -> None:  # fmt: skip
    weights = shift(inverses, MEMORY)
    oldest = max(stored - MEMORY, 0)
    assign(out, -1.0, g, n)
    for pair in range(stored - 1, oldest - 1, -1):
        i = pair % MEMORY
        weights[i] = inverses[i] * dot(out, shift(moves, i * row), n)
        add(out, -weights[i], shift(changes, i * row), n)
    assign(out, scale, out, n)
    for pair in range(oldest, stored):
        i = pair % MEMORY
        add(out, weights[i] - inverses[i] * dot(out, shift(changes, i * row), n), shift(moves, i * row), n)
