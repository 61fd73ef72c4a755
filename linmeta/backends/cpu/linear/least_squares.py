"""The compiled pass that solves for the task vectors. Tasks and blocks are as in `passes`."""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import NO, ONE, YES, ZERO, helper, inlined, kernel
from linmeta.backends.codegen.pointers import (
    Pointer,
    aligned_zeros,
    carve,
    clear,
    copy,
    keep_alive,
    pointer,
    round_up,
    shift,
    short_loops,
)
from linmeta.backends.codegen.products import (
    RUN,
    add_rows,
    add_task_rows,
    dot_interleaved,
    dot_rows,
    padded_rows,
    padded_width,
)
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.cpu.linear.passes import (
    FAR,
    GROUP_BYTES,
    LINE,
    PENDING,
    Rows,
    Spans,
    add_outer,
    group_rows,
    group_size,
    lead,
    longest,
    move_rows,
    padded,
    place_rows,
    rows_of,
)
from linmeta.backends.cpu.linear.small_linalg import solve_min_norm
from linmeta.backends.linear import SINGULAR, WELL_CONDITIONED
from linmeta.core.arrays import Array

# Flags that add up to a mode. With none, the pass only solves for V.
SOLVE, GRADIENT, SPLIT, SELECT = 0, 1, 2, 4

_LOWEST, _HIGHEST = WELL_CONDITIONED
_PIVOT_MARGIN = 1e6  # pivots only bound the smallest eigenvalue from above
# The next group is prefetched all through this one's work: so many eighths of it at each of the two products.
_GOING, _RETURNING, _ALL = 6, 2, 8


class _Buffers(NamedTuple):
    """A thread's working memory."""

    descent: Pointer  # (r, width)
    pending: Pointer  # X_i' e_i of the tasks that are not yet in the descent
    Z: Pointer  # the columns of X_i U and then y_i, which becomes e_i, each as a row; in lanes if the tasks are alike
    gram: Pointer  # of one task's Z
    # In lanes:
    equations: Pointer  # the Gram matrix, above Z'y
    factors: Pointer
    curvature: Pointer
    v: Pointer
    rows_fitted: Pointer
    rows_used: Pointer
    kept: Pointer  # 1 or 0
    squares: Pointer
    # For one task:
    eigen_work: Pointer
    minus_v: Pointer


class _Work(NamedTuple):
    """What the stages share."""

    buffers: _Buffers
    rows: Rows
    basis: Pointer  # U' in X's precision
    gathered: Pointer  # copies of a group's rows, if they are scattered in X
    mode: int
    r: int
    width: int  # of a padded row of X
    ld: int  # between the rows of Z
    ld_gram: int
    most_rows: int  # of a group of several tasks
    cached_rows: int  # the most that a task may have, and still be in cache after its projection
    lead: int  # of the prefetching within a long task


class _Group(NamedTuple):
    """Up to `LANES` adjacent tasks, which are solved together."""

    starts: Pointer
    sizes: Pointer
    counts: Pointer
    n_tasks: int
    alike: bool  # whether they fill the lanes, have one size, and lie in order, so that their rows can be interleaved


@kernel
def fit_tasks(X: Array, y: Array, spans: Spans, Ut: Array, mode: int, V: Array, kept: Array, sums: Array) -> None:
    """Per-task least squares, fused with the gradient in U.

    A row of ``sums`` gets the descent (r, d), the curvature (r, r), and twice the loss.
    """
    short_loops()
    r, d = Ut.shape
    order, starts, sizes, counts, blocks = spans
    work, arrays = _allocate(X, order, longest(sizes, blocks[0], blocks[-1]), Ut, mode)
    buffers = work.buffers
    for block in range(len(blocks) - 1):
        first, stop = blocks[block], blocks[block + 1]
        n_pending = 0
        while first < stop:
            group = _next_group(pointer(starts), pointer(sizes), pointer(counts), first, stop, work)
            front = _form_equations(pointer(y), group, work)
            _solve(shift(pointer(V), first * r), group, work)
            if mode & SELECT:
                for lane in range(group.n_tasks):
                    kept[first + lane] = buffers.kept[lane] > 0
            first += group.n_tasks
            if mode == SOLVE:
                continue
            _pull_back(shift(buffers.pending, n_pending * work.width), group, work, front)
            lanes.add_outer(buffers.curvature, buffers.v, lanes.load(buffers.rows_used, 0), r)
            n_pending += group.n_tasks
            if n_pending >= PENDING or first == stop:
                their_v = shift(pointer(V), (first - n_pending) * r)
                add_outer(buffers.descent, their_v, buffers.pending, n_pending, r, work.width)
                clear(buffers.pending, n_pending * work.width)
                n_pending = 0
        out = shift(pointer(sums), block * sums.shape[1])
        move_rows(out, buffers.descent, r, d, work.width)
        lanes.gather_sums(shift(out, r * d), buffers.curvature, r)
        lanes.gather_sums(shift(out, r * (d + r)), buffers.squares, ONE)
    keep_alive(arrays)


@inlined
def _allocate(X: Array, order: Array, longest_task: int, Ut: Array, mode: int) -> tuple[_Work, tuple[Array, ...]]:
    """The working memory, and the arrays that own it."""
    r, d = Ut.shape
    width = padded_width(X)
    most_rows = group_rows(X)
    ld = max(longest_task, most_rows) + LINE
    ld_gram = round_up(r, LINE)
    sizes = _Buffers(
        descent=r * width,
        pending=(PENDING + LANES) * width,
        Z=(r + 1) * ld,
        gram=(r + 1) * ld_gram,
        equations=(r + 1) * r * LANES,
        factors=r * r * LANES,
        curvature=r * r * LANES,
        v=r * LANES,
        rows_fitted=LANES,
        rows_used=LANES,
        kept=LANES,
        squares=LANES,
        eigen_work=2 * r * r,
        minus_v=r,
    )
    memory = aligned_zeros(sum(sizes), np.float64)
    basis = padded_rows(Ut, X)
    gathered = np.empty((ld if len(order) else 0, d), X.dtype)
    buffers = carve(pointer(memory), sizes)
    work = _Work(
        buffers, rows_of(X, order), pointer(basis), pointer(gathered), mode, r, width, ld, ld_gram, most_rows,
        cached_rows=4 * GROUP_BYTES // (d * X.itemsize), lead=lead(X, FAR),
    )  # fmt: skip
    return work, (memory, basis, gathered)


@inlined
def _next_group(starts: Pointer, sizes: Pointer, counts: Pointer, first: int, stop: int, work: _Work) -> _Group:
    short_loops()
    n_tasks = group_size(sizes, first, stop, work.most_rows)
    starts, sizes, counts = shift(starts, first), shift(sizes, first), shift(counts, first)
    alike = n_tasks == LANES and work.rows.in_order and sizes[0] > 0
    for lane in range(1, n_tasks):
        alike &= (sizes[lane] == sizes[0]) & (starts[lane] == starts[0] + lane * sizes[0])
    return _Group(starts, sizes, counts, n_tasks, alike)


@inlined
def _form_equations(y: Pointer, group: _Group, work: _Work) -> Pointer:
    """Project the group's rows into Z, and put their normal equations in the lanes. Returns the prefetch front."""
    short_loops()
    buffers, r, ld, width = work.buffers, work.r, work.ld, work.width
    d = work.rows.d
    m = group.sizes[0]
    eighths = _ALL if m > work.most_rows or work.mode == SOLVE else _GOING
    if group.alike:
        rows = shift(work.rows.X, group.starts[0] * d)
        front = shift(rows, LANES * m * d)
        front = dot_interleaved(buffers.Z, ld, rows, m * d, d, LANES * m, work.basis, width, r, d, front, eighths)
        lanes.interleave(shift(buffers.Z, r * ld), shift(y, group.starts[0]), m)
        lanes.gram(buffers.equations, buffers.Z, ld, r, m // 2 if work.mode & SPLIT else m)
        return front
    front = work.rows.X
    at = 0
    for lane in range(group.n_tasks):
        start, m = group.starts[lane], group.sizes[lane]
        Z = shift(buffers.Z, at)
        rows = place_rows(work.rows, start, m, shift(work.gathered, at * d), YES)
        copy(shift(Z, r * ld), shift(y, start), m)
        if lane == 0:
            stop = group.starts[group.n_tasks - 1] + group.sizes[group.n_tasks - 1]
            front = shift(rows, work.lead if m > work.most_rows else (stop - start) * d)
        front = dot_rows(Z, ld, rows, d, m, work.basis, width, r, d, front, eighths)
        dot_rows(buffers.gram, work.ld_gram, Z, ld, r, Z, ld, r + 1, m // 2 if work.mode & SPLIT else m, Z, ZERO)
        lanes.scatter(buffers.equations, lane, buffers.gram, work.ld_gram, r)
        at += padded(m)
    return front


@inlined
def _solve(V: Pointer, group: _Group, work: _Work) -> None:
    """Write the group's rows of V. Empty lanes and dropped tasks get v = 0."""
    short_loops()
    buffers, r = work.buffers, work.r
    for lane in range(group.n_tasks):
        count = group.counts[lane]
        buffers.rows_fitted[lane] = group.sizes[lane] // 2 if work.mode & SPLIT else count
        buffers.rows_used[lane] = count - buffers.rows_fitted[lane] if work.mode & SPLIT else count
    for lane in range(LANES):
        buffers.kept[lane] = lane < group.n_tasks
    if work.mode & SELECT:
        _select(buffers.kept, buffers.equations, buffers.factors, buffers.rows_fitted, group.n_tasks, r)
    _solve_lanes(buffers.v, buffers.equations, buffers.factors, group.n_tasks, r, buffers.eigen_work)
    for lane in range(LANES):
        for c in range(r):
            buffers.v[c * LANES + lane] = buffers.v[c * LANES + lane] if buffers.kept[lane] else 0.0
            if lane < group.n_tasks:
                V[lane * r + c] = buffers.v[c * LANES + lane]


@helper
def _select(kept: Pointer, A: Pointer, F: Pointer, rows: Pointer, count: int, r: int) -> None:
    """Clear the lanes that Algorithm 2 drops: it needs A - lowest n I and highest n I - A to be definite."""
    short_loops()
    for sign, edge in ((1.0, -_LOWEST), (-1.0, _HIGHEST)):
        lanes.factor(F, A, r, sign, lanes.splat(edge) * lanes.load(rows, 0))
        for lane in range(count):
            kept[lane] *= lanes.is_definite(F, lane, r, 0.0)


@helper
def _solve_lanes(v: Pointer, A: Pointer, F: Pointer, count: int, r: int, eigen_work: Pointer) -> None:
    """Minimum-norm solutions of the normal equations in some lanes."""
    short_loops()
    lanes.factor(F, A, r, 1.0, lanes.splat(0.0))
    lanes.solve(v, F, shift(A, r * r * LANES), r)
    for lane in range(count):
        trace = 0.0
        for c in range(r):
            trace += A[(c * r + c) * LANES + lane]
        if not lanes.is_definite(F, lane, r, _PIVOT_MARGIN * SINGULAR * trace):
            solve_min_norm(shift(v, lane), shift(A, lane), np.int64(LANES), r, eigen_work)


@inlined
def _pull_back(out: Pointer, group: _Group, work: _Work, front: Pointer) -> None:
    """Turn y_i into the residual e_i, add up its squares, and add X_i' e_i to each kept task's row of ``out``."""
    short_loops()
    buffers, r, ld = work.buffers, work.r, work.ld
    d = work.rows.d
    step = LANES if group.alike else 1  # between a task's entries in a row of Z
    if group.alike:
        skip = group.sizes[0] // 2 if work.mode & SPLIT else 0
        Z = shift(buffers.Z, skip * LANES)
        lanes.subtract_fit(buffers.squares, Z, ld, buffers.v, r, group.sizes[0] - skip, buffers.kept)
    at = 0
    for lane in range(group.n_tasks):
        m = group.sizes[lane]
        if buffers.kept[lane]:
            skip = m // 2 if work.mode & SPLIT else 0
            Z = shift(buffers.Z, at)
            errors = shift(Z, r * ld + skip * step)
            if not group.alike:
                for c in range(r):
                    buffers.minus_v[c] = -buffers.v[c * LANES + lane]
                add_rows(shift(Z, r * ld), buffers.minus_v, ONE, Z, r, padded(m), ld)
                lanes.add_squares(buffers.squares, errors, m - skip)
            rows = shift(place_rows(work.rows, group.starts[lane], m, shift(work.gathered, at * d), NO), skip * d)
            eighths = _RETURNING if m <= work.most_rows else 0
            if m > work.cached_rows:  # so its own rows need fetching again
                front = shift(rows, RUN * d)
                eighths = _ALL
            front = add_task_rows(shift(out, lane * work.width), errors, step, rows, m - skip, d, front, eighths)
        at += 1 if group.alike else padded(m)
