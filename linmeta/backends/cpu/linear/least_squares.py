"""The least-squares pass for rows of any width and order. Tasks and blocks are as in `passes`."""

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
    dot_rows,
    padded_rows,
    padded_width,
)
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.team import Turn, bind, next_block, run_together
from linmeta.backends.cpu.linear.equations import (
    SOLVE,
    SPLIT,
    Equations,
    TaskArrays,
    equation_sizes,
    move_sums,
    solve_group,
)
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
    move_to_columns,
    padded,
    place_rows,
    rows_of,
)
from linmeta.core.arrays import Array

# The next group is prefetched all through this one's work: so many eighths of it at each of the two products.
_GOING, _RETURNING, _ALL = 6, 2, 8


class _Buffers(NamedTuple):
    """A thread's working memory."""

    descent: Pointer  # (r, width)
    pending: Pointer  # X_i' e_i of the tasks that are not yet in the descent
    Z: Pointer  # the columns of X_i U and then y_i, which becomes e_i, each as a row
    gram: Pointer  # of one task's Z
    minus_v: Pointer  # of one task


class _Work(NamedTuple):
    """What the stages share."""

    buffers: _Buffers
    equations: Equations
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
    n_tasks: int


@kernel
def fit_tasks(board: Array, helpers: int, *arguments: object) -> None:
    """`_fit_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_fit_blocks, arguments))


@helper
def _fit_blocks(
    turn: Turn, X: Array, y: Array, spans: Spans, Ut: Array,
    mode: int, V: Array, kept: Array, sums: Array
) -> None:  # fmt: skip
    """Per-task least squares, fused with the gradient in U.

    A block's ``sums`` get the descent (d, r), above the curvature (r, r), above a row that starts with twice the loss.
    """
    short_loops()
    r, d = Ut.shape
    order, starts, sizes, counts, blocks = spans
    work, arrays = _allocate(X, order, longest(sizes, blocks[0], blocks[-1]), Ut, mode)
    buffers = work.buffers
    tasks = TaskArrays(pointer(sizes), pointer(counts), pointer(V), pointer(kept))
    while True:
        block = next_block(turn, len(blocks) - 1)
        if block < 0:
            break
        first, stop = blocks[block], blocks[block + 1]
        n_pending = 0
        while first < stop:
            n_tasks = group_size(tasks.sizes, first, stop, work.most_rows)
            group = _Group(shift(pointer(starts), first), shift(tasks.sizes, first), n_tasks)
            front = _form_equations(pointer(y), group, work)
            solve_group(work.equations, tasks, first, n_tasks, r, mode)
            first += group.n_tasks
            _pull_back(shift(buffers.pending, n_pending * work.width), group, work, front)
            if mode == SOLVE:
                continue
            n_pending += group.n_tasks
            if n_pending >= PENDING or first == stop:
                their_v = shift(pointer(V), (first - n_pending) * r)
                add_outer(buffers.descent, their_v, buffers.pending, n_pending, r, work.width)
                clear(buffers.pending, n_pending * work.width)
                n_pending = 0
        out = shift(pointer(sums), block * (d + r + 1) * r)
        move_to_columns(out, buffers.descent, r, d, work.width)
        move_sums(shift(out, r * d), work.equations, r)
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
        minus_v=r,
    )
    memory = aligned_zeros(sum(sizes), np.float64)
    more_memory = aligned_zeros(sum(equation_sizes(r)), np.float64)
    equations = carve(pointer(more_memory), equation_sizes(r))
    basis = padded_rows(Ut, X)
    gathered = aligned_zeros(ld * d if len(order) else 0, X.dtype)
    buffers = carve(pointer(memory), sizes)
    work = _Work(
        buffers, equations, rows_of(X, order), pointer(basis), pointer(gathered), mode, r, width, ld, ld_gram,
        most_rows, cached_rows=4 * GROUP_BYTES // (d * X.itemsize), lead=lead(X, FAR),
    )  # fmt: skip
    return work, (memory, more_memory, basis, gathered)


@inlined
def _form_equations(y: Pointer, group: _Group, work: _Work) -> Pointer:
    """Project the group's rows into Z, and put their normal equations in the lanes. Returns the prefetch front."""
    short_loops()
    buffers, r, ld, width = work.buffers, work.r, work.ld, work.width
    d = work.rows.d
    m = group.sizes[0]
    eighths = _ALL if m > work.most_rows or work.mode == SOLVE else _GOING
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
        lanes.scatter(work.equations.system, lane, buffers.gram, work.ld_gram, r)
        at += padded(m)
    return front


@inlined
def _pull_back(out: Pointer, group: _Group, work: _Work, front: Pointer) -> None:
    """Turn y_i into the residual e_i, add up its squares, and add X_i' e_i to each kept task's row of ``out``."""
    short_loops()
    buffers, equations, r, ld = work.buffers, work.equations, work.r, work.ld
    d = work.rows.d
    at = 0
    for lane in range(group.n_tasks):
        m = group.sizes[lane]
        if equations.kept[lane]:
            skip = m // 2 if work.mode & SPLIT else 0
            Z = shift(buffers.Z, at)
            errors = shift(Z, r * ld + skip)
            for c in range(r):
                buffers.minus_v[c] = -equations.v[c * LANES + lane]
            add_rows(shift(Z, r * ld), buffers.minus_v, ONE, Z, r, padded(m), ld)
            lanes.add_squares(equations.squares, errors, m - skip)
            if work.mode != SOLVE:
                rows = shift(place_rows(work.rows, group.starts[lane], m, shift(work.gathered, at * d), NO), skip * d)
                eighths = _RETURNING if m <= work.most_rows else 0
                if m > work.cached_rows:  # so its own rows need fetching again
                    front = shift(rows, RUN * d)
                    eighths = _ALL
                front = add_task_rows(shift(out, lane * work.width), errors, ONE, rows, m - skip, d, front, eighths)
        at += padded(m)
