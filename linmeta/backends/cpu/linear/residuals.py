"""The compiled passes at given task vectors. Tasks and blocks are as in `passes`."""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import ONE, ZERO, helper, kernel
from linmeta.backends.codegen.pointers import (
    Pointer,
    aligned_zeros,
    carve,
    clear,
    keep_alive,
    pointer,
    shift,
    short_loops,
)
from linmeta.backends.codegen.products import RUN, add_rows, dot_rows, padded_rows, padded_width
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.team import Turn, bind, next_block, run_together
from linmeta.backends.codegen.tiles import TILE_ROWS, add_residual_rows
from linmeta.backends.cpu.linear.passes import (
    NEAR,
    PENDING,
    Spans,
    add_outer,
    ahead,
    group_rows,
    move_to_columns,
    task_rows,
)
from linmeta.core.arrays import Array


class _Buffers(NamedTuple):
    """A thread's working memory."""

    pending: Pointer  # U v_i, and later X_i' e_i, of some tasks
    descent: Pointer  # (r, width)
    curvature: Pointer  # in lanes
    along: Pointer  # U' X_i' e_i of those tasks, and later their v_i and m_i in lanes
    zeros: Pointer  # in place of y


@helper
def _convert(out: Pointer, values: Pointer, count: int) -> None:
    for k in range(count):
        out[k] = values[k]


@helper
def _move_sums(total: Pointer, values: Pointer, count: int) -> None:
    for k in range(count):
        total[k] += values[k]
        values[k] = 0.0


@helper
def _transpose(out: Pointer, values: Pointer, count: int, r: int) -> None:
    short_loops()
    for task in range(count):
        for c in range(r):
            out[task * r + c] = values[c * PENDING + task]


@helper
def _add_curvature(sums: Pointer, V: Pointer, counts: Pointer, count: int, r: int, x: Pointer) -> None:
    """Add some tasks' ``m_i v_i v_i'`` to sums in lanes. x is room for r + 1 entries of them."""
    short_loops()
    for first in range(0, count, LANES):
        for lane in range(LANES):
            task = min(first + lane, count - 1)
            x[r * LANES + lane] = counts[task] if task == first + lane else 0.0
            for c in range(r):
                x[c * LANES + lane] = V[task * r + c]
        lanes.add_outer(sums, x, lanes.load(x, r), r)


@kernel
def residual_pass(board: Array, helpers: int, *arguments: object) -> None:
    """`_residual_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_residual_blocks, arguments))


@helper
def _residual_blocks(
    turn: Turn, X: Array, y: Array, spans: Spans, Ut: Array,
    V: Array, V_descent: Array, sums: Array
) -> None:  # fmt: skip
    """The sums of `fit_tasks` at given ``v_i``. With ``e_i = y_i - X_i U v_i``, ``V_descent[i]`` gets ``U' X_i' e_i``.

    An empty y stands for zeros, and then only the descent is taken.
    """
    order, starts, sizes, counts, blocks = spans
    r, d = Ut.shape
    width = padded_width(X)
    run = max(TILE_ROWS, min(4 * RUN, group_rows(X)) // TILE_ROWS * TILE_ROWS)
    room = _Buffers(PENDING * width, r * width, r * r * LANES, r * PENDING + LANES, run)
    memory = aligned_zeros(sum(room), np.float64)
    pending, descent, curvature, along, zeros = carve(pointer(memory), room)
    basis = padded_rows(Ut, X)
    spare = aligned_zeros(run * d if len(order) else 0, X.dtype)
    narrow = aligned_zeros(2 * PENDING * width, X.dtype)  # the two contents of `pending`, in X's precision
    coefs = pointer(narrow)
    backs = shift(coefs, PENDING * width)
    while True:
        block = next_block(turn, len(blocks) - 1)
        if block < 0:
            break
        squares = 0.0
        # Each stage takes several tasks, so that none waits for what the last has just stored.
        for first in range(blocks[block], blocks[block + 1], PENDING):
            count = min(PENDING, blocks[block + 1] - first)
            v = shift(pointer(V), first * r)
            clear(pending, count * width)
            for task in range(count):
                add_rows(shift(pending, task * width), shift(v, task * r), ONE, pointer(basis), r, width, width)
            _convert(coefs, pending, count * width)
            clear(pending, count * width)
            for task in range(count):
                start = starts[first + task]
                stop = start + sizes[first + task]
                back = shift(backs, task * width)
                w = shift(coefs, task * width)
                while start < stop:
                    m = min(run, stop - start)
                    rows = task_rows(X, order, start, m, spare)
                    targets = shift(pointer(y), start) if len(y) else zeros
                    squares += add_residual_rows(back, rows, m, d, w, targets, ahead(X, rows, NEAR))
                    start += m
                    if start < stop:  # float32 sums stay short
                        _move_sums(shift(pending, task * width), back, width)
            _move_sums(pending, backs, count * width)
            add_outer(descent, v, pending, count, r, width)
            if len(y):
                _convert(coefs, pending, count * width)
                dot_rows(along, PENDING * ONE, coefs, width, count, pointer(basis), width, r, width, coefs, ZERO)
                _transpose(shift(pointer(V_descent), first * r), along, count, r)
                _add_curvature(curvature, v, shift(pointer(counts), first), count, r, along)
        out = shift(pointer(sums), block * (d + r + 1) * r)
        move_to_columns(out, descent, r, d, width)
        lanes.gather_sums(shift(out, r * d), curvature, r)
        sums[block, -1, 0] = squares
    keep_alive((memory, narrow, spare, basis))
