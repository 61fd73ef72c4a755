"""The least-squares passes for small tasks of few features. Tasks and blocks are as in `passes`, with rows in order.

A short row fills no vector, and its products end in sums across the lanes. So here a group's rows are transposed, to
one task in each lane, and all that follows is arithmetic on whole vectors, in float64.
"""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import ONE, ZERO, helper, inlined, kernel
from linmeta.backends.codegen.lanes import load, splat, store
from linmeta.backends.codegen.pointers import (
    Pointer,
    aligned_zeros,
    carve,
    keep_alive,
    pointer,
    shift,
    short_loops,
)
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.team import Turn, bind, next_block, run_together
from linmeta.backends.codegen.tiles import TILE_COLUMNS, TILE_ROWS
from linmeta.backends.cpu.linear.equations import (
    GIVEN,
    GRADIENT,
    SPLIT,
    TaskArrays,
    equation_sizes,
    move_sums,
    solve_group,
)
from linmeta.backends.cpu.linear.passes import Spans, longest, padded
from linmeta.core.arrays import Array

_WHOLE = -1  # in place of half 0 or 1 of a task


class _Buffers(NamedTuple):
    """A thread's working memory, in lanes."""

    rows: Pointer  # (rows, d), padded with zeros to whole tiles
    Z: Pointer  # (r + 1, rows): the columns of X_i U, and then y_i
    w: Pointer  # U v_i
    back: Pointer  # X_i' e_i
    descent: Pointer  # (d, r)
    along: Pointer  # U' X_i' e_i, for one column of U


@kernel
def narrow_pass(board: Array, helpers: int, *arguments: object) -> None:
    """`_narrow_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_narrow_blocks, arguments))


@helper
def _narrow_blocks(
    turn: Turn, X: Array, y: Array, spans: Spans, Ut: Array,
    mode: int, V: Array, V_descent: Array, kept: Array, sums: Array,
) -> None:  # fmt: skip
    """`fit_tasks`, or if V is `GIVEN`, `residual_pass`."""
    short_loops()
    r, d = Ut.shape
    _, starts, sizes, counts, blocks = spans
    ld = longest(sizes, blocks[0], blocks[-1])
    room = _Buffers((ld * d + LANES) * LANES, (r + 1) * ld * LANES, d * LANES, d * LANES, d * r * LANES, LANES)
    memory = aligned_zeros(sum(room), np.float64)
    buffers = carve(pointer(memory), room)
    more_memory = aligned_zeros(sum(equation_sizes(r)), np.float64)
    group = carve(pointer(more_memory), equation_sizes(r))
    tasks = TaskArrays(pointer(sizes), pointer(counts), pointer(V), pointer(kept))
    places = aligned_zeros(2 * LANES, np.int64)
    begins, lengths = pointer(places), shift(pointer(places), LANES)
    targets = shift(buffers.Z, r * ld * LANES)
    while True:
        block = next_block(turn, len(blocks) - 1)
        if block < 0:
            break
        for first in range(blocks[block], blocks[block + 1], LANES):
            n_tasks = min(LANES, blocks[block + 1] - first)
            for half in range(2 if mode & SPLIT else 1):  # v comes from the first, and the residuals from the last
                part = half if mode & SPLIT else _WHOLE
                m = _place_rows(
                    begins, lengths, shift(pointer(starts), first), shift(tasks.sizes, first), n_tasks, part
                )
                lanes.transpose(buffers.rows, pointer(X), begins, lengths, m, d)
                if len(y):
                    lanes.transpose(targets, pointer(y), begins, lengths, m, ONE)
                if half == 0 and not mode & GIVEN:
                    for c in range(0, r, TILE_COLUMNS):
                        Z = shift(buffers.Z, c * ld * LANES)
                        lanes.project(Z, ld, buffers.rows, m, d, shift(pointer(Ut), c * d), min(TILE_COLUMNS, r - c))
                    lanes.gram(group.system, buffers.Z, ld * LANES, r, m)
            solve_group(group, tasks, first, n_tasks, r, mode)
            _lift(buffers, pointer(Ut), group.v, d, r)
            squares = _residuals(buffers, targets, m, d, d if mode & GRADIENT else ZERO)
            store(group.squares, 0, load(group.squares, 0) + squares * load(group.kept, 0))
            if mode & GRADIENT:
                _add_descent(buffers, group.v, d, r)
            if len(V_descent):
                _write_v_descent(shift(pointer(V_descent), first * r), buffers, pointer(Ut), n_tasks, d, r)
        out = shift(pointer(sums), block * (d + r + 1) * r)
        for entry in range(d * r):
            out[entry] = lanes.take_total(buffers.descent, entry)
        move_sums(shift(out, d * r), group, r)
    keep_alive((memory, more_memory, places))


@inlined
def _place_rows(begins: Pointer, lengths: Pointer, starts: Pointer, sizes: Pointer, n_tasks: int, part: int) -> int:
    """Write where each lane's half or whole of a task lies. Returns the most rows, rounded up to whole tiles."""
    most = 0
    for lane in range(LANES):
        start = starts[min(lane, n_tasks - 1)]
        size = sizes[lane] if lane < n_tasks else 0
        if part != _WHOLE:
            start += part * (size // 2)
            size = (size + part) // 2
        begins[lane] = start
        lengths[lane] = size
        most = max(most, size)
    return padded(most)


@inlined
def _lift(buffers: _Buffers, Ut: Pointer, v: Pointer, d: int, r: int) -> None:
    """Write w, and clear ``back``."""
    short_loops()
    for k in range(d):
        total = splat(0.0)
        for c in range(r):
            total += splat(Ut[c * d + k]) * load(v, c)
        store(buffers.w, k, total)
        store(buffers.back, k, splat(0.0))


@inlined
def _residuals(buffers: _Buffers, y: Pointer, m: int, d: int, pulled: int) -> lanes.Lanes:
    """The sum of the squares of ``e = y - X w``. The first ``pulled`` entries of ``X' e`` are added to ``back``."""
    short_loops()
    squares = splat(0.0)
    for j in range(0, m, TILE_ROWS):  # four independent chains of sums keep the processor busy
        X = shift(buffers.rows, j * d * LANES)
        e0, e1, e2, e3 = load(y, j), load(y, j + 1), load(y, j + 2), load(y, j + 3)
        for k in range(d):
            w = load(buffers.w, k)
            e0 -= w * load(X, k)
            e1 -= w * load(X, d + k)
            e2 -= w * load(X, 2 * d + k)
            e3 -= w * load(X, 3 * d + k)
        squares += e0 * e0 + e1 * e1 + e2 * e2 + e3 * e3
        for k in range(pulled):
            total = load(buffers.back, k) + e0 * load(X, k) + e1 * load(X, d + k)
            store(buffers.back, k, total + e2 * load(X, 2 * d + k) + e3 * load(X, 3 * d + k))
    return squares


@inlined
def _add_descent(buffers: _Buffers, v: Pointer, d: int, r: int) -> None:
    short_loops()
    for c in range(r):
        v_c = load(v, c)
        for k in range(d):
            store(buffers.descent, k * r + c, load(buffers.descent, k * r + c) + load(buffers.back, k) * v_c)


@inlined
def _write_v_descent(out: Pointer, buffers: _Buffers, Ut: Pointer, n_tasks: int, d: int, r: int) -> None:
    short_loops()
    for c in range(r):
        total = splat(0.0)
        for k in range(d):
            total += splat(Ut[c * d + k]) * load(buffers.back, k)
        store(buffers.along, 0, total)
        for lane in range(n_tasks):
            out[lane * r + c] = buffers.along[lane]
