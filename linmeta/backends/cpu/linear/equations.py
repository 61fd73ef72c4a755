"""The normal equations of a group of tasks, one in each lane: what `least_squares` and `narrow` have in common."""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import ONE, helper, inlined
from linmeta.backends.codegen.pointers import Pointer, shift, short_loops
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.cpu.linear.small_linalg import solve_min_norm
from linmeta.backends.linear import SINGULAR, WELL_CONDITIONED

# Flags that add up to a mode. With none, a pass only solves for V, and takes the loss. With GIVEN it does not solve.
SOLVE, GRADIENT, SPLIT, SELECT, GIVEN = 0, 1, 2, 4, 8

_LOWEST, _HIGHEST = WELL_CONDITIONED
_PIVOT_MARGIN = 1e6  # pivots only bound the smallest eigenvalue from above


class Equations(NamedTuple):
    """A thread's working memory. All but the last are in lanes."""

    system: Pointer  # the Gram matrix, above Z'y
    factors: Pointer
    v: Pointer
    rows_fitted: Pointer
    rows_used: Pointer
    kept: Pointer  # 1 or 0
    curvature: Pointer  # summed over a block, as are the squares
    squares: Pointer
    eigen_work: Pointer


class TaskArrays(NamedTuple):
    """What has an entry, or a row, for each task."""

    sizes: Pointer
    counts: Pointer
    V: Pointer
    kept: Pointer


@inlined
def equation_sizes(r: int) -> Equations:
    """What to `carve`."""
    square = r * r * LANES
    return Equations(square + r * LANES, square, r * LANES, LANES, LANES, LANES, square, LANES, 2 * r * r)


@helper
def solve_group(group: Equations, tasks: TaskArrays, first: int, n_tasks: int, r: int, mode: int) -> None:
    """Find v, write the group's rows of V and ``kept``, and add to the curvature. If V is `GIVEN`, v is read from it.

    Empty lanes and dropped tasks get v = 0.
    """
    short_loops()
    V = shift(tasks.V, first * r)
    sizes, counts = shift(tasks.sizes, first), shift(tasks.counts, first)
    lanes.store(group.kept, 0, lanes.splat(1.0))
    for lane in range(n_tasks):
        group.rows_used[lane] = counts[lane] - sizes[lane] // 2 if mode & SPLIT else counts[lane]
    if mode & SELECT:
        for lane in range(n_tasks):
            group.rows_fitted[lane] = sizes[lane] // 2 if mode & SPLIT else counts[lane]
        _select(group, shift(tasks.kept, first), n_tasks, r)
    if not mode & GIVEN:
        _solve(group, n_tasks, r)
    if mode & SELECT or n_tasks < LANES:
        for lane in range(LANES):
            if lane >= n_tasks or not group.kept[lane]:
                for c in range(r):
                    group.v[c * LANES + lane] = 0.0
    for c in range(r):
        v = shift(group.v, c * LANES)
        if mode & GIVEN:
            for lane in range(n_tasks):
                v[lane] = V[lane * r + c]
        else:
            for lane in range(n_tasks):
                V[lane * r + c] = v[lane]
    lanes.add_outer(group.curvature, group.v, lanes.load(group.rows_used, 0), r)


@helper
def _select(group: Equations, kept: Pointer, n_tasks: int, r: int) -> None:
    """Clear the lanes that Algorithm 2 drops: it needs A - lowest n I and highest n I - A to be definite."""
    short_loops()
    for sign, edge in ((1.0, -_LOWEST), (-1.0, _HIGHEST)):
        lanes.factor(group.factors, group.system, r, sign, lanes.splat(edge) * lanes.load(group.rows_fitted, 0))
        for lane in range(n_tasks):
            group.kept[lane] *= lanes.is_definite(group.factors, lane, r, 0.0)
            kept[lane] = group.kept[lane] > 0


@helper
def _solve(group: Equations, n_tasks: int, r: int) -> None:
    """Minimum-norm solutions."""
    short_loops()
    A = group.system
    lanes.factor(group.factors, A, r, 1.0, lanes.splat(0.0))
    lanes.solve(group.v, group.factors, shift(A, r * r * LANES), r)
    if lanes.all_definite(group.factors, A, r, _PIVOT_MARGIN * SINGULAR):
        return
    for lane in range(n_tasks):
        trace = 0.0
        for c in range(r):
            trace += A[(c * r + c) * LANES + lane]
        if not lanes.is_definite(group.factors, lane, r, _PIVOT_MARGIN * SINGULAR * trace):
            solve_min_norm(shift(group.v, lane), shift(A, lane), np.int64(LANES), r, group.eigen_work)


@inlined
def move_sums(out: Pointer, group: Equations, r: int) -> None:
    """End a block: write the curvature, and after it the sum of squares."""
    lanes.gather_sums(out, group.curvature, r)
    lanes.gather_sums(shift(out, r * r), group.squares, ONE)
