"""Gradient descent in one component, and the adjoint that carries a gradient back through it.

S holds a basis as m rows of d numbers or, with ``from_start``, a start as one row.
"""

import math
from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen.jit import inlined
from linmeta.backends.codegen.pointers import Pointer, add, dot, fill, shift
from linmeta.backends.cpu.meta.operations import Task, gradient, hessian_product, loss, whole_lines
from linmeta.backends.cpu.meta.preconditioners import Map, adjoint, apply, is_identity
from linmeta.backends.meta.constants import FLAT, ROUNDING, SUFFICIENT, TRIALS


class Plan(NamedTuple):
    """A `Rule`, and whether it starts from a point or in a subspace. Both share one compiled line search."""

    step: float
    steps: int
    backtrack: bool
    step_per_row: float
    from_start: bool
    needs_end: bool  # whether the last support loss is read


class Slot(NamedTuple):
    """What the adjoint needs from one iterate. A trace is a run of slots, ``stride`` numbers apart."""

    w: Pointer
    g: Pointer
    v: Pointer
    along: Pointer  # the gradient in v
    step: Pointer
    shrinkage: Pointer  # in the first slot, the derivative of -log(step) in S, as a multiple of S
    tape: Pointer


def slot_size(d: int, m: int, tape: int) -> int:
    lines = whole_lines.py_func
    return 2 * lines(d) + lines(2 * m + 2) + lines(tape)


@inlined
def slot(w: Pointer, d: int, m: int) -> Slot:
    g = shift(w, whole_lines(d))
    v = shift(g, whole_lines(d))
    step = shift(v, 2 * m)
    tape = shift(v, whole_lines(2 * m + 2))
    return Slot(w, g, v, shift(v, m), step, shift(step, 1), tape)


@inlined
def _lift(S: Pointer, m: int, d: int, v: Pointer, out: Pointer) -> None:
    """``out = S'v``, two rows of S to a pass. With an odd m, the first pass takes one."""
    first = v[0]
    second = v[1] if m % 2 == 0 else 0.0
    other = shift(S, (1 - m % 2) * d)
    for i in range(d):
        out[i] = first * S[i] + second * other[i]
    for j in range(2 - m % 2, m, 2):
        first = v[j]
        second = v[j + 1]
        row = shift(S, j * d)
        for i in range(d):
            out[i] += first * row[i] + second * row[d + i]


@inlined
def descend(task: Task, S: Pointer, P: Map, m: int, d: int, plan: Plan, trace: Pointer, stride: int) -> float:
    """Take the steps v <- v - step P(S grad L(S'v)) from v = 1/m, and return the last support loss."""
    here = slot(trace, d, m)
    step = min(plan.step, plan.step_per_row * task.split)
    w = trace if plan.from_start else shift(trace, plan.steps * stride)  # in a subspace, only the last w is kept
    n = d if plan.from_start else m
    fill(here.v, 1.0 / m, m)
    _lift(S, m, d, here.v, w)
    value = loss(task, w, here.tape) if plan.steps or plan.needs_end else 0.0
    for t in range(plan.steps + (not plan.from_start)):  # the softmax over subspaces needs the last gradient
        gradient(task, w, here.tape, here.g)
        if t == plan.steps:
            break
        after = slot(shift(here.w, stride), d, m)
        slope = 0.0
        for j in range(m):  # a start has one row, and its gradient is the direction
            here.along[j] = along = dot(here.g if plan.from_start else shift(S, j * d), here.g, d)
            slope += along if plan.from_start else along * along
        direction = unmapped = here.g if plan.from_start else here.along
        if not is_identity(P):
            direction = apply(P, unmapped, n)
            slope = max(dot(unmapped, direction, n), 0.0)  # a direction that leads uphill may not raise the loss
        if plan.backtrack and t == 0:  # no quadratic that stays above 0 has a longer exact step
            size = 1.0 if plan.from_start else dot(S, S, m * d)
            longest = 2.0 ** np.floor(np.log2(2 * value * size / slope)) / size if slope > FLAT else 0.0
            here.shrinkage[0] = 2 / size if 0 < longest < step else 0.0
            step = min(step, longest)
        for trial in range(TRIALS + 1):
            here.step[0] = taken = step if trial < TRIALS else 0.0
            if plan.from_start:
                w = after.w
                for i in range(d):
                    w[i] = here.w[i] - taken * direction[i]
            else:
                for j in range(m):
                    after.v[j] = here.v[j] - taken * direction[j]
                _lift(S, m, d, after.v, w)
            wanted = plan.backtrack or plan.needs_end or t + 1 < plan.steps
            reached = loss(task, w, after.tape) if wanted else value
            if not plan.backtrack or trial == TRIALS or reached <= value * ROUNDING - SUFFICIENT * step * slope:
                break
            step /= 2
        here = after
        value = reached
    return value if value < math.inf else math.inf


@inlined
def pull_back(
    task: Task, S: Pointer, P: Map, m: int, d: int, plan: Plan, trace: Pointer, stride: int, u: Pointer,
    spare: Slot, dS: Pointer,
) -> None:  # fmt: skip
    """Add to dS and P.dP the gradients of a function whose gradient in the adapted parameters is u, and spoil u.

    Backtracked steps are piecewise constant in S but for their factor 1 / |S|^2, which adds the last term.
    """
    a = spare.v  # the adjoint of v
    h = spare.w  # a Hessian product
    end = slot(shift(trace, plan.steps * stride), d, m)
    if not plan.from_start:
        for j in range(m):
            a[j] = dot(shift(S, j * d), u, d)
            add(shift(dS, j * d), end.v[j], u, d)
    gain = 0.0  # the function's derivative in -log(step)
    for t in range(plan.steps - 1, -1, -1):
        here = slot(shift(trace, t * stride), d, m)
        step = here.step[0]
        if plan.from_start:
            b = adjoint(P, here.g, u, d, -step)  # the function's gradient in this step's gradient
            factor = 1.0
        else:  # likewise, times the factor. On so few numbers, scaling them would cost more than using them
            b, factor = (a, -step) if is_identity(P) else (adjoint(P, here.along, a, m, -step), 1.0)
            _lift(S, m, d, b, u)
            _lift(S, m, d, here.v, end.w)  # sooner done again than fetched from beyond the cache
        hessian_product(task, here.w if plan.from_start else end.w, b if plan.from_start else u, here.tape, h)
        if plan.from_start:
            add(u, factor, h, d)
            continue
        for j in range(m):
            row = shift(S, j * d)
            target = shift(dS, j * d)
            of_g = factor * b[j]
            of_h = factor * here.v[j]
            along = 0.0
            for i in range(d):
                target[i] += of_g * here.g[i] + of_h * h[i]
                along += row[i] * h[i]
            gain -= of_g * here.along[j]
            a[j] += factor * along
    if plan.from_start:
        add(dS, 1.0, u, d)
    elif plan.backtrack:
        add(dS, gain * slot(trace, d, m).shrinkage[0], S, m * d)
