"""The least-squares passes for few features. Tasks and blocks are as in `passes`, with rows in order.

A short row fills no vector, and its products end in sums across the lanes. So here a group's rows are transposed, to
one task in each lane, and all that follows is arithmetic on whole vectors, in float64.
"""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import ONE, ZERO, inlined, kernel
from linmeta.backends.codegen.lanes import load, splat, store
from linmeta.backends.codegen.pointers import (
    Pointer,
    aligned_zeros,
    carve,
    keep_alive,
    pointer,
    round_up,
    shift,
    short_loops,
)
from linmeta.backends.codegen.simd import LANES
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
from linmeta.backends.cpu.linear.passes import LINE, Spans, longest
from linmeta.core.arrays import Array

_CHUNK_ENTRIES = 768  # of each task that are transposed at a time


class _Buffers(NamedTuple):
    """A thread's working memory, in lanes."""

    rows: Pointer  # (chunk, d), padded with zeros to whole tiles
    Z: Pointer  # (r + 1, chunk): the columns of X_i U, and then y_i
    w: Pointer  # U v_i
    back: Pointer  # X_i' e_i
    descent: Pointer  # (d, r)
    along: Pointer  # U' X_i' e_i, for one column of U


@kernel
def narrow_pass(
    X: Array, y: Array, spans: Spans, Ut: Array, mode: int, V: Array, V_descent: Array, kept: Array, sums: Array
) -> None:
    """`fit_tasks`, or if V is `GIVEN`, `residual_pass`."""
    short_loops()
    r, d = Ut.shape
    _, starts, sizes, counts, blocks = spans
    chunk = min(longest(sizes, blocks[0], blocks[-1]), round_up(_CHUNK_ENTRIES // d + 1, LINE))
    room = _Buffers((chunk * d + LANES) * LANES, (r + 1) * chunk * LANES, d * LANES, d * LANES, d * r * LANES, LANES)
    memory = aligned_zeros(sum(room), np.float64)
    buffers = carve(pointer(memory), room)
    more_memory = aligned_zeros(sum(equation_sizes(r)), np.float64)
    group = carve(pointer(more_memory), equation_sizes(r))
    tasks = TaskArrays(pointer(sizes), pointer(counts), pointer(V), pointer(kept))
    places = np.empty(2 * LANES, np.int64)
    begins, ends = pointer(places), shift(pointer(places), LANES)
    targets = shift(buffers.Z, r * chunk * LANES)
    for block in range(len(blocks) - 1):
        for first in range(blocks[block], blocks[block + 1], LANES):
            n_tasks = min(LANES, blocks[block + 1] - first)
            is_loaded = False
            for solving in range(0 if mode & GIVEN else 1, -1, -1):  # first the rows that give v, then the residuals
                most = _rows_of_stage(begins, ends, pointer(starts), tasks.sizes, first, n_tasks, mode, solving == 1)
                if not solving:
                    solve_group(group, tasks, first, n_tasks, r, mode)
                    _lift(buffers.w, pointer(Ut), group.v, d, r)
                for at in range(0, max(most, 1), chunk):
                    count = (min(chunk, most - at) + TILE_ROWS - 1) & -TILE_ROWS
                    if not is_loaded:
                        lanes.transpose(buffers.rows, pointer(X), begins, ends, at, count, d)
                        if len(y):
                            lanes.transpose(targets, pointer(y), begins, ends, at, count, ONE)
                    if solving:
                        for c in range(0, r, TILE_COLUMNS):
                            Z = shift(buffers.Z, c * chunk * LANES)
                            U = shift(pointer(Ut), c * d)
                            lanes.project(Z, chunk, buffers.rows, count, d, U, min(TILE_COLUMNS, r - c))
                        lanes.gram(group.system, at > 0, buffers.Z, chunk * LANES, r, count)
                    else:
                        squares = _residuals(buffers, targets, count, d, d if mode & GRADIENT else ZERO)
                        store(group.squares, 0, load(group.squares, 0) + squares * load(group.kept, 0))
                is_loaded = most <= chunk and not mode & SPLIT
            if mode & GRADIENT:
                _add_descent(buffers, group.v, d, r)
            if len(V_descent):
                _write_v_descent(shift(pointer(V_descent), first * r), buffers, pointer(Ut), n_tasks, d, r)
            for k in range(d):
                store(buffers.back, k, splat(0.0))
        out = shift(pointer(sums), block * (d + r + 1) * r)
        for entry in range(d * r):
            out[entry] = lanes.take_total(buffers.descent, entry)
        move_sums(shift(out, d * r), group, r)
    keep_alive((memory, more_memory, places))


@inlined
def _rows_of_stage(
    begins: Pointer, ends: Pointer, starts: Pointer, sizes: Pointer, first: int, n_tasks: int, mode: int, solving: bool
) -> int:
    """Write the range of each lane's rows, and return the length of the longest."""
    short_loops()
    most = 0
    for lane in range(LANES):
        start = starts[first + min(lane, n_tasks - 1)]
        size = sizes[first + lane] if lane < n_tasks else 0
        begins[lane] = start + size // 2 if mode & SPLIT and not solving else start
        ends[lane] = start + size // 2 if mode & SPLIT and solving else start + size
        most = max(most, ends[lane] - begins[lane])
    return most


@inlined
def _lift(w: Pointer, Ut: Pointer, v: Pointer, d: int, r: int) -> None:
    short_loops()
    for k in range(d):
        total = splat(0.0)
        for c in range(r):
            total += splat(Ut[c * d + k]) * load(v, c)
        store(w, k, total)


@inlined
def _residuals(buffers: _Buffers, y: Pointer, count: int, d: int, pulled: int) -> lanes.Lanes:
    """The sum of the squares of ``e = y - X w``. The first ``pulled`` entries of ``X' e`` are added to ``back``."""
    short_loops()
    squares = splat(0.0)
    for j in range(0, count, 4):  # four independent chains of sums keep the processor busy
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
